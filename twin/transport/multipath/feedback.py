"""The requestor's receiving side: SACKs, NACKs and transport ACKs."""

from twin.fabric.packet import PROBE_REPLY, RETRANSMITTED, Packet
from twin.jit import NEVER, NONE, inline, kernel, lowest_bit, shift_right
from twin.policy import GOOD, LOST, MARKED, TRIMMED
from twin.transport.cc import congestion, pacing
from twin.transport.ev import ev_table, evs, path_choice
from twin.transport.mrc import probes
from twin.transport.multipath import control, losses, readiness, sender, wire
from twin.transport.nic import device, headers, pools
from twin.transport.nic.records import (
    ACCESS_ERROR,
    ACKED,
    IN_FLIGHT,
    INVALID_REQUEST,
    NO_RECEIVE,
    TO_RESEND,
    TOO_OFTEN_REFUSED,
    UNEXPECTED_EVENT,
    WRITE_IMM,
    QpRow,
)
from twin.transport.nic.state import Transport


@kernel
def _cancel_resend(transport: Transport, qp: QpRow, psn: int) -> None:
    """Cancel the resend of a packet that has arrived after all.

    Its bytes go back in flight, or `queue_resend` and the SACK would both take them off.
    """
    qp.inflight_bytes += sender.nominal_bytes(transport, pools.sent_record(transport, qp, psn), psn)
    sender.resend_no_more(transport, qp)
    transport.recovery.cancelled_resends += 1


@inline
def _mark_acked(transport: Transport, qp: QpRow, psn: int) -> None:
    sent = pools.sent_record(transport, qp, psn)
    before, sent.state = sent.state, ACKED
    qp.packets_in_flight -= before == IN_FLIGHT
    if qp.doubted_evs and before != ACKED:
        evs.trust(transport, qp, sent.ev)
    if before == TO_RESEND:
        _cancel_resend(transport, qp, psn)


@inline
def _note_progress(transport: Transport, qp: QpRow, now_ps: int) -> None:
    if transport.nics[qp.nic].job == 0:
        transport.traffic.progress_ps = max(transport.traffic.progress_ps, now_ps)
    qp.waiting_since_ps = now_ps
    if qp.retries or qp.ev_probe_gap_ps > transport.multipath.probe_period_max_ps:
        qp.retries = 0
        qp.timeout_ps = min(qp.timeout_ps, now_ps + transport.multipath.timeout_ps)
        ev_table.probe_soon(transport, qp, now_ps)
        readiness.set_timers(transport, qp, now_ps)


@inline
def _advance_cack(transport: Transport, qp: QpRow, cack_psn: int, now_ps: int) -> None:
    if cack_psn > qp.cack_psn:
        for psn in range(qp.cack_psn + 1, cack_psn + 1):
            _mark_acked(transport, qp, psn)
        qp.cack_psn = cack_psn
        _note_progress(transport, qp, now_ps)


@inline
def _is_outstanding(qp: QpRow, psn: int) -> bool:
    return qp.cack_psn < psn < qp.next_psn


@inline
def _read_bitmap(transport: Transport, qp: QpRow, base_psn: int, bitmap: int) -> None:
    """Acknowledge the packets in a SACK's bitmap, skipping the bits that the last one had."""
    shift, fresh = base_psn - qp.sacked_base_psn, bitmap
    if 0 <= shift < 64:
        fresh &= ~shift_right(qp.sacked_bitmap, shift)
    qp.sacked_base_psn, qp.sacked_bitmap = base_psn, bitmap
    while fresh:
        bit = lowest_bit(fresh)
        fresh ^= 1 << bit
        if _is_outstanding(qp, base_psn + bit):
            _mark_acked(transport, qp, base_psn + bit)


@inline
def _rtt_ps(transport: Transport, qp: QpRow, sack: Packet, psn: int, now_ps: int) -> int:
    """Return the RTT of the packet that caused a SACK, or NONE if it could be any of its copies.

    Pacing leaves a small window with packets that were all resent often, and it could not grow
    without samples. It tells their copies apart by the echoed EV, but lowers no base RTT on that.
    """
    if sack.flags & PROBE_REPLY or not _is_outstanding(qp, psn):
        return NONE
    sent = pools.sent_record(transport, qp, psn)
    rtt_ps = now_ps - sent.sent_ps
    if sent.resends == (sack.flags & RETRANSMITTED != 0):
        return rtt_ps
    is_small = pacing.is_on(transport) and qp.cwnd_bytes < transport.multipath.sack_threshold_bytes
    is_last_copy = sent.resends > 1 and sent.ev == evs.place_of(sack.echoed_ev)
    return max(rtt_ps, qp.base_rtt_ps) if is_small and is_last_copy else NONE


