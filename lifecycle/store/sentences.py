"""Format 1 stores reasons as sentences. These are its spellings, and they never change."""

import re
from collections.abc import Callable
from functools import cache
from string import Formatter
from typing import Any

from lifecycle.core import events as e
from lifecycle.core.reasons import Reason, Why
from lifecycle.core.values import FrozenMap, replace

# A sentence is read as the first that it matches.
SPELLINGS = {
    Why.UNAVAILABLE: "it is unavailable ({why}), and takes the job once it is back",
    Why.SHUNNED: "the last attempt failed there",
    Why.DISABLED: "it is disabled (set enabled = true)",
    Why.RESERVED: "it is reserved for jobs that name it or its tag",
    Why.NEVER_PREEMPTIBLE: (
        'it is preemptible, and the job has preemptible = "never" (make that "either")'
    ),
    Why.ONLY_PREEMPTIBLE: (
        'it is not preemptible, and the job has preemptible = "only" (make that "either")'
    ),
    Why.LACKS_TAGS: "the job requires {tags}, which is not among its tags",
    Why.ABOVE_MAX: "{resource} {amount} is above its max.{resource} of {most}",
    Why.ABOVE_LIMIT: "{resource} {amount} is above limits.{resource} of {most}",
    Why.BELOW_MIN: "{resource} {amount} is below its min.{resource} of {least}",
    Why.FIXED_TOO_LOW: "it fixes {resource} at {fixed}, and {failed} was not enough",
    Why.NO_RETRIES: "grants no retries",
    Why.RETRIES_USED: "has used its {retries}",
    Why.WHEN_FALSE: "needs {when}, which is false",
    Why.WHEN_FAILED: "needs {when}, which failed: {error}",
    Why.CANNOT_GROW: "cannot grow {what}",
    Why.TO: "to {destination}",
    Why.PREEMPTIBLE: "preemptible: {choice}",
    Why.ELSEWHERE: "elsewhere",
    Why.GROWN_AND_CUT: "{resource} {arithmetic}, cut to {amount}, {bound}",
    Why.GROWN: "{resource} {arithmetic}",
    Why.DELAY: "delay {arithmetic}",
    Why.NO_DELAY: "no delay, since {problem}",
}

_FIELDS: dict[type, tuple[str, ...]] = {
    e.Mapped: ("passed_over",),
    e.Blocked: ("reasons",),
    e.RetryScheduled: ("steps", "passed_over"),
    e.Failed: ("passed_over",),
}


def as_sentences(event: e.Event) -> e.Event:
    """Return the event with its reasons as format 1 spells them."""
    return _with_each_reason(event, _spell)


def as_reasons(event: e.Event) -> e.Event:
    """Return the event with format 1's sentences turned back into reasons."""
    return _with_each_reason(event, _understand)


def _with_each_reason(event: Any, convert: Callable[[str], str]) -> e.Event:
    for name in _FIELDS.get(type(event), ()):
        if texts := getattr(event, name):
            if isinstance(texts, tuple):
                texts = tuple(map(convert, texts))
            else:
                texts = FrozenMap((key, convert(text)) for key, text in texts.items())
            event = replace(event, **{name: texts})
    return event  # type: ignore[no-any-return]


def _spell(text: str) -> str:
    return SPELLINGS[text.kind].format_map(text.details) if isinstance(text, Reason) else text


def _understand(text: str) -> str:
    for kind, spelling in SPELLINGS.items():
        if match := _pattern(spelling).fullmatch(text):
            return Reason(kind, match.groupdict())
    return text


@cache
def _pattern(spelling: str) -> re.Pattern[str]:
    pattern = ""
    for literal, name, *_ in Formatter().parse(spelling):
        pattern += re.escape(literal)
        if f"<{name}>" in pattern:
            pattern += f"(?P={name})"
        elif name:
            pattern += f"(?P<{name}>{'memory|walltime|cores|gpus' if name == 'resource' else '.*'})"
    return re.compile(pattern, re.DOTALL)
