"""sbatch's flags: their names, and the amounts that they ask for."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from lifecycle.core.units import MIB
from lifecycle.systems.slurm.fields import parse_memory, parse_seconds

_LETTERS = {
    "a": "array",
    "A": "account",
    "b": "begin",
    "B": "extra-node-info",
    "c": "cpus-per-task",
    "C": "constraint",
    "d": "dependency",
    "D": "chdir",
    "e": "error",
    "F": "nodefile",
    "G": "gpus",
    "h": "help",
    "H": "hold",
    "i": "input",
    "J": "job-name",
    "k": "no-kill",
    "L": "licenses",
    "m": "distribution",
    "M": "clusters",
    "n": "ntasks",
    "N": "nodes",
    "o": "output",
    "O": "overcommit",
    "p": "partition",
    "q": "qos",
    "Q": "quiet",
    "s": "oversubscribe",
    "S": "core-spec",
    "t": "time",
    "v": "verbose",
    "V": "version",
    "w": "nodelist",
    "W": "wait",
    "x": "exclude",
}
# Every name that we look for, so that sbatch's abbreviations of it are recognised too.
_NAMES = {
    *_LETTERS.values(),
    *("cpus-per-gpu", "export", "export-file", "gpus-per-node", "gpus-per-socket"),
    *(
        "gpus-per-task",
        "gres",
        "ignore-pbs",
        "mail-type",
        "propagate",
        "get-user-env",
        "mem",
        "mem-per-cpu",
        "mem-per-gpu",
        "no-requeue",
    ),
    *(
        "ntasks-per-node",
        "open-mode",
        "parsable",
        "requeue",
        "signal",
        "test-only",
        "usage",
        "wrap",
    ),
}
_FORMER_NAMES = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir"}

GPU_FLAGS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_GPU_GRES = re.compile(
    r"(?:^|,)(?:gres[:/])?gpu(?::(?![0-9]+(?:[,(]|$))[\w.-]+)?(?::([0-9]{1,6}))?\b"
)


class Amounts(NamedTuple):
    """What the flags say, each None if they do not. Zero memory or time means all there is."""

    nodes: int | None
    tasks: int | None  # of the whole job
    cores_per_task: int | None
    bytes_per_node: int | None
    bytes_per_core: int | None
    bytes_per_gpu: int | None
    seconds: int | None
    gpus: int | None  # of the job, a node or a task, as the flag has it
    unread: tuple[str, ...]  # the flags whose values make no sense


def long_name(flag: str) -> str:
    """Return "partition" for -p, --part or --partition. An unknown flag only loses its dashes."""
    name = flag.lstrip("-").replace("_", "-")
    if len(name) == 1:
        return _LETTERS.get(name, name)
    meant = [known for known in _NAMES if known.startswith(name)]
    return meant[0] if len(meant) == 1 else _FORMER_NAMES.get(name, name)


def gpus_in(gres: str) -> int:
    """Count the GPUs in a list of generic resources, such as gpu:a100:2,scratch:10G."""
    return sum(int(count or 1) for count in _GPU_GRES.findall(gres))


def read_amounts(options: Mapping[str, str]) -> Amounts:
    """Read *options*, which are keyed by their long names."""
    unread = []

    def read(name: str, parse: Callable[[str], int | None]) -> int | None:
        if name not in options:
            return None
        if (amount := parse(options[name])) is None:
            unread.append(name)
        return amount

    nodes = read("nodes", lambda text: _count(re.split("[-,]", text)[0]))
    per_node = read("ntasks-per-node", _count)
    gpus = [read(name, lambda text: _count(text.rpartition(":")[2])) for name in GPU_FLAGS]
    return Amounts(
        nodes=nodes,
        tasks=read("ntasks", _count) or (per_node and per_node * (nodes or 1)),
        cores_per_task=read("cpus-per-task", _count),
        bytes_per_node=read("mem", _bytes),
        bytes_per_core=read("mem-per-cpu", _bytes),
        bytes_per_gpu=read("mem-per-gpu", _bytes),
        seconds=read("time", _seconds),
        gpus=next(filter(None, [*gpus, gpus_in(options.get("gres", ""))]), None),
        unread=tuple(unread),
    )


def _count(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,6}", text) else None


def _bytes(text: str) -> int | None:
    return parse_memory(text, bare=MIB)


def _seconds(text: str) -> int | None:
    return 0 if text.lower() in ("unlimited", "infinite", "-1") else parse_seconds(text)
