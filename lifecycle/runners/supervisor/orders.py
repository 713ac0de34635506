"""What a supervisor is told, and the form of its result."""

from typing import Any, NamedTuple

Result = dict[str, Any]


class Orders(NamedTuple):
    command: list[str]
    cwd: str
    env: dict[str, str]
    umask: int  # -1 leaves the handler's
    limits: dict[str, int]  # soft limits, by their names after RLIMIT_
    host: str
    token: str
    claim: str
    result: str
    stop: str  # once this file exists, the attempt is to end
    stalled: str  # this file exists while the tool only waits for its pipeline
    stdout: str
    stderr: str
    attempt: int
    passed_on: str  # the bookmark of whoever passes the output on
    memory_bytes: int | None
    walltime_seconds: float | None
    cgroup: str | None
    oom_counter: str | None  # the file in which the kernel counts its kills around the handler
    stdin: str | None  # the folder of the job's input


def aborted(words: str) -> Result:
    return {"ending": "aborted", "message": words}


def rejected(words: str) -> Result:
    return aborted(words) | {"cause": "rejected"}
