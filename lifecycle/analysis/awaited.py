"""Whether some jobs, and all that they wait for, have come to rest."""

from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter

from lifecycle.core.errors import UnknownJob
from lifecycle.core.job import Job
from lifecycle.core.vocabulary import Phase


class Awaited:
    """*jobs_named* gives the jobs that a name stands for, and *current* a job as it is now."""

    def __init__(
        self,
        names: Sequence[str],
        jobs_named: Callable[[str], Sequence[Job]],
        current: Callable[[str], Job],
    ) -> None:
        self._current = current
        self._jobs = {job.id: job for name in names for job in jobs_named(name)}
        self._named = list(self._jobs)
        self._members: dict[str, list[str]] = {}  # of each name that some job waits for
        unseen = list(self._jobs.values())
        while unseen:
            for name in unseen.pop().awaits:
                if name not in self._members:
                    earlier = _if_any(jobs_named, name)
                    self._members[name] = [job.id for job in earlier]
                    unseen += [job for job in earlier if job.id not in self._jobs]
                    self._jobs |= {job.id: job for job in earlier}
        graph = {("job", id): [("name", it) for it in job.awaits] for id, job in self._jobs.items()}
        graph |= {("name", it): [("job", id) for id in ids] for it, ids in self._members.items()}
        self._in_order = list(TopologicalSorter(graph).static_order())

    @property
    def named(self) -> list[Job]:
        return [self._jobs[id] for id in self._named]

    @property
    def jobs(self) -> list[Job]:
        return list(self._jobs.values())

    def refresh(self) -> list[Job]:
        """Return the jobs that can still move. A failed one is read again: it may be reopened."""
        for id, job in self._jobs.items():
            if job.phase is not Phase.SUCCEEDED:
                self._jobs[id] = self._current(id)
        if all(job.verdict for job in self.named):
            return []
        stuck: set[str] = set()
        never_succeeds: set[str] = set()
        never_ends: set[str] = set()
        for kind, key in self._in_order:
            if kind == "name":
                members = [self._jobs[id] for id in self._members[key]]
                if not members or any(job.id in stuck for job in members):
                    never_ends.add(key)
                if any(job.verdict and job.phase is not Phase.SUCCEEDED for job in members):
                    never_succeeds.add(key)
            elif not (job := self._jobs[key]).verdict and any(
                name in never_ends or (name in never_succeeds and name in job.created.after)
                for name in job.awaits
            ):
                stuck.add(key)
        return [job for job in self._jobs.values() if not job.verdict and job.id not in stuck]


def _if_any(jobs_named: Callable[[str], Sequence[Job]], name: str) -> Sequence[Job]:
    try:
        return jobs_named(name)
    except UnknownJob:  # it has been archived
        return []
