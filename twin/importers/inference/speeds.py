"""Finds the links that trained at a lower speed or width than they should."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from twin.importers.counters import Quantity, lane_bps
from twin.importers.evidence import BEFORE, NEVER, UNDATED, Evidence, Outage, Readings
from twin.importers.placement.inventory import Inventory
from twin.io.device_names import PortId
from twin.units import format_rate

SLOW = 0.95
"""Tools differ by a few percent in whether a speed includes the line's coding."""
_ENOUGH_PORTS = 4
"""So many ports that all have one speed are built that way, whatever the scenario says."""
_FOREIGN = 1 / 16
"""A port that is never faster than this share of the fabric's rate is on another network."""
_USUAL_LANES = 4
_LEAST_FACTOR = 0.0001


class _Speeds(NamedTuple):
    samples: list[tuple[int, float]]
    """The times at which the speed was seen, in order."""
    best_bps: float
    """The fastest that the port was seen at, or says that it could be."""
    starts_known: bool


def _values(readings: list[Readings], quantity: Quantity) -> dict[int, float]:
    return {
        time_us: value * each.counter.scale
        for each in readings
        if each.counter.quantity == quantity
        for time_us, value in zip(each.times_us, each.values, strict=True)
        if value > 0 and value not in each.counter.tops
    }


def _speeds(readings: list[Readings], downs: list[Outage], wired_bps: float) -> _Speeds | None:
    lanes, each_bps = _values(readings, Quantity.LANES), _values(readings, Quantity.LANE_SPEED)
    speeds = {
        time_us: lanes.get(time_us, _USUAL_LANES)
        * (lane_bps(each_bps[time_us] / 1e9) if time_us in each_bps else wired_bps / _USUAL_LANES)
        for time_us in {*lanes, *each_bps}
    } | _values(readings, Quantity.SPEED)
    logged_us = {time_us for each in readings if each.are_changes for time_us in each.times_us}
    for down in downs:  # What a port without a link shows is no speed.
        if down.start_us <= max(speeds, default=BEFORE):
            void = [
                each for each in speeds if down.start_us <= each < down.end_us and each != UNDATED
            ]
            speeds = {each: speeds[each] for each in speeds.keys() - (set(void) - logged_us)}
    if not speeds:
        return None
    samples = sorted(speeds.items())
    samples = samples[1:] if samples[0][0] == UNDATED and len(samples) > 1 else samples
    best_bps = max([*speeds.values(), *_values(readings, Quantity.BEST_SPEED).values()])
    return _Speeds(samples, best_bps, samples[0][0] in logged_us)


