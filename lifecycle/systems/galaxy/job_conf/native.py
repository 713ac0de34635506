"""Reads memory, time, cores and GPUs from the scheduler flags in a Galaxy destination's params.

Galaxy passes these flags on unread, and so do we. What is read here only describes an attempt,
so a value that makes no sense is left out and reported, and is never an error. Every amount is
that of the whole job, as in a scheduler's accounting.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any, TypeVar

from attrs import define, field

from lifecycle.core.errors import quoted
from lifecycle.core.units import MAX_BYTES, Size, parse_duration
from lifecycle.systems.pbs import flags as pbs
from lifecycle.systems.slurm.flags import GPU_FLAGS, long_name, read_amounts

_T = TypeVar("_T")
_Options = list[tuple[str, str]]

_SPECIFICATIONS = ("nativeSpecification", "native_specification", "submit_native_specification")
_WORD = re.compile(r"""(?:"[^"]*+"?|'[^']*+'?|[^\s"'])++""")
_MAX_COUNT = 10**6

# The flags behind the params that Galaxy's CLI and PBS runners know by name.
_NAMED_FLAGS = {
    "job_time": "-t",
    "job_ncpus": "-c",
    "job_memory": "-M",
    "job_cores": "-n",
    "job_Resource_List": "-l",
    "Resource_List": "-l",
}

# A DRMAA destination does not say what its scheduler is, but its flags do.
_SIGNS = [
    ("grid_engine", r"-pe |-l .*\b([hs]_(rt|vmem|rss)|mem_free|m_mem_free|virtual_free)="),
    ("pbs", r"-l "),
    ("slurm", r"--|-[tcN] [0-9]"),
    ("lsf", r"-[WM] [0-9]|-R |-n "),
]


@define
class NativeAmounts:
    resources: dict[str, Any] = field(factory=dict)
    unread: list[str] = field(factory=list)

    def get(self, values: Mapping[str, str], names: str, parse: Callable[[str], _T]) -> _T | None:
        """Parse the value of the first of these space-separated names that has one."""
        name = next((name for name in names.split() if name in values), None)
        if name is None:
            return None
        try:
            return parse(values[name])
        except (ValueError, OverflowError):
            self.unread.append(f"{name} {quoted(values[name])}")
            return None

    def keep(
        self, memory: int | None, walltime: timedelta | None, cores: int | None, gpus: int | None
    ) -> None:
        """Zero stands for "no limit" or "all of it", which is no amount."""
        size = Size(memory) if memory and memory <= MAX_BYTES else None
        counts = {"cores": cores, "gpus": gpus}
        found = {"memory": size, "walltime": walltime}
        self.resources = {name: amount for name, amount in found.items() if amount} | {
            name: count for name, count in counts.items() if count and count <= _MAX_COUNT
        }


def read_resources(params: Mapping[str, object], runner_class: str = "") -> NativeAmounts:
    reading = NativeAmounts()
    options = _options(_flags(params))
    match _scheduler(options, f"{params.get('job_plugin', runner_class)}".lower()):
        case "slurm":
            _slurm(reading, options, through_drmaa="job_plugin" not in params)
        case "grid_engine":
            _grid_engine(reading, options)
        case "pbs":
            _pbs(reading, options)
        case "lsf":
            _lsf(reading, options)
        case _ if "local_slots" in params:
            slots = {"local_slots": str(params["local_slots"])}
            reading.keep(None, None, reading.get(slots, "local_slots", _count), None)
    return reading


def _flags(params: Mapping[str, object]) -> str:
    if given := next((params[name] for name in _SPECIFICATIONS if params.get(name)), None):
        return str(given)
    return " ".join(
        f"{_NAMED_FLAGS.get(name) or name.removeprefix('job_')} {value}"
        for name, value in params.items()
        if name in _NAMED_FLAGS or name.startswith(("job_-", "-"))
    )


def _options(flags: str) -> _Options:
    """Pair each flag with what follows it, whether that is attached, after "=" or apart."""
    options: list[list[str]] = []
    for word in _WORD.findall(flags):
        if word.startswith("--"):
            options.append(word.split("=", 1))
        elif attached := re.fullmatch(r"(-[a-zA-Z](?=[0-9])|-l|-R)(.+)", word):
            options.append(list(attached.groups()))
        elif word.startswith("-"):
            options.append([word])
        elif options:
            options[-1].append(word)
    return [(flag, re.sub("[\"']", "", " ".join(words))) for flag, *words in options]


def _scheduler(options: _Options, hint: str) -> str | None:
    for word, scheduler in {"torque": "pbs", "univa": "grid_engine"}.items():
        if word in hint:
            return scheduler
    if named := next((name for name in ("slurm", "pbs", "lsf") if name in hint), None):
        return named
    texts = [f"{flag} {value}" for flag, value in options]
    return next((name for name, sign in _SIGNS if any(re.match(sign, t) for t in texts)), None)


