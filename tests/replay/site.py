"""A store with one job of each kind that a postmortem has to explain.

``python -m tests.replay.site FILE`` writes it, to look at or to take pictures of.
"""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from lifecycle import Destination, Journal, Policy, events, load_policy
from lifecycle.store import open_store

START = datetime(2026, 1, 12, 22, 0, tzinfo=UTC)
EXAMPLE = Path(__file__).parents[2] / "examples" / "policy.toml"
SECRET = "hunter2-correct-horse"
HOSTILE = "=cmd()<script>alert(1)</script>\x1b[2J\x1b]0;x\x07[bold]\u202e"


class Site:
    def __init__(self, url="memory:"):
        self.now = START
        self.store = open_store(url)
        self.policy = load_policy(EXAMPLE)
        self.mappers = {}
        self.restart("head:4101")
        self._external_id = 9000

    def restart(self, writer):
        clock = lambda: self.now  # noqa: E731
        self.journal = Journal(self.store, writer=writer, clock=clock, mappers=self.mappers)

    def wait(self, **span):
        self.now += timedelta(**span)

    def create(self, job, policy=None, **details):
        self.now = START
        return self.journal.create(job, policy or self.policy, **details)

    def queue(self, job):
        self.now = max(self.now, self.journal.get(job).wake_at or self.now)
        number = len(self.journal.map(job).attempts)
        token = self.journal.begin_submit(job)
        self._external_id += 1
        submitted = events.Submitted(
            attempt=number, external_id=str(self._external_id), token=token
        )
        self.journal.record(job, submitted)
        return number

    def start(self, job, node="n1", queued=60):
        number = self.queue(job)
        self.wait(seconds=queued)
        self.journal.record(job, events.Started(attempt=number, nodes=[node]))
        return number

    def attempt(self, job, ending, node="n1", queued=60, ran=360, **evidence):
        number = self.start(job, node, queued)
        self.wait(seconds=ran)
        return self.journal.record(job, ending(attempt=number, **evidence))


def escalating(site, job="align"):
    """Out of memory twice, with a restart and a late fact on the way."""
    command = ["./align.sh", "sample 7.fq"]
    site.create(job, tool="bwa", cores=4, command=command, directory="/data/run7")
    site.attempt(
        job,
        events.OutOfMemory,
        ran=150,
        peak_memory="6GiB",
        signal=9,
        stderr="[bwa] reading the index\n[bwa] 1,200,000 reads\n",
        stderr_path="/scratch/align/1/stderr",
    )
    site.start(job, "n2", queued=100)
    site.journal.record(job, events.Exited(attempt=1, exit_code=137))
    site.restart("head:4377")
    site.wait(seconds=290)
    stderr = "java.lang.OutOfMemoryError: Java heap space"
    site.journal.record(
        job, events.Exited(attempt=2, exit_code=1, stderr=stderr, peak_memory="11.2GiB")
    )
    site.attempt(job, events.Exited, "n2", 170, 480, exit_code=0, peak_memory="15.3GiB")


def compounding(site, job="petabytes"):
    """Case 2: a mapper multiplies the last memory by a factor that itself doubles."""

    def mapper(job):
        memory = job.destination.resources.memory * 2 ** len(job.attempts) if job.attempts else None
        return Destination(id="slurm", resources={"memory": memory})

    site.mappers["tpv"] = mapper
    policy = Policy(
        destinations={"dynamic": {"mapper": "tpv"}},
        limits={"memory": "1TiB"},
        rules=[{"cause": "oom", "retries": 6}],
    )
    site.create(job, policy, tool="hifiasm", memory="6GiB")
    for _ in range(4):
        site.attempt(job, events.OutOfMemory)
    site.journal.map(job)


def exhausted(site, job="spot"):
    site.create(job, tool="bwa", cores=2)
    for _ in range(4):
        site.attempt(job, events.Aborted, "n3", cause="preempted")


def broken(site, job="fold"):
    command = ["fold", "--token", SECRET, f"--db=postgresql://app:{SECRET}@db/x"]
    site.create(job, tool="alphafold", env={"API_KEY": SECRET}, command=command)
    site.attempt(job, events.Exited, exit_code=2, stderr=f"login with {SECRET} failed")


def blocked(site, job="idle"):
    site.create(job, tool="cactus", preemptible="never")
    site.journal.map(job, unavailable={"long": "no node is up"})


def requeued(site, job="7.pbs"):
    """Case 5: a sister node fails to join, and no end hook runs on the other."""
    site.now = START
    site.journal.observe(job, tool="wrf", memory="64GiB", cores=8)
    acquired = [events.Acquired(attempt=1, resource="scratch", node=n) for n in ("n4", "n5")]
    site.journal.record(job, events.Submitted(attempt=1, external_id=job), *acquired)
    site.wait(seconds=30)
    site.journal.record(
        job,
        events.Aborted(attempt=1, message="n6 failed to join"),
        events.RetryScheduled(attempt=1, cause="aborted", steps=("an abort is requeued",)),
        events.Released(attempt=1, resource="scratch", node="n4"),
        events.ReleaseFailed(attempt=1, resource="scratch", node="n5", message="device busy"),
    )


def hostile(site, job=HOSTILE):
    policy = Policy(destinations={HOSTILE: {"params": {HOSTILE: HOSTILE}}})
    site.create(job, policy, tool=HOSTILE, command=[HOSTILE], labels={HOSTILE: HOSTILE})
    site.start(job, HOSTILE)
    site.journal.record(
        job,
        events.Acquired(attempt=1, resource=HOSTILE, node=HOSTILE),
        events.Aborted(attempt=1, message=HOSTILE, stderr=HOSTILE, stderr_path=HOSTILE),
    )


def populate(url, kinds=(escalating, compounding, exhausted, broken, blocked, requeued)):
    site = Site(url)
    for kind in kinds:
        kind(site)
    site.store.close()


if __name__ == "__main__":
    populate(sys.argv[1])
