"""The wiring of a two-tier, multi-plane fabric, as arithmetic on port numbers.

NIC ports come first, NIC by NIC. Then each plane has its T0s, each with its downlinks and then its
uplinks, and its T1s. So any run of NICs, switches or planes owns one range of ports.
"""

import numpy as np
from numpy.typing import NDArray

from twin.fabric import srv6
from twin.jit import I8, I16, NONE, Table, table, table_of
from twin.scenario import Fabric, Selection

Numbers = NDArray[np.int64]


class Topology:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.nic_ports = fabric.gpus * fabric.planes
        self.ports_per_t0 = fabric.gpus_per_t0 + fabric.uplinks
        self.ports_per_t1 = fabric.t0_per_plane * fabric.links_per_pair
        self._t1_offset = fabric.t0_per_plane * self.ports_per_t0
        self.ports_per_plane = self._t1_offset + fabric.t1_per_plane * self.ports_per_t1
        self.ports = self.nic_ports + fabric.planes * self.ports_per_plane
        self.switches_per_plane = fabric.t0_per_plane + fabric.t1_per_plane

    def _t0_port(self, plane: Numbers, t0: Numbers, local: Numbers | int) -> Numbers:
        return self.nic_ports + plane * self.ports_per_plane + t0 * self.ports_per_t0 + local

    def _t1_port(self, plane: Numbers, t1: Numbers, local: Numbers | int) -> Numbers:
        start = self.nic_ports + plane * self.ports_per_plane + self._t1_offset
        return start + t1 * self.ports_per_t1 + local

    def is_at_t1(self, ports: Numbers) -> NDArray[np.bool_]:
        offsets = (ports - self.nic_ports) % self.ports_per_plane
        return np.logical_and(ports >= self.nic_ports, offsets >= self._t1_offset)

    def peers(self, ports: Numbers) -> Numbers:
        """The port at the other end of each one's cable; NONE for a downlink with no NIC."""
        fabric, parallel = self.fabric, self.fabric.links_per_pair
        peers = np.empty_like(ports)

        at_nic = ports < self.nic_ports
        nic, plane = np.divmod(ports[at_nic], fabric.planes)
        peers[at_nic] = self._t0_port(plane, *np.divmod(nic, fabric.gpus_per_t0))

        planes, offset = np.divmod(ports - self.nic_ports, self.ports_per_plane)
        at_t0 = ~at_nic & (offset < self._t1_offset)
        t0, local = np.divmod(offset[at_t0], self.ports_per_t0)
        nic = t0 * fabric.gpus_per_t0 + local
        down = np.where(nic < fabric.gpus, nic * fabric.planes + planes[at_t0], NONE)
        t1, link = np.divmod(local - fabric.gpus_per_t0, parallel)
        up = self._t1_port(planes[at_t0], t1, t0 * parallel + link)
        peers[at_t0] = np.where(local < fabric.gpus_per_t0, down, up)

        at_t1 = ~at_nic & ~at_t0
        t1, local = np.divmod(offset[at_t1] - self._t1_offset, self.ports_per_t1)
        t0, link = np.divmod(local, parallel)
        peers[at_t1] = self._t0_port(planes[at_t1], t0, fabric.gpus_per_t0 + t1 * parallel + link)
        return peers

    def ports_of(self, selection: Selection) -> Numbers:
        """The cabled ports of NICs or switches; the lower ends of links; a plane's NIC ports."""
        fabric = self.fabric
        kind, axes = selection.kind, list(selection.axes)
        if kind in ("gpu", "node", "nic"):
            axes = [selection.gpus(fabric), range(fabric.planes)]
        elif kind == "plane":
            axes.insert(0, range(fabric.gpus))
        elif kind in ("t0", "t1"):
            axes.append(range(self.ports_per_t0 if kind == "t0" else self.ports_per_t1))
        grid = np.ix_(*(np.arange(axis.start, axis.stop, axis.step) for axis in axes))
        if kind == "t0":
            ports = self._t0_port(*grid).ravel()
            return np.compress(self.peers(ports) != NONE, ports)
        if kind == "t1":
            return self._t1_port(*grid).ravel()
        if kind == "trunk":
            plane, t0, t1, link = grid
            uplink = t1 * fabric.links_per_pair + link
            return self._t0_port(plane, t0, fabric.gpus_per_t0 + uplink).ravel()
        return np.ravel(grid[0] * fabric.planes + grid[1])

    def all_ports_of(self, selection: Selection) -> Numbers:
        """Both ends of every link that a selection has."""
        own = self.ports_of(selection)
        if selection.kind != "plane":
            return np.append(own, self.peers(own))
        starts = self.nic_ports + np.array(selection.axes[0]) * self.ports_per_plane
        inner = (starts[:, None] + np.arange(self.ports_per_plane)).ravel()
        return np.append(own, np.compress(self.peers(inner) != NONE, inner))

    def first_ports(self) -> Numbers:
        """Where each switch's ports start, plane by plane and T0s first; then the last's end."""
        fabric = self.fabric
        counts = np.repeat(
            [self.ports_per_t0, self.ports_per_t1], [fabric.t0_per_plane, fabric.t1_per_plane]
        )
        return np.cumsum(np.append(self.nic_ports, np.tile(counts, fabric.planes)), dtype=np.int64)

    def _usids(self, role: int, plane: Numbers | int, index: Numbers) -> Numbers:
        return role << srv6.ROLE_SHIFT | plane << self.fabric.usid_index_bits | index

    def locators(self, switches: range) -> Table[srv6.Locator]:
        """Those switches, with their ports numbered from the first one's."""
        fabric = self.fabric
        plane, place = np.divmod(np.array(switches, np.int64), self.switches_per_plane)
        is_t1 = place >= fabric.t0_per_plane
        index = (place - is_t1 * fabric.t0_per_plane) * fabric.links_per_pair
        first_ports = self.first_ports()[switches.start : switches.stop + 1]
        locators = table(srv6.Locator, len(switches))
        locators["first_usid"] = np.where(
            is_t1, self._usids(srv6.ROLE_T1, plane, index), self._usids(srv6.ROLE_T0, plane, index)
        )
        locators["usids"] = fabric.links_per_pair
        locators["first_port"] = first_ports[:-1] - first_ports[0]
        locators["ports"] = np.diff(first_ports)
        locators["table"] = (2 * plane + is_t1) * srv6.USIDS
        return locators

    def tables(self) -> Table[I16]:
        """For each plane, its T0s' static table and its T1s': from a uSID to a switch's port."""
        fabric = self.fabric
        tables = np.full((fabric.planes, 2, srv6.USIDS), NONE, np.int16)
        downlinks, uplinks = np.arange(fabric.gpus_per_t0), np.arange(fabric.uplinks)
        t1_ports = np.arange(self.ports_per_t1)
        for plane, (at_t0, at_t1) in enumerate(tables):
            at_t0[self._usids(srv6.ROLE_DOWNLINK, plane, downlinks)] = downlinks
            at_t0[self._usids(srv6.ROLE_T1, plane, uplinks)] = fabric.gpus_per_t0 + uplinks
            at_t1[self._usids(srv6.ROLE_T0, plane, t1_ports)] = t1_ports
        return table_of(I16, tables)

    def paths(self, usids_per_address: int) -> srv6.Paths:
        fabric = self.fabric
        homes = table(srv6.Home, fabric.gpus)
        homes["t0"], homes["downlink"] = np.divmod(np.arange(fabric.gpus), fabric.gpus_per_t0)
        return srv6.Paths(
            homes=homes,
            planes=fabric.planes,
            uplinks=fabric.uplinks,
            links_per_pair=fabric.links_per_pair,
            index_bits=fabric.usid_index_bits,
            usids_per_address=usids_per_address,
            denied=table(I8, self.ports),
            first_uplink_port=self.nic_ports + fabric.gpus_per_t0,
            ports_per_t0=self.ports_per_t0,
            ports_per_plane=self.ports_per_plane,
        )
