"""SRv6 addresses: how a NIC writes a path into one, and how a switch follows it.

An address is a 32-bit block and up to six 16-bit uSIDs. A uSID is 2 bits of role, then the plane,
then an index. A path across the spine is source T0, T1, destination T0, downlink. Where parallel
links join a T0 and a T1, each switch owns one uSID for each of them.
"""

from twin.fabric.packet import HAS_SRH, SEGMENT_LEFT, SRH_BYTES, Packet
from twin.jit import I8, I16, I32, NONE, Record, State, Table, inline, remainder, shift_right

BLOCK = 0x5F000001
ROLE_T0, ROLE_T1, ROLE_DOWNLINK = 1, 2, 3
ROLE_SHIFT = 14
USIDS = 2**16


class Locator(Record):
    """What a switch knows: its own uSIDs, its ports and its static table."""

    first_usid: I32
    usids: I32
    first_port: I32
    ports: I32
    table: I32
    """Where its table starts. Switches that are wired alike share one."""


class Home(Record):
    """Where a NIC is plugged in, the same in every plane."""

    t0: I32
    downlink: I32


class Paths(State):
    """What a NIC knows of the fabric. A path to a peer is a plane and a number, its uplink."""

    homes: Table[Home]
    planes: int
    uplinks: int
    links_per_pair: int
    index_bits: int
    usids_per_address: int
    denied: Table[I8]
    """The controller's denylist, by port."""
    denied_count: int
    first_uplink_port: int
    ports_per_t0: int
    ports_per_plane: int


@inline
def path_count(paths: Paths, source: int, destination: int) -> int:
    """Distinct paths in each plane."""
    return 1 if paths.homes[source].t0 == paths.homes[destination].t0 else paths.uplinks


@inline
def uplink_port(paths: Paths, nic: int, plane: int, uplink: int) -> int:
    t0_start = plane * paths.ports_per_plane + paths.homes[nic].t0 * paths.ports_per_t0
    return paths.first_uplink_port + t0_start + uplink


@inline
def is_denied(paths: Paths, source: int, destination: int, plane: int, path: int) -> bool:
    if paths.denied_count == 0:
        return False
    crosses = paths.homes[source].t0 != paths.homes[destination].t0
    for nic in (source, destination):
        if paths.denied[nic * paths.planes + plane]:
            return True
        if crosses and paths.denied[uplink_port(paths, nic, plane, path)]:
            return True
    return False


@inline
def _usid(paths: Paths, role: int, plane: int, index: int) -> int:
    return role << ROLE_SHIFT | plane << paths.index_bits | index


@inline
def write_address(paths: Paths, packet: Packet, plane: int, uplink: int) -> None:
    """Address a packet to its destination by that uplink, or, with NONE, by the T0 alone."""
    source, destination = paths.homes[packet.source], paths.homes[packet.destination]
    first = _usid(paths, ROLE_T0, plane, source.t0 * paths.links_per_pair)
    last = _usid(paths, ROLE_DOWNLINK, plane, destination.downlink)
    packet.block = BLOCK
    if uplink == NONE:
        packet.usids = first << 48 | last << 32
        return
    down = destination.t0 * paths.links_per_pair + remainder(uplink, paths.links_per_pair)
    t1, t0 = _usid(paths, ROLE_T1, plane, uplink), _usid(paths, ROLE_T0, plane, down)
    packet.usids = first << 48 | t1 << 32 | t0 << 16 | last
    if paths.usids_per_address < 4:
        kept_bits = 16 * paths.usids_per_address
        packet.srh = packet.usids << kept_bits
        packet.usids &= -1 << (64 - kept_bits)
        packet.flags |= HAS_SRH | SEGMENT_LEFT
        packet.frame_bytes += SRH_BYTES


@inline
def forward(switch: Locator, tables: Table[I16], packet: Packet) -> int:
    """Match, shift and look up. Returns the egress port, or NONE for an address with no route."""
    own = shift_right(packet.usids, 48) - switch.first_usid
    if packet.block != BLOCK or not 0 <= own < switch.usids:
        return NONE
    packet.usids = packet.usids << 16 | (packet.usids_tail >> 16) & 0xFFFF
    packet.usids_tail <<= 16
    if packet.usids == 0 and packet.flags & SEGMENT_LEFT:
        packet.usids, packet.usids_tail = packet.srh, packet.srh_tail
        packet.flags &= ~SEGMENT_LEFT
    port = tables[switch.table + shift_right(packet.usids, 48)]
    return NONE if port == NONE else switch.first_port + port
