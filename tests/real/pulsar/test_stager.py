import threading

from pulsar.client.action_mapper import RemoteCopyAction
from pulsar.managers.base import JobDirectory
from pulsar.managers.staging.post import PulsarServerOutputCollector

from lifecycle import Journal, events
from lifecycle.core.vocabulary import Direction
from lifecycle.integrations.pulsar.options import staging_policy
from lifecycle.integrations.pulsar.redact import Redactor
from lifecycle.integrations.pulsar.staging import Stager
from lifecycle.integrations.pulsar.transfers import TransferExecutor, upload


def test_a_cancel_between_our_look_and_pulsars_own_is_not_taken_for_an_upload(tmp_path):
    directory, redact, moves, cancels = JobDirectory(str(tmp_path), "1"), Redactor(None), [], []

    def cancelled_as_pulsar_looks():
        cancels.append("now")
        return True

    listing = TransferExecutor(lambda *call: moves.append(upload(directory, *call, redact)))
    PulsarServerOutputCollector(directory, listing, cancelled_as_pulsar_looks).collect_output(
        None, "output_workdir", RemoteCopyAction({"path": str(tmp_path / "sent")}), "a"
    )
    with Journal.open("memory:") as journal:
        journal.create("1", staging_policy("m", {}), open_files=True)
        journal.map("1")
        job = journal.record("1", events.Exited(attempt=1, exit_code=0))
        stager = Stager(journal, job, Direction.OUT, redact, lambda: cancels, threading.Event())
        stager.stage(moves)
        assert cancels == ["now"]
        assert stager.job.phase == "cancelled"
        assert not any(isinstance(entry.event, events.Staged) for entry in journal.history("1"))
