"""The requester's sending side."""

from twin.fabric.packet import ACK_REQUEST, IMMEDIATE_BYTES, NO_TRIM, Packet
from twin.fabric.routing import ecmp
from twin.fabric.time_bins import bin_at
from twin.jit import NONE, inline, prefetch
from twin.scenario.frames import GAP_BYTES
from twin.transport.cc import dcqcn
from twin.transport.nic import device, pools, writes
from twin.transport.nic.records import IN_FLIGHT, QpRow, SentPacket
from twin.transport.nic.state import Transport
from twin.transport.roce import ack_timer, readiness
from twin.transport.roce.state import ADDRESS_BYTES


@inline
def emit(transport: Transport, qp: QpRow, packet: Packet, plane: int, now_ps: int) -> None:
    """Send a packet with the QP's fixed entropy, which the switches hash to route it."""
    packet.ev = ecmp.qp_entropy(transport.links.seed, packet.source, qp.peer, qp.channel)
    device.emit(transport, transport.nics[qp.nic], packet, plane, NONE, max(now_ps, qp.fetched_ps))


@inline
def longest_frame_bytes(transport: Transport) -> int:
    extras = ADDRESS_BYTES + IMMEDIATE_BYTES
    return transport.settings.mtu_bytes + transport.roce.header_bytes + extras


@inline
def _take_psn(transport: Transport, qp: QpRow, now_ps: int) -> int:
    if readiness.has_resend(transport, qp):
        qp.resend_psn += 1
        pools.sent_record(transport, qp, qp.resend_psn - 1).resends = 1
        transport.traffic.retransmitted += 1
        bin_at(transport.links.time_bins, now_ps).retransmitted += 1
        return qp.resend_psn - 1
    return writes.take_new_psn(transport, qp)


@inline
def _write_packet(transport: Transport, qp: QpRow, sent: SentPacket, psn: int) -> Packet:
    roce, message = transport.roce, transport.messages[sent.message]
    is_last = psn == message.last_psn
    has_address = roce.places_out_of_order or psn == message.first_psn
    headers = roce.header_bytes + ADDRESS_BYTES * has_address
    packet = writes.packet_of(transport, qp, sent, psn, NO_TRIM, headers)
    fills_window = psn - qp.cack_psn >= roce.window
    is_due = (psn + 1) % roce.ack_every == 0 or (sent.resends != 0 and roce.is_selective)
    if is_last or fills_window or is_due:
        packet.flags |= ACK_REQUEST
    return packet


@inline
def send_next(transport: Transport, qp: QpRow, now_ps: int) -> int:
    """Send the next packet of a QP that may send, and return the size of its frame."""
    flow, psn = transport.roce.connections[qp.index], _take_psn(transport, qp, now_ps)
    sent = pools.sent_record(transport, qp, psn)
    sent.sent_ps, sent.state = now_ps, IN_FLIGHT
    prefetch(pools.sent_record(transport, qp, psn + 4))
    packet = _write_packet(transport, qp, sent, psn)
    frame_bytes = packet.frame_bytes
    ack_timer.on_send(transport.roce, flow, qp, psn, packet.flags & ACK_REQUEST != 0, now_ps)
    dcqcn.pace(transport.roce.dcqcn, flow, frame_bytes + GAP_BYTES, now_ps)
    emit(transport, qp, packet, flow.plane, now_ps)
    return frame_bytes
