from fnmatch import fnmatchcase
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lifecycle import Policy, check_policy
from lifecycle.analysis.check import checking
from lifecycle.analysis.check.mixtures import Mixtures

TOKENS = st.sampled_from(["a", "B", "*", "*", "?", "[ab]", "[!a]"])
PATTERNS = st.lists(TOKENS, min_size=1, max_size=3).map("".join)
IDS = ["".join(chars) for length in range(1, 6) for chars in product("abc", repeat=length)]
RULES = [{"cause": "aborted", "retries": 1}]
OWNER = {"account": "{tool.split('/')[2]}"}


def kinds(policy, **options):
    return [finding.kind for finding in check_policy(policy, **options).findings]


@given(st.lists(PATTERNS, min_size=2, max_size=4, unique=True))
def test_whatever_one_id_can_match_is_matched_by_an_id_that_is_tried(patterns):
    globs = [pattern for pattern in patterns if not pattern.isalpha()]
    found = Mixtures(Policy(tools={glob: {"rules": RULES} for glob in globs})).found

    def matched(tool):
        return tuple(glob for glob in globs if fnmatchcase(tool.lower(), glob.lower()))

    assert all(set(each.mixes) <= set(matched(each.id)) for each in found)
    assert {each for each in map(matched, IDS) if each[1:]} <= {each.mixes for each in found}


def test_a_fault_that_takes_three_entries_is_found():
    sizes = {"memory": "8GiB", "walltime": "1h", "cores": 2}
    policy = Policy(
        destinations={name: {"max": {name: most}} for name, most in sizes.items()},
        tools={"a*": {"memory": "9GiB"}, "*b*": {"walltime": "2h"}, "*c": {"cores": 3}},
    )
    (finding,) = check_policy(policy).findings
    assert finding.kind == "overlap"
    assert check_policy(policy, tool=finding.tools[0]).errors


def test_an_entrys_own_fault_is_not_blamed_on_its_mixtures():
    policy = Policy(limits={"cores": 2}, tools={"a*": {"cores": 3}, "*b": {"memory": "1GiB"}})
    assert kinds(policy) == ["no-destination"]


@pytest.mark.parametrize(
    ("pattern", "entry"),
    [
        ("shed/tool{}/*", {"rules": RULES}),
        ("*_tool{}", {"rules": RULES}),
        ("*/repos/*/*/tool{}/*", {"cores": 2}),
    ],
)
def test_thousands_of_entries_that_cannot_mix_are_all_cleared(pattern, entry):
    mixtures = Mixtures(Policy(tools={pattern.format(n): entry for n in range(3000)}))
    assert (mixtures.found, mixtures.left) == ([], None)


def test_the_mixtures_that_are_found_are_bounded():
    mixtures = Mixtures(Policy(tools={f"*/tool{n}/*": {"rules": RULES} for n in range(2000)}))
    assert mixtures.left
    assert len(mixtures.found) < 3000


def test_mixtures_that_are_left_out_are_stated(monkeypatch):
    policy = Policy(tools={f"*{name}*": {"rules": RULES} for name in "abcd"})
    assert kinds(policy) == []
    monkeypatch.setattr(checking, "_MIXED_SEARCHES", 1)
    assert kinds(policy) == ["tool-id"]


@pytest.mark.parametrize(
    "table",
    [
        {"defaults": {"params": OWNER}},
        {"defaults": {"env": {"A": "{(tool + '}').split('/')[2]} {{tool}}"}}},
        {"destinations": {"main": {"env": OWNER}}},
        {"tools": {"shed*": {"params": OWNER}}},
    ],
)
def test_a_template_is_not_held_to_a_stand_in_for_an_id(table):
    policy = Policy(**table, rules=RULES)
    assert kinds(policy) == ["tool-id"]
    assert kinds(policy, tool="shed/repos/iuc") == []
    assert kinds(policy, tool="shed") == ["broken-template"]


def test_a_template_is_held_to_each_real_id():
    policy = Policy(defaults={"params": OWNER}, tools={"a/b/c": {}, "bwa": {}})
    assert [(f.kind, f.tools) for f in check_policy(policy).errors] == [
        ("broken-template", ("bwa",))
    ]


def test_the_rest_of_such_a_template_is_still_checked():
    policy = Policy(defaults={"params": {"name": "{tool.split('/')[2]}-{cores}"}})
    assert kinds(policy) == ["broken-template", "tool-id"]


def test_a_condition_is_not_held_to_a_stand_in_either():
    policy = Policy(rules=[{**RULES[0], "when": "tool.split('/')[2] == 'iuc'"}])
    assert check_policy(policy).warnings == ()
    assert kinds(policy, tool="bwa") == ["broken-expression"]
