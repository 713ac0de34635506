"""A job as a source tells it, and the log that says the same. Every importer ends here."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from lifecycle.core import events as e
from lifecycle.core.evolve import fold
from lifecycle.core.log import Log
from lifecycle.core.policy import Destination
from lifecycle.core.request import NO_REQUEST, NOTHING
from lifecycle.core.units import Size
from lifecycle.core.values import EMPTY, FrozenMap, replace
from lifecycle.core.vocabulary import MAX_ID_LENGTH, Cause
from lifecycle.core.wording import verdict_of

At = datetime | None

_UNNAMED = Destination(id="")
_DIGEST_LENGTH = 12


class Run(NamedTuple):
    """One attempt. What the source does not say is None."""

    number: int
    destination: Destination | None = None
    external_id: str | None = None
    submitted_at: At = None
    started: bool = False
    started_at: At = None
    nodes: tuple[str, ...] = ()
    ending: e.Ending | None = None
    ended_at: At = None
    retried: bool = False  # the source says that another attempt follows, in this file or not
    retried_to: str | None = None
    pending: str | None = None
    mapped_at: At = None


class History(NamedTuple):
    id: str  # the source's own, which it may have used for other jobs too
    tool: str
    runs: Sequence[Run]
    labels: Mapping[str, str] = EMPTY
    created_at: At = None
    verdict: tuple[At, e.Verdict] | None = None  # where the last ending does not give it
    input_size: Size | None = None

    @property
    def began_at(self) -> At:
        if self.created_at or not self.runs:
            return self.created_at
        first = self.runs[0]
        return first.mapped_at or first.submitted_at or first.started_at or first.ended_at


def place(
    name: str,
    memory: Size | int | None = None,
    walltime: timedelta | None = None,
    cores: int | None = None,
    gpus: int | None = None,
) -> Destination | None:
    """Return where an attempt ran and with what. A zero means "no limit", which is no amount."""
    memory_bytes = memory.bytes if isinstance(memory, Size) else memory
    if not (name or memory_bytes or walltime or cores or gpus):
        return None
    resources = replace(
        NOTHING,
        memory=Size(memory_bytes) if memory_bytes else None,
        walltime=walltime or None,
        cores=cores or None,
        gpus=gpus or None,
    )
    return replace(_UNNAMED, id=name, resources=resources)


@lru_cache(maxsize=16_384)
def labelled(names: tuple[str, ...], values: tuple[str, ...]) -> FrozenMap[str]:
    pairs = zip(names, map(str.strip, values), strict=True)
    return FrozenMap((name, value) for name, value in pairs if value) or EMPTY


def alike(one: str, other: str) -> bool:
    """Tell whether two names could be the same, when either may be unknown or cut with a "+"."""
    if one == other or not one or not other:
        return True
    return any(a.endswith("+") and b.startswith(a[:-1]) for a, b in ((one, other), (other, one)))


def job_id(text: str) -> str:
    """Return the text, or for one that is too long its start and a digest of the whole."""
    if len(text) <= MAX_ID_LENGTH:
        return text
    digest = sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{text[: MAX_ID_LENGTH - _DIGEST_LENGTH - 1]}~{digest}"


def qualified_id(history: History, format: str) -> str:
    """Return the id that the job takes if another has its own. It is the same in every import."""
    at = history.began_at
    marks = history.labels.get("cluster"), f"{at:%Y%m%dT%H%M%SZ}" if at else None
    return job_id(f"{history.id}@{'.'.join(filter(None, marks)) or format}")


def to_log(history: History, id: str, format: str) -> Log:
    writer = f"import:{format}"
    entries = [
        e.Entry(id, seq, at, writer, event) for seq, (at, event) in enumerate(_events(history), 1)
    ]
    return Log(fold(entries), entries)


def _events(history: History) -> Iterator[tuple[At, e.Event]]:
    runs, request = history.runs, NO_REQUEST
    if runs and runs[0].destination:
        given = runs[0].destination.resources
        request = replace(
            request,
            memory=given.memory,
            walltime=given.walltime,
            cores=given.cores,
            gpus=given.gpus,
        )
    created = e.Created(
        tool=history.tool, request=request, labels=history.labels, input_size=history.input_size
    )
    yield history.began_at, created
    for run in runs:
        number, ending = run.number, run.ending
        if run.destination:
            mapped = e.Mapped(attempt=number, destination=run.destination, by_host=True)
            yield run.mapped_at or run.submitted_at, mapped
        if run.external_id:
            yield run.submitted_at, e.Submitted(attempt=number, external_id=run.external_id)
        if run.pending:
            yield None, e.Pending(attempt=number, reason=run.pending)
        if run.started:
            yield run.started_at, e.Started(attempt=number, nodes=run.nodes)
        if ending is None:
            continue
        yield run.ended_at, ending
        if run.retried or run is not runs[-1]:
            if isinstance(cause := ending.outcome, Cause):
                yield run.ended_at, e.RetryScheduled(attempt=number, cause=cause, to=run.retried_to)
        elif not history.verdict:
            given = run.destination.resources if run.destination else NOTHING
            yield run.ended_at, verdict_of(ending, given)
    if history.verdict:
        yield history.verdict
