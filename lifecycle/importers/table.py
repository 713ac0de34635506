"""Rows under a header, whatever separates their fields.

sacct escapes nothing, so a name may hold the delimiter or a newline. A row with the wrong number
of fields is mended only in a way that leaves every typed field readable.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations, pairwise
from operator import itemgetter
from typing import NamedTuple

from lifecycle.core.errors import quoted
from lifecycle.importers.inputs import UNDECODED, Input
from lifecycle.importers.remarks import BadCell, NotUnderstood, Remarks

# Takes a line's number and its cells, with an empty one added. It keeps the row or raises.
RowReader = Callable[[int, list[str]], None]

DELIMITERS = ("|", "\t", ";", ",")

_MAX_HEADER = 10_000
_MAX_LINES_IN_A_ROW = 100
_MAX_JOINED = 100_000
_MAX_SHARED = 20
_MAX_BAD_CELLS = 2  # more suggest that the cells are not under their names
_RULER = re.compile(r" *+(?:-++ *+)++")
_BETWEEN_NAMES = re.compile(r'\w"? *([^\w\s"%]{1,10}) *"?[\w%]')
_PAIR = re.compile(r"([\w/:.-]++)=")


class Vocabulary(NamedTuple):
    """The names of a format's fields, in lower case and with no space or underscore."""

    telling: frozenset[str]  # a header has one of these, and another known name
    known: frozenset[str]
    free_text: Sequence[str]  # may hold the delimiter; the likeliest first


class Header(NamedTuple):
    names: list[str]
    delimiter: str  # " " stands for any run of spaces
    quoted: bool = False
    ruler: str = ""  # the dashes that mark columns of fixed width


class _TooFew(NotUnderstood):
    pass


def header_in(line: str, vocabulary: Vocabulary) -> Header | None:
    line = line[:_MAX_HEADER]
    own = _BETWEEN_NAMES.search(line)
    best, most = None, 1
    for delimiter in (*DELIMITERS, *(own.groups() if own else ()), " "):
        cells = line.split() if delimiter == " " else line.split(delimiter)
        names = [_name(cell) for cell in cells]
        known = len(vocabulary.known.intersection(names))
        prose = delimiter == " " and known < 5 and 2 * known <= len(names)
        if known > most and not prose and not vocabulary.telling.isdisjoint(names):
            best, most = Header(names, delimiter, '"' in line), known
    return best


def _name(cell: str) -> str:
    return re.sub(r'[\s_"#-]', "", cell).lower()


def picker(names: Sequence[str], *wanted: str) -> Callable[[list[str]], tuple[str, ...]]:
    """Return what takes these fields from a row's cells. "a b" is b if there is no a."""
    found = (next((names.index(n) for n in each.split() if n in names), -1) for each in wanted)
    return itemgetter(*found)


def _sparing(names: list[str], reader: RowReader, remarks: Remarks) -> RowReader:
    """Return a reader that offers a row again with its bad cells empty."""

    def read(number: int, cells: list[str]) -> None:
        faults: list[BadCell] = []
        while True:
            try:
                reader(number, cells)
                break
            except BadCell as fault:
                faults.append(fault)
                column = _column_of(fault, names, cells)
                if column is None or len(faults) > _MAX_BAD_CELLS:
                    raise faults[0] from None
                cells[column] = ""
        for each in faults:
            remarks.leave_out(number, each)

    return read


def _column_of(fault: BadCell, names: list[str], cells: list[str]) -> int | None:
    """Find the cell by its name, or else as the only one that holds the value."""
    holding = [n for n in range(len(names)) if fault.value and str(fault.value) in cells[n]]
    found = [n for n in holding if names[n] == _name(fault.name)] or holding
    return found[0] if len(found) == 1 else None


class _Delimited:
    def __init__(
        self, header: Header, vocabulary: Vocabulary, reader: RowReader, sparing: RowReader
    ) -> None:
        self._header = header
        self._reader = reader
        self._sparing = sparing
        self._delimiter = None if header.delimiter == " " else header.delimiter
        self._width = len(header.names)
        self._named = max(n for n, name in enumerate(header.names, 1) if name)  # -p adds one
        self._free = [header.names.index(n) for n in vocabulary.free_text if n in header.names]

    def read(self, number: int, line: str) -> None:
        cells = line.split(self._delimiter)
        if '"' in line:
            cells = self._unquoted(line, cells)
        if len(cells) == self._width:
            cells.append("")
            return self._sparing(number, cells)
        count = f"it has {len(cells)} fields, and the header has {self._width}"
        if len(cells) < self._named:
            raise _TooFew(count if len(cells) > 1 else f"{quoted(line)} is not a row")
        for candidate in self._mendings(cells):
            try:
                return self._reader(number, [*candidate, ""])
            except NotUnderstood:
                continue
        raise NotUnderstood(count)

    def _unquoted(self, line: str, cells: list[str]) -> list[str]:
        """Undo a spreadsheet's quoting. Among sacct's own pipes, a quote is only a character."""
        delimiter = self._header.delimiter
        as_printed = delimiter == "|" and not self._header.quoted and len(cells) == self._width
        if as_printed or len(delimiter) > 1:
            return cells
        try:
            return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            return cells

    def _mendings(self, cells: list[str]) -> Iterator[list[str]]:
        if self._header.delimiter == ",":
            cells = _lists_rejoined(cells)
        trailing = self._width - self._named
        while trailing and len(cells) > self._named and not cells[-1].strip():
            cells, trailing = cells[:-1], trailing - 1
        surplus = len(cells) - self._named
        if surplus < 0:
            return
        if not any(cells[self._named :]):
            yield cells[: self._named]
        for n in self._free if surplus else ():
            yield self._joined(cells, n, surplus)
        # A name that has the delimiter is often in SubmitLine too.
        for left, right in combinations(sorted(self._free[:4]), 2):
            for share in range(1, surplus if surplus <= _MAX_SHARED else 0):
                yield self._joined(self._joined(cells, left, share), right, surplus - share)

    def _joined(self, cells: list[str], start: int, more: int) -> list[str]:
        end = start + more + 1
        return [*cells[:start], self._header.delimiter.join(cells[start:end]), *cells[end:]]


