"""Offers Toil ``--batchSystem lifecycle``.

Toil finds this module by its name and imports it for every command, so the library is loaded
only once the batch system is used.
"""

import os
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import Any

from toil.batchSystems.registry import add_batch_system_factory, get_batch_systems


class LifecycleBatchSystem:
    def __new__(cls, config: Any, **limits: Any) -> Any:
        from lifecycle.integrations.toil.host import check

        check(config)
        from lifecycle.integrations.toil.batch_system import PolicyBatchSystem

        return PolicyBatchSystem(config, **limits)

    @classmethod
    def supportsWorkerCleanup(cls) -> bool:
        return True  # the wrapped system is asked once it is known

    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        # With no defaults here, --restart keeps what the first run was given.
        parser.add_argument(
            "--lifecycleWraps",
            dest="lifecycle_wraps",
            choices=[name for name in get_batch_systems() if name != "lifecycle"],
            help="The batch system that --batchSystem=lifecycle hands its jobs to. "
            "Default: single_machine.",
        )
        parser.add_argument(
            "--lifecyclePolicy",
            dest="lifecycle_policy",
            type=_policy_file,
            metavar="FILE",
            help="The policy that places and retries jobs. Default: the built-in rules.",
        )
        parser.add_argument(
            "--lifecycleStore",
            dest="lifecycle_store",
            metavar="PATH|URL",
            help="Where the jobs' logs are kept. Default: $LIFECYCLE_STORE, then lifecycle.db.",
        )

    @classmethod
    def setOptions(cls, set_option: Callable[[str], object]) -> None:
        for name in ("lifecycle_wraps", "lifecycle_policy", "lifecycle_store"):
            set_option(name)


def _policy_file(path: str) -> str:
    """Refuse a bad policy before Toil has made a job store that would then be in the way."""
    from lifecycle import LifecycleError, load_policy

    try:
        load_policy(path)
    except LifecycleError as error:
        raise ArgumentTypeError(str(error)) from None
    return os.path.abspath(path)


add_batch_system_factory("lifecycle", lambda: LifecycleBatchSystem)
