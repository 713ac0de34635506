"""Every row of OpenPBS's order of hooks, for the primary n1 and the sisters n2 and n3."""

import time
from typing import NamedTuple

import pytest

from lifecycle.hooks.node import Node
from tests.pbs.complex import DELETE, RAISE, REJECT, RERUN
from tests.pbs.site import NODES

STARTED = "begin prologue launch"
PRIMARY = f"{STARTED} epilogue end"
SISTER = f"{STARTED} preterm epilogue end"
ABORTED = "abort epilogue end"


def runs(then, *arguments, **options):
    def play(pbs, job):
        pbs.start(job)
        getattr(pbs, then)(job, *arguments, **options)

    return play


def starts(**faults):
    return lambda pbs, job: pbs.start(job, **faults)


def answered(node, event, answer):
    def play(pbs, job):
        pbs.other_hooks[node, event] = answer
        pbs.start(job)

    return play


class Row(NamedTuple):
    play: object
    hooks: tuple[str, str, str]
    status: int | None
    says: str
    unseen: str = ""  # the node whose last hook was neither abort nor end


ROWS = {
    "normal": Row(runs("finish"), (PRIMARY, SISTER, SISTER), 0, "succeeded on its first attempt"),
    "the tool fails": Row(
        runs("finish", 3), (PRIMARY, SISTER, SISTER), 3, "failed: the tool exited with status 3"
    ),
    "qdel": Row(runs("qdel"), (SISTER, SISTER, SISTER), 271, "cancelled: deleted by qdel"),
    "qrerun": Row(runs("qrerun"), (PRIMARY, SISTER, SISTER), -11, "by qrerun or by preemption"),
    "begin rejects on the primary": Row(
        answered("n1", "begin", REJECT), ("begin", "", ""), None, "before it had started", "n1"
    ),
    "begin rejects on a sister": Row(
        answered("n2", "begin", REJECT),
        (f"begin {ABORTED}", "begin", "begin abort"),
        -3,
        "PBS requeues a job after Exit_status -3",
        "n2",
    ),
    "begin deletes on a sister": Row(
        answered("n2", "begin", DELETE),
        (f"begin {ABORTED}", "begin", "begin abort"),
        -17,
        "a begin hook on a sister deleted it",
        "n2",
    ),
    "a sister cannot be reached": Row(
        starts(unreachable=["n3"]),
        (f"begin {ABORTED}", "begin abort", ""),
        -30,
        "a sister node did not join",
    ),
    "a sister's own set-up fails": Row(
        starts(broken=["n3"]),
        (f"begin {ABORTED}", "begin abort", "begin abort"),
        -3,
        "the start failed",
    ),
    **{
        f"prologue {what} on the primary": Row(
            answered("n1", "prologue", answer),
            (f"begin prologue {ABORTED}", "begin abort", "begin abort"),
            status,
            says,
        )
        for what, answer, status, says in [
            ("rejects", REJECT, -16, "a hook rejected it, to be rerun"),
            ("raises", RAISE, -22, "a hook raised or timed out"),
            ("deletes", DELETE, -17, "a prologue hook deleted it"),
        ]
    },
    "prologue deletes on a sister": Row(
        answered("n2", "prologue", DELETE),
        (f"begin prologue {ABORTED}", "begin prologue abort", "begin abort"),
        -17,
        "a prologue hook deleted it",
    ),
    **{
        f"launch {what} on the primary": Row(
            answered("n1", "launch", answer),
            (f"{STARTED} {ABORTED}", "begin prologue abort", "begin prologue abort"),
            status,
            says,
        )
        for what, answer, status, says in [
            ("rejects", REJECT, -17, "PBS deleted it, since a launch hook rejected it"),
            ("reruns", RERUN, -16, "a hook rejected it, to be rerun"),
        ]
    },
    "a sister is lost": Row(
        runs("lose", "n3"), (PRIMARY, SISTER, STARTED), -14, "a sister node was lost", "n3"
    ),
    "the primary is lost": Row(
        runs("lose", "n1"),
        (STARTED, f"{STARTED} end", f"{STARTED} end"),
        -20,
        "the server discarded it from n2",
        "n1",
    ),
    "the MoM restarts": Row(
        runs("restart_mom"), (PRIMARY, f"{STARTED} end", f"{STARTED} end"), -4, "node was lost"
    ),
    "the end report is rejected": Row(
        runs("finish", end=False), (f"{STARTED} epilogue", SISTER, SISTER), 0, "succeeded", "n1"
    ),
}


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_all_is_cleaned_up_once_and_the_fate_is_told(site, job, row):
    row.play(site.pbs, job)
    assert tuple(" ".join(site.pbs.fired[node]) for node in NODES) == row.hooks
    assert job.status == row.status

    assert {node for node, _ in site.held()} == ({row.unseen} - {""})
    assert set(site.job().ledger.open) == set(site.held())

    site.pbs.periodic(*NODES)
    assert site.held() == {}
    for node, hooks in zip(NODES, row.hooks, strict=True):
        pairs = {"begin": "scratch", "prologue": "licence", "launch": "socket"}
        names = [pairs[event] for event in hooks.split() if event in pairs]
        assert site.ran(node) == [f"+{name}" for name in names] + [f"-{n}" for n in names[::-1]]
    assert site.spooled() == []
    assert not any(site.pbs.log.values())

    assert row.says in site.headline()
    assert ("was requeued" in site.headline()) == (job.state == "queued")
    assert site.job().settled == (job.state == "over")


