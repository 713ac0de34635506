"""The ladder that wastes least on the jobs to come, given the needs of those that came.

An attempt that gets too little is charged for the job's whole run time, and for a retry's price.
The ladder that costs least is then a shortest path through the candidate rungs.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from lifecycle.core.units import GIB, MIB

# The candidates: amounts that people can read, 1% to 2.5% apart where whole units allow it.
_DIGITS = (*range(100, 200, 2), *range(200, 500, 5), *range(500, 1_000, 10))
_WHOLE = {digits * 10**power // 100 for digits in _DIGITS for power in range(9)}
SIZES = sorted({n * MIB for n in _WHOLE if n < 10_000} | {n * GIB for n in _WHOLE})
FACTORS = [digits * 10**power / 100_000 for power in range(8) for digits in _DIGITS]

FIRST_FIT = 0.7  # the share of a tool's jobs that are not its latest

_BLUR = 0.02  # how far the same job's need may differ next time
_QUINTILES = (-1.3, -0.5, 0, 0.5, 1.3)  # of a normal distribution
_GAP_SHARE = 0.4  # so the outer quintiles reach halfway to a neighbour
_HALF_LIVES = 2  # in the whole record, for a job's weight
_OWN_HOURS = 0.7  # one run time is noisy, so the rest of a job's weight is the mean
_FAR = [1.15**step for step in range(21)]


class Need(NamedTuple):
    amount: float
    hours: float
    jobs: float = 1


class Solution(NamedTuple):
    waste: float  # what is charged and not needed, with the price of the retries
    rungs: list[float]
    retried: float  # the share of jobs that outgrow the first


def round_up(amount: float, grid: Sequence[float]) -> float:
    return grid[bisect_left(grid, amount, hi=len(grid) - 1)]


def expected(seen: Sequence[Need]) -> list[Need]:
    """Return the needs to expect after those *seen*, which are in the order of their jobs.

    Later jobs weigh more. Each need is blurred, and more so where its neighbours are far.
    """
    count = len(seen)
    weights = [2 ** (_HALF_LIVES * index / count) for index in range(count)]
    scale, mean = count / sum(weights) / len(_QUINTILES), sum(n.hours for n in seen) / count
    ordered = sorted(zip(seen, weights, strict=True))
    amounts, reach = [need.amount for need, _ in ordered], max(1, math.isqrt(count) // 2)
    needs = []
    for index, ((amount, hours, _), weight) in enumerate(ordered):
        below = _BLUR + _GAP_SHARE * math.log(amount / amounts[max(index - reach, 0)])
        above = _BLUR + _GAP_SHARE * math.log(amounts[min(index + reach, count - 1)] / amount)
        jobs = weight * scale
        hours = jobs * (_OWN_HOURS * hours + (1 - _OWN_HOURS) * mean)
        needs += [
            Need(amount * math.exp(z * (above if z > 0 else below)), hours, jobs)
            for z in _QUINTILES
        ]
    largest = [need.hours for need, _ in ordered[-3:]]
    hours = max(mean, sum(largest) / len(largest))
    return [*needs, *_larger_job(amounts, hours), *_records_again(seen, amounts[-1])]


def _larger_job(amounts: Sequence[float], hours: float) -> Iterator[Need]:
    """Imagine one job larger than any seen: a margin that shrinks as the evidence grows.

    Half of it follows the tool's own tail, by Hill's estimator. The other half is a surprise,
    beyond k times the largest need with chance 1 / k ** 2.
    """
    top, count = amounts[-1], min(len(amounts) - 1, max(3, math.isqrt(len(amounts))))
    logs = [math.log(amount / amounts[-count - 1]) for amount in amounts[len(amounts) - count :]]
    spread = min(sum(logs) / count + _BLUR, 1) if count else 0.5
    for chance in (0.9, 0.7, 0.5, 0.3, 0.1):
        yield Need(top * chance**-spread, hours / 10, 1 / 10)
    for low, high in pairwise(_FAR):
        jobs = (low**-2 - high**-2) / 2
        yield Need(top * (1 + _BLUR) * high, hours * jobs, jobs)


def _records_again(seen: Sequence[Need], top: float) -> Iterator[Need]:
    """Where the latest jobs outgrew all the earlier ones, expect that again, and as often."""
    cut = int(len(seen) * FIRST_FIT)
    record = max((need.amount for need in seen[:cut]), default=math.inf)
    jobs = len(seen) / (len(seen) - cut)
    for amount, hours, _ in seen[cut:]:
        if amount > record:
            yield Need(top * amount / record, hours * jobs, jobs)


def cheapest(
    needs: Sequence[Need],
    grid: Sequence[float],
    price: float,
    least: float = 0,
    most: float = math.inf,
) -> Solution:
    """Serve all *needs*, each taken to be from *least* to *most*, with rungs from *grid*."""
    hours: defaultdict[int, float] = defaultdict(float)
    jobs: defaultdict[int, float] = defaultdict(float)
    low, high = (bisect_left(grid, end, hi=len(grid) - 1) for end in (min(least, most), most))
    for need in needs:
        index = bisect_left(grid, need.amount, low, high)
        hours[index] += need.hours
        jobs[index] += need.jobs
    downwards = sorted(hours, reverse=True)
    rungs = [grid[index] for index in downwards]
    # For each rung: the jobs that outgrow it, what they cost afterwards, and their next rung.
    above, afterwards, following = [0.0], [0.0], [0]
    cost = time = 0.0
    for i, index in enumerate(downwards):
        time += hours[index]
        # Adding smaller jobs never makes a higher rung the best.
        cost, best = min((rungs[k] * time + afterwards[k], k) for k in range(following[i], i + 1))
        above.append(above[i] + jobs[index])
        afterwards.append(cost + price * above[-1])
        following.append(best)
    chosen = [following[-1]]
    while chosen[-1]:
        chosen.append(following[chosen[-1]])
    used = sum(min(need.amount, most) * need.hours for need in needs)
    return Solution(cost - used, [rungs[i] for i in chosen], above[chosen[0]] / above[-1])


def up_to(limit: int, rungs: Sequence[float], attempts: int) -> list[int]:
    """Keep the first rungs, and add steps of at least double that end at *limit* in time."""
    kept = rungs[: (attempts + 1) // 2] if attempts > 1 else [limit]
    ladder = sorted({min(int(rung), limit) for rung in kept})
    while ladder[-1] < limit:
        growth = max(2, (limit / ladder[-1]) ** (1 / (attempts - len(ladder))))
        rung = _round_size(ladder[-1] * growth)
        ladder.append(limit if len(ladder) + 1 == attempts else min(rung, limit))
    return ladder


def _round_size(amount: float) -> int:
    """No evidence places these rungs, so above a few GiB they are whole ones."""
    return math.ceil(amount / GIB) * GIB if amount > 4 * GIB else int(round_up(amount, SIZES))
