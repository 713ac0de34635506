"""A whole runner: each attempt runs under /bin/sh, detached, with no limits. Run it to try it."""

import fcntl
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from lifecycle import Handler, Job, Journal, Policy, PolicyError, actions, events

# The tool starts only if this shell is the first to claim the token.
SCRIPT = """
ln -s $$ "$0/claim" || exit
{ "$@" >"$0/output" 2>&1; echo $? >"$0/new"; mv "$0/new" "$0/status"; } &
"""

Answer = events.Submitted | events.NotSubmitted


class ShellRunner:
    def __init__(self, work: str | Path) -> None:
        self.work = Path(work).absolute()

    def lacks_room(self, job: Job, action: actions.Submit) -> str | None:
        return None  # there is always room; having this method ties attempts to this machine

    def submit(self, job: Job, action: actions.Submit, token: str) -> Answer | events.Aborted:
        try:
            env = os.environ | action.destination.resolved(os.environ).env
        except PolicyError as error:
            return events.Aborted(attempt=action.attempt, cause="rejected", message=str(error))
        folder = self.work / token
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # held for as long as a process inherits it
            subprocess.run(
                ["/bin/sh", "-c", SCRIPT, folder, *job.created.command],
                cwd=job.created.directory,
                env=env | job.variables(action.attempt),
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        return self._settle(action.attempt, token)

    def find(self, job: Job, action: actions.Find) -> Answer:
        return self._settle(action.attempt, action.token)

    def poll(
        self, watched: Sequence[tuple[Job, actions.Watch]]
    ) -> Iterator[tuple[str, events.Fact]]:
        for job, action in watched:
            number, id = action.attempt, action.external_id or ""
            if self._is_alive(id):
                yield job.id, events.Started(attempt=number, external_id=id)
            elif (status := self.work / id / "status").exists():
                code = int(status.read_text())
                yield job.id, events.Exited(attempt=number, external_id=id, exit_code=code)
            else:  # if the job was being cancelled, the library knows that this is why
                yield job.id, events.Aborted(attempt=number, external_id=id, message="killed")

    def kill(self, job: Job, action: actions.Kill) -> None:
        if action.external_id and self._is_alive(action.external_id):
            os.killpg(int(os.readlink(self.work / action.external_id / "claim")), signal.SIGKILL)

    def _settle(self, attempt: int, token: str) -> Answer:
        """Claim the token, so that a late shell cannot, or learn that one already has."""
        claim = self.work / token / "claim"
        claim.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            claim.symlink_to("nobody")
        if os.readlink(claim) == "nobody":
            return events.NotSubmitted(attempt=attempt, token=token)
        return events.Submitted(attempt=attempt, external_id=token, token=token)

    def _is_alive(self, token: str) -> bool:
        with (self.work / token / "lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False


if __name__ == "__main__":
    policy = Policy(
        destinations={"here": {"runner": "shell"}},
        rules=[{"cause": "tool_error", "retries": 1}],
    )
    with tempfile.TemporaryDirectory() as work, Journal.open("memory:") as journal:
        fails_once = ["sh", "-c", "test -e tried || { touch tried; exit 1; }"]
        journal.create("42", policy, command=fails_once, directory=work)
        with Handler(journal, {"shell": ShellRunner(work)}) as handler:
            handler.run(until=lambda: handler.idle)
        job = journal.get("42")
        print(job.phase, "after", len(job.attempts), "attempts")
