"""The batch system that Toil's leader talks to.

A retry that the policy grants is reported as LOST, which the leader issues again at no charge.
The leader has one loop, so nothing here sleeps: a job that must wait is held under an id of ours.
"""

import heapq
import logging
import os
import time
from collections import deque
from datetime import timedelta
from itertools import count
from typing import Any

from attrs import define
from toil.batchSystems.abstractBatchSystem import BatchJobExitReason as Reason
from toil.batchSystems.abstractBatchSystem import InsufficientSystemResources, UpdatedBatchJobInfo
from toil.batchSystems.registry import DEFAULT_BATCH_SYSTEM, get_batch_system

from lifecycle.core import events
from lifecycle.core.errors import DamagedLog, InvalidFact, LifecycleError, PolicyError
from lifecycle.core.job import Job
from lifecycle.core.vocabulary import Cause, Phase, Preemptible
from lifecycle.integrations.toil import slurm
from lifecycle.integrations.toil.endings import ending
from lifecycle.integrations.toil.requests import changed_requirements, grows_memory, workflow_policy
from lifecycle.integrations.toil.workflow import Workflow
from lifecycle.runners.attempt_files import attempt_environment

# Toil silences every logger that is not below its own.
log = logging.getLogger("toil.batchSystems.lifecycle")

_FIRST_HELD_ID = 10**9 + 1  # beyond any id of the wrapped system's
_ASK_AGAIN = timedelta(seconds=30)  # about a blocked job
_NO_MEMORY_SENT = (
    "The policy's rules cannot grow memory: with --slurmAllocateMem=False, Slurm is never asked "
    "for any. Drop that option, or have the rules name a partition with larger nodes."
)


@define
class _Issue:
    """One call of issueBatchJob, until the leader has heard how it ended."""

    command: str
    description: Any
    environment: dict[str, str]
    id: int | None = None  # as the leader knows it
    job: Job | None = None  # None if the policy has no say in it
    inner_id: int | None = None  # as the wrapped system knows it


