"""The command of ``handler --on-verdict``. The job is data to it, and never part of its line."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from lifecycle.core.errors import LifecycleError
from lifecycle.core.log import Log
from lifecycle.report.as_json import job_to_json
from lifecycle.report.text import json_line

_LONGEST_SECONDS = 300


def run_hook(command: str, log: Log) -> None:
    env = os.environ | {"LIFECYCLE_JOB": log.job.id, "LIFECYCLE_PHASE": log.job.phase.value}
    with subprocess.Popen(
        ["/bin/sh", "-c", command],
        stdin=subprocess.PIPE,
        stdout=sys.stderr,
        env=env,
        process_group=0,
    ) as hook:
        try:
            hook.communicate(json_line(job_to_json(log)).encode(), timeout=_LONGEST_SECONDS)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(hook.pid, signal.SIGKILL)
            raise LifecycleError("--on-verdict had not ended after 5 minutes") from None
    if status := hook.returncode:
        how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        raise LifecycleError(f"--on-verdict {how}")
