"""One time axis for a run's step times, its faults and its restarts, at any length of run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.study.brief.clock import Clock
from twin.telemetry.wording import distinct, format_seconds

Floats = NDArray[np.float64]
Span = tuple[float, float]
"""From and to, in seconds of the run."""

COLUMNS, ROWS = 600, 100
"""The grid that the drawing is rounded to, which bounds its size."""
_LOGARITHMIC_FROM = 20
_LEAST_RANGE = 0.02
"""Of the step time. A narrower axis would make noise look like an event."""


class Lane(NamedTuple):
    label: str
    spans: Sequence[Span]
    style: str
    """A class of brief.css."""
    number: int | None = None
    """As on the fabric's picture."""


class Curve(NamedTuple):
    """Step times. The twin's each hold from their time on, and are NaN while the job is down."""

    times_s: Floats
    steps_s: Floats


@dataclass(frozen=True)
class Timeline:
    template: ClassVar[str] = "timeline.html"
    clock: Clock
    end_s: float
    simulated: Curve
    lanes: Sequence[Lane]
    measured: Curve | None = None
    asked: Span | None = None

    def __bool__(self) -> bool:
        return self.end_s > 0

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(time_s / self.end_s, label) for time_s, label in self.clock.ticks(self.end_s)]

    def _columns(self, times_s: Floats) -> NDArray[np.int64]:
        return np.clip(times_s / self.end_s * COLUMNS, 0, COLUMNS - 1).astype(np.int64)

    def stretches(self, spans: Sequence[Span]) -> list[Span]:
        """The left edge and width of what the spans cover. The shortest still gets a column."""
        edges = np.zeros(COLUMNS + 1, np.int64)
        firsts, lasts = self._columns(np.array(spans, float).reshape(-1, 2).T)
        np.add.at(edges, firsts, 1)
        np.add.at(edges, lasts + 1, -1)
        turns = np.flatnonzero(np.diff(edges.cumsum() > 0, prepend=False)).reshape(-1, 2)
        return [(first / COLUMNS, (stop - first) / COLUMNS) for first, stop in turns.tolist()]

    @cached_property
    def _range_s(self) -> Span | None:
        curves = filter(None, (self.simulated, self.measured))
        steps_s = np.concatenate([each.steps_s for each in curves])
        if not len(steps_s := steps_s[steps_s > 0]):
            return None
        low = float(steps_s.min())
        return low, max(float(steps_s.max()), low * (1 + _LEAST_RANGE))

    @property
    def is_logarithmic(self) -> bool:
        return bool(self._range_s and self._range_s[1] > _LOGARITHMIC_FROM * self._range_s[0])

    def _rows(self, steps_s: Floats) -> Floats:
        """From the top."""
        scale = np.log if self.is_logarithmic else np.asarray
        low, high = scale(self._range_s or (1, 2))
        rows: Floats = np.round(ROWS * (high - scale(steps_s)) / (high - low), 1)
        return rows

    @property
    def levels(self) -> list[str]:
        """The step times at the top, the middle and the bottom of the plot."""
        if self._range_s is None:
            return []
        low, high = self._range_s
        middle = (low * high) ** 0.5 if self.is_logarithmic else (low + high) / 2
        return distinct((high, middle, low), format_seconds)

    @property
    def line(self) -> str:
        """An SVG path through the longest and shortest step of each column, so no spike is lost."""
        times_s, steps_s = self.simulated
        if not len(times_s):
            return ""
        edges_s = np.arange(COLUMNS) * self.end_s / COLUMNS
        before = times_s.searchsorted(edges_s, "right") - 1
        longest = np.where(before < 0, np.nan, steps_s[before])
        shortest, columns = longest.copy(), self._columns(times_s)
        is_within = times_s < self.end_s
        np.fmax.at(longest, columns[is_within], steps_s[is_within])
        np.fmin.at(shortest, columns[is_within], steps_s[is_within])
        moves, last = [], None
        for x, (top, bottom) in enumerate(self._rows(np.array([longest, shortest])).T.tolist()):
            if np.isnan(top):
                last = None
                continue
            is_falling = last is not None and abs(last - top) < abs(last - bottom)
            first, final = (top, bottom) if is_falling else (bottom, top)
            moves.append(f"M{x} {first:g}" if last is None else f"V{first:g}" * (first != last))
            moves.append(f"V{final:g}" * (final != first) + "h1")
            last = final
        return "".join(moves)

    @property
    def dots(self) -> str:
        """An SVG path with a dot for the longest and the shortest measured step of each column."""
        if self.measured is None:
            return ""
        times_s, steps_s = self.measured
        is_within = (times_s >= 0) & (times_s <= self.end_s)
        columns, rows = self._columns(times_s[is_within]), self._rows(steps_s[is_within])
        extremes = np.full((2, COLUMNS), np.nan)
        np.fmin.at(extremes[0], columns, rows)
        np.fmax.at(extremes[1], columns, rows)
        places = ((x, y) for each in extremes.tolist() for x, y in enumerate(each))
        return "".join(dict.fromkeys(f"M{x} {y:g}h0" for x, y in places if not np.isnan(y)))
