"""`lifecycle tune --as nextflow`: proposals as a config, for `nextflow run -c`."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from lifecycle.analysis.tune import Proposal
from lifecycle.core.units import GIB, Size

# Any signal's status, and Nextflow's own for a task that left none, as after a scheduler's kill.
_KILLED = "task.exitStatus in (130..145) || task.exitStatus == Integer.MAX_VALUE"


def to_config(proposals: Sequence[Proposal]) -> str:
    """A config cannot see a task's input size, nor why its last attempt failed."""
    blocks = ["".join(f"    {line}\n" for line in _selector(each)) for each in proposals]
    header = "// From lifecycle tune. Each attempt takes the next memory and time.\n"
    return header + "process {\n" + "\n".join(blocks) + "}\n"


def _selector(proposal: Proposal) -> Iterator[str]:
    ladder = proposal.plan.ladder
    pattern = proposal.regex.removesuffix("$")  # Nextflow matches the whole name
    yield f"withName: '{_escaped(pattern)}' {{"
    yield f"    memory = {_by_attempt([_memory(rung) for rung in ladder])}"
    times = proposal.walltime.rungs if proposal.walltime else []
    if times:
        yield f"    time = {_by_attempt([_time(each) for each in times])}"
    yield f"    errorStrategy = {{ {_KILLED} ? 'retry' : 'finish' }}"
    yield f"    maxRetries = {max(len(ladder), len(times)) - 1}"
    yield "}"


def _by_attempt(amounts: Sequence[str]) -> str:
    if len(amounts) == 1:
        return amounts[0]
    return f"{{ [{', '.join(amounts)}][Math.min(task.attempt, {len(amounts)}) - 1] }}"


def _memory(count: int) -> str:
    return f"{Size(count).mib}.MB" if count % GIB else f"{count // GIB}.GB"


def _time(span: timedelta) -> str:
    minutes = max(span // timedelta(minutes=1), 1)
    return f"{minutes}.min" if minutes % 60 else f"{minutes // 60}.h"


def _escaped(pattern: str) -> str:
    """Keep a name as text in a Groovy string. A leading "!" would negate the selector."""
    spelled = (
        pattern.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n").replace("\r", "\\r")
    )
    return f"\\\\{spelled}" if spelled.startswith("!") else spelled
