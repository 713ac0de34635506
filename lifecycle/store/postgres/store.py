"""The store's contract in SQL. Each call is one statement, which is safe to send twice."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from hashlib import sha256
from typing import Any, NamedTuple

import psycopg

from lifecycle.core.errors import StoreError
from lifecycle.store import refusals
from lifecycle.store.base import Append, End, Holder, Lease, Listing
from lifecycle.store.postgres.pool import Cursor, Pool
from lifecycle.store.statements import named_statements, text_beside

SQL = named_statements(text_beside(__file__, "statements.sql"))
SCHEMA_VERSION = 1

Log = Sequence[tuple[int, bytes]]

# A scan holds this much at a time, plus one log.
_BATCH_JOBS = 512
_BATCH_BYTES = 1 << 20
_REFUSED = "LC001"


class PostgresStore:
    def __init__(self, url: str, *, read_only: bool = False, create: bool = True) -> None:
        self._pool = Pool(url)
        self._read_only = read_only
        try:
            version, self._oid = self._pool.run(lambda cursor, _: self._find_schema(cursor, create))
            if version > SCHEMA_VERSION:
                raise refusals.newer_schema(self.name, version, SCHEMA_VERSION)
        except BaseException:
            self.close()
            raise

    @property
    def name(self) -> str:
        return self._pool.name

    def _find_schema(self, cursor: Cursor, create: bool) -> tuple[int, int]:
        """Return the schema's version and identity, having made the schema if need be."""
        contents = _schema_contents(cursor)
        if create and not any(contents):
            cursor.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            cursor.execute(SQL["lock_schema"])
            contents = _schema_contents(cursor)
            if not contents:  # an administrator may have made it for a user who cannot
                self._create_schema(cursor)
            if not any(contents):
                cursor.execute(text_beside(__file__, "schema.sql"), binary=False)
                contents = _schema_contents(cursor)
            cursor.execute("COMMIT")
        if not any(contents):
            raise StoreError(f"{self.name}: there is no store in this database.")
        if "store_version" not in contents:
            raise StoreError(f'{self.name}: the schema "lifecycle" belongs to another program.')
        [(version, oid)] = cursor.execute(SQL["schema_version"])
        return version, oid

    def _create_schema(self, cursor: Cursor) -> None:
        try:
            cursor.execute("CREATE SCHEMA lifecycle")
        except psycopg.errors.InsufficientPrivilege:
            raise StoreError(
                f"{self.name}: permission denied to create the store. Have an administrator run: "
                f'CREATE SCHEMA lifecycle AUTHORIZATION "{cursor.connection.info.user}"'
            ) from None

    def append(self, *appends: Append) -> None:
        self._require_writable()
        rows = [_arguments(append) for append in appends]

        def work(cursor: Cursor, in_doubt: bool) -> tuple[str | None, int]:
            if len(rows) == 1:
                [(refusal,)] = cursor.execute(SQL["append"], (*rows[0], self._oid), prepare=True)
                return refusal, 0
            try:
                appends = json.dumps([row._asdict() for row in rows])
                [(refusal, place)] = cursor.execute(SQL["append_all"], (appends, self._oid))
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
        if refusal == "conflict":
            raise refusals.conflict(appends[place].job, appends[place].after)
        if refusal is not None:
            raise StoreError(f"{self.name}: the server did not keep the job's policy. Try again.")

    def read(self, job: str, after: int = 0) -> Log:
        rows = self._look_up("read", job, after)
        log = [(seq, record) for _, seq, record in rows if seq is not None]
        return _up_to(rows[0][0], log) if rows else []

    def scan(self, *, unsettled: bool = False) -> Iterator[tuple[str, Log]]:
        [(newest,)] = self._rows("newest_job")
        reached = 0
        while rows := self._rows(
            "next_logs", reached, newest, unsettled, _BATCH_JOBS, _BATCH_BYTES
        ):
            for _, job, end, seqs, records in rows:
                yield job, _up_to(end, list(zip(seqs or (), records or (), strict=True)))
            reached = rows[-1][0]

    def find(self, external_id: str) -> Sequence[str]:
        return [job for (job,) in self._look_up("find", external_id)]

    def policy(self, digest: str) -> bytes | None:
        return next((content for (content,) in self._look_up("policy", digest)), None)

    def indexed(self, job: str) -> tuple[Listing | None, Collection[str]]:
        for claimable, host, external_ids in self._look_up("indexed", job):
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
        asked = ids, seqs, _bytea_array(sums)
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
        if not self._write("heartbeat", *holder, term.total_seconds(), self._oid):
            raise self._replaced()

    def holders(self) -> Sequence[Holder]:
        return [Holder(*row) for row in self._rows("holders")]

    def claim(self, holder: Holder, limit: int, job: str | None = None) -> Sequence[Lease]:
        self._require_writable()
        if limit <= 0:
            return []
        nonce = _nonce()
        statement, wanted = ("claim", limit) if job is None else ("claim_one", job)

        def work(cursor: Cursor, in_doubt: bool) -> list[tuple[Any, ...]]:
            if in_doubt and (got := cursor.execute(SQL["claimed"], (holder.id, nonce)).fetchall()):
                return got
            return cursor.execute(
                SQL[statement], (holder.id, holder.host, nonce, wanted)
            ).fetchall()

        claimed = sorted(self._pool.run(work, writes=True))
        return [Lease(name, holder.id, epoch) for _, name, epoch in claimed]

    def held(self, holder: str) -> Sequence[tuple[Lease, int]]:
        return [(Lease(job, holder, epoch), end) for job, epoch, end in self._rows("held", holder)]

    def hand_back(self, holder: str, jobs: Collection[str] | None = None) -> None:
        if jobs is None:
            self._write("hand_back_all", holder)
        else:
            self._write("hand_back", holder, list(jobs))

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