@inline
def _take_acked_bytes(qp: QpRow, sack: Packet) -> int:
    """Return the bytes that a SACK newly acknowledges, which is 0 for a stale one."""
    units = qp.acked_rcvd_bytes // wire.RCVD_BYTES_UNIT
    total = headers.unwrap(sack.rcvd_bytes, units, wire.RCVD_BYTES_BITS)
    acked_bytes = max(0, total * wire.RCVD_BYTES_UNIT - qp.acked_rcvd_bytes)
    qp.acked_rcvd_bytes += acked_bytes
    return acked_bytes


@inline
def _judge_path(transport: Transport, qp: QpRow, sack: Packet, rtt_ps: int, now_ps: int) -> None:
    place = evs.place_of(sack.echoed_ev)
    if sack.flags & PROBE_REPLY and sack.probe_id == wire.RETIRED_EV_PROBE_ID:
        probes.on_answer(transport, qp, place, sack.m, now_ps)
    elif sack.m == wire.PATH_GOOD:
        control.learn_reverse(transport, qp, sack.echoed_ev)
        path_choice.on_feedback(transport, qp, place, GOOD, rtt_ps, now_ps)
    elif sack.m == wire.SKIP_ONCE:
        path_choice.on_feedback(transport, qp, place, MARKED, rtt_ps, now_ps)
    elif sack.m == wire.ALWAYS_SKIP:
        path_choice.on_feedback(transport, qp, place, LOST, NONE, now_ps)
        readiness.reconsider(transport, qp, now_ps)


@inline
def _carry_on(transport: Transport, qp: QpRow, now_ps: int) -> None:
    readiness.wake(transport, qp, now_ps)
    has_ended = qp.packets_in_flight == 0 and qp.timeout_ps != NEVER
    if has_ended or qp.held_ps or qp.tail_probe_gap_ps > transport.multipath.tail_probe_after_ps:
        readiness.set_timers(transport, qp, now_ps)


@kernel
def on_sack(transport: Transport, qp: QpRow, sack: Packet, now_ps: int) -> None:
    cack_psn = headers.unwrap(sack.psn, qp.cack_psn, headers.PSN_BITS)
    if cack_psn >= qp.next_psn or not evs.is_own(transport, qp, sack.echoed_ev):
        return
    trigger_psn, base_psn = cack_psn + sack.ack_psn_offset, cack_psn + sack.sack_offset
    rtt_ps = _rtt_ps(transport, qp, sack, trigger_psn, now_ps)
    if cack_psn > qp.cack_psn and sack.mpr and sack.mpr * wire.MPR_UNIT != qp.mpr_packets:
        qp.mpr_packets = min(sack.mpr, transport.multipath.mpr) * wire.MPR_UNIT
        transport.recovery.mpr_changes += 1
    _advance_cack(transport, qp, cack_psn, now_ps)
    _read_bitmap(transport, qp, base_psn, sack.sack_bitmap)
    _judge_path(transport, qp, sack, rtt_ps, now_ps)

    acked_bytes = _take_acked_bytes(qp, sack)
    congestion.on_sack(transport, qp, sack, acked_bytes, rtt_ps, now_ps)
    if not sack.flags & PROBE_REPLY:
        qp.tail_probe_ps = now_ps + transport.multipath.tail_probe_after_ps
        if _is_outstanding(qp, trigger_psn):
            _mark_acked(transport, qp, trigger_psn)
        if rtt_ps != NONE:
            losses.note_delay(transport, qp, rtt_ps, now_ps)
            losses.infer(transport, qp, now_ps - rtt_ps, base_psn if acked_bytes else NEVER, now_ps)
    elif sack.probe_id == qp.tail_probe_id != wire.RETIRED_EV_PROBE_ID:
        if readiness.is_cut_off(transport, qp):
            qp.peer_planes |= 1 << (sack.echoed_ev & evs.PLANE_MASK)
            readiness.reconsider(transport, qp, now_ps)
        losses.note_probe(transport, qp, now_ps)
        losses.infer(transport, qp, qp.tail_probed_ps, base_psn, now_ps)
        losses.infer_behind_resends(transport, qp, qp.tail_probed_ps, now_ps)
        losses.probe_when_overdue(transport, qp, now_ps)
        readiness.set_timers(transport, qp, now_ps)
    congestion.after_sack(transport, qp, sack)
    if not transport.multipath.has_transport_acks and qp.oldest != NONE:
        _complete_up_to(transport, qp, qp.posted_msn, now_ps)
    _carry_on(transport, qp, now_ps)


