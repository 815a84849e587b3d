"""A captured packet as an Ethernet frame: two IPv6 headers, UDP, MRC and the iCRC."""

import struct
import zlib
from functools import cached_property, lru_cache

import numpy as np

from twin.fabric import packet as fields
from twin.fabric.packet import Packet
from twin.fabric.routing import route_tables
from twin.fabric.routing.next_hops import NextHops
from twin.telemetry.pcap import addresses
from twin.telemetry.pcap.headers import transport_bytes
from twin.topology.interface import PortLocation, Topology
from twin.transport.ev.evs import PLANE_MASK

UDP_PORT = 4791
FCS_BYTES = 4
"""The FCS counts in a packet's `frame_bytes`, but a NIC leaves it out of captures."""

_HOP_LIMIT = 64
_ETHERTYPE_IPV6 = b"\x86\xdd"
_NEXT_UDP, _NEXT_IPV6, _NEXT_ROUTING = 17, 41, 43
_ROUTING_TYPE_SRH = 4
_NOT_ECT, _ECT, _CE = 0, 2, 3
_ETHERNET_BYTES, _IPV6_BYTES, _UDP_BYTES, _ICRC_BYTES = 14, 40, 8, 4

# What may change on the way is set to ones for the iCRC. The offsets are from the inner header.
_VARIANT_BYTES = (1, 2, 3, 7, 46, 47, 52)
_VARIANT_END = 53


class Framer:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._link = lru_cache(2**16)(self._find_link)

    def frame(self, packet: Packet, row: bytes) -> bytes:
        """`row` starts with a Write's payload, or is empty if the run carries none."""
        place, ethernet = self._link(packet.port)
        flow_label, source_port = divmod(addresses.entropy(packet.ev), 1 << 16)
        source = addresses.nic_address(packet.source)
        srh = _srh(packet) if packet.flags & fields.HAS_SRH else b""
        # A trimming switch mends the outer length, and leaves the inner headers as they were.
        length = packet.frame_bytes - FCS_BYTES - _ETHERNET_BYTES - _IPV6_BYTES
        ecn = _CE if packet.flags & fields.CONGESTED else _ecn_as_sent(packet)
        outer = _ipv6(
            packet.dscp << 2 | ecn,
            flow_label,
            length,
            _NEXT_ROUTING if srh else _NEXT_IPV6,
            _HOP_LIMIT - self._switches_passed(packet, place),
        )
        path = addresses.container(packet.block, packet.usids, packet.usids_tail)
        inner = _inner_packet(packet, row, source, flow_label, source_port)
        if is_trimmed(packet):
            inner = inner[: length - len(srh)]
        return b"".join((ethernet, outer, source, path, srh, inner))

    def _find_link(self, port: int) -> tuple[PortLocation, bytes]:
        peer = self._topology.peers(np.array([port]))[0]
        near, far = self._topology.place_of(port), self._topology.place_of(peer)
        return near, addresses.mac(far) + addresses.mac(near) + _ETHERTYPE_IPV6

    @cached_property
    def _tables(self) -> NextHops:
        return route_tables.next_hops(self._topology.graph, np.zeros(0, np.int64))

    def _hops_from_source(self, packet: Packet) -> int:
        """The switches passed so far, as every path is a shortest one from its first switch."""
        graph, tables = self._topology.graph, self._tables
        if packet.port < graph.nic_ports:
            return 0
        seat = tables.attachments[:][packet.source * graph.planes + (packet.ev & PLANE_MASK)]
        row = tables.routers[:][int(graph.switch_of[packet.port])]["row"]
        return 1 + int(tables.distances[row + seat["column"]])

    def _switches_passed(self, packet: Packet, place: PortLocation) -> int:
        if not (fabric := self._topology.two_tiers):
            return self._hops_from_source(packet)
        if place.tier != "t0":
            return 0 if place.tier == "nic" else 2
        if place.port >= fabric.gpus_per_t0:
            return 1
        if packet.source == packet.destination:  # Clustermapper's loop 0 turns at the T0.
            return 3 if packet.psn else 1
        return 1 if fabric.leaf_of(packet.source) == place.device else 3


def is_trimmed(packet: Packet) -> bool:
    return packet.dscp in (fields.TRIMMED, fields.TRIMMED_LASTHOP)


def _ecn_as_sent(packet: Packet) -> int:
    return _NOT_ECT if packet.dscp == fields.CONTROL else _ECT


def _dscp_as_sent(packet: Packet) -> int:
    if not is_trimmed(packet):
        return packet.dscp
    return fields.TRIMMABLE_RETX if packet.flags & fields.RETRANSMITTED else fields.TRIMMABLE


def _ipv6(traffic_class: int, flow_label: int, length: int, next_header: int, hops: int) -> bytes:
    """An IPv6 header up to its addresses."""
    word = 6 << 28 | traffic_class << 20 | flow_label
    return struct.pack("!IHBB", word, length, next_header, hops)


def _srh(packet: Packet) -> bytes:
    """A reduced SRH: the first container is only in the destination address."""
    segments_left = packet.flags & fields.SEGMENT_LEFT != 0
    head = struct.pack("!BBBB4x", _NEXT_IPV6, 2, _ROUTING_TYPE_SRH, segments_left)
    return head + addresses.container(packet.block, packet.srh, packet.srh_tail)


def _inner_packet(packet: Packet, row: bytes, source: bytes, flow_label: int, port: int) -> bytes:
    size_bytes = packet.payload_bytes if packet.opcode <= fields.WRITE_ONLY_IMM else 0
    transport = transport_bytes(packet, row[:size_bytes] or bytes(size_bytes))
    length = _UDP_BYTES + len(transport) + _ICRC_BYTES
    traffic_class = _dscp_as_sent(packet) << 2 | _ecn_as_sent(packet)
    covered = b"".join(
        (
            _ipv6(traffic_class, flow_label, length, _NEXT_UDP, _HOP_LIMIT),
            source,
            addresses.nic_address(packet.destination),
            struct.pack("!HHH2x", port, UDP_PORT, length),
            transport,
        )
    )
    return covered + _icrc(covered)


def _icrc(covered: bytes) -> bytes:
    masked = bytearray(covered[:_VARIANT_END])
    masked[0] |= 0x0F
    for offset in _VARIANT_BYTES:
        masked[offset] = 0xFF
    crc = zlib.crc32(covered[_VARIANT_END:], zlib.crc32(b"\xff" * 8 + masked))
    return struct.pack("<I", crc)
