import json
import re
import tomllib
from pathlib import Path

import attrs
import pytest
import yaml
from jsonschema import Draft7Validator

from lifecycle import Policy, PolicyError, load_policy
from lifecycle.config import BUILTIN_TEXT, policy_to_toml
from lifecycle.config.schema import schema_text
from tests.check.twins import DEFAULTS, TWINS

ROOT = Path(__file__).parents[2]
PUBLISHED = (ROOT / "schema/policy.schema.json").read_text()
VALIDATOR = Draft7Validator(json.loads(PUBLISHED))


def examples():
    yield "built-in", BUILTIN_TEXT
    for path in sorted(ROOT.glob("examples/*.toml")):
        yield path.name, path.read_text()
    for page in sorted(ROOT.glob("docs/**/*.md")):
        for number, text in enumerate(re.findall(r"(?s)```toml\n(.*?)```", page.read_text())):
            if tomllib.loads(text).keys() & attrs.fields_dict(
                Policy
            ):  # others' files are shown too
                yield f"{page.name}-{number}", text
    for name in "slurm_ladder7.yml", "lsf_dynamic.yml", "univa_walltime.xml":
        yield name, policy_to_toml(load_policy(ROOT / "tests/config/job_confs" / name))
    for name, twins in TWINS.items():
        yield name, DEFAULTS + twins.text


def test_the_published_schema_is_current_and_valid():
    assert schema_text() == PUBLISHED, "run: lifecycle check --schema > schema/policy.schema.json"
    Draft7Validator.check_schema(VALIDATOR.schema)


def test_every_example_policy_is_valid():
    errors = {
        name: error.message
        for name, text in examples()
        for error in VALIDATOR.iter_errors(tomllib.loads(text))
    }
    assert errors == {}


def verdicts(table):
    try:
        Policy(**table)
    except (PolicyError, TypeError):
        return VALIDATOR.is_valid(table), False
    return VALIDATOR.is_valid(table), True


@pytest.mark.parametrize(
    "mistake",
    [
        "default: {}",
        "defaults: {memory: 6}",
        "defaults: {memory: '6'}",
        "defaults: {walltime: '10:00'}",
        "defaults: {walltime: 3 fortnights}",
        "defaults: {cores: 1.5}",
        "defaults: {preemptible: true}",
        "defaults: {env: {A: [1]}}",
        "limits: {attempts: 0}",
        "limits: {attempts: 1001}",
        "destinations: {a: {max: {memroy: 1G}}}",
        "destinations: {a: {preemptible: never}}",
        "tools: {a: {runner: slurm}}",
        "tools: {a: {rules: [{retries: 1}]}}",
        "rules: [{cause: memory}]",
        "rules: [{cause: []}]",
        "rules: [{cause: oom, retries: -1}]",
        "rules: [{cause: oom, memory: '2'}]",
        "rules: [{cause: oom, memory: []}]",
        "rules: [{cause: oom, memory: [x2]}]",
        "rules: [{cause: oom, walltime: +8GiB}]",
        "classify: [{cause: oom}]",
        "staging: {missing: {delay: 2}}",
    ],
)
def test_it_refuses_a_mistake_as_the_loader_does(mistake):
    assert verdicts(yaml.safe_load(mistake)) == (False, False)


@pytest.mark.parametrize(
    "spelling",
    [
        *(f"defaults: {{memory: {size}}}" for size in ("1.5G", "64 GB", "2gi", "9 bytes", "1TiB")),
        *(f"defaults: {{walltime: '{t}'}}" for t in ("1H30M", "2 days", "4:00:00", "1-00:00:00")),
        "defaults: {requires: cuda, env: {N: 3}, params: {a: [1, {b: true}]}}",
        "rules: {cause: oom, memory: +8GiB, walltime: x1.5, delay: 30}",
        "rules: [{cause: [oom], memory: 8GiB, walltime: [1h, 1day]}]",
        "classify: [{cause: oom, exit_code: 137}]",
        "staging: {missing: {retries: 1}, transfer_in: {delay: [1s, 5s]}}",
    ],
)
def test_it_takes_a_spelling_that_the_loader_takes(spelling):
    assert verdicts(yaml.safe_load(spelling)) == (True, True)
