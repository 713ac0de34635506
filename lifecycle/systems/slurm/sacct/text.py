"""A row of sacct's text, by the names in its header. A value that was cut to fit says nothing."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache
from sys import intern

from lifecycle.core.errors import quoted
from lifecycle.core.policy import Destination
from lifecycle.core.units import MIB
from lifecycle.importers.history import labelled, place
from lifecycle.importers.remarks import bad
from lifecycle.importers.table import Vocabulary, picker
from lifecycle.importers.times import moment
from lifecycle.systems.slurm import expand_nodes, is_over, parse_memory, parse_seconds, state_name
from lifecycle.systems.slurm.sacct.rows import LABELS, OWN_STEPS, AnyRow, SacctJobRow, StepRow

_TELLING = "jobid jobidraw jobname exitcode reqmem maxrss nodelist alloccpus"
_OTHERS = """state partition account user cluster qos submit start end elapsed elapsedraw timelimit
    timelimitraw reqcpus ncpus nnodes ntasks reqtres alloctres reason derivedexitcode totalcpu"""
_FREE_TEXT = """jobname submitline comment workdir constraints admincomment systemcomment extra
    nodelist flags partition"""
VOCABULARY = Vocabulary(
    frozenset(_TELLING.split()), frozenset(f"{_TELLING} {_OTHERS}".split()), _FREE_TEXT.split()
)

# 7, 7_2, 7_[1-5%2] or 7+0, with or without a step; a "+" at the end marks where it was cut.
JOB_ID = re.compile(
    r"([0-9]{1,10}(?:_[0-9]{0,10}|_\[[0-9,:%.+-]*+\]?|\+[0-9]{1,4})?\+?)(?:\.(\S+))?"
)
EXIT_CODE = re.compile(r"[0-9]{1,3}:[0-9]{1,3}")

_LIVE = frozenset(
    """PENDING RUNNING SUSPENDED COMPLETING CONFIGURING REQUEUE_HOLD REQUEUE_FED SPECIAL_EXIT
    RESV_DEL_HOLD RESIZING REVOKED SIGNALING STAGE_OUT STOPPED""".split()  # noqa: SIM905
)
_TOTAL_MEMORY = re.compile(r"\bmem=([^,]*)")
_CPU_TIME = re.compile(
    r"(?:(?:([0-9]{1,7})-)?([0-9]{1,7}):)?([0-9]{1,2}):([0-9]{2}(?:\.[0-9]{1,6})?)"
)
_NO_LIMIT = frozenset({"", "unlimited", "partition_limit", "invalid", "unknown"})
_NO_SIZE = frozenset({"", "0?", "16?"})  # how sacct prints an unset count as a size
_PER_CPU = 2**31  # old releases flag a request per CPU with this bit, and print it as "Mn"


def is_known_state(state: str) -> bool:
    return is_over(state) or state_name(state) in _LIVE


class RowParser:
    def __init__(
        self, names: list[str], table: int = 0, note: Callable[[str], object] = str
    ) -> None:
        self._table = table
        self._note = note
        self._common = picker(names, "jobid jobidraw", "state", "start", "nodelist")
        self._step = picker(names, "maxrss", "ntasks", "tresusageintot")
        self._job = picker(
            names, "jobname", "exitcode", "derivedexitcode", "reason", "submit", "end", "elapsed",
            "elapsedraw", "totalcpu", "submitline",
        )  # fmt: skip
        self._labels = picker(names, *LABELS)
        self._asked = picker(
            names, "partition", "reqmem", "timelimit", "timelimitraw", "alloccpus ncpus", "reqcpus",
            "nnodes allocnodes", "reqtres", "alloctres",
        )  # fmt: skip
        self._of_jobs = next((n for n in ("partition", "user", "timelimit") if n in names), None)
        self._signs = picker(names, "jobname", self._of_jobs or "")
        self._last_job = ""

    def parse(self, line: int, cells: list[str]) -> tuple[str, AnyRow]:
        """Return the row with the id of its job."""
        printed, state, start, nodes = self._common(cells)
        if not (match := JOB_ID.fullmatch(printed.strip())):
            raise bad("JobID", printed, "the id of a job or a step")
        job, step = match.groups()
        state, known = _state(state)
        if job[-1] == "+" and not step:
            job, step = self._whose(job, cells)
        row: AnyRow
        if step:
            peak, partial = _peak(*self._step(cells))
            width = len(expand_nodes(nodes)) if "[" in nodes or "," in nodes else int(bool(nodes))
            partial = partial or (partial is None and width > 1)
            row = StepRow(
                intern(step), state, _time(start, "Start"), peak, partial, width, self._table, line
            )
        else:
            name, code, derived, reason, submit, end, elapsed, seconds, cpu, sent = self._job(cells)
            destination, node_count = _request(*self._asked(cells))
            nodes = _nodes(nodes)
            row = SacctJobRow(
                intern(name.strip()),
                sent,
                labelled(LABELS, self._labels(cells)),
                destination,
                state,
                _exit_code(code),
                _exit_code(derived),
                intern(reason.strip()),
                nodes,
                _time(submit, "Submit"),
                _time(start, "Start"),
                _time(end, "End"),
                _count(seconds, "ElapsedRaw") if seconds else _seconds(elapsed, "Elapsed"),
                _cpu_seconds(cpu) if cpu else None,
                node_count or len(expand_nodes(nodes)),
                self._table,
            )
            self._last_job = job
        if not known:
            self._note(f"the state {quoted(state)} is new to us, so such jobs count as not ended.")
        return job, row

    def _whose(self, cut: str, cells: list[str]) -> tuple[str, str]:
        """Tell a job from a step when the id was cut before its dot."""
        name, of_jobs = self._signs(cells)
        is_step = name in OWN_STEPS or (self._of_jobs is not None and not of_jobs)
        if is_step and self._last_job.startswith(cut[:-1]):
            return self._last_job, name or "?"
        self._note('some ids were cut short, and end in "+". sacct -P prints them whole.')
        return cut, name if is_step else ""


@lru_cache(maxsize=4096)
def _state(text: str) -> tuple[str, bool]:
    match = re.fullmatch(r"([A-Za-z_]{1,40}\+?)( by ?[^\s]{0,40}| b?\+)?", text.strip(), re.I)
    if not match or not (match[1].isupper() or is_known_state(match[1])):
        raise bad("State", text, "one of Slurm's states")
    state = match[1].upper() + (match[2] or "").lower()
    return state, is_known_state(state) or state.endswith("+")


@lru_cache(maxsize=1024)
def _exit_code(text: str) -> str:
    text = text.strip()
    if text and not text.endswith("+") and not EXIT_CODE.fullmatch(text):
        raise bad("ExitCode", text, "like 1:0")
    return "" if text.endswith("+") else text


@lru_cache(maxsize=16_384)
def _nodes(text: str) -> str:
    text = text.strip()
    if text.lower().startswith("none a"):
        return "None assigned"
    if text.endswith("+"):
        return text.partition("[")[0].rpartition(",")[0]  # the names that are surely whole
    return text


def _time(text: str, name: str) -> datetime | None:
    return moment(text, name) if text and text[-1] != "+" else None


@lru_cache(maxsize=16_384)
def _seconds(text: str, name: str) -> int | None:
    text = text.strip()
    if text.lower() in _NO_LIMIT or text.endswith("+"):
        return None
    # sacct always prints three parts. Two are a spreadsheet's hours and minutes, or squeue's
    # minutes and seconds.
    if text.count(":") != 2 or (seconds := parse_seconds(text)) is None:
        raise bad(name, text, "a duration like 1-02:03:04")
    return seconds


def _cpu_seconds(text: str) -> float | None:
    """Zero is what sacct prints when it has not gathered the time, or was given -X."""
    if match := _CPU_TIME.fullmatch(text := text.strip()):
        days, hours, minutes, seconds = match.groups("0")
        return ((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60 + float(seconds) or None
    if text.lower() in _NO_LIMIT or text.endswith("+"):
        return None
    raise bad("TotalCPU", text, "a duration like 1-02:03:04 or 03:04.567")


def _count(text: str, name: str) -> int | None:
    text = text.strip()
    if text.isascii() and text.isdigit() and len(text) < 10:
        return int(text)
    if text.lower() in _NO_LIMIT or text.endswith("+"):
        return None
    if re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,3})?K", text):  # without --noconvert, 1024 is 1K
        return round(float(text[:-1]) * 1024)
    raise bad(name, text, "a count")


def _bytes(text: str, name: str, bare: int = 1, nodes: int = 1, cpus: int = 1) -> int | None:
    if text.isdecimal() and len(text) < 13:  # as with --noconvert, where few are alike
        return int(text) * bare
    text = text.strip()
    if text in _NO_SIZE or text.endswith("+"):
        return None
    count = parse_memory(text, bare=bare, nodes=nodes, cpus=cpus)
    # Bytes have no fractions, so in 93.462 the point may be a spreadsheet's mark for thousands.
    if count is None or ("." in text and text[-1].isdigit() and not text.endswith(".0")):
        raise bad(name, text, "a size like 1.50G")
    return count


def _tres(text: str) -> dict[str, str]:
    pairs = (item.partition("=") for item in text.strip().split(",") if not item.endswith("+"))
    return {key: value for key, _, value in pairs}


def _peak(most: str, tasks: str, totals: str) -> tuple[int | None, bool | None]:
    """Return a step's memory, and whether it is only one task's; None if the row does not say."""
    peak = _bytes(most, "MaxRSS")
    total = _TOTAL_MEMORY.search(totals) if tasks != "1" or not peak else None
    if total and (count := _bytes(total[1], "TRESUsageInTot")):
        return max(count, peak or 0), False
    return peak, (tasks != "1" and (_count(tasks, "NTasks") or 1) > 1) if tasks else None


@lru_cache(maxsize=16_384)
def _request(
    partition: str,
    memory: str,
    limit: str,
    minutes: str,
    cpus_given: str,
    cpus_asked: str,
    nodes: str,
    tres_asked: str,
    tres_given: str,
) -> tuple[Destination | None, int | None]:
    """Return where the job ran and with what, and on how many nodes."""
    tres = _tres(tres_asked) | _tres(tres_given)
    cpus = (
        _count(cpus_given, "AllocCPUS")
        or _count(tres.get("cpu", ""), "cpu in TRES")
        or _count(cpus_asked, "ReqCPUS")
    )
    node_count = _count(nodes, "NNodes") or _count(tres.get("node", ""), "node in TRES")
    seconds = _seconds(limit, "Timelimit") or 60 * (_count(minutes, "TimelimitRaw") or 0)
    asked = _memory(memory.strip(), node_count, cpus)
    given = _bytes(tres.get("mem", ""), "mem in TRES", MIB)
    gpus = _count(tres.get("gres/gpu", ""), "gres/gpu in TRES")
    # A request per CPU grows with the CPUs that are given, and the limit is on what is given.
    total = given if "mem=" in tres_given and given else asked or given
    return place(partition.strip(), total, timedelta(seconds=seconds), cpus, gpus), node_count


def _memory(text: str, nodes: int | None, cpus: int | None) -> int | None:
    flagged = re.fullmatch(r"([0-9]{10})Mn", text)
    if flagged and int(flagged[1]) >= _PER_CPU:
        text = f"{int(flagged[1]) - _PER_CPU}Mc"
    count = _bytes(text, "ReqMem", MIB, nodes or 1, cpus or 1)
    return None if text.endswith("c") and not cpus else count
