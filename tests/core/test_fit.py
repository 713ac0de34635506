import pytest

from lifecycle import events as e
from tests.core.story import DOUBLE_MEMORY, gib, governed


@pytest.mark.parametrize(
    ("destination", "asked", "why"),
    [
        ("enabled = false", {}, "it is disabled (set enabled = true)"),
        ("reserved = true", {}, "it is reserved for jobs that name it or its tag"),
        (
            "preemptible = true",
            {"preemptible": "never"},
            'it is preemptible, and the job has preemptible = "never" (make that "either")',
        ),
        (
            "",
            {"preemptible": "only"},
            'it is not preemptible, and the job has preemptible = "only" (make that "either")',
        ),
        (
            "tags = 'b'",
            {"requires": [*"abc"]},
            "the job requires a, c, which is not among its tags",
        ),
        ("max.gpus = 0", {"gpus": 1}, "gpus 1 is above its max.gpus of 0"),
        ("min.cores = 4", {"cores": 3}, "cores 3 is below its min.cores of 4"),
        ("min.walltime = '1h'", {}, "walltime unset is below its min.walltime of 1 h"),
        ("", {"cores": 9}, "cores 9 is above limits.cores of 8"),
        ("resources.cores = 9", {"cores": 1}, "cores 9 is above limits.cores of 8"),
    ],
)
def test_a_job_that_can_never_fit_fails_with_the_reason(destination, asked, why):
    job = governed(f"limits.cores = 8\n[destinations.d]\n{destination}", **asked).maps()
    assert (job.phase, job.reason) == ("failed", f"no destination can take the job: d: {why}")


@pytest.mark.parametrize(
    ("destination", "asked"),
    [
        ("reserved = true", {"destination": "d"}),
        ("reserved = true\ntags = ['a', 'b']", {"requires": "b"}),
        ("preemptible = true", {"preemptible": "only"}),
        ("mapper = 'm'", {"preemptible": "only"}),
        ("min.cores = 8\nmax.cores = 8", {"cores": 8}),
        ("max.cores = 1", {}),
        ("resources.cores = 8", {"cores": 9}),
        ("mapper = 'm'", {"cores": 9}),
    ],
)
def test_what_fits_waits_for_its_destination(destination, asked):
    job = governed(f"limits.cores = 8\n[destinations.d]\n{destination}", **asked)
    assert job.maps(unavailable={"d": "down"}).phase == "blocked"


def test_a_reserved_destination_is_not_mentioned_while_there_are_others():
    job = governed("destinations = { r.reserved = true, d.enabled = false }").maps()
    assert job.reason == "no destination can take the job: d: it is disabled (set enabled = true)"


FIXED = "\ndestinations = { a.resources.memory = '4G', b.resources.memory = '6G' }"


def test_a_job_does_not_return_to_a_fixed_amount_that_it_outgrew():
    job = governed(DOUBLE_MEMORY + FIXED, memory="1G").ends(e.OutOfMemory).maps()
    assert (job.destination.id, job.last.resources.memory) == ("b", gib(6))
    assert job.new[0].passed_over == {"a": "it fixes memory at 4 GiB, and 4 GiB was not enough"}
    assert job.hears(e.OutOfMemory).phase == "failed"


@pytest.mark.parametrize(
    ("destinations", "grown"),
    [
        ("a.max.memory = '5G', b.max.memory = '7G', c.max.memory = '6G'", 7),
        ("a.max.memory = '6G', b.max.memory = '5G', c.max.memory = '7G'", 7),
        ("a.max.memory = '5G', b.max.memory = '9G'", 8),
        ("a.max.memory = '5G', b.max = { memory = '9G', cores = 1 }", 5),
        ("a.max.memory = '5G', b.reserved = true", 5),
        ("a.max.memory = '5G', b.min.memory = '9G'", 5),
        ("a.max.memory = '5G', b.min.memory = '6G'", 8),
    ],
)
def test_growth_is_cut_to_the_most_offered_by_what_fits_the_rest(destinations, grown):
    job = governed(f"{DOUBLE_MEMORY}\ndestinations = {{ {destinations} }}", memory="4G", cores=2)
    assert job.ends(e.OutOfMemory).next_request.memory == gib(grown)


def test_only_the_destination_that_the_job_names_offers_it_anything():
    text = DOUBLE_MEMORY + "\ndestinations = { a.max.memory = '5G', b = {} }"
    assert governed(text, memory="4G", destination="a").ends(
        e.OutOfMemory
    ).next_request.memory == gib(5)
