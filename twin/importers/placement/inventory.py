"""What is known of the user's devices and ports: from the maps, the wiring and their names."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypeVar

import numpy as np

from twin.errors import ScenarioError
from twin.importers.evidence import Evidence, is_in_host
from twin.importers.placement.labels import WiredNames
from twin.importers.placement.maps import MapEntry, MappedCable, NameMap
from twin.importers.placement.parts import HostParts
from twin.importers.placement.positions import HOST, Layout, Position, Role, role_of, tier_of
from twin.importers.placement.roles import RoleNames, read_role
from twin.io.device_names import (
    PortId,
    is_host_port,
    lane_number,
    natural,
    numbers_in,
    short_names,
)
from twin.topology.graph import Numbers

T = TypeVar("T")

_IGNORE = ["ignore"]
_CAGES, _LANES = 64, 512
# gpu001 has the form of a GPU's name, but is a host's, as is node001.
_TWINS_OWN = r"p[0-9]+-t[0-9]-[0-9]+|(nic|{})(0|[1-9][0-9]*)"


class Inventory:
    def __init__(
        self,
        layout: Layout,
        name_map: NameMap,
        ports: set[PortId],
        evidence: Evidence,
    ) -> None:
        """`ports` are those that the inputs name, with a nameless one for a device alone."""
        self.layout, self._map = layout, name_map
        self._wired = WiredNames(layout)
        cabled = {end for cable in name_map.cables for end in cable[:2]}
        devices = (port.device for port in (*ports, *cabled, *name_map.entries))
        self._short = short_names([*devices, *self._wired.spots])
        self._wired_spots = {self.short(name): spot for name, spot in self._wired.spots.items()}
        self._spellings = defaultdict(list)
        for name in sorted(self._short, key=len, reverse=True):
            self._spellings[self._short[name]].append(name)
        self.spots: dict[str, Position] = {}
        self.groups: dict[str, list[Position]] = {}
        """The switches that a name stands for, if several, as a leaf of Slurm's does on rails."""
        self.links: dict[PortId, list[int]] = {}
        """The links of the ports that a map or the wiring gives them for."""
        self.peers: dict[PortId, PortId] = {}
        self.cables: list[MappedCable] = []
        """The maps' cables, which have yet to be laid on the fabric."""
        self.cables_of: defaultdict[str, list[tuple[PortId, PortId]]] = defaultdict(list)
        self.wired: set[PortId] = set()
        """The ports that the fabric's own wiring places."""
        self.unwired: set[PortId] = set()
        """The devices and ports that it would name, if they were in the fabric."""
        self._roles: dict[str, Role] = {}
        self._ignored: set[PortId] = set()
        self._hosts = set(map(self.short, evidence.hosts))

        named = sorted({self.shortened(port) for port in ports | cabled}, key=natural)
        named_devices = dict.fromkeys(port.device for port in named)
        self._role_names = RoleNames(named_devices, layout.top_tier)
        self._hosts |= {
            port.device for port in named if is_host_port(port.name) or is_in_host(port)
        }
        self._counts_lanes = {
            self.short(each): lanes for each, lanes in evidence.counts_lanes.items()
        }
        indices = {self.shortened(gpu): index for gpu, index in evidence.gpu_indices.items()}
        self.parts = HostParts(filter(is_in_host, named), indices, layout.gpus_per_host)
        self._others_count_lanes = _are_lanes(
            port.name for port in named if port.device not in self._counts_lanes
        )
        for device in named_devices:
            self._look_up_device(device)
        for port in named:
            if port.name and not self.ignores(port):
                self._look_up_port(port)
        if self._wired.spots:
            self._place_by_links()
            self._add_wiring(named)
        for near, far, origin in name_map.cables:
            self._add_cable(MappedCable(self.shortened(near), self.shortened(far), origin))
        self._spread_roles()
        self._place_by_links()

    def short(self, device: str) -> str:
        return self._short.get(device, device)

    def shortened(self, port: PortId) -> PortId:
        device = self.short(port.device)
        spot = self._wired_spots.get(device)
        return PortId(device, self._wired.spelling(spot, port.name) if spot else port.name)

    def ignores(self, port: PortId) -> bool:
        whole = PortId(port.device, "")
        return any(port in each or whole in each for each in (self._ignored, self.unwired))

    def is_unwired(self, port: PortId) -> bool:
        return port in self.unwired or PortId(port.device, "") in self.unwired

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
        lower, upper = self.layout.ends_of(self.links[port][0])
        return upper if self.is_lower_end(port.device, lower, upper) else lower

    def is_lower_end(self, device: str, lower: Position, upper: Position) -> bool:
        if lower.role == upper.role:
            return self.spots.get(device) != upper
        return tier_of(self.role(device)) <= tier_of(lower.role)

    def far_switch_role(self, port: PortId) -> Role:
        """The role of the switch that a port leads to, if it leads to one."""
        if (far := self.far_spot(port)) and not far.gpus:
            return far.role
        tier = tier_of(self.role(port.device))
        is_up = tier <= 0 or (tier < self.layout.top_tier and self.looks_like_uplink(port))
        return role_of(tier + 1 if is_up else tier - 1)

    def rate_bps(self, port: PortId) -> int:
        """The rate that the scenario gives to a port's link or, by a guess, to such links."""
        topology, tier = self.layout.topology, tier_of(self.role(port.device))
        if port in self.links:
            return int(self._rates_bps[self.links[port][0]])
        is_up = 0 <= tier < self.layout.top_tier and self.looks_like_uplink(port)
        return topology.tier(max(tier, 0) + is_up).rate_bps

    @cached_property
    def _rates_bps(self) -> Numbers:
        return self.layout.topology.rates_bps(np.arange(self.layout.topology.ports))

    def switches_of(self, host: str) -> list[str]:
        """The far end of each of a host's cables, in the order of its ports."""
        cables = sorted(self.cables_of.get(host, []), key=lambda ends: natural(ends[0].name))
        return [far.device for _, far in cables]

    def _evident_role(self, device: str) -> Role | None:
        by_ports = HOST if device in self._hosts else None
        return self._roles.get(device) or self._role_names.role(device) or by_ports

    def _find(self, device: str, port: str = "") -> MapEntry | None:
        return self._map.find([*self._spellings[device], device], port)

    def _look_up_device(self, device: str) -> None:
        entry = self._find(device)
        wired = self._wired_spots.get(device)
        if not (entry or wired) and re.fullmatch(_TWINS_OWN.format(self.layout.host_kind), device):
            entry = None if self._wired.spots else MapEntry([device], "names")
        if entry and entry.targets == _IGNORE:
            self._ignored.add(PortId(device, ""))
        elif entry and (role := read_role(entry.targets[0])) and not wired:
            self._roles[device] = role
        elif spot := self._mapped_spot(entry, device) or wired:
            self.add_device(device, spot.role, spot)
        elif entry and (group := self._resolve(self.layout.read_switches, entry, device)):
            self._roles[device], self.groups[device] = group[0].role, group

    def _mapped_spot(self, entry: MapEntry | None, device: str) -> Position | None:
        if entry is None or read_role(entry.targets[0]):
            return None
        return self._resolve(self.layout.read_position, entry, device)

    def _look_up_port(self, port: PortId) -> None:
        entry = self._find(*port)
        if entry and entry.targets == _IGNORE:
            self._ignored.add(port)
        elif entry and is_in_host(port):
            if (gpu := self._resolve(self.layout.read_gpu, entry, port)) is not None:
                self.parts.mapped[port] = gpu
                self.spots.setdefault(
                    port.device, self.layout.host(gpu // self.layout.gpus_per_host)
                )
        elif entry and (links := self._resolve(self.layout.read_links, entry, port)):
            self.links[port] = links

    def _resolve(self, read: Callable[[list[str]], T], entry: MapEntry, name: object) -> T | None:
        try:
            return read(entry.targets)
        except ValueError as refusal:
            if entry.origin == "names" and not str(name).startswith("p"):
                return None  # The name stands for something else there, such as a rack.
            raise ScenarioError(f"{entry.origin}: {name}: {refusal}") from None

    def _place_by_links(self) -> None:
        for port, links in self.links.items():
            if port.device not in self.spots:
                role = self._evident_role(port.device) or "t0"
                ends = [end for end in self.layout.ends_of(links[0]) if end.role == role]
                if ends:
                    self.spots[port.device] = ends[0]

    def _add_wiring(self, named: list[PortId]) -> None:
        """Takes the cables of the named devices, and of the switches beside those."""
        names = {spot: self.short(name) for spot, name in self._wired.names.items()}
        names |= {spot: device for device, spot in self.spots.items()}
        near = list(self.spots.values())
        beside = (far for spot in near for far in self.layout.neighbours(spot) if not far.gpus)
        for spot in dict.fromkeys([*near, *beside]):
            for cable, own, other in self._wired.cables(spot):
                ends = PortId(names[spot], own), PortId(names[cable.far], other)
                for (end, far), at in ((ends, spot), (ends[::-1], cable.far)):
                    self.add_device(end.device, at.role, self.spots.get(end.device, at))
                    is_as_wired = end.name and self.links.setdefault(end, [cable.link]) == [
                        cable.link
                    ]
                    if is_as_wired and far.name and end not in self.wired:
                        self.wired.add(end)
                        self.peers[end] = far
                        self.cables_of[end.device].append((end, far))
        for port in named:
            if place := self.spots.get(port.device):
                if port not in self.links and self._wired.lacks_port(place, port.name):
                    self.unwired.add(port)
            elif not (port.device in self._roles or self.ignores(port)):
                self.unwired.add(PortId(port.device, ""))

    def _add_cable(self, cable: MappedCable) -> None:
        near, far, origin = cable
        if self.ignores(near) or self.ignores(far):
            self._ignored |= {end for end in (near, far) if end.name and end not in self.wired}
            return
        if self.peers.get(near) == far or self.peers.get(far) == near:
            return  # Listed from both ends.
        for end, other in ((near, far), (far, near)):
            if end.name and self.peers.setdefault(end, other) != other:
                raise ScenarioError(f"{origin}: {end} is already cabled to {self.peers[end]}")
            self.cables_of[end.device].append((end, other))
        self.cables.append(cable)

    def _spread_roles(self) -> None:
        """Infers roles from cables: a switch is a tier above its lowest neighbour, if it can be."""
        given = set(self._roles)
        known = {each: role for each in self.cables_of if (role := self._evident_role(each))}
        self._roles |= known
        for host in (each for each in known if known[each] == HOST):
            fars, cables = self.switches_of(host), self.layout.cables(self.layout.host(0))
            if len(fars) == len(cables):  # Where NICs reach several tiers, their ports tell which.
                pairs = zip(fars, cables, strict=True)
                self._roles |= {
                    far: cable.far.role
                    for far, cable in pairs
                    if far not in given and (cable.far.role != "t0" or far not in known)
                }
        top = self.layout.top_tier
        seeds = (each for each in self.cables_of if each in self._roles)
        queue = deque(sorted(seeds, key=lambda each: (self._roles[each] != role_of(top), each)))
        for seed in self.cables_of:
            if not queue and seed not in self._roles:
                self._roles[seed] = "t0"
                queue.append(seed)
            while queue:
                tier = tier_of(self._roles[device := queue.popleft()])
                for _, far in self.cables_of[device]:
                    if far.device not in self._roles:
                        self._roles[far.device] = role_of(tier + (1 if tier < max(top, 1) else -1))
                        queue.append(far.device)
        for near, far, origin in self.cables:
            roles = self._roles[near.device], self._roles[far.device]
            if not self.layout.joins(*roles):
                raise ScenarioError(
                    f"{origin}: joins {near.device} ({roles[0]}) and {far.device} ({roles[1]}), "
                    f"but the fabric has no link from a {roles[0]} to a {roles[1]}; correct a role "
                    f"with a second map, as in `{far.device}: t1` or `{far.device}: ignore`"
                )


def _are_lanes(ports: Iterable[str]) -> bool:
    """Cages count from 1, and two more may follow them. Lanes count from 0, mostly in fours."""
    numbers = {number for number in map(lane_number, ports) if number is not None}
    is_no_cage = any(not 1 <= number <= _CAGES + 2 for number in numbers)
    return is_no_cage or all(number % 4 == 0 for number in numbers)