def _lists_rejoined(cells: list[str]) -> list[str]:
    """Put n[1,3] and cpu=1,mem=2G together again. A key that comes again begins another list."""
    groups: list[list[str]] = []
    keys: set[str] = set()
    in_brackets = False
    for cell in cells:
        pair = _PAIR.match(cell)
        if in_brackets or (pair and keys and pair[1] not in keys):
            groups[-1].append(cell)
        else:
            groups.append([cell])
            keys = set()
        if pair:
            keys.add(pair[1])
        if "[" in cell or "]" in cell:
            in_brackets = cell.rfind("[") > cell.rfind("]")
    return [",".join(group) for group in groups]


class FixedWidthColumns:
    """Columns under a ruler. sacct counts their widths in bytes, and an editor in characters."""

    def __init__(self, ruler: str) -> None:
        starts = [0, *(dashes.start() for dashes in re.finditer("-+", ruler))]
        del starts[1]
        self._columns = [slice(*ends) for ends in pairwise([*starts, None])]
        self._gaps = [start - 1 for start in starts[1:]]

    def read(self, reader: RowReader, sparing: RowReader, number: int, line: str) -> None:
        is_short = self._gaps and len(line) <= self._gaps[-1] + 1
        try:
            (reader if is_short else sparing)(number, [*self.cells(line), ""])
        except NotUnderstood as fault:
            raise (_TooFew(fault) if is_short else fault) from None

    def cells(self, line: str) -> list[str]:
        if not line.isascii():
            raw = line.replace(UNDECODED, "\0").encode()
            if not b"".join(raw[n : n + 1] for n in self._gaps).strip():
                return [_cell(raw[column]) for column in self._columns]
        if "".join([line[n : n + 1] for n in self._gaps]).strip():
            raise NotUnderstood(f"{quoted(line)} does not fit the columns of the header")
        return [line[column].strip() for column in self._columns]


def _cell(raw: bytes) -> str:
    return raw.decode(errors="ignore").replace("\0", UNDECODED).strip()


class TableReader:
    """Hands each row of a file to the reader that *bind* makes for its header's names.

    A file may have several headers, as when the output of several commands was joined.
    """

    def __init__(
        self, vocabulary: Vocabulary, bind: Callable[[list[str]], RowReader], remarks: Remarks
    ) -> None:
        self._vocabulary = vocabulary
        self._bind = bind
        self._remarks = remarks
        self._read: Callable[[int, str], None] = _before_header
        self._header_line = ""
        self._held: list[tuple[int, str, str]] = []  # lines that may begin a row, with their faults

    def begin(self, header: Header) -> None:
        reader = self._bind(header.names)
        sparing = _sparing(header.names, reader, self._remarks)
        if header.ruler:
            self._read = partial(FixedWidthColumns(header.ruler).read, reader, sparing)
        else:
            self._read = _Delimited(header, self._vocabulary, reader, sparing).read

    def read(self, source: Input) -> None:
        for number, line in source.lines():
            try:
                self._read(number, line)
            except NotUnderstood as fault:
                self._second_look(number, line, fault)
            else:
                self._remarks.understood += 1
                if self._held:
                    self._release()
        self._release()

    def _second_look(self, number: int, line: str, fault: NotUnderstood) -> None:
        if self._held and self._completes_a_row(number, line, fault):
            return
        if not line.strip(' \t|;,"\x1a\xa0') or re.fullmatch("sep=.", line):
            return
        if _RULER.fullmatch(line) and self._header_line:
            self._begin_fixed(line)
        elif header := header_in(line, self._vocabulary):
            self._header_line = line if header.delimiter == " " else ""
            self.begin(header)
        elif isinstance(fault, _TooFew):
            self._held.append((number, line, str(fault)))
        else:
            self._remarks.pass_over(number, fault)

    def _completes_a_row(self, number: int, line: str, fault: NotUnderstood) -> bool:
        """Try the line as the rest of a row that has a newline in a name."""
        text = "\n".join([*(held for _, held, _ in self._held), line])
        if len(self._held) < _MAX_LINES_IN_A_ROW and len(text) < _MAX_JOINED:
            try:
                self._read(self._held[0][0], text)
            except _TooFew:
                if not header_in(line, self._vocabulary):
                    self._held.append((number, line, str(fault)))
                    return True
            except NotUnderstood:
                pass
            else:
                self._remarks.understood += 1
                self._held.clear()
                return True
        self._release()
        return False

    def _release(self) -> None:
        for number, line, fault in self._held:
            if line.strip():
                self._remarks.pass_over(number, fault)
        self._held.clear()

    def _begin_fixed(self, ruler: str) -> None:
        with suppress(NotUnderstood):
            names = [_name(cell) for cell in FixedWidthColumns(ruler).cells(self._header_line)]
            self.begin(Header(names, " ", ruler=ruler))


def _before_header(number: int, line: str) -> None:
    raise NotUnderstood(f"{quoted(line)} comes before the header")
