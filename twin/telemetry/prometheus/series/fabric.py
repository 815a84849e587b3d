"""The network's series: totals with every update, and planes and links when ports are read."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.results import OF_QUEUES, PORT_LOAD, PortStats
from twin.scenario.targets.own_names import OwnNames
from twin.telemetry.prometheus.series.cardinality import TOP_COUNT, CardinalityLimit
from twin.telemetry.prometheus.series.catalog import metric
from twin.telemetry.prometheus.series.family import (
    Family,
    Labels,
    family,
    labelled,
)
from twin.telemetry.stats import PACKET_KINDS, RunStats
from twin.topology.interface import Topology
from twin.units import seconds

GOODPUT_UPDATES = 8
"""Goodput is averaged over this many updates, since a single one may hold only compute."""

_RANKED = {
    "lost": ("lost_packets_total", "Data packets lost"),
    "trimmed": ("trimmed_packets_total", "Data packets trimmed"),
    "marked": ("ecn_marked_packets_total", "Data packets marked with ECN"),
    "peak_queue_bytes": ("peak_queue_bytes", "The deepest data queue so far"),
}
_BY_PLANE = _RANKED | {
    "sent_bytes": ("sent_bytes_total", "Bytes sent by the switches"),
    "queue_bytes": ("queue_bytes", "Data queued now"),
}


def _plane_starts(switches: NDArray[Any], topology: Topology) -> NDArray[Any]:
    """The first row of each plane. A cabling table's planes may differ in size, or not exist."""
    if len(switches) == 0 or (topology.labels and not topology.has_planes):
        return np.zeros(0, np.int64)
    if topology.labels and len(switches) > topology.planes:  # or else a row is a plane already
        graph = topology.graph
        return np.searchsorted(switches["port"], graph.first_ports[graph.first_switches[:-1]])
    return np.arange(topology.planes) * (len(switches) // topology.planes)


def condensed(port_stats: PortStats, topology: Topology) -> PortStats:
    """What the series use of port stats: the very worst ports, and each plane as one switch."""
    starts = _plane_starts(port_stats.switches, topology)
    sums = np.zeros(len(starts), PORT_LOAD)
    for name in _BY_PLANE:
        join = np.maximum if name == "peak_queue_bytes" else np.add
        sums[name] = join.reduceat(port_stats.switches[name], starts)
    sums["port"] = port_stats.switches["port"][starts]
    chosen = np.zeros(len(port_stats.ports), bool)
    for name in _RANKED:
        top = np.argsort(-port_stats.ports[name], kind="stable")[:TOP_COUNT]
        chosen[top] |= port_stats.ports[name][top] > 0
    return PortStats(port_stats.ports[chosen], sums)


def _by_plane(values: Sequence[float]) -> dict[Labels, float]:
    return labelled("plane", {f"p{plane}": value for plane, value in enumerate(values)})


class FabricSeries:
    def __init__(self, topology: Topology, own: OwnNames, stats: RunStats, is_hybrid: bool) -> None:
        self._topology, self._own, self._stats = topology, own, stats
        self._unknown = OF_QUEUES if is_hybrid else ()
        self._planes: NDArray[Any] = np.zeros(0, PORT_LOAD)
        self._limits = {name: CardinalityLimit() for name in _RANKED}
        self._ports: dict[str, dict[Labels, float]] = {name: {} for name in _RANKED}
        self._deliveries: deque[tuple[int, tuple[int, ...]]] = deque(maxlen=GOODPUT_UPDATES + 1)
        self.add(None)

    def add(self, port_stats: PortStats | None) -> None:
        planes = self._topology.planes
        self._totals, self._packets = self._stats.totals, self._stats.packets
        self._deliveries.append((self._stats.now_ps, self._totals.plane_bytes or (0,) * planes))
        if port_stats is None:
            return
        ports, self._planes = condensed(port_stats, self._topology)
        for name, limit in self._limits.items():
            listed = limit.admit(dict(ports[["port", name]].tolist()))
            self._ports[name] = {self._labels(port): figure for port, figure in listed.items()}

    def _labels(self, port: int) -> Labels:
        return ("link", self._own.link(port)), ("device", self._own.device(port))

    def families(self) -> Iterator[Family]:
        yield from self._goodput()
        for kind in PACKET_KINDS:
            yield metric(f"twin_{kind}_packets_total", self._packets[kind])
        yield metric("twin_ecn_marked_packets_total", self._packets.get("marked", 0))
        yield metric("twin_evs", labelled("state", self._totals.evs))
        yield metric("twin_recovery_actions_total", labelled("action", self._totals.recovery))
        for name, (suffix, words) in _BY_PLANE.items():
            if name not in self._unknown:
                values = _by_plane(self._planes[name].tolist())
                yield family(f"twin_plane_{suffix}", f"{words} in a plane.", values)
        for name, (suffix, words) in _RANKED.items():
            help_text = f"{words} at one end of a link, for the worst links."
            yield family(f"twin_link_{suffix}", help_text, self._ports[name])

    def _goodput(self) -> Iterator[Family]:
        (then_ps, before), (now_ps, after) = self._deliveries[0], self._deliveries[-1]
        yield metric("twin_delivered_bytes_total", _by_plane(after))
        if now_ps > then_ps:
            span_s = seconds(now_ps - then_ps)
            yield metric(
                "twin_goodput_bytes_per_second",
                _by_plane([(now - then) / span_s for then, now in zip(before, after, strict=True)]),
            )
