"""Events and actions are the public interface and the stored format, so docs/states.md binds."""

import inspect
import re
from pathlib import Path

import attrs
import pytest

from lifecycle import actions
from lifecycle.core import events as e
from lifecycle.core import machine, vocabulary
from lifecycle.core.request import Request, Resources

MANUAL = (Path(__file__).parents[2] / "docs/states.md").read_text()
# What a report means by a field that it leaves out, where that is not None.
UNSAID = {
    **dict.fromkeys(["inferred", "optional", "last", "open_files", "by_host", "elsewhere"], False),
    "directory_implied": False,
    **dict.fromkeys(["nodes", "files", "command", "inputs", "outputs", "optional_outputs"], ()),
    **dict.fromkeys(["steps", "after", "after_any", "failed"], ()),
    "throttled": False,
    "avoid_nodes": (),
    "labels": {},
    "passed_over": {},
    "outgrown": Resources(),
    "direction": "out",
    "try_number": 1,
    "needed": True,
    "tool": "",
    "asked": Request(),
    "Aborted.cause": "aborted",
    "Expired.cause": "aborted",
    "Created.request": Request(),
    **dict.fromkeys(["Acquired.node", "Released.node", "ReleaseFailed.node", "Kept.node"], ""),
}
ACTIONS = [
    getattr(actions, name)
    for name in ["Map", "Submit", "Find", "Watch", "Kill", "Stage", "Release", "Expire", "Notify"]
]


def test_tags_are_those_of_the_manual():
    listed = re.findall(r"^\| `([A-Z]\w+)` \| `(\w+)` \|", MANUAL, re.MULTILINE)
    assert {tag: kind.__name__ for tag, kind in e.BY_TAG.items()} == {t: n for n, t in listed}


def test_transitions_are_those_of_the_manual():
    rows = re.findall(r"^\| (\w+) \| (`.*`) \| `(\w+)` \|$", MANUAL, re.MULTILINE)
    listed = {(it, on): to for on, sources, to in rows for it in re.findall(r"\w+", sources)}
    assert listed == machine.TRANSITIONS
    assert machine.build_machine().state == "new"


def test_a_word_is_stored_as_its_name_in_lower_case():
    sizes = {
        "Phase": 13,
        "Cause": 9,
        "Result": 2,
        "Direction": 2,
        "StageFault": 3,
        "Preemptible": 3,
    }
    for kind, size in sizes.items():
        words = getattr(vocabulary, kind)
        assert (len(words), [*words]) == (size, [word.name.lower() for word in words])


@pytest.mark.parametrize("kind", [*e.BY_TAG.values(), *ACTIONS])
def test_fields_are_keywords_so_that_more_can_be_added_and_say_nothing_unless_given(kind):
    for name, parameter in inspect.signature(kind).parameters.items():
        assert parameter.kind is parameter.KEYWORD_ONLY
        if parameter.default is not parameter.empty:
            assert parameter.default == UNSAID.get(f"{kind.__name__}.{name}", UNSAID.get(name))


def test_a_reporter_need_give_only_what_identifies_a_fact():
    needed = {"attempt", "external_id", "token", "file", "reason", "resource", "policy"}
    needed |= {"request", "destination", "reasons", "cause", "seq"}
    for kind in e.BY_TAG.values():
        assert {f.name for f in attrs.fields(kind) if f.default is attrs.NOTHING} <= needed


def test_an_event_is_a_value_and_prints_its_fields():
    one = e.Started(attempt=1, nodes="n1")
    assert len({one, e.Started(attempt=1, nodes=["n1"]), e.Started(attempt=2, nodes="n1")}) == 2
    assert e.OutOfMemory(attempt=1) != e.Stopped(attempt=1)
    assert repr(one) == "Started(attempt=1, nodes=('n1',), external_id=None)"
    assert e.Stopped(attempt=1, nodes="n1").nodes == e.Declared(files="n1").files == ("n1",)


def test_an_event_keeps_no_table_that_its_reporter_could_change():
    table = {"d": "full"}
    made = [
        e.Created(labels=table),
        e.Blocked(reasons=table),
        e.Failed(passed_over=table),
        e.Mapped(attempt=1, destination=None, passed_over=table),
        e.RetryScheduled(attempt=1, cause="oom", passed_over=table),
    ]
    table.clear()
    assert all({"d": "full"} in vars(event).values() for event in made)
