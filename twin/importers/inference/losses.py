"""Turns a port's counters into times of loss, each with its rate and how that was derived."""

from collections.abc import Iterable, Iterator
from math import sqrt

import numpy as np

from twin.errors import ScenarioError
from twin.importers.counters import Quantity, Side
from twin.importers.evidence import BEFORE, NEVER, UNDATED, Outage, Readings
from twin.importers.inference.loss_rates import (
    LEAST_LOST,
    Count,
    Estimate,
    Intervals,
    Link,
    best_estimate,
)
from twin.importers.inference.readings import Curve, Times, curves_of
from twin.io.device_names import PortId
from twin.io.times import MINUTE_US, SECOND_US

LEAST_RATE = 1e-8
"""A healthy link may lose so much: Ethernet allows one wrong bit in 10^12, or 3e-8 of 4 KiB."""
_SAME_RATE = 3
"""Rates within this factor of each other are one fault."""
_TELLING_GAP = 5
"""A gap ends a fault if it should have held so many errors. Chance does that once in 150."""
_MOST_STEPS_A_SCRAPE = 4
_NO_ERRORS = 1e-100
"""mlxlink writes a BER of 0 as 15E-255."""
_Q = Quantity


def _are_alike(one: float, other: float) -> bool:
    """Whether two counts differ by no more than a link's drift, or than chance."""
    low, high = sorted((one, other))
    return high <= _SAME_RATE * low or high - low <= 4 * sqrt(high)


def _episodes(estimate: Estimate, grid_us: Times) -> Iterator[slice]:
    """Runs of intervals that one rate explains."""
    events, chances = (np.append(0, np.cumsum(each)).tolist() for each in estimate[:2])
    first = end = 0
    for index in np.flatnonzero(estimate.events).tolist():
        if end:
            rate = (events[end] - events[first]) / (chances[end] - chances[first])
            seen, expected = estimate.events[index], rate * estimate.chances[index]
            missed = rate * (chances[index] - chances[end])
            # A query whose step is finer than the scrapes' has errors only in every few steps.
            is_brief = (
                index - end <= _MOST_STEPS_A_SCRAPE and grid_us[index] - grid_us[end] < MINUTE_US
            )
            is_alike = _are_alike(seen, expected) or _are_alike(seen, expected + missed)
            if is_alike and (is_brief or missed < _TELLING_GAP):
                end = index + 1
                continue
            yield slice(first, end)
        first, end = index, index + 1
    if end:
        yield slice(first, end)


class Losses:
    """Finds the losses of one port after another, and remembers those that gave none."""

    def __init__(self, interval_us: int | None, sweeps_us: Iterable[int]) -> None:
        self._interval_us, self._sweeps_us = interval_us, sorted(sweeps_us)
        self.slight: set[PortId] = set()
        """Ports with too few errors for a fault."""
        self.rateless: set[PortId] = set()
        """Ports with errors, but with neither a time nor packets to set them against."""
        self.stuck: set[PortId] = set()
        self.used_interval = False

    def of(
        self,
        port: PortId,
        readings: list[Readings],
        link: Link,
        downs: list[Outage],
        is_swept: bool,
    ) -> Iterator[Outage]:
        sides: tuple[Side, ...] = ("rx", "tx")
        for side in sides:
            own = [each for each in readings if each.counter.side == side]
            if not any(
                each.counter.quantity.is_loss and max(each.values) > _NO_ERRORS for each in own
            ):
                continue
            if any(
                each.counter.quantity.is_loss and each.values[-1] in each.counter.tops
                for each in own
            ):
                self.stuck.add(port)
            sweeps_us = self._sweeps_us * is_swept
            dates = {
                time_us
                for each in own
                if each.counter.quantity.is_loss
                for time_us in each.times_us
            }
            if len({*dates, *sweeps_us} - {UNDATED}) > 1 and dates != {UNDATED}:
                curves = curves_of(own, link.pps, sweeps_us)
                found = self._over_time(port, curves, link, downs)
            else:
                found = self._in_a_snapshot(port, own, link)
            for outage, lost in found:
                if lost >= LEAST_LOST and (outage.amount or 0) >= LEAST_RATE:
                    yield outage._replace(side=side)
                else:
                    self.slight.add(port)

    def _over_time(
        self, port: PortId, curves: list[Curve], link: Link, downs: list[Outage]
    ) -> Iterator[tuple[Outage, float]]:
        if not (errors := [each for each in curves if each.counter.quantity.is_loss]):
            return
        grid_us = np.unique(np.concatenate([each.times_us for each in errors]))
        is_down = np.zeros(len(grid_us) - 1, np.bool_)
        for down in downs:  # A link that goes or comes garbles and discards, which is no loss.
            first, end = np.searchsorted(grid_us, [down.start_us - down.margin_us, down.end_us])
            is_down[max(first - 1, 0) : end] = True
        counts: dict[Quantity, list[Count]] = {}
        for each in curves:
            values = np.where(is_down, np.nan, each.increases(grid_us))
            counts.setdefault(each.counter.quantity, []).append(Count(each.name, values))
        intervals = Intervals(link, np.where(is_down, 0, np.diff(grid_us) / SECOND_US), counts)
        estimate = best_estimate(intervals)
        stuck_us = {int(each.times_us[-1]) for each in errors if each.is_stuck}
        step_us = int(np.median(np.diff(grid_us)))
        for part in _episodes(estimate, grid_us):
            start_us, end_us = int(grid_us[part.start]), int(grid_us[part.stop])
            remark = estimate.derivation(part)
            if end_us in stuck_us:
                end_us, remark = NEVER, f"{remark}; then the counter was full, so no end is known"
            outage = Outage(port, start_us, end_us, "loss", estimate.rate(part), step_us, remark)
            yield outage, estimate.events[part].sum()

    def _in_a_snapshot(
        self, port: PortId, readings: list[Readings], link: Link
    ) -> Iterator[tuple[Outage, float]]:
        """The mean between the first and the last of undated snapshots, or since a clearing."""
        taken = max(len(each.values) for each in readings if each.counter.quantity.is_loss)
        counts: dict[Quantity, list[Count]] = {}
        for each in readings:
            counter, first, last = each.counter, each.values[0], each.values[-1]
            is_useless = last in counter.tops or (counter.wraps and taken == 1)
            if not counter.quantity.is_loss and (is_useless or len(each.values) != taken):
                continue
            if len(each.values) > 1 and not counter.quantity.is_gauge:
                if last < first:
                    raise ScenarioError(
                        f"{each.name} of {port} falls from {first:,.0f} to {last:,.0f} between "
                        "snapshots that have no time; name the older file first, or put the output "
                        "of `date` above each"
                    )
                last -= first
            counts.setdefault(counter.quantity, []).append(
                Count(each.name, np.array([last * counter.scale]))
            )
        seconds = (self._interval_us or np.nan) / SECOND_US
        self.used_interval = True
        if _Q.BER in counts and not (taken > 1 and self._interval_us):
            counts.pop(_Q.LINE_ERRORS, None)  # The BER has their own time in it.
        intervals = Intervals(link, np.array([seconds]), counts)
        estimate = best_estimate(intervals)
        if estimate.events.any():
            since = "between the snapshots" if taken > 1 else "since the counters were cleared"
            remark = f"{estimate.derivation(slice(1))}; the mean {since}"
            yield (
                Outage(port, BEFORE, NEVER, "loss", estimate.rate(), 0, remark),
                estimate.events[0],
            )
        elif max(intervals.damaged + intervals.discards, intervals.line_errors) >= LEAST_LOST:
            self.rateless.add(port)
        else:
            self.slight.add(port)
