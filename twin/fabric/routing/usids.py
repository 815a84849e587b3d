"""The two layouts of uSIDs that `srv6` describes, as tables for the switches and the NICs."""

from fractions import Fraction

import numpy as np

from twin.fabric.routing import srv6
from twin.fabric.routing.route_tables import next_hops
from twin.fabric.routing.walks import MOST_PATHS, CabledPort, Walks
from twin.jit import I8, I16, I32, NONE, Table, table, table_of
from twin.topology.graph import Numbers
from twin.topology.interface import Topology
from twin.topology.multiplane import Multiplane

_FIRST_PORT_USID = srv6.ROLE_PORT << srv6.ROLE_SHIFT


def usids_of(topology: Topology) -> "PortUsids | SwitchUsids":
    return SwitchUsids(topology.two_tiers) if topology.two_tiers else PortUsids(topology)


def _locators(topology: Topology, switches: range) -> Table[srv6.Locator]:
    """Locators that have only their ports, which are numbered from the first switch's."""
    first_ports = topology.graph.first_ports[switches.start : switches.stop + 1]
    locators = table(srv6.Locator, len(switches))
    locators["first_port"] = first_ports[:-1] - first_ports[0]
    locators["ports"] = np.diff(first_ports)
    return locators


class PortUsids:
    """A uSID is the number of the port by which to leave a device, which suits any fabric."""

    def __init__(self, topology: Topology) -> None:
        self._topology, self.most_paths = topology, MOST_PATHS

    def name(self, usid: int) -> str:
        return f"port {usid % (1 << srv6.ROLE_SHIFT)}"

    def locators(self, switches: range) -> Table[srv6.Locator]:
        locators = _locators(self._topology, switches)
        locators["first_usid"], locators["usids"] = _FIRST_PORT_USID, 1 << srv6.ROLE_SHIFT
        return locators

    def tables(self) -> Table[I16]:
        """Build the one table from uSID to port that all switches share."""
        ports = np.arange(np.diff(self._topology.graph.first_ports).max())
        entries = np.full(srv6.USIDS, NONE)
        entries[_FIRST_PORT_USID + ports] = ports
        return table_of(I16, entries)

    def paths(self, usids_per_address: int) -> srv6.Paths:
        graph = self._topology.graph
        homes = table(srv6.Home, graph.gpus)
        homes["t0"] = np.arange(graph.gpus)
        ports, ends = np.arange(len(graph.peers)), table(CabledPort, len(graph.peers))
        ends["peer"], ends["far_switch"] = graph.peers, graph.switch_of[graph.peers]
        is_at_nic = ports < graph.nic_ports
        ends["local"] = np.where(
            is_at_nic, ports % graph.planes, ports - graph.first_ports[graph.switch_of]
        )
        may_cross = not graph.has_planes
        detours = Fraction(self._topology.detours * may_cross).limit_denominator(20)
        walks = Walks(
            tables=next_hops(graph, ports[:0]),
            ends=ends,
            turns=detours.denominator,
            detour_turns=detours.numerator,
            may_cross=may_cross,
        )
        return srv6.Paths(
            homes=homes,
            planes=graph.planes,
            usids_per_address=usids_per_address,
            denied=table(I8, len(ports)),
            names_ports=True,
            walks=walks,
            route=table(I32, srv6.MOST_HOPS),
        )


class SwitchUsids:
    """A uSID names a T0, a T1 or a downlink, and its plane, as in MRC's own fabrics."""

    def __init__(self, multiplane: Multiplane) -> None:
        self._fabric, self.most_paths = multiplane, max(1, multiplane.uplinks)

    def _usids(self, role: Numbers | int, plane: Numbers | int, index: Numbers) -> Numbers:
        return role << srv6.ROLE_SHIFT | plane << self._fabric.usid_index_bits | index

    def name(self, usid: int) -> str:
        """Name a uSID's switch, with `:k` for one of its parallel links, or its downlink."""
        role, rest = divmod(usid, 1 << srv6.ROLE_SHIFT)
        plane, index = divmod(rest, 1 << self._fabric.usid_index_bits)
        if role == srv6.ROLE_DOWNLINK:
            return f"downlink {index}"
        switch, link = divmod(index, self._fabric.links_per_pair)
        name = f"p{plane}-t{int(role == srv6.ROLE_T1)}-{switch}"
        return f"{name}:{link}" if self._fabric.links_per_pair > 1 else name

    def locators(self, switches: range) -> Table[srv6.Locator]:
        graph, parallel = self._fabric.graph, self._fabric.links_per_pair
        plane, tier, place = (a[switches] for a in (graph.island_of, graph.tiers, graph.places))
        role = np.where(tier, srv6.ROLE_T1, srv6.ROLE_T0)
        locators = _locators(self._fabric, switches)
        locators["first_usid"] = self._usids(role, plane, place * parallel)
        locators["usids"], locators["table"] = parallel, (2 * plane + tier) * srv6.USIDS
        return locators

    def tables(self) -> Table[I16]:
        """Build the static tables from uSID to port: in each plane, one for T0s and one for T1s."""
        fabric = self._fabric
        tables = np.full((fabric.planes, 2, srv6.USIDS), NONE, np.int16)
        downlinks, uplinks = np.arange(fabric.gpus_per_t0), np.arange(fabric.uplinks)
        t1_ports = np.arange(fabric.ports_per_t1)
        for plane, (at_t0, at_t1) in enumerate(tables):
            at_t0[self._usids(srv6.ROLE_DOWNLINK, plane, downlinks)] = downlinks
            at_t0[self._usids(srv6.ROLE_T1, plane, uplinks)] = fabric.gpus_per_t0 + uplinks
            at_t1[self._usids(srv6.ROLE_T0, plane, t1_ports)] = t1_ports
        return table_of(I16, tables)

    def paths(self, usids_per_address: int) -> srv6.Paths:
        fabric = self._fabric
        homes, gpus = table(srv6.Home, fabric.gpus), np.arange(fabric.gpus)
        homes["t0"], homes["downlink"] = fabric.leaf_of(gpus), fabric.downlink_of(gpus)
        return srv6.Paths(
            homes=homes,
            planes=fabric.planes,
            uplinks=fabric.uplinks,
            links_per_pair=fabric.links_per_pair,
            index_bits=fabric.usid_index_bits,
            usids_per_address=usids_per_address,
            denied=table(I8, fabric.ports),
            first_uplink_port=fabric.uplink_port(0, 0, 0),
            ports_per_t0=fabric.ports_per_t0,
            ports_per_plane=fabric.ports_per_plane,
        )
