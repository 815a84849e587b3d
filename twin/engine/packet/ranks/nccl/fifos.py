"""A task's connections. Each channel of each edge is a *link*, with a FIFO either way.

Across the fabric, a receiver sends a clear-to-send for each free slot, and a sender waits for one
before each piece. On NVLink a piece waits only for the earlier ones to arrive, so that channels
share a GPU's link piece by piece.

A link has a slot of memory for each piece that it will receive, and one more for the clear-to-sends
of those that it sends.
"""

import math

from twin.engine.packet.ranks import pieces
from twin.engine.packet.ranks.state import Fifo, Op, Ranks, Task
from twin.jit import NONE, clear_record, inline, kernel
from twin.transport.nic.state import Transport

CLEAR_TO_SEND_BYTES = 64


@inline
def inbound(ranks: Ranks, task: Task, link: int) -> Fifo:
    return ranks.fifos[task.first_fifo + 2 * link]


@inline
def outbound(ranks: Ranks, task: Task, link: int) -> Fifo:
    return ranks.fifos[task.first_fifo + 2 * link + 1]


@inline
def slot_of(op: Op, link: int, piece: int) -> int:
    return link * (op.link_pieces + 1) + piece


@inline
def _connect(
    ranks: Ranks, transport: Transport, task: Task, fifo: Fifo, position: int, far_link: int
) -> None:
    clear_record(fifo)
    fifo.peer, fifo.far_link = pieces.route_to(ranks, task, position, 0)[0], far_link
    fifo.is_near = pieces.is_near(ranks, transport, task, fifo.peer)


@kernel
def expect(
    ranks: Ranks,
    transport: Transport,
    task: Task,
    links: tuple[int, int],
    position: int,
    origin: int,
    count: int,
) -> Fifo:
    """Set up a link to receive so many pieces. `links` is it and the sender's. The lane is that of
    `workloads.channels.lane_of`."""
    fifo, channel = inbound(ranks, task, links[0]), links[0] % ranks.ops[task.op].channels
    _connect(ranks, transport, task, fifo, position, links[1])
    is_down = fifo.peer > transport.nics[task.rank].number
    fifo.lane, fifo.pieces = (2 * origin + is_down) * ranks.most_channels + channel, count
    task.receives_left += count
    return fifo


@kernel
def offer(
    ranks: Ranks,
    transport: Transport,
    task: Task,
    links: tuple[int, int],
    position: int,
    origin: int,
    count: int,
) -> Fifo:
    """Set up a link to send so many pieces, as `expect` does at its other end."""
    op, fifo = ranks.ops[task.op], outbound(ranks, task, links[0])
    _connect(ranks, transport, task, fifo, position, links[1])
    is_down = transport.nics[task.rank].number > fifo.peer
    fifo.lane = (2 * origin + is_down) * ranks.most_channels + links[0] % op.channels
    fifo.pieces, fifo.ready = count, op.burst * fifo.is_near
    task.sends_left += count
    return fifo


@kernel
def clear(ranks: Ranks, transport: Transport, task: Task, link: int, now_ps: int) -> None:
    """Send a clear-to-send for each free slot that a piece is still to fill."""
    op, fifo = ranks.ops[task.op], inbound(ranks, task, link)
    while not fifo.is_near and fifo.cleared < min(fifo.pieces, fifo.done + op.slots):
        fifo.cleared += 1
        va = pieces.address_of(ranks, task, slot_of(op, fifo.far_link, op.link_pieces))
        route = (fifo.peer, fifo.lane * ranks.qps_per_peer)
        pieces.write(ranks, transport, task, route, (va, NONE), (0, CLEAR_TO_SEND_BYTES), now_ps)


@inline
def release(ranks: Ranks, transport: Transport, task: Task, link: int, now_ps: int) -> None:
    """Free the slot of the oldest piece that has arrived."""
    inbound(ranks, task, link).done += 1
    task.receives_left -= 1
    clear(ranks, transport, task, link, now_ps)


@kernel
def take(
    ranks: Ranks,
    transport: Transport,
    task: Task,
    link: int,
    span: tuple[int, int],
    add: bool,
    now_ps: int,
) -> None:
    """Add the oldest piece to a span of the task's buffer, or copy it there, and release it."""
    slot = slot_of(ranks.ops[task.op], link, inbound(ranks, task, link).done)
    pieces.merge(ranks, transport, task, slot, span, add)
    release(ranks, transport, task, link, now_ps)


@inline
def is_ready(fifo: Fifo) -> bool:
    """Return whether a piece is there to be taken, or may be sent."""
    return fifo.done < min(fifo.ready, fifo.pieces)


@kernel
def send(
    ranks: Ranks, transport: Transport, task: Task, link: int, span: tuple[int, int], now_ps: int
) -> None:
    """Send a span with the protocol's flags, for which the bytes behind it stand. Across the
    fabric it is split over the channel's QPs."""
    op, fifo = ranks.ops[task.op], outbound(ranks, task, link)
    va = pieces.address_of(ranks, task, slot_of(op, fifo.far_link, fifo.done))
    tag, wire_bytes = task.op | link << pieces.TAG_OP_BITS, math.ceil(span[1] * op.wire_ratio)
    fifo.done += 1
    if fifo.is_near:
        piece = pieces.cross(
            ranks, transport, task, fifo.peer, (va, tag), (span[0], wire_bytes), now_ps
        )
        takes_ps = piece.takes_ps * op.nvlink_ratio
        piece.takes_ps = max(1, round(takes_ps / (1 + fifo.own_discount)))
        piece.lands_ps = max(1, round(takes_ps / (1 + fifo.far_discount)))
        return
    stripes = ranks.qps_per_peer
    task.sends_left += stripes - 1
    for stripe in range(stripes):
        offset, size_bytes = pieces.part(wire_bytes, stripes, stripe)
        route, part = (fifo.peer, fifo.lane * stripes + stripe), (span[0] + offset, size_bytes)
        pieces.write(ranks, transport, task, route, (va + offset, tag), part, now_ps)


@inline
def is_whole(ranks: Ranks, fifo: Fifo, piece: int) -> bool:
    """Count one stripe of a piece as arrived, and say whether it was the last."""
    if fifo.is_near:
        return True
    shift = 8 * (piece & 7)
    fifo.stripes += 1 << shift
    if fifo.stripes >> shift & 0xFF < ranks.qps_per_peer:
        return False
    fifo.stripes -= ranks.qps_per_peer << shift
    return True
