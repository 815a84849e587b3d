"""The calls that a multipath NIC makes to its congestion control: NSCC, RCCC, both or none.

Every QP has a window, which without NSCC stays at its largest. Under RCCC it needs credit too.
"""

from twin.fabric.packet import RESTORE_CWND, Packet
from twin.jit import inline
from twin.transport.cc import nscc, pacing, rccc
from twin.transport.cc.state import CREDIT, CREDIT_REQUEST
from twin.transport.multipath.wire import SKIP_ONCE
from twin.transport.nic.records import QpRow
from twin.transport.nic.state import Transport


@inline
def open_qp(transport: Transport, qp: QpRow) -> None:
    nscc.set_base_rtt(transport, qp, transport.multipath.base_rtt_ps)
    qp.cwnd_bytes = qp.max_cwnd_bytes
    if transport.rccc.enabled:
        rccc.reset_credit(transport.rccc, qp)


@inline
def waits_for_peer(transport: Transport, qp: QpRow) -> bool:
    """Return whether a QP has something to send, and may not until its peer allows it."""
    return transport.rccc.enabled and rccc.is_starved(transport, qp)


@inline
def may_send(transport: Transport, qp: QpRow) -> bool:
    """Return whether the window, pacing, a remap and the peer allow a packet.

    With nothing in flight the window never blocks: a lost SACK leaves `inflight_bytes` too high
    until the next one, which only another packet can bring.
    """
    if qp.held_ps or (qp.inflight_bytes >= qp.cwnd_bytes and qp.packets_in_flight):
        return False
    return not waits_for_peer(transport, qp)


@inline
def on_wake(transport: Transport, qp: QpRow, now_ps: int) -> None:
    if transport.rccc.enabled:
        rccc.request_if_unasked(transport, qp, now_ps)


@inline
def on_send(transport: Transport, qp: QpRow, size_bytes: int) -> None:
    qp.inflight_bytes += size_bytes
    if transport.rccc.enabled:
        rccc.spend(transport, qp, size_bytes)


@inline
def on_sack(
    transport: Transport, qp: QpRow, sack: Packet, acked_bytes: int, rtt_ps: int, now_ps: int
) -> None:
    """Take a SACK's bytes and its RTT sample, which is negative if it has none."""
    qp.inflight_bytes -= acked_bytes
    if transport.nscc.enabled:
        penalty, is_marked = sack.rcv_cwnd_pen, sack.m == SKIP_ONCE
        nscc.on_acked(transport, qp, acked_bytes, penalty, sack.flags & RESTORE_CWND != 0)
        if pacing.is_paced(transport, qp) and acked_bytes:
            pacing.speed_up(transport, qp, rtt_ps, now_ps)
        if rtt_ps >= 0 and not pacing.is_paced(transport, qp):
            nscc.on_rtt(transport, qp, rtt_ps, acked_bytes, is_marked, penalty == 0, now_ps)


@inline
def after_sack(transport: Transport, qp: QpRow, sack: Packet) -> None:
    """Take the rest of a SACK, once the losses that it shows have been declared."""
    if transport.rccc.enabled:
        rccc.take(transport, qp, sack)


@inline
def on_trim(
    transport: Transport, qp: QpRow, size_bytes: int, is_last_hop: bool, now_ps: int
) -> None:
    """Shrink the window, unless the trim was at the last hop and credits look after that."""
    if transport.nscc.enabled and not (is_last_hop and transport.rccc.enabled):
        if pacing.can_slow(transport, qp):
            pacing.slow_down(transport, qp, now_ps)
        nscc.on_trim(transport, qp, size_bytes, now_ps)


@inline
def on_loss(
    transport: Transport, qp: QpRow, size_bytes: int, is_congested: bool, now_ps: int
) -> None:
    if transport.nscc.enabled:
        if is_congested and pacing.can_slow(transport, qp):
            pacing.slow_down(transport, qp, now_ps)
        nscc.on_loss(transport, qp, size_bytes)


@inline
def on_timeout(transport: Transport, qp: QpRow, now_ps: int) -> None:
    if waits_for_peer(transport, qp):
        rccc.request(transport, qp, now_ps)


@inline
def on_write(transport: Transport, qp: QpRow, packet: Packet, now_ps: int) -> None:
    """Note a data packet that has arrived, whole or trimmed."""
    if transport.rccc.enabled:
        rccc.hear(transport, qp, packet, now_ps)


@inline
def on_timer(transport: Transport, nic: int, now_ps: int) -> None:
    """Run the timer of the NIC at that index, which is its `grant_ps`."""
    rccc.grant(transport, nic, now_ps)


@inline
def is_own(transport: Transport, packet: Packet) -> bool:
    return transport.rccc.enabled and packet.opcode in (CREDIT, CREDIT_REQUEST)


@inline
def on_own_packet(transport: Transport, qp: QpRow, packet: Packet, now_ps: int) -> bool:
    """Handle one of congestion control's own packets, and return whether it may wake the QP."""
    if packet.opcode == CREDIT:
        rccc.on_grant(transport, qp, packet)
        return True
    rccc.hear(transport, qp, packet, now_ps)
    rccc.send_credit(transport, qp, now_ps)
    return False
