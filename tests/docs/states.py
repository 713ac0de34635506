"""Draws the generated parts of docs/states.md. ``make docs`` runs it."""

import inspect
import re
from pathlib import Path

from lifecycle.core import events
from lifecycle.core.machine import TRANSITIONS
from lifecycle.testing import INVARIANTS

PAGE = Path(__file__).parents[2] / "docs/states.md"


def table(head, rows):
    return [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]


def summary(documented):
    return inspect.getdoc(documented).partition("\n")[0].replace("*", "`")


def diagram():
    # A cancel leaves nearly every phase, and its arrows would hide the rest.
    arrows = [
        f"    {source} --> {to}: {trigger}"
        for (source, trigger), to in TRANSITIONS.items()
        if trigger != "cancel"
    ]
    cancel = ['    state "any phase before a verdict" as live', "    live --> cancelling: cancel"]
    return ["```mermaid", "stateDiagram-v2", "    [*] --> new", *arrows, *cancel, "```"]


def transitions():
    sources = {}
    for (source, trigger), to in TRANSITIONS.items():
        sources.setdefault((trigger, to), []).append(f"`{source}`")
    rows = [(trigger, ", ".join(froms), f"`{to}`") for (trigger, to), froms in sources.items()]
    return table(["trigger", "from", "to"], rows)


def event_table(decisions):
    kinds = [k for k in events.BY_TAG.values() if issubclass(k, events.Decision) == decisions]
    evidence = set(inspect.signature(events.Ending).parameters) - {"attempt"}
    rows = []
    for kind in kinds:
        names = list(inspect.signature(kind).parameters)
        if issubclass(kind, events.Ending):
            names = [*(name for name in names if name not in evidence), "and evidence"]
        rows.append((f"`{kind.__name__}`", f"`{kind.tag}`", ", ".join(names), summary(kind)))
    return table(["class", "tag", "fields", "meaning"], rows)


def drawn(page):
    invariants = [(f"`{check.__name__}`", summary(check)) for check in INVARIANTS]
    parts = {
        "diagram": diagram(),
        "transitions": transitions(),
        "facts": event_table(decisions=False),
        "decisions": event_table(decisions=True),
        "invariants": table(["name", "holds"], invariants),
    }
    for name, lines in parts.items():
        start, end = f"<!-- generated: {name} -->", "<!-- end -->"
        old = re.search(f"(?s){start}.*?{end}", page)[0]
        page = page.replace(old, "\n".join([start, *lines, end]))
    return page


if __name__ == "__main__":
    PAGE.write_text(drawn(PAGE.read_text()))
