"""Reads a batch script's #SBATCH lines as a job's first request."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import webencodings

from lifecycle.core.errors import LifecycleError, PolicyError, quoted, suggestion
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Resources
from lifecycle.core.templates import escape
from lifecycle.core.units import Size
from lifecycle.runners.scheduler import BatchScript
from lifecycle.systems.slurm.flags import GPU_FLAGS, Amounts, read_amounts
from lifecycle.systems.slurm.runner.policy import RUNNER
from lifecycle.systems.slurm.runner.request import Flags, check_flag, flag_name

_MAX_HEADER_BYTES = 2**20

# These concern the call of sbatch or its own retries, and mean nothing once we make both.
_DROPPED = ("requeue", "no-requeue", "parsable", "wait", "quiet", "verbose")
_MEMORY_FLAGS = ("mem", "mem-per-cpu", "mem-per-gpu")
_SWITCHES = "hHkOQsvVW"  # the letters that take no value
_EXAMPLES = {"time": "1:30:00", **dict.fromkeys(_MEMORY_FLAGS, "4G")}


def read_batch_script(
    command: Sequence[str], directory: str | os.PathLike[str], policy: Policy
) -> BatchScript | None:
    """Return None unless the command is a script with #SBATCH lines, and its arguments."""
    if not command:
        return None
    name, *arguments = command
    if Path(name).name == "sbatch":
        raise LifecycleError(
            "the job would only submit another. Leave out sbatch, give the script itself, "
            "and move any options into its #SBATCH lines."
        )
    path = Path(directory, name).absolute()
    lines = _header(head := _head(path))
    directives = {n: line[7:] for n, line in enumerate(lines, 1) if line.startswith("#SBATCH")}
    if not directives:
        return None
    interpreter = _interpreter(name, head, lines)
    flags: Flags = {}
    for number, text in directives.items():
        try:
            flags |= _options(text)
        except PolicyError as error:
            raise LifecycleError(f"{name}: line {number}: {error}") from None
    request = _resources(flags)
    request["tool"] = flags["job-name"] = flags.get("job-name") or path.name
    if destination := _destination(name, flags, policy):
        defaults = policy.request_for(request["tool"])
        request = _cut_to(destination, defaults) | request | {"destination": destination.id}
    params = {flag: escape(value) or True for flag, value in flags.items()}
    request["params"] = params | _growing_gpus(flags, request.get("gpus"))
    return BatchScript((*interpreter, str(path), *arguments), request)


def _head(path: Path) -> bytes:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_MAX_HEADER_BYTES)
    return b""


def _header(head: bytes) -> list[str]:
    """Return the lines before the first command, which is as far as sbatch reads."""
    text, _ = webencodings.decode(head, webencodings.UTF8)
    lines = []
    for line in re.split(r"(?<=\n)|(?<=\r)(?!\n)", text):
        if line.strip()[:1] not in ("", "#"):
            break
        lines.append(line.removesuffix("\n"))
    return lines


def _interpreter(name: str, head: bytes, lines: Sequence[str]) -> list[str]:
    """Name the interpreter ourselves, since a batch script need not be executable."""
    if not head.startswith(lines[0][:2].encode()) or any(line.endswith("\r") for line in lines):
        raise LifecycleError(
            f"{name}: it has Windows line ends or a byte order mark, which its shell would "
            f"misread. Save it as plain UTF-8 with Unix line ends: dos2unix {shlex.quote(name)}"
        )
    if not lines[0].startswith("#!") or not lines[0][2:].strip():
        raise LifecycleError(f'{name}: line 1: name the interpreter here, like "#!/bin/bash".')
    return lines[0][2:].strip().split(maxsplit=1)


