"""Gives each device a place in the fabric, such that its cables exist there."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse

from twin.errors import ScenarioError
from twin.importers.placement.inventory import Inventory
from twin.importers.placement.positions import HOST, Position, from_position, tier_of
from twin.io.device_names import PortId, natural, numbers_in, plane_by_name

_MOST_RETRIES, _RETRIES_EACH = 20_000, 100
"""Laying one graph on another can take for ever, so only so many choices are taken back."""


class Placement:
    """A device's first choice follows from the number in its name, so that it is the same in
    the import of another night's log."""

    def __init__(self, site: Inventory) -> None:
        self._site, self._layout = site, site.layout
        self.spots = dict(site.spots)
        self._taken = {each for spot in self.spots.values() for each in _room_of(spot)}
        self._neighbours: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._planes: dict[str, int] = {}
        """The planes of the switches that a host's port such as p2 leads to."""
        self._firsts: dict[str, str] = {}
        """For each switch, the first to be placed of those that cables between switches reach."""
        self._nic_ports: defaultdict[str, set[int]] = defaultdict(set)
        """Which of their ports the hosts that list them all have cabled to each switch."""
        ports = self._layout.gpus_per_host * self._layout.topology.planes
        for fars in (site.switches_of(each) for each in site.cables_of if site.role(each) == HOST):
            for number, switch in enumerate(fars if len(fars) == ports else ()):
                self._nic_ports[switch].add(number)
        self._counted_from_0 = {site.role(each) for each in site.cables_of if not _number_of(each)}

    def place(
        self, devices: Iterable[str], cables: Iterable[tuple[PortId, PortId]], firm: bool
    ) -> None:
        """Cables that are not `firm` are guesses, which give way if they do not fit."""
        for near, far in cables:
            self._neighbours[near.device][far.device] += 1
            self._neighbours[far.device][near.device] += 1
            for end, other in ((near, far), (far, near)):
                if re.fullmatch(r"p[0-9]{1,2}", end.name) and self._site.role(end.device) == HOST:
                    self._planes[other.device] = int(end.name[1:])
        order = list(self._in_order({*devices, *self._neighbours} - self.spots.keys()))
        for device in (*self.spots, *order):
            self._claim_island(device)
        if firm:
            self._search(order)
            return
        for device in order:
            spot = next(chain(self._fitting(device), self._free(device, {}, None)), None)
            if spot is None:
                raise self._no_room(device, {})
            self._settle(device, spot)

    def _in_order(self, waiting: set[str]) -> Iterator[str]:
        """Each next device is the one that those before it leave the least choice.

        A host fixes its switches, and two switches their host, so those come first. Then the way up
        is followed to the top, which shows a wrong choice at once. Last comes the way down, from
        the lowest tier, so that a pod is whole before the next is begun.
        """
        role = self._site.role
        seeds = iter(sorted(waiting, key=lambda each: (role(each) != "t0", natural(each))))
        numbers = {each: number for number, each in enumerate(sorted(waiting, key=natural))}
        placed_near: Counter[str] = Counter()
        heap: list[tuple[tuple[int, int], int, int, str]] = []

        def reach_from(device: str) -> None:
            for other in self._neighbours[device].keys() & waiting:
                placed_near[other] += 1
                own, tier = tier_of(role(device)), tier_of(role(other))
                is_fixed = own < 0 or (tier < 0 and placed_near[other] > 1)
                rank = (0, 0) if is_fixed else (1, -tier) if tier > own else (2, tier)
                heapq.heappush(heap, (rank, -placed_near[other], numbers[other], other))

        for device in self.spots:
            reach_from(device)
        while waiting:
            if (device := heapq.heappop(heap)[-1] if heap else next(seeds)) in waiting:
                waiting.remove(device)
                reach_from(device)
                yield device

    def _claim_island(self, first: str) -> None:
        switches = [first]
        while switches:
            if (switch := switches.pop()) not in self._firsts and self._site.role(switch) != HOST:
                self._firsts[switch] = first
                switches += self._neighbours[switch]

    def _search(self, order: list[str]) -> None:
        """Places the devices in turn, and takes back the latest choices where one has no place."""
        choices: list[Iterator[Position]] = []
        refusal, depth, retries = None, 0, 0
        while depth < len(order):
            device = order[depth]
            if depth == len(choices):
                choices.append(self._fitting(device))
            if spot := next(choices[depth], None):
                self._settle(device, spot)
                depth += 1
                continue
            refusal = refusal or self._no_room(device, self._near(device))
            depth, retries = depth - 1, retries + 1
            if depth < 0:
                raise refusal
            if retries > _MOST_RETRIES + _RETRIES_EACH * len(order):
                raise ScenarioError(
                    f"{refusal} If the table is of this fabric, list all its cables, or give some "
                    "switches their places in a second map."
                )
            choices.pop()
            self._taken.difference_update(_room_of(self.spots.pop(order[depth])))

    def _settle(self, device: str, spot: Position) -> None:
        self.spots[device] = spot
        self._taken.update(_room_of(spot))

    def _near(self, device: str) -> dict[str, int]:
        """Its placed neighbours, each with the number of cables to it."""
        return {name: n for name, n in self._neighbours[device].items() if name in self.spots}

    def _fitting(self, device: str) -> Iterator[Position]:
        near, first = self._near(device), self.spots.get(self._firsts.get(device, ""))
        plane = first.plane if first else None
        if self._layout.topology.has_planes:
            plane = self._planes.get(device, plane)
        between = self._layout.links_between
        return (
            spot
            for spot in self._free(device, near, plane)
            if all(len(between(spot, self.spots[name])) >= cables for name, cables in near.items())
        )

    def _free(self, device: str, near: dict[str, int], plane: int | None) -> Iterator[Position]:
        """The free positions for a device of that role, the best first."""
        layout, role = self._layout, self._site.role(device)
        first = _number_of(device) - (role not in self._counted_from_0)
        spots: Iterable[Position]
        if device in self._site.groups:
            spots = self._site.groups[device]
        elif role != HOST:
            spots = self._switches(device, plane, first)
        elif near:
            hosts = [each for each in layout.neighbours(self.spots[min(near)]) if each.gpus]
            spots = (hosts[index] for index in from_position(len(hosts), first))
        else:
            spots = map(layout.host, from_position(layout.hosts, first))
        return (spot for spot in spots if self._taken.isdisjoint(_room_of(spot)))

    def _switches(self, device: str, plane: int | None, first: int) -> Iterator[Position]:
        layout, role, named = self._layout, self._site.role(device), plane_by_name(device)
        best = max(first, 0) // max(len(layout.switches(role, 0)), 1) if named is None else named

        def by_number() -> Iterator[Position]:
            for each in from_position(layout.planes, best) if plane is None else [plane]:
                own = layout.switches(role, each)
                yield from (own[index] for index in from_position(len(own), first))

        def is_on_its_rail(spot: Position) -> bool:
            ports = self._nic_ports.get(device)
            return bool(ports and named in (None, spot.plane) and ports <= layout.nic_ports(spot))

        yield from filter(is_on_its_rail, by_number() if device in self._nic_ports else ())
        yield from filterfalse(is_on_its_rail, by_number())

    def _no_room(self, device: str, near: dict[str, int]) -> ScenarioError:
        layout, role = self._layout, self._site.role(device)
        noun = layout.host_kind if role == HOST else role.upper()
        count = sum(len(layout.switches(role, plane)) for plane in range(layout.planes))
        count = layout.hosts if role == HOST else count
        cabled = ", ".join(sorted(near, key=natural)[:3])
        reason = f"no free {noun} has its links to {cabled}" if near else f"no {noun} is left"
        links = (
            f"{layout.count_neighbours(role, far)} {'host' if far == HOST else far.upper()}s"
            for far in (HOST, *(f"t{tier}" for tier in range(layout.top_tier + 1)))
            if layout.count_neighbours(role, far)
        )
        shape = f", each cabled to {each}" if (each := " and ".join(links)) else ""
        pairs = f" (links_per_pair: {layout.most_links(role)})" * (role != HOST and count > 0)
        return ScenarioError(
            f"{device} does not fit the fabric of --into, which has {count:,} "
            f"{noun}s{shape}{pairs}: {reason}. Describe the whole cluster there, give its "
            f"wiring as `fabric.file`, or put `{device}: ignore` in a --map."
        )


def _room_of(spot: Position) -> tuple[Position | int, ...]:
    return spot.gpus or (spot,)


def _number_of(device: str) -> int:
    """The last number in a device's name or address."""
    return [1, *numbers_in(device.partition(".")[0] if device[0].isalpha() else device)][-1]
