"""Galaxy's destinations as ours, and ours as Galaxy's."""

import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve
from galaxy.jobs.job_destination import JobDestination

from lifecycle.core.errors import PolicyError
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.templates import resolve_within
from lifecycle.integrations.galaxy import internals
from lifecycle.systems.galaxy.job_conf.policy import as_templates, galaxy_destination, galaxy_env

log = logging.getLogger("lifecycle.galaxy")

# A dynamic rule need not name what it returns.
_UNNAMED = "(unnamed)"


def from_galaxy(theirs: Any) -> Destination:
    """Describe a destination in full, with its resubmit entries as rules."""
    name = str(theirs.id or _UNNAMED)
    params = {key: value for key, value in theirs.params.items() if key != internals.DELAY_PARAM}
    if theirs.shell:
        params["shell"] = theirs.shell
    keys = {"id": name, "runner": theirs.runner, "params": params, "env": theirs.env}
    # An entry with no target means this very destination.
    entries = [
        {**entry, "environment": entry.get("environment") or name}
        for entry in theirs.resubmit or ()
    ]
    try:
        return galaxy_destination(**keys, resubmit=entries)
    except PolicyError as error:
        ours = galaxy_destination(**keys)
        # Galaxy would run the job, and stumble only if it failed.
        log.error("%s Its resubmit entries are left out.", error)
        return ours


def under_policy(app: Any, theirs: Any, policy: Policy) -> Destination:
    """Describe a destination with the rules that were computed for it, or else the policy's."""
    ours = from_galaxy(theirs)
    configured = internals.environment(app, theirs.id)
    if configured is None or configured.resubmit != theirs.resubmit:
        return ours
    declared = policy.destination(ours.id)
    return evolve(ours, rules=declared.rules if declared else ())


def as_answer(ours: Destination) -> Destination:
    """Keep Galaxy's text from being read as templates, as a mapper's otherwise is."""
    return evolve(ours, params=as_templates(ours.params), env=as_templates(ours.env))


def to_galaxy(ours: Destination, variables: Mapping[str, str], tags: Sequence[str] | None) -> Any:
    """Return a destination with no resubmit entries: the log holds its rules."""
    params = resolve_within({k: v for k, v in ours.params.items() if k != "env"}, os.environ)
    return JobDestination(
        id=None if ours.id == _UNNAMED else ours.id,
        runner=ours.runner,
        shell=params.pop("shell", None),
        params=params,
        env=[
            *(
                {"name": name, "value": shlex.quote(text), "raw": True}
                for name, text in variables.items()
            ),
            *resolve_within(galaxy_env(ours), os.environ),
        ],
        tags=list(tags) if tags else None,
    )