class _Arguments(NamedTuple):
    """What the function lifecycle.append takes, in its order, and then what is checked first."""

    nonce: int
    job: str
    after: int
    records: str
    size_bytes: int
    relist: bool
    claimable: bool | None
    host: str | None
    external_ids: list[str] | None
    digests: list[str] | None
    policy_sums: str | None
    lessee: str | None
    epoch: int | None
    holder: str | None
    previous_sum: str | None


def _arguments(append: Append) -> _Arguments:
    listing, lease, policies = append.listing, append.lease, dict(append.policies)
    sums = [sha256(content).digest() for content in policies.values()]
    return _Arguments(
        nonce=_nonce(),
        job=append.job,
        after=append.after,
        records=_bytea_array(append.records),
        size_bytes=sum(map(len, append.records)),
        relist=append.relist,
        claimable=listing.claimable if listing else None,
        host=listing.host if listing else None,
        external_ids=list(dict.fromkeys(append.external_ids)) or None,
        digests=list(policies) or None,
        policy_sums=_bytea_array(sums) if sums else None,
        lessee=lease.holder if lease else None,
        epoch=lease.epoch if lease else None,
        holder=append.holder if listing else None,
        previous_sum=rf"\x{sha256(append.previous).hexdigest()}" if append.previous else None,
    )


def _bytea_array(values: Sequence[bytes]) -> str:
    """Spell the array as text, which serves as a parameter and inside JSON alike."""
    return "{" + ",".join([rf"\\x{value.hex()}" for value in values]) + "}"


def _nonce() -> int:
    return int.from_bytes(os.urandom(8), signed=True)


def _schema_contents(cursor: Cursor) -> set[str | None]:
    """Return the names in the schema: just None if it is empty, and nothing if it is missing."""
    return {name for (name,) in cursor.execute(SQL["schema_contents"])}


def _up_to(end: int, log: list[tuple[int, bytes]]) -> Log:
    """Make a log that does not end where its job's row says read as damaged, at that place."""
    if log and log[-1][0] == end:
        return log
    return [*(row for row in log if row[0] < end), (end, b"")]
