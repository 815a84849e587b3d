"""Clustermapper's agent on each NIC: EV probes that are routed back to their sender.

Each period, on every plane, it loops one probe through its T0 and one through each of its share of
that T0's uplinks. The shares rotate, so that a bad NIC link cannot keep a T0-T1 link under
suspicion.
"""

from twin.fabric.packet import CONTROL, ENDPOINT_REQUEST, ENDPOINT_REQUEST_BYTES, Packet
from twin.jit import NONE, clear_record, inline, kernel
from twin.transport.multipath import wire
from twin.transport.nic import device
from twin.transport.nic.records import Loop
from twin.transport.nic.state import Transport

ENDPOINT_QP = 2
"""The QP number that endpoint operations are addressed to."""


@inline
def _loop(transport: Transport, port: int, slot: int) -> Loop:
    return transport.mapper.loops[port * transport.mapper.slots + slot]


@kernel
def _probe(transport: Transport, index: int, plane: int, slot: int, now_ps: int) -> None:
    nic = transport.nics[index]
    packet = transport.outbox.packets[transport.outbox.count]
    clear_record(packet)
    packet.opcode, packet.endpoint_op, packet.dscp = ENDPOINT_REQUEST, wire.EV_PROBE, CONTROL
    packet.source = packet.destination = nic.number
    packet.frame_bytes, packet.qp, packet.psn, packet.ev = (
        ENDPOINT_REQUEST_BYTES,
        ENDPOINT_QP,
        slot,
        plane,
    )
    transport.traffic.control += 1
    uplink = _loop(transport, nic.first_port + plane, slot).uplink
    device.emit(transport, nic, packet, plane, uplink, now_ps)


@kernel
def send_probes(transport: Transport, index: int, now_ps: int) -> None:
    mapper, paths, nic = transport.mapper, transport.paths, transport.nics[index]
    home = paths.homes[nic.number]
    neighbours = mapper.nics_per_t0 if home.t0 < mapper.last_t0 else mapper.last_nics
    first_uplink = (home.downlink + now_ps // mapper.period_ps) % neighbours
    nic.map_ps = now_ps + mapper.period_ps
    for slot in range(mapper.slots):
        uplink = NONE if slot == 0 else first_uplink + (slot - 1) * neighbours
        for plane in range(transport.settings.planes):
            loop = _loop(transport, nic.first_port + plane, slot)
            loop.uplink, loop.sent, loop.returned = uplink, uplink < paths.uplinks, 0
            if loop.sent:
                _probe(transport, index, plane, slot, now_ps)


@inline
def on_return(transport: Transport, port: int, packet: Packet) -> None:
    if packet.psn < transport.mapper.slots:
        _loop(transport, port, packet.psn).returned = 1
