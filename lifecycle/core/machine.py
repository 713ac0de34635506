"""The phases of a job, and every way from one to another.

Runners report late and skip steps, so a trigger that has no row for the current phase is no
error: the phase stays. That is how a "started" that arrives after its "oom" changes nothing.

No job is ever moved by `transitions`, whose triggers mutate a model. The library runs once, at
import, to expand the rows into the table that `advance` reads. Its machine also serves the tests
as a model of the phases, and a host that wants to draw them.
"""

from transitions import Machine

from lifecycle.core.vocabulary import Direction, Phase

UNPLACED = (Phase.NEW, Phase.BLOCKED, Phase.BACKOFF)
UNSENT = (Phase.MAPPED, Phase.STAGING_IN, Phase.SUBMITTING)
OPEN = (*UNSENT, Phase.QUEUED, Phase.RUNNING)
FINAL = (Phase.SUCCEEDED, Phase.FAILED, Phase.CANCELLED)
STAGING = {Phase.STAGING_IN: Direction.IN, Phase.STAGING_OUT: Direction.OUT}

_ROWS = [
    # trigger, from, to
    ("block", UNPLACED, Phase.BLOCKED),
    ("map", UNPLACED, Phase.MAPPED),
    ("await_inputs", [Phase.MAPPED], Phase.STAGING_IN),
    ("have_inputs", [Phase.STAGING_IN], Phase.MAPPED),
    # Between these two the submission is in doubt, and only finding its token ends the doubt.
    ("intend", [Phase.MAPPED], Phase.SUBMITTING),
    ("withdraw", [Phase.SUBMITTING], Phase.MAPPED),
    ("submit", UNSENT, Phase.QUEUED),
    ("start", (*UNSENT, Phase.QUEUED), Phase.RUNNING),
    # Every attempt ends through staging_out. With nothing to stage, the decision that leaves it
    # is in the same transaction.
    ("end", OPEN, Phase.STAGING_OUT),
    ("retry", [Phase.STAGING_OUT], Phase.BACKOFF),
    ("succeed", [Phase.STAGING_OUT], Phase.SUCCEEDED),
    ("fail", (*UNPLACED, Phase.STAGING_OUT), Phase.FAILED),
    # Nothing leads from cancelling to a submission or to another verdict.
    ("cancel", (*UNPLACED, *OPEN, Phase.STAGING_OUT), Phase.CANCELLING),
    ("confirm_cancel", [Phase.CANCELLING], Phase.CANCELLED),
    ("reopen", FINAL, Phase.NEW),
]


def build_machine() -> Machine:
    """Return the machine, as its own model, in phase ``new``."""
    return Machine(
        states=[phase.value for phase in Phase],
        transitions=[
            {"trigger": trigger, "source": [phase.value for phase in sources], "dest": to.value}
            for trigger, sources, to in _ROWS
        ],
        initial=Phase.NEW.value,
        auto_transitions=False,
    )


TRANSITIONS: dict[tuple[Phase, str], Phase] = {
    (Phase(source), trigger): Phase(str(transition.dest))
    for trigger, event in build_machine().events.items()
    for source, transitions in event.transitions.items()
    for transition in transitions
}
TARGETS: dict[str, Phase] = {trigger: to for (_, trigger), to in TRANSITIONS.items()}


def advance(phase: Phase, trigger: str) -> Phase:
    return TRANSITIONS.get((phase, trigger), phase)
