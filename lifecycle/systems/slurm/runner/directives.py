"""Reads the options that sbatch would take from a script's #SBATCH lines and from variables."""

import re
import shlex
from collections.abc import Iterator, Mapping
from itertools import takewhile
from pathlib import Path

from lifecycle.core.errors import LifecycleError, PolicyError, quoted
from lifecycle.runners.batch.scripts import head_of, interpreter_in, lines_in
from lifecycle.systems.slurm.flags import read_amounts
from lifecycle.systems.slurm.runner.commands import cluster_in
from lifecycle.systems.slurm.runner.request import MEMORY_FLAGS, Flags, check_flag, flag_name

_DIRECTIVE = re.compile(r"#SBATCH|#SLURM(?=\s+-)")
_FOREIGN = re.compile(rb"(?m)^#(PBS|BSUB)\s+-")

# These concern the call of sbatch or its own retries, and mean nothing once we make both.
_DROPPED = ("requeue", "no-requeue", "parsable", "wait", "quiet", "verbose")
_SWITCHES = "hHkOQsvVW"  # the letters that take no value
_EXAMPLES = {"time": "1:30:00", **dict.fromkeys(MEMORY_FLAGS, "4G")}

_NAMED_ALIKE = """account acctg-freq batch cluster-constraint constraint container container-id
    core-spec cpus-per-gpu delay-boot distribution error exclusive export get-user-env gpu-bind
    gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input job-name
    mem-bind mem-per-cpu mem-per-gpu network no-kill open-mode output overcommit partition profile
    qos reservation signal spread-job thread-spec threads-per-core tres-bind tres-per-task
    use-min-nodes wait-all-nodes wckey"""
_VARIABLES = {
    "SLURM_HINT": "hint",
    **{f"SBATCH_{name.upper().replace('-', '_')}": name for name in _NAMED_ALIKE.split()},
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_BURST_BUFFER": "bb",
    "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_SEGMENT_SIZE": "segment",
    "SBATCH_TIMELIMIT": "time",
}
_ON_OR_OFF = ("overcommit", "spread-job", "use-min-nodes")
_VALUE_IS_OPTIONAL = ("exclusive", "get-user-env", "no-kill")


def read_script(name: str, path: Path) -> tuple[list[str], Flags] | None:
    """Return the script's interpreter and options, or None if it has no #SBATCH lines."""
    lines = _header(head := head_of(path))
    directives = {n: found for n, line in enumerate(lines, 1) if (found := _DIRECTIVE.match(line))}
    if not directives:
        return None
    interpreter = interpreter_in(name, head, lines)
    flags: Flags = {}
    for number, found in directives.items():
        try:
            for flag, value in list(_pairs(found.string[found.end() :])):
                _add(flags, flag, value)
        except PolicyError as error:
            raise LifecycleError(f"{name}: line {number}: {error}") from None
    if (foreign := _FOREIGN.search(head)) and "ignore-pbs" not in flags:
        raise LifecycleError(
            f"{name}: sbatch would obey its #{foreign[1].decode()} lines, which we do not read. "
            'Write them as #SBATCH lines, or add "#SBATCH --ignore-pbs".'
        )
    return interpreter, flags


def with_variables(flags: Flags, environ: Mapping[str, str]) -> Flags:
    """A variable beats the script's line for the same option, but not another flag for memory."""
    flags = dict(flags)
    for variable, name in _VARIABLES.items():
        value = environ.get(variable)
        if value is None or (name in MEMORY_FLAGS and (flags.keys() - {name}) & {*MEMORY_FLAGS}):
            continue
        flags.pop(name, None)
        try:
            if name in _ON_OR_OFF:
                if re.fullmatch("|yes|0*[1-9][0-9]*", value.lower()):
                    flags[name] = ""
            elif value or name in _VALUE_IS_OPTIONAL:
                _add(flags, f"--{name}", value)
        except PolicyError as error:
            raise LifecycleError(f"{variable}: {error}") from None
    cluster = cluster_in(environ)
    if flags.get("clusters", cluster) != cluster:
        raise LifecycleError(
            f"the script names the cluster {quoted(flags['clusters'])}. Set SLURM_CLUSTERS to that "
            "too, so that the policy is made from its partitions."
        )
    return flags | {"clusters": cluster} if cluster else flags


def _header(head: bytes) -> list[str]:
    """Return the lines before the first command, which is as far as sbatch reads."""
    return list(takewhile(lambda line: line.strip()[:1] in ("", "#"), lines_in(head)))


def _add(flags: Flags, flag: str, value: str) -> None:
    try:
        if (name := flag_name(flag)) in _DROPPED:
            return
        if name != "array":  # which makes jobs of ours
            check_flag(name, value)
    except PolicyError as error:
        raise PolicyError(f"{quoted(flag)} cannot be used: {error}") from None
    if read_amounts({name: value}).unread:
        example = f"--{name}={_EXAMPLES.get(name, '2')}"
        raise PolicyError(f"{quoted(value)} is no value for --{name}. Write {example}.")
    if name in MEMORY_FLAGS and (others := (flags.keys() - {name}) & {*MEMORY_FLAGS}):
        raise PolicyError(f"sbatch takes only one of --{name} and --{others.pop()}.")
    # Of all options, only this one adds to its earlier lines.
    flags[name] = f"{flags[name]},{value}" if name == "mail-type" and name in flags else value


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
