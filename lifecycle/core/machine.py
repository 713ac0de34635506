"""The phases of a job, and every way from one to another.

Runners report late and skip steps, so a trigger that has no row for the current phase is no
error: the phase stays. That is how a "started" that arrives after its "oom" changes nothing.
"""

from transitions import Machine

from lifecycle.core.vocabulary import Phase

UNPLACED = (Phase.NEW, Phase.BLOCKED, Phase.BACKOFF)
UNSENT = (Phase.MAPPED, Phase.STAGING_IN, Phase.SUBMITTING)
OPEN = (*UNSENT, Phase.QUEUED, Phase.RUNNING)
FINAL = (Phase.SUCCEEDED, Phase.FAILED, Phase.CANCELLED)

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


# A machine's triggers mutate its model, so the reducer reads this table of it instead.
TRANSITIONS: dict[tuple[Phase, str], Phase] = {
    (Phase(source), trigger): Phase(str(transition.dest))
    for trigger, event in build_machine().events.items()
    for source, transitions in event.transitions.items()
    for transition in transitions
}
TARGETS: dict[str, Phase] = {trigger: to for (_, trigger), to in TRANSITIONS.items()}


def advance(phase: Phase, trigger: str) -> Phase:
    return TRANSITIONS.get((phase, trigger), phase)
