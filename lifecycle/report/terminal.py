"""The console that commands print to: it takes no markup, and wraps to the terminal's width."""

import io
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from lifecycle.report.text import safe

Cell = str | Text

_GAP = 2
_MIN_WIDTH = 20
_MIN_LAST_COLUMN = 24
# What a line's end should not part: "6 GiB", "x 2", and a name from its count in a list.
_WORD = re.compile(
    r"(?:x )?\S*\d (?:[KMGTPE]iB|s|min|h|days?|weeks?)\b\S*|\(?x \d\S*"
    r"|[a-z_]+ \d[\d,]*(?:[,;](?= )|$)|\S+"
)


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
        ends = _breaks(text.plain, self.width - lead.cell_len, self.width - indent)
        for start, end in pairwise([0, *ends]):
            if self.color_system is None:  # many times faster, and a list may be long
                self.file.write(f"{lead.plain}{text.plain[start:end]}".rstrip() + "\n")
            else:
                line = lead + text[start:end]
                line.rstrip()
                self.print(line, soft_wrap=True)
            lead = Text(" " * indent)

    def heading(self, text: Cell) -> None:
        self.print()
        self.say(text, "bold")

    def table(
        self,
        header: Sequence[str],
        rows: Sequence[Sequence[Cell]],
        *,
        right: Collection[str] = (),
        optional: Sequence[str] = (),
        prose: bool = False,
        indent: int = 2,
    ) -> None:
        """Print columns, leaving out the empty ones; or a paragraph a row, if they do not fit.

        Those named in *right* are aligned so. Those in *optional* give way, in that order, to make
        the rest fit. With *prose*, the last may wrap.
        """
        columns = {
            n: [_text(name, "dim"), *(_text(row[n]) for row in rows)]
            for n, name in enumerate(header)
            if any(row[n] for row in rows)
        }
        if not columns:
            return
        widths = {n: max(cell.cell_len for cell in cells) for n, cells in columns.items()}
        first, last = min(columns), max(columns)
        if prose := prose and last == len(header) - 1:
            widths[last] = min(widths[last], _MIN_LAST_COLUMN, self.width * 2 // 5)

        def fits() -> bool:
            return indent + sum(widths.values()) + _GAP * (len(widths) - 1) <= self.width

        if not fits():  # a long name gets a line of its own
            sizes = (cell.cell_len for cell in columns[first])
            widths[first] = max((n for n in sizes if n <= self.width * 0.4), default=0)
        # The first column is the user's to name, so it may have the name of another.
        number = {name: n for n, name in enumerate(header)}
        for n in map(number.get, optional):
            if n in widths and not fits():
                del widths[n], columns[n]
        lines = list(zip(*columns.values(), strict=True))
        if fits():
            aligned = {n for name, n in number.items() if name in right}
            for cells in lines:
                self._row(cells, widths, aligned, indent)
        else:
            self._paragraphs([header[n] for n in columns], lines[1:], indent, prose)

    def _row(
        self, cells: Sequence[Text], widths: Mapping[int, int], right: Collection[int], indent: int
    ) -> None:
        lead: list[Cell] = [" " * indent]
        for count, (cell, (n, width)) in enumerate(zip(cells, widths.items(), strict=True), 1):
            padding = " " * (width - cell.cell_len)
            if count == len(cells):
                self.say(cell, lead=Text.assemble(*lead, padding if n in right else ""))
            elif cell.cell_len > width:
                self.say(cell, lead=Text.assemble(*lead))
                lead.append(" " * (width + _GAP))
            else:
                lead += [padding, cell, " " * _GAP] if n in right else [cell, padding + " " * _GAP]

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
    return Text.assemble((safe(text), style)) if style else Text(safe(text))


def _text(cell: Cell, style: str = "") -> Text:
    if isinstance(cell, str):
        return styled(cell, style)
    if not style:
        return cell
    text = cell.copy()
    text.stylize_before(style)
    return text


def _breaks(text: str, first_width: int, width: int) -> list[int]:
    """Return where each line ends."""
    if cell_len(text) <= first_width:
        return [len(text)]
    ends, room, used, done = [], first_width, 0, 0
    for word in _WORD.finditer(text):
        size = cell_len(word[0])
        used += word.start() - done + size
        if done and used > room:
            ends.append(word.start())
            room, used = width, size
        done = word.end()
    return [*ends, len(text)]
