"""What every store must do, as pytest tests. To hold yours to it:

class TestMyStore(StoreContract):
    @pytest.fixture
    def store(self):
        with contextlib.closing(MyStore()) as empty:
            yield empty

A store that is also an ``ExtendedStore`` is held to ``ExtendedStoreContract``.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier
from typing import TypeVar

import pytest

from lifecycle.core.errors import StoreError
from lifecycle.store.base import (
    Append,
    Conflict,
    End,
    ExtendedStore,
    Holder,
    Lease,
    LeaseLost,
    Listing,
    Store,
)

__all__ = ["ExtendedStoreContract", "StoreContract"]

T = TypeVar("T")

_QUEUED = Listing(claimable=True, host=None)
_EMBEDDED = Listing(claimable=False, host=None)
_ANN, _BOB = Holder("ann", "host-a", "1"), Holder("bob", "host-b", "2")
_LONG, _OVER = timedelta(hours=1), timedelta(seconds=-1)


def _add(store: Store, *jobs: str, listing: Listing | None = _QUEUED) -> None:
    store.append(*(Append(job, 0, [job.encode()], listing) for job in jobs))


def _jobs(store: Store, *, unsettled: bool = False) -> list[str]:
    return [job for job, _ in store.scan(unsettled=unsettled)]


def _claim(store: Store, holder: Holder, limit: int = 100, job: str | None = None) -> list[str]:
    store.heartbeat(holder, _LONG)
    return [lease.job for lease in store.claim(holder, limit, job)]


def _lease(store: Store, holder: Holder, job: str) -> Lease:
    store.heartbeat(holder, _LONG)
    [lease] = store.claim(holder, 1, job)
    return lease


def _together(threads: int, work: Callable[[int], T]) -> list[T]:
    start = Barrier(threads)

    def run(number: int) -> T:
        start.wait()
        return work(number)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run, range(threads)))


class _Logs:
    def test_records_come_back_in_order_from_any_point(self, store: Store) -> None:
        store.append(Append("a", 0, [b"1", b"2"], _QUEUED))
        store.append(Append("a", 2, [b"3"], _QUEUED))
        assert list(store.read("a")) == [(1, b"1"), (2, b"2"), (3, b"3")]
        assert list(store.read("a", 2)) == [(3, b"3")]
        assert not store.read("a", 3)
        assert not store.read("a", 9)

    def test_what_was_never_stored_is_absent(self, store: Store) -> None:
        for key in ("a", "", "a\0b"):
            assert not store.read(key)
            assert not store.find(key)
            assert store.policy(key) is None
            assert store.indexed(key)[0] is None
        assert not _jobs(store)

    def test_any_bytes_survive(self, store: Store) -> None:
        records = [b"", bytes(range(256)), b"\0", b"NULL", b'\\x",}', b"\xff" * (1 << 21)]
        store.append(Append("a", 0, records, _QUEUED))
        store.append(Append("b", 0, records, _QUEUED), Append("c", 0, records[:1], _QUEUED))
        log = list(enumerate(records, 1))
        assert list(store.read("a")) == log
        assert [list(found) for _, found in store.scan()] == [log, log, log[:1]]

    def test_ids_are_text_and_compared_exactly(self, store: Store) -> None:
        ids = [
            "a",
            "A",
            "a ",
            "1",
            "01",
            "1.0",
            "%",
            "é",
            "e\u0301",
            "🧬" * 256,
            "NULL",
            "\"\\{',}",
        ]
        store.append(*(Append(j, 0, [j.encode()], _QUEUED, external_ids=[j]) for j in ids[::2]))
        for job in ids[1::2]:
            store.append(Append(job, 0, [job.encode()], _QUEUED, external_ids=[job]))
        for job in ids:
            assert list(store.read(job)) == [(1, job.encode())]
            assert list(store.find(job)) == [job]
        assert sorted(store.delete([(job, 1) for job in ids])) == sorted(ids)

    @pytest.mark.parametrize(("job", "after"), [("a", 0), ("a", 1), ("a", 3), ("new", 1)])
    def test_an_append_at_another_seq_is_refused(self, store: Store, job: str, after: int) -> None:
        store.append(Append("a", 0, [b"1", b"2"], _QUEUED))
        with pytest.raises(Conflict):
            store.append(Append(job, after, [b"x"], None, True, ["9"]))
        assert [(j, len(log)) for j, log in store.scan(unsettled=True)] == [("a", 2)]
        assert not store.find("9")

    def test_the_same_bytes_from_another_call_are_still_a_conflict(self, store: Store) -> None:
        _add(store, "a")
        with pytest.raises(Conflict):
            _add(store, "a")

    def test_several_appends_are_all_or_nothing(self, store: Store) -> None:
        _add(store, "a", "b")
        with pytest.raises(Conflict, match='"b"'):
            store.append(
                Append("new", 0, [b"x"], _QUEUED, True, ["9"], [("digest", b"p")]),
                Append("a", 1, [b"x"], None),
                Append("b", 5, [b"x"], None),
            )
        assert [(j, len(log)) for j, log in store.scan(unsettled=True)] == [("a", 1), ("b", 1)]
        assert not store.find("9")

    def test_one_call_may_append_to_a_job_twice(self, store: Store) -> None:
        first = Append("a", 0, [b"1"], _QUEUED)
        with pytest.raises(Conflict):
            store.append(first, first)
        store.append(first, Append("a", 1, [b"2"], None))
        assert list(store.read("a")) == [(1, b"1"), (2, b"2")]
        assert not _jobs(store, unsettled=True)

    def test_appending_nothing_makes_no_job(self, store: Store) -> None:
        store.append()
        store.append(Append("a", 0, [], _QUEUED))
        assert not _jobs(store)

    def test_a_policy_is_kept_and_a_damaged_copy_is_mended(self, store: Store) -> None:
        store.append(Append("a", 0, [b"1"], _QUEUED, policies=[("x", b"gobd"), ("y", b"\0")]))
        store.append(*(Append(job, 0, [b"1"], _QUEUED, policies=[("x", b"good")]) for job in "bc"))
        assert (store.policy("x"), store.policy("y")) == (b"good", b"\0")

    def test_of_racing_appends_one_wins_and_others_jobs_are_unharmed(self, store: Store) -> None:
        def race(thread: int) -> int:
            wins = 0
            for seq in range(15):
                store.append(Append(f"own-{thread}", seq, [b"x"], _QUEUED))
                try:
                    store.append(Append("shared", seq, [b"%d" % thread], _QUEUED))
                    wins += 1
                except Conflict:
                    pass
            return wins

        wins = _together(6, race)
        winners = [int(record) for _, record in store.read("shared")]
        assert wins == [winners.count(thread) for thread in range(6)]
        assert [len(log) for _, log in store.scan()] == [15] * 7

    def test_a_closed_store_says_so(self, store: Store) -> None:
        store.close()
        store.close()
        with pytest.raises(StoreError, match="closed"):
            store.read("a")
        with pytest.raises(StoreError, match="closed"):
            _add(store, "a")


class _Indexes:
    def test_a_scan_gives_the_oldest_first_and_can_leave_out_the_settled(
        self, store: Store
    ) -> None:
        jobs = [f"job-{number}" for number in range(1300, 0, -1)]
        _add(store, *jobs)
        store.append(*(Append(job, 1, [b"end"], None) for job in jobs[::2]))
        assert _jobs(store) == jobs
        assert _jobs(store, unsettled=True) == jobs[1::2]

    def test_the_store_may_be_used_during_a_scan(self, store: Store) -> None:
        _add(store, "a", "b")
        for job, log in store.scan(unsettled=True):
            store.append(Append(job, len(log), [b"end"], None))
            _add(store, f"after-{job}")
        assert _jobs(store, unsettled=True) == ["after-a", "after-b"]

    def test_the_listing_follows_the_appends(self, store: Store) -> None:
        listings = [_EMBEDDED, Listing(True, "host-a"), None, _QUEUED]
        for step, listing in enumerate(listings):
            store.append(Append("a", 2 * step, [b"x"], listing))
            store.append(Append("a", 2 * step + 1, [b"x"], listing, relist=False))
            assert store.indexed("a")[0] == listing
            assert _jobs(store, unsettled=True) == (["a"] if listing else [])

    def test_a_reused_external_id_finds_its_latest_job_first(self, store: Store) -> None:
        _add(store, "a", "b", "c")
        for job in "bca":
            store.append(Append(job, 1, [b"x"], _QUEUED, False, ["9", "9", f"only-{job}"]))
        assert list(store.find("9")) == ["a", "c", "b"]
        store.append(Append("c", 2, [b"x"], _QUEUED, False, ["9"]))
        assert list(store.find("9")) == ["c", "a", "b"]
        assert sorted(store.indexed("c")[1]) == ["9", "only-c"]

    def test_reindexing_replaces_what_the_index_says_of_one_job(self, store: Store) -> None:
        store.append(*(Append(job, 0, [b"x"], None, True, ["kept", "wrong"]) for job in "ab"))
        store.reindex("a", 1, _EMBEDDED, ["kept", "lost"])
        assert _jobs(store, unsettled=True) == ["a"]
        found = [list(store.find(each)) for each in ("kept", "wrong", "lost")]
        assert found == [["b", "a"], ["b"], ["a"]]
        store.reindex("a", 1, None, [])
        assert store.indexed("a")[0] is None
        assert not store.indexed("a")[1]

    @pytest.mark.parametrize(("job", "seq"), [("a", 2), ("unknown", 0)])
    def test_reindexing_from_a_stale_log_is_refused(self, store: Store, job: str, seq: int) -> None:
        _add(store, "a")
        with pytest.raises(Conflict):
            store.reindex(job, seq, None, [])
        assert _jobs(store, unsettled=True) == ["a"]

    def test_deleting_spares_a_job_that_has_moved_on(self, store: Store) -> None:
        store.append(*(Append(job, 0, [b"x"], _QUEUED, True, ["9"]) for job in "abc"))
        store.append(Append("b", 1, [b"y"], _QUEUED))
        assert list(store.delete([("a", 1), ("b", 1), ("c", 1), ("unknown", 0)])) == ["a", "c"]
        assert not store.delete([])
        _add(store, "c")
        assert list(store.read("c")) == [(1, b"c")]
        assert _jobs(store) == _jobs(store, unsettled=True) == ["b", "c"]
        assert list(store.find("9")) == ["b"]
        assert not store.check()


class _Leases:
    def test_claims_take_the_oldest_free_jobs(self, store: Store) -> None:
        _add(store, "z", "y", "x")
        assert _claim(store, _ANN, 0) == []
        assert _claim(store, _ANN, 2) == ["z", "y"]
        assert _claim(store, _BOB) == ["x"]
        assert _claim(store, _ANN) == []

    def test_a_job_is_claimed_only_where_it_can_run(self, store: Store) -> None:
        _add(store, "bound", listing=Listing(True, _BOB.host))
        _add(store, "embedded", listing=_EMBEDDED)
        _add(store, "settled", listing=None)
        for job in (None, "bound", "embedded", "settled", "unknown"):
            assert _claim(store, _ANN, job=job) == []
        assert _claim(store, _BOB) == ["bound"]
        store.heartbeat(_BOB, _OVER)
        assert _claim(store, _ANN) == []
        assert _claim(store, _BOB._replace(id="bob-again")) == ["bound"]

    def test_one_job_can_be_claimed_by_name(self, store: Store) -> None:
        _add(store, "a", "b")
        assert _claim(store, _ANN, job="b") == ["b"]
        assert _claim(store, _BOB, job="b") == []

    def test_a_holder_without_a_running_term_claims_nothing(self, store: Store) -> None:
        _add(store, "a")
        assert not store.claim(_ANN, 1)
        store.heartbeat(_ANN, _OVER)
        assert not store.claim(_ANN, 1)
        assert not store.claim(_ANN, 1, "a")

    def test_only_live_holders_are_listed(self, store: Store) -> None:
        store.heartbeat(_ANN, _LONG)
        store.heartbeat(_BOB, _OVER)
        assert list(store.holders()) == [_ANN]

    def test_held_shows_where_each_log_ends(self, store: Store) -> None:
        _add(store, "b", "a", "c")
        a, b = _lease(store, _ANN, "a"), _lease(store, _ANN, "b")
        store.append(Append("a", 1, [b"x"], _QUEUED, lease=a))
        store.append(Append("a", 2, [b"anyone may report a fact"], _QUEUED))
        assert dict(store.held("ann")) == {a: 3, b: 1}
        assert not store.held("bob")

    def test_a_lease_that_ran_out_is_refused_until_it_is_renewed(self, store: Store) -> None:
        _add(store, "a")
        append = Append("a", 1, [b"x"], _QUEUED, lease=_lease(store, _ANN, "a"))
        store.heartbeat(_ANN, _OVER)
        store.heartbeat(_BOB, _LONG)
        with pytest.raises(LeaseLost):
            store.append(append)
        store.heartbeat(_ANN, _LONG)
        store.append(append)
        assert len(store.read("a")) == 2

    def test_a_lease_that_was_taken_over_stays_lost(self, store: Store) -> None:
        _add(store, "older", "a", "newer")
        old = _lease(store, _ANN, "a")
        store.heartbeat(_ANN, _OVER)
        assert _claim(store, _BOB, 2) == ["older", "a"]
        store.heartbeat(_ANN, _LONG)
        assert not store.held("ann")
        for after in (1, 7):  # told before a conflict, since trying again is of no use
            with pytest.raises(LeaseLost):
                store.append(
                    Append("newer", 1, [b"x"], _QUEUED),
                    Append("a", after, [b"x"], _QUEUED, lease=old),
                )
        assert [len(log) for _, log in store.scan()] == [1, 1, 1]

    def test_an_earlier_lease_of_the_same_holder_is_refused(self, store: Store) -> None:
        _add(store, "a")
        old = _lease(store, _ANN, "a")
        store.append(Append("a", 1, [b"settled"], None, lease=old))
        assert not store.held("ann")
        store.append(Append("a", 2, [b"reopened"], _QUEUED))
        assert _lease(store, _ANN, "a").epoch > old.epoch
        with pytest.raises(LeaseLost):
            store.append(Append("a", 3, [b"x"], _QUEUED, lease=old))

    def test_a_new_job_can_be_leased_from_the_start(self, store: Store) -> None:
        store.heartbeat(_ANN, _LONG)
        store.append(Append("a", 0, [b"x"], _QUEUED, holder="ann"))
        store.append(Append("b", 0, [b"x"], _QUEUED, holder="never-heard-of"))
        assert _claim(store, _BOB) == ["b"]
        [(lease, seq)] = store.held("ann")
        store.append(Append("a", seq, [b"y"], _QUEUED, lease=lease))

    def test_handing_back_frees_only_ones_own_jobs(self, store: Store) -> None:
        _add(store, "a", "b", "c")
        assert _claim(store, _ANN, 2) + _claim(store, _BOB) == ["a", "b", "c"]
        store.hand_back("ann", [])
        store.hand_back("ann", ["b", "c", "unknown"])
        assert _claim(store, _BOB) == ["b"]
        store.hand_back("ann")
        assert list(store.holders()) == [_BOB]
        assert _claim(store, _BOB) == ["a"]

    def test_racing_holders_never_share_a_job(self, store: Store) -> None:
        jobs = [str(number) for number in range(120)]
        _add(store, *jobs)
        _claim(store, _ANN, 60)
        store.heartbeat(_ANN, _OVER)

        def drain(thread: int) -> list[str]:
            mine: list[str] = []
            while got := _claim(store, Holder(f"holder-{thread}", "host", "1"), 4):
                mine += got
            return mine

        assert sorted(job for mine in _together(5, drain) for job in mine) == sorted(jobs)


class StoreContract(_Logs, _Indexes, _Leases):
    """Subclass this as `Test...`, with a fixture `store` that gives an empty store."""


class ExtendedStoreContract(StoreContract):
    def test_an_append_after_another_record_is_refused(self, store: ExtendedStore) -> None:
        _add(store, "a", "b")
        stale = Append("b", 1, [b"x"], _QUEUED, previous=b"another job's")
        sound = Append("a", 1, [b"2"], _QUEUED, previous=b"a")
        for appends in ([stale], [sound, stale]):
            with pytest.raises(Conflict, match='"b"'):
                store.append(*appends)
        store.append(sound, Append("a", 2, [b"3"], _QUEUED, previous=b"2"))
        store.append(stale._replace(previous=b"b"))
        assert [len(log) for _, log in store.scan()] == [3, 2]

    def test_deleting_spares_another_job_under_the_same_id(self, store: ExtendedStore) -> None:
        _add(store, "a", "b", "c")
        ends = [End("a", 1, b"a"), End("b", 1, b"another"), End("c", 2, b"c"), End("d", 1, b"d")]
        assert list(store.delete_unchanged(ends)) == ["a"]
        assert _jobs(store) == ["b", "c"]

    def test_what_could_be_claimed_is_listed_with_its_first_record(
        self, store: ExtendedStore
    ) -> None:
        _add(store, "z", "held", "a")
        _add(store, "bound", listing=Listing(True, _BOB.host))
        _add(store, "embedded", listing=_EMBEDDED)
        _add(store, "settled", listing=None)
        store.append(Append("a", 1, [b"later"], _QUEUED))
        _lease(store, _BOB, "held")
        assert list(store.unclaimed(_ANN)) == [("z", b"z"), ("a", b"a")]
        store.heartbeat(_BOB, _OVER)
        assert [job for job, _ in store.unclaimed(_BOB)] == ["z", "held", "a", "bound"]

    def test_ids_are_looked_up_together_and_by_their_beginning(self, store: ExtendedStore) -> None:
        _add(store, "a_2", "a_10", "a", "A_1", "a`", "ab1", "a_é")
        assert list(store.ids("a_")) == ["a_2", "a_10", "a_é"]
        assert set(store.existing(["a", "b", "a_2", "a\0"])) == {"a", "a_2"}
        assert not store.existing([])
