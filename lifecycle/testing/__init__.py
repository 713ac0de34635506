"""What embedders test with.

Each invariant is a function of one governed job's history, and raises AssertionError:

    check_invariants(journal.history("42"))

``in_order`` alone takes the entries of many jobs.
``lifecycle.testing.strategies`` needs Hypothesis, and ``lifecycle.testing.store_contract`` pytest.
"""

from lifecycle.testing.invariants import (
    INVARIANTS,
    bounded_growth,
    cancel_wins,
    causes_do_not_mix,
    check_invariants,
    honest_budget,
    idempotent,
    isolated,
    no_futile_rerun,
    no_silent_wait,
    nothing_leaks,
    one_live_attempt,
    restart_transparent,
    staging_budgets,
    terminates,
)
from lifecycle.testing.order import in_order
from lifecycle.testing.simulation import simulate

__all__ = [
    "INVARIANTS",
    "bounded_growth",
    "cancel_wins",
    "causes_do_not_mix",
    "check_invariants",
    "honest_budget",
    "idempotent",
    "in_order",
    "isolated",
    "no_futile_rerun",
    "no_silent_wait",
    "nothing_leaks",
    "one_live_attempt",
    "restart_transparent",
    "simulate",
    "staging_budgets",
    "terminates",
]
