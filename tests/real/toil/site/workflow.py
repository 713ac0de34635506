"""Run the jobs of plan.json. The first is the root, and any other names its `parent`."""

import builtins
import json
import os
from pathlib import Path

from toil.common import Toil
from toil.job import Job


def planned(name, plan, home):
    asked = {"memory": "100Mi", "cores": 0.1, "disk": "1Mi"} | plan[name].get("asks", {})
    return Job.wrapJobFn(work, name, plan, home, name=name, **asked)


def work(job, own_name, plan, home):
    with Path(home, f"{own_name}.ran").open("a+") as ran:
        ran.seek(0)
        errors = plan[own_name].get("errors", [])[len(ran.readlines()) :]
        print(json.dumps([job.memory >> 20, os.environ.get("LIFECYCLE_MEMORY_MIB")]), file=ran)
    if errors:
        raise getattr(builtins, errors[0])
    for name in plan:
        if plan[name].get("parent") == own_name:
            job.addChild(planned(name, plan, home))


if __name__ == "__main__":
    options = Job.Runner.getDefaultArgumentParser().parse_args()
    plan = json.loads(Path("plan.json").read_text())
    with Toil(options) as leader:
        if options.restart:
            leader.restart()
        else:
            leader.start(planned(next(iter(plan)), plan, os.getcwd()))
