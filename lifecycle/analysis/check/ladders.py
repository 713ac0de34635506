"""What becomes of a job that fails by the same cause every time."""

from datetime import timedelta

from lifecycle.analysis.check.moves import Moves, Position, Retry, State, delay, spent_after
from lifecycle.analysis.check.results import Ladder, Rung
from lifecycle.analysis.imagined import START
from lifecycle.core.errors import quoted
from lifecycle.core.place import AskMapper
from lifecycle.core.reasons import Why, kind_of
from lifecycle.core.retry import GiveUp, choose_retry
from lifecycle.core.values import EMPTY
from lifecycle.core.vocabulary import Cause


def ladder(moves: Moves, cause: Cause) -> Ladder:
    """Where evidence decides, the first rule that may apply is taken to."""
    policy, at = moves.policy, moves.start.first.at
    rungs: list[Rung] = []
    wait: timedelta | None = timedelta(0)
    spent, remark = EMPTY, ""
    while isinstance(at, Position):
        state = State(at, len(rungs) + 1, spent)
        rungs.append(Rung(state.attempt, at.destination.id, at.destination.resources, wait, remark))
        retries = moves.answer(state, cause).retries
        if not retries or state.attempt >= policy.limits.attempts:
            refusal = choose_retry(policy, state.standing(), cause, {}, START)
            assert isinstance(refusal, GiveUp)
            why = refusal.why or "no rule names the cause"
            for entry in policy.entries_for(at.tool):  # so that tools can prove alike
                why = why.replace(f"{entry.path}.rules", "the tool's rules")
            return Ladder(cause, tuple(rungs), f"fails: {why}")
        retry = retries[0]
        at, spent = retry.placing.first.at, spent_after(state, retry)
        wait, remark = delay(state, retry)[0], _remark(retry)
    if isinstance(at, AskMapper):
        return Ladder(cause, tuple(rungs), f"goes to mapper {quoted(at.mapper)}")
    return Ladder(cause, tuple(rungs), f"fails: {at.reason}")


def _remark(retry: Retry) -> str:
    cuts = [step for step in retry.event.steps if kind_of(step) is Why.GROWN_AND_CUT]
    return "; ".join(cuts if retry.certain else [f"if {retry.listed.rule.when}", *cuts])
