"""Planes of two tiers, in which every T0 has the same parallel links to every T1.

Its cables and targets come from arithmetic, so a fabric of any size loads without an array by
port. Every T0 has a port for each of `gpus_per_t0` NICs, even the last, which may lack some.
"""

from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from twin.topology.clos import Clos, N
from twin.topology.graph import UNPLUGGED, Graph, Numbers
from twin.topology.selections import Selection, axis_of, index_of, only


class Block(NamedTuple):
    """A multiplane's switches by (plane, number), or its trunks by (plane, T0, T1, parallel)."""

    kind: Literal["t0", "t1", "trunk"]
    axes: tuple[range, ...]


class Multiplane(Clos):
    def describe(self) -> str:
        return self._on_planes

    @property
    def two_tiers(self) -> Self:
        return self

    @property
    def t1_per_plane(self) -> int:
        return self.stages[0].parents

    @property
    def links_per_pair(self) -> int:
        return self.stages[0].parallel

    @cached_property
    def uplinks(self) -> int:
        """Links from one T0 to the T1s."""
        return self.t1_per_plane * self.links_per_pair

    @cached_property
    def ports_per_t0(self) -> int:
        return self.gpus_per_t0 + self.uplinks

    @cached_property
    def ports_per_t1(self) -> int:
        return self.t0_per_plane * self.links_per_pair

    @cached_property
    def ports_per_plane(self) -> int:
        return self._t0_ports + self.t1_per_plane * self.ports_per_t1

    @cached_property
    def _t0_ports(self) -> int:
        return self.t0_per_plane * self.ports_per_t0

    @property
    def usid_index_bits(self) -> int:
        return usid_index_bits(self.planes)

    def uplink_port(self, plane: N, t0: N, uplink: N) -> N:
        """A T0's uplinks are numbered by T1, and then by parallel link."""
        first = self.nic_ports + plane * self.ports_per_plane + t0 * self.ports_per_t0
        return first + self.gpus_per_t0 + uplink

    def wire(self) -> Graph:
        counts = [self.t0_per_plane, self.t1_per_plane]
        tiers = np.tile(np.repeat([0, 1], counts), self.planes)
        ports = np.where(tiers, self.ports_per_t1, self.ports_per_t0)
        first_ports = np.cumsum(np.append(self.nic_ports, ports))
        planes = sum(counts) * np.arange(self.planes + 1)
        return Graph(self.gpus, self.planes, first_ports, self._peers, tiers, planes, is_clos=True)

    def _peers(self, ports: Numbers) -> Numbers:
        peers, parallel = np.empty_like(ports), self.links_per_pair

        at_nic = ports < self.nic_ports
        nic, plane = np.divmod(ports[at_nic], self.planes)
        t0, local = self.leaf_of(nic), self.downlink_of(nic)
        peers[at_nic] = self.uplink_port(plane, t0, local - self.gpus_per_t0)

        planes, offset = np.divmod(ports - self.nic_ports, self.ports_per_plane)
        at_t0 = ~at_nic & (offset < self._t0_ports)
        t0, local = np.divmod(offset[at_t0], self.ports_per_t0)
        nic = self.gpu_at(t0, local)
        down = np.where(nic < self.gpus, nic * self.planes + planes[at_t0], UNPLUGGED)
        t1, link = np.divmod(local - self.gpus_per_t0, parallel)
        first_t1_port = ports[at_t0] - offset[at_t0] + self._t0_ports
        up = first_t1_port + t1 * self.ports_per_t1 + t0 * parallel + link
        peers[at_t0] = np.where(local < self.gpus_per_t0, down, up)

        at_t1 = ~at_nic & ~at_t0
        t1, local = np.divmod(offset[at_t1] - self._t0_ports, self.ports_per_t1)
        t0, link = np.divmod(local, parallel)
        peers[at_t1] = self.uplink_port(planes[at_t1], t0, t1 * parallel + link)
        return peers

    def switch_tiers(self, ports: Numbers) -> Numbers:
        is_at_t1 = (ports - self.nic_ports) % self.ports_per_plane >= self._t0_ports
        return np.where(ports < self.nic_ports, -1, is_at_t1)

    def link_tiers(self, ports: Numbers) -> Numbers:
        return 1 * (np.minimum(ports, self.peers(ports)) >= self.nic_ports)

    def switch_coordinates(self, switch: int) -> tuple[int, int, int]:
        """A switch's plane, its tier, and its number within those."""
        plane, place = divmod(switch, self.t0_per_plane + self.t1_per_plane)
        tier = int(place >= self.t0_per_plane)
        return plane, tier, place - tier * self.t0_per_plane

    def trunk_coordinates(self, port: int) -> tuple[int, int, int, int]:
        """The plane, the T0, the T1 and the parallel link of a T0's uplink."""
        plane, offset = divmod(port - self.uplink_port(0, 0, 0), self.ports_per_plane)
        t0, uplink = divmod(offset, self.ports_per_t0)
        return plane, t0, *divmod(uplink, self.links_per_pair)

    def block_of(self, selection: Selection) -> Block:
        """The coordinates of a selection of switches or of links between switches."""
        coordinates = (
            self.trunk_coordinates if selection.kind == "link" else self.switch_coordinates
        )
        first, last = (coordinates(sum(axis[end] for axis in selection.axes)) for end in (0, -1))
        axes = tuple(range(low, high + 1) for low, high in zip(first, last, strict=True))
        if selection.kind == "link":
            return Block("trunk", axes)
        return Block("t1" if first[1] else "t0", axes[::2])

    def selection_of(self, block: Block) -> Selection:
        plane, *indices = map(index_of, block.axes)
        if block.kind == "trunk":
            name = f"p{plane}-t0-{indices[0]}/p{plane}-t1-{indices[1]}"
            name += f":{indices[2]}" * (indices[2] != "*" and self.links_per_pair > 1)
            first = self.uplink_port(0, 0, 0)
            steps = [self.ports_per_plane, self.ports_per_t0, self.links_per_pair, 1]
        else:
            name = f"p{plane}-{block.kind}-{indices[0]}"
            first = self.t0_per_plane * (block.kind == "t1")
            steps = [self.t0_per_plane + self.t1_per_plane, 1]
        first += sum(axis.start * step for axis, step in zip(block.axes, steps, strict=True))
        # Axes of one term are folded into the first, so that equal sets are equal selections.
        terms = (range(0, len(a) * step, step) for a, step in zip(block.axes, steps, strict=True))
        axes = only(first), *(axis for axis in terms if len(axis) > 1)
        return Selection("link" if block.kind == "trunk" else "switch", axes, name)

    def extent(self, selection: Selection) -> tuple[str | int, ...]:
        if selection.kind not in ("switch", "link"):
            return super().extent(selection)
        kind, axes = self.block_of(selection)
        return kind, *map(len, axes)

    def _name_of_link(self, lower: int) -> str:
        if lower < self.nic_ports:
            return super()._name_of_link(lower)
        axes = tuple(map(only, self.trunk_coordinates(lower)))
        return self.selection_of(Block("trunk", axes)).name

    def switches_named(self, island: str, tier: str, place: str) -> Selection:
        if tier not in ("0", "1"):
            name = f"p{island}-t{tier}-{place}"
            raise ValueError(f"there is no {name}; this fabric has two tiers, t0 and t1")
        planes = axis_of(island, self.planes, "p{}")
        if not (count := self.t1_per_plane if tier == "1" else self.t0_per_plane):
            raise ValueError("this fabric has no T1s, because one T0 holds all its GPUs")
        numbers = axis_of(place, count, f"p{island}-t{tier}-{{}}")
        return self.selection_of(Block("t1" if tier == "1" else "t0", (planes, numbers)))

    def regular_links(self, lower: Selection, upper: Selection, index: str) -> Selection:
        above = self.block_of(upper)
        if lower.kind == "nic" and above.kind == "t0":
            link = self.nic_links(lower.gpus, above.axes[0])
            for gpu in (lower.gpus[0], lower.gpus[-1]):
                if (t0 := self.leaf_of(gpu)) not in above.axes[1]:
                    raise ValueError(
                        f"nic{gpu} is on T0 number {t0}, not on {upper.name}; "
                        f"write a NIC's port as {link.name}"
                    )
            return link
        name = f"{lower.name}/{upper.name}"
        if lower.kind == "nic" or (below := self.block_of(lower)).kind == above.kind:
            raise ValueError(f"there is no link {name}; links are like nic7/p2 or p0-t0-1/p0-t1-5")
        parallels = axis_of(index, self.links_per_pair, name + ":{}")
        planes, others = sorted((below.axes[0], above.axes[0]), key=len)
        if planes[0] not in others:
            raise ValueError(
                f"no link joins {lower.name} and {upper.name}: both ends of a link are in one plane"
            )
        return self.selection_of(Block("trunk", (planes, below.axes[1], above.axes[1], parallels)))


def usid_index_bits(planes: int) -> int:
    """What a 16-bit uSID has left for a port number, after its role and its plane."""
    return 14 - max(3, (planes - 1).bit_length())
