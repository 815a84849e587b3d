"""What is known of the user's devices and ports, from the maps and from their names."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from twin.errors import ScenarioError
from twin.importers.placement.maps import MapEntry, MappedCable, NameMap
from twin.importers.placement.positions import (
    Position,
    ends_of,
    host_kind,
    read_links,
    read_position,
)
from twin.io.device_names import (
    PortId,
    Role,
    is_host_port,
    lane_number,
    natural,
    numbers_in,
    role_by_name,
    short_names,
)
from twin.topology.multiplane import Multiplane

T = TypeVar("T")

_ROLES: dict[str, Role] = {"host": "host", "t0": "t0", "t1": "t1", "leaf": "t0", "spine": "t1"}
_IGNORE = ["ignore"]
_CAGES, _LANES = 64, 512
# gpu001 has the form of a GPU's name, but is a host's, as is node001.
_TWINS_OWN = r"p[0-9]+-t[01]-[0-9]+|(nic|{})(0|[1-9][0-9]*)"


class Inventory:
    def __init__(
        self,
        fabric: Multiplane,
        name_map: NameMap,
        ports: set[PortId],
        hosts: Iterable[str],
        counts_lanes: Mapping[str, bool],
    ) -> None:
        """`ports` are those that the inputs name, with a nameless one for a device alone."""
        self.fabric, self._map = fabric, name_map
        cabled = {end for cable in name_map.cables for end in cable[:2]}
        self._short = short_names(port.device for port in (*ports, *cabled, *name_map.entries))
        self._spellings = defaultdict(list)
        for name in sorted(self._short, key=len, reverse=True):
            self._spellings[self._short[name]].append(name)
        self.spots: dict[str, Position] = {}
        self.links: dict[PortId, list[int]] = {}
        """The links of the ports that a map gives them for, each by its lower port."""
        self.peers: dict[PortId, PortId] = {}
        self.cables: list[MappedCable] = []
        self.cables_of: defaultdict[str, list[tuple[PortId, PortId]]] = defaultdict(list)
        self._roles: dict[str, Role] = {}
        self._ignored: set[PortId] = set()
        self._hosts = set(map(self.short, hosts))

        named = sorted({self.shortened(port) for port in ports | cabled}, key=natural)
        self._hosts |= {port.device for port in named if is_host_port(port.name)}
        self._counts_lanes = {self.short(each): lanes for each, lanes in counts_lanes.items()}
        self._others_count_lanes = _are_lanes(
            port.name for port in named if port.device not in self._counts_lanes
        )
        for device in dict.fromkeys(port.device for port in named):
            self._look_up_device(device)
        for port in named:
            if port.name and not self.ignores(port):
                self._look_up_port(port)
        for near, far, origin in name_map.cables:
            self._add_cable(MappedCable(self.shortened(near), self.shortened(far), origin))
        self._spread_roles()
        for port, links in self.links.items():
            if spot := ends_of(links[0], fabric).get(self.role(port.device)):
                self.spots.setdefault(port.device, spot)

    def short(self, device: str) -> str:
        return self._short.get(device, device)

    def shortened(self, port: PortId) -> PortId:
        return PortId(self.short(port.device), port.name)

    def ignores(self, port: PortId) -> bool:
        return port in self._ignored or PortId(port.device, "") in self._ignored

    def role(self, device: str) -> Role:
        if device not in self._roles:
            self._roles[device] = self._evident_role(device) or "t0"
        return self._roles[device]

    def looks_like_uplink(self, port: PortId) -> bool:
        """Whether a port is in the upper half of a switch's 64 cages, or of its 512 lanes."""
        lane = lane_number(port.name)
        if lane is not None and self._counts_lanes.get(port.device, self._others_count_lanes):
            return lane >= _LANES // 2
        return max(numbers_in(port.name), default=0) >= _CAGES // 2

    def add_device(self, device: str, role: Role, spot: Position | None) -> None:
        self._roles[device] = role
        if spot:
            self.spots[device] = spot

    def far_spot(self, port: PortId) -> Position | None:
        """What a port leads to, if a pattern gives its link."""
        if port not in self.links:
            return None
        ends = ends_of(self.links[port][0], self.fabric)
        return ends.get("t1", ends.get("host")) if self.role(port.device) == "t0" else ends["t0"]

    def _evident_role(self, device: str) -> Role | None:
        by_ports: Role | None = "host" if device in self._hosts else None
        return self._roles.get(device) or role_by_name(device) or by_ports

    def _find(self, device: str, port: str = "") -> MapEntry | None:
        return self._map.find([*self._spellings[device], device], port)

    def _look_up_device(self, device: str) -> None:
        entry = self._find(device)
        if entry is None and re.fullmatch(_TWINS_OWN.format(host_kind(self.fabric)), device):
            entry = MapEntry([device], "names")
        if entry is None:
            return
        if entry.targets == _IGNORE:
            self._ignored.add(PortId(device, ""))
        elif entry.targets[0].lower() in _ROLES:
            self._roles[device] = _ROLES[entry.targets[0].lower()]
        elif spot := self._resolve(read_position, entry, device):
            self.add_device(device, spot.role, spot)

    def _look_up_port(self, port: PortId) -> None:
        entry = self._find(*port)
        if entry and entry.targets == _IGNORE:
            self._ignored.add(port)
        elif entry and (links := self._resolve(read_links, entry, port)):
            self.links[port] = links

    def _resolve(
        self, read: Callable[[list[str], Multiplane], T], entry: MapEntry, name: object
    ) -> T | None:
        try:
            return read(entry.targets, self.fabric)
        except ValueError as refusal:
            if entry.origin == "names" and not str(name).startswith("p"):
                return None  # The name stands for something else there, such as a rack.
            raise ScenarioError(f"{entry.origin}: {name}: {refusal}") from None

    def _add_cable(self, cable: MappedCable) -> None:
        near, far, origin = cable
        if self.ignores(near) or self.ignores(far):
            self._ignored |= {end for end in (near, far) if end.name}
            return
        if self.peers.get(near) == far or self.peers.get(far) == near:
            return  # Listed from both ends.
        for end, other in ((near, far), (far, near)):
            if end.name and self.peers.setdefault(end, other) != other:
                raise ScenarioError(f"{origin}: {end} is already cabled to {self.peers[end]}")
            self.cables_of[end.device].append((end, other))
        self.cables.append(cable)

    def _spread_roles(self) -> None:
        """Infers roles from cables, each of which has a T0 at exactly one end."""
        known = {each: role for each in self.cables_of if (role := self._evident_role(each))}
        self._roles |= known
        queue = deque(sorted(known, key=lambda device: known[device] == "t0"))
        for seed in self.cables_of:
            if not queue and seed not in self._roles:
                self._roles[seed] = "t0"
                queue.append(seed)
            while queue:
                device = queue.popleft()
                for _, far in self.cables_of[device]:
                    if far.device not in self._roles:
                        self._roles[far.device] = "t1" if self._roles[device] == "t0" else "t0"
                        queue.append(far.device)
        for near, far, origin in self.cables:
            roles = self._roles[near.device], self._roles[far.device]
            if roles.count("t0") != 1:
                raise ScenarioError(
                    f"{origin}: joins {near.device} ({roles[0]}) and {far.device} ({roles[1]}), "
                    "but the fabric links only a t0 to a host or a t1; correct a role with a "
                    f"second map, as in `{far.device}: t1` or `{far.device}: ignore`"
                )


def _are_lanes(ports: Iterable[str]) -> bool:
    """Cages count from 1, and two more may follow them. Lanes count from 0, mostly in fours."""
    numbers = {number for number in map(lane_number, ports) if number is not None}
    is_no_cage = any(not 1 <= number <= _CAGES + 2 for number in numbers)
    return is_no_cage or all(number % 4 == 0 for number in numbers)
