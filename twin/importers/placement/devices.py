"""Gives each device a place in the fabric, such that its cables exist there."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator

from twin.errors import ScenarioError
from twin.importers.placement.inventory import Inventory
from twin.importers.placement.positions import (
    Position,
    from_position,
    host,
    host_kind,
    links_between,
    per_plane,
)
from twin.io.device_names import PortId, natural, numbers_in, plane_by_name


class Placement:
    """A device's first choice follows from the number in its name, so that it is the same in
    the import of another night's log."""

    def __init__(self, site: Inventory) -> None:
        self._site, self._fabric = site, site.fabric
        self.spots = dict(site.spots)
        self._taken: set[Position | int] = set()
        for spot in self.spots.values():
            self._take(spot)
        self._neighbours: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._planes: dict[str, int] = {}
        self._counted_from_0 = {site.role(each) for each in site.cables_of if not _number_of(each)}

    def place(
        self, devices: Iterable[str], cables: Iterable[tuple[PortId, PortId]], firm: bool
    ) -> None:
        """Cables that are not `firm` are guesses, which give way if they do not fit."""
        for near, far in cables:
            self._neighbours[near.device][far.device] += 1
            self._neighbours[far.device][near.device] += 1
            for end, other in ((near, far), (far, near)):
                if re.fullmatch(r"p[0-9]{1,2}", end.name) and self._site.role(end.device) == "host":
                    self._planes[other.device] = int(end.name[1:])
        for device, spot in self.spots.items():
            self._claim_plane(device, spot)
        seen: set[str] = set()
        waiting = {*devices, *self._neighbours} - self.spots.keys()
        for seed in [*self.spots, *sorted(waiting, key=self._order)]:
            queue = deque([seed])
            while queue:
                device = queue.popleft()
                if device not in seen:
                    seen.add(device)
                    self._settle(device, firm)
                    self._queue_neighbours(device, queue)

    def _order(self, device: str) -> tuple[bool, list[str]]:
        return self._site.role(device) != "t0", natural(device)

    def _queue_neighbours(self, device: str, queue: deque[str]) -> None:
        """Hosts tie the planes together, so they and their T0s come before any other switch."""
        others = sorted(self._neighbours[device], key=natural)
        at_host = [each for each in others if "host" in map(self._site.role, (device, each))]
        queue.extendleft(reversed(at_host))
        queue.extend(others)

    def _settle(self, device: str, firm: bool) -> None:
        if device in self.spots:
            return
        near = {name: n for name, n in self._neighbours[device].items() if name in self.spots}
        choices = self._choices(device, near, self._planes.get(device))
        spot = next((each for each in choices if self._suits(each, near)), None)
        if spot is None and not firm:
            spot = next(self._choices(device, {}, None), None)
        if spot is None:
            raise self._no_room(device, near if firm else {})
        self.spots[device] = spot
        self._take(spot)
        self._claim_plane(device, spot)

    def _take(self, spot: Position) -> None:
        self._taken.update(spot.gpus or [spot])

    def _claim_plane(self, device: str, spot: Position) -> None:
        """Switches that are cabled to each other are in one plane."""
        switches = [device] if spot.role != "host" else []
        while switches:
            switch = switches.pop()
            self._planes.setdefault(switch, spot.plane)
            others = (each for each in self._neighbours[switch] if each not in self._planes)
            for other in [each for each in others if self._site.role(each) != "host"]:
                self._planes[other] = spot.plane
                switches.append(other)

    def _choices(self, device: str, near: dict[str, int], plane: int | None) -> Iterator[Position]:
        """The free positions for a device of that role, the best first."""
        fabric, role = self._fabric, self._site.role(device)
        first = _number_of(device) - (role not in self._counted_from_0)
        if role == "host":
            t0 = next((self.spots[name].number for name in near), None)
            gpus = range(fabric.gpus) if t0 is None else fabric.gpus_under(t0)
            numbers = range(gpus[0] // fabric.gpus_per_host, gpus[-1] // fabric.gpus_per_host + 1)
            hosts = (host(numbers[index], fabric) for index in from_position(len(numbers), first))
            return (spot for spot in hosts if self._taken.isdisjoint(spot.gpus))
        count = per_plane(role, fabric)
        named = plane_by_name(device)
        best = max(first, 0) // max(count, 1) if named is None else named
        planes = from_position(fabric.planes, best) if plane is None else [plane]
        spots = (
            Position(role, p, number) for p in planes for number in from_position(count, first)
        )
        return (spot for spot in spots if spot not in self._taken and spot.plane < fabric.planes)

    def _suits(self, spot: Position, near: dict[str, int]) -> bool:
        return all(
            len(links_between(spot, self.spots[name], self._fabric)) >= cables
            for name, cables in near.items()
        )

    def _no_room(self, device: str, near: dict[str, int]) -> ScenarioError:
        fabric, role = self._fabric, self._site.role(device)
        noun = host_kind(fabric) if role == "host" else role.upper()
        if role == "host":
            room = f"{fabric.hosts} {noun}s, each with "
            room += f"{fabric.gpus_per_host * fabric.planes} ports"
        else:
            room = f"{fabric.planes} planes, each with {per_plane(role, fabric)} {noun}s"
        cabled = ", ".join(sorted(near, key=natural)[:3])
        reason = f"no free {noun} has its links to {cabled}" if near else f"no {noun} is left"
        rails = f", rails: {fabric.rails}" * (fabric.rails > 1)
        return ScenarioError(
            f"{device} does not fit the fabric of --into, which has {room} "
            f"(gpus_per_t0: {fabric.gpus_per_t0}, links_per_pair: {fabric.links_per_pair}{rails}): "
            f"{reason}. Describe the whole cluster there, or put `{device}: ignore` in a --map."
        )


def _number_of(device: str) -> int:
    """The last number in a device's name or address."""
    return [1, *numbers_in(device.partition(".")[0] if device[0].isalpha() else device)][-1]
