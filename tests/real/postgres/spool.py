"""A scheduler made of files, cheap enough for many thousands of jobs. As a script, a handler of it.

queue/TOKEN         a link that describes a submission
claims/TOKEN        a link to "script" or "withdrawn"
endings/TOKEN       a link to how the tool ended
scratch/JOB.ATTEMPT
"""

import os
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from lifecycle import Handler, Journal, Size, events

ENDINGS = {
    "succeeded": (events.Exited, {"exit_code": 0}),
    "tool_error": (events.Exited, {"exit_code": 1}),
    "oom": (events.OutOfMemory, {}),
    "node_lost": (events.Aborted, {"cause": "node_lost"}),
    "never_started": (events.Aborted, {}),
}


def claim(folder, token, who):
    """Return whoever was first."""
    with suppress(FileExistsError):
        (folder / "claims" / token).symlink_to(who)
    return os.readlink(folder / "claims" / token)


class Spool:
    """The scheduler's side. It runs in the test's process, which nobody kills."""

    def __init__(self, folder, judge):
        self.folder = folder
        self.runs = 0
        self._judge = judge
        self._running = []
        for name in ("queue", "claims", "endings", "scratch"):
            (folder / name).mkdir()

    def turn(self):
        """End what the last turn started, and start what has been queued since."""
        for token, job_id, fate in self._running:
            self._judge.tool_ends(job_id)
            (self.folder / "endings" / token).symlink_to(fate)
        self._running = []
        for entry in list((self.folder / "queue").iterdir()):
            job_id, attempt, memory = os.readlink(entry).split()
            if claim(self.folder, entry.name, "script") == "script":
                fate = self._judge.tool_starts(job_id, int(attempt), Size(int(memory)))
                self._running.append((entry.name, job_id, fate))
                self.runs += 1
            else:
                (self.folder / "endings" / entry.name).symlink_to("never_started")
            entry.unlink()


class SpoolRunner:
    def __init__(self, folder):
        self.folder = folder

    def acquires(self, job, attempt):
        return [events.Acquired(attempt=attempt, resource=f"scratch/{job.id}.{attempt}")]

    def submit(self, job, action, token):
        (self.folder / f"scratch/{job.id}.{action.attempt}").mkdir(exist_ok=True)
        memory = action.destination.resources.memory.bytes
        (self.folder / "queue" / token).symlink_to(f"{job.id} {action.attempt} {memory}")
        return events.Submitted(attempt=action.attempt, external_id=token, token=token)

    def find(self, job, action):
        token = action.token
        if claim(self.folder, token, "withdrawn") == "script":
            return events.Submitted(attempt=action.attempt, external_id=token, token=token)
        return events.NotSubmitted(attempt=action.attempt, token=token)

    def poll(self, watched):
        for job, action in watched:
            with suppress(FileNotFoundError):
                kind, evidence = ENDINGS[os.readlink(self.folder / "endings" / action.external_id)]
                yield (
                    job.id,
                    kind(attempt=action.attempt, external_id=action.external_id, **evidence),
                )

    def kill(self, job, action):
        """Whatever starts ends by the next turn."""

    def release(self, job, action):
        with suppress(FileNotFoundError):
            (self.folder / action.resource).rmdir()
        return events.Released(attempt=action.attempt, resource=action.resource)


if __name__ == "__main__":
    url, folder, host = sys.argv[1:]
    runners = {"cluster": SpoolRunner(Path(folder))}
    with (
        Journal.open(url) as journal,
        Handler(journal, runners, host=host, lease=timedelta(seconds=10)) as handler,
    ):
        handler.run()