class Speeds:
    def __init__(
        self,
        readings: Mapping[PortId, list[Readings]],
        downs: Mapping[PortId, list[Outage]],
        inventory: Inventory,
        evidence: Evidence,
    ) -> None:
        self._inventory, self._evidence, self._downs = inventory, evidence, downs
        self._ports = {
            port: speeds
            for port, own in readings.items()
            if any(each.counter.quantity.is_gauge for each in own)
            and (speeds := _speeds(own, downs.get(port, []), inventory.rate_bps(port)))
        }
        self._fastest_bps = inventory.layout.topology.fastest_rate_bps(1)
        self.foreign: set[PortId] = set()
        """Ports too slow to be the fabric's."""
        self._usual: defaultdict[object, Counter[float]] = defaultdict(Counter)
        for port, speeds in self._ports.items():
            for group in self._groups(port):
                self._usual[group][speeds.best_bps] += 1

    def rate_bps(self, port: PortId) -> float:
        """The rate at which a port last ran, or else the one that the scenario gives it."""
        speeds = self._ports.get(port)
        return speeds.samples[-1][1] if speeds else self._inventory.rate_bps(port)

    def outages(self) -> Iterator[Outage]:
        for port, speeds in self._ports.items():
            full_bps, whose = self._full_speed(port, speeds)
            runs = [next(run) for _, run in groupby(speeds.samples, key=itemgetter(1))]
            for index, (start_us, bps) in enumerate(runs):
                if bps >= SLOW * full_bps:
                    continue
                end_us = runs[index + 1][0] if index + 1 < len(runs) else NEVER
                # A link keeps its speed from one training to the next.
                ups_us = [each.end_us for each in self._downs.get(port, [])]
                if index == 0 and not speeds.starts_known:
                    start_us = max((each for each in ups_us if each <= start_us), default=BEFORE)
                if end_us == NEVER and (last_us := speeds.samples[-1][0]) != UNDATED:
                    later = (each.start_us for each in self._downs.get(port, []))
                    end_us = min((each for each in later if each > last_us), default=NEVER)
                remark = f"{format_rate(bps)} of the {format_rate(full_bps)} {whose}"
                margin_us = 0 if speeds.starts_known else _step_us(speeds)
                yield Outage(
                    port, start_us, end_us, "slow", slow_factor(bps, full_bps), margin_us, remark
                )

    def _groups(self, port: PortId) -> tuple[object, object]:
        """On devices of its role: the ports of its name, and all those on its side."""
        inventory = self._inventory
        role, rate_bps = inventory.role(port.device), inventory.rate_bps(port)
        is_uplink = role != "host" and inventory.looks_like_uplink(port)
        return (role, port.name, rate_bps), (role, is_uplink, rate_bps)

    def _full_speed(self, port: PortId, speeds: _Speeds) -> tuple[float, str]:
        """What the port should run at, and how that is known."""
        scenarios_bps, best_bps = self._inventory.rate_bps(port), speeds.best_bps
        namesakes, alike = (self._usual[group] for group in self._groups(port))
        has_changed = best_bps > min(bps for _, bps in speeds.samples)
        if port in self._inventory.wired and scenarios_bps < self._fastest_bps:
            return scenarios_bps, "in the wiring"  # It may have the link as slow as it is.
        # Every host may have such a port, as for storage.
        is_built_so = namesakes[best_bps] == namesakes.total() >= _ENOUGH_PORTS
        is_apart = best_bps <= _FOREIGN * scenarios_bps or (is_built_so and best_bps < max(alike))
        is_known = port in self._inventory.links or port in self._inventory.peers
        if is_apart and not (is_known or has_changed):
            self.foreign.add(port)
            return best_bps, ""
        if any(SLOW <= each / scenarios_bps <= 1 / SLOW for each in alike):
            full_bps = float(scenarios_bps)
        elif (
            len(alike) > 1
            or alike.total() >= _ENOUGH_PORTS
            or has_changed
            or best_bps > scenarios_bps
        ):
            full_bps = max(alike, key=lambda each: (alike[each], each))
            self._evidence.note(
                f"Ports run at {format_rate(full_bps)} where the scenario's links have "
                f"{format_rate(scenarios_bps)}, which is taken for no fault. If they are the "
                "fabric's, correct its rates."
            )
        else:
            return scenarios_bps, "in the scenario"
        return (
            (best_bps, "that it can do") if best_bps >= full_bps else (full_bps, "of other ports")
        )


def _step_us(speeds: _Speeds) -> int:
    times_us = [time_us for time_us, _ in speeds.samples[:2]]
    return times_us[-1] - times_us[0]


def slow_factor(bps: float, full_bps: float) -> float:
    return max(float(f"{bps / full_bps:.3g}"), _LEAST_FACTOR)


def slow_buses(
    nic: PortId, readings: list[Readings], nic_bps: float, boots_us: list[int]
) -> Iterator[Outage]:
    """A NIC is slow from when its driver finds too narrow a PCIe link, until the next boot."""
    capable = _values(readings, Quantity.BEST_PCIE_SPEED)
    for time_us, bps in _values(readings, Quantity.PCIE_SPEED).items():
        if bps < SLOW * (full_bps := min(capable[time_us], nic_bps)):
            end_us = min((each for each in boots_us if each > time_us), default=NEVER)
            remark = f"PCIe gives {format_rate(bps)} of the {format_rate(full_bps)} that it needs"
            yield Outage(nic, time_us, end_us, "slow", slow_factor(bps, full_bps), 0, remark)
