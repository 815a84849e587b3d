"""Turns a port's counters into times of loss, each with its rate and how that was derived."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from math import log10, sqrt
from typing import NamedTuple

import numpy as np

from twin.errors import ScenarioError
from twin.importers.counters import Quantity, Side
from twin.importers.evidence import BEFORE, NEVER, UNDATED, Outage, Readings
from twin.importers.inference.readings import Curve, Floats, Times, curves_of
from twin.io.device_names import PortId
from twin.io.times import MINUTE_US, SECOND_US
from twin.units import US, format_rate, format_time

LEAST_RATE = 1e-8
"""A healthy link may lose so much: Ethernet allows one wrong bit in 10^12, or 3e-8 of 4 KiB."""
LEAST_LOST = 5
_IDLE_PPS = 100
"""Below this a port carries only LLDP and the like, whose drops tell nothing of a job's packets."""
_CODEWORD_BITS = 5140
"""The data of one RS(544,514) codeword. A packet that has any of it is lost with it."""
_SAME_RATE = 3
"""Rates within this factor of each other are one fault."""
_TELLING_GAP = 5
"""A gap ends a fault if it should have held so many errors. Chance does that once in 150."""
_MOST_STEPS_A_SCRAPE = 4
_MOST_EXACT_RATES = 8
_MANY_PACKETS = 1e15
"""A BER comes without its count of errors, which is taken to be large enough."""
_NO_ERRORS = 1e-100
"""mlxlink writes a BER of 0 as 15E-255."""
_Q = Quantity


class Link(NamedTuple):
    rate_bps: float
    packet_bytes: int
    """A full packet on the wire."""

    @property
    def pps(self) -> float:
        return self.rate_bps / 8 / self.packet_bytes


class _Count(NamedTuple):
    """What a counter counted in each interval, or NaN."""

    name: str
    values: Floats


@dataclass
class _Intervals:
    """One direction of a port, over some intervals. A snapshot has one, whose length may be NaN."""

    link: Link
    seconds: Floats
    counts: dict[Quantity, list[_Count]]

    def most(self, *quantities: Quantity) -> Floats:
        """Counters of one quantity count the same events, so the largest stands for all."""
        own = [each.values for quantity in quantities for each in self.counts.get(quantity, [])]
        return np.asarray(np.fmax.reduce([np.full(len(self.seconds), np.nan), *own]))

    def name(self, part: slice, *quantities: Quantity) -> str:
        own = [each for quantity in quantities for each in self.counts.get(quantity, [])]
        return max(own, key=lambda each: np.nansum(each.values[part])).name

    def full(self, part: slice) -> str:
        length = format_time(round(self.seconds[part].sum() * SECOND_US) * US)
        return f"{length} at {format_rate(self.link.rate_bps)}"

    def __post_init__(self) -> None:
        damaged = np.nan_to_num(self.most(_Q.DAMAGED)) - np.nan_to_num(self.most(_Q.STOMPED))
        self.damaged = damaged.clip(0)
        kernels = self.most(_Q.KERNEL_PACKETS)
        kernels[kernels < _IDLE_PPS * self.seconds] = np.nan
        whole = np.fmax(self.most(_Q.PACKETS), self.most(_Q.ALL_PACKETS) - self.damaged)
        by_bytes = self.most(_Q.BYTES) / self.link.packet_bytes
        self.carried = _first_known(whole.clip(0), by_bytes, kernels)
        discards = np.nan_to_num(self.most(_Q.DISCARDS))
        # Some chips count each damaged packet as a discard too.
        is_void = (self.carried < _IDLE_PPS * self.seconds) | (discards == self.damaged)
        self.discards = np.where(is_void, 0, discards)
        lost = self.damaged + self.discards
        # Errors without a single packet come from counters that were read at different times.
        self.carried[(self.carried == 0) & (lost > 0)] = np.nan
        self.packets = _first_known(
            self.carried + lost, np.maximum(self.seconds * self.link.pps, lost)
        )
        """Those that set out over the link. Where they were not counted, it is taken to be full."""
        self.line_errors = np.nan_to_num(self.most(_Q.LINE_ERRORS))


def _first_known(*choices: Floats) -> Floats:
    first, *others = choices
    return np.where(np.isnan(first), _first_known(*others), first) if others else first


class _Estimate(NamedTuple):
    """In each interval, `events` of `chances`. Their ratio is the chance that a packet is lost."""

    events: Floats
    chances: Floats
    derivation: Callable[[slice], str]

    def rate(self, part: slice = slice(None)) -> float:
        return min(float(self.events[part].sum() / max(self.chances[part].sum(), 1)), 1)


def _estimate(intervals: _Intervals) -> _Estimate:
    """Damaged packets where they were counted. Otherwise the line's errors may tell more."""
    lost = {_Q.DAMAGED: intervals.damaged, _Q.DISCARDS: intervals.discards}
    by_packets = _of_packets(intervals, lost)
    if intervals.damaged.sum() >= LEAST_LOST and by_packets.events.any():
        return by_packets
    if _Q.BER in intervals.counts and _Q.LINE_ERRORS not in intervals.counts:
        by_line = _of_bits(intervals)
    elif np.isnan(intervals.seconds).any():
        by_line = _of_packets(intervals, {_Q.LINE_ERRORS: intervals.line_errors})
    else:
        by_line = _of_line(intervals)
    return max(by_packets, by_line, key=_Estimate.rate)


