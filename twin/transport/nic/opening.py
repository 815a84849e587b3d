"""Opens QPs, and replaces a NIC's QPs with new ones when its job restarts."""

from twin.jit import NEVER, NONE, clear_record, inline, kernel, unbound_entry
from twin.transport import hooks
from twin.transport.nic import device, pools
from twin.transport.nic.records import NicRow, QpRow
from twin.transport.nic.state import Transport

_QP_NUMBERS = 2**23


@kernel
def _open(transport: Transport, index: int) -> None:
    """Initialise a QP, which must be zero but for its NIC, peer, channel and peer's QP."""
    qp, first_psn = transport.qps[index], transport.settings.first_psn
    qp.index = index
    qp.next_psn = qp.posted_psn = first_psn
    qp.cack_psn = qp.received_psn = qp.max_rcv_psn = first_psn - 1
    qp.sending = qp.oldest = qp.ends_head = NONE
    qp.timeout_ps = qp.receives_posted = NEVER
    hooks.open_qp(transport, qp)


@unbound_entry
def open_qps(transport: Transport, start: int, stop: int) -> None:
    for index in range(start, stop):
        _open(transport, index)


@inline
def _close(transport: Transport, nic: NicRow, qp: QpRow) -> None:
    transport.traffic.open_messages -= pools.give_messages(transport, qp.oldest) * (nic.job == 0)
    pools.give_messages(transport, qp.ends_head)
    pools.give_ring(transport, qp)
    transport.deadlines_ps[qp.index] = NEVER
    words = transport.settings.bitmap_words
    for row in range(qp.index * words, (qp.index + 1) * words):
        transport.bitmaps[row] = 0


@kernel
def renew_qps(transport: Transport, nic: NicRow) -> None:
    """Replace a NIC's QPs with new ones. Its peers must all do the same at the same time.

    The new QPs have new numbers, so packets that are still on their way to the old find none.
    """
    stride = transport.settings.most_qps
    before, nic.reconnections = nic.qp_base, nic.reconnections + 1
    nic.qp_base = nic.reconnections % (_QP_NUMBERS // stride) * stride
    for index in range(nic.first_qp, nic.first_qp + nic.qps):
        qp = transport.qps[index]
        _close(transport, nic, qp)
        ends = qp.nic, qp.peer, qp.channel, qp.peer_qp - before + nic.qp_base
        clear_record(qp)
        qp.nic, qp.peer, qp.channel, qp.peer_qp = ends
        _open(transport, index)
    while nic.completion_ps != NEVER:
        pools.give_message(transport, device.poll(transport, nic))
    nic.send_ps = nic.timer_ps = nic.connected_ps = NEVER
    nic.ready.count = nic.receiving_qps = nic.remapped_ps = 0
