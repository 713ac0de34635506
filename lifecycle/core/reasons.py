"""Why a destination or a rule was passed over, and what a rule changed: as values, and in words.

Code asks a reason for its kind and its details, and never reads its sentence. So any sentence
here can be reworded. The store has its own spellings, which cannot.
"""

from collections.abc import Mapping
from enum import Enum
from typing import Self

from lifecycle.core.values import FrozenMap


class Why(Enum):
    """A kind of reason, and its sentence."""

    # Of a destination
    UNAVAILABLE = "it is unavailable ({why}), and takes the job once it is back"
    SHUNNED = "the last attempt failed there"
    DISABLED = "it is disabled (set enabled = true)"
    RESERVED = "it is reserved for jobs that name it or its tag"
    NEVER_PREEMPTIBLE = (
        'it is preemptible, and the job has preemptible = "never" (make that "either")'
    )
    ONLY_PREEMPTIBLE = (
        'it is not preemptible, and the job has preemptible = "only" (make that "either")'
    )
    LACKS_TAGS = "the job requires {tags}, which is not among its tags"
    ABOVE_MAX = "{resource} {amount} is above its max.{resource} of {most}"
    ABOVE_LIMIT = "{resource} {amount} is above limits.{resource} of {most}"
    BELOW_MIN = "{resource} {amount} is below its min.{resource} of {least}"
    FIXED_TOO_LOW = "it fixes {resource} at {fixed}, and {failed} was not enough"
    BROKEN_TEMPLATE = "on destination {quoted}, {key}: {problem}"
    # Of a rule, after its name
    NO_RETRIES = "grants no retries"
    RETRIES_USED = "has used its {retries}"
    WHEN_FALSE = "needs {when}, which is false"
    WHEN_FAILED = "needs {when}, which failed: {error}"
    CANNOT_GROW = "cannot grow {what}"
    # The steps of a retry
    TO = "to {destination}"
    PREEMPTIBLE = "preemptible: {choice}"
    ELSEWHERE = "elsewhere"
    GROWN = "{resource} {arithmetic}"
    GROWN_AND_CUT = "{resource} {arithmetic}, cut to {amount}, {bound}"
    DELAY = "delay {arithmetic}"
    NO_DELAY = "no delay, since {problem}"

    def of(self, **details: object) -> "Reason":
        return Reason(self, {name: str(detail) for name, detail in details.items()})


class Reason(str):
    """A reason's sentence, so that public fields are text, with the value that it stands for."""

    kind: Why
    details: Mapping[str, str]

    def __new__(cls, kind: Why, details: Mapping[str, str]) -> Self:
        reason = super().__new__(cls, kind.value.format_map(details))
        reason.kind, reason.details = kind, FrozenMap(details)
        return reason

    def __getnewargs__(self) -> tuple[Why, Mapping[str, str]]:  # type: ignore[override]
        return self.kind, self.details


def kind_of(text: object) -> Why | None:
    """Return None for plain text, such as a host's own words."""
    return text.kind if isinstance(text, Reason) else None
