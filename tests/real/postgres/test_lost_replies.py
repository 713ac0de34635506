"""A call whose connection is cut takes effect exactly once, and its caller hears the truth."""

from contextlib import closing
from datetime import timedelta
from threading import Event

import pytest

from lifecycle import Journal, StoreError
from lifecycle.store import open_store
from lifecycle.store.base import Append, Conflict, Holder, Listing
from lifecycle.store.postgres import pool
from tests.real.postgres.relay import Relay
from tests.store import site

QUEUED = Listing(True, None)
ANN, BOB = Holder("ann", "a", "1"), Holder("bob", "b", "2")
HOUR = timedelta(hours=1)


@pytest.fixture
def relay(url):
    with Relay(url) as relay:
        yield relay
    assert relay.cuts == 1


@pytest.fixture
def store(relay):
    with closing(open_store(relay.url)) as store:
        store.append(Append("a", 0, [b"1"], QUEUED), Append("b", 0, [b"1"], QUEUED))
        yield store


@pytest.fixture
def other(postgres_url):
    with closing(open_store(postgres_url)) as store:
        yield store


def records(store, job):
    return [record for _, record in store.read(job)]


@pytest.mark.parametrize("loss", [Relay.lose_reply, Relay.lose_request])
@pytest.mark.parametrize("jobs", [{"a": 1}, {"new": 0}, {"a": 1, "new": 0}])
def test_an_append_happens_once(relay, store, loss, jobs):
    loss(relay, "lifecycle.append")
    store.append(*(Append(job, seq, [b"x", b"y"], QUEUED) for job, seq in jobs.items()))
    for job, seq in jobs.items():
        assert records(store, job) == [b"1"] * seq + [b"x", b"y"]


def test_an_append_is_acknowledged_though_its_job_was_taken_over_since(relay, store, other):
    def take_over():
        other.hand_back("ann")
        other.heartbeat(BOB, HOUR)
        other.append(Append("a", 2, [b"bob's"], QUEUED, lease=other.claim(BOB, 1)[0]))

    store.heartbeat(ANN, HOUR)
    [lease] = store.claim(ANN, 1)
    relay.lose_reply("lifecycle.append", take_over)
    store.append(Append("a", 1, [b"ann's"], QUEUED, lease=lease))
    assert records(store, "a") == [b"1", b"ann's", b"bob's"]


def test_anothers_identical_append_is_not_taken_for_ours(relay, store, other):
    append = Append("a", 1, [b"x"], QUEUED)
    relay.lose_request("lifecycle.append", lambda: other.append(append))
    with pytest.raises(Conflict):
        store.append(append)


def test_a_request_that_arrives_after_its_repeat_does_nothing(relay, store):
    repeated, arrived = Event(), Event()
    relay.delay_request("lifecycle.append", until=repeated, then=arrived)
    store.append(Append("a", 1, [b"x"], QUEUED))
    repeated.set()
    assert arrived.wait(120)
    assert records(store, "a") == [b"1", b"x"]


def test_the_token_of_a_submission_reaches_its_caller(relay):
    with Journal.open(relay.url) as journal:
        journal.create("42", site.POLICY)
        journal.map("42")
        relay.lose_reply("lifecycle.append")
        assert journal.begin_submit("42") == journal.history("42")[-1].event.token


def test_a_claim_takes_no_more_than_it_returns(relay, store):
    store.heartbeat(ANN, HOUR)
    relay.lose_reply("SKIP LOCKED")
    [lease] = store.claim(ANN, 1)
    assert store.held("ann") == [(lease, 1)]


def test_a_deletion_is_counted(relay, store):
    relay.lose_reply("DELETE FROM lifecycle.jobs")
    assert store.delete([("a", 1), ("b", 7)]) == ["a"]


def test_the_schema_is_made_once(relay):
    relay.lose_reply("COMMIT\0")
    assert site.ids(site.populate(relay.url)) == site.JOBS


def test_a_write_that_stays_in_doubt_says_so(relay, store, monkeypatch):
    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 0.05)
    relay.lose_reply("lifecycle.append", relay.refuse)
    with pytest.raises(StoreError, match="the write may have been made"):
        store.append(Append("a", 1, [b"x"], QUEUED))
