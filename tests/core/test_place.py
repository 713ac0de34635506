import pytest

from lifecycle import Destination, Resources, Rule
from lifecycle import events as e
from lifecycle.core.decide import decide_placement
from lifecycle.core.place import AskMapper, NoAnswer, outages_at
from tests.core.story import DOUBLE_MEMORY, T0, gib, governed

THREE = """
rules = [{ cause = "node_lost", elsewhere = true }, { cause = "aborted" }]
destinations.small = { max = { memory = "4G" } }
destinations.a = { tags = ["big"] }
destinations.b = { tags = ["big"] }
"""
SIZED = """
destinations.small = { max = { memory = "4G" } }
destinations.dynamic = { mapper = "sizer" }
destinations.big = { reserved = true, params = { cpus = "{cores or 1}" } }
destinations.other = { reserved = true, mapper = "second" }
"""
TOO_SMALL = "memory 8 GiB is above its max.memory of 4 GiB"
ABOVE_DECLARED = "memory 17 GiB is above its max.memory of 16 GiB"
DRAINED = "it is unavailable (drained), and takes the job once it is back"


def test_the_first_that_fits_and_is_up_is_taken_and_the_rest_are_explained():
    [mapped] = governed(THREE, memory="8G").maps(unavailable={"a": "drained"}).new
    assert (mapped.attempt, mapped.destination.id) == (1, "b")
    assert (mapped.mapper, mapped.by_host) == (None, False)
    assert mapped.passed_over == {"small": TOO_SMALL, "a": DRAINED}
    assert outages_at(mapped) == {"a": "drained"}


def test_a_tag_narrows_the_choice():
    assert governed(THREE, memory="1G", destination="big").maps().destination.id == "a"


def test_a_job_is_blocked_by_what_can_change_and_says_so_once():
    down = {"a": "drained", "b": "drained"}
    job = governed(THREE, memory="8G").maps(unavailable=down)
    assert job.phase == "blocked"
    assert job.reason == f"no destination can take the job now: small: {TOO_SMALL}; a, b: {DRAINED}"
    assert job.maps(unavailable=down).new == ()
    assert job.maps(unavailable=down | {"b": "full"}).new != ()
    assert (job.maps().phase, job.reason) == ("mapped", None)


def test_elsewhere_shuns_the_destination_once():
    job = governed(THREE, memory="8G").ends(e.Aborted, cause="node_lost").maps()
    assert job.destination.id == "b"
    assert job.new[0].passed_over["a"] == "the last attempt failed there"
    assert job.hears(e.Aborted).maps().destination.id == "a"


def test_elsewhere_stays_if_there_is_no_other():
    job = governed(THREE, memory="8G").ends(e.Aborted, cause="node_lost")
    [mapped] = job.maps(unavailable={"b": "drained"}).new
    assert mapped.destination.id == "a"
    assert mapped.passed_over == {"small": TOO_SMALL, "b": DRAINED}


def test_a_lowered_attempt_limit_ends_a_job_that_was_granted_a_retry():
    job = governed(THREE).ends(e.Aborted)
    job.hears(e.PolicyChanged, policy=governed("limits.attempts = 1").policy).maps()
    assert (job.phase, job.reason) == ("failed", "the job has reached limits.attempts (1)")


def test_an_attempt_records_what_it_was_given_and_not_what_the_destination_would_take():
    text = """
    defaults = { params = { a = "{tool}", b = "job", n = 3 }, env = { A = "{gpus}", B = "job" } }
    [destinations.d]
    params.b = "{destination} {attempt} {retry} {cores}"
    env.B = "{memory_mib} {walltime_minutes}"
    resources.cores = 8
    min.memory = "1G"
    max.memory = "9G"
    tags = "t"
    reserved = true
    """
    job = governed(text, memory="2G", walltime="61s", cores=1, gpus=2, requires="t").maps()
    assert job.destination == Destination(
        id="d",
        resources={"memory": "2G", "walltime": "61s", "cores": 8, "gpus": 2},
        params={"a": "bwa", "b": "d 1 0 8", "n": 3},
        env={"A": "2", "B": "2048 2"},
    )


@pytest.mark.parametrize("table", ["params", "env"])
def test_a_template_with_no_value_fails_the_job_by_its_key(table):
    job = governed(**{table: {"N": "{cores}"}}).maps()
    assert (
        job.reason
        == f'on destination "local", {table}.N: "{{cores}}" has no value: cores is unset.'
    )


def answered(answer, text=SIZED, unavailable=(), **more):
    job = governed(text, memory="8G")
    return job.maps(answers={"sizer": answer, **more}, unavailable=dict(unavailable))


def test_a_mapper_is_asked_only_when_its_destination_is_reached():
    assert decide_placement(governed(SIZED, memory="8G").job, T0) == AskMapper("sizer")
    assert governed(SIZED, memory="4G").maps().destination.id == "small"


def test_a_mapper_with_no_answer_blocks_the_job():
    reasons = {"small": TOO_SMALL, "dynamic": "it raised"}
    assert answered(NoAnswer("it raised")).new == (e.Blocked(reasons=reasons),)