@pytest.mark.parametrize("name", ["qrerun", "a sister is lost", "the primary is lost"])
def test_a_job_that_is_not_rerunnable_is_deleted_instead(site, job, name):
    job.rerunnable = False
    ROWS[name].play(site.pbs, job)
    assert job.state == "over"
    assert site.job().phase == "failed"
    assert "since it is not rerunnable" in site.headline()


@pytest.mark.parametrize(
    ("event", "node"),
    [("begin", "n1"), ("begin", "n2"), ("prologue", "n1"), ("prologue", "n2"), ("launch", "n1")],
)
@pytest.mark.parametrize("then", ["requeue", "delete"])
def test_a_set_up_that_fails_half_way_is_undone_at_once(site, job, event, node, then):
    failing = f'{site.set_up("gpu")}; [ "$LIFECYCLE_NODE" != {node} ] || (echo no driver; exit 4)'
    site.declare(scratch={}, gpu={"at": event, "set_up": failing, "on_failure": then})
    site.pbs.start(job)
    assert job.state == {"requeue": "queued", "delete": "over"}[then]
    assert site.held() == {}
    assert site.ran(node) == ["+scratch", "+gpu", "-gpu", "-scratch"]
    assert site.job().phase == {"requeue": "backoff", "delete": "failed"}[then]
    assert f"the set-up of gpu failed on {node}: no driver (exit status 4)" in site.headline()


def test_the_epilogue_may_ask_for_a_rerun(site, job):
    site.declare({"rerun_if": '[ "$LIFECYCLE_EXIT_STATUS" = 85 ]; echo checkpoint'}, scratch={})
    site.pbs.start(job)
    site.pbs.finish(job, 85)
    assert job.state == "queued"
    assert site.headline() == (
        "Job 7.server was requeued after attempt 1, since the tool exited with status 85 "
        "(the epilogue asked for a rerun: checkpoint)."
    )
    site.pbs.start(job)
    site.pbs.finish(job, 0)
    assert (job.state, site.job().phase) == ("over", "succeeded")


@pytest.mark.parametrize("server", ["says no", "is away"])
def test_no_job_is_rerun_unless_the_server_says_that_it_may_be(site, job, server):
    site.declare({"rerun_if": "true"})
    job.rerunnable, site.pbs.reachable = False, server == "says no"
    site.pbs.start(job)
    site.pbs.finish(job, 85)
    assert (job.state, site.job().phase) == ("over", "failed")
    assert ("rerun_if is not used" in str(site.pbs.log["n1"])) == (server == "is away")


def test_a_server_that_hangs_holds_up_no_job(site, job):
    site.pbs.set_alarm(11)
    described = {"id": job.id, "primary": True, "attributes": {}}
    given = {"node": "n1", "event": "execjob_begin", "job": described}
    assert "rejected" not in site.pbs.run_hook(given | {"server": {}, "server_delay": 600})


@pytest.mark.parametrize("alarm", [None, 10, 120])
def test_the_commands_get_three_quarters_of_the_alarm(site, job, monkeypatch, alarm):
    site.declare(scratch={})
    site.pbs.set_alarm(alarm) if alarm else (site.root / "pbs/mom_priv/hooks/lifecycle.HK").unlink()
    monkeypatch.setattr(time, "monotonic", lambda: 1e12)
    deadlines = []
    monkeypatch.setattr(Node, "set_up", lambda node, *_: deadlines.append(node.deadline - 1e12))
    site.pbs.fire("n2", "begin", job)
    assert deadlines == [(alarm or 30) * 0.75]


