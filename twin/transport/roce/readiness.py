"""When a QP may send, on which port, and what it is waiting for."""

from twin.fabric.routing import ecmp
from twin.jit import NEVER, NONE, apart, inline, kernel, lowest_bit
from twin.transport.nic import device, pools
from twin.transport.nic.records import ACKED, QpRow
from twin.transport.nic.state import Transport
from twin.transport.roce import ack_timer


@inline
def has_resend(transport: Transport, qp: QpRow) -> bool:
    """Move `resend_psn` on to the next packet to send again, and return whether there is one."""
    flow = transport.roce.connections[qp.index]
    qp.resend_psn = max(qp.resend_psn, qp.cack_psn + 1)
    while qp.resend_psn < flow.resend_end_psn:
        sent = pools.sent_record(transport, qp, qp.resend_psn)
        if sent.state != ACKED and sent.sent_ps < flow.lost_before_ps:
            return True
        qp.resend_psn += 1
    return False


@inline
def may_send(transport: Transport, qp: QpRow) -> bool:
    if qp.failure:
        return False
    is_in_window = qp.next_psn - qp.cack_psn <= transport.roce.window
    return has_resend(transport, qp) or (qp.sending != NONE and is_in_window)


@inline
def _usable_planes(transport: Transport, qp: QpRow) -> int:
    """Return the planes that lead to the peer and are not denied, or all if there are none."""
    own, planes = transport.nics[qp.nic].number, transport.settings.planes
    denied, usable = transport.paths.denied, ecmp.planes_to(transport.routes, own, qp.peer)
    for plane in range(planes):
        if denied[own * planes + plane] or denied[qp.peer * planes + plane]:
            usable &= ~(1 << plane)
    return usable or (1 << planes) - 1


@apart
def _choose_plane(transport: Transport, qp: QpRow) -> None:
    """Put a QP on usable port (NIC + peer + channel) mod count. Only the denylist moves it."""
    flow, usable = transport.roce.connections[qp.index], _usable_planes(transport, qp)
    qp.denylist_version = transport.denylist_version
    if flow.has_plane and usable >> flow.plane & 1:
        return
    count = 0
    for plane in range(transport.settings.planes):
        count += usable >> plane & 1
    for _ in range((transport.nics[qp.nic].number + qp.peer + qp.channel) % count):
        usable &= usable - 1
    flow.plane, flow.has_plane = lowest_bit(usable), 1


@apart
def _choose_in_bond(transport: Transport, qp: QpRow) -> None:
    """Put a QP on port (NIC + peer + channel) mod count or, while that is lost, on the next.

    A NIC sees its own carrier at once, and a peer's lost port once routing has withdrawn it.
    """
    nic, planes = transport.nics[qp.nic], transport.settings.planes
    usable = (_usable_planes(transport, qp) & nic.live_planes) or nic.live_planes
    plane = (nic.number + qp.peer + qp.channel) % planes
    while usable and not usable >> plane & 1:
        plane = (plane + 1) % planes
    transport.roce.connections[qp.index].plane = plane


@inline
def join(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Put a QP at the back of its port's queue."""
    flow = transport.roce.connections[qp.index]
    if transport.roce.is_bonded:
        _choose_in_bond(transport, qp)
    elif not flow.has_plane or qp.denylist_version != transport.denylist_version:
        _choose_plane(transport, qp)
    queue = transport.roce.port_queues[transport.nics[qp.nic].first_port + flow.plane]
    wake_ps = max(now_ps, flow.paced_ps)
    queue.wake_ps = min(queue.wake_ps, wake_ps) if queue.qps.count else wake_ps
    device.enqueue(transport, queue.qps, qp)


@apart
def set_timers(transport: Transport, qp: QpRow) -> None:
    """Set a QP's next deadline. The timeout runs from its last progress, while it has a message."""
    flow = transport.roce.connections[qp.index]
    due_ps = qp.waiting_since_ps + ack_timer.wait_ps(transport.roce, flow)
    qp.timeout_ps, nak_ps = NEVER if qp.oldest == NONE else due_ps, flow.nak_ps or NEVER
    device.set_deadline(transport, qp, NEVER if qp.failure else min(qp.timeout_ps, nak_ps))


@kernel
def wake(transport: Transport, qp: QpRow, now_ps: int) -> None:
    if not qp.is_ready and may_send(transport, qp):
        device.enqueue(transport, transport.nics[qp.nic].ready, qp)
        transport.nics[qp.nic].send_ps = now_ps
