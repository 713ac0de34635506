"""A job as JSON. Keys may be added here; none may be renamed or removed."""

from datetime import datetime, timedelta
from typing import Any

from lifecycle.analysis.efficiency import cpu_efficiency, memory_efficiency, peak_tells_little
from lifecycle.analysis.explain import headline
from lifecycle.analysis.explain_amounts import Derivation, derivations, jumps
from lifecycle.analysis.explain_story import Line, story
from lifecycle.analysis.secrets import masked
from lifecycle.core.attempt import Attempt
from lifecycle.core.events import Blocked, Failed, RetryScheduled
from lifecycle.core.log import Log
from lifecycle.core.rows import is_inferred
from lifecycle.core.units import Size

Json = dict[str, Any]


def job_to_json(log: Log, *, secrets: bool = False, history: bool = False) -> Json:
    """Return what ``replay --json`` prints. Secrets are masked, unless *secrets*."""
    log = log if secrets else masked(log)
    job = log.job
    memory, walltime = derivations(log, "memory"), derivations(log, "walltime")
    jumped = {jump.attempt: jump.factor for jump in jumps(job)}
    described = {
        "job": job.id,
        "phase": job.phase,
        "reason": job.reason,
        "destination": (job.destination.id or None) if job.destination else None,
        "retries_left": None if job.observed else dict(job.retries_left),
        "cleanup_owed": [
            {"attempt": debt.attempt, "node": debt.node, "resource": debt.resource}
            for debt in job.cleanup_owed
        ],
        "attempts": [
            _attempt(a, memory.get(a.number), walltime.get(a.number), jumped.get(a.number))
            for a in job.attempts
        ],
        "headline": headline(job),
        "tool": job.tool or None,
        "observed": job.observed,
        "settled": job.settled,
        "seq": job.seq,
        "created_at": iso(job.created_at),
        "updated_at": iso(job.updated_at),
        "wake_at": iso(job.wake_at),
        "command": list(job.created.command) or None,
        "labels": job.created.labels,
        "passed_over": job.verdict.passed_over if isinstance(job.verdict, Failed) else {},
        "input_size_bytes": _bytes(job.input_size),
        "array": job.created.array,
        "index": job.created.index,
        "after": list(job.created.after),
        "after_any": list(job.created.after_any),
        "blocked_by": job.blocked and _blocked_by(job.blocked),
        "kept": [{"attempt": k.attempt, "node": k.node, "resource": k.resource} for k in job.kept],
        "notices_owed": len(job.notices),
    }
    return described | {"history": [_line(line) for line in story(log)]} if history else described


def _blocked_by(blocked: Blocked) -> Json | None:
    waits = {"awaited": list(blocked.after), "failed": list(blocked.failed)}
    return waits | {"throttled": blocked.throttled} if blocked.for_jobs else None


def iso(at: datetime | None) -> str | None:
    return at.isoformat() if at else None


def seconds(span: timedelta | None) -> float | None:
    if span is None:
        return None
    return span.total_seconds() if span.microseconds else span // timedelta(seconds=1)


def _bytes(size: Size | None) -> int | None:
    return size.bytes if size else None


def _rounded(share: float | None) -> float | None:
    return share and round(share, 6)


def _attempt(
    attempt: Attempt, memory: Derivation | None, walltime: Derivation | None, jump: float | None
) -> Json:
    given, ending, destination = attempt.resources, attempt.ending, attempt.destination
    return {
        "number": attempt.number,
        "destination": (destination.id or None) if destination else None,
        "external_id": attempt.external_id,
        "memory_bytes": _bytes(given.memory),
        "walltime_seconds": seconds(given.walltime),
        "outcome": attempt.outcome,
        "inferred": is_inferred(attempt),
        "cores": given.cores,
        "gpus": given.gpus,
        "nodes": list(attempt.nodes),
        "memory_origin": memory and memory.origin,
        "memory_jump": jump,
        "walltime_origin": walltime and walltime.origin,
        "submitted_at": iso(attempt.submitted_at),
        "started_at": iso(attempt.started_at),
        "ended_at": iso(attempt.ended_at),
        "queued_seconds": seconds(attempt.time_queued),
        "run_seconds": seconds(attempt.time_run),
        "peak_memory_bytes": ending and _bytes(ending.peak_memory),
        "peak_at_request": peak_tells_little(attempt),
        "cpu_seconds": ending and seconds(ending.cpu_time),
        "memory_efficiency": _rounded(memory_efficiency(attempt)),
        "cpu_efficiency": _rounded(cpu_efficiency(attempt)),
        "exit_code": ending and ending.exit_code,
        "signal": ending and ending.signal,
        "message": ending and ending.message,
        "stderr_path": ending and ending.stderr_path,
        "stderr": ending and ending.stderr,
        "late_outcomes": [late.outcome for late in attempt.late],
        "params": destination.params if destination else {},
        "env": destination.env if destination else {},
        "retry": attempt.retry and _retry(attempt.retry),
    }


def _retry(retry: RetryScheduled) -> Json:
    return {
        "rule": retry.rule,
        "steps": list(retry.steps),
        "not_before": iso(retry.not_before),
        "passed_over": retry.passed_over,
    }


def _line(line: Line) -> Json:
    entry = line.entry
    return {
        "seq": entry.seq,
        "at": iso(entry.at),
        "writer": entry.writer,
        "event": entry.event.tag,
        "text": line.note.text,
        "late": line.late,
        "restart": line.took_over_from is not None,
    }