def _of_packets(intervals: _Intervals, counts: dict[Quantity, Floats]) -> _Estimate:
    packets = np.nan_to_num(intervals.packets)
    events = np.where(packets > 0, np.sum(list(counts.values()), axis=0), 0)

    def derivation(part: slice) -> str:
        terms = [
            f"{total:,.0f} {intervals.name(part, quantity)}"
            for quantity, values in counts.items()
            if (total := values[part].sum())
        ]
        lost = terms[0] if len(terms) == 1 else f"({' + '.join(terms)})"
        text = f"{lost} / {packets[part].sum():,.0f} packets"
        if np.isnan(intervals.carried[part][events[part] > 0]).all():
            return f"{text}, which fill {intervals.full(part)}; at least, as no traffic is given"
        if _Q.LINE_ERRORS in counts:
            return f"{text}; at most, as errors of the line need hit no packet"
        if not np.isnan(intervals.most(_Q.PACKETS, _Q.ALL_PACKETS)[part]).all():
            return text
        if _Q.BYTES in intervals.counts:
            return (
                f"{text} of {intervals.link.packet_bytes:,} B, by {intervals.name(part, _Q.BYTES)}"
            )
        return f"{text}; at most, as {intervals.name(part, _Q.KERNEL_PACKETS)} leaves RDMA out"

    return _Estimate(events, packets, derivation)


def _of_line(intervals: _Intervals) -> _Estimate:
    """An error hits a packet if it comes while that is on the line, however busy the line is."""
    events, bits = intervals.line_errors, 8 * intervals.link.packet_bytes + _CODEWORD_BITS
    return _Estimate(
        events,
        intervals.seconds * intervals.link.rate_bps / bits,
        lambda part: (
            f"{events[part].sum():,.0f} {intervals.name(part, _Q.LINE_ERRORS)} x {bits:,} bits of "
            f"a packet and a codeword / {intervals.full(part)}"
        ),
    )


def _of_bits(intervals: _Intervals) -> _Estimate:
    ber, bits = np.nan_to_num(intervals.most(_Q.BER)), 8 * intervals.link.packet_bytes
    packets = np.full(len(ber), _MANY_PACKETS)
    return _Estimate(
        -np.expm1(-ber * bits) * packets,
        packets,
        lambda part: (
            f"{intervals.name(part, _Q.BER)} {ber[part].mean():.2g} x {bits:,} bits a packet"
        ),
    )


def _are_alike(one: float, other: float) -> bool:
    """Whether two counts differ by no more than a link's drift, or than chance."""
    low, high = sorted((one, other))
    return high <= _SAME_RATE * low or high - low <= 4 * sqrt(high)


def _episodes(estimate: _Estimate, grid_us: Times) -> Iterator[slice]:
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
        counts: dict[Quantity, list[_Count]] = {}
        for each in curves:
            values = np.where(is_down, np.nan, each.increases(grid_us))
            counts.setdefault(each.counter.quantity, []).append(_Count(each.name, values))
        intervals = _Intervals(link, np.where(is_down, 0, np.diff(grid_us) / SECOND_US), counts)
        estimate = _estimate(intervals)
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
        counts: dict[Quantity, list[_Count]] = {}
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
                _Count(each.name, np.array([last * counter.scale]))
            )
        seconds = (self._interval_us or np.nan) / SECOND_US
        self.used_interval = True
        if _Q.BER in counts and not (taken > 1 and self._interval_us):
            counts.pop(_Q.LINE_ERRORS, None)  # The BER has their own time in it.
        intervals = _Intervals(link, np.array([seconds]), counts)
        estimate = _estimate(intervals)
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


def rounded(losses: Sequence[Outage]) -> list[Outage]:
    """Rates of two digits or, since hybrid pays for each different one, of 1, 2 and 5 if many."""
    for rounding in (_two_digits, _one_two_five):
        rates = [rounding(each.amount or 0) for each in losses]
        if len(set(rates)) <= _MOST_EXACT_RATES:
            break
    joined: list[Outage] = []
    for each, rate in zip(losses, rates, strict=True):
        each = each._replace(amount=rate, remark=f"{each.amount:.2g} = {each.remark}")
        last = joined[-1] if joined else each._replace(end_us=NEVER)
        if (last.port, last.side, last.amount, last.end_us) == (
            each.port,
            each.side,
            rate,
            each.start_us,
        ):
            remark = last.remark.removesuffix(", and then alike") + ", and then alike"
            joined[-1] = last._replace(end_us=each.end_us, remark=remark)
        else:
            joined.append(each)
    return joined


def _two_digits(rate: float) -> float:
    return float(f"{rate:.2g}")


def _one_two_five(rate: float) -> float:
    power = Decimal(rate).adjusted()
    steps = (float(f"{digit}e{power}") for digit in (1, 2, 5, 10))
    return min(steps, key=lambda step: abs(log10(step / rate)))
