import pytest

from lifecycle import Size
from lifecycle import events as e
from lifecycle.core.request import Request
from tests.core.story import gib, governed, policy, refusal

SIZED = """
[tools.bwa]
memory = "8GiB"
by_input = { memory_mib = "1024 + 2 * input_mib", walltime_minutes = "10 + input_mib / 1000" }
env.SIZE = "{input_mib or 0}"
rules = [
  { cause = "oom", when = "input_mib is not None", retries = 1, memory = "x2" },
  { cause = "oom", memory = ["32GiB"] },
]
"""


def ladder(job):
    while not job.verdict:
        job.ends(e.OutOfMemory)
    return [attempt.resources.memory for attempt in job.attempts]


def memory(formula, size, more=""):
    text = f"{more}\ntools.bwa = {{ memory = '8GiB', by_input.memory_mib = '{formula}' }}"
    return policy(text).request_for("bwa", input_size=size).memory


def test_the_request_and_the_ladder_follow_the_input():
    job = governed(SIZED, input_size=gib(1))
    assert ladder(job) == [gib(3), gib(6), gib(32)]
    assert job.destination.resources.walltime.total_seconds() == 12 * 60
    assert job.destination.env == {"SIZE": "1024"}


def test_an_unknown_size_falls_back_and_an_empty_input_does_not():
    assert ladder(governed(SIZED)) == [gib(8), gib(32)]
    assert ladder(governed(SIZED, input_size=Size(0))) == [gib(1), gib(2), gib(32)]


@pytest.mark.parametrize(
    "formula", ["input_mib", "1 / input_mib", "input_mib - 1", "str(input_mib)"]
)
def test_a_formula_that_gives_no_amount_falls_back(formula):
    assert memory(formula, Size(0)) == gib(8)


def test_a_formula_is_rounded_up_and_cut_to_the_most_there_is():
    assert memory("input_mib", Size(1)) == Size.parse("1MiB")
    assert memory("input_mib * 1e308", gib(1), "limits.memory = '64GiB'") == gib(64)
    places = "destinations = { a.max.memory = '4GiB', b.max.memory = '16GiB', c.enabled = false }"
    assert memory("input_mib", gib(99), places) == gib(16)
    assert memory("input_mib", gib(99), places.replace("false", "true")) == gib(99)


def test_a_formula_knows_only_the_input():
    assert refusal(policy, "tools.bwa.by_input.memory_mib = 'attempt'") == (
        'tools.bwa.by_input.memory_mib: "attempt" must use input_mib, and no other name.'
    )


def test_a_jobs_own_request_wins_unless_the_entry_overrides_it():
    asked = Request(memory="20GiB", cores=4)
    plain, overriding = policy(SIZED), policy(f"{SIZED}override = true")
    assert plain.request_for("bwa", asked, gib(1)).memory == gib(20)
    assert plain.source_of("bwa", asked, "memory") == "job"
    assert overriding.request_for("bwa", asked).memory == gib(8)
    request = overriding.request_for("bwa", asked, gib(1))
    assert (request.memory, request.cores) == (gib(3), 4)
    sources = [overriding.source_of("bwa", asked, name) for name in ("memory", "cores", "gpus")]
    assert sources == [overriding.tools[0], "job", "defaults"]


def test_a_new_policy_sizes_a_job_that_has_not_run():
    job = governed("defaults.memory = '2GiB'", input_size=gib(1))
    assert job.hears(e.PolicyChanged, policy=policy(SIZED)).next_request.memory == gib(3)
