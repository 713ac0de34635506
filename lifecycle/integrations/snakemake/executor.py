"""The executor that Snakemake talks to. It sees one submission, however many attempts follow."""

import getpass
import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.io import is_flagged
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.settings import ExecMode, SharedFSUsage

from lifecycle import (
    Job,
    Journal,
    LifecycleError,
    Phase,
    Policy,
    Request,
    Size,
    SlurmRunner,
    builtin_policy,
    load_policy,
)
from lifecycle.integrations.snakemake.fingerprint import fingerprint, members_of
from lifecycle.integrations.snakemake.resources import fill_in, request, shares
from lifecycle.integrations.snakemake.tracker import Task, Tracker

_WORKER = "lifecycle.integrations.snakemake.worker"
_MAX_NAME = 100


class Executor(RealExecutor):
    def __post_init__(self) -> None:
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("Drop --immediate-submit: Snakemake must stay to retry its jobs.")
        self._folders = Path(self.workflow.persistence.path, "lifecycle")
        self._usual: dict[str, Request] = {}
        self._said: set[str] = set()
        os.environ.update(self.envvars())  # a job inherits them, and the store never sees them

    @cached_property
    def _policy(self) -> Policy:
        settings = self.executor_settings
        if settings.policy and settings.slurm:
            raise LifecycleError(
                "Give --lifecycle-policy or --lifecycle-slurm, and not both. "
                'To write a policy for this cluster, run "lifecycle init --slurm".'
            )
        if settings.policy:
            return load_policy(settings.policy)
        return SlurmRunner.policy() if settings.slurm else builtin_policy()

    @cached_property
    def _tracker(self) -> Tracker:
        """Made for the first job, since Snakemake never shuts down an executor that had none."""
        store = self.executor_settings.store or os.environ.get("LIFECYCLE_STORE") or "lifecycle.db"
        usual = self._folders / "work" if ":" in store else f"{store}.work"
        work = Path(os.environ.get("LIFECYCLE_WORK") or usual).absolute()
        return Tracker(store, work, self._policy, self)

    # What Snakemake calls

    def run_jobs(self, jobs: Sequence[Any]) -> None:
        try:
            for job in jobs:
                self.run_job(job)
            self._tracker.wake()
        except LifecycleError as error:  # for one that is raised, Snakemake prints our frames
            self.broke(error)

    def run_job(self, job: Any) -> None:
        members = members_of(job)
        tool = "+".join(dict.fromkeys(member.rule.name for member in members))
        asked = request(job, on_slurm=self.executor_settings.slurm)
        plan: dict[str, Any] = {name: shares(name, job, members) for name in ("mem_mb", "runtime")}
        for member in members:
            fill_in(member, self._usual_request(member.rule.name))
            if member.restart_times:
                member.rule.restart_times = 0
                self._say("Snakemake's retries are ignored: the policy's rules decide on retries.")
        digest, input_bytes = self.workflow.async_run(fingerprint(self.workflow, members))
        plan["logs"] = [os.path.abspath(file) for member in members for file in member.log]
        plan["backups"] = dict(self._back_up(members))
        resources = " ".join(f"{name}={value}" for name, value in asked.items())
        name = f"{tool[:_MAX_NAME]}-{digest[:12]}"
        id = self._tracker.choose_id(name, resources, lambda id: self._is_uncollected(id, members))
        labels = {
            "user": getpass.getuser(),
            "outputs": shlex.join(str(file) for member in members for file in member.output),
            "resources": resources,
        }
        details = {
            "tool": tool,
            "command": ["/bin/sh", self._write_script(id, job, plan)],
            "directory": self.workflow.workdir_init,
            "input_size": None if input_bytes is None else Size(input_bytes),
            "labels": labels,
            **asked,
        }
        self.printjob(job)
        self.report_job_submission(submitted := SubmittedJobInfo(job, external_jobid=id))
        self._tracker.add(Task(id, details, submitted))
        self.logger.info(f"Its attempts are logged as {id}.")

    def cancel(self) -> None:
        if "_tracker" in vars(self):
            try:
                self._tracker.cancel()
            except LifecycleError as error:
                raise WorkflowError(str(error)) from None
        self.shutdown()

    def shutdown(self) -> None:
        if "_tracker" in vars(self):
            self._tracker.close()
            del self._tracker

    @property
    def cores(self) -> int:
        return 1  # the worker puts the attempt's in its place

    def get_exec_mode(self) -> ExecMode:
        return ExecMode.REMOTE

    def get_python_executable(self) -> str:
        return f'exec {shlex.quote(sys.executable)} -Pm {_WORKER} "$plan"'

    def additional_general_args(self) -> str:
        """Keep the worker from clearing the marks on incomplete outputs, which only we may do.

        Otherwise an attempt that finished while Snakemake was dead would be taken as it is, even if
        its input had changed meanwhile. The folders that go with those marks stay where they are.
        """
        shared = self.workflow.storage_settings.shared_fs_usage - {SharedFSUsage.PERSISTENCE}
        persistence = self.workflow.persistence
        return shlex.join([
            *("--shared-fs-usage", *(sorted(it.item_to_choice() for it in shared) or ["none"])),
            f"--conda-prefix={persistence.conda_env_path}",
            f"--apptainer-prefix={persistence.container_img_path}",
            f"--shadow-prefix={os.path.dirname(persistence.shadow_path)}",
        ])  # fmt: skip

    # What the tracker calls, from its thread

    def moved(self, job: Job) -> None:
        if job.phase is Phase.BLOCKED:
            self._say(f"{job.id} is waiting: {job.reason}")
        elif len(job.attempts) > 1 and not job.attempts[-1].ending:
            *_, before, last = job.attempts
            given = last.resources.memory, last.resources.walltime
            self._say(
                f"{job.id}: after {before.outcome}, attempt {last.number} has "
                + (" and ".join(str(amount) for amount in given if amount) or "no limits")
                + "."
            )

    def ended(self, task: Task, job: Job) -> None:
        shutil.rmtree(self._folders / job.id, ignore_errors=True)
        if job.phase is Phase.SUCCEEDED:
            self.report_job_success(task.origin)
            return
        ending = job.attempts[-1].ending if job.attempts else None
        logs = [ending.stderr_path] if ending and ending.stderr_path else []
        self.report_job_error(task.origin, f"{job.id}: {job.reason}", aux_logs=logs)

    def broke(self, error: Exception) -> None:
        plain = isinstance(error, LifecycleError | OSError)
        self.workflow.scheduler.executor_error_callback(
            WorkflowError(str(error)) if plain else error
        )

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.logger.warning(text)

    def _usual_request(self, tool: str) -> Request:
        """Return what the policy gives a job of this tool that asks for nothing."""
        if tool not in self._usual:
            with Journal.open("memory:") as journal:
                self._usual[tool] = journal.create(tool, self._policy, tool=tool).next_request
        return self._usual[tool]

    def _back_up(self, members: Sequence[Any]) -> Iterator[tuple[str, str]]:
        """Keep each update() output, so that every attempt starts from it as it is now."""
        persistence = self.workflow.persistence
        for file in (Path(it) for job in members for it in job.output if is_flagged(it, "update")):
            backup = Path(persistence.path, "backups", file.relative_to(file.anchor))
            if file.exists() and not backup.exists():
                persistence.backup_output(file)
            if backup.exists():
                yield str(file.absolute()), str(backup)

    def _is_uncollected(self, id: str, members: Sequence[Any]) -> bool:
        """Tell whether a job succeeded while Snakemake was dead, and its outputs are there."""
        passing = ("pipe", "service", "temp") if len(members) > 1 else ()
        return (self._folders / id).exists() and all(
            os.path.lexists(file) or any(is_flagged(file, flag) for flag in passing)
            for member in members
            for file in member.output
        )

    def _write_script(self, id: str, job: Any, plan: dict[str, Any]) -> Path:
        """The command line names this run's temporary folders, so the job only has a path to it."""
        folder = self._folders / id
        folder.mkdir(parents=True, exist_ok=True)
        line = self.format_job_exec(job)
        if inputs := "\n".join(job.get_wait_for_files()):
            line += f" --wait-for-files-file {shlex.quote(str(folder / 'inputs'))}"
        script = f"plan={shlex.quote(str(folder / 'plan.json'))}\n{line}\n"
        for name, text in {"inputs": inputs, "plan.json": json.dumps(plan), "run": script}.items():
            (folder / "draft").write_text(text)
            (folder / "draft").replace(folder / name)  # an adopted attempt may be reading it
        return folder / "run"
