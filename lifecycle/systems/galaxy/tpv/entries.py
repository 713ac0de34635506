"""`lifecycle tune --as tpv`: proposals as tool entries, for a further file of TPV's."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import mul

import yaml

from lifecycle.analysis.tune import Proposal
from lifecycle.core.units import MIB

_HEADER = """\
# From lifecycle tune. List it last in tpv_config_files.
# If TPV's environment in job_conf is not called tpv_dispatcher, change each destination below.
"""


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def to_entries(proposals: Sequence[Proposal]) -> str:
    """TPV has no walltime of its own, so only memory is written."""
    tools = {each.regex: _entry(each) for each in proposals}
    return _HEADER + yaml.dump({"tools": tools}, Dumper=_Dumper, sort_keys=False, width=200)


def _entry(proposal: Proposal) -> dict[str, object]:
    plan = proposal.plan
    retries = max(len(plan.ladder) - 1, len(plan.sized.factors) if plan.sized else 0)
    entry: dict[str, object] = {"mem": "".join(f"{line}\n" for line in _memory(proposal))}
    if retries:
        # TPV fills in the braces. A large input reaches the top of the ladder early.
        most = f"{{{retries} if mem * 1024 < {plan.ladder[-1] // MIB} else 0}}"
        condition = f"memory_limit_reached and attempt <= {most if plan.sized else retries}"
        entry["resubmit"] = {"tuned": {"condition": condition, "destination": "tpv_dispatcher"}}
    return entry


def _memory(proposal: Proposal) -> Iterator[str]:
    """Yield code that gives GiB. It counts attempts as Galaxy's conditions do."""
    ladder, sized = proposal.plan.ladder, proposal.plan.sized
    yield f"ladder_mib = {[-(-rung // MIB) for rung in ladder]}"
    if sized:
        factors = [float(f"{each:.4g}") for each in accumulate(sized.factors, mul, initial=1.0)]
        yield "if input_size:"
        yield f"    first_mib = {sized.first.formula('(input_size * 1024)')}"
        yield "    limit_mib, ladder_mib = ladder_mib[-1], []"
        yield f"    for factor in {factors}:"
        yield "        ladder_mib.append(min(round(first_mib * factor), limit_mib))"
        yield "    ladder_mib[-1] = limit_mib"
    yield 'retries = sum(entry.state == "resubmitted" for entry in job.state_history)'
    yield "ladder_mib[min(retries, len(ladder_mib) - 1)] / 1024"
