"""A job's log told entry by entry: each fact, and each decision with its rule and arithmetic."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from enum import StrEnum
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from lifecycle.analysis.explain import cancellation, kind_of, owed_words, show_span
from lifecycle.analysis.explain_amounts import arithmetic, derivations, jumps
from lifecycle.analysis.secrets import MASK
from lifecycle.core import events as e
from lifecycle.core.errors import quoted
from lifecycle.core.evolve import begin, evolve
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.core.reasons import Reason, Why
from lifecycle.core.rules import Rule
from lifecycle.core.units import show
from lifecycle.core.vocabulary import Cause, Result
from lifecycle.core.wording import counted, listed, with_words


class Tone(StrEnum):
    PLAIN = "plain"
    GOOD = "good"
    BAD = "bad"
    DECISION = "decision"
    NOTICE = "notice"


class Detail(NamedTuple):
    label: str
    text: str
    tone: Tone = Tone.PLAIN


class Note(NamedTuple):
    text: str
    tone: Tone = Tone.PLAIN
    details: Sequence[Detail] = ()
    stderr: str | None = None


class Line(NamedTuple):
    entry: e.Entry
    attempt: int  # the last that had been opened by then, or 0
    note: Note
    late: bool = False
    took_over_from: str | None = None  # the writer that this entry's writer replaced


# Whoever writes these is carrying the job forward. Nodes and operators write the others.
_DRIVING = (
    e.Mapped | e.Blocked | e.SubmitIntended | e.NotSubmitted | e.Submitted | e.Pending | e.Started
) | (e.Ending | e.Staged | e.StageFailed)
_REPETITIVE = (
    e.Staged
    | e.StageFailed
    | e.StageAbandoned
    | e.ResourceFact
    | e.Declared
    | e.Pending
    | e.NotifyFailed
)
_LONGEST_RUN = 8
# By these a command tells the runner where it left the job's environment and standard input.
_OUR_VARIABLES = ("LIFECYCLE_ENVIRONMENT", "LIFECYCLE_STDIN_WORK")

_ENDINGS = {
    Cause.OOM: "Ran out of memory",
    Cause.WALLTIME: "Ran out of time",
    Cause.PREEMPTED: "Preempted",
    Cause.NODE_LOST: "Lost its node",
    Cause.REJECTED: "Refused by the scheduler",
    Cause.UNKNOWN: "Ended for an unknown reason",
    Result.CANCELLED: "Stopped",
}


def story(log: Log) -> list[Line]:
    first, *rest = log.entries
    job = begin(first.job, log.job.created, first.at)
    narrator, takeovers = _Narrator(log), _takeovers(log.entries)
    lines = [Line(first, 0, _created(job))]
    for entry in rest:
        before, job = job, evolve(job, entry.event, entry.at)
        note = narrator.tell(entry.event, before, job)
        if lateness := _lateness(entry.event, before):
            note = note._replace(text=f"{note.text} ({lateness})", tone=Tone.NOTICE)
        replaced = takeovers.get(entry.seq)
        lines.append(Line(entry, job.standing.attempt, note, lateness is not None, replaced))
    return lines


def abridged(lines: Sequence[Line]) -> Iterator[Line | str]:
    """Yield the lines, with the middle of each long run of files or nodes as a count."""

    def is_routine(line: Line) -> bool:
        return isinstance(line.entry.event, _REPETITIVE) and not line.took_over_from

    for (routine, _), group in groupby(lines, lambda line: (is_routine(line), line.attempt)):
        run = list(group)
        if not routine or len(run) <= _LONGEST_RUN:
            yield from run
            continue
        tags = sorted(line.entry.event.tag for line in run[3:-3])
        counts = ", ".join(f"{len(list(same)):,} {tag}" for tag, same in groupby(tags))
        yield from run[:3]
        yield f"{len(tags):,} more entries: {counts}"
        yield from run[-3:]


def _takeovers(entries: Sequence[e.Entry]) -> dict[int, str]:
    """Find where one process stops writing for good, and one that never wrote goes on."""
    driving = [
        entry
        for entry in entries
        if isinstance(entry.event, _DRIVING) and not entry.writer.startswith("record@")
    ]
    last_of = {entry.writer: entry.seq for entry in driving}
    found, seen, previous = {}, set(), None
    for entry in driving:
        if previous and entry.writer not in seen and last_of[previous.writer] == previous.seq:
            found[entry.seq] = previous.writer
        seen.add(entry.writer)
        previous = entry
    return found


def _lateness(event: e.Event, job: Job) -> str | None:
    if not isinstance(event, e.Fact) or (attempt := job.attempt(event.attempt)) is None:
        return None
    if isinstance(event, e.Submitted | e.Started | e.Ending) and job.is_stray(attempt, event):
        return "a stray submission" if isinstance(event, e.Ending) else "a stray, owed a kill"
    if isinstance(event, e.Ending):
        if (attempt.number, attempt.external_id) in job.strays:
            return None
        stands = attempt.ending or (attempt.is_over and not job.observed)
        return f"late: {attempt.outcome or 'the first ending'} stands" if stands else None
    if isinstance(event, e.Submitted | e.Started) and attempt.is_over:
        return "late: the attempt had ended"
    if isinstance(event, e.Acquired) and attempt.closed:
        return "owed at once, since the attempt had ended"
    return None


class _Narrator:
    def __init__(self, log: Log) -> None:
        self._derived = {name: derivations(log, name) for name in ("memory", "walltime")}
        self._jumps = {jump.attempt: jump for jump in jumps(log.job)}

    def tell(self, event: e.Event, before: Job, after: Job) -> Note:
        match event:
            case e.Mapped():
                note = self._mapped(event, before)
            case e.Ending():
                note = _ending(event, after)
            case e.Started():
                note = _started(event, after)
            case e.RetryScheduled():
                note = _retry(event, before)
            case e.Verdict():
                note = _verdict(event, before)
            case e.Blocked() if event.for_jobs:
                return Note(with_words("Blocked", after.reason), Tone.NOTICE)
            case e.Act():
                return _act(event, before)
            case _:
                note = _other(event)
        number = getattr(event, "attempt", None)
        if number is not None and number != after.standing.attempt:
            return note._replace(text=f"Attempt {number}: {note.text[0].lower()}{note.text[1:]}")
        return note

    def _mapped(self, event: e.Mapped, before: Job) -> Note:
        to, earlier = event.destination, before.destination
        details, kept = [], []
        for name, amount in to.resources.amounts():
            derived = self._derived.get(name, {}).get(event.attempt)
            origin = "" if not derived or derived.origin == "as recorded" else f", {derived.origin}"
            if name != "memory" and earlier and getattr(earlier.resources, name) == amount:
                kept.append(name)
            else:
                details.append(Detail(name, f"{show(amount)}{origin}"))
            if name == "memory" and (jump := self._jumps.get(event.attempt)):
                details.append(Detail("JUMP", f"memory jumped here, {jump}", Tone.BAD))
        env = {key: value for key, value in to.env.items() if key not in _OUR_VARIABLES}
        for name, table in (("params", to.params), ("env", env)):
            if table and earlier and getattr(earlier, name) == getattr(to, name):
                kept.append(name)
            elif table:
                details.append(Detail(name, _pairs(table)))
        details += [Detail("as before", listed(kept, len(kept)))] if kept else []
        details += [Detail("not on", f"{name}: {why}") for name, why in event.passed_over.items()]
        text = f"Mapped to {to.id}" if to.id else "Mapped"
        if to.runner and to.runner != to.id:
            text += f" ({to.runner})"
        if event.mapper or (event.by_host and not before.observed):
            text += f" by mapper {quoted(event.mapper)}" if event.mapper else " by the host"
        return Note(text, Tone.DECISION, details)


def _pairs(table: Mapping[str, object]) -> str:
    return " ".join(
        f"{key}={shlex.quote(value) if ' ' in value else value}"
        if isinstance(value, str)
        else f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in table.items()
    )


def _shell_word(word: str) -> str:
    if "'" in word and not set(word) & set('"$`\\!'):
        return f'"{word}"'
    return word if word == MASK else shlex.quote(word)


def _created(job: Job) -> Note:
    created = job.created
    facts = {
        "tool": created.tool,
        "command": " ".join(map(_shell_word, created.command)),
        "in": created.directory,
        "asked": ", ".join(f"{name} {show(amount)}" for name, amount in _asked(job)),
        "inputs": listed(created.inputs),
        "input": created.input_size and f"{created.input_size} in all",
        "outputs": listed(created.outputs + created.optional_outputs),
        "array": created.array and _place_in_array(created),
        "after": listed(created.after),
        "after any": created.after_any and f"verdict of {listed(created.after_any)}",
        "labels": _pairs(created.labels),
    }
    details = [Detail(label, text) for label, text in facts.items() if text]
    return Note("Observed: its host decides" if job.observed else "Created", details=details)


def _place_in_array(created: e.Created) -> str:
    of = f" of {created.array_range}" if created.array_range else ""
    throttle = f", at most {created.throttle} at a time" if created.throttle else ""
    return f"{created.array}, index {created.index}{of}{throttle}"


def _asked(job: Job) -> Iterator[tuple[str, Any]]:
    return (job.created.request if job.observed else job.created.asked).amounts()


def _started(event: e.Started, job: Job) -> Note:
    text = f"Started on {listed(event.nodes, 8)}" if event.nodes else "Started"
    attempt = job.attempt(event.attempt)
    queued = attempt.time_queued if attempt and attempt.started_at else None
    worth_telling = queued and queued >= timedelta(seconds=1)
    return Note(
        f"{text}, after {show_span(queued)} in the queue" if queued and worth_telling else text
    )


def _ending(event: e.Ending, job: Job) -> Note:
    signs = []
    if isinstance(event, e.Exited) and (event.signal or event.exit_code is not None):
        text = f"Exited with status {event.exit_code}"
        text = f"Killed by signal {event.signal}" if event.signal else text
        if event.ok is not None and event.ok != (event.exit_code == 0 and not event.signal):
            text += f", which the host takes for {'success' if event.ok else 'failure'}"
    elif isinstance(event, e.Exited):
        text = "The tool succeeded" if event.ok else "The tool failed"
    else:
        text = _ENDINGS.get(event.outcome, "Aborted")
        text = "Given up at its deadline, and owed a kill" if isinstance(event, e.Expired) else text
        signs += [f"exit status {event.exit_code}"] if event.exit_code else []
        signs += [f"signal {event.signal}"] if event.signal else []
    attempt = job.attempt(event.attempt)
    if attempt and attempt.ending is event and attempt.time_run is not None:
        text += f"{',' if ',' in text else ''} after {show_span(attempt.time_run)}"
    signs += [f"peak memory {event.peak_memory}"] if event.peak_memory else []
    facts = {
        "evidence": ", ".join(signs),
        "inferred" if event.inferred else "message": event.message,
        "stderr": event.stderr_path,
    }
    details = [Detail(label, words) for label, words in facts.items() if words]
    tone = Tone.BAD if isinstance(event.outcome, Cause) else Tone.PLAIN
    return Note(f"{text} (inferred)" if event.inferred else text, tone, details, event.stderr)


def _retry(event: e.RetryScheduled, job: Job) -> Note:
    if job.observed:
        text = with_words(f"Requeued by the host after {event.cause}", event.rule)
        return Note(text, Tone.DECISION, [Detail("why", step) for step in event.steps])
    count = job.standing.spent.get(event.rule or "", 0) + 1
    rule = _rules(job).get(event.rule or "")
    budget = f" of {rule.retries}" if rule and rule.retries is not None else ""
    details = [Detail("when", f"{rule.when.text} holds")] if rule and rule.when else []
    details += [_step(step) for step in event.steps] or [Detail("request", "unchanged")]
    details += _not_applied(event.passed_over, event.rule, event.cause, job)
    return Note(f"Retry {count}{budget} by {event.rule}, for {event.cause}", Tone.DECISION, details)


def _step(step: str) -> Detail:
    match step:
        case Reason(kind=Why.GROWN | Why.GROWN_AND_CUT | Why.DELAY):
            return Detail(step.details.get("resource", "delay"), arithmetic(step))
        case Reason(kind=Why.TO):
            return Detail("to", step.details["destination"])
        case Reason(kind=Why.PREEMPTIBLE):
            return Detail("request", f"preemptible = {quoted(step.details['choice'])}")
        case Reason(kind=Why.ELSEWHERE):
            return Detail("where", "on another node, and another destination if there is one")
    return Detail("also", step)


def _rules(job: Job) -> dict[str, Rule]:
    if job.policy is None or job.destination is None:
        return {}
    return {
        rule.name or path: rule for path, rule in job.policy.rules_for(job.tool, job.destination)
    }


def _not_applied(
    passed_over: Mapping[str, str], applied: str | None, cause: str | None, job: Job
) -> list[Detail]:
    """Say why each rule that was tried did not apply: all of them, if none did."""
    details = [Detail("not by", f"{name}, which {why}") for name, why in passed_over.items()]
    rules = _rules(job)
    if cause is None or job.policy is None:
        return details
    if not any(cause in rule.cause for rule in rules.values()):
        named = listed([named for rule in rules.values() for named in rule.cause], len(Cause))
        only = f", only {named}" if named else ""
        return [Detail("no retry", f"no rule names {cause}{only}"), *details]
    tried = takewhile(lambda name: name != applied, rules)
    if others := [name for name in tried if cause not in rules[name].cause]:
        which = "which is for another cause" if len(others) == 1 else "which are for other causes"
        details.append(Detail("not by", f"{listed(others, 6)}, {which}"))
    return details


def _verdict(event: e.Verdict, job: Job) -> Note:
    if isinstance(event, e.Failed):
        details = _not_applied(event.passed_over, None, event.cause, job)
        return Note(with_words("Failed", event.reason), Tone.BAD, details)
    if isinstance(event, e.Succeeded):
        return Note(with_words("Succeeded", event.reason), Tone.GOOD)
    text = cancellation(event.reason)
    return Note(text[0].upper() + text[1:], Tone.NOTICE)


def _act(event: e.Act, job: Job) -> Note:
    match event:
        case e.Waived():
            debts = listed([owed_words(debt) for debt in job.waived_by(event)])
            text = f"Clean-up of {debts} waived" if debts else "The notice of the verdict waived"
        case e.Reopened():
            amounts = listed([show(amount) for _, amount in event.resources.amounts()])
            text = f"Reopened with {amounts}" if amounts else "Reopened"
        case e.PolicyChanged():
            text = "Put under a policy" if job.observed else "Policy changed"
        case _:
            text = "Cancel requested"
    return Note(with_words(f"{text} by {event.who}" if event.who else text, event.why), Tone.NOTICE)


def _other(event: e.Event) -> Note:
    match event:
        case e.Blocked():
            details = [Detail("not on", f"{name}: {why}") for name, why in event.reasons.items()]
            return Note("Blocked: no destination can take the job now", Tone.NOTICE, details)
        case e.SubmitIntended():
            return Note(f"Submitting under token {event.token}")
        case e.NotSubmitted():
            return Note(with_words("The submission did not arrive", event.message), Tone.NOTICE)
        case e.Submitted():
            return Note(f"Submitted as {event.external_id}")
        case e.Pending():
            return Note(with_words("Held back", event.reason) if event.reason else "No longer held")
        case e.Unrecognized():
            if event.state is None:
                return Note("In a known state again")
            return Note(f"The scheduler gives the unknown state {quoted(event.state)}", Tone.NOTICE)
        case e.Kept():
            return Note(f"Kept {owed_words(event)}, by cleanup.keep_on_failure", Tone.DECISION)
        case e.Subscribed():
            return Note("A notice of each verdict is owed")
        case e.Notified():
            return Note("The notice of the verdict was delivered")
        case e.NotifyFailed():
            text = f"Try {event.try_number} to deliver the notice of the verdict failed"
            return Note(with_words(text, event.message), Tone.BAD)
        case e.Abandoned():
            return Note(with_words("The host gave the job up", event.reason), Tone.BAD)
        case e.FoundAlive():
            return Note(f"{event.external_id} was found alive, and is owed a kill", Tone.NOTICE)
        case e.Classified():
            return Note(with_words(f"Inferred to be {event.cause}", event.reason), Tone.DECISION)
        case e.RequestRevised():
            amounts = [Detail(name, show(amount)) for name, amount in event.request.amounts()]
            return Note("The request, under the new policy", Tone.DECISION, amounts)
        case e.ResourceFact():
            # The whole name matters only to someone who has to clean up by hand.
            what = event.resource if isinstance(event, e.ReleaseFailed) else kind_of(event.resource)
            what += f" on {event.node}" if event.node else ""
            if isinstance(event, e.ReleaseFailed):
                text = f"Try {event.try_number} to release {what} failed"
                return Note(with_words(text, event.message), Tone.BAD)
            return Note(f"{'Acquired' if isinstance(event, e.Acquired) else 'Released'} {what}")
    return _file(event)


def _file(event: e.Event) -> Note:
    match event:
        case e.Declared():
            files = counted(len(event.files), f"more {event.direction}put")
            return Note(f"The host named {files}" + (", and no more follow" if event.last else ""))
        case e.Staged():
            return Note(f"Staged {event.direction} {event.file}")
        case e.StageFailed():
            text = f"Try {event.try_number} to stage {event.direction} {event.file} failed"
            return Note(with_words(f"{text} ({event.reason})", event.message), Tone.NOTICE)
        case e.StageAbandoned():
            return Note(f"Given up: {event.reason}", Tone.BAD if event.needed else Tone.DECISION)
    return Note(event.tag)