def _slurm(reading: NativeAmounts, options: _Options, *, through_drmaa: bool) -> None:
    given = {long_name(flag): value for flag, value in options}
    # slurm-drmaa takes two numbers for hours and minutes, and sbatch for minutes and seconds.
    if through_drmaa and re.fullmatch("[0-9]+:[0-9]+", given.get("time", "")):
        given["time"] += ":00"
    asked = read_amounts(given)
    reading.unread += [f"--{name} {quoted(given[name])}" for name in asked.unread]
    nodes = asked.nodes or 1
    tasks = asked.tasks or nodes
    cores = tasks * (asked.cores_per_task or 1)
    gpus = (asked.gpus or 0) * _gpu_holders(given, nodes, tasks)
    memory = (
        (asked.bytes_per_node or 0) * nodes
        or (asked.bytes_per_core or 0) * cores
        or (asked.bytes_per_gpu or 0) * gpus
    )
    names_cores = asked.tasks or asked.cores_per_task
    reading.keep(memory, timedelta(seconds=asked.seconds or 0), names_cores and cores, gpus)


def _gpu_holders(given: Mapping[str, str], nodes: int, tasks: int) -> int:
    """Count what the number of GPUs is for: the job, each task or each node."""
    flag = next((name for name in GPU_FLAGS if name in given), "gres")
    return {"gpus": 1, "gpus-per-task": tasks}.get(flag, nodes)


def _grid_engine(reading: NativeAmounts, options: _Options) -> None:
    given = dict(_listed(options))
    environment = {flag: value.rpartition(" ")[2] for flag, value in options}
    slots = reading.get(environment, "-pe", _least)
    names = "h_vmem m_mem_free h_rss mem_free s_vmem virtual_free"
    per_slot = reading.get(given, names, _grid_engine_size)
    reading.keep(
        per_slot and per_slot * (slots or 1),
        reading.get(given, "h_rt s_rt", _from_seconds),
        slots,
        reading.get(given, "gpu gpus", _count),
    )


def _grid_engine_size(text: str) -> int:
    """Its lower-case multipliers are powers of 1000."""
    if decimal := re.fullmatch(r"([0-9.]+)([kmgt])", text):
        return round(float(decimal[1]) * int(1000 ** ("kmgt".index(decimal[2]) + 1)))
    return _size(text, "B")


def _pbs(reading: NativeAmounts, options: _Options) -> None:
    given = dict(_listed(options))
    asked = pbs.read_amounts(given)
    reading.unread += [f"{name} {quoted(given[name])}" for name in asked.unread]
    reading.keep(asked.memory.bytes if asked.memory else 0, asked.walltime, asked.cores, asked.gpus)


def _lsf(reading: NativeAmounts, options: _Options) -> None:
    given = dict(options)
    usage = " ".join(
        re.findall(r"rusage\[([^\[\]]*)", " ".join(v for f, v in options if f == "-R"))
    )
    if reserved := re.search(r"\bmem=([\w.]+)", usage):
        given["rusage[mem]"] = reserved[1]
    gpus = re.search(r"\bnum=([0-9]{1,6})", given.get("-gpu", ""))
    reading.keep(
        reading.get(given, "-M rusage[mem]", _mebibytes),
        reading.get(given, "-W", lambda text: _from_right(text.partition("/")[0], ["h", "m"])),
        reading.get(given, "-n", _least),
        int(gpus[1]) if gpus else None,
    )


def _listed(options: _Options) -> Iterator[tuple[str, str]]:
    for flag, value in options:
        if flag == "-l":
            yield from (item.partition("=")[::2] for item in re.split(r"[,\s]+", value))


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text):
        raise ValueError(text)
    return int(text)


def _least(text: str) -> int:
    """Read a count, or the start of a range such as 2-4 or 2,4."""
    return _count(re.split("[-,]", text)[0])


def _size(text: str, unit: str) -> int:
    return Size.parse(text + unit if text[-1:].isdigit() else text).bytes


def _mebibytes(text: str) -> int:
    return _size(text, "MiB")


def _from_right(text: str, units: list[str]) -> timedelta:
    """Read a clock whose leading fields may be left out."""
    numbers = text.split(":")
    if len(numbers) > len(units) or not all(re.fullmatch("[0-9]*", n) for n in numbers):
        raise ValueError(text)
    terms = zip(numbers, units[-len(numbers) :], strict=True)
    return parse_duration("".join(f"{number or 0}{unit}" for number, unit in terms))


def _from_seconds(text: str) -> timedelta:
    return _from_right(text, ["h", "m", "s"])
