"""Runner names that look mistyped. A host may have runners of its own, so others pass."""

import string
from collections.abc import Iterator
from difflib import get_close_matches
from importlib.metadata import entry_points

from lifecycle.analysis.check.results import Finding, Kind
from lifecycle.core.errors import quoted
from lifecycle.core.policy import LOCAL, Policy
from lifecycle.core.values import key_path
from lifecycle.systems import offering

_ALIKE = 0.8  # one wrong, missing or swapped letter in five


def mistyped_runners(policy: Policy) -> Iterator[Finding]:
    installed = {str(LOCAL.runner), *(system.name for system in offering("scheduler"))}
    installed |= entry_points(group="lifecycle.runners").names
    for destination in policy.destinations:
        name = destination.runner
        # "slurm2" is a site's second runner, and no slip.
        if not name or destination.mapper or name.rstrip(string.digits + "_-") in installed:
            continue
        for meant in get_close_matches(name.strip().lower(), installed, n=1, cutoff=_ALIKE):
            message = (
                f"no installed runner is called {quoted(name)}, so jobs wait here unless the host "
                f"has its own of that name. Did you mean {quoted(meant)}?"
            )
            path = f"destinations.{key_path(destination.id)}.runner"
            yield Finding(Kind.RUNNER_NAME, path, message)
