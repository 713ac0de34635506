"""Toil's single_machine, with a scheduler's failures put in. Stock Toil runs on it too.

The plan gives a job the memory that it `needs`, and `faults`: how its first submissions end.
"""

import json
import os
import signal
from pathlib import Path

from toil.batchSystems.abstractBatchSystem import BatchJobExitReason
from toil.batchSystems.registry import add_batch_system_factory
from toil.batchSystems.singleMachine import SingleMachineBatchSystem


class Scripted(SingleMachineBatchSystem):
    reasons = None

    @classmethod
    def add_options(cls, parser):
        pass  # single_machine has added them

    def issueBatchJob(self, command, job_desc, job_environment=None):
        self.check_resource_request(job_desc)
        name, mib = job_desc.unitName, job_desc.memory >> 20
        plan = json.loads(Path("plan.json").read_text()).get(name, {})
        with Path(f"{name}.asked").open("a+") as asked:
            asked.seek(0)
            faults = plan.get("faults", [])[len(asked.readlines()) :]
            print(json.dumps([mib, job_desc.preemptible]), file=asked)
        fault = faults[0] if faults else "MEMLIMIT" if mib < plan.get("needs", 0) else None
        if fault == "CRASH_LEADER":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "ORPHAN":  # the worker goes on after the leader has gone
            command, fault = f"kill -9 {os.getpid()}; {command}; touch orphan.done", None
        elif fault == "HANG":
            command, fault = "sleep 600", None
        id = super().issueBatchJob("exit 137" if fault else command, job_desc, job_environment)
        self.reasons = (self.reasons or {}) | {id: fault and BatchJobExitReason[fault]}
        return id

    def getUpdatedBatchJob(self, maxWait):
        if update := super().getUpdatedBatchJob(maxWait):
            update.exitReason = self.reasons[update.jobID]
        return update


add_batch_system_factory("scripted", lambda: Scripted)
