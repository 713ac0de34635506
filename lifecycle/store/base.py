"""What every store promises. A store keeps bytes in order, and knows nothing of events."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lifecycle.core.errors import StoreError
from lifecycle.core.rows import JobRow

if TYPE_CHECKING:
    from lifecycle.store.rows import RowTables

Records = Sequence[tuple[int, bytes]]  # (seq, record), in order


class Conflict(StoreError):
    """The log does not end at the expected seq: read it again and decide again."""


class LeaseLost(StoreError):
    """The lease has run out or passed to another holder."""


class StoreGone(StoreError):
    """The store was deleted or replaced while it was open. Trying again is of no use."""


class Holder(NamedTuple):
    """A handler process that may hold leases."""

    id: str  # never used by another process
    host: str
    process: str  # lets a handler on the same host tell whether this one still lives


class Lease(NamedTuple):
    job: str
    holder: str
    epoch: int  # rises whenever the job is claimed


class Listing(NamedTuple):
    """An unsettled job's line in the index. It is derived from the log."""

    claimable: bool  # a handler can run it; otherwise it belongs to an embedding host
    host: str | None  # only a holder on this host may claim it


class Slot(NamedTuple):
    """Where a task stands with its array's throttle."""

    array: str
    throttle: int
    held: bool  # once it is not, as many waiting tasks are woken as there are free slots
    must_fit: bool = False  # it is a Conflict if the others hold every slot


class Append(NamedTuple):
    job: str
    after: int  # the seq at which the log must end; 0 for a new job
    records: Sequence[bytes]
    listing: Listing | None  # None once the job is settled, which also ends its lease
    relist: bool = True  # False promises that the listing is the one already stored
    external_ids: Sequence[str] = ()  # to add to the index behind find()
    policies: Sequence[tuple[str, bytes]] = ()  # (digest, content); mends a damaged copy
    lease: Lease | None = None  # checked inside the transaction
    holder: str | None = None  # leases a new job to this holder from the start
    # An ExtendedStore heeds the rest. Any other may ignore it.
    previous: bytes | None = None  # the record at *after*: the id may have passed to another job
    row: JobRow | None = None  # for the read model, if the job is now settled
    slot: Slot | None = None
    # A job that waits loses its lease, and cannot be claimed until one of the names is woken or a
    # slot is free. No names end its wait, and None leaves that as it is.
    waits_for: Sequence[str] | None = None
    waits_for_slot: bool = False
    wakes: Sequence[str] = ()  # settling, reopening or deleting a job wakes its id anyway


class Unfolded(NamedTuple):
    job: str
    records: Records


class End(NamedTuple):
    """Where a job's log ends, and with what."""

    job: str
    seq: int
    record: bytes


class Store(Protocol):
    """Safe across threads and fork. Every failure is a StoreError."""

    @property
    def name(self) -> str:
        """The path or URL, without any password."""

    def append(self, *appends: Append) -> None:
        """Write all or nothing, and return once it is durable. Raises Conflict or LeaseLost."""

    def read(self, job: str, after: int = 0) -> Sequence[tuple[int, bytes]]:
        """Return the job's (seq, record) above *after*, in order; none for an unknown job."""

    def scan(self, *, unsettled: bool = False) -> Iterator[tuple[str, Sequence[tuple[int, bytes]]]]:
        """Yield each job with its log, oldest job first, in bounded memory.

        The caller may use the store between two jobs.
        """

    def find(self, external_id: str) -> Sequence[str]:
        """Return the jobs that have had this scheduler id, the latest to get it first."""

    def policy(self, digest: str) -> bytes | None: ...

    def indexed(self, job: str) -> tuple[Listing | None, Collection[str]]:
        """Return the job's listing and external ids, as the index has them."""

    def reindex(
        self, job: str, seq: int, listing: Listing | None, external_ids: Collection[str]
    ) -> None:
        """Replace what the index says of a job whose log ends at *seq*. Raises Conflict."""

    def delete(self, jobs: Collection[tuple[str, int]]) -> Sequence[str]:
        """Remove each (job, seq) whose log still ends at that seq, and return those removed."""

    def check(self) -> Sequence[str]:
        """Describe any damage to the store's own structure."""

    def heartbeat(self, holder: Holder, term: timedelta) -> None:
        """Let the holder's leases run for *term* from now, by the store's clock.

        A lease that another holder has claimed meanwhile stays lost.
        """

    def holders(self) -> Sequence[Holder]:
        """Return the holders whose term has not run out."""

    def claim(self, holder: Holder, limit: int, job: str | None = None) -> Sequence[Lease]:
        """Lease up to *limit* claimable jobs that no live holder has, oldest first; or just *job*.

        Holders that claim at the same time do not wait for each other's jobs.
        """

    def held(self, holder: str) -> Sequence[tuple[Lease, int]]:
        """Return the holder's leases, each with the seq at which its job's log ends."""

    def hand_back(self, holder: str, jobs: Collection[str] | None = None) -> None:
        """End the holder's leases on *jobs*; or all of them, and forget the holder."""

    def close(self) -> None: ...


class ExtendedStore(Store, Protocol):
    """What our own stores do besides. For any other, store/basic.py makes do without."""

    def delete_unchanged(self, ends: Collection[End]) -> Sequence[str]:
        """Remove each job whose log still has that end, and return those removed."""

    def row_tables(self) -> "RowTables | None":
        """Return the read model's tables, if the store has them and they may be used."""

    def unclaimed(self, holder: Holder) -> Iterable[tuple[str, bytes]]:
        """Return the jobs that the holder could claim, oldest first, each with its first record."""

    def ids(self, prefix: str) -> Sequence[str]:
        """Return the ids that begin so, oldest job first. The prefix ends in "_"."""

    def slots(self, array: str) -> Collection[str] | None:
        """Return the tasks that hold a slot of a throttled array; None if it keeps no count."""

    def existing(self, jobs: Sequence[str]) -> Collection[str]:
        """Return those of the ids that are taken."""