def test_a_mapper_may_name_a_destination_even_a_reserved_one():
    [mapped] = answered("big").new
    assert (mapped.destination.id, mapped.mapper) == ("big", "sizer")
    assert mapped.destination.params == {"cpus": "1"}
    assert answered("other", second="big").new[0].mapper == "second"
    assert answered("big", unavailable={"big": "drained"}).phase == "blocked"


def test_mappers_that_name_each_other_fail_the_job():
    job = answered("other", second="dynamic")
    assert job.reason == "mappers send the job in a circle: sizer, second, sizer"


def test_the_mapper_that_named_no_destination_is_blamed():
    assert answered("other", second="bigg").reason == (
        'by the answer of mapper "second", "bigg" is neither a destination nor a tag. '
        'Did you mean "big"?'
    )


DECLARED = """
[destinations.d]
runner = "slurm"
preemptible = true
resources = { cores = 2, gpus = 1 }
max.memory = "16G"
params = { a = "declared", b = "{cores}" }
env = { A = "declared", B = "{cores}" }
rules = [{ cause = "oom" }, { cause = "aborted" }]
"""
LAID_OVER = {
    "id": "d",
    "resources": {"cores": 4},
    "params": {"a": '{"json": 1}'},
    "env": {"A": "{gpus}"},
    "rules": [Rule(cause="aborted")],
}


def laid_over(env):
    return Destination(
        id="d",
        runner="slurm",
        preemptible=True,
        resources={"memory": "8G", "cores": 4, "gpus": 1},
        params={"a": '{"json": 1}', "b": "4"},
        env=env,
        rules=[Rule(cause="aborted"), Rule(cause="oom")],
    )


def test_a_mappers_answer_is_laid_over_the_declared_destination():
    text = "destinations.small.max.memory = '4G'" + DECLARED + "mapper = 'sizer'"
    [mapped] = answered(Destination(**LAID_OVER, mapper="again"), text).new
    assert mapped.destination == laid_over({"A": "1", "B": "4"})
    assert (mapped.mapper, mapped.passed_over) == ("sizer", {"small": TOO_SMALL})


@pytest.mark.parametrize("more", ["", "mapper = 'sizer'"])
def test_so_is_a_hosts_choice_whose_own_text_is_no_template(more):
    job = governed(DECLARED + more, memory="8G").maps(choice=Destination(**LAID_OVER))
    destination = laid_over({"A": "{gpus}", "B": "4"})
    assert job.new == (e.Mapped(attempt=1, destination=destination, by_host=True),)


def test_a_host_may_choose_what_the_policy_has_never_heard_of():
    job = governed(DECLARED, memory="1T").maps(choice=Destination(id="x", mapper="m"))
    assert job.destination == Destination(id="x", resources={"memory": "1T"})


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        ({"resources": {"cores": 9}}, "cores 9 is above limits.cores of 8"),
        ({"resources": {"memory": "17G"}}, ABOVE_DECLARED),
        ({"max": {"memory": "4G"}}, TOO_SMALL),
        ({"max": {"memory": "1T"}, "resources": {"memory": "17G"}}, ABOVE_DECLARED),
        ({"resources": {"cores": 0}}, "cores is zero"),
        (
            {"preemptible": True},
            'it is preemptible, and the job has preemptible = "never" (make that "either")',
        ),
    ],
)
def test_an_outside_answer_is_held_to_the_policy(answer, why):
    text = """
    limits.cores = 8
    defaults.preemptible = "never"
    destinations.d = { mapper = "sizer", max = { memory = "16G" } }
    """
    answer = Destination(id="d", **answer)
    assert answered(answer, text).reason == f'mapper "sizer" chose "d", but {why}'
    assert (
        governed(text, memory="8G").maps(choice=answer).reason == f'the host chose "d", but {why}'
    )


def test_an_outside_answer_that_is_down_blocks_the_job():
    down, blocked = {"x": "drained"}, (e.Blocked(reasons={"x": DRAINED}),)
    assert answered(Destination(id="x"), unavailable=down).new == blocked
    assert governed().maps(choice=Destination(id="x"), unavailable=down).new == blocked


def test_an_outside_answer_must_give_more_of_what_a_rule_grew():
    def then(memory):
        job = governed(DOUBLE_MEMORY, memory="4G").ends(e.OutOfMemory)
        return job.maps(choice=Destination(id="x", resources={"memory": memory}))

    futile = 'the host chose "x", but memory {} GiB is no more than the 4 GiB that failed'
    assert (then("4G").reason, then("3G").reason) == (futile.format(4), futile.format(3))
    assert then("5G").last.resources == Resources(memory=gib(5))


def test_a_retry_that_does_not_say_elsewhere_stays():
    assert governed(THREE, memory="8G").ends(e.Aborted).maps().destination.id == "a"


def test_the_only_mapper_asked_is_blamed_for_a_name_that_cannot_fit():
    assert answered("small").reason == (
        f'by the answer of mapper "sizer", no destination can take the job: small: {TOO_SMALL}'
    )


def test_a_hosts_environment_may_hold_any_braces():
    job = governed().maps(choice=Destination(id="x", env={"A": "{"}))
    assert job.destination.env == {"A": "{"}
