"""Hypothesis strategies for policies, and for the histories of jobs under them."""

from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st

from lifecycle.core.policy import Policy
from lifecycle.core.vocabulary import Cause
from lifecycle.testing.moments import History
from lifecycle.testing.scripts import MAPPERS, MOVES, Script, play

__all__ = ["histories", "policies"]

_Table = st.SearchStrategy[dict[str, Any]]

_COMMON_CAUSES = [Cause.OOM, Cause.OOM, Cause.WALLTIME, Cause.PREEMPTED]
_CAUSES = st.sampled_from([*_COMMON_CAUSES * 3, *Cause])
_CONDITIONS = ["attempt <= 3", "retry < 3", "memory_limit_reached", "destination != 'd1'"]
_ON_EVIDENCE = ["exit_code == 1", "seconds_running < 2", "expired"]


def _table(required: dict[str, Any] | None = None, /, **optional: Sequence[object]) -> _Table:
    """Return tables that have each optional key with one of its values; None leaves it out."""
    keys = {key: st.sampled_from(values) for key, values in optional.items()}
    drawn = st.fixed_dictionaries({**(required or {}), **keys})
    return drawn.map(lambda table: {key: item for key, item in table.items() if item is not None})


def _rules(names: Sequence[str], conditions: Sequence[str], least: int, most: int) -> Any:
    rule = _table(
        {"cause": st.lists(_CAUSES, min_size=1, max_size=3, unique=True)},
        retries=[None, None, None, 0, 1, 2, 3, 3],
        memory=[None, None, None, "x2", "x2", "x1.5", "+3GiB", ["2GiB", "8GiB", "64GiB"]],
        walltime=[None, None, None, None, "x2", ["10min", "1day", "1week"]],
        when=[*[None] * 12, *conditions],
        delay=[None, None, "30s", "attempt * 30"],
        to=[*[None] * 6, *names],
        preemptible=[*[None] * 10, "never", "only", "either"],
        elsewhere=[None, None, True],
    )
    return st.lists(rule, min_size=least, max_size=most)


@st.composite
def policies(draw: st.DrawFn, *, mappers: bool = True, evidence: bool = True) -> Policy:
    """Draw a policy, with cycles, dead ends and, unless switched off, what hides the future."""
    names = [f"d{number}" for number in range(draw(st.integers(2, 4)))]
    conditions = _CONDITIONS + _ON_EVIDENCE * evidence
    own_rules = _rules(names, conditions, 0, 1)
    destination = _table(
        {"rules": own_rules},
        max=[None, {"memory": "6GiB"}, {"memory": "32GiB", "walltime": "1day"}],
        min=[*[None] * 8, {"memory": "4GiB"}],
        resources=[*[None] * 6, {"memory": "4GiB"}, {"walltime": "1h"}],
        preemptible=[None, None, True],
        reserved=[*[None] * 6, True],
        enabled=[*[None] * 12, False],
        mapper=[*[None] * 20, *(MAPPERS if mappers else ())],
        max_wait=[None, None, "1s"],
        env=[None, {"HEAP": "{memory_mib}"}],
    )
    request = _table(
        memory=["2GiB", "1GiB", "6GiB"],
        walltime=["10min", "1day", None],
        preemptible=[*[None] * 10, "never", "only"],
    )
    budget = _table(retries=[1, 0, 2], delay=["2s"])
    return Policy(
        defaults=draw(request),
        limits=draw(_table(attempts=[None, None, 1, 3, 5, 7], memory=[None, "10GiB", "1TiB"])),
        destinations={name: draw(destination) for name in names},
        tools={"big*": draw(_table({"rules": own_rules}, memory=["8GiB"]))},
        classify=[{"exit_code": 104, "cause": "oom"}],
        rules=draw(_rules(names, conditions, 1, 5)),
        staging={"missing": draw(budget), "transfer": draw(budget)},
        cleanup=draw(_table(keep_on_failure=[None, "x"])),
    )


@st.composite
def scripts(draw: st.DrawFn) -> Script:
    drawn = draw(st.lists(policies(), min_size=1, max_size=2))
    # Hypothesis favours lists that repeat one move, and those get a job nowhere.
    dice = draw(st.randoms(use_true_random=True))
    moves = [(dice.choice(MOVES), dice.getrandbits(24)) for _ in range(draw(st.integers(15, 80)))]
    return Script(
        policies=drawn,
        tool=draw(st.sampled_from(["small", "big"])),
        inputs=draw(st.sampled_from([(), (), ("in",)])),
        outputs=draw(st.sampled_from([(), ("a",), ("a", "b", "optional")])),
        favourite=draw(st.sampled_from([c for rule in drawn[0].rules for c in rule.cause])),
        moves=moves,
    )


def histories() -> st.SearchStrategy[History]:
    """Draw a governed job's log, with facts that came twice, late and out of order."""
    return scripts().map(play)
