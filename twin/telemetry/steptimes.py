"""The duration of every finished step, at eight bytes each, and their exact percentiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Tail(NamedTuple):
    p50_ps: int
    p99_ps: int
    max_ps: int


class StepTimes:
    def __init__(self) -> None:
        self.count = 0
        self.total_ps = 0
        self._store = np.empty(1024, np.int64)
        self._tail: Tail | None = None

    def extend(self, durations_ps: Sequence[int]) -> None:
        if not durations_ps:
            return
        end = self.count + len(durations_ps)
        if end > len(self._store):
            self._store = np.resize(self._store, 2 * end)
        self._store[self.count : end] = durations_ps
        self.count = end
        self.total_ps += sum(durations_ps)
        self._tail = None

    @property
    def durations_ps(self) -> NDArray[np.int64]:
        """In step order. Later steps never change the array that is returned."""
        return self._store[: self.count]

    @property
    def mean_ps(self) -> float | None:
        return self.total_ps / self.count if self.count else None

    @property
    def tail(self) -> Tail | None:
        """Nearest-rank percentiles, or None before the first step has ended."""
        if self._tail is None and self.count:
            places = [-(-self.count * percent // 100) - 1 for percent in (50, 99, 100)]
            self._tail = Tail(*np.partition(self.durations_ps, places)[places].tolist())
        return self._tail
