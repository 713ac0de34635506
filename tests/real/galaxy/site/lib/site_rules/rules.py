"""A site's dynamic rules. They know nothing of lifecycle."""

import os
from pathlib import Path

from galaxy.jobs.job_destination import JobDestination
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException

MORE_MEMORY = "memory_limit_reached and attempt <= 3"


def route(app, job):
    return str(job.get_param_values(app)["start"])


def _made(memory, resubmit, runner="cli"):
    return JobDestination(
        id=f"made_{memory}",
        runner=runner,
        params={"shell_plugin": "LocalShell", "job_plugin": "Slurm", "job_--mem": memory},
        env=[{"name": "RUNG", "value": f"{{attempt}} of {memory}"}],
        resubmit=resubmit,
    )


def doubling(job, referrer, to_runner="cli"):
    memory = 2 * int((job.destination_params or {}).get("job_--mem", 512))
    return _made(memory, [{"condition": MORE_MEMORY, "environment": referrer.id}], to_runner)


def untargeted():
    return _made(1024, [{"condition": MORE_MEMORY}])


def refusing():
    raise JobMappingException("Your group has no large nodes")


def hesitant():
    if Path(os.environ["SITE"], "slurm/switches/hesitant.wait").exists():
        raise JobNotReadyException
    return "mem_4g"
