"""A check for people: ladders and worst cases first, so that the findings end up in view."""

import shlex
from collections.abc import Sequence
from datetime import timedelta

from lifecycle.analysis.check.results import Behaviour, Check, Finding, Ladder, Rung, Worst
from lifecycle.analysis.check.walk import delays
from lifecycle.core.log import Log
from lifecycle.core.units import Size, show
from lifecycle.core.wording import counted
from lifecycle.report.terminal import Terminal, styled
from lifecycle.report.text import show_amount

_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
_BASES = {
    "exact": "",
    "limits": " (behind a mapper only the limits are sure)",
    "partial": " (at least: the search was cut short)",
}
_HEADER = ("attempt", "destination", "memory", "walltime", "delay")
_MAX_NAMED = 12
_MAX_RUNGS = 20


def show_behaviours(out: Terminal, check: Check) -> None:
    for behaviour in check.behaviours:
        size = "" if behaviour.input_size is None else f", with an input of {behaviour.input_size}"
        out.say(_names(behaviour.tools) + size, "bold")
        _show_behaviour(out, behaviour)
        out.print()


def show_findings(out: Terminal, check: Check, file: str) -> None:
    for finding in check.findings:
        place = (finding.file or file) + (f":{finding.line}" if finding.line else "")
        severity = styled(finding.severity, _STYLES[finding.severity])
        words = f"{finding.path}: {finding.message}" if finding.path else finding.message
        line = styled(f"{place}: ") + severity + styled(f": {words} ")
        out.say(line + styled(f"[{finding.kind}]", "dim"), hang=4)
        _show_witness(out, finding, file)
    errors, warnings = len(check.errors), len(check.warnings)
    if check.findings:
        out.print()
    tally = f"{counted(errors, 'error')}, {counted(warnings, 'warning')}"
    cut = "" if check.complete else ", but the search was cut short"
    out.say(f"{file}: {tally}{cut}.", "bold" if errors or warnings else "bold green")


def show_walk(out: Terminal, log: Log, unused: int) -> None:
    job, rows = log.job, []
    for attempt, wait in zip(job.attempts, [timedelta(0), *delays(log)], strict=False):
        assert attempt.destination
        rung = Rung(attempt.number, attempt.destination.id, attempt.resources, wait)
        retry = attempt.retry
        rows.append([*_cells(rung), str(attempt.outcome), str(retry.rule) if retry else ""])
    out.table([*_HEADER, "outcome", "retried by"], rows, right=["attempt"], indent=0)
    verdict = "is blocked" if job.blocked else job.phase
    reason = f": {job.reason.rstrip('.')}" if job.reason else ""
    out.say(f"The job {verdict} after {counted(len(job.attempts), 'attempt')}{reason}.", "bold")
    if unused > 0:
        out.say(f"That leaves {counted(unused, 'failure')} of the history unused.")


def _show_behaviour(out: Terminal, behaviour: Behaviour) -> None:
    if not behaviour.ladders[0].rungs:
        out.say(f"The job {behaviour.ladders[0].end.rstrip('.')}.", lead="  ")
    else:
        _show_ladders(out, behaviour.ladders)
    if behaviour.worst and behaviour.worst.attempts.value:
        out.say(_figures(behaviour.worst), lead="  worst case: ", hang=4)
    if behaviour.worst_in_outage:
        out.say(_figures(behaviour.worst_in_outage), lead="  with outages: ", hang=4)


def _show_ladders(out: Terminal, ladders: Sequence[Ladder]) -> None:
    alike: dict[object, list[Ladder]] = {}
    for ladder in ladders:
        alike.setdefault((ladder.rungs, ladder.end), []).append(ladder)
    has_climbed = False
    for group in sorted(alike.values(), key=lambda group: len(group[0].rungs) == 1):
        causes, rungs = ", ".join(ladder.cause for ladder in group), group[0].rungs
        if has_climbed and len(rungs) == 1:  # the first attempt has been shown
            out.say(causes, lead="  ")
            out.say(f"after the first attempt it {group[0].end}", "dim", lead="    ", hang=6)
            continue
        has_climbed = True
        rows = [[*_cells(rung), rung.remark] for rung in rungs]
        if len(rows) > _MAX_RUNGS:
            rows[_MAX_RUNGS - 2 : -1] = [["...", *[""] * len(_HEADER)]]
        out.say(causes, lead="  ")
        out.table([*_HEADER, "remark"], rows, right=["attempt"], prose=True, indent=4)
        out.say(f"then it {group[0].end}", "dim", lead="    ", hang=6)


def _cells(rung: Rung) -> list[str]:
    memory, walltime = _amount(rung.resources.memory), _amount(rung.resources.walltime)
    delay = "unknown" if rung.delay is None else _amount(rung.delay)
    return [str(rung.attempt), rung.destination, memory, walltime, delay]


def _figures(worst: Worst) -> str:
    unbounded = "any" if worst.basis == "limits" else "unset"
    delay, hours = worst.delay.value, worst.core_hours.value
    figures = [
        counted(worst.attempts.value, "attempt"),
        f"memory {show(worst.memory.value) if worst.memory.value else unbounded}",
        f"walltime {show(worst.walltime.value) if worst.walltime.value else unbounded}",
        *([counted(worst.cores.value, "core")] if worst.cores.value else []),
        *([counted(worst.gpus.value, "GPU")] if worst.gpus.value else []),
        f"total delay {'unknown' if delay is None else show(delay)}",
        "core-hours unbounded" if hours is None else f"{show_amount(hours)} core-hours",
    ]
    return ", ".join(figures) + _BASES[worst.basis]


def _show_witness(out: Terminal, finding: Finding, file: str) -> None:
    if finding.history and not finding.playable:
        out.say(", ".join(finding.history), lead="    after: ", hang=6)
    elif finding.history is not None:
        tool = ["--tool", finding.tools[0]] if any(finding.tools[:1]) else []
        if finding.input_size is not None:
            tool += ["--input-size", finding.input_size.exact()]
        history = ",".join(finding.history) or "none"
        command = shlex.join(["lifecycle", "check", file, *tool, "--fail", history])
        out.print(styled(f"    see: {command}"), soft_wrap=True)  # in one piece, to be copied
    if finding.assuming:
        out.say("; ".join(finding.assuming), lead="    if: ", hang=6)
    has_command = finding.history is not None and finding.playable
    if finding.tools[1:] or (finding.tools and not has_command):
        out.say(_names(finding.tools), lead="    for: ", hang=6)


def _names(tools: Sequence[str]) -> str:
    named = ", ".join(tool or "the defaults" for tool in tools[:_MAX_NAMED])
    return f"{named} and {len(tools) - _MAX_NAMED:,} more" if tools[_MAX_NAMED:] else named


def _amount(amount: Size | timedelta | None) -> str:
    return show(amount) if amount else ""
