"""The duration of every finished step, at eight bytes each, and their percentiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_LEADING_BITS = 10
"""Durations that share so many are within 0.2% of each other."""


class Tail(NamedTuple):
    p50_ps: int
    p99_ps: int
    max_ps: int


class _Bins:
    """Counts durations by their leading bits. The longest of a bin stands for all of it."""

    def __init__(self) -> None:
        self._counts = np.zeros(64 << _LEADING_BITS, np.int64)
        self._longest_ps = np.zeros_like(self._counts)

    def extend(self, durations_ps: NDArray[np.int64]) -> None:
        mantissas, exponents = np.frexp(durations_ps)
        bins = (exponents << _LEADING_BITS) + np.ldexp(mantissas, _LEADING_BITS).astype(np.int64)
        np.add.at(self._counts, bins, 1)
        np.maximum.at(self._longest_ps, bins, durations_ps)

    def at(self, places: list[int]) -> NDArray[np.int64]:
        return self._longest_ps[np.searchsorted(self._counts.cumsum(), places, side="right")]


class StepTimes:
    def __init__(self, most_kept: int | None = None) -> None:
        """Steps beyond `most_kept` take no memory, and make the percentiles up to 0.2% high."""
        self._most_kept = most_kept
        self._kept = 0
        self._bins: _Bins | None = None
        self.count = 0
        self.total_ps = 0
        self._store = np.empty(1024, np.int64)
        self._tail: Tail | None = None

    def extend(self, durations_ps: Sequence[int]) -> None:
        if not durations_ps:
            return
        self.count += len(durations_ps)
        self.total_ps += sum(durations_ps)
        self._tail = None
        end = self.count if self._most_kept is None else min(self.count, self._most_kept)
        if end < self.count and self._bins is None:
            self._bins = _Bins()
            self._bins.extend(self.durations_ps)
        if self._bins:
            self._bins.extend(np.array(durations_ps, np.int64))
        if end > len(self._store):
            self._store = np.resize(self._store, 2 * end)
        self._store[self._kept : end] = durations_ps[: end - self._kept]
        self._kept = end

    @property
    def durations_ps(self) -> NDArray[np.int64]:
        """Those that are kept, in step order. Later steps never change the array."""
        return self._store[: self._kept]

    @property
    def mean_ps(self) -> float | None:
        return self.total_ps / self.count if self.count else None

    @property
    def tail(self) -> Tail | None:
        """Nearest-rank percentiles, or None before the first step has ended."""
        if self._tail is None and self.count:
            places = [-(-self.count * percent // 100) - 1 for percent in (50, 99, 100)]
            if self._bins:
                self._tail = Tail(*self._bins.at(places).tolist())
            else:
                self._tail = Tail(*np.partition(self.durations_ps, places)[places].tolist())
        return self._tail