DISCARDS = {
    "the epilogue first": [("epilogue", 265), ("end", 0)],
    "the end first": [("end", 0), ("epilogue", 265)],
    "both killed": [("epilogue", 265), ("end", 265)],
    "a MoM that is back with -p": [("epilogue", 0), ("end", 0)],
}


@pytest.mark.parametrize("hooks", DISCARDS.values(), ids=DISCARDS)
@pytest.mark.parametrize(
    ("then", "rerunnable", "outcome", "phase"),
    [
        ("queued", True, "node_lost", "backoff"),
        ("over", True, "cancelled", "cancelled"),
        ("over", False, "node_lost", "failed"),
    ],
)
def test_a_job_that_the_server_discarded(site, job, hooks, then, rerunnable, outcome, phase):
    site.declare({"rerun_if": f"touch {site.root}/asked"})
    job.nodes, job.rerunnable = ("n1",), rerunnable
    site.pbs.start(job)
    site.pbs.discard(job, then, hooks)
    [attempt] = site.job().attempts
    assert (attempt.outcome, attempt.ending.inferred, site.job().phase) == (outcome, True, phase)
    assert not (site.root / "asked").exists()


@pytest.mark.parametrize("hooks", [[("end", 0)], [("epilogue", 0), ("end", 0)]])
def test_a_restarted_moms_0_is_no_success_unless_the_server_agrees(site, job, hooks):
    job.nodes = ("n1",)
    site.pbs.start(job)
    site.pbs.start_up("n1")
    site.pbs.reachable = False
    site.pbs.discard(job, "queued", hooks)
    site.pbs.periodic("n1")
    assert (site.job().attempts[0].outcome, site.held()) == ("unknown", {})


@pytest.mark.parametrize(("order", "outcome"), [("n2 n1", "oom"), ("n1 n2", "unknown")])
def test_a_sister_over_its_memory_is_no_error_of_the_tool(site, job, order, outcome):
    site.pbs.start(job)
    for node in order.split():
        for event in ("epilogue", "end"):
            site.pbs.fire(node, event, job, {"n1": 271, "n2": -27}[node])
    assert (site.job().phase, site.job().attempts[0].outcome) == ("failed", outcome)


def test_a_job_that_pbs_holds_after_21_runs_says_so_and_goes_on_when_released(site, job, cli):
    site.declare(scratch={"set_up": "false"})
    job.run_version = 20
    site.pbs.start(job)
    assert "Release it with qrls -h s" in " ".join(
        cli("status", "--store", site.store).stdout.split()
    )
    site.declare()
    site.pbs.start(job)
    site.pbs.finish(job)
    assert [(it.number, it.outcome) for it in site.job().attempts] == [
        *((21, "aborted"), (22, "succeeded"))
    ]


def test_a_deleted_job_is_not_rerun(site, job):
    site.declare({"rerun_if": "true"})
    site.pbs.start(job)
    site.pbs.qdel(job)
    assert (job.state, site.job().phase) == ("over", "cancelled")


def test_another_hooks_rerun_shows_when_the_job_runs_again(site, job):
    site.pbs.other_hooks["n1", "epilogue"] = RERUN
    site.pbs.start(job)
    site.pbs.finish(job)
    site.pbs.start(job)
    assert site.job().phase == "running"
    assert "an epilogue hook" in site.job().attempts[0].retry.steps[0]


@pytest.mark.parametrize(
    ("status", "outcome"), [(-27, "oom"), (-29, "walltime"), (265, "oom"), (-1, "aborted")]
)
def test_the_ending_has_its_cause_and_evidence(site, job, status, outcome):
    job.nodes = ("n1",)
    site.pbs.start(job)
    job.attributes["resources_used"] = {"mem": "5gb", "walltime": "00:10:00", "cput": "01:00:00"}
    site.pbs.finish(job, status)
    [attempt] = site.job().attempts
    assert (site.job().phase, attempt.outcome, attempt.nodes) == ("failed", outcome, ("n1",))
    assert (str(attempt.resources.memory), str(attempt.ending.peak_memory)) == ("6 GiB", "5 GiB")
    assert (site.job().tool, site.job().created.labels) == ("wrf", {"user": "alice"})
