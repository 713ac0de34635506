"""What a retry needs of the way an attempt ended, and the word of --fail that gives it that."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from lifecycle.analysis.check.results import EXIT
from lifecycle.core.policy import Policy
from lifecycle.core.retry import consider
from lifecycle.core.rules import Rule
from lifecycle.core.standing import Standing
from lifecycle.core.vocabulary import Cause

_MAX_STATUS = 255


class Evidence(NamedTuple):
    needs: tuple[str, ...] = ()
    word: str | None = None  # None if nothing is needed, or if no word will do


ANY_EVIDENCE = Evidence()


def evidence_for(
    policy: Policy, standing: Standing, cause: Cause, tried: Sequence[Rule], needs: tuple[str, ...]
) -> Evidence:
    """Find a word after which the last of the rules *tried* is the one that applies."""
    waits_by_status = "exit_code" in getattr(tried[-1].delay, "names", ())
    if not needs and not waits_by_status:
        return ANY_EVIDENCE
    exits = [(f"{EXIT}{status}", _ended(status)) for status in _statuses(policy, cause, tried)]
    plain = (cause.value, _plain(standing, cause))
    for word, ended in [*exits, plain] if waits_by_status else [plain, *exits]:
        answers = enumerate(consider(policy, standing, cause, ended), 1)
        if next((n for n, each in answers if not isinstance(each.answer, str)), 0) == len(tried):
            return Evidence(needs, word)
    return Evidence(needs)


def _statuses(policy: Policy, cause: Cause, tried: Sequence[Rule]) -> Iterator[int]:
    """Yield the statuses that end by *cause*, of those in or beside the conditions' numbers."""
    numbers = [int(n) for rule in tried for n in re.findall("[0-9]{1,3}", str(rule.when))]
    classified = [status for each in policy.classify for status in each.exit_code]
    beside = [number + step for number in numbers for step in (1, -1)]
    for status in dict.fromkeys([*numbers, *beside, 1, 2, *classified]):
        taken = (each.cause for each in policy.classify if each.signs(status, None))
        if 0 < status <= _MAX_STATUS and next(taken, Cause.TOOL_ERROR) is cause:
            yield status


def _plain(standing: Standing, cause: Cause) -> dict[str, object]:
    """Return what a walk's attempt shows when the history names only its cause."""
    assert standing.last is not None
    ran = standing.last.resources.walltime if cause is Cause.WALLTIME else None
    return _ended(0 if cause is Cause.STAGING else None, ran or timedelta(0))


def _ended(status: int | None, ran: timedelta = timedelta(0)) -> dict[str, object]:
    return {
        "exit_code": status,
        "signal": None,
        "expired": False,
        "seconds_running": ran.total_seconds(),
        "seconds_since_queued": 0.0,  # a walk reports no submission
    }