def _options(text: str) -> Flags:
    options = {}
    for flag, value in _pairs(text):
        try:
            if (name := flag_name(flag)) not in _DROPPED:
                check_flag(name, value)
                options[name] = value
        except PolicyError as error:
            raise PolicyError(f"{quoted(flag)} cannot be used: {error}") from None
    for name in read_amounts(options).unread:
        example = f"--{name}={_EXAMPLES.get(name, '2')}"
        raise PolicyError(f"{quoted(options[name])} is no value for --{name}. Write {example}.")
    return options


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    """Pair each flag with its value, whether that is attached, after "=" or apart."""
    try:
        words = shlex.split(text, comments=True)[::-1]
    except ValueError as error:
        raise PolicyError(f"{str(error).lower()}.") from None
    while words:
        word = words.pop()
        if word.lower() in ("hetjob", "packjob"):
            raise PolicyError("a job of several parts cannot be retried. Submit each part alone.")
        if not re.match(r"--?[A-Za-z]", word):
            raise PolicyError(f"{quoted(word)} is not an option. Write it like --mem=4G.")
        flag, _, value = word.partition("=") if word[1] == "-" else (word[:2], "", word[2:])
        if flag[1] in _SWITCHES:
            words += [f"-{value}"] if value else []
            value = ""
        elif word == flag and words and not words[-1].startswith("-"):
            value = words.pop()
        yield flag, value


def _destination(name: str, flags: Flags, policy: Policy) -> Destination | None:
    """Turn --partition into the destination that stands for it, where there is one."""
    if not flags.get("partition"):
        return None
    own = [d for d in policy.destinations if d.runner == RUNNER and d.enabled]
    by_partition = {str(d.params.get("partition", "")): d for d in reversed(own)}
    for partition in (flags["partition"], *flags["partition"].split(",")):
        if partition in by_partition:
            del flags["partition"]
            return by_partition[partition]
    if "" in by_partition:  # that one leaves the partition to the job
        return by_partition[""]
    raise LifecycleError(
        f"{name}: no destination has the partition {quoted(flags['partition'])}. "
        f"{suggestion(flags['partition'], reversed(by_partition))}"
    )


def _cut_to(destination: Destination, defaults: Resources) -> dict[str, Any]:
    """A default that the script never asked for must not keep it out of its partition."""
    return {
        name: most
        for name, most in destination.max.amounts()
        if (amount := getattr(defaults, name)) is not None and amount > most
    }


def _resources(flags: Flags) -> dict[str, Any]:
    """Take the amounts out of *flags*. A zero, which means all there is, stays a flag."""
    said = read_amounts(flags)
    gpus = _gpus(flags, said)
    memory = (
        said.bytes_per_node
        or (said.bytes_per_core or 0) * (said.cores_per_task or 1)
        or (said.bytes_per_gpu or 0) * (gpus or 1)
    )
    if said.bytes_per_node:
        del flags["mem"]
    elif memory:
        flags["mem-per-cpu" if said.bytes_per_core else "mem-per-gpu"] = ""
    elif (said.tasks or 1) > 1 and not flags.keys() & _MEMORY_FLAGS:
        flags["mem-per-cpu"] = ""  # the policy's default is meant for one task
    if said.seconds:
        del flags["time"]
    if said.cores_per_task:
        del flags["cpus-per-task"]
    amounts = {
        "memory": memory and Size(memory),
        "walltime": said.seconds and timedelta(seconds=said.seconds),
        "cores": said.cores_per_task or (1 if said.bytes_per_core else None),
        "gpus": gpus,
    }
    return {name: amount for name, amount in amounts.items() if amount}


def _gpus(flags: Flags, said: Amounts) -> int | None:
    """A destination's max is of one node, and --gpus counts for the whole job."""
    return -(-said.gpus // (said.nodes or 1)) if said.gpus and "gpus" in flags else said.gpus


def _growing_gpus(flags: Flags, gpus: int | None) -> dict[str, str]:
    """Keep the flag, which may name a model of GPU, and let its count follow the resource."""
    count = rf"((?:^|,)gpu(?::[\w.-]+)?:){gpus}(?=,|$)"
    grown = {"gres": re.sub(count, r"\1{gpus}", escape(flags["gres"]))} if "gres" in flags else {}
    for name in flags.keys() & GPU_FLAGS:
        grown[name] = re.sub(rf"(^|:){gpus}$", r"\1{gpus}", escape(flags[name]))
    return grown
