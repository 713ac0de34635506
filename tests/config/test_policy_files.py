import logging
import tomllib
from datetime import timedelta
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lifecycle import Policy, PolicyError, load_policy
from lifecycle.config import builtin_policy, policy_to_toml
from lifecycle.config.source import Source
from lifecycle.core.templates import escape
from tests.config.walk import walk

EXAMPLE = (Path(__file__).parents[2] / "examples/policy.toml").read_text()
TABLE = tomllib.loads(EXAMPLE)
SPELLINGS = {"policy.toml": EXAMPLE, "policy.yml": yaml.safe_dump(TABLE, sort_keys=False)}

SAVED = {
    "plainly": str.encode,
    "with a BOM": lambda text: text.encode("utf-8-sig"),
    "with CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "with CR": lambda text: text.replace("\n", "\r").encode(),
    "in UTF-16": lambda text: text.encode("utf-16"),
    "in UTF-32": lambda text: text.encode("utf-32"),
    "in Windows-1252": lambda text: f"# r\xe9sum\xe9\n{text}".encode("cp1252"),
    "between blank lines": lambda text: f"\n \n{text}\n\n".encode(),
    "with no last newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_policy_reads_the_same_however_it_was_saved(load, name, saved):
    assert load(SAVED[saved](SPELLINGS[name]), name).policy == Policy(**TABLE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_that_is_not_ascii_is_kept(load, encoding):
    located = load('[defaults]\nenv.WHO = "Zo\xeb \u20ac"\n'.encode(encoding))
    warning = "policy.toml: is not UTF-8, so the file was read as Windows-1252. (line 2)"
    assert located.policy.defaults.env == {"WHO": "Zo\xeb \u20ac"}
    assert located.warnings == ((warning,) if encoding == "cp1252" else ())


def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path):
    text = '<?xml version="1.0" encoding="ISO-8859-2"?><a>\u0141\xf3d\u017a</a>'
    (tmp_path / "a.xml").write_bytes(text.encode("iso-8859-2"))
    source = Source.read(tmp_path / "a.xml")
    assert (source.text, source.warnings) == (text, [])


@pytest.mark.parametrize("name", ["policy", "policy.txt", "policy.YML", "policy.toml"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_content_tells_the_syntax(load, spelling, name):
    assert load(SPELLINGS[spelling], name).policy == Policy(**TABLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[[rules]]\ncause = "oom"\n[[rules]]\ncause = "oom"\nretires = 3\n',
            'rules[1].retires: there is no such key. Did you mean "retries"? (line 5)',
        ),
        (
            "rules:\n  - cause: oom\n  - cause: oom\n    retires: 3\n",
            'rules[1].retires: there is no such key. Did you mean "retries"? (line 4)',
        ),
        (
            '[[rules]]\ncause = "oom"\nmemory = "6"\n',
            'rules[0].memory: "6" has no unit. Write "6GiB" or "6MiB", or "x6" for a factor. '
            "(line 3)",
        ),
        (
            '[destinations.big]\nrules = [\n  {cause = "oom"},\n  {cause = "oom", to = "bog"},\n]',
            'destinations.big.rules[1].to: "bog" is neither a destination nor a tag. '
            'Did you mean "big"? (line 4)',
        ),
        (
            '[limits]\n[tools."a.b*"]\nmemroy = "1GiB"\n',
            'tools."a.b*".memroy: there is no such key. Did you mean "memory"? (line 3)',
        ),
        (
            'rules = [{cause = [\n"oom",\n"waltime"]}]',
            'rules[0].cause[1]: "waltime" is not known. Did you mean "walltime"? (line 3)',
        ),
        (
            "defaults:\n  walltime: 10:00\n",
            'defaults.walltime: "10:00" is ambiguous. Write "10min0s" or "10h0min". (line 2)',
        ),
        (
            "[limits]\nattempts = 3\nattempts = 4\n",
            "limits.attempts: is given twice. Keep one. (line 3)",
        ),
        (
            "limits:\n  attempts: 3\n  attempts: 4\n",
            "limits.attempts: is given twice. Keep one. (line 3)",
        ),
        (
            "[destinations.a]\n[destinations.b]\n[destinations.a]\n",
            "destinations.a: is given twice. Keep one. (line 3)",
        ),
        (
            "limits: {}\n---\nrules: []\n",
            "holds a second YAML document. Keep one. (line 3)",
        ),
        (
            "defaults: !!python/object:builtins.object {}\n",
            'defaults: the tag "tag:yaml.org,2002:python/object:builtins.object" is not read. '
            "(line 1)",
        ),
    ],
)
def test_a_mistake_is_named_with_its_place_and_the_way_out(refusal, text, message):
    assert refusal(text, "p") == f"p: {message}"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[defaults]\nmemory = 6GiB\n", 'Text goes in quotes, like "6GiB"'),
        ("[defaults]\nmemory = \u201c6GiB\u201d\n", "curly quotes"),
        ("defaults:\n\tmemory: 6GiB\n", "Indent with spaces. (line 2)"),
        ("defaults:\n  env:\n    A: {{memory_mib}}\n", "Put a value that begins with a brace in"),
        ("defaults:\n  memory:\xa06GiB\n  cores: 1\n", "Retype it as a plain one. (line 2)"),
        ("- cause: oom\n", "is not a policy"),
        (b"\n# \x81\x8d", "cannot be decoded. Save the file as UTF-8. (line 2)"),
        (b"SQLite format 3\0", "is not a text file"),
        ('"\\u001b[2J" = 1', r"\x1b[2J"),
    ],
)
def test_a_slip_of_syntax_gets_a_hint(refusal, content, words):
    assert words in refusal(content)


