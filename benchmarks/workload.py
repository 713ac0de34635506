"""The work that both sides do: jobs of 7 events and, with one OOM, of 13."""

from collections.abc import Iterator
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import attrs

from lifecycle import Journal, Size, events, load_policy
from lifecycle.core.events import Entry

POLICY = load_policy(Path(__file__).parents[1] / "examples/policy.toml")
POLICY = attrs.evolve(POLICY, rules=[attrs.evolve(rule, delay=None) for rule in POLICY.rules])
IN_FLIGHT = 32  # jobs whose events are interleaved, per writer
LIVE_EVERY = 20


def name(number: int) -> str:
    return f"job-{number}"


def attempts_of(number: int) -> int:
    return 1 + number % 2


def varying(number: int, attempt: int) -> dict[str, Any]:
    """Return what differs from job to job, so that no cache sees the same event every time."""
    return {
        "external_id": f"{number}{attempt}",
        "token": f"lc-{number * 2_654_435_761 + attempt:024x}",
        "nodes": (f"node{number % 500}",),
        "peak_memory": Size(2**30 + number * 4_096),
        "elapsed": timedelta(seconds=60 + number % 5_000),
    }


def run(journal: Journal, number: int) -> Iterator[None]:
    """Take one job to its verdict, pausing after each durable call."""
    job = name(number)
    journal.create(job, POLICY, tool=f"tool-{number % 40}")
    for attempt in range(1, attempts_of(number) + 1):
        its = varying(number, attempt)
        evidence = {"peak_memory": its["peak_memory"], "elapsed": its["elapsed"]}
        yield
        journal.map(job)
        yield
        journal.begin_submit(job)
        yield
        journal.record(job, events.Submitted(attempt=attempt, external_id=its["external_id"]))
        yield
        journal.record(job, events.Started(attempt=attempt, nodes=its["nodes"]))
        yield
        if attempt < attempts_of(number):
            journal.record(job, events.OutOfMemory(attempt=attempt, **evidence))
        else:
            journal.record(job, events.Exited(attempt=attempt, exit_code=0, **evidence))


@cache
def transactions(attempts: int) -> list[list[Entry]]:
    """Return the events of each of a job's calls, as we append them."""
    number = attempts - 1
    with Journal.open("memory:") as journal:
        ends = [journal.get(name(number)).seq for _ in run(journal, number)]
        history = journal.history(name(number))
    return [list(history[a:b]) for a, b in zip([0, *ends], [*ends, len(history)], strict=True)]


def events_in(numbers: range) -> int:
    return sum(sum(map(len, transactions(attempts_of(number)))) for number in numbers)


def is_live(number: int, live_below: int) -> bool:
    return number < live_below and number % (2 * LIVE_EVERY) in (0, LIVE_EVERY + 1)


def interleave(jobs: Iterator[Iterator[None]]) -> None:
    flying: list[Iterator[None]] = []
    for job in jobs:
        flying.append(job)
        while len(flying) == IN_FLIGHT:
            flying = [each for each in flying if next(each, False) is None]
    while flying:
        flying = [each for each in flying if next(each, False) is None]
