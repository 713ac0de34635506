"""The store's contract in SQL."""

import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

from lifecycle.core.errors import StoreError, quoted
from lifecycle.store import forks, refusals
from lifecycle.store.base import (
    Append,
    Conflict,
    End,
    Holder,
    Lease,
    LeaseLost,
    Listing,
    Records,
    Unfolded,
)
from lifecycle.store.columns import ATTEMPT_COLUMNS, JOB_COLUMNS, Columns, to_columns
from lifecycle.store.sqlite import file
from lifecycle.store.sqlite.access import ReadOnly, ReadWrite
from lifecycle.store.sqlite.group import GroupCommit, Ticket
from lifecycle.store.statements import named_statements, text_beside

if TYPE_CHECKING:
    from lifecycle.store.rows import RowTables

T = TypeVar("T")

SQL = named_statements(text_beside(__file__, "statements.sql"))


_ADD_JOB_ROW, _ADD_ATTEMPT_ROW = (
    f"INSERT OR REPLACE INTO {table} (job, {', '.join(names)}) VALUES (?{', ?' * len(names)})"
    for table, names in (("job_rows", JOB_COLUMNS), ("attempt_rows", ATTEMPT_COLUMNS))
)

# A scan holds this much at a time, plus one log.
_BATCH_JOBS = 256
_BATCH_BYTES = 1 << 20


