"""The reference of policies, and the page on job_conf, say what the code does."""

import re
from pathlib import Path

import attrs
import pytest

from lifecycle import Cause, Destination, Policy, Rule
from lifecycle.config import builtin_policy, policy_to_toml
from lifecycle.core.expressions import NAMES
from lifecycle.core.operators import FUNCTIONS
from lifecycle.core.policy import Limits
from lifecycle.core.request import Request
from lifecycle.core.rules import Budget, Classifier, StagingBudgets
from lifecycle.core.templates import PLACEMENT_NAMES
from lifecycle.core.units import Size, parse_duration
from tests.config.walk import walk

DOCS = Path(__file__).parents[2] / "docs"
POLICIES = (DOCS / "using/policies.md").read_text(encoding="utf-8")


def blocks(text, languages="toml|yaml"):
    return re.findall(rf"```(?:{languages})\n(.*?)```", text, re.DOTALL)


def section(title):
    return POLICIES.split(f"\n## {title}\n")[1].split("\n## ")[0]


def code_in(text):
    return set(re.findall(r"`([^`\n]+)`", text))


@pytest.mark.parametrize("text", blocks(POLICIES), ids=lambda text: text.split()[0])
def test_every_example_loads_and_places_a_job(load, text):
    located = load(text)
    assert (located.warnings, walk(located.policy, []).failed) == ((), False)


def test_the_defaults_shown_are_the_defaults(load):
    assert load(*blocks(section("The built-in policy"))).policy == builtin_policy()
    assert load(*blocks(section("Staging"))).policy == Policy()


def test_the_error_shown_is_the_error_given(refusal):
    assert blocks(POLICIES, "text") == [refusal('[[rules]]\ncause = "oom"\nretires = 3') + "\n"]


@pytest.mark.parametrize(
    ("title", "kind"),
    [
        ("Requests", Request),
        ("Destinations", Destination),
        ("Rules", Rule),
        ("Classification", Classifier),
        ("Staging", StagingBudgets),
        ("Staging", Budget),
        ("Limits", Limits),
    ],
)
def test_every_key_is_described(title, kind):
    assert attrs.fields_dict(kind).keys() - {"id"} <= code_in(section(title))


def test_every_cause_name_and_function_is_described():
    assert set(Cause) <= code_in(section("Rules"))
    assert {*NAMES, *FUNCTIONS} <= code_in(section("Expressions"))
    in_templates = re.findall(r"^\|(.*?)\|.*\| yes \|$", section("Expressions"), re.MULTILINE)
    assert code_in("".join(in_templates)) == set(PLACEMENT_NAMES)


@pytest.mark.parametrize(("kind", "parse"), [("size", Size.parse), ("duration", parse_duration)])
def test_the_spellings_of_units_parse(kind, parse):
    (row,) = re.findall(rf"^\| {kind} \|(.*?)\|", section("Units"), re.MULTILINE)
    assert len({parse(spelling.strip('"')) for spelling in code_in(row)}) >= 3


def test_the_conversion_shown_is_the_one_printed(load):
    job_conf, printed = blocks((DOCS / "systems/job-conf.md").read_text(encoding="utf-8"))
    assert policy_to_toml(load(job_conf).policy) == printed
