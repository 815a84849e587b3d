"""The requestor's sending side: cuts Writes into packets, and sends again what was lost."""

from twin.fabric.packet import ACK_REQUEST, NO_TRIM, TRIMMABLE, TRIMMABLE_RETX, Packet
from twin.fabric.time_bins import bin_at
from twin.jit import NEVER, NONE, inline, kernel
from twin.scenario.frames import DATA_HEADER_BYTES
from twin.transport.cc import congestion
from twin.transport.ev import evs, path_choice, spraying
from twin.transport.multipath import control, readiness
from twin.transport.nic import device, pools, writes
from twin.transport.nic.records import IN_FLIGHT, TO_RESEND, QpRow, SentPacket
from twin.transport.nic.state import Transport


@kernel
def post(transport: Transport, qp: QpRow, index: int, now_ps: int) -> None:
    writes.append(transport, qp, index)
    if qp.sending == NONE:
        qp.sending = index
        evs.start_using(transport, qp)
        readiness.reconsider(transport, qp, now_ps)


@inline
def nominal_bytes(transport: Transport, sent: SentPacket, psn: int) -> int:
    message = transport.messages[sent.message]
    headers = transport.multipath.nominal_header_bytes + writes.immediate_bytes(message, psn)
    return writes.payload_bytes(transport, message, psn) + headers


@inline
def _write_packet(transport: Transport, qp: QpRow, sent: SentPacket, psn: int) -> Packet:
    trimmable = TRIMMABLE_RETX if sent.resends else TRIMMABLE
    dscp = trimmable if transport.multipath.trimming else NO_TRIM
    return writes.packet_of(transport, qp, sent, psn, dscp, DATA_HEADER_BYTES)


@inline
def _take_new_psn(transport: Transport, qp: QpRow) -> int:
    psn = writes.take_new_psn(transport, qp)
    transport.recovery.mpr_stalls += psn == qp.cack_psn + qp.mpr_packets
    return psn


@kernel
def resend_no_more(transport: Transport, qp: QpRow) -> None:
    """Count a packet out of TO_RESEND, and point `resend_psn` at the oldest that is still in it."""
    qp.packets_to_resend -= 1
    if qp.packets_to_resend:
        while pools.sent_record(transport, qp, qp.resend_psn).state != TO_RESEND:
            qp.resend_psn += 1


@inline
def _take_lost_psn(transport: Transport, qp: QpRow, now_ps: int) -> int:
    psn = qp.resend_psn
    sent = pools.sent_record(transport, qp, psn)
    sent.state, sent.resends = IN_FLIGHT, min(sent.resends + 1, 127)
    qp.resent_ps = min(qp.resent_ps, now_ps)
    resend_no_more(transport, qp)
    transport.traffic.retransmitted += 1
    bin_at(transport.links.time_bins, now_ps).retransmitted += 1
    return psn


@inline
def planes_for_next(transport: Transport, qp: QpRow) -> int:
    """Return the planes that a QP's next packet may take. A resend avoids the one that failed."""
    planes = spraying.usable_planes(transport, qp)
    if qp.packets_to_resend == 0:
        return planes
    failed = pools.sent_record(transport, qp, qp.resend_psn).ev & evs.PLANE_MASK
    return planes & ~(1 << failed) or planes


@inline
def _needs_sack(transport: Transport, qp: QpRow) -> bool:
    """Return whether to request a SACK, since the bytes that trigger one may be long in coming."""
    multipath = transport.multipath
    is_crowded = transport.nics[qp.nic].ready.count >= multipath.crowded_qps
    return is_crowded or qp.cwnd_bytes < multipath.sack_threshold_bytes


@inline
def send_next(transport: Transport, qp: QpRow, planes: int, now_ps: int) -> bool:
    """Send a READY QP's next packet on one of those planes. Returns whether it is still READY."""
    psn = (
        _take_lost_psn(transport, qp, now_ps)
        if qp.packets_to_resend
        else _take_new_psn(transport, qp)
    )
    sent = pools.sent_record(transport, qp, psn)
    sent.ev = path_choice.next_ev(transport, qp, spraying.next_plane(qp, planes), sent.ev, now_ps)
    sent.sent_ps, sent.state = now_ps, IN_FLIGHT
    qp.packets_in_flight += 1
    congestion.on_send(transport, qp, nominal_bytes(transport, sent, psn))
    is_ready = readiness.may_send(transport, qp)
    packet = _write_packet(transport, qp, sent, psn)
    if not is_ready or _needs_sack(transport, qp):
        packet.flags |= ACK_REQUEST
    control.emit(transport, qp, packet, evs.value_of(qp, sent.ev), now_ps)
    qp.tail_probe_gap_ps = transport.multipath.tail_probe_after_ps
    qp.tail_probe_ps = now_ps + qp.tail_probe_gap_ps
    if (
        qp.timeout_ps == NEVER
        or qp.tail_probe_ps + device.TICK_PS < transport.deadlines_ps[qp.index]
    ):
        readiness.set_timers(transport, qp, now_ps)
    return is_ready
