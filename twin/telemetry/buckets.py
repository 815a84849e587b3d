"""Histogram buckets under 1% wide, of which a run shows only a few hundred.

A quantile read from a histogram is off by at most its bucket's width, and a grid this fine has
thousands of bounds between a microsecond and an hour. So the first step picks one decade of the
grid, from half its duration up. Those series exist from then on, which is what `rate()` needs. A
step outside that decade adds only the two bounds around it.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

PER_DECADE = 256
BOUNDS_PS = [
    round(1000 * 10 ** (place / PER_DECADE)) * 10**decade
    for decade in range(17)  # From a nanosecond to beyond the largest int64.
    for place in range(PER_DECADE)
]


class FineHistogram:
    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._shown: set[int] = set()

    def extend(self, durations_ps: Sequence[int]) -> None:
        if durations_ps and not self._shown:
            lowest = bisect_left(BOUNDS_PS, durations_ps[0] // 2)
            self._shown.update(range(lowest, lowest + PER_DECADE))
        places = [bisect_left(BOUNDS_PS, duration_ps) for duration_ps in durations_ps]
        self._counts.update(places)
        for place in set(places):
            self._shown.update((max(place - 1, 0), place))

    def cumulative(self) -> list[tuple[int, int]]:
        """Each shown upper bound in picoseconds, with the number of durations at or below it."""
        places = sorted(self._shown)
        counts = accumulate(self._counts[place] for place in places)
        return [(BOUNDS_PS[place], count) for place, count in zip(places, counts, strict=True)]
