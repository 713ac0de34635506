"""The local runner: it starts a supervisor for each attempt, and reads what that leaves behind."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import psutil

from lifecycle.core import events as e
from lifecycle.core.actions import Find, Kill, Release, Submit, Watch
from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.job import Job
from lifecycle.core.request import Resources
from lifecycle.core.units import Size
from lifecycle.core.vocabulary import Cause
from lifecycle.handler.process import this_host
from lifecycle.handler.waiting import in_words, log
from lifecycle.runners import environment
from lifecycle.runners.attempt_files import AttemptFiles, WorkDirectory
from lifecycle.runners.local import cgroups, remains
from lifecycle.runners.local.confinement import Confinement, confine
from lifecycle.runners.local.room import Room, machine_cores, machine_memory, stall_marker
from lifecycle.runners.supervisor.files import create, is_locked
from lifecycle.runners.supervisor.orders import Orders
from lifecycle.runners.supervisor.processes import tag_on

_CGROUP = "cgroup:"


def is_inside_an_attempt() -> bool:
    return _outer_attempt() is not None


def _outer_attempt() -> object | None:
    return tag_on(psutil.Process()) or os.environ.get(remains.TOKEN_VARIABLE)


class LocalRunner(WorkDirectory):
    """Runs jobs on this machine, within *cores* and *memory* in all, with their files in *work*."""

    def __init__(
        self,
        work: str | os.PathLike[str],
        *,
        cores: int | None = None,
        memory: Size | str | None = None,
    ) -> None:
        super().__init__(work)
        self._host = this_host()
        self._named_cgroup = cgroups.named()
        self._confined: Confinement | None = None
        room = self._work / ".running" / self._host
        if outer := _outer_attempt():  # it has its room already, and would wait for us for ever
            room = room.with_name(f"{self._host}-in-{outer}")
            given = os.environ.get("LIFECYCLE_CORES", "")
            cores = cores or (int(given) if given.isdecimal() else None)
        size = machine_memory() if memory is None else Size.parse(memory)
        self._room = Room(room, cores or machine_cores(), size)
        self._unreadable: set[str] = set()

    def lacks_room(self, job: Job, action: Submit) -> str | None:
        given = action.destination.resources
        waiting = job.id, action.attempt
        if self._never_fits(given) or not (lacking := self._room.lacking(waiting, given)):
            return None
        return f"it waits for other jobs to free {lacking} on {self._host}"

    def acquires(self, job: Job, attempt: int) -> Sequence[e.Acquired]:
        names = [acquired.resource for acquired in super().acquires(job, attempt)]
        if names and job.attempts[-1].resources.memory:
            with suppress(OSError):  # submit meets it again, and tells of it
                if parent := self._confinement().cgroup:
                    names.append(f"{_CGROUP}{parent / _cgroup_name(self.files(job, attempt))}")
        return [e.Acquired(attempt=attempt, resource=name, node=self._host) for name in names]

    def release(self, job: Job, action: Release) -> e.Released | None:
        cgroup = _cgroup_in(action.resource, self.files(job, action.attempt))
        if cgroup is None:
            return super().release(job, action)
        cgroups.remove(cgroup)
        return e.Released(attempt=action.attempt, resource=action.resource, node=action.node)

    def submit(
        self, job: Job, action: Submit, token: str
    ) -> e.Submitted | e.NotSubmitted | e.Aborted:
        files, given = self.files(job, action.attempt), action.destination.resources
        try:
            if why := self._never_fits(given):
                raise PolicyError(why)
            if any("\0" in word for word in job.created.command):
                raise PolicyError("its command has a NUL character")
            saved = environment.saved(job)
            ours, its = environment.own_variables(), saved.env if saved else {}
            env = ours | its | files.environment(its | ours)
            env[remains.TOKEN_VARIABLE] = token
        except PolicyError as error:
            return e.Aborted(attempt=action.attempt, cause=Cause.REJECTED, message=str(error))
        if files.claim(token).is_symlink():  # we were paused, and another handler has been here
            return self._found(files, token)
        try:
            files.prepare()
        except OSError as error:
            return e.NotSubmitted(attempt=action.attempt, token=token, message=in_words(error))
        with self._room.locked():
            self._room.sweep()
            if why := self.lacks_room(job, action):
                return e.NotSubmitted(attempt=action.attempt, token=token, message=why)
            self._room.take(token, given, files.result(token))
            try:
                complaint = self._start(self._orders(files, token, given, env, saved))
            except (PermissionError, FileNotFoundError) as error:
                why = f"its supervisor cannot be started: {in_words(error)}"
                return e.Aborted(attempt=action.attempt, cause=Cause.REJECTED, message=why)
            except OSError as error:
                self._confined, complaint = None, in_words(error)
        return self._found(files, token, complaint)

    def find(self, job: Job, action: Find) -> e.Submitted | e.NotSubmitted:
        return self._found(self.files(job, action.attempt), action.token)

    def poll(self, watched: Sequence[tuple[Job, Watch]]) -> Iterator[tuple[str, e.Fact]]:
        unreadable = set()
        for job, action in watched:
            try:
                news = self._news(job, action)
            except OSError as error:
                if job.id not in self._unreadable:
                    log.warning("job %s cannot be watched: %s", quoted(job.id), in_words(error))
                unreadable.add(job.id)
            else:
                yield job.id, news
        self._unreadable = unreadable

    def kill(self, job: Job, action: Kill) -> None:
        files = self.files(job, action.attempt)
        if token := _token(files, action):
            try:
                os.close(create(_stop_file(files, token)))
            except OSError:  # a full disk must not keep a job alive
                remains.end_remains(token, _cgroup_of(files))

    def _never_fits(self, given: Resources) -> str | None:
        if given.memory and given.memory > self._room.memory:
            return f"it asks for {given.memory} of memory, and {self._host} has {self._room.memory}"
        return None

    def _confinement(self) -> Confinement:
        if self._confined is None or not psutil.pid_exists(self._confined.launcher.pid):
            self._confined = confine(self._named_cgroup)
        return self._confined

    def _orders(
        self,
        files: AttemptFiles,
        token: str,
        given: Resources,
        env: dict[str, str],
        saved: environment.Environment | None,
    ) -> Orders:
        confined, cgroup, cwd = self._confinement(), None, files.cwd
        if confined.cgroup and given.memory and _cgroup_of(files):
            cgroup = confined.cgroup / _cgroup_name(files)
            with suppress(OSError):  # then the tool cannot join it, and the attempt says so
                cgroups.create(cgroup, given.memory)
        if files.missing_directory:
            log.warning("job %s: %s", quoted(files.job.id), files.with_directory_note(None))
        return Orders(
            command=list(files.job.created.command),
            cwd=str(cwd),
            env=env if _is_at(env.get("PWD"), cwd) else env | {"PWD": str(cwd)},
            umask=saved.umask if saved else -1,
            limits=saved.limits if saved else {},
            host=self._host,
            token=token,
            claim=str(files.claim(token)),
            result=str(files.result(token)),
            stop=str(_stop_file(files, token)),
            stalled=str(stall_marker(files.result(token))),
            stdout=str(files.stdout),
            stderr=str(files.stderr),
            attempt=files.attempt,
            passed_on=str(files.passed_on),
            memory_bytes=given.memory.bytes if given.memory else None,
            walltime_seconds=given.walltime.total_seconds() if given.walltime else None,
            cgroup=str(cgroup) if cgroup else None,
            oom_counter=confined.oom_counter,
            stdin=str(files.stdin) if files.has_stdin else None,
        )

    def _start(self, orders: Orders) -> str | None:
        """Return once the supervisor has claimed the token, or else with its complaint."""
        return self._confinement().launcher.ask(orders._asdict())

    def _found(
        self, files: AttemptFiles, token: str, complaint: str | None = None
    ) -> e.Submitted | e.NotSubmitted:
        if external_id := files.withdraw(token):
            return e.Submitted(attempt=files.attempt, external_id=external_id, token=token)
        return e.NotSubmitted(attempt=files.attempt, token=token, message=complaint)

    def _news(self, job: Job, action: Watch) -> e.Fact:
        files = self.files(job, action.attempt)
        known: dict[str, Any] = {
            "attempt": action.attempt,
            "external_id": action.external_id,
            "nodes": (self._host,),
        }
        token = _token(files, action)
        if token and is_locked(files.result(token)):
            remains.continue_supervisor(action.external_id, token)
            return e.Started(**known)
        result = _read_result(files.result(token)) if token else None
        if result is None:
            if token and remains.end_remains(token, _cgroup_of(files)):
                return e.Started(**known)
            result = {
                "ending": e.Aborted.tag,
                "cause": Cause.UNKNOWN,
                "message": "its supervisor is gone and left no result",
            }
        if files.stderr.exists():
            known |= {"stderr": files.stderr_tail(), "stderr_path": _storable(str(files.stderr))}
        if files.missing_directory:
            result["message"] = files.with_directory_note(result.get("message"))
        return _ending(result, known)


def _token(files: AttemptFiles, action: Watch | Kill) -> str | None:
    """The action for a stray submission names no token."""
    attempt = files.job.attempt(action.attempt)
    if action.token or attempt is None or attempt.external_id != action.external_id:
        return action.token
    return attempt.token


def _stop_file(files: AttemptFiles, token: str) -> Path:
    return files.result(token).with_suffix(".stop")


def _read_result(path: Path) -> dict[str, Any] | None:
    try:
        result: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return result


def _ending(result: dict[str, Any], known: dict[str, Any]) -> e.Ending:
    evidence: dict[str, Any] = {
        k: v for k, v in result.items() if k in ("exit_code", "signal", "cause", "inferred")
    }
    if "message" in result:
        evidence["message"] = _storable(result["message"])
    if "elapsed_seconds" in result:
        evidence["elapsed"] = timedelta(seconds=result["elapsed_seconds"])
        evidence["cpu_time"] = timedelta(seconds=result["cpu_seconds"])
        evidence["peak_memory"] = Size(result["peak_bytes"])
    ending = e.BY_TAG[result["ending"]](**known, **evidence)
    assert isinstance(ending, e.Ending)
    return ending


def _cgroup_name(files: AttemptFiles) -> str:
    return f"lifecycle-{files.directory.parent.name}-{files.attempt}"


def _cgroup_in(resource: str, files: AttemptFiles) -> Path | None:
    path = Path(resource.removeprefix(_CGROUP))
    return path if resource.startswith(_CGROUP) and path.name == _cgroup_name(files) else None


def _cgroup_of(files: AttemptFiles) -> Path | None:
    """Return the last one acquired: a handler that withdrew a submission may have had another."""
    debts = sorted(files.job.ledger.open.values(), key=lambda debt: debt.order, reverse=True)
    return next(filter(None, (_cgroup_in(debt.resource, files) for debt in debts)), None)


def _is_at(logical: str | None, directory: Path) -> bool:
    return logical is not None and os.path.realpath(logical) == os.path.realpath(directory)


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
