"""The chance that a packet is lost, from what a port counted, and the words for its derivation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from twin.importers.counters import Quantity
from twin.importers.inference.readings import Floats
from twin.io.times import SECOND_US
from twin.units import US, format_rate, format_time

LEAST_LOST = 5
_IDLE_PPS = 100
"""Below this a port carries only LLDP and the like, whose drops tell nothing of a job's packets."""
_LEAST_LOAD = 0.01
"""If Linux's own packets fill less of a link, they are not its traffic: RDMA's pass them by."""
_CODEWORD_BITS = 5140
"""The data of one RS(544,514) codeword. A packet that has any of it is lost with it."""
_MANY_PACKETS = 1e15
"""A BER comes without its count of errors, which is taken to be large enough."""
_Q = Quantity


class Link(NamedTuple):
    rate_bps: float
    packet_bytes: int
    """A full packet on the wire."""

    @property
    def pps(self) -> float:
        return self.rate_bps / 8 / self.packet_bytes


class Count(NamedTuple):
    """What a counter counted in each interval, or NaN."""

    name: str
    values: Floats


@dataclass
class Intervals:
    """One direction of a port, over some intervals. A snapshot has one, whose length may be NaN."""

    link: Link
    seconds: Floats
    counts: dict[Quantity, list[Count]]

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
        kernels[kernels < _LEAST_LOAD * self.link.pps * self.seconds] = np.nan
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


class Estimate(NamedTuple):
    """In each interval, `events` of `chances`. Their ratio is the chance that a packet is lost."""

    events: Floats
    chances: Floats
    derivation: Callable[[slice], str]

    def rate(self, part: slice = slice(None)) -> float:
        return min(float(self.events[part].sum() / max(self.chances[part].sum(), 1)), 1)


def best_estimate(intervals: Intervals) -> Estimate:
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
    return max(by_packets, by_line, key=Estimate.rate)


def _of_packets(intervals: Intervals, counts: dict[Quantity, Floats]) -> Estimate:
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

    return Estimate(events, packets, derivation)


def _of_line(intervals: Intervals) -> Estimate:
    """An error hits a packet if it comes while that is on the line, however busy the line is."""
    events, bits = intervals.line_errors, 8 * intervals.link.packet_bytes + _CODEWORD_BITS
    return Estimate(
        events,
        intervals.seconds * intervals.link.rate_bps / bits,
        lambda part: (
            f"{events[part].sum():,.0f} {intervals.name(part, _Q.LINE_ERRORS)} x {bits:,} bits of "
            f"a packet and a codeword / {intervals.full(part)}"
        ),
    )


def _of_bits(intervals: Intervals) -> Estimate:
    ber, bits = np.nan_to_num(intervals.most(_Q.BER)), 8 * intervals.link.packet_bytes
    packets = np.full(len(ber), _MANY_PACKETS)
    return Estimate(
        -np.expm1(-ber * bits) * packets,
        packets,
        lambda part: (
            f"{intervals.name(part, _Q.BER)} {ber[part].mean():.2g} x {bits:,} bits a packet"
        ),
    )
