"""Run the jobs of plan.json. The first is the root, and any other names its `parent`."""

import json
import os
from pathlib import Path

from toil.common import Toil
from toil.job import Job


def work(job, label, home, errors):
    with Path(home, f"{label}.ran").open("a+") as ran:
        ran.seek(0)
        errors = errors[len(ran.readlines()) :]
        print(json.dumps([job.memory >> 20, os.environ.get("LIFECYCLE_MEMORY_MIB")]), file=ran)
    if errors:
        raise {"MemoryError": MemoryError, "ValueError": ValueError}[errors[0]]


if __name__ == "__main__":
    options = Job.Runner.getDefaultArgumentParser().parse_args()
    jobs = {}
    for name, plan in json.loads(Path("plan.json").read_text()).items():
        asked = {"memory": "100Mi", "cores": 0.1, "disk": "1Mi"} | plan.get("asks", {})
        jobs[name] = Job.wrapJobFn(
            work, name, os.getcwd(), plan.get("errors", []), name=name, **asked
        )
        if "parent" in plan:
            jobs[plan["parent"]].addChild(jobs[name])
    with Toil(options) as leader:
        leader.restart() if options.restart else leader.start(next(iter(jobs.values())))
