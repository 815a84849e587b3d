"""When a QP may send, and what it is waiting for."""

from twin.jit import NEVER, NONE, inline, kernel
from twin.transport.cc import congestion
from twin.transport.ev import spraying
from twin.transport.nic import device
from twin.transport.nic.records import WRITE_IMM, QpRow
from twin.transport.nic.state import Transport

_LONGEST_WAIT_PS = device.TICK_PS << 24


@inline
def has_work(qp: QpRow) -> bool:
    return qp.sending != NONE or qp.packets_to_resend > 0


@inline
def may_send(transport: Transport, qp: QpRow) -> bool:
    """Return whether congestion control, the MPR and the WriteImm limit allow a packet."""
    if qp.failure or not congestion.may_send(transport, qp):
        return False
    if qp.packets_to_resend:
        return qp.resend_psn <= qp.cack_psn + qp.mpr_packets
    if qp.sending == NONE or qp.next_psn > qp.cack_psn + qp.mpr_packets:
        return False
    if qp.write_imms_in_flight < transport.multipath.max_write_imm:
        return True
    message = transport.messages[qp.sending]
    return message.kind != WRITE_IMM or message.first_psn != qp.next_psn


@inline
def awaits_answer(transport: Transport, qp: QpRow) -> bool:
    """Return whether a QP has packets in flight, or a message that lacks only its transport ACK."""
    if qp.packets_in_flight:
        return True
    return qp.oldest != NONE and transport.messages[qp.oldest].last_psn <= qp.cack_psn


@inline
def is_cut_off(transport: Transport, qp: QpRow) -> bool:
    return has_work(qp) and spraying.usable_planes(transport, qp) == 0


@kernel
def retry_wait_ps(transport: Transport, qp: QpRow) -> int:
    """Return the retry timeout, which is constant for the linear retries and then doubles."""
    doublings = min(max(0, qp.retries - transport.multipath.linear_retries), 24)
    timeout_ps = transport.multipath.timeout_ps
    return min(timeout_ps, _LONGEST_WAIT_PS >> doublings) << doublings


@kernel
def set_timers(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Start or stop the retry timer as the QP's state demands, and set its next deadline.

    An idle QP leaves its retired EVs alone, unless one has begun to answer. One that is being
    remapped runs no timer.
    """
    is_stuck = is_cut_off(transport, qp) or congestion.waits_for_peer(transport, qp)
    if not (is_stuck or awaits_answer(transport, qp)):
        qp.timeout_ps = qp.tail_probe_ps = NEVER
    elif qp.timeout_ps == NEVER:
        qp.waiting_since_ps = now_ps
        qp.timeout_ps = now_ps + retry_wait_ps(transport, qp)
        if qp.tail_probe_ps == NEVER:
            qp.tail_probe_gap_ps = transport.multipath.tail_probe_after_ps
            qp.tail_probe_ps = now_ps + qp.tail_probe_gap_ps
    deadline_ps = min(qp.timeout_ps, qp.tail_probe_ps)
    if qp.retired_evs and (qp.oldest != NONE or qp.recovering_evs):
        deadline_ps = min(deadline_ps, qp.ev_probe_ps)
    if qp.held_ps:
        deadline_ps = max(min(deadline_ps, qp.held_ps), qp.stalled_ps)
    device.set_deadline(transport, qp, NEVER if qp.failure else max(deadline_ps, now_ps))


@inline
def wake(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Put a QP on its NIC's ready queue if it may send."""
    if not qp.is_ready and may_send(transport, qp):
        nic = transport.nics[qp.nic]
        device.enqueue(transport, nic.ready, qp)
        nic.send_ps = now_ps
    congestion.on_wake(transport, qp, now_ps)


@kernel
def reconsider(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Wake a QP and reset its timers, after something other than a SACK has changed its state."""
    wake(transport, qp, now_ps)
    if qp.is_ready:
        transport.nics[qp.nic].send_ps = now_ps
    set_timers(transport, qp, now_ps)
