"""A runner and a clock for scenarios, which use nothing but the public API."""

import itertools
import tomllib
from datetime import UTC, datetime, timedelta

from lifecycle import Journal, Policy, Size, actions, events
from lifecycle.testing import check_invariants


def policy(text=""):
    return Policy(**tomllib.loads(text))


def gib(count):
    return Size.parse(f"{count}GiB")


class Site:
    def __init__(self, path, *, restarts):
        self.path, self.restarts = path, restarts
        self.now = datetime(2026, 1, 1, tzinfo=UTC)
        self.mappers = {}
        self.unavailable = {}
        self.jobs = []
        self._journal = None
        self.external_ids = map(str, itertools.count(9001))

    @property
    def journal(self):
        if self.restarts or self._journal is None:
            self.restart()
        return self._journal

    def restart(self):
        if self._journal:
            self._journal.close()
        self._journal = Journal.open(self.path, clock=lambda: self.now, mappers=dict(self.mappers))

    def register(self, **mappers):
        self.mappers = mappers
        self.restart()

    def wait(self, **duration):
        self.now += timedelta(**duration)

    def job(self, rules=None, **details):
        job = SiteJob(self, f"job-{len(self.jobs) + 1}")
        self.journal.create(job.id, rules or policy(), **details)
        self.jobs.append(job)
        return job

    def running_job(self, rules=None, **details):
        return self.job(rules, **details).runs()

    def check_and_close(self):
        try:
            for job in self.jobs:
                check_invariants(job.history)
        finally:
            self.journal.close()


class SiteJob:
    """Reads like a Job, afresh each time, and has the verbs of what befalls one."""

    def __init__(self, site, id):
        self.site, self.id = site, id

    def __getattr__(self, name):
        return getattr(self.site.journal.get(self.id), name)

    @property
    def history(self):
        return self.site.journal.history(self.id)

    @property
    def tags(self):
        return [entry.event.tag for entry in self.history]

    @property
    def number(self):
        return len(self.attempts)

    def given(self, resource):
        return [getattr(attempt.resources, resource) for attempt in self.attempts]

    @property
    def route(self):
        return [attempt.destination.id for attempt in self.attempts]

    def now_due(self, kind=actions.Action):
        return [action for action in self.due(self.site.now) if isinstance(action, kind)]

    def reports(self, kind, **fields):
        if hasattr(kind, "identity"):
            fields.setdefault("attempt", self.number)
        self.site.journal.record(self.id, kind(**fields))
        return self

    def sleeps(self):
        """Let time pass until the job's next wait ends, and return how long that was."""
        before = self.site.now
        self.site.now = max(before, self.wake_at or before)
        return self.site.now - before

    def is_mapped(self, **options):
        self.site.journal.map(self.id, unavailable=self.site.unavailable, **options)
        return self

    def runs(self, node="n1"):
        if self.phase != "mapped":
            self.sleeps()
            self.is_mapped()
        token = self.site.journal.begin_submit(self.id)
        self.reports(events.Submitted, external_id=next(self.site.external_ids), token=token)
        return self.reports(events.Started, nodes=[node])

    def always(self, kind, **fields):
        """End every attempt in this way, and return the delay before each retry."""
        delays = []
        while self.phase in ("new", "backoff", "running"):
            if self.phase != "running":
                delays += [self.sleeps().total_seconds()] if self.attempts else []
                if self.is_mapped().phase != "mapped":
                    break
                self.runs()
            self.reports(kind, **fields)
        return delays

    def exits(self, status, **evidence):
        return self.reports(events.Exited, exit_code=status, **evidence)

    def runs_out_of_memory(self):
        return self.reports(events.OutOfMemory)

    def is_aborted(self, cause="aborted"):
        return self.reports(events.Aborted, cause=cause)

    def cannot_find(self, file):
        return self.cannot_stage(file, "missing")

    def cannot_stage(self, file, reason):
        [due] = [action for action in self.now_due(actions.Stage) if action.file == file]
        tried = {"file": file, "direction": due.direction, "try_number": due.try_number}
        return self.reports(events.StageFailed, reason=reason, **tried)

    def stages(self, file, direction="out"):
        return self.reports(events.Staged, file=file, direction=direction)

    @property
    def owed(self):
        return [(debt.attempt, debt.node, debt.resource) for debt in self.cleanup_owed]
