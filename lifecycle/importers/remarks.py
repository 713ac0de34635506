"""What a reader should be told besides the jobs: lines passed over, and what a file lacks."""

from collections.abc import Iterator

from attrs import Factory, define

from lifecycle.core.errors import quoted
from lifecycle.core.wording import counted

_SHOWN_LINES = 10
_SHOWN_NOTES = 20


class NotUnderstood(ValueError):
    """A line makes no sense, for the reason given. It costs that line alone."""


def bad(name: str, value: object, expected: str) -> NotUnderstood:
    return NotUnderstood(f"{name} {quoted(value)} is not {expected}")


@define
class Remarks:
    """About one file."""

    name: str
    understood: int = 0  # records, that is
    not_understood: int = 0
    examples: list[tuple[int, str]] = Factory(list)
    last_line: int = 0
    notes: list[str] = Factory(list)

    def pass_over(self, line: int, why: object) -> None:
        self.not_understood += 1
        self.last_line = max(self.last_line, line)
        if len(self.examples) < _SHOWN_LINES:
            self.examples.append((line, str(why)))

    def note(self, text: str) -> None:
        if len(self.notes) < _SHOWN_NOTES and text not in self.notes:
            self.notes.append(text)

    def on_lines(self) -> Iterator[str]:
        if self.not_understood:
            were = counted(self.not_understood, "line was", "lines were")
            yield f"{self.name}: {were} not understood:"
        yield from (f"  line {line}: {why}" for line, why in sorted(self.examples))
        if more := self.not_understood - len(self.examples):
            yield f"  and {more:,} more, the last at line {self.last_line}"
