"""A job's files, and how far one attempt has got with moving them."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from rpds import HashTrieMap

from lifecycle.core.errors import quoted
from lifecycle.core.events import Created, Declared, StageAbandoned, Staged, StageFailed
from lifecycle.core.rules import Budget, StagingBudgets
from lifecycle.core.values import immutable, replace
from lifecycle.core.vocabulary import Direction, StageFault
from lifecycle.core.wait import Wait, wait_of
from lifecycle.core.wording import counted, with_words


class File(NamedTuple):
    order: int
    optional: bool


@immutable
class Files:
    """The files that a job has declared. The maps are persistent: a change copies one path."""

    inputs: HashTrieMap[str, File] = HashTrieMap()
    outputs: HashTrieMap[str, File] = HashTrieMap()
    open: frozenset[str] = frozenset()  # directions in which the host may name more

    @classmethod
    def of(cls, created: Created) -> Files:
        if not (created.inputs or created.outputs or created.optional_outputs):
            return cls(open=frozenset(Direction)) if created.open_files else _NO_FILES
        optional = set(created.optional_outputs)
        outputs = enumerate(created.outputs + created.optional_outputs)
        return cls(
            HashTrieMap({name: File(n, False) for n, name in enumerate(created.inputs)}),
            HashTrieMap({name: File(n, name in optional) for n, name in outputs}),
            frozenset(Direction if created.open_files else ()),
        )

    def named(self, direction: str) -> HashTrieMap[str, File]:
        return self.inputs if direction == Direction.IN else self.outputs

    def after(self, declared: Declared) -> Files:
        named = self.named(declared.direction)
        for name in declared.files:
            if name not in named:
                named = named.insert(name, File(len(named), declared.optional))
        still_open = self.open - {declared.direction} if declared.last else self.open
        if declared.direction == Direction.IN:
            return Files(named, self.outputs, still_open)
        return Files(self.inputs, named, still_open)


_NO_FILES = Files()


class Transfer(NamedTuple):
    """One file, in one attempt."""

    tries: int = 0
    missing: int = 0  # failures by kind, since each kind has its own budget
    broken: int = 0
    failure: StageFailed | None = None
    failed_at: datetime | None = None
    staged: bool = False
    abandoned: bool = False

    @property
    def done(self) -> bool:
        return self.staged or self.abandoned


_UNTRIED = Transfer()


@immutable
class Staging:
    transfers: HashTrieMap[tuple[str, str], Transfer] = HashTrieMap()  # by direction and file
    inputs_done: int = 0
    outputs_done: int = 0
    lost: StageAbandoned | None = None  # the first needed file that was given up
    # When any file was first found missing for the nth time. What hides a file is the file
    # system's lag, which passes for all files at once: a wait that one sat out counts for the rest.
    missed_at: HashTrieMap[tuple[str, int], datetime | None] = HashTrieMap()

    def transfer(self, direction: str, file: str) -> Transfer:
        return self.transfers.get((direction, file)) or _UNTRIED

    def after(self, event: Staged | StageFailed | StageAbandoned, at: datetime | None) -> Staging:
        was = self.transfer(event.direction, event.file)
        staging = self
        if isinstance(event, Staged):
            now = was._replace(staged=True)
        elif isinstance(event, StageAbandoned):
            now = was._replace(abandoned=True)
            staging = replace(self, lost=self.lost or (event if event.needed else None))
        else:
            now = was._replace(
                missing=was.missing + (event.reason == StageFault.MISSING),
                broken=was.broken + (event.reason == StageFault.TRANSFER),
            )
            if event.try_number > was.tries:
                now = now._replace(tries=event.try_number, failure=event, failed_at=at)
            if now.missing and (miss := (event.direction, now.missing)) not in self.missed_at:
                staging = replace(self, missed_at=self.missed_at.insert(miss, at))
        finished = now.done and not was.done
        return replace(
            staging,
            transfers=self.transfers.insert((event.direction, event.file), now),
            inputs_done=self.inputs_done + (finished and event.direction == Direction.IN),
            outputs_done=self.outputs_done + (finished and event.direction == Direction.OUT),
        )

    def is_complete(self, files: Files, direction: Direction) -> bool:
        done = self.inputs_done if direction is Direction.IN else self.outputs_done
        return done >= len(files.named(direction)) and direction not in files.open

    def unfinished(self, files: Files, direction: Direction) -> Iterator[tuple[str, Transfer]]:
        """Yield the files still to be moved, in the order of their declaration."""
        for name, _ in sorted(files.named(direction).items(), key=lambda item: item[1]):
            if not (transfer := self.transfer(direction, name)).done:
                yield name, transfer

    def wait_for(self, transfer: Transfer, budgets: StagingBudgets) -> Wait | None:
        """Return the wait before the file's next try, if there is one."""
        if (failure := transfer.failure) is None:
            return None
        if failure.reason == StageFault.MISSING:
            since = self.missed_at.get((failure.direction, transfer.missing))
            return wait_of(budgets.missing.wait(transfer.missing), since)
        wait = _transfer_budget(budgets, failure.direction).wait(transfer.broken or 1)
        return wait_of(wait, transfer.failed_at)


NOTHING_STAGED = Staging()


def abandonment(
    transfer: Transfer, files: Files, budgets: StagingBudgets, *, tool_failed: bool
) -> StageAbandoned | None:
    """Give a file up if its last failure has exhausted the budget for that kind of failure."""
    if transfer.done or (failure := transfer.failure) is None:
        return None
    tries = counted(transfer.tries, "try", "tries")
    needed = not tool_failed
    if failure.reason == StageFault.REFUSED:
        what = "was refused"
    elif failure.reason == StageFault.TRANSFER:
        if transfer.broken <= _transfer_budget(budgets, failure.direction).retries:
            return None
        what = f"could not be transferred in {tries}"
    elif tool_failed:
        what = "is missing, and a failed attempt will not write it"
    elif transfer.missing <= budgets.missing.retries:
        return None
    else:
        what = f"is missing after {tries}"
        needed = not files.named(failure.direction)[failure.file].optional
    kind = "input" if failure.direction == Direction.IN else "output"
    words = None if failure.reason == StageFault.MISSING else failure.message
    return StageAbandoned(
        attempt=failure.attempt,
        file=failure.file,
        direction=failure.direction,
        reason=with_words(f"the {kind} {quoted(failure.file)} {what}", words),
        needed=needed,
    )


def _transfer_budget(budgets: StagingBudgets, direction: str) -> Budget:
    return (direction == Direction.IN and budgets.transfer_in) or budgets.transfer
