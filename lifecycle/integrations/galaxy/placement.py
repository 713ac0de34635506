"""Who is asked where an attempt goes: the policy, or Galaxy with its dynamic rules."""

from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from attrs import define
from galaxy.jobs.mapper import (
    JobMappingConfigurationException,
    JobMappingException,
    JobNotReadyException,
)

from lifecycle.core import events
from lifecycle.core.actions import Map
from lifecycle.core.errors import LifecycleError, quoted
from lifecycle.core.job import Job
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.units import GIB
from lifecycle.integrations.galaxy import destinations, internals
from lifecycle.journal import Journal
from lifecycle.recorder import Mapper


@define
class _Placing:
    job: Job
    wrapper: Any
    policy: Policy
    refusal: str | None = None


# Set while Galaxy's rules run on our behalf. They are called with Galaxy's arguments alone.
_placing: ContextVar[_Placing | None] = ContextVar("placing", default=None)


class Escalated(NamedTuple):
    memory_gb: float = 0
    walltime_minutes: int = 0


def escalated(job: Any) -> Escalated:
    """Return the amounts to which rules have grown a Galaxy job's request; 0 where none has.

    For TPV and other dynamic rules. It reads no store and never raises.
    """
    placing = _placing.get()
    if placing is None or placing.job.id != str(job.id):
        return Escalated()
    memory, walltime = (_grown(placing.job, name) for name in ("memory", "walltime"))
    return Escalated(
        memory.bytes / GIB if memory else 0,
        -(-walltime // timedelta(minutes=1)) if walltime else 0,
    )


def _grown(job: Job, resource: str) -> Any:
    amount = getattr(job.next_request, resource)
    outgrown = any(getattr(each.retry.outgrown, resource) for each in job.attempts if each.retry)
    first = job.policy and job.policy.request_for(job.tool, input_size=job.input_size)
    return amount if outgrown or amount != getattr(first, resource) else None


def is_asking() -> bool:
    return _placing.get() is not None


def is_our_rule(environment: Any) -> bool:
    return bool(environment.params.get("rules_module") == __package__)


def mappers(app: Any) -> dict[str, Mapper]:
    """Offer each of the job_conf's dynamic environments as the mapper of that name."""
    return {
        name: partial(_map, name)
        for name, environment in internals.environments(app).items()
        if environment.runner == "dynamic" and not is_our_rule(environment)
    }


def _map(name: str, job: Job) -> Destination:
    placing = _placing.get()
    assert placing is not None
    try:
        return destinations.as_answer(_ask_galaxy(placing, name))
    except JobNotReadyException as error:
        raise LifecycleError(error.message or "its rule is not ready") from error
    except JobMappingException as error:
        raise LifecycleError(error.failure_message) from error


def place(journal: Journal, job: Job, wrapper: Any, *, by_policy: bool) -> Job:
    """Map the job if that is due. Unless *by_policy*, it first goes where Galaxy has sent it."""
    if job.policy is None or not any(isinstance(due, Map) for due in job.due(journal.now())):
        return job
    placing = _Placing(job, wrapper, job.policy)
    nested = is_asking()  # Galaxy's rules have led to ours, and so back to the policy
    reset = _placing.set(placing)
    try:
        if nested or (by_policy and not job.attempts):
            choice = None
        elif job.attempts:
            choice = _next_choice(journal, placing)
        else:
            choice = destinations.under_policy(wrapper.app, wrapper.job_destination, job.policy)
        job = journal.map(job.id, destination=choice)
    except JobNotReadyException:
        job = journal.get(job.id)
    except JobMappingException as error:
        placing.refusal = str(error.failure_message)
    finally:
        _placing.reset(reset)
    if placing.refusal is not None:
        job = journal.record(job.id, events.Abandoned(reason=placing.refusal))
    return job


def _next_choice(journal: Journal, placing: _Placing) -> Destination | None:
    """Return Galaxy's choice for a retry, or None if the choice is the policy's."""
    job, policy, app = placing.job, placing.policy, placing.wrapper.app
    retry, last = job.attempts[-1].retry, job.destination
    if retry and retry.to:
        stays = last and retry.to == last.id and not any(retry.outgrown.amounts())
        if stays and _made_by_galaxy(journal, job):
            return last
        if policy.destinations and policy.candidates(retry.to):
            return None
        return _ask_galaxy(placing, retry.to)
    if not job.standing.by_host:
        return None
    named = (each.retry.to for each in reversed(job.attempts) if each.retry and each.retry.to)
    return _ask_galaxy(placing, next((to for to in named if internals.knows(app, to)), None))


def _made_by_galaxy(journal: Journal, job: Job) -> bool:
    """Such a destination may exist nowhere but in the log."""
    logged = (entry.event for entry in reversed(journal.history(job.id)))
    mapped = next(event for event in logged if isinstance(event, events.Mapped))
    return mapped.by_host or mapped.mapper is not None


def _ask_galaxy(placing: _Placing, name: str | None) -> Destination:
    app = placing.wrapper.app
    try:
        if name is not None and not internals.knows(app, name):
            raise JobMappingException(f"{quoted(name)} is neither an environment nor a tag")
        start = None if name is None else app.job_config.get_destination(name)
        theirs = internals.route(placing.wrapper, start)
    except (JobMappingException, JobMappingConfigurationException) as error:
        # Noted, since to the journal a mapper that raises has only no answer yet.
        placing.refusal = str(getattr(error, "failure_message", error))
        raise JobMappingException(placing.refusal) from error
    return destinations.under_policy(app, theirs, placing.policy)
