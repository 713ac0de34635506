"""Times as records spell them. One with no zone is read in this process's, which TZ sets."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

from lifecycle.importers.remarks import bad

_EPOCH = datetime.fromtimestamp(0, UTC)
_SHORTEST = len("2026-01-02T03:04")
_USUAL = len("2026-01-02T03:04:05")
_YEARS = range(1971, 2200)
_UNSET = frozenset({"", "-", "0", "unknown", "none"})


@lru_cache(maxsize=4096)
def _offset(ten_minutes: str) -> timedelta:
    """Asking the system for each time's offset is slow."""
    local = datetime.fromisoformat(ten_minutes + "0")
    return local.replace(tzinfo=UTC) - local.astimezone(UTC)


@lru_cache(maxsize=4096)
def moment(text: str, name: str) -> datetime | None:
    """Read ISO 8601, or seconds or milliseconds since 1970. *name* is for the error."""
    text = text.strip()
    try:
        if len(text) == _USUAL and text[-3] == ":" and text[-6] == ":":
            at = datetime.fromisoformat(text + "Z") - _offset(text[:-4])
        elif len(text) >= _SHORTEST:
            at = datetime.fromisoformat(text).astimezone(UTC)
        elif text.lower() in _UNSET:
            return None
        else:
            at = _EPOCH + timedelta(milliseconds=int(text) * (1 if len(text) > 10 else 1000))
    except (ValueError, OverflowError, OSError):
        at = _EPOCH
    if at.year not in _YEARS:
        raise bad(name, text, "a time like 2026-01-31T14:05:09")
    return at
