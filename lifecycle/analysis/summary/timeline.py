"""Failed attempts over time, counted in steps that widen as the period grows."""

from collections import Counter, defaultdict
from datetime import timedelta
from typing import NamedTuple

from lifecycle.analysis.local_time import local
from lifecycle.core.rows import from_us

# Each divides the next, so counts can be moved to a wider step exactly.
_STEPS_US = [
    minutes * 60_000_000
    for minutes in (1, 5, 15, 60, 180, 360, 1_440, *(10_080 * 4**n for n in range(12)))
]
_MAX_STEPS = 100
_MAX_COUNTS = 2_000


class Series(NamedTuple):
    start_us: int
    step_us: int
    counts: list[Counter[str]]  # for each step, by cause


class Timeline:
    def __init__(self) -> None:
        self.untimed = 0
        self._step_us = _STEPS_US[0]
        self._offset_us: int | None = None  # of the time zone, so that a day begins at midnight
        self._counts: defaultdict[tuple[int, str], int] = defaultdict(int)

    def add(self, at_us: int | None, cause: str) -> None:
        if at_us is None:
            self.untimed += 1
            return
        if self._offset_us is None:
            offset = local(from_us(at_us)).utcoffset() or timedelta(0)
            self._offset_us = offset // timedelta(microseconds=1)
        self._counts[(at_us + self._offset_us) // self._step_us, cause] += 1
        if len(self._counts) > _MAX_COUNTS:
            self._widen()

    def _widen(self) -> None:
        wider = next(step for step in _STEPS_US if step > self._step_us)
        counts, self._counts = self._counts, defaultdict(int)
        for (step, cause), count in counts.items():
            self._counts[step * self._step_us // wider, cause] += count
        self._step_us = wider

    def series(self, first_us: int, last_us: int) -> Series | None:
        """Return the counts over at least that period; None if no failure has a time."""
        if (offset := self._offset_us) is None:
            return None
        while True:
            steps = [step for step, _ in self._counts]
            steps += [(at + offset) // self._step_us for at in (first_us, last_us)]
            if max(steps) - (first := min(steps)) < _MAX_STEPS:
                break
            self._widen()
        counts = [Counter[str]() for _ in range(first, max(steps) + 1)]
        for (step, cause), count in self._counts.items():
            counts[step - first][cause] = count
        return Series(first * self._step_us - offset, self._step_us, counts)