@pytest.mark.parametrize(("name", "why"), [("no.toml", "No such file"), (".", "Is a directory")])
def test_an_unreadable_file_is_named(tmp_path, name, why):
    with pytest.raises(PolicyError, match=f"cannot be read: {why}"):
        load_policy(tmp_path / name)


def test_an_empty_policy_loads_with_a_warning(tmp_path, caplog):
    (tmp_path / "p.toml").write_text("# nothing yet\n")
    with caplog.at_level(logging.WARNING, "lifecycle"):
        assert load_policy(tmp_path / "p.toml") == Policy()
    assert "is empty, so no job is retried" in caplog.text


def test_yaml_keeps_text_as_it_was_typed(load):
    text = """
defaults:
  walltime: 1:30:00
  params: {country: no, mask: 0022, time: 2:00:00, version: 1.10, day: 2030-01-01, n: 4, x: true}
  env: {DEBUG: true, RATIO: 0.5, EMPTY: }
destinations:
  1: {preemptible: yes}
  env: {reserved: true}
rules:
"""
    policy = load(text, "p.yml").policy
    assert policy.defaults.walltime == timedelta(minutes=90)
    typed = {"country": "no", "mask": "0022", "time": "2:00:00", "version": "1.10"}
    assert policy.defaults.params == {**typed, "day": "2030-01-01", "n": 4, "x": True}
    assert policy.defaults.env == {"DEBUG": "true", "RATIO": "0.5", "EMPTY": ""}
    assert policy.destination("1").preemptible
    assert policy.destination("env").reserved


def test_yaml_merges_anchors_under_a_mappings_own_keys(load):
    text = "destinations:\n  a: &a {runner: slurm, tags: [x]}\n  b: {tags: [y], <<: *a}\n"
    merged = load(text, "p.yml").policy.destination("b")
    assert (merged.runner, merged.tags) == ("slurm", ("y",))


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_key_path_leads_back_to_its_line(load, name):
    located, lines = load(SPELLINGS[name], name), SPELLINGS[name].splitlines()
    assert "attempt * 30" in lines[located.line_of("rules[0].delay") - 1]
    assert "trinity*" in lines[located.line_of('tools."trinity*".absent') - 1]
    assert located.line_of("absent") is None


@pytest.mark.parametrize("policy", [Policy(), Policy(**TABLE), builtin_policy()])
def test_a_written_policy_loads_as_the_same(load, policy):
    assert load(policy_to_toml(policy)).policy == policy


TEXTS = st.text(st.characters(codec="utf-8"), max_size=30)
DATA = st.recursive(
    TEXTS | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-1e18, 1e18),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@given(name=TEXTS, text=TEXTS, data=DATA)
def test_any_text_survives_being_written(name, text, data):
    destination = {"params": {name: [data]}, "env": {name: escape(text)}, "tags": [text]}
    policy = Policy(destinations={name: destination}, tools={text: {"destination": name}})
    written = policy_to_toml(policy)
    assert Policy(**tomllib.loads(written)) == policy
    assert written.replace("\n", "").isprintable()


def test_a_null_that_toml_cannot_say_is_left_out_with_a_comment():
    written = policy_to_toml(Policy(defaults={"params": {"a": None, "b": 1}}))
    assert tomllib.loads(written)["defaults"]["params"] == {"b": 1}
    assert "# a is null" in written


def test_the_built_in_policy_doubles_memory_three_times_and_time_twice():
    oom, late = (walk(builtin_policy(), [cause] * 9) for cause in ("oom", "walltime"))
    assert [each.resources.memory.bytes / 2**30 for each in oom.destinations] == [2, 4, 8, 16]
    assert [each.resources.walltime.days for each in late.destinations] == [1, 2, 4]


@pytest.mark.parametrize(
    ("failures", "delays"),
    [
        (["preempted"] * 9, [0, 0, 0, 0]),
        (["node_lost", "aborted", "unknown"] * 3, [0, 10, 30, 90]),
        (["tool_error"], [0]),
    ],
)
def test_the_built_in_policy_retries_what_is_not_the_tools_fault(failures, delays):
    walked = walk(builtin_policy(), failures)
    assert (walked.delays, walked.failed) == (delays, True)
