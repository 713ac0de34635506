"""From a range, or a file of lines, to the tasks of an array."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from lifecycle.config.source import Source
from lifecycle.core.errors import LifecycleError, PolicyError, quoted

MAX_TASKS = 10_000

_PART = re.compile(r"\s*([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?\s*")
_FILES = ("inputs", "outputs", "optional_outputs")
_TOO_MANY = f"is above the limit of {MAX_TASKS:,} tasks. Split the batch."


class Range(NamedTuple):
    indices: tuple[int, ...] = ()  # none stands for every line of a file
    throttle: int | None = None
    text: str | None = None  # less the throttle

    @classmethod
    def parse(cls, text: str) -> "Range":
        """Read Slurm's syntax, as in "1-30%6" or "0,4-16:4"."""
        parts, percent, throttle = text.partition("%")
        if percent and not re.fullmatch("[0-9]{1,9}", throttle.strip()):
            raise PolicyError(
                f'{quoted(text)}: after "%" comes how many may run at once, as in %6.'
            )
        indices: set[int] = set()
        for part in parts.strip().strip("[]").split(",") if parts or not percent else ():
            if not (match := _PART.fullmatch(part)):
                raise PolicyError(f"{quoted(text)} is not a range, like 1-30, 0-15:4%2 or 1,3,7.")
            first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
            if last < first or step == 0:
                raise PolicyError(f"{quoted(part)} does not count upwards.")
            indices.update(range(first, last + 1, step)[: MAX_TASKS + 1])
            if len(indices) > MAX_TASKS:
                raise PolicyError(f"{quoted(text)} {_TOO_MANY}")
        most = int(throttle or 0) or None  # to Slurm, %0 is no limit
        return cls(tuple(sorted(indices)), most, "".join(parts.split()).strip("[]") or None)


def read_lines(path: Path) -> list[str]:
    """Return a file's lines, less blank ones and comments."""
    source = Source.read(Path("/dev/stdin") if str(path) == "-" else path)
    lines = [line.strip() for line in source.text.split("\n")]
    lines = [line for line in lines if line and not line.startswith("#")]
    if source.warnings:  # a name that was decoded by a guess would be another file's
        raise LifecycleError(f"{path} is not UTF-8. Save it as that.")
    if not 0 < len(lines) <= MAX_TASKS:
        raise LifecycleError(f"{path} {_TOO_MANY if lines else 'has no lines to queue.'}")
    return lines


def tasks(
    name: str, details: dict[str, Any], tasks: Range, lines: list[str] | None
) -> dict[str, dict[str, Any]]:
    """Return each task's id, and its arguments for ``creation``."""
    if lines is None and not tasks.indices:
        raise LifecycleError("--array needs a range before its %, as in 1-30%6.")
    if lines and (beyond := [index for index in tasks.indices if not 1 <= index <= len(lines)]):
        raise LifecycleError(f"--array names line {beyond[0]}, but --from has 1 to {len(lines)}.")
    details = dict(details)
    in_step = details.pop("after_each", ())
    details |= {"array": name, "throttle": tasks.throttle}
    details["array_range"] = tasks.text or f"1-{len(lines or ())}"
    found = {}
    for index in tasks.indices or range(1, len(lines or ()) + 1):
        task = details | {"index": index}
        task["after"] = (*details.get("after", ()), *(f"{it}_{index}" for it in in_step))
        task |= {key: [it.replace("%a", str(index)) for it in details[key]] for key in _FILES}
        if lines and details["command"]:
            task["command"] = (*details["command"], lines[index - 1])
        elif lines:
            task["command"] = ("sh", "-c", lines[index - 1])
            task["tool"] = details["tool"] or os.path.basename(lines[index - 1].split()[0])
        found[f"{name}_{index}"] = task
    return found