@kernel
def on_nack(transport: Transport, qp: QpRow, nack: Packet, now_ps: int) -> None:
    if nack.nack_reason == wire.NACK_UNEXP_EVENT:
        device.fail(transport, qp, UNEXPECTED_EVENT, now_ps)
        return
    psn = headers.unwrap(nack.psn, qp.cack_psn, headers.PSN_BITS)
    if not _is_outstanding(qp, psn):
        return
    sent = pools.sent_record(transport, qp, psn)
    is_same_kind = (sent.resends > 0) == (nack.flags & RETRANSMITTED != 0)
    if sent.state != IN_FLIGHT or sent.ev != evs.place_of(nack.echoed_ev) or not is_same_kind:
        return  # it is about an earlier copy
    if transport.multipath.count_trims and sent.resends >= transport.multipath.retry_limit:
        device.fail(transport, qp, TOO_OFTEN_REFUSED, now_ps)
        return
    transport.recovery.nacks += 1
    size_bytes = losses.queue_resend(transport, qp, psn)
    is_last_hop = nack.nack_reason == wire.NACK_TRIMMED_LASTHOP  # which no other path avoids
    if nack.nack_reason == wire.NACK_TRIMMED:
        path_choice.on_feedback(transport, qp, sent.ev, TRIMMED, NONE, now_ps)
    if qp.doubted_evs:
        evs.trust(transport, qp, sent.ev)
    if nack.nack_reason == wire.NACK_TRIMMED or is_last_hop:
        losses.note_trim(qp, sent.ev, is_last_hop, now_ps)
        congestion.on_trim(transport, qp, size_bytes, is_last_hop, now_ps)
    qp.tail_probe_ps = now_ps + transport.multipath.tail_probe_after_ps
    _carry_on(transport, qp, now_ps)


@inline
def _cause_of(syndrome: int) -> int:
    if syndrome == headers.NAK_ACCESS_ERROR:
        return ACCESS_ERROR
    return NO_RECEIVE if syndrome == headers.NAK_OPERATIONAL_ERROR else INVALID_REQUEST


@kernel
def _complete_up_to(transport: Transport, qp: QpRow, acked_msn: int, now_ps: int) -> None:
    while qp.oldest != NONE:
        index = qp.oldest
        message = transport.messages[index]
        is_acked = headers.unwrap(acked_msn, message.msn, wire.MSN_BITS) >= message.msn
        if not is_acked or message.last_psn > qp.cack_psn:
            return
        qp.oldest = message.next
        qp.write_imms_in_flight -= message.kind == WRITE_IMM
        transport.traffic.open_messages -= transport.nics[qp.nic].job == 0
        device.complete(transport, transport.nics[qp.nic], index, now_ps)
        _note_progress(transport, qp, now_ps)
    pools.give_ring(transport, qp)
    evs.return_tables_if_all_good(transport, qp)


@kernel
def on_transport_ack(transport: Transport, qp: QpRow, ack: Packet, now_ps: int) -> None:
    """Complete messages in posting order. Only a transport ACK does; a SACK proves just arrival."""
    cack_psn = headers.unwrap(ack.psn, qp.cack_psn, headers.PSN_BITS)
    if cack_psn >= qp.next_psn:
        return
    _advance_cack(transport, qp, cack_psn, now_ps)
    _complete_up_to(transport, qp, ack.acked_msn, now_ps)
    if ack.syndrome != headers.ACK:
        device.fail(transport, qp, _cause_of(ack.syndrome), now_ps)
    _carry_on(transport, qp, now_ps)
