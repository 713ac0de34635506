"""A store's jobs in Prometheus's text format. All are gauges, since archiving lowers them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime

from lifecycle.core.job import Job
from lifecycle.core.rows import waiting_since
from lifecycle.core.vocabulary import Cause, Phase


def job_metrics(jobs: Iterable[Job], now: datetime) -> str:
    phases: Counter[str] = Counter(dict.fromkeys(Phase, 0))
    retries: Counter[str] = Counter(dict.fromkeys(Cause, 0))
    oldest, owed = now, 0
    for job in jobs:
        phases[job.phase] += 1
        retries.update(attempt.retry.cause for attempt in job.attempts if attempt.retry)
        oldest = min(oldest, waiting_since(job) or now)
        owed += len(job.cleanup_owed)
    wait = round((now - oldest).total_seconds(), 3)
    return (
        _labelled("jobs", "Jobs in the store, by phase.", "phase", phases)
        + _labelled("retries", "Retries granted to those jobs, by cause.", "cause", retries)
        + gauge("oldest_wait_seconds", "The longest that any job has now waited to run.", wait)
        + gauge("cleanup_owed", "Resources that ended attempts have not released.", owed)
    )


def gauge(name: str, help: str, value: float) -> str:
    return f"{_head(name, help)}lifecycle_{name} {value}\n"


def _labelled(name: str, help: str, label: str, counts: Mapping[str, int]) -> str:
    samples = (f'lifecycle_{name}{{{label}="{key}"}} {n}\n' for key, n in counts.items())
    return _head(name, help) + "".join(samples)


def _head(name: str, help: str) -> str:
    return f"# HELP lifecycle_{name} {help}\n# TYPE lifecycle_{name} gauge\n"
