"""Memory pools, which lend QPs the state that only busy ones need, so memory follows traffic."""

from twin.fabric.outbox import Outbox
from twin.jit import NONE, clear_record, copy_record, grown, inline, kernel, lowest_bit, prefetch
from twin.jit.intrinsics import prefetch_all, prefetch_row
from twin.jit.slots import give, take
from twin.transport import hooks
from twin.transport.nic.records import QpRow, SentPacket
from twin.transport.nic.state import Transport

SMALLEST_RING = 16


def refill(transport: Transport) -> None:
    """Give every pool at least twice its margin."""
    pools = transport.pools
    transport.outbox.reserve(2 * pools.packet_margin)
    transport.links.capture.reserve(2 * pools.packet_margin)
    transport.messages = grown(transport.messages, pools.messages.reserve(2 * pools.message_margin))
    tables = pools.ev_tables.reserve(2 * pools.ev_table_margin)
    transport.evs = grown(transport.evs, tables * pools.evs_per_table)
    transport.sent = grown(transport.sent, pools.rings_end + 2 * pools.ring_margin)
    pools.short = False


@inline
def _lacks_room(packets: Outbox, margin: int) -> bool:
    return len(packets.packets) - packets.count < margin


@inline
def check_outbox(transport: Transport) -> None:
    margin, capture = transport.pools.packet_margin, transport.links.capture
    if _lacks_room(transport.outbox, margin) or (
        capture.until_ps and _lacks_room(capture.sent, margin)
    ):
        transport.pools.short = True


@inline
def take_message(transport: Transport) -> int:
    pools = transport.pools
    index = take(pools.messages)
    pools.short |= pools.messages.free_count < pools.message_margin
    clear_record(transport.messages[index])
    transport.messages[index].next = NONE
    return index


@inline
def give_message(transport: Transport, index: int) -> None:
    give(transport.pools.messages, index)


@kernel
def give_messages(transport: Transport, head: int) -> int:
    """Return a linked list of messages to the pool, and return how many there were."""
    count = 0
    while head != NONE:
        give_message(transport, head)
        head, count = transport.messages[head].next, count + 1
    return count


@inline
def take_ev_table(transport: Transport) -> int:
    pools = transport.pools
    index = take(pools.ev_tables)
    pools.short |= pools.ev_tables.free_count < pools.ev_table_margin
    return index


@inline
def sent_record(transport: Transport, qp: QpRow, psn: int) -> SentPacket:
    return transport.sent[qp.ring + (psn & (qp.ring_size - 1))]


@inline
def prefetch_for_sending(transport: Transport, qp: QpRow) -> None:
    hooks.prefetch_for_sending(transport, qp.index)
    prefetch_all(transport.messages[max(0, qp.sending)])
    prefetch_row(transport.paths.homes, qp.peer)
    if qp.ring_size:
        prefetch(sent_record(transport, qp, qp.next_psn))
        prefetch(sent_record(transport, qp, qp.next_psn + 4))


@inline
def _take_ring(transport: Transport, size: int) -> int:
    pools = transport.pools
    ring = pools.free_rings[lowest_bit(size)]
    if ring != NONE:
        pools.free_rings[lowest_bit(size)] = transport.sent[ring].message
        return ring
    ring = pools.rings_end
    pools.rings_end += size
    pools.short |= len(transport.sent) - pools.rings_end < pools.ring_margin
    return ring


@kernel
def give_ring(transport: Transport, qp: QpRow) -> None:
    if qp.ring_size:
        free_rings, size_class = transport.pools.free_rings, lowest_bit(qp.ring_size)
        transport.sent[qp.ring].message = free_rings[size_class]
        free_rings[size_class] = qp.ring
        qp.ring_size = 0


@kernel
def grow_ring(transport: Transport, qp: QpRow) -> None:
    """A QP that outgrows its first ring gets one for its share of a window at once.

    Where all QPs grow together, no other would borrow the rings that they left on the way.
    """
    size = max(SMALLEST_RING, 2 * qp.ring_size)
    share = qp.cwnd_bytes / transport.settings.mtu_bytes / (1 + transport.nics[qp.nic].ready.count)
    while qp.ring_size and size < min(share, qp.mpr_packets, qp.posted_psn - qp.cack_psn - 1):
        size *= 2
    ring = _take_ring(transport, size)
    for psn in range(qp.cack_psn + 1, qp.next_psn):
        copy_record(transport.sent[ring + (psn & (size - 1))], sent_record(transport, qp, psn))
    give_ring(transport, qp)
    qp.ring, qp.ring_size = ring, size
