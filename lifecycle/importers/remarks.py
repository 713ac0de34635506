"""What a reader should be told besides the jobs: lines passed over, and what a file lacks."""

from collections.abc import Callable, Iterator
from typing import TypeVar, TypeVarTuple

from attrs import Factory, define

from lifecycle.core.errors import quoted
from lifecycle.core.wording import counted

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")

_SHOWN_LINES = 10
_SHOWN_NOTES = 20


class NotUnderstood(ValueError):
    """A line makes no sense, for the reason given. It costs that line alone."""


class BadCell(NotUnderstood):
    """One value makes no sense. Where its record can do without it, it costs that value alone."""

    def __init__(self, name: str, value: object, expected: str) -> None:
        super().__init__(f"{name} {quoted(value)} is not {expected}")
        self.name = name
        self.value = value


bad = BadCell


@define
class _Faults:
    count: int = 0
    examples: list[tuple[int, str]] = Factory(list)
    last_line: int = 0

    def add(self, line: int, why: object) -> None:
        self.count += 1
        self.last_line = max(self.last_line, line)
        if len(self.examples) < _SHOWN_LINES:
            self.examples.append((line, str(why)))

    def listed(self, heading: str) -> Iterator[str]:
        if self.count:
            yield heading
        yield from (f"  line {line}: {why}" for line, why in sorted(self.examples))
        if more := self.count - len(self.examples):
            yield f"  and {more:,} more, the last at line {self.last_line}"


@define
class Remarks:
    """About one file."""

    name: str
    understood: int = 0  # records, that is
    notes: list[str] = Factory(list)
    _lines: _Faults = Factory(_Faults)
    _cells: _Faults = Factory(_Faults)

    @property
    def not_understood(self) -> int:
        return self._lines.count

    def pass_over(self, line: int, why: object) -> None:
        self._lines.add(line, why)

    def leave_out(self, line: int, why: object) -> None:
        """Tell of a value that was left out of a record which is otherwise kept."""
        self._cells.add(line, why)

    def cell(self, line: int, parse: Callable[[*_Args], _T], *args: *_Args) -> _T | None:
        """Return what *parse* makes of a value, or else leave that value out."""
        try:
            return parse(*args)
        except NotUnderstood as fault:
            self.leave_out(line, fault)
            return None

    def note(self, text: str) -> None:
        if len(self.notes) < _SHOWN_NOTES and text not in self.notes:
            self.notes.append(text)

    def on_lines(self) -> Iterator[str]:
        lines = counted(self._lines.count, "line was", "lines were")
        yield from self._lines.listed(f"{self.name}: {lines} not understood:")
        cells = counted(self._cells.count, "value was", "values were")
        yield from self._cells.listed(f"{self.name}: {cells} not understood, and left out:")
