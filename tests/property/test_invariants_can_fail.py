"""Break the code once for each invariant, and see that invariant notice."""

import importlib
import itertools
from datetime import timedelta

import attrs
import pytest
from hypothesis import Phase, given, settings

from lifecycle import actions, events, testing
from lifecycle.testing.strategies import histories


def ignores_the_attempt_limit(real):
    return lambda standing, mapped: attrs.evolve(real(standing, mapped), used=0)


def promises_one_more(real):
    return lambda *arguments, **options: real(*arguments, **options) + 1


def doubles_memory_whatever_the_cause(real):
    def apply(*arguments):
        retry = real(*arguments)
        if isinstance(retry, str):
            return retry
        doubled = attrs.evolve(retry.request, memory=retry.request.memory * 2)
        return attrs.evolve(retry, request=doubled)

    return apply


def sees_no_excess(real):
    return lambda asked, bound, name: None


def takes_a_mappers_word(real):
    return lambda standing, answer: None


def stores_no_delay(real):
    return lambda plain, event: {k: v for k, v in real(plain, event).items() if k != "not_before"}


def shares_a_counter_between_jobs(real):
    counter = itertools.count()
    return lambda *arguments: (timedelta(seconds=next(counter)), ())


def submits_past_a_stray(real):
    return lambda job, policy: real(attrs.evolve(job, strays=()), policy)


def forgets_what_it_has_seen(real):
    return lambda job, event: None


def drops_a_debt_whose_release_failed(real):
    def after_release(ledger, event, at):
        fields = {"attempt": event.attempt, "node": event.node, "resource": event.resource}
        return real(ledger, events.Released(**fields), at)

    return after_release


def gives_missing_files_a_long_budget(real):
    def abandonment(transfer, files, budgets, *, tool_failed):
        return real(transfer._replace(missing=0), files, budgets, tool_failed=False)

    return abandonment


def never_looks_for_a_token(real):
    return lambda *given: (due for due in real(*given) if not isinstance(due[1], actions.Find))


def goes_on_after_a_cancel(real):
    return lambda phase, trigger: phase if trigger == "cancel" else real(phase, trigger)


FAULTS = {
    "terminates": ("core.standing:Standing.after_mapping", ignores_the_attempt_limit),
    "honest_budget": ("core.forecast:retries_left", promises_one_more),
    "causes_do_not_mix": ("core.retry:_apply", doubles_memory_whatever_the_cause),
    "bounded_growth": ("core.fit:excess", sees_no_excess),
    "no_futile_rerun": ("core.place:_futile", takes_a_mappers_word),
    "restart_transparent": ("store.plain:Plain.fields_of", stores_no_delay),
    "isolated": ("core.retry:delay_of", shares_a_counter_between_jobs),
    "one_live_attempt": ("core.job:Job._progress", submits_past_a_stray),
    "idempotent": ("core.admit:identity", forgets_what_it_has_seen),
    "nothing_leaks": ("core.cleanup:Ledger.after_release", drops_a_debt_whose_release_failed),
    "staging_budgets": ("core.decide:abandonment", gives_missing_files_a_long_budget),
    "no_silent_wait": ("core.job:Job._progress", never_looks_for_a_token),
    "cancel_wins": ("core.evolve:advance", goes_on_after_a_cancel),
}


@pytest.mark.parametrize("invariant", testing.INVARIANTS, ids=lambda check: check.__name__)
def test_the_invariant_notices_its_fault(invariant, monkeypatch):
    place, fault = FAULTS[invariant.__name__]
    module, _, path = place.partition(":")
    owner = importlib.import_module(f"lifecycle.{module}")
    *classes, name = path.split(".")
    owner = getattr(owner, classes[0]) if classes else owner
    monkeypatch.setattr(owner, name, fault(getattr(owner, name)))

    @settings(max_examples=2_000, phases=[Phase.generate], report_multiple_bugs=False)
    @given(histories())
    def holds(history):
        invariant(history)

    with pytest.raises(AssertionError, match=r"job 'job-0', at seq \d+"):
        holds()
