"""Gathers sacct's rows from its several forms, and says what a file lacks."""

import re
from collections.abc import Iterator

from lifecycle.importers.history import History
from lifecycle.importers.inputs import Input, UnreadableInput
from lifecycle.importers.remarks import NotUnderstood, Remarks
from lifecycle.importers.table import RowReader, TableReader, header_in
from lifecycle.systems.slurm.sacct import from_json, jobs
from lifecycle.systems.slurm.sacct.headless import guess_columns
from lifecycle.systems.slurm.sacct.rows import COMMAND, AnyRow, SacctJobRow, StepRow
from lifecycle.systems.slurm.sacct.text import VOCABULARY, RowParser

_NEEDED = {"JobID": "jobid jobidraw", "State": "state"}
_WANTED = {
    "JobName": "jobname",
    "ExitCode": "exitcode",
    "Submit": "submit",
    "Elapsed": "elapsed elapsedraw end",
    "Timelimit": "timelimit timelimitraw",
    "ReqMem": "reqmem reqtres alloctres",
    "ReqCPUS": "reqcpus alloccpus ncpus reqtres alloctres",
    "MaxRSS": "maxrss tresusageintot",
    "NodeList": "nodelist",
}
_TITLE_LINES = 200


class Sacct:
    advice = f"For Slurm, run:\n  {COMMAND}"

    def __init__(self) -> None:
        self._rows: dict[str, list[AnyRow]] = {}
        self._tables: list[Remarks] = []  # the file that each header was in
        self._has_steps = False
        self._lacking: dict[str, None] = {}

    def __len__(self) -> int:
        return len(self._rows)

    @staticmethod
    def recognises(lines: list[str]) -> bool:
        if _is_json(lines):
            text = "\n".join(lines)
            return '"jobs"' in text and bool(re.search(r'"(Slurm|slurm|derived_exit_code)"', text))
        return _has_header(lines) or guess_columns(lines) is not None

    def read(self, source: Input, remarks: Remarks) -> None:
        lines = source.head_lines()
        if _is_json(lines):
            self._read_json(source, remarks)
            return
        self._has_steps, self._lacking = False, {}
        table = TableReader(VOCABULARY, lambda names: self._bind(names, remarks), remarks)
        if not _has_header(lines) and (guess := guess_columns(lines)):
            taken = ", ".join(name or "(unread)" for name in guess.names)
            remarks.note(f"it has no header, so its columns were taken for {taken}.")
            table.begin(guess._replace(names=[name.lower() or "?" for name in guess.names]))
        table.read(source)
        self._remark_on_gaps(remarks)

    def histories(self) -> Iterator[History]:
        # Rows are let go as they are used, to make room for whatever is made of the jobs.
        ours: dict[tuple[str, str], list[History]] = {}
        for id in list(self._rows):
            rows = self._rows.pop(id)
            if isinstance(rows[0], SacctJobRow) or any(
                isinstance(row, SacctJobRow) for row in rows
            ):
                for key, history in jobs.histories(id, rows):
                    if key:
                        ours.setdefault((history.labels.get("user", ""), key), []).append(history)
                    else:
                        yield history
                continue
            for row in rows:
                if isinstance(row, StepRow):
                    why = f"it is a step of job {id}, which has no row of its own"
                    self._tables[row.table].pass_over(row.line, why)
        yield from map(jobs.joined, ours.values())

    def _bind(self, names: list[str], remarks: Remarks) -> RowReader:
        if needed := _missing(_NEEDED, names):
            raise UnreadableInput(
                f"{remarks.name} has no {' and no '.join(needed)} column, so it does not tell "
                f"how jobs ended. Run:\n  {COMMAND}"
            )
        self._lacking |= dict.fromkeys(_missing(_WANTED, names))
        parse, kept = RowParser(names, len(self._tables), remarks.note).parse, self._rows
        self._tables.append(remarks)

        def read(line: int, cells: list[str]) -> None:
            id, row = parse(line, cells)
            if id in kept:
                kept[id].append(row)
                self._has_steps = self._has_steps or isinstance(row, StepRow)
            else:
                kept[id] = [row]

        return read

    def _read_json(self, source: Input, remarks: Remarks) -> None:
        self._tables.append(remarks)
        for line, job in from_json.jobs_in(source):
            try:
                id, rows = from_json.rows_of(job, len(self._tables) - 1, line)
            except NotUnderstood as fault:
                remarks.pass_over(line, fault)
            else:
                self._rows.setdefault(id, []).extend(rows)
                remarks.understood += 1

    def _remark_on_gaps(self, remarks: Remarks) -> None:
        gaps = []
        if self._lacking:
            gaps.append(f"it has no {', '.join(self._lacking)}")
        if not self._has_steps:
            gaps.append("it has no steps' rows, which show peak memory and an OOM in a step")
        if gaps and remarks.understood:
            remarks.note(f"{'; '.join(gaps)}. To learn more, run:\n  {COMMAND}")


def _is_json(lines: list[str]) -> bool:
    return next((line.lstrip() for line in lines if line.strip()), "").startswith("{")


def _has_header(lines: list[str]) -> bool:
    return any(header_in(line, VOCABULARY) for line in lines[:_TITLE_LINES])


def _missing(fields: dict[str, str], names: list[str]) -> list[str]:
    return [field for field, any_of in fields.items() if set(any_of.split()).isdisjoint(names)]
