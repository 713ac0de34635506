"""What is kept of sacct's rows until a job's last one has been read. It is small, and shared."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from attrs import evolve

from lifecycle.core.events import Ending, OutOfMemory
from lifecycle.core.policy import Destination
from lifecycle.core.request import NOTHING
from lifecycle.core.values import FrozenMap
from lifecycle.systems.slurm import Row, ending, is_over

OWN_STEPS = ("batch", "extern", "interactive")  # those that srun did not start
LABELS = ("cluster", "user", "account", "qos")

FIELDS = (
    "JobID,Cluster,User,Account,Partition,State,ExitCode,Reason,Submit,Start,End,Elapsed,"
    "Timelimit,ReqMem,ReqCPUS,AllocTRES,TotalCPU,MaxRSS,NTasks,TRESUsageInTot,NodeList,JobName"
)
COMMAND = f"sacct -a -P --duplicates --noconvert -S now-7days -o {FIELDS}"


class SacctJobRow(NamedTuple):
    """One run of a job. A requeue gives another under the same id."""

    name: str
    submit_line: str
    labels: FrozenMap[str]
    destination: Destination | None
    state: str
    exit_code: str
    derived_exit_code: str
    reason: str
    nodes: str
    submit: datetime | None
    start: datetime | None
    end: datetime | None
    elapsed_seconds: int | None
    cpu_seconds: float | None
    node_count: int
    table: int  # which header it was under


class StepRow(NamedTuple):
    step: str
    state: str
    start: datetime | None
    peak_bytes: int | None
    partial: bool  # the peak is that of one task among several
    node_count: int  # 0 if the row does not say
    table: int
    line: int


AnyRow = SacctJobRow | StepRow


class Record(NamedTuple):
    """One run of a job, with its steps."""

    job: SacctJobRow
    steps: list[StepRow]

    @property
    def is_complete(self) -> bool:
        return is_over(self.job.state) and all(is_over(step.state) for step in self.steps)

    def ending(self, attempt: int, **more: Any) -> Ending | None:
        """Return how the run ended, if it has. *more* are other fields of the ending."""
        row = self.job
        given = row.destination.resources if row.destination else NOTHING
        job = Row(
            row.state,
            row.exit_code,
            nodes=row.nodes,
            memory_bytes=given.memory.bytes if given.memory else None,
            elapsed_seconds=row.elapsed_seconds,
            limit_seconds=int(given.walltime.total_seconds()) if given.walltime else None,
            derived_exit_code=row.derived_exit_code,
        )
        steps = [Row(step.state, "", step.step, "", step.peak_bytes) for step in self.steps]
        cpu_time = timedelta(0, row.cpu_seconds) if row.cpu_seconds else None
        end = ending(job, steps, attempt=attempt, cpu_time=cpu_time, **more)
        if end and self._peak_is_partial() and not isinstance(end, OutOfMemory):
            # One task's or node's peak beside the whole job's request would look like waste.
            return evolve(end, peak_memory=None)
        return end

    def _peak_is_partial(self) -> bool:
        if self.job.node_count > 1 and self.steps:
            highest = max(self.steps, key=lambda step: step.peak_bytes or 0)
            if highest.step in OWN_STEPS or 0 < highest.node_count < self.job.node_count:
                return True
        return any(step.partial for step in self.steps)
