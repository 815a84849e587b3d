"""The requester's handling of ACKs, NAKs and timeouts: go-back-N, or selective repeat."""

from twin.fabric.packet import Packet
from twin.jit import NONE, inline, kernel
from twin.transport.nic import device, headers, pools
from twin.transport.nic.records import ACKED, RETRIES_EXCEEDED, QpRow
from twin.transport.nic.state import Transport
from twin.transport.roce import ack_timer, readiness


@inline
def _advance(transport: Transport, qp: QpRow, cack_psn: int, now_ps: int) -> None:
    flow, nic = transport.roce.connections[qp.index], transport.nics[qp.nic]
    qp.cack_psn = cack_psn
    is_sooner = ack_timer.on_progress(transport.roce, flow, qp, now_ps)
    if nic.job == 0:
        transport.traffic.progress_ps = max(transport.traffic.progress_ps, now_ps)
    while qp.oldest != NONE and transport.messages[qp.oldest].last_psn <= cack_psn:
        index = qp.oldest
        qp.oldest = transport.messages[index].next
        transport.traffic.open_messages -= nic.job == 0
        device.complete(transport, nic, index, now_ps)
    if qp.oldest == NONE:
        pools.give_ring(transport, qp)
    if qp.oldest == NONE or is_sooner:
        readiness.set_timers(transport, qp)


@inline
def _go_back(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Go back N: resend all that is not known to have arrived."""
    flow = transport.roce.connections[qp.index]
    qp.resend_psn, flow.resend_end_psn, flow.lost_before_ps = qp.cack_psn + 1, qp.next_psn, now_ps


@inline
def _repeat_missing(transport: Transport, qp: QpRow, arrived_psn: int) -> None:
    """Repeat selectively: resend the missing packets last sent before one that has arrived."""
    flow, arrived = (
        transport.roce.connections[qp.index],
        pools.sent_record(transport, qp, arrived_psn),
    )
    arrived.state = ACKED
    flow.resend_end_psn = max(flow.resend_end_psn, arrived_psn)
    flow.lost_before_ps = max(flow.lost_before_ps, arrived.sent_ps)
    if pools.sent_record(transport, qp, qp.cack_psn + 1).sent_ps < flow.lost_before_ps:
        qp.resend_psn = qp.cack_psn + 1


@kernel
def on_ack(transport: Transport, qp: QpRow, ack: Packet, now_ps: int) -> None:
    cack_psn = headers.unwrap(ack.psn, qp.cack_psn, headers.PSN_BITS)
    if not qp.cack_psn <= cack_psn < qp.next_psn:
        return
    if cack_psn > qp.cack_psn:
        _advance(transport, qp, cack_psn, now_ps)
    arrived_psn = headers.unwrap(ack.arrived_psn, cack_psn, headers.PSN_BITS)
    if ack.syndrome == headers.NAK_SEQUENCE and cack_psn < arrived_psn < qp.next_psn:
        transport.recovery.nacks += 1
        if transport.roce.is_selective:
            _repeat_missing(transport, qp, arrived_psn)
        else:
            _go_back(transport, qp, now_ps)
    readiness.wake(transport, qp, now_ps)


@kernel
def check_timeout(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Go back or fail if a QP's ACK timeout has run out.

    A QP that awaits no ACK is only waiting to send, so it times out only if its port is down.
    """
    roce, flow = transport.roce, transport.roce.connections[qp.index]
    if qp.oldest == NONE or now_ps < qp.waiting_since_ps + ack_timer.wait_ps(roce, flow):
        return
    qp.waiting_since_ps = now_ps
    if not ack_timer.is_running(flow, qp) and transport.nics[qp.nic].live_planes >> flow.plane & 1:
        return
    transport.recovery.timeouts += 1
    if not ack_timer.back_off(roce, flow, qp):
        device.fail(transport, qp, RETRIES_EXCEEDED, now_ps)
        return
    _go_back(transport, qp, now_ps)
    readiness.wake(transport, qp, now_ps)
