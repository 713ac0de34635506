"""The console that commands print to: it takes no markup, and wraps to the terminal's width."""

import io
import sys
from collections.abc import Collection, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from lifecycle.report.text import safe

Cell = str | Text

_GAP = 2
_MIN_WIDTH = 20
_MIN_LAST_COLUMN = 24


class Terminal(Console):
    """Whatever is given to these methods as a str is made safe. Text is taken to be so already."""

    def __init__(self, *, stderr: bool = False) -> None:
        stream = sys.stderr if stderr else sys.stdout
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)
        self.width = max(self.width, _MIN_WIDTH)

    def on_broken_pipe(self) -> None:
        # rich would exit with 1, which means that a job failed.
        raise BrokenPipeError

    def say(self, text: Cell, style: str = "", *, lead: Cell = "", hang: int | None = None) -> None:
        """Print a paragraph after *lead*, with later lines indented under it, or by *hang*.

        A word that is longer than the line stays whole, so that a path can be copied.
        """
        lead, text = _text(lead), _text(text, style)
        indent = lead.cell_len if hang is None else hang
        line, start = lead.copy(), 0
        for end in _breaks(text.plain, self.width - lead.cell_len, self.width - indent):
            line.append_text(text[start:end])
            line.rstrip()
            self.print(line, soft_wrap=True)
            line, start = Text(" " * indent), end

    def heading(self, text: Cell) -> None:
        self.print()
        self.say(text, "bold")

    def table(
        self,
        header: Sequence[str],
        rows: Sequence[Sequence[Cell]],
        *,
        right: Collection[str] = (),
        prose: bool = False,
        indent: int = 2,
    ) -> None:
        """Print columns, leaving out those that are empty; or a paragraph a row, if too wide.

        The columns named in *right* are aligned so. With *prose*, the last may wrap.
        """
        kept = [n for n in range(len(header)) if any(row[n] for row in rows)]
        if not kept:
            return
        names = [header[n] for n in kept]
        lines = [[_text(name, "dim") for name in names]]
        lines += [[_text(row[n]) for n in kept] for row in rows]
        *widths, last = (max(c.cell_len for c in column) for column in zip(*lines, strict=True))
        needed = min(last, _MIN_LAST_COLUMN) if prose else last
        if indent + sum(widths) + _GAP * len(widths) + needed > self.width:
            return self._paragraphs(names, lines[1:], indent, prose)
        for cells in lines:
            lead = Text(" " * indent)
            for name, cell, width in zip(names, cells, widths, strict=False):
                padding = " " * (width - cell.cell_len)
                lead += Text(padding) + cell if name in right else cell + padding
                lead += " " * _GAP
            if names[-1] in right:
                lead += " " * (last - cells[-1].cell_len)
            self.say(cells[-1], lead=lead)

    def _paragraphs(
        self, names: Sequence[str], rows: Sequence[Sequence[Text]], indent: int, prose: bool
    ) -> None:
        for first, *cells in rows:
            words = cells.pop() if prose and cells else None
            self.say(first, "bold", lead=" " * indent)
            pairs = [
                Text.assemble((name, "dim"), " ", cell)
                for name, cell in zip(names[1:], cells, strict=False)
                if cell
            ]
            line = Text()
            for pair in pairs:
                if line and indent + 2 + line.cell_len + 3 + pair.cell_len > self.width:
                    self.say(line + ",", lead=" " * (indent + 2))
                    line = Text()
                line = line + ", " + pair if line else pair
            for rest in filter(None, (line, words)):
                self.say(rest, lead=" " * (indent + 2))


def styled(text: object, style: str = "") -> Text:
    return Text.assemble((safe(text), style))


def _text(cell: Cell, style: str = "") -> Text:
    if isinstance(cell, str):
        return styled(cell, style)
    text = cell.copy()
    text.stylize_before(style)
    return text


def _breaks(text: str, first_width: int, width: int) -> list[int]:
    """Return where each line ends."""
    ends, room, used, offset = [], first_width, 0, 0
    for word in text.split(" "):
        size = cell_len(word)
        if used and word and used + size > room:
            ends.append(offset)
            room, used = width, 0
        used += size + 1
        offset += len(word) + 1
    return [*ends, len(text)]
