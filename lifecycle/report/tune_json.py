"""A tuning as JSON."""

from typing import Any

from lifecycle.analysis.tune import Proposal, Tuning
from lifecycle.analysis.tune.proposals import HeldOut

Json = dict[str, Any]


def tuning_to_json(tuning: Tuning) -> Json:
    return {
        "jobs": tuning.jobs,
        "headroom": tuning.headroom,
        "held_out": _held_out(tuning.held_out),
        "tools": [_proposal(each) for each in tuning.proposals],
        "left_out": tuning.left_out,
    }


def _proposal(proposal: Proposal) -> Json:
    plan, peaks, walltime = proposal.plan, proposal.peaks, proposal.walltime
    sized = plan.sized
    return {
        "tool": proposal.tool,
        "pattern": proposal.pattern,
        "jobs": proposal.jobs,
        "usual_request_bytes": proposal.usual_request,
        "median_peak_bytes": peaks[len(peaks) // 2] if peaks else None,
        "largest_peak_bytes": peaks[-1] if peaks else None,
        "memory_bytes": plan.ladder[0],
        "ladder_bytes": plan.ladder[1:],
        "by_input": sized and {"memory_mib": sized.first.formula(), "factors": sized.factors},
        "walltime_seconds": walltime and walltime.first.total_seconds(),
        "expected_retried": round(plan.retried, 4),
        "held_out": _held_out(proposal.held_out),
        "kept": proposal.kept,
        "cautious": proposal.cautious,
        "override": proposal.override,
        "headroom": round(proposal.headroom, 4),
        "doubts": dict(proposal.doubts),
        "above_limit": proposal.above_limit,
    }


def _held_out(held_out: HeldOut | None) -> Json | None:
    return held_out and {**held_out._asdict(), "saved_gib_hours": held_out.saved_gib_hours}
