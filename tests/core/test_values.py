import copy
import json
import pickle

import attrs
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lifecycle import Journal, Policy, PolicyError, Resources
from lifecycle.core import values as v
from lifecycle.core.errors import DamagedLog, quoted, suggestion
from lifecycle.core.request import node_kind
from lifecycle.core.wording import counted
from lifecycle.store.memory import MemoryStore
from tests.core.story import refusal

NO_COUNT = "is not a count. Write a whole number, like 3."
UNSTORABLE = "cannot be stored. Write it as text, in quotes."


@pytest.mark.parametrize(
    ("convert", "value", "problem"),
    [
        *((v.count, it, f"{it} {NO_COUNT}") for it in (-1, 2**31, True, 3.0)),
        (v.flag, 1, "1 is neither true nor false."),
        (v.texts, ["a", 3], "[1]: 3 is not text. Put it in quotes."),
        (v.table, [], "[] is not a table of keys and values."),
        (v.table, {1: 2}, "the key 1 is not text. Put it in quotes."),
        (v.text_table, v.FrozenMap({"a.b": True}), '"a.b": True is not text. Put it in quotes.'),
        (v.text_table, v.FrozenMap({1: "a"}), "the key 1 is not text. Put it in quotes."),
        (v.text_table, v.FrozenMap({1: 1}), "the key 1 is not text. Put it in quotes."),
        (node_kind, True, "True is not known. Choose from either, never, only."),
        (v.data_table, {"a": {"b": [float("nan")]}}, f"a.b[0]: nan {UNSTORABLE}"),
        (v.data_table, {"a": -(2**63)}, f"a: {-(2**63)} {UNSTORABLE}"),
    ],
)
def test_nothing_is_coerced(convert, value, problem):
    assert refusal(convert, value) == problem


def test_what_is_allowed_is_kept_as_plain_data():
    assert [v.count(0), v.count(2**31 - 1)] == [0, 2**31 - 1]
    assert v.texts({*"dbca"}) == (*"abcd",)
    assert v.text_table({"N": 3}) == {"N": "3"}
    assert v.data_table({"a": (None, 2**63 - 1, 0.5, "b")}) == {"a": [None, 2**63 - 1, 0.5, "b"]}


@pytest.mark.parametrize("wrap", [lambda it: [it], lambda it: {"a": it}])
def test_params_nest_twenty_levels_deep(wrap):
    value = 1
    for _ in range(18):
        value = wrap(value)
    assert v.data_table({"p": value}) == {"p": value}
    assert refusal(v.data_table, {"p": wrap(value)}).endswith(
        ": this is nested deeper than the limit of 20."
    )


def test_a_frozen_map_can_be_hashed_and_copied_but_not_changed():
    table = v.data_table({"a": 1, "b": [2]})
    assert {table} == {copy.deepcopy(table)}
    assert hash(table) != hash(v.data_table({"a": 2, "b": [2]}))
    for change in (table.__setitem__, table.setdefault):
        with pytest.raises(TypeError, match=r"^this mapping cannot be changed: .* dict\(\)$"):
            change("c", 3)


def test_a_users_value_is_quoted_short_and_on_one_line():
    assert (quoted("a\nb"), quoted(["a"])) == ('"a\\nb"', "['a']")
    assert quoted("a\\b") == '"a\\b"'
    assert (quoted("x" * 80), quoted("x" * 81)) == (f'"{"x" * 80}"', f'"{"x" * 77}..."')
    assert v.key_path("x*" * 500) == f'"{"x*" * 500}"'


def test_a_suggestion_is_the_nearest_name_or_else_the_first_twenty():
    assert suggestion("CORE", ["gpus", "cores"]) == 'Did you mean "cores"?'
    listed = ", ".join(map(str, range(20)))
    assert suggestion("x", range(20)) == f"Choose from {listed}."
    assert suggestion("x", range(21)) == f"Choose from {listed}, ..."


def test_an_error_survives_the_way_to_another_process():
    for error in (PolicyError("why", "where"), DamagedLog("42", "why")):
        assert pickle.loads(pickle.dumps(error)).args == error.args
        assert str(type(error)(*error.args)) == str(error)


def test_counts_have_their_plural():
    assert [counted(1, "job"), counted(2000, "job")] == ["1 job", "2,000 jobs"]


NESTED = {"mounts": ["/data"], "docker": {"flags": ["--rm"]}}
WAYS_IN = {
    "item": lambda params: params["mounts"],
    "get": lambda params: params.get("mounts"),
    "deeper": lambda params: params["docker"]["flags"],
    "values": lambda params: next(iter(params.values())),
    "items": lambda params: next(iter(params.items()))[1],
    "dict": lambda params: dict(params)["mounts"],
    "stars": lambda params: {**params}["mounts"],
    "keywords": lambda params: (lambda mounts, docker: mounts)(**params),
    "or": lambda params: (params | {})["mounts"],
    "or, from the right": lambda params: ({} | params)["mounts"],
    "copy": lambda params: params.copy()["mounts"],
    "copy.copy": lambda params: copy.copy(params)["mounts"],
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_nothing_done_to_one_jobs_params_reaches_another(way):
    written = copy.deepcopy(NESTED)
    policy = Policy(destinations={"d": {"params": written}})
    WAYS_IN[way](written).append("by the policy's author")
    store = MemoryStore()
    for id in "ab":  # the second journal decodes what the first has written
        journal = Journal(store)
        journal.create(id, policy, params=NESTED)
        for job in (journal.map(id), journal.get("a")):
            for owner in (job.destination, job.next_request, *job.policy.destinations):
                WAYS_IN[way](owner.params).append("by a runner")
    jobs = [Journal(store).get(id) for id in "ab"]
    assert [job.destination.params for job in jobs] == [NESTED, NESTED]
    assert [job.next_request.params for job in jobs] == [NESTED, NESTED]
    assert policy.destinations[0].params == NESTED


def test_nested_params_are_plain_lists_and_dicts():
    params = v.data_table(NESTED)
    assert (type(params["mounts"]), type(params["docker"])) == (list, dict)
    assert json.loads(json.dumps(params)) == NESTED
    assert yaml.safe_load(yaml.safe_dump(dict(params))) == NESTED
    assert pickle.loads(pickle.dumps(params)) == copy.deepcopy(params) == NESTED
    own = dict(params)
    own["mounts"].append("/scratch")
    assert own["mounts"] == ["/data", "/scratch"]


@given(st.data())
def test_the_fast_copy_equals_that_of_attrs(data):
    with Journal.open("memory:") as journal:
        journal.create("a", Policy(), memory="1GiB")
        journal.create("b", Policy(), cores=2, params=NESTED, labels={"user": "b"})
        journal.map("a"), journal.map("b"), journal.begin_submit("b")
        jobs = journal.get("a"), journal.get("b")
    part = data.draw(st.sampled_from(["created", "standing", "next_request", "destination", ""]))
    one, other = (getattr(job, part, job) for job in jobs)
    names = data.draw(st.sets(st.sampled_from(list(attrs.fields_dict(type(one))))))
    changes = {name: getattr(other, name) for name in names}
    fast, slow = v.replace(one, **changes), attrs.evolve(one, **changes)
    assert (fast, hash(fast), vars(fast)) == (slow, hash(slow), vars(slow))


def test_the_fast_copy_refuses_an_unknown_field():
    with pytest.raises(TypeError, match="Resources has no field 'memroy'"):
        v.replace(Resources(), cores=1, memroy=None)
