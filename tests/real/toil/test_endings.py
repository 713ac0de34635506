import pytest
from toil.batchSystems.abstractBatchSystem import BatchJobExitReason, UpdatedBatchJobInfo

from lifecycle import Destination
from lifecycle.core.attempt import Attempt
from lifecycle.integrations.toil.endings import ending


@pytest.mark.parametrize(
    ("status", "reason", "state", "log", "outcome"),
    [
        (0, "FINISHED", "COMPLETED", None, "succeeded"),
        (255, "TIMELIMIT", "TIMEOUT", None, "walltime"),
        (77, None, None, "out of time", "walltime"),
        (255, "KILLED", "DEADLINE", None, "aborted"),
        (255, "KILLED", "REVOKED", None, "aborted"),
        (255, "LOST", "BOOT_FAIL", None, "node_lost"),
        (137, "KILLED", None, None, "aborted"),
        (1, "ERROR", None, None, "aborted"),
        (76, "FAILED", None, None, "aborted"),
        (255, "FAILED", None, None, "unknown"),
        (255, "FAILED", None, "Traceback", "tool_error"),
        (-9, None, None, None, "tool_error"),
    ],
)
def test_a_report_from_an_on_demand_node(status, reason, state, log, outcome):
    update = UpdatedBatchJobInfo(1, status, reason and BatchJobExitReason[reason])
    attempt = Attempt(1, Destination(id="on_demand"))
    assert ending(update, attempt, slurm_state=state, log=log).outcome == outcome
