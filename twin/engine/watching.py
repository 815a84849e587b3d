"""What a shard measures for people to look at. None of it is in the digest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.results import PORT_LOAD, Closeup, Survey, Toll
from twin.fabric.links import Links
from twin.fabric.scope import BIN_BITS, BINS, Scope
from twin.fabric.topology import Numbers, Topology
from twin.scenario import Transition

CLOSEUP_LEAD_PS = 50_000_000
MOST_CLOSEUPS = 32
_RANKED_BY = ("sent_bytes", "lost", "trimmed", "marked", "queue_bytes", "peak_queue_bytes")


class Closeups:
    """Opens the scope a little before each of the first faults and repairs, unless it is open."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._opened = scope, 0
        self._is_open = False
        self._closed: list[Closeup] = []

    def _end_ps(self) -> int:
        return self._scope.start_ps + (BINS << BIN_BITS)

    def opening_ps(self, change: Transition) -> int | None:
        """When to open the scope for a transition that is to come, if at all."""
        is_covered = self._is_open and change.time_ps < self._end_ps()
        if change.event is None or change.detected or is_covered or self._opened >= MOST_CLOSEUPS:
            return None
        return max(change.time_ps - CLOSEUP_LEAD_PS, self._end_ps() * self._is_open)

    def open(self, start_ps: int) -> None:
        self._closed += self._current()
        self._scope.bins[:] = 0
        self._scope.start_ps, self._is_open = start_ps, True
        self._opened += 1

    def _current(self) -> list[Closeup]:
        scope = self._scope
        return [Closeup(scope.start_ps, 1 << BIN_BITS, scope.bins[:BINS].copy())] * self._is_open

    def all(self) -> list[Closeup]:
        return self._closed + self._current()


def added_up(closeups: Sequence[Sequence[Closeup]]) -> list[Closeup]:
    """Every shard opens its scope at the same times."""
    totals = []
    for parts in zip(*closeups, strict=True):
        counts = np.sum([part.bins.view(np.int64) for part in parts], axis=0)
        totals.append(parts[0]._replace(bins=counts.view(parts[0].bins.dtype)))
    return totals


class Tolls:
    """Charges the data lost at a port to the oldest fault that is dropping packets there."""

    def __init__(self, links: Links) -> None:
        self._links = links
        self._charged = np.zeros(len(links.ports), np.int64)
        self._active: dict[tuple[int, ...], tuple[Transition, Numbers]] = {}
        self._tolls: list[Toll] = []

    def note(self, change: Transition, ports: Numbers) -> None:
        if len(ports):
            self._charge()
            if change.begins:
                self._active[change.key] = change, np.unique(ports)
                self._charged[ports] = self._links.details["lost"][ports]
            else:
                del self._active[change.key]

    def _charge(self) -> None:
        details = self._links.details
        for change, ports in self._active.values():
            fresh = details["lost"][ports] - self._charged[ports]
            if fresh.any():
                self._charged[ports] += fresh
                last_ps = int(details["last_lost_ps"][ports[fresh > 0]].max())
                self._tolls.append(Toll(change.key[:3], int(fresh.sum()), last_ps))

    def take(self) -> list[Toll]:
        self._charge()
        tolls, self._tolls = self._tolls, []
        return tolls


def _loads(links: Links) -> NDArray[Any]:
    loads = np.zeros(len(links.ports), PORT_LOAD)
    loads["port"] = np.arange(len(loads)) + links.first_port
    loads["sent_bytes"], loads["queue_bytes"] = links.ports["sent_bytes"], links.ports["data_bytes"]
    for name in ("lost", "trimmed", "marked", "peak_queue_bytes"):
        loads[name] = links.details[name]
    loads["peak_queue_bytes"] = np.maximum(loads["peak_queue_bytes"], loads["queue_bytes"])
    return loads


def worst(loads: NDArray[Any], count: int) -> NDArray[Any]:
    """The ports that are among the `count` highest by any measure, in their order."""
    chosen = np.zeros(len(loads), bool)
    for name in _RANKED_BY:
        candidates = np.flatnonzero(loads[name])
        if len(candidates) > count:
            candidates = candidates[np.argpartition(-loads[name][candidates], count)[:count]]
        chosen[candidates] = True
    rows: NDArray[Any] = loads[chosen]
    return rows


def survey(topology: Topology, links: Links, count: int) -> Survey:
    """A NIC's port is counted with the T0 that it is plugged into."""
    loads = _loads(links)
    at_switch = links.ports["peer"] if links.first_port < topology.nic_ports else loads["port"]
    switch = np.searchsorted(topology.first_ports(), at_switch, side="right") - 1
    switches = np.zeros(topology.fabric.switches, PORT_LOAD)
    for name in ("lost", "trimmed", "marked", "queue_bytes"):
        np.add.at(switches[name], switch, loads[name])
    if links.first_port >= topology.nic_ports:
        np.add.at(switches["sent_bytes"], switch, loads["sent_bytes"])
    np.maximum.at(switches["peak_queue_bytes"], switch, loads["peak_queue_bytes"])
    return Survey(worst(loads, count), switches)


def combined(topology: Topology, surveys: Sequence[Survey], count: int) -> Survey:
    switches = np.zeros(topology.fabric.switches, PORT_LOAD)
    for name in _RANKED_BY:
        merge = np.max if name == "peak_queue_bytes" else np.sum
        switches[name] = merge([each.switches[name] for each in surveys], axis=0)
    switches["port"] = topology.first_ports()[:-1]
    return Survey(
        worst(np.sort(np.concatenate([s.ports for s in surveys]), order="port"), count), switches
    )
