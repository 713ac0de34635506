"""An append as the arguments of the schema's functions."""

import os
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from lifecycle.store.base import Append
from lifecycle.store.columns import ATTEMPT_COLUMNS, JOB_COLUMNS, to_columns


class Arguments(NamedTuple):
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


def arguments_of(append: Append) -> Arguments:
    listing, lease, policies = append.listing, append.lease, dict(append.policies)
    sums = [sha256(content).digest() for content in policies.values()]
    return Arguments(
        nonce=new_nonce(),
        job=append.job,
        after=append.after,
        records=bytea_array(append.records),
        size_bytes=sum(map(len, append.records)),
        relist=append.relist,
        claimable=listing.claimable if listing else None,
        host=listing.host if listing else None,
        external_ids=list(dict.fromkeys(append.external_ids)) or None,
        digests=list(policies) or None,
        policy_sums=bytea_array(sums) if sums else None,
        lessee=lease.holder if lease else None,
        epoch=lease.epoch if lease else None,
        holder=append.holder if listing else None,
        previous_sum=rf"\x{sha256(append.previous).hexdigest()}" if append.previous else None,
    )


def bytea_array(values: Sequence[bytes]) -> str:
    """Spell the array as text, which serves as a parameter and inside JSON alike."""
    return "{" + ",".join([rf"\\x{value.hex()}" for value in values]) + "}"


def new_nonce() -> int:
    return int.from_bytes(os.urandom(8), signed=True)


def format_2_arguments(append: Append, *, is_unicode: bool) -> dict[str, Any]:
    """Return what lifecycle.append_all_2 takes besides. It is empty if that has nothing to do."""
    more: dict[str, Any] = append.slot._asdict() if append.slot else {}
    columns = append.row and to_columns(append.row)
    if columns and (is_unicode or repr(columns).isascii()):
        more["job_row"] = dict(zip(JOB_COLUMNS, columns.job, strict=True))
        more["attempt_rows"] = [
            dict(zip(ATTEMPT_COLUMNS, a, strict=True)) for a in columns.attempts
        ]
        more["labels"] = columns.labels
    if append.slot and append.waits_for_slot:
        more |= {"waits_for": [append.slot.array], "waits_for_slot": True}
    elif append.waits_for is not None:
        more |= {"waits_for": list(set(append.waits_for)), "waits_for_slot": False}
    if append.wakes:
        more["wakes"] = list(append.wakes)
    return more and more | {"end_seq": append.after + len(append.records)}
