"""A store's jobs in Prometheus's text format. All are gauges, since archiving lowers them."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from lifecycle.core.rows import JobRow, from_us
from lifecycle.core.values import EMPTY
from lifecycle.core.vocabulary import Cause, Phase


def job_metrics(
    rows: Iterable[JobRow],
    now: datetime,
    handler_hosts: Sequence[str],
    phases: Mapping[str, int] = EMPTY,
    retries: Mapping[str, int] = EMPTY,
) -> str:
    """*phases* and *retries* count further jobs, which are settled."""
    by_phase: dict[str, int] = {phase: phases.get(phase, 0) for phase in Phase}
    by_cause: dict[str, int] = {cause: retries.get(cause, 0) for cause in Cause}
    oldest, owed, unattended = now, 0, 0
    for row in rows:
        by_phase[row.phase] += 1
        for attempt in row.attempts:
            if attempt.retried_for:
                by_cause[attempt.retried_for] += 1
        if row.waiting_since_us is not None:
            oldest = min(oldest, from_us(row.waiting_since_us))
        owed += row.cleanup_owed
        unattended += row.is_unattended(handler_hosts)
    wait = round((now - oldest).total_seconds(), 3)
    return (
        _labelled("jobs", "Jobs in the store, by phase.", "phase", by_phase)
        + _labelled("retries", "Retries granted to those jobs, by cause.", "cause", by_cause)
        + gauge("oldest_wait_seconds", "The longest that any job has now waited to run.", wait)
        + gauge("cleanup_owed", "Resources that ended attempts have not released.", owed)
        + gauge("handlers", "Handlers that are alive.", len(handler_hosts))
        + gauge("unattended_jobs", "Live jobs that no live handler could take.", unattended)
    )


def gauge(name: str, help: str, value: float) -> str:
    return f"{_head(name, help)}lifecycle_{name} {value}\n"


def _labelled(name: str, help: str, label: str, counts: Mapping[str, int]) -> str:
    samples = (f'lifecycle_{name}{{{label}="{key}"}} {n}\n' for key, n in counts.items())
    return _head(name, help) + "".join(samples)


def _head(name: str, help: str) -> str:
    return f"# HELP lifecycle_{name} {help}\n# TYPE lifecycle_{name} gauge\n"
