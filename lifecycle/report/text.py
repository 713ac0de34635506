"""Others' text made harmless, and our own values spelled for people."""

import json
from datetime import datetime, timedelta

from lifecycle.analysis.local_time import local
from lifecycle.core.escaping import escaped


def safe(value: object) -> str:
    """Return text for one line of a terminal: control characters are shown, and not obeyed."""
    return escaped(str(value))


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def json_line(value: object) -> str:
    """Return one line of JSON Lines. It is ASCII, so it too is harmless in a terminal."""
    return json.dumps(value, allow_nan=False) + "\n"


def show_time(at: datetime) -> str:
    return f"{local(at):%Y-%m-%d %H:%M:%S %Z}"


def brief(span: timedelta) -> str:
    """Spell a measured time for a column: 0.4s, 2m 30s, 3d 4h."""
    seconds = max(span.total_seconds(), 0)
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    terms = list(zip((*divmod(hours, 24), minute, second), "dhms", strict=True))
    largest = next(n for n, (count, _) in enumerate(terms) if count)
    return " ".join(f"{count}{unit}" for count, unit in terms[largest : largest + 2] if count)


def show_amount(amount: float) -> str:
    """Spell core-hours and the like: 2,409 or 3.5 or 0.02."""
    if 0 < amount < 0.005:
        return "<0.01"
    digits = 0 if amount >= 100 or amount == 0 else 1 if amount >= 1 else 2
    return f"{amount:,.{digits}f}"


def show_size(size: int | None) -> str:
    """Spell a measured amount of memory, to three figures."""
    if size is None:
        return ""
    power = max(size.bit_length() - 1, 0) // 10
    amount, unit = size / 1_024**power, ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")[power]
    return f"{amount:.0f} {unit}" if amount >= 100 else f"{amount:.3g} {unit}"
