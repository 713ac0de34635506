"""The dynamic rule that leaves the choice of a destination to the policy."""

from typing import Any

from galaxy.jobs.job_destination import JobDestination
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException

from lifecycle.core.errors import LifecycleError
from lifecycle.core.machine import OPEN
from lifecycle.integrations.galaxy import internals, placement
from lifecycle.integrations.galaxy.connection import StoreDown
from lifecycle.integrations.galaxy.governor import UNDECIDED, Governor, why_given_up
from lifecycle.integrations.galaxy.site import site_of


def by_policy(app: Any, job_wrapper: Any) -> Any:
    site = site_of(app)
    governed = [runner for runner in site.runners if site.mode_for(runner) is site.mode]
    ours = [name for name, runner in internals.runners(app).items() if runner in governed]
    if not isinstance(governor := site.mode, Governor) or not ours:
        raise JobMappingException("Galaxy is misconfigured: no runner has LifecycleMixin.")
    if job_wrapper.get_job().state == internals.State.RESUBMITTED and not placement.is_asking():
        # To raise for such a job would stall the handler. Any of our runners can make it wait.
        return JobDestination(id="lifecycle", runner=ours[0], params={UNDECIDED: True})
    try:
        job = governor.place(job_wrapper, by_policy=True)
        if job.phase in OPEN:
            return governor.destination_of(job, job_wrapper)
    except StoreDown:
        raise JobNotReadyException(message="the lifecycle store is down") from None
    except LifecycleError as error:
        raise JobMappingException(f"The job could not be placed: {error}") from error
    if job.verdict:
        raise JobMappingException(why_given_up(job))
    governor.say_why_waiting(job, job_wrapper)
    raise JobNotReadyException(message=job.reason)
