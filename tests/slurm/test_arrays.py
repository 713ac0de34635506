"""The first attempts of an array, which go to Slurm together."""

import pytest
from attrs import evolve

from lifecycle import SlurmRunner, actions, events
from lifecycle.recorder import creation
from lifecycle.runners.batch.commands import CommandError
from lifecycle.runners.batch.wrapper import NOT_STARTED
from tests.slurm.site import POLICY

FAILED = "sbatch: error: Batch job submission failed: "
SHOW = "echo $SLURM_ARRAY_{JOB_ID,TASK_{ID,COUNT,MIN,MAX,STEP}} $LIFECYCLE_JOB $SAMPLE"


@pytest.fixture(autouse=True)
def one_moment(site, monkeypatch):
    """An array's jobs are created at once."""
    now = site.journal.now()
    monkeypatch.setattr(site.journal.recorder, "now", lambda: now)
    site.slurm.answers("scontrol-config", "MaxArraySize            = 1001")


def begin(site, indices, **details):
    details = {"command": ["bash", "-c", SHOW], "directory": str(site.home), **details}
    for index in indices:
        created = creation(policy=POLICY, env={"SAMPLE": f"s{index}"}, **details)
        task = evolve(created, array="trim", index=index, array_range="2-6:2")
        site.journal.recorder.create(f"trim_{index}", task)
    return [due_now(site, f"trim_{index}") for index in indices]


def due_now(site, id):
    (action,) = site.journal.map(id).due(site.journal.now())
    token = site.journal.begin_submit(id)
    return site.journal.get(id), action, token


def send(site, submissions):
    answers = dict(site.runner.submit_many(submissions))
    for id, fact in answers.items():
        site.journal.record(id, fact)
    return answers


def run_task(site, index):
    return site.slurm.run_job(100 + index, SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID=str(index))


def as_listed(site):
    return f"trim|{(site.slurm.directory / 'command').read_text()}"


def poll(site, *ids):
    """Ask as another handler would, which knows only what is in the logs and the files."""
    watched = [(job := site.journal.get(id), job.due(site.journal.now())[0]) for id in ids]
    return dict(SlurmRunner(site.home / "work").poll(watched))


def test_tasks_go_in_one_call_and_each_runs_once(site):
    answers = send(site, begin(site, [2, 4, 6]))
    assert [fact.external_id for fact in answers.values()] == ["7_2", "7_4", "7_6"]
    assert site.slurm.take_calls().count("sbatch") == 1
    assert "--array=2,4,6" in site.slurm.arguments("sbatch")
    assert run_task(site, 4) == (0, "7 4 3 2 6 2 trim_4 s4\n")
    assert run_task(site, 4) == (NOT_STARTED, "")
    assert run_task(site, 2) == (0, "7 2 3 2 6 2 trim_2 s2\n")


def test_a_task_that_goes_alone_sees_the_same_array(site):
    *together, alone = begin(site, [2, 4, 6], params={"output": "%A_%3a.log"})
    send(site, together)
    run_task(site, 2)
    site.slurm.answers("sbatch", "9")
    assert site.runner.submit(*alone).external_id == "9"
    site.slurm.run_job(9)
    assert {path.name: path.read_text() for path in site.home.glob("*.log")} == {
        "7_002.log": "7 2 3 2 6 2 trim_2 s2\n",
        "7_006.log": "7 6 3 2 6 2 trim_6 s6\n",
    }


def test_indices_above_slurms_limit_go_in_another_array(site):
    answers = send(site, begin(site, [999, 1000, 1001, 1002, 1003]))
    assert site.slurm.take_calls().count("sbatch") == 2
    assert "--array=0-2" in site.slurm.arguments("sbatch")
    assert answers["trim_1002"].external_id == "7_1"
    assert run_task(site, 1)[1].split()[1] == "1002"


