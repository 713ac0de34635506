"""What is kept of sacct's rows until a job's last one has been read. It is small, and shared."""

from datetime import datetime
from typing import NamedTuple

from lifecycle.core.policy import Destination
from lifecycle.core.values import FrozenMap

LABELS = ("cluster", "user", "account", "qos")

FIELDS = (
    "JobID,Cluster,User,Account,Partition,State,ExitCode,Reason,Submit,Start,End,Elapsed,"
    "Timelimit,ReqMem,ReqCPUS,AllocTRES,TotalCPU,MaxRSS,NTasks,TRESUsageInTot,NodeList,JobName"
)
COMMAND = f"sacct -a -P --duplicates --noconvert -S now-7days -o {FIELDS}"


class JobRow(NamedTuple):
    """One run of a job. A requeue gives another under the same id."""

    name: str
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
    table: int  # which header it was under


class StepRow(NamedTuple):
    step: str
    state: str
    start: datetime | None
    peak_bytes: int | None
    partial: bool  # the peak is that of one task among several
    table: int
    line: int


AnyRow = JobRow | StepRow
