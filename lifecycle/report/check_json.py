"""A check as JSON. Keys may be added here; none may be renamed or removed."""

from lifecycle.analysis.check.results import Behaviour, Check, Finding, Ladder, Worst
from lifecycle.report.as_json import Json, seconds


def check_to_json(check: Check, file: str, *, passed: bool) -> Json:
    return {
        "policy": file,
        "passed": passed,
        "complete": check.complete,
        "findings": [_finding(finding) for finding in check.findings],
        "behaviours": [_behaviour(behaviour) for behaviour in check.behaviours],
    }


def _finding(finding: Finding) -> Json:
    return {
        "severity": finding.severity,
        "kind": finding.kind,
        "path": finding.path or None,
        "file": finding.file,
        "line": finding.line,
        "message": finding.message,
        "tools": finding.tools,
        "input_bytes": finding.input_size and finding.input_size.bytes,
        "history": finding.history,
        "assuming": finding.assuming,
        "playable": finding.playable,
    }


def _behaviour(behaviour: Behaviour) -> Json:
    return {
        "tools": behaviour.tools,
        "input_bytes": behaviour.input_size and behaviour.input_size.bytes,
        "ladders": {ladder.cause: _ladder(ladder) for ladder in behaviour.ladders},
        "worst": behaviour.worst and _worst(behaviour.worst),
        "worst_in_outage": behaviour.worst_in_outage and _worst(behaviour.worst_in_outage),
    }


def _ladder(ladder: Ladder) -> Json:
    attempts = [
        {
            "number": rung.attempt,
            "destination": rung.destination,
            "memory_bytes": rung.resources.memory and rung.resources.memory.bytes,
            "walltime_seconds": seconds(rung.resources.walltime),
            "delay_seconds": seconds(rung.delay),
            "remark": rung.remark or None,
        }
        for rung in ladder.rungs
    ]
    return {"attempts": attempts, "end": ladder.end}


def _worst(worst: Worst) -> Json:
    figures = {
        "attempts": (worst.attempts, worst.attempts.value),
        "memory_bytes": (worst.memory, worst.memory.value and worst.memory.value.bytes),
        "walltime_seconds": (worst.walltime, seconds(worst.walltime.value)),
        "cores": (worst.cores, worst.cores.value),
        "gpus": (worst.gpus, worst.gpus.value),
        "delay_seconds": (worst.delay, seconds(worst.delay.value)),
        "core_hours": (worst.core_hours, worst.core_hours.value),
    }
    return {
        "basis": worst.basis,
        **{name: value for name, (_, value) in figures.items()},
        "histories": {name: peak.history for name, (peak, _) in figures.items()},
    }
