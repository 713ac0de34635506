"""Whatever the input, a parser gives a result or a PolicyError, in bounded time and memory.

FUZZ_SCALE multiplies the number of inputs, and FUZZ_SEED draws others.
"""

import contextlib
import copy
import os
import re
import shutil
import time
import tomllib
import tracemalloc
from collections import Counter
from pathlib import Path
from random import Random

import pytest
import yaml

from lifecycle import PolicyError, Size
from lifecycle.config import load_located, policy_to_toml
from lifecycle.core.expressions import NAMES, Expression
from lifecycle.core.operators import FUNCTIONS, METHODS
from lifecycle.core.templates import check_template, escape, render
from lifecycle.core.units import exact_duration, parse_duration
from lifecycle.systems.galaxy.job_conf.native import read_resources
from tests.config.walk import JOB_CONFS, walk

# Python's parser remarks on odd escapes and literals.
pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore:invalid escape sequence")

SCALE = int(os.environ.get("FUZZ_SCALE", 1))
SEED = int(os.environ.get("FUZZ_SEED", 0))
MAX_CPU_SECONDS = 10  # generous, since tracing memory slows an input of 1 MB tenfold
MAX_BYTES = 64 * 2**20

EXAMPLE = (Path(__file__).parents[2] / "examples/policy.toml").read_text()
FILES = {
    "policy.toml": EXAMPLE,
    "policy.yml": yaml.safe_dump(tomllib.loads(EXAMPLE), sort_keys=False),
    **{
        name: (JOB_CONFS / name).read_text()
        for name in ("slurm_ladder7.yml", "lsf_dynamic.yml", "pbs_tags.xml", "univa_walltime.xml")
    },
}
VARIABLES = dict.fromkeys(NAMES, 3) | {"tool": "bwa", "signal": None, "seconds_running": 0.5}

ODD_TEXT = [
    *"[]{}()<>&*!|%@#'\"\\,.:=-+$?~/ \t\n\r\0\x1b\x85\xa0\xb2\u0663\u0130\u2028\ufeff\ud800",
    *("${", "{{", "}}", '"""', "[[", "<<: ", "&a ", "*a", "!!int ", "!!map ", "---\n", "<!--"),
    *("\\ud800", "\\0", "&#0;", "<yield/>", "0x", "1e999", "nan", "9" * 30, "9" * 5000, "a" * 5000),
]
ODD_VALUES = [
    *(None, True, False, 0, -1, 1.5, 2**64, float("inf"), float("nan"), "", " ", "\0", "\ud800"),
    *(
        "{",
        "{1/0}",
        "1/0",
        "'30'",
        "0x10",
        "5 in [5]",
        "-attempt",
        "9**9**9",
        "x1000",
        "+0B",
        "7EiB",
    ),
    *("99years", "30000d", "dynamic", "m4", "--mem=9E -c 999999", [], [[]], [None], [1], {}, [{}]),
    {"a": {}},
]
OPERANDS = [
    *("0", "1", "-1", "2.5", "1e308", "1e999", "2j", "4096", "99999", "2**1023", "10**9", "None"),
    *(
        "''",
        "'ab'",
        "'a'*4096",
        "'%9s'",
        "'{:9}'",
        "'{0:{0}}'",
        "'\\t'*99",
        "[]",
        "[1]*4096",
        "str",
    ),
    *("range(99999)", "[[]]*999", "attempt", "tool", "signal", "seconds_running", "int"),
]
OPERATORS = [*"+-*/%&|^<", "**", "//", "<<", ">>", "==", "in", "is", "and", "or", "if gpus else"]


def fuzz(count, draw, parse):
    """Parse *count* drawn inputs, of which some must be accepted and some refused."""
    random, outcomes = Random(SEED), Counter()
    tracemalloc.start()
    try:
        for _ in range(count * SCALE):
            text, began = draw(random), time.process_time()
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            try:
                outcomes["refused" if parse(text) is False else "accepted"] += 1
            except PolicyError as error:
                assert str(error).replace("\n", "").isprintable(), ascii(text)
                outcomes["refused"] += 1
            except Exception as error:
                error.add_note(f"input: {text!a}")
                raise
            assert time.process_time() - began < MAX_CPU_SECONDS, ascii(text)
            assert tracemalloc.get_traced_memory()[1] - before < MAX_BYTES, ascii(text)
    finally:
        tracemalloc.stop()
    assert min(outcomes["accepted"], outcomes["refused"]) > count * SCALE / 50, outcomes