class SQLiteStore:
    def __init__(self, path: str, *, read_only: bool = False, create: bool = True) -> None:
        if "\0" in path:
            raise StoreError(f"{quoted(path)}: a file's name cannot hold a NUL.")
        self._file = ReadOnly(path) if read_only else ReadWrite(path, create=create)
        self._format_2: bool = not read_only
        self._group = GroupCommit()
        forks.watch(self)

    @property
    def name(self) -> str:
        return self._file.name

    def append(self, *appends: Append) -> None:
        self._group.submit(appends, self._commit)

    def _commit(self, group: list[Ticket]) -> None:
        try:
            self._file.write(partial(_append_group, group))
        except Exception as error:
            if len(group) > 1:  # the fault may be one caller's, such as a record too big to fit
                for ticket in group:
                    self._commit([ticket])
                return
            group[0].error = error
        for ticket in group:
            ticket.done = True

    def read(self, job: str, after: int = 0) -> Records:
        return self._rows("read", job, after)

    def scan(self, *, unsettled: bool = False) -> Iterator[tuple[str, Records]]:
        statement = SQL["unsettled_jobs" if unsettled else "jobs"]
        [(newest,)] = self._rows("newest_job")
        reached = 0
        while reached < newest:
            last, batch = self._file.read(partial(_next_batch, statement, reached, newest))
            reached = max(last, reached + 1)  # a damaged key must not send the scan round for ever
            yield from batch

    def find(self, external_id: str) -> Sequence[str]:
        return [job for (job,) in self._rows("find", external_id)]

    def policy(self, digest: str) -> bytes | None:
        return next((content for (content,) in self._rows("policy", digest)), None)

    def indexed(self, job: str) -> tuple[Listing | None, Collection[str]]:
        waits = "EXISTS (SELECT 1 FROM waits WHERE job = number)" if self._has_format_2() else "0"
        rows: list[Any] = self.select(SQL["indexed"].format(waits=waits), (job,), list)
        claimable, host, _ = rows[0] if rows else (None, None, None)
        listing = None if claimable is None else Listing(bool(claimable), host)
        return listing, {external_id for _, _, external_id in rows if external_id is not None}

    def reindex(
        self, job: str, seq: int, listing: Listing | None, external_ids: Collection[str]
    ) -> None:
        def work(db: sqlite3.Connection) -> None:
            number, end, _ = _locate(db, job)
            if number is None or end != seq:
                raise refusals.conflict(job, seq)
            _list(db, number, listing)
            had = {external_id for (external_id,) in db.execute(SQL["external_ids"], (number,))}
            wanted = set(external_ids)
            db.executemany(SQL["delete_external_id"], [(number, each) for each in had - wanted])
            db.executemany(SQL["add_external_id"], [(number, each) for each in wanted - had])

        self._file.write(work)

    def delete(self, jobs: Collection[tuple[str, int]]) -> Sequence[str]:
        return self._file.write(lambda db: [job for job, seq in jobs if _delete(db, job, seq)])

    def delete_unchanged(self, ends: Collection[End]) -> Sequence[str]:
        return self._file.write(lambda db: [end.job for end in ends if _delete(db, *end)])

    def check(self) -> Sequence[str]:
        return self._file.read(_check)

    def heartbeat(self, holder: Holder, term: timedelta) -> None:
        def work(db: sqlite3.Connection) -> None:
            now = _now_us()
            db.execute(SQL["forget_expired_holders"], (now,))
            if self._file.network_filesystem:
                self._require_only_host(holder, db.execute(SQL["holders"], (now,)).fetchall())
            db.execute(SQL["heartbeat"], (*holder, now + term // timedelta(microseconds=1)))

        self._file.write(work)

    def _require_only_host(self, holder: Holder, live: list[tuple[str, str, str]]) -> None:
        for _, host, _ in live:
            if host != holder.host:
                raise StoreError(
                    f"{self.name}: a handler on {quoted(host)} is using this store, and on "
                    f"{self._file.network_filesystem} only one host at a time can. "
                    "Stop that handler, or use PostgreSQL."
                )

    def holders(self) -> Sequence[Holder]:
        return [Holder(*row) for row in self._rows("holders", _now_us())]

    def claim(self, holder: Holder, limit: int, job: str | None = None) -> Sequence[Lease]:
        def work(db: sqlite3.Connection) -> list[Lease]:
            now = _now_us()
            live = {row[0] for row in db.execute(SQL["holders"], (now,))}
            if holder.id not in live or limit <= 0:
                return []
            if job is None:
                free = _oldest_free(db, holder.host, live, limit)
            else:
                free = db.execute(SQL["job_if_free"], (job, holder.host, now)).fetchall()
            db.executemany(SQL["lease"], [(holder.id, number) for number, _, _ in free])
            return [Lease(name, holder.id, epoch + 1) for _, name, epoch in free]

        return self._file.write(work)

    def unclaimed(self, holder: Holder) -> Sequence[tuple[str, bytes]]:
        return self._rows("unclaimed", holder.host, _now_us())

    def held(self, holder: str) -> Sequence[tuple[Lease, int]]:
        return [(Lease(job, holder, epoch), end) for job, epoch, end in self._rows("held", holder)]

    def hand_back(self, holder: str, jobs: Collection[str] | None = None) -> None:
        def work(db: sqlite3.Connection) -> None:
            if jobs is None:
                db.execute(SQL["hand_back_all"], (holder,))
                db.execute(SQL["forget_holder"], (holder,))
            else:
                db.executemany(SQL["hand_back"], [(holder, job) for job in jobs])

        self._file.write(work)

    def ids(self, prefix: str) -> Sequence[str]:
        return [job for (job,) in self._rows("ids", prefix.removesuffix("_"))]

    def existing(self, jobs: Sequence[str]) -> Collection[str]:
        return self._file.read(
            lambda db: {job for job in jobs if db.execute(SQL["number"], (job,)).fetchall()}
        )

    def slots(self, array: str) -> Collection[str] | None:
        return [job for (job,) in self._rows("slots", array)] if self._has_format_2() else None

    def row_tables(self) -> "RowTables | None":
        with forks.held_off():
            from lifecycle.store.rows import RowTables

        return RowTables(self) if self._has_format_2() else None

    def select(
        self, statement: str, values: Sequence[object], take: Callable[[Iterable[Any]], T]
    ) -> T:
        return self._file.read(lambda db: take(db.execute(_in_our_dialect(statement), values)))

    def change(self, statement: str, values: Sequence[object]) -> None:
        self._file.write(lambda db: db.execute(_in_our_dialect(statement), values))

    def logs(self, numbers: Sequence[int]) -> Mapping[int, Unfolded]:
        return self._file.read(partial(_logs, numbers)) if numbers else {}

    def close(self) -> None:
        self._file.close()

    def before_fork(self) -> None:
        pass

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:  # what the parent's threads were waiting to append is the parent's to write
            self._group = GroupCommit()

    def _has_format_2(self) -> bool:
        """A store that is only read may lack it, until a writer comes."""
        self._format_2 = self._format_2 or self._file.read(file.has_format_2)
        return self._format_2

    def _rows(self, statement: str, *values: object) -> list[Any]:
        return self._file.read(lambda db: db.execute(SQL[statement], values).fetchall())


def _in_our_dialect(statement: str) -> str:
    return statement.replace("lifecycle.", "").replace("$", "?")


def _now_us() -> int:
    return time.time_ns() // 1000


def _append_group(group: list[Ticket], db: sqlite3.Connection) -> None:
    for ticket in group:
        # A lone append is refused before it has written anything, and so has nothing to undo.
        several = len(ticket.appends) > 1
        ticket.error = None
        if several:
            db.execute("SAVEPOINT ticket")
        try:
            for append in ticket.appends:
                _append(db, append)
        except (Conflict, LeaseLost) as refusal:
            ticket.error = refusal
            if several:
                db.execute("ROLLBACK TO ticket")
        if several:
            db.execute("RELEASE ticket")


def _append(db: sqlite3.Connection, append: Append) -> None:
    job, after, records, listing, relist, external_ids, policies, lease, holder = append[:9]
    if lease is not None and not db.execute(SQL["lease_stands"], (*lease, _now_us())).fetchall():
        raise refusals.lease_lost(job)
    number, end, last = _locate(db, job)
    if end != after or append.previous not in (None, last):
        raise refusals.conflict(job, after)
    slot = append.slot
    if slot and slot.must_fit and not db.execute(SQL["slot_fits"], (number, *slot[:2])).fetchall():
        raise refusals.no_slot(job)
    if policies:
        db.executemany(SQL["add_policy"], policies)
    if number is None:
        if not records:
            return
        listed = (*listing, holder, holder is not None) if listing else (None, None, None, 0)
        number = db.execute(SQL["add_job"], (job, *listed)).lastrowid
        assert number is not None
    elif relist:
        _list(db, number, listing)
    db.executemany(SQL["add_record"], enumerate(records, (number << 32) + after + 1))
    for external_id in external_ids:
        db.execute(SQL["add_external_id"], (number, external_id))
    if columns := append.row and to_columns(append.row):
        _keep_row(db, number, columns)
    _keep_order(db, number, append)


def _keep_order(db: sqlite3.Connection, number: int, append: Append) -> None:
    slot, for_slot = append.slot, append.waits_for_slot
    if append.waits_for is not None or for_slot:
        db.execute(SQL["end_wait"], (number,))
    if names := [slot.array] if slot and for_slot else append.waits_for:
        db.executemany(SQL["add_wait"], [(number, name, for_slot) for name in names])
        db.execute(SQL["set_aside"], (number,))
    for name in append.wakes:
        db.execute(SQL["wake"], (name,))
    if slot and slot.held:
        db.execute(SQL["take_slot"], (number, slot.array))
    elif slot and append.after:
        db.execute(SQL["free_slot"], (number,))
        db.execute(SQL["wake_for_slots"], (slot.array, slot.throttle))


def _keep_row(db: sqlite3.Connection, number: int, columns: Columns) -> None:
    # The triggers have listed the job, unless it has its row already or is not known as settled.
    if db.execute(SQL["no_longer_missing"], (number,)).rowcount:
        db.execute(_ADD_JOB_ROW, (number, *columns.job))
        db.executemany(_ADD_ATTEMPT_ROW, [(number, *attempt) for attempt in columns.attempts])
        if columns.labels:
            db.executemany(SQL["add_label"], [(number, label) for label in columns.labels])


def _delete(db: sqlite3.Connection, job: str, seq: int, record: bytes | None = None) -> bool:
    number, end, last = _locate(db, job)
    if number is None or end != seq or record not in (None, last):
        return False
    for statement in ("delete_records", "delete_external_ids", "delete_job"):
        db.execute(SQL[statement], (number,))
    return True


def _locate(db: sqlite3.Connection, job: str) -> tuple[int | None, int, bytes | None]:
    """Return the job's number, the seq at which its log ends, and its last record."""
    rows: list[tuple[int, int, bytes | None]] = db.execute(SQL["locate"], (job,)).fetchall()
    return rows[0] if rows else (None, 0, None)


def _list(db: sqlite3.Connection, number: int, listing: Listing | None) -> None:
    if listing is None:
        db.execute(SQL["unlist"], (number,))
    else:
        db.execute(SQL["list"], (number, *listing))


def _next_batch(
    statement: str, after: int, newest: int, db: sqlite3.Connection
) -> tuple[int, list[tuple[str, Records]]]:
    """Return the next logs, and the number that the scan has then reached."""
    batch: list[tuple[str, Records]] = []
    size = 0
    db.execute("BEGIN")
    try:
        jobs = db.execute(statement, (after, newest, _BATCH_JOBS)).fetchall()
        for number, job in jobs:
            log = _log_unless_torn(db, number)
            batch.append((job.decode(errors="replace"), log))
            size += sum(map(len, map(itemgetter(1), log)))
            if size > _BATCH_BYTES:
                return number, batch
        return (jobs[-1][0] if len(jobs) == _BATCH_JOBS else newest), batch
    finally:
        db.rollback()


def _logs(numbers: Sequence[int], db: sqlite3.Connection) -> dict[int, Unfolded]:
    db.execute("BEGIN")
    try:
        return {
            number: Unfolded(job.decode(errors="replace"), _log_unless_torn(db, number))
            for number in numbers
            for (job,) in db.execute(SQL["id"], (number,)).fetchall()
        }
    finally:
        db.rollback()


def _log_unless_torn(db: sqlite3.Connection, number: int) -> Records:
    """A damaged page costs only the jobs that have records on it."""
    try:
        return db.execute(SQL["log"], (number,)).fetchall()
    except sqlite3.DatabaseError as error:
        if file.code_of(error) != sqlite3.SQLITE_CORRUPT:
            raise
        return []


def _oldest_free(
    db: sqlite3.Connection, host: str, live: Collection[str], limit: int
) -> list[tuple[int, str, int]]:
    """Take the head of each queue that *host* may draw on, never passing over a leased job."""
    free: list[tuple[int, str, int]] = []
    for bound_to in (None, host):
        free += db.execute(SQL["free_jobs"], (bound_to, limit))
    holder = ""
    while holder := db.execute(SQL["next_lease_holder"], (holder,)).fetchall()[0][0]:
        if holder not in live:
            for bound_to in (None, host):
                free += db.execute(SQL["jobs_left_by"], (holder, bound_to, limit))
    return sorted(free)[:limit]


def _check(db: sqlite3.Connection) -> list[str]:
    try:
        found = [text for (text,) in db.execute("PRAGMA integrity_check") if text != "ok"]
        problems = [line for text in found for line in text.splitlines() if line[:3] != "***"]
        strays = [] if problems else db.execute(SQL["strays"]).fetchall()
    except sqlite3.DatabaseError as error:
        if file.code_of(error) != sqlite3.SQLITE_CORRUPT:
            raise
        return [str(error)]
    return problems + [f"{what} that belong to no job: {count}" for what, count in strays if count]
