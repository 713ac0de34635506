"""From the rows under one id to jobs and their attempts.

One id may stand for several runs of a requeued job, for jobs of several clusters, and for jobs
from before and after the controller's counter began again. Overlapping files repeat rows.
"""

from bisect import bisect_right
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from attrs import evolve

from lifecycle.importers.history import History, Run, alike
from lifecycle.systems.slurm import expand_nodes, is_over, marks, state_name
from lifecycle.systems.slurm.sacct.rows import AnyRow, Record, SacctJobRow, StepRow

_SECOND = timedelta(seconds=1)
_NO_TIME = datetime.min.replace(tzinfo=UTC)
_SKEW = 2 * _SECOND  # between the clocks of a node and of the controller
_REQUEUING = ("REQUEUED", "PREEMPTED", "NODE_FAIL")
_SUPERSEDED = ("RESIZING", "REVOKED")  # the job goes on in another row, without starting again
_RAN = ("RUNNING", "SUSPENDED", "COMPLETING", "COMPLETED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED")


def histories(id: str, rows: list[AnyRow]) -> Iterator[tuple[str, History]]:
    """Yield the jobs under an id, each with its key if we sent it. One row at least is a job's."""
    attempts = _with_steps(rows)
    for job in _jobs(id, attempts) if len(attempts) > 1 else [attempts]:
        runs = [_run(id, number, attempt) for number, attempt in enumerate(job, 1)]
        last = job[-1].job
        key = last.submit_line and marks.job_key_in(last.submit_line, id)
        yield key, History(id, marks.without_token(last.name), runs, last.labels)


def joined(attempts: list[History]) -> History:
    """Make one job of the attempts that we sent for it. It takes the first one's id."""
    attempts.sort(key=lambda it: (it.began_at or _NO_TIME, len(it.id), it.id))
    runs = [
        run._replace(number=number, ending=run.ending and evolve(run.ending, attempt=number))
        for number, run in enumerate((run for it in attempts for run in it.runs), 1)
    ]
    return attempts[0]._replace(runs=runs)


def _with_steps(rows: list[AnyRow]) -> list[Record]:
    """A step belongs to the row above it, unless the file was sorted and its start says not."""
    attempts: list[Record] = []
    unplaced = []
    for row in rows:
        if isinstance(row, SacctJobRow):
            attempts.append(Record(row, []))
        elif attempts and _could_hold(attempts[-1].job, row):
            attempts[-1].steps.append(row)
        else:
            unplaced.append(row)
    if unplaced:
        timed = sorted((job.start, n) for n, (job, _) in enumerate(attempts) if job.start)
        for step in unplaced:
            after = bisect_right(timed, (step.start, len(attempts))) if step.start else 0
            job, steps = attempts[timed[after - 1][1] if after else 0]
            if _could_hold(job, step):
                steps.append(step)
    return attempts


def _could_hold(job: SacctJobRow, step: StepRow) -> bool:
    if step.start is None or step.start == job.start:
        return True
    early = job.start and job.start - step.start > _SKEW
    return not early and not (job.end and step.start - job.end > _SKEW)


def _jobs(id: str, attempts: list[Record]) -> list[list[Record]]:
    if id.endswith("+"):  # cut short, so it is no sign that two rows are of one job
        return [[attempt] for attempt in attempts]
    for field in ("submit", "start"):
        if all(getattr(row, field) for row, _ in attempts):
            attempts.sort(key=lambda attempt: getattr(attempt.job, field))
            break
    jobs: list[list[Record]] = []
    latest: dict[str, list[Record]] = {}  # by cluster; "" has the latest of any
    for attempt in _distinct(attempts):
        row = attempt.job
        cluster = row.labels.get("cluster", "")
        job = latest.get(cluster)
        if job and state_name(job[-1].job.state) in _SUPERSEDED:
            job[-1] = attempt
        elif job and _continues(job[-1].job, row):
            job.append(attempt)
        else:
            jobs.append(job := [attempt])
        latest[cluster] = latest[""] = job
    return jobs


def _distinct(attempts: list[Record]) -> list[Record]:
    """Of the rows that tell of one run, keep the one that knows most."""
    kept: list[Record] = []
    places: dict[object, int] = {}
    for attempt in attempts:
        row = attempt.job
        marks = ("submit", row.submit), ("start", row.start), ("state", state_name(row.state))
        keys = [key for key in marks if key[1]]
        candidates = [*(places[key] for key in keys if key in places), len(kept) - 1]
        same = next((n for n in candidates if kept and _same_run(kept[n].job, row)), len(kept))
        if same == len(kept):
            kept.append(attempt)
        elif _knowledge(attempt) >= _knowledge(kept[same]):
            kept[same] = attempt
        places.update(dict.fromkeys(keys, same))
    return kept


def _same_run(old: SacctJobRow, new: SacctJobRow) -> bool:
    if _differ(old, new, "cluster"):
        return False
    if old.submit and new.submit:
        started_twice = old.start and new.start and old.start != new.start and is_over(old.state)
        return old.submit == new.submit and not started_twice
    if old.start and new.start:
        return old.start == new.start
    state = state_name(old.state)
    again = state == state_name(new.state) and (old.table != new.table or state not in _REQUEUING)
    return (again or not is_over(state)) and alike(old.name, new.name)


def _knowledge(attempt: Record) -> tuple[bool, bool, bool, int]:
    row, steps = attempt
    return is_over(row.state), bool(row.start), bool(steps), sum(map(bool, row[:-1]))


def _continues(old: SacctJobRow, new: SacctJobRow) -> bool:
    """A run after a success is another job: a reused id, or the next of a scrontab's runs."""
    succeeded = state_name(old.state) == "COMPLETED"
    return not succeeded and not _differ(old, new, "user") and alike(old.name, new.name)


def _differ(old: SacctJobRow, new: SacctJobRow, label: str) -> bool:
    return not alike(old.labels.get(label, ""), new.labels.get(label, ""))


def _run(id: str, number: int, record: Record) -> Run:
    row, steps = record
    state, nodes, elapsed = state_name(row.state), expand_nodes(row.nodes), row.elapsed_seconds
    # sacct gives a start to some jobs that never ran.
    started = state != "PENDING" and bool(nodes or steps or elapsed or state in _RAN)
    if elapsed is None and started and row.start and row.end:
        row = row._replace(elapsed_seconds=max((row.end - row.start) // _SECOND, 0))
    end = Record(row, steps).ending(number)
    waiting = state == "PENDING" and row.reason not in ("", "None")
    return Run(
        number,
        row.destination,
        id,
        row.submit,
        started,
        row.start if started else None,
        nodes,
        end,
        row.end if end else None,
        retried=state == "REQUEUED",
        pending=row.reason if waiting else None,
    )
