"""As much of the drmaa package as Galaxy's Slurm runner uses, over the stand-in for Slurm."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

JobControlAction = SimpleNamespace(TERMINATE="terminate")


class _States:
    def __getattr__(self, name):
        return name


JobState = _States()
_STATES = {"PENDING": "QUEUED_ACTIVE", "RUNNING": "RUNNING", "COMPLETED": "DONE"}


class InternalException(Exception):
    pass


InvalidJobException = DeniedByDrmException = DrmCommunicationException = InternalException


def _run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


class Session:
    def initialize(self):
        pass

    exit = initialize

    def createJobTemplate(self):
        return SimpleNamespace(nativeSpecification="")

    def deleteJobTemplate(self, template):
        pass

    def runJob(self, template):
        flags = [f"-o {template.outputPath[1:]}", f"-e {template.errorPath[1:]}"]
        flags += template.nativeSpecification.split()
        script = Path(template.workingDirectory, "drmaa.sh")
        script.write_text("".join(f"#SBATCH {flag}\n" for flag in flags) + template.remoteCommand)
        return _run("sbatch", script).split()[-1]

    def jobStatus(self, job_id):
        state = _run("scontrol", "show", "job", job_id).strip().rpartition("=")[2]
        return _STATES.get(state, "FAILED")

    def control(self, job_id, action):
        _run("scancel", job_id)