class PolicyBatchSystem:
    def __init__(self, config: Any, **limits: Any) -> None:
        name = config.lifecycle_wraps or DEFAULT_BATCH_SYSTEM
        system = slurm.Slurm if name == "slurm" else get_batch_system(name)
        if config.caching and not system.supportsWorkerCleanup():
            raise LifecycleError(f"{name} does not support shared caching. Set --caching=false.")
        # The leader shows a scheduler's own logs only if isinstance() finds such a system.
        system.register(PolicyBatchSystem)
        self._config = config
        self._inner = system(config=config, **limits)
        try:
            max_memory = getattr(self._inner, "maxMemory", config.maxMemory)
            policy = workflow_policy(config.lifecycle_policy, max_memory)
            if name == "slurm" and not config.slurm_allocate_mem and grows_memory(policy):
                log.warning(_NO_MEMORY_SENT)
            walltime = self._inner.first_walltime if name == "slurm" else None
            self._workflow = Workflow(config, policy, walltime)
        except BaseException:
            self._inner.shutdown()  # or its threads would keep the process alive
            raise
        config.enableUnlimitedPreemptibleRetries = True
        self._journal = self._workflow.journal
        self._issues: dict[int, _Issue] = {}
        self._by_inner_id: dict[int, _Issue] = {}
        self._held: list[tuple[float, int]] = []  # by the monotonic clock
        self._held_ids = count(_FIRST_HELD_ID)
        self._updates: deque[Any] = deque()
        self._last_ended: _Issue | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def issueBatchJob(
        self, command: str, job_desc: Any, job_environment: dict[str, str] | None = None
    ) -> int:
        issue = _Issue(command, job_desc, job_environment or {})
        if job_desc.local and not self._config.run_local_jobs_on_workers:
            self._hand_over(issue, job_desc, issue.environment)  # the leader's own housekeeping
        else:
            self._advance(issue)
        return self._id_of(issue)

    def getUpdatedBatchJob(self, maxWait: float) -> Any | None:
        now = time.monotonic()
        while self._held and self._held[0][0] <= now:
            if issue := self._issues.get(heapq.heappop(self._held)[1]):
                self._advance(issue)
        if not self._updates:
            if self._held:
                maxWait = min(maxWait, max(self._held[0][0] - now, 0))
            update = self._inner.getUpdatedBatchJob(maxWait)
            if update and (issue := self._by_inner_id.pop(update.jobID, None)):
                self._ended(issue, update)
        if not self._updates:
            return None
        update = self._updates.popleft()
        self._last_ended = self._issues.pop(update.jobID, None)
        return update if self._last_ended else None

    def killBatchJobs(self, jobIDs: list[int]) -> None:
        issues = [self._issues.pop(id) for id in jobIDs if id in self._issues]
        self._inner.killBatchJobs([each.inner_id for each in issues if each.inner_id is not None])
        for issue in issues:
            if issue.inner_id is not None:
                self._by_inner_id.pop(issue.inner_id, None)
            if issue.job:
                reason = "Toil killed it: it was missing, or ran past --maxJobDuration"
                self._journal.record(issue.job.id, events.Abandoned(reason=reason))

    def getIssuedBatchJobIDs(self) -> list[int]:
        missing = self._by_inner_id.keys() - self._inner.getIssuedBatchJobIDs()
        return [id for id, issue in self._issues.items() if issue.inner_id not in missing]

    def getRunningBatchJobIDs(self) -> dict[int, float]:
        # Held jobs count, or the leader would take services that wait for them for a deadlock.
        running = {id: 0.0 for _, id in self._held if id in self._issues}
        for inner_id, seconds in self._inner.getRunningBatchJobIDs().items():
            if issue := self._by_inner_id.get(inner_id):
                running[self._id_of(issue)] = seconds
                if issue.job and not (attempt := issue.job.attempts[-1]).started:
                    started = events.Started(attempt=attempt.number)
                    issue.job = self._journal.record(issue.job.id, started)
        return running

    def format_std_out_err_glob(self, toil_job_id: int) -> Any:
        """The leader asks this about the job whose end it has just heard of."""
        if self._last_ended and self._last_ended.id == toil_job_id:
            toil_job_id = self._last_ended.inner_id or toil_job_id
        return self._inner.format_std_out_err_glob(toil_job_id)

    def shutdown(self) -> None:
        try:
            self._inner.shutdown()
        finally:
            self._workflow.close()

    def _id_of(self, issue: _Issue) -> int:
        """Keep the wrapped system's id where there is one, since its logs are named by it."""
        if issue.id is None:
            issue.id = next(self._held_ids) if issue.inner_id is None else issue.inner_id
            self._issues[issue.id] = issue
        return issue.id

    def _hand_over(self, issue: _Issue, description: Any, environment: dict[str, str]) -> None:
        issue.inner_id = inner_id = self._inner.issueBatchJob(
            issue.command, description, environment
        )
        self._by_inner_id[inner_id] = issue

    def _advance(self, issue: _Issue) -> None:
        """Submit the job, hold it or fail it, as its log says."""
        try:
            job = issue.job or self._workflow.issued(issue.description)
            issue.job = job = self._journal.map(job.id)
        except (DamagedLog, InvalidFact, PolicyError) as error:
            self._give_up(issue, UpdatedBatchJobInfo(0, 1, Reason.ERROR), str(error))
            return
        if job.verdict:
            self._conclude(issue, job, UpdatedBatchJobInfo(0, 1, Reason.ERROR))
        elif job.phase in (Phase.BACKOFF, Phase.BLOCKED):
            if job.phase is Phase.BLOCKED:
                log.warning("Job %s is waiting: %s", job.id, job.reason)
            wait = job.wake_at - self._journal.now() if job.wake_at else _ASK_AGAIN
            heapq.heappush(
                self._held, (time.monotonic() + wait.total_seconds(), self._id_of(issue))
            )
        else:
            self._submit(issue, job)

    def _submit(self, issue: _Issue, job: Job) -> None:
        attempt = job.attempts[-1]
        assert attempt.destination
        self._workflow.rewrite(
            issue.description, changed_requirements(issue.description, attempt.destination)
        )
        # A copy, since the leader counts its issued jobs by this flag.
        placed = issue.description.scale("cores", 1)
        placed.preemptible = attempt.destination.preemptible
        try:
            environment = issue.environment | attempt_environment(job, attempt.number, os.environ)
            if isinstance(self._inner, slurm.Slurm):
                environment = slurm.FlaggedEnvironment(environment, attempt.destination.params)
            self._hand_over(issue, placed, environment)
        except (InsufficientSystemResources, PolicyError) as error:
            refusal = events.Aborted(
                attempt=attempt.number, cause=Cause.REJECTED, message=str(error)
            )
            job = self._journal.record(job.id, refusal)
            self._conclude(issue, job, UpdatedBatchJobInfo(0, 1, Reason.ERROR))
            return
        # An attempt that a dead leader left open is simply run again, and so spends nothing.
        if not attempt.external_id:
            sent = events.Submitted(
                attempt=attempt.number, external_id=f"toil_job_{issue.inner_id}"
            )
            issue.job = self._journal.record(job.id, sent)

    def _ended(self, issue: _Issue, update: Any) -> None:
        state = None
        if isinstance(self._inner, slurm.Slurm):
            state = self._inner.states.pop(update.backing_id, None)
        if issue.job is None:
            self._tell(issue, update)
            return
        attempt = issue.job.attempts[-1]
        stored = update.exitStatus and self._workflow.stored(issue.description.jobStoreID)
        if stored is None:  # the worker had finished the job, and removed it
            end: events.Ending = events.Exited(
                attempt=attempt.number, exit_code=update.exitStatus, ok=True
            )
        else:
            worker_log = self._workflow.worker_log(stored) if stored else None
            end = ending(update, attempt, slurm_state=state, log=worker_log)
        self._conclude(issue, self._journal.record(issue.job.id, end), update)

    def _conclude(self, issue: _Issue, job: Job, update: Any) -> None:
        if update.exitStatus == 0 or job.phase is Phase.SUCCEEDED:
            self._tell(issue, update)
        elif job.verdict:
            self._give_up(issue, update, f"{job.id}: {job.reason}{_way_out(job)}")
        else:
            retry = job.attempts[-1].retry
            assert retry
            steps = "; ".join((f"retry after {retry.cause}, by {retry.rule}", *retry.steps))
            log.warning("Job %s: attempt %d: %s", job.id, retry.attempt, steps)
            update.exitReason = Reason.LOST
            self._tell(issue, update)

    def _give_up(self, issue: _Issue, update: Any, why: str) -> None:
        log.error("Giving up job %s", why)
        # --retryCount is left to what the leader decides alone, such as restarting a checkpoint.
        self._workflow.rewrite(issue.description, {"remainingTryCount": 1})
        if update.exitReason == Reason.LOST:
            update.exitReason = Reason.FAILED
        self._tell(issue, update)

    def _tell(self, issue: _Issue, update: Any) -> None:
        update.jobID = self._id_of(issue)
        self._updates.append(update)


def _way_out(job: Job) -> str:
    """The policy's words for a job that no node may take are not the words of a workflow."""
    only_spot = job.policy and all(each.preemptible for each in job.policy.destinations)
    if only_spot and job.created.asked.preemptible is Preemptible.NEVER:
        return ". Drop preemptible=False from the job, or declare an on-demand destination."
    return ""