def test_what_asks_for_more_goes_apart(site):
    send(site, [*begin(site, [2, 4], memory="1GiB"), *begin(site, [6], memory="2GiB")])
    assert site.slurm.take_calls().count("sbatch") == 2
    assert "--mem=2048M" in site.slurm.arguments("sbatch")


def test_a_site_that_takes_no_arrays_gets_single_jobs(site):
    check = f'[[ "$*" != *--array=* ]] || {{ echo "{FAILED}Access denied" >&2; exit 1; }}'
    (site.slurm.directory / "sbatch.check").write_text(check)
    assert [fact.external_id for fact in send(site, begin(site, range(4))).values()] == 4 * ["7"]


def test_a_submit_limit_takes_what_fits_and_the_rest_waits(site):
    words = f"QOSMaxSubmitJobPerUserLimit\n{FAILED}Job violates accounting/QOS policy"
    check = f'[[ "$*" =~ --array=(0-3|4-5)\\  ]] || {{ echo "{words}" >&2; exit 1; }}'
    (site.slurm.directory / "sbatch.check").write_text(check)
    answers = send(site, begin(site, range(16)))
    assert [fact.tag for fact in answers.values()] == 6 * ["submitted"] + 10 * ["not_submitted"]
    assert site.slurm.take_calls().count("sbatch") == 7


def test_tasks_in_doubt_are_found_by_one_listing_or_can_never_run(site):
    site.slurm.fails("sbatch", f"{FAILED}Socket timed out on send/recv operation")
    submissions = begin(site, [2, 4, 6])
    with pytest.raises(CommandError):
        send(site, submissions)
    lines = (site.queued("PENDING", id=id, name=as_listed(site)) for id in ("7_2", "7_4"))
    site.slurm.answers("squeue", *lines)
    site.slurm.take_calls()
    runner = SlurmRunner(site.home / "work")
    finds = [(job, actions.Find(attempt=1, token=token)) for job, _, token in submissions]
    assert [runner.find(*find).external_id for find in finds[:2]] == ["7_2", "7_4"]
    assert site.slurm.take_calls() == ["squeue"]
    assert isinstance(runner.find(*finds[2]), events.NotSubmitted)
    assert run_task(site, 6) == (NOT_STARTED, "")


def test_each_task_has_its_own_ending(site):
    send(site, submissions := begin(site, [2, 4, 6, 8]))
    run_task(site, 2)
    files = site.runner.files(submissions[0][0], 1)
    files.stderr.write_text("error: Detected 1 oom-kill event(s) in StepId=102.0.")
    name = as_listed(site)
    site.slurm.answers("squeue", site.queued("RUNNING", id="7_4", name=name))
    rows = [("COMPLETED", "7_2"), ("RUNNING", "7_4"), ("CANCELLED by 9", "7_[6-8:2]")]
    site.slurm.answers("sacct", *(site.accounted(state, id=id, name=name) for state, id in rows))
    facts = poll(site, "trim_2", "trim_4", "trim_6", "trim_8")
    assert {id: (fact.tag, fact.external_id) for id, fact in facts.items()} == {
        "trim_2": ("oom", "7_2"),
        "trim_4": ("started", "7_4"),
        "trim_6": ("stopped", "7_6"),
        "trim_8": ("stopped", "7_8"),
    }


def test_anothers_array_with_the_same_id_is_not_ours(site):
    send(site, begin(site, [2, 4]))
    site.slurm.answers("squeue", site.queued("RUNNING", id="7_2", name="trim|/w/lc-other.sh"))
    assert poll(site, "trim_2") == {}


def test_the_last_release_removes_the_links(site):
    send(site, submissions := begin(site, [2, 4]))
    for left, (job, _, _) in zip([1, 0], submissions, strict=True):
        (scratch,) = site.runner.acquires(job, 1)
        release = actions.Release(attempt=1, resource=scratch.resource, node="", try_number=1)
        assert site.runner.release(job, release)
        assert len(list(site.home.glob("work/arrays/*"))) == left
