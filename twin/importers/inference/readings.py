"""Gathers each port's readings under one name, and turns counters into running totals."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.errors import ScenarioError
from twin.importers.counters import Counter, Quantity
from twin.importers.evidence import UNDATED, Evidence, Readings
from twin.importers.readers.node_descriptions import port_of
from twin.io.device_names import PortId

Floats = NDArray[np.float64]
Times = NDArray[np.int64]

_TRAFFIC = {Quantity.PACKETS, Quantity.ALL_PACKETS, Quantity.KERNEL_PACKETS, Quantity.BYTES}
_WRAP = 2**32
_NEAR_THE_TOP = 0.99


def join_readings(evidence: Evidence) -> None:
    """Replaces LIDs and GUIDs by the names that any file gave, and notes the time covered."""

    def named(port: PortId) -> PortId:
        for _ in range(2):  # A LID may lead to a GUID.
            if port.name.isdigit() and (node := evidence.nodes.get(port.device)):
                port = port_of(node, port.name)
        return port

    for readings in evidence.readings.values():
        readings.port = named(readings.port)
        if len(readings.times_us) > 1:
            evidence.covers_samples(readings.times_us)
    if evidence.sweeps_us:
        evidence.covers_samples(evidence.sweeps_us)
    evidence.swept = set(map(named, evidence.swept))
    evidence.link_states = [(named(port), at, is_up) for port, at, is_up in evidence.link_states]
    evidence.far_ends = {named(near): named(far) for near, far in evidence.far_ends.items()}
    evidence.far_ends |= {far: near for near, far in evidence.far_ends.items()}
    evidence.hosts |= {node.device for node in evidence.nodes.values() if node.name}
    quantities = {each.counter.quantity for each in evidence.readings.values()}
    others = (
        evidence.tracks,
        evidence.samples,
        evidence.outages,
        evidence.events,
        evidence.gpu_events,
    )
    if quantities and quantities <= _TRAFFIC and not any(others):
        raise ScenarioError(
            "the input counts only traffic; add the errors, such as ifInErrors or PortRcvErrors, "
            "or the ports' states"
        )


class Curve(NamedTuple):
    """A counter's total since its first sample, or a gauge's values."""

    name: str
    counter: Counter
    times_us: Times
    values: Floats
    is_stuck: bool
    """Whether the counter ended at its top, so that it tells nothing after its last time here."""

    def increases(self, grid_us: Times) -> Floats:
        """For each interval of the grid, its increase or a gauge's value, or else NaN."""
        at = np.interp(grid_us, self.times_us, self.values, np.nan, np.nan)
        return at[1:] if self.counter.quantity.is_gauge else np.diff(at)


def curves_of(readings: Iterable[Readings], line_pps: float, sweeps_us: list[int]) -> list[Curve]:
    """The dated readings that have an interval. A sweep that left a port out found it at 0."""
    samples: defaultdict[tuple[str, Counter, str], dict[int, float]] = defaultdict(dict)
    for each in readings:
        samples[each.name, each.counter, each.series].update(
            zip(each.times_us, each.values, strict=True)
        )
    arrays = {}
    for key, own in samples.items():
        own.pop(UNDATED, None)
        if own and key[1].quantity.is_loss:
            own = dict.fromkeys((each for each in sweeps_us if each < min(own)), 0.0) | own
        if len(own) > 1:
            times_us = sorted(own)
            arrays[key] = np.array(times_us), np.array([own[each] for each in times_us])
    resets_us = {
        time_us
        for (_, counter, _), (times_us, values) in arrays.items()
        if not (counter.wraps or counter.quantity.is_gauge)
        for time_us in times_us[1:][np.diff(values) < 0].tolist()
    }
    curves = (_curve(*key[:2], *own, resets_us, line_pps) for key, own in arrays.items())
    return [each for each in curves if each and len(each.times_us) > 1]


def _curve(
    name: str,
    counter: Counter,
    times_us: Times,
    values: Floats,
    resets_us: set[int],
    line_pps: float,
) -> Curve | None:
    if counter.quantity.is_gauge:
        return Curve(name, counter, times_us, values * counter.scale, False)
    is_lapped = line_pps * np.median(np.diff(times_us)) / 1e6 > _WRAP
    if counter.wraps and is_lapped and not counter.quantity.is_loss:
        return None  # It can go all the way round between two samples.
    steps = np.diff(values)
    falls = steps < 0
    wrapped = steps + _WRAP
    # After a reset a counter starts at 0. A wrap is told from that by the pace at other times.
    is_wrap = (wrapped <= 10 * steps.max()) | (values[:-1] > _NEAR_THE_TOP * _WRAP)
    is_wrap &= counter.wraps & (values[:-1] < _WRAP) & ~np.isin(times_us[1:], list(resets_us))
    steps = np.where(falls, np.where(is_wrap, wrapped, values[1:]), steps)
    totals = np.append(0, np.cumsum(steps)) * counter.scale
    end, is_stuck = len(values), values[-1] in counter.tops
    if is_stuck:
        end = int(np.flatnonzero(np.append(True, values != values[-1]))[-1]) + 1
    return Curve(name, counter, times_us[:end], totals[:end], is_stuck)
