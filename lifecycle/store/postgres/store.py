"""The store's contract in SQL. Each call is one statement, which is safe to send twice."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from hashlib import sha256
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg

from lifecycle.core.errors import StoreError
from lifecycle.store import forks, refusals
from lifecycle.store.base import Append, End, Holder, Lease, Listing, Records, Unfolded
from lifecycle.store.postgres.arguments import (
    arguments_of,
    bytea_array,
    format_2_arguments,
    new_nonce,
)
from lifecycle.store.postgres.pool import Cursor, Pool
from lifecycle.store.postgres.schema import SQL, find_schema

if TYPE_CHECKING:
    from lifecycle.store.rows import RowTables

T = TypeVar("T")

# A scan holds this much at a time, plus one log.
_BATCH_JOBS = 512
_BATCH_BYTES = 1 << 20
_REFUSED = "LC001"


class PostgresStore:
    def __init__(self, url: str, *, read_only: bool = False, create: bool = True) -> None:
        self._pool = Pool(url)
        self._read_only = read_only
        try:
            self._schema = self._pool.run(
                lambda cursor, _: find_schema(
                    cursor, self.name, create=create, upgrade=not read_only
                )
            )
        except BaseException:
            self.close()
            raise

    @property
    def name(self) -> str:
        return self._pool.name

    def append(self, *appends: Append) -> None:
        self._require_writable()
        oid, _, format_2, is_unicode = self._schema
        arrays = sorted({append.slot.array for append in appends if append.slot})
        if arrays and not format_2:
            raise StoreError(
                f"{self.name}: a throttled array needs the tables of format 2, which this role "
                "cannot write. Have the store's owner run lifecycle verify --repair, and grant "
                "this role the same rights on all tables of the schema."
            )
        rows = list(map(arguments_of, appends))
        more = [format_2_arguments(each, is_unicode=is_unicode) for each in appends if format_2]

        def work(cursor: Cursor, in_doubt: bool) -> tuple[str | None, int]:
            if len(rows) == 1 and not any(more):
                [(refusal,)] = cursor.execute(SQL["append"], (*rows[0], oid), prepare=True)
                return refusal, 0
            given = json.dumps(
                [row._asdict() | (its or {}) for row, its in zip_longest(rows, more)]
            )
            statement = SQL["append_all"].format(
                function="append_all_2" if any(more) else "append_all",
                take_turn="lifecycle.take_turn($3)" if arrays else "true",
            )
            values = (given, oid, arrays) if arrays else (given, oid)
            try:
                [(refusal, place)] = cursor.execute(statement, values, prepare=True)
            except psycopg.Error as error:
                if error.sqlstate != _REFUSED:
                    raise
                return error.diag.message_primary, int(error.diag.message_detail or 1) - 1
            return refusal, place

        refusal, place = self._pool.run(work, writes=True)
        if refusal == "policy_missing":
            for policy in dict(each for append in appends for each in append.policies).items():
                self._write("keep_policy", *policy)
            refusal, place = self._pool.run(work, writes=True)
        if refusal == "replaced":
            raise self._replaced()
        if refusal == "lease_lost":
            raise refusals.lease_lost(appends[place].job)
        if refusal == "no_slot":
            raise refusals.no_slot(appends[place].job)
        if refusal == "conflict":
            raise refusals.conflict(appends[place].job, appends[place].after)
        if refusal is not None:
            raise StoreError(f"{self.name}: the server did not keep the job's policy. Try again.")

    def read(self, job: str, after: int = 0) -> Records:
        rows = self._look_up("read", job, after)
        log = [(seq, record) for _, seq, record in rows if seq is not None]
        return _up_to(rows[0][0], log) if rows else []

    def scan(self, *, unsettled: bool = False) -> Iterator[tuple[str, Records]]:
        [(newest,)] = self._rows("newest_job")
        reached = 0
        while rows := self._rows(
            "next_logs", reached, newest, unsettled, _BATCH_JOBS, _BATCH_BYTES
        ):
            yield from (_unfolded(*log) for _, *log in rows)
            reached = rows[-1][0]

    def find(self, external_id: str) -> Sequence[str]:
        return [job for (job,) in self._look_up("find", external_id)]

    def policy(self, digest: str) -> bytes | None:
        return next((content for (content,) in self._look_up("policy", digest)), None)

    def indexed(self, job: str) -> tuple[Listing | None, Collection[str]]:
        waits = "EXISTS (SELECT FROM lifecycle.waits WHERE job = number)"
        statement = SQL["indexed"].format(waits=waits if self._schema.reads_format_2 else "false")
        rows: list[Any] = [] if "\0" in job else self.select(statement, (job,), list)
        for claimable, host, external_ids in rows:
            return None if claimable is None else Listing(claimable, host), set(external_ids)
        return None, set()

    def reindex(
        self, job: str, seq: int, listing: Listing | None, external_ids: Collection[str]
    ) -> None:
        [(done,)] = self._write("reindex", job, seq, *(listing or (None, None)), list(external_ids))
        if not done:
            raise refusals.conflict(job, seq)

    def delete(self, jobs: Collection[tuple[str, int]]) -> Sequence[str]:
        return self._delete([job for job, _ in jobs], [seq for _, seq in jobs], [])

    def delete_unchanged(self, ends: Collection[End]) -> Sequence[str]:
        sums = [sha256(end.record).digest() for end in ends]
        return self._delete([end.job for end in ends], [end.seq for end in ends], sums)

    def _delete(self, ids: list[str], seqs: list[int], sums: list[bytes]) -> Sequence[str]:
        self._require_writable()
        asked = ids, seqs, bytea_array(sums)
        rows = self._pool.run(
            lambda cursor, again: cursor.execute(SQL["delete"], (*asked, again)).fetchall(),
            writes=True,
        )
        removed = {job for (job,) in rows}
        return [job for job in dict.fromkeys(ids) if job in removed]

    def check(self) -> Sequence[str]:
        strays = self._rows("strays")
        return [f"{what} that belong to no job: {count}" for what, count in strays if count]

    def heartbeat(self, holder: Holder, term: timedelta) -> None:
        if not self._write("heartbeat", *holder, term.total_seconds(), self._schema.oid):
            raise self._replaced()

    def holders(self) -> Sequence[Holder]:
        return [Holder(*row) for row in self._rows("holders")]

    def claim(self, holder: Holder, limit: int, job: str | None = None) -> Sequence[Lease]:
        self._require_writable()
        if limit <= 0:
            return []
        nonce = new_nonce()
        statement, wanted = ("claim", limit) if job is None else ("claim_one", job)

        def work(cursor: Cursor, in_doubt: bool) -> list[tuple[Any, ...]]:
            if in_doubt and (got := cursor.execute(SQL["claimed"], (holder.id, nonce)).fetchall()):
                return got
            return cursor.execute(
                SQL[statement], (holder.id, holder.host, nonce, wanted)
            ).fetchall()

        claimed = sorted(self._pool.run(work, writes=True))
        return [Lease(name, holder.id, epoch) for _, name, epoch in claimed]

    def unclaimed(self, holder: Holder) -> Sequence[tuple[str, bytes]]:
        return self._rows("unclaimed", holder.host)

    def held(self, holder: str) -> Sequence[tuple[Lease, int]]:
        return [(Lease(job, holder, epoch), end) for job, epoch, end in self._rows("held", holder)]

    def hand_back(self, holder: str, jobs: Collection[str] | None = None) -> None:
        if jobs is None:
            self._write("hand_back_all", holder)
        else:
            self._write("hand_back", holder, list(jobs))

    def ids(self, prefix: str) -> Sequence[str]:
        return [job for (job,) in self._look_up("ids", prefix.removesuffix("_"))]

    def existing(self, jobs: Sequence[str]) -> Collection[str]:
        return {job for (job,) in self._rows("existing", [job for job in jobs if "\0" not in job])}

    def slots(self, array: str) -> Collection[str] | None:
        if not self._schema.reads_format_2:
            return None
        return [job for (job,) in self._look_up("slots", array)]

    def row_tables(self) -> "RowTables | None":
        with forks.held_off():
            from lifecycle.store.rows import RowTables

        usable = self._schema.reads_format_2 if self._read_only else self._schema.writes_format_2
        return RowTables(self) if usable else None

    def select(
        self, statement: str, values: Sequence[object], take: Callable[[Iterable[Any]], T]
    ) -> T:
        return self._pool.run(lambda cursor, _: take(cursor.execute(statement, values)))

    def change(self, statement: str, values: Sequence[object]) -> None:
        self._require_writable()
        self._pool.run(lambda cursor, _: cursor.execute(statement, values), writes=True)

    def logs(self, numbers: Sequence[int]) -> Mapping[int, Unfolded]:
        rows = self._rows("logs", list(numbers)) if numbers else []
        return {number: _unfolded(*log) for number, *log in rows}

    def close(self) -> None:
        self._pool.close()

    def _replaced(self) -> StoreError:
        return refusals.gone(self.name, 'the schema "lifecycle" was replaced')

    def _require_writable(self) -> None:
        if self._read_only:
            raise refusals.opened_read_only(self.name)

    def _write(self, statement: str, *values: object) -> list[Any]:
        self._require_writable()
        return self._rows(statement, *values, writes=True)

    def _look_up(self, statement: str, key: str, *values: object) -> list[Any]:
        # PostgreSQL's text cannot hold a NUL, so nothing is stored under such a key.
        return [] if "\0" in key else self._rows(statement, key, *values)

    def _rows(self, statement: str, *values: object, writes: bool = False) -> list[Any]:
        def work(cursor: Cursor, in_doubt: bool) -> list[Any]:
            cursor.execute(SQL[statement], values)
            return cursor.fetchall() if cursor.rownumber is not None else []

        return self._pool.run(work, writes=writes)


def _unfolded(job: str, end: int, seqs: list[int] | None, records: list[bytes] | None) -> Unfolded:
    return Unfolded(job, _up_to(end, list(zip(seqs or (), records or (), strict=True))))


def _up_to(end: int, log: list[tuple[int, bytes]]) -> Records:
    """Make a log that does not end where its job's row says read as damaged, at that place."""
    if log and log[-1][0] == end:
        return log
    return [*(row for row in log if row[0] < end), (end, b"")]