def mutated(random, text):
    pieces = re.findall(r"\w+|\W", text)
    for _ in range(random.choice([1, 1, 2, 5])):
        at = random.randint(0, len(pieces))
        source = random.randint(0, len(pieces))
        choices = [[], [random.choice(ODD_TEXT)], pieces[source : source + random.choice([1, 9])]]
        repeats = random.choice([1] * 20 + [200])
        pieces[at : at + random.choice([0, 1, 1, 4])] = random.choice(choices) * repeats
    return "".join(pieces)


def expression(random, depth=3):
    if depth == 0 or random.random() < 0.25:
        return random.choice(OPERANDS)
    a, b, *more = (expression(random, depth - 1) for _ in range(random.choice([2, 2, 3])))
    arguments = ", ".join([b, *more][: random.randint(0, 2)])
    return random.choice(
        [
            f"({a}) {random.choice(OPERATORS)} ({b})",
            f"{random.choice(sorted(FUNCTIONS))}({a}, {arguments})",
            f"({a}).{random.choice(sorted(METHODS))}({arguments})",
            random.choice([f"[{a}, {b}]", f"({a})[{b}]", f"not {a}", f"-({a})"]),
        ]
    )


def sometimes_mutated(random, text):
    return mutated(random, text) if random.random() < 0.4 else text


def test_expressions():
    def parse(text):
        parsed = Expression(text)
        with contextlib.suppress(PolicyError):
            assert parsed.holds({"attempt": 1}) in (True, False, None)
        assert repr(parsed.evaluate(VARIABLES)) == repr(Expression(text).evaluate(VARIABLES))

    fuzz(1000, lambda random: sometimes_mutated(random, expression(random)), parse)


def test_templates():
    def draw(random):
        text = f"-Xmx{{{expression(random, 2)}}}m ${{A:-${{env:B}}}} {{{{x}}}}"
        return sometimes_mutated(random, text)

    def parse(text):
        assert render(escape(text), {}) == text
        check_template(text)
        render(text, VARIABLES)

    fuzz(1000, draw, parse)


@pytest.mark.parametrize(
    ("parse", "spell", "samples"),
    [
        (Size.parse, Size.exact, ["1.5GiB", "512 mb", "7EiB", ".5k", "12 bytes"]),
        (parse_duration, exact_duration, ["1h 30m", "2.5 days", "1-00:00:00", "1w, 3us", "36500d"]),
    ],
)
def test_units(parse, spell, samples):
    def round_trip(text):
        amount = parse(text)
        assert parse(spell(amount)) == amount

    fuzz(1000, lambda random: mutated(random, random.choice(samples)), round_trip)


def test_native_specifications():
    samples = [
        "-N 1-2 -c 2 --mem-per-cpu=4096 --time=2-00:10 --gres=gpu:a:2",
        "-l h_rt=1:00:00,h_vmem=1.5g -pe smp 2-4",
        "-l select=2:ncpus=2:mem=8gw+1:ngpus=1 -l walltime=2:00:00,pmem=1gb",
        '-n 4,8 -W 24:00/host -R "rusage[mem=16000]" -gpu "num=2"',
    ]

    def parse(text):
        try:
            return not read_resources({"nativeSpecification": text}).unread
        except PolicyError as error:
            raise AssertionError("Galaxy passes these on unread, so none is an error") from error

    fuzz(1000, lambda random: mutated(random, random.choice(samples)), parse)


@pytest.fixture
def use(tmp_path):
    """Load a file. If it loads, it must also convert, and govern a job."""
    shutil.copy(JOB_CONFS / "univa_macros.xml", tmp_path)

    def load_and_use(text):
        (tmp_path / "file").write_bytes(text.encode(errors="surrogatepass"))
        policy = load_located(tmp_path / "file").policy
        (tmp_path / "file").write_text(policy_to_toml(policy), encoding="utf-8")
        try:
            assert load_located(tmp_path / "file").policy.rules == policy.rules
        except PolicyError as error:
            raise AssertionError("the converted policy does not load") from error
        walk(policy, ["oom", "unknown"])

    return load_and_use


@pytest.mark.parametrize("name", FILES)
def test_files_with_damaged_text(use, name):
    fuzz(80, lambda random: mutated(random, FILES[name]), use)


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".yml")])
def test_files_with_odd_values(use, name):
    original = yaml.safe_load(FILES[name])

    def places(value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield value, key
            if isinstance(item, dict | list):
                yield from places(item)

    def draw(random):
        document = copy.deepcopy(original)
        owner, key = random.choice(list(places(document)))
        if isinstance(owner, dict) and random.random() < 0.2:
            key = random.choice(
                ["tags", "env", "params", "delay", "when", "enabled", "id", "shell"]
            )
        owner[key] = random.choice(ODD_VALUES)
        return yaml.safe_dump(document, sort_keys=False)

    fuzz(60, draw, use)
