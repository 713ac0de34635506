"""Why Slurm holds a job back, in words that say whether waiting will help."""

import re

# A busy queue moves a job between these all day, which is not worth a line of its log.
_ITS_TURN = {"", "None", "Priority", "Resources", "Prolog", "Cleaning"}

_FOR_EVER = [
    (r"PartitionTimeLimit", "it asks for more time than the partition allows"),
    (r"MaxMemPerLimit", "it asks for more memory than the partition allows"),
    (r"PartitionNodeLimit", "the partition does not have that many nodes in service"),
    (r"PartitionConfig", "it asks for more than the partition has"),
    (r"BadConstraints", "no node meets its constraints"),
    (r"DependencyNeverSatisfied", "a job that it depends on did not end as it had to"),
    (r"InvalidAccount|AccountNotAllowed", "its account may not be used here"),
    (r"InvalidQOS|QOSNotAllowed|Job's QOS not permitted.*", "its QOS may not be used here"),
    (r"(QOS|Assoc)MaxWall\w*", "it asks for more time than its QOS or account allows"),
    (r"(QOS|Assoc)Max\w*Per(Job|Node)\w*", "it asks for more than its QOS or account allows a job"),
    (r"QOSMin\w*", "it asks for less than its QOS requires"),
]
_HELD = r"JobHeld\w*|JobHoldMaxRequeue|.*requeued[ _]held|.*held state"


def why_pending(reason: str) -> str | None:
    """Explain squeue's reason. A job that only waits for its turn has none."""
    if reason in _ITS_TURN:
        return None
    for pattern, why in _FOR_EVER:
        if re.fullmatch(pattern, reason):
            return (
                f"Slurm will not start it as it is: {why} ({reason}). "
                "Cancel it, or change it with scontrol update"
            )
    if re.fullmatch(_HELD, reason):
        return f"Slurm holds it until someone runs scontrol release ({reason})"
    return f"Slurm holds it back for now ({reason})"
