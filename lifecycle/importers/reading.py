"""Files in, logs out: which importer reads a file, and what each job is called."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple, Protocol

from lifecycle.core.errors import quoted, suggestion
from lifecycle.core.log import Log
from lifecycle.core.vocabulary import MAX_ATTEMPTS
from lifecycle.importers.history import History, job_id, qualified_id, to_log
from lifecycle.importers.inputs import UNDECODED, Input, Progress, UnreadableInput, open_input
from lifecycle.importers.remarks import Remarks
from lifecycle.systems import offering

Openable = Input | str | os.PathLike[str]


class Importer(Protocol):
    """Reads every file before it tells of any job, since a job may go on in the next."""

    advice: str  # how to get a file that can be read

    def __len__(self) -> int:
        """Return about how many jobs have been read."""

    @staticmethod
    def recognises(lines: list[str]) -> bool: ...

    def read(self, source: Input, remarks: Remarks) -> None: ...

    def histories(self) -> Iterator[History]: ...


_SYSTEMS = {system.format or system.name: system for system in offering("importer")}
FORMATS = tuple(_SYSTEMS)
_KINDS = [system.records for system in reversed(_SYSTEMS.values())]
RECORDS = f"{', '.join(_KINDS[:-1])} or {_KINDS[-1]}"

_JOBS_A_TICK = 1_000


class Found(NamedTuple):
    history: History
    id: str  # the source's own, unless an earlier job has it
    format: str

    def is_called(self, id: str) -> bool:
        return id == self.id or any(id == run.external_id for run in self.history.runs)


def recognise(source: Input) -> str | None:
    lines = source.head_lines()
    return next((name for name in FORMATS if _importer(name).recognises(lines)), None)


def _importer(format: str) -> type[Importer]:
    importer: type[Importer] = _SYSTEMS[format].load("importer")
    return importer


class Reading:
    """The jobs in some files. It can be gone through once, and then has its remarks."""

    def __init__(self, sources: Iterable[Openable], format: str | None, progress: Progress) -> None:
        self._sources = sources
        self._format = format
        self._progress = progress
        self._importers: dict[str, Importer] = {}
        self._files: list[Remarks] = []
        self._notes: list[str] = []

    def __iter__(self) -> Iterator[Log]:
        return self.logs()

    @property
    def lines_not_understood(self) -> int:
        return sum(file.not_understood for file in self._files)

    def remarks(self) -> list[str]:
        """Return what the user should be told, a paragraph each. What files share is said once."""
        files: dict[str, list[str]] = {}
        for file in self._files:
            for note in file.notes:
                files.setdefault(note, []).append(file.name)
        notes = [
            f"{first}{f' (and {len(others):,} more)' if others else ''}: {note}"
            for note, (first, *others) in files.items()
        ]
        return [*(line for file in self._files for line in file.on_lines()), *notes, *self._notes]

    def logs(self, *, only: str | None = None) -> Iterator[Log]:
        """Yield each job's log; or *only* those with that id, their own or a scheduler's."""
        return (to_log(*found) for found in self.found() if only is None or found.is_called(only))

    def found(self) -> Iterator[Found]:
        for source in self._sources:
            with source if isinstance(source, Input) else open_input(source) as opened:
                self._read(opened)
        if self._files and not self._importers:
            names = ", ".join(file.name for file in self._files[:3])
            raise UnreadableInput(f"{names}: there is nothing in it. {_advice()}")
        total = sum(map(len, self._importers.values()))
        taken: set[str] = set()
        repeats = Counter[str]()
        for format, importer in self._importers.items():
            for history in importer.histories():
                id = job_id(history.id)
                if id in taken:
                    id = qualified = qualified_id(history, format)
                    while id in taken:
                        repeats[qualified] += 1
                        id = job_id(f"{qualified}.{repeats[qualified] + 1}")
                if len(taken) % _JOBS_A_TICK == 0:
                    self._progress("replaying", min(len(taken), total), total)
                taken.add(id)
                yield Found(self._within_limits(history), id, format)

    def _read(self, source: Input) -> None:
        if not any(line.strip() for line in source.head_lines()):
            self._files.append(Remarks(source.name, notes=["it is empty."]))
            return
        format = self._format or recognise(source)
        if format is None:
            raise UnreadableInput(
                f"{source.name} is not {RECORDS}: it begins {quoted(_first_line(source))}. "
                f"If it is one, give --format. {_advice()}"
            )
        if format not in self._importers:
            self._importers[format] = _importer(format)()
        importer, remarks = self._importers[format], Remarks(source.name)
        self._files.append(remarks)
        source.on_read = partial(self._tick, source)
        importer.read(source, remarks)
        if source.is_garbled:
            remarks.note(f"some bytes are not UTF-8, and read as {UNDECODED}. Save it as UTF-8.")
        if remarks.not_understood and not remarks.understood:
            lines = "\n".join(remarks.on_lines())
            raise UnreadableInput(f"nothing could be read as {format}. {lines}\n{importer.advice}")
        if not remarks.understood:
            remarks.note("it tells of no job.")

    def _tick(self, source: Input) -> None:
        self._progress("reading", source.position, source.size)

    def _within_limits(self, history: History) -> History:
        if not history.runs or history.runs[-1].number <= MAX_ATTEMPTS:
            return history
        self._notes.append(
            f"job {quoted(history.id)} has more than the limit of {MAX_ATTEMPTS:,} attempts, "
            "and the later ones were left out."
        )
        runs = [run._replace(retried=True) for run in history.runs if run.number <= MAX_ATTEMPTS]
        return history._replace(runs=runs, verdict=None)


def _advice() -> str:
    """Say how to get the records that are offered a file last, and so are hardest to tell."""
    return _importer(FORMATS[-1]).advice


def _first_line(source: Input) -> str:
    return next(line for line in source.head_lines() if line.strip())


def read_records(
    sources: Iterable[Openable], *, format: str | None = None, progress: Progress | None = None
) -> Reading:
    """Read paths, "-" or open inputs, each in *format* or else in the one that it seems to have."""
    if format is not None and format not in FORMATS:
        raise UnreadableInput(f"{quoted(format)} is not a format. {suggestion(format, FORMATS)}")
    return Reading(sources, format, progress or (lambda *_: None))
