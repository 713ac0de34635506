"""Jobs that wait for jobs. How the others stand is an argument, like an outage."""

from collections.abc import Mapping

from lifecycle.core.events import Blocked
from lifecycle.core.job import Job
from lifecycle.core.machine import FINAL
from lifecycle.core.values import EMPTY
from lifecycle.core.vocabulary import Phase

# For the name of a job or an array, the phase of each of its jobs that has not succeeded.
Earlier = Mapping[str, Mapping[str, Phase]]


def held_back(job: Job, earlier: Earlier, running: int) -> Blocked | None:
    """Block a job whose turn has not come, while *running* others of its array hold a slot.

    The event has no counts, so that it is not news again each time that another job ends.
    """
    awaited, failed = [], []
    must_succeed = set(job.created.after)
    for name in job.awaits:
        if (phases := earlier.get(name)) is None:
            # What cannot be found is no success, unless this job once ran after it.
            awaited += [] if job.attempts else [name]
            continue
        enough = (Phase.SUCCEEDED,) if name in must_succeed else FINAL
        if behind := [id for id, phase in phases.items() if phase not in enough]:
            awaited.append(name)
            failed += sorted(id for id in behind if phases[id] in FINAL)[:1]
    if awaited:
        return Blocked(reasons=EMPTY, after=tuple(awaited), failed=tuple(dict.fromkeys(failed)))
    if (throttle := job.created.throttle) and running >= throttle:
        return Blocked(reasons=EMPTY, throttled=True)
    return None
