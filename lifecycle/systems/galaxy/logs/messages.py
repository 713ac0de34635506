"""The messages in Galaxy's log that tell of a job, and what each one says."""

import re
from enum import Enum, auto


class MessageKind(Enum):
    CREATED = auto()  # tool
    MAPPED = auto()  # destination, and then TPV's tool, cores, GB and GPUs
    PERSISTED = auto()  # destination
    DISPATCHED = auto()  # runner
    SUBMITTING = auto()
    RUN_AS = auto()  # the user whom DRMAA submits as
    SPECIFIED = auto()  # the native specification
    SUBMITTED = auto()  # the scheduler's id
    COMPLAINED = auto()  # the scheduler's words on a submission
    REJECTED = auto()
    ALIVE = auto()
    RUNNING = auto()
    LEFT = auto()  # the scheduler is done with it; the tool may yet prove to have failed
    LEFT_FAILED = auto()
    STATE = auto()  # the scheduler's state
    OUT_OF_MEMORY = auto()
    OUT_OF_TIME = auto()
    NODE_FAILED = auto()
    RESUBMITTED = auto()  # to where, why, from where
    OUTPUTS_FAILED = auto()
    FINISHED = auto()
    STOPPED = auto()
    ID_LOST = auto()
    KILLED_BY_RESTART = auto()
    UNRUNNABLE = auto()  # why


# Each follows "(JOB) " or "(JOB/SCHEDULER_ID) ". "Terminated at user's request" is left out, since
# the CLI runner says that of every job that the scheduler ends.
_TAGGED = [
    (MessageKind.MAPPED, r"Mapped job to destination id: (.+)"),
    (MessageKind.PERSISTED, r"Persisting job destination \(destination id: (.+)\)"),
    (MessageKind.DISPATCHED, r"Dispatching to (\S+) runner"),
    (MessageKind.SUBMITTING, r"submitting file"),
    (MessageKind.RUN_AS, r"submitting with credentials: (\S+) \[uid"),
    (MessageKind.SPECIFIED, r"native specification is: (.*)"),
    (MessageKind.SUBMITTED, r"queued (?:with identifier:|as|in \S+ queue as) (\S+)"),
    (MessageKind.COMPLAINED, r"Execute returned a 0 exit code .{0,100}? stderr is (.*)"),
    (
        MessageKind.COMPLAINED,
        r"(?:submission failed \(stderr\):|pbs_submit failed \(try .{1,9}\),) (.*)",
    ),
    (
        MessageKind.COMPLAINED,
        r"drmaa\.Session\.runJob\(\) failed(?:, will retry: | unconditionally)(.*)",
    ),
    (
        MessageKind.REJECTED,
        r"submission did not return a job identifier|All attempts to submit job fail",
    ),
    (MessageKind.RUNNING, r"state change: (?:from \S+ to (?i:\S*running)|job is running)"),
    (
        MessageKind.RUNNING,
        r"executing job script|job is now running|PBS job state changed from \S+ to R",
    ),
    (MessageKind.LEFT, r"state change: (?:from \S+ to (?i:\S*ok)$|job finished normally)"),
    (MessageKind.LEFT, r"job has completed|PBS job has (?:completed|left queue)"),
    (MessageKind.LEFT, r"(?:Job not found|SLURM reported job success), assuming"),
    (
        MessageKind.LEFT_FAILED,
        r"state change: (?:from \S+ to (?i:\S*error)|job finished, but failed)",
    ),
    (MessageKind.LEFT_FAILED, r"job failed$|PBS job failed|job will now be errored"),
    (MessageKind.ALIVE, r"state change: |is still in |Job was reported by drmaa as terminal"),
    (MessageKind.STATE, r"Job failed due to unknown reasons, job state in SLURM was: (\S+)"),
    (MessageKind.STATE, r"Job was (cancelled) via SLURM"),
    (MessageKind.OUT_OF_MEMORY, r"(Job hit memory limit.*)"),
    (MessageKind.OUT_OF_TIME, r"(Job hit walltime|Job runtime .{1,40} has exceeded the [^,]*)"),
    (MessageKind.NODE_FAILED, r"(Job failed due to node failure)"),
    (
        MessageKind.RESUBMITTED,
        r"Job will be resubmitted to '([^']*)' because (.{1,80}?) at the '(.*)' destination",
    ),
    (MessageKind.OUTPUTS_FAILED, r"setting dataset \S+ state to ERROR"),
    (MessageKind.STOPPED, r"Job deleted(?:/stopped)? by (?:user|admin) (?:while|before)"),
    (MessageKind.ID_LOST, r"Job runner assigned but no external ID recorded"),
    (MessageKind.UNRUNNABLE, r"Job unable to run: (.*)"),
    (MessageKind.UNRUNNABLE, r"(Tool '.*' removed from tool config)"),
]
_UNTAGGED = [
    (MessageKind.CREATED, r"\(Job\[id=(\d+),tool_id=([^\]]*)\]\) Handler "),
    (MessageKind.FINISHED, r"job_wrapper\.finish for job (\d+) executed"),
    (MessageKind.FINISHED, r"job (\d+) ended \(finish"),
    (MessageKind.STOPPED, r"[Ss]topping job (\d+) in \S+ runner"),
    (MessageKind.KILLED_BY_RESTART, r"recovering job (\d+) in local runner"),
]
_TAG = re.compile(r"\((\d{1,20})(?:/([^\s)]{1,200}))?\) ")
_TAGGED_PATTERNS = [(kind, re.compile(pattern)) for kind, pattern in _TAGGED]
_UNTAGGED_PATTERNS = [(kind, re.compile(pattern)) for kind, pattern in _UNTAGGED]

# TPV 2 separates an entity's fields by commas, and TPV 3 by spaces.
# An entry for the user or a role stands before the tool's.
_TPV_TOOL = re.compile(r"\bid='?(?:(?:User|Role): [^']{0,400}?Tool: )?([^\s',]+)")
_TPV_AMOUNTS = [
    re.compile(rf"(?<![\w'\"]){name}=(?:([0-9]{{1,9}}(?:\.[0-9]{{1,20}})?)(?=[,\s]))?")
    for name in ("cores", "mem", "gpus")
]


def understand(message: str) -> tuple[str, str | None, MessageKind, tuple[str, ...]] | None:
    """Return the job, the scheduler's id, what is said and its details, if it tells of a job."""
    if tag := _TAG.match(message):
        for kind, pattern in _TAGGED_PATTERNS:
            if match := pattern.match(message, tag.end()):
                return tag[1], None if tag[2] == "None" else tag[2], kind, match.groups()
        return None
    for kind, pattern in _UNTAGGED_PATTERNS:
        if match := pattern.match(message):
            return match[1], None, kind, match.groups()[1:]
    return None


def tpv_request(message: str) -> tuple[str, ...] | None:
    """Return the tool, cores, GB and GPUs in TPV's ranking, each "" if it is not a plain value."""
    if not message.startswith("Ranking destinations:"):
        return None
    # What comes before are the destinations' own amounts.
    _, found, entity = message.partition(" for entity: ")
    matches = (pattern.search(entity) for pattern in (_TPV_TOOL, *_TPV_AMOUNTS))
    return tuple((match and match[1]) or "" for match in matches) if found else None
