"""An all-to-all with channels, in rounds. Each round is an edge, which begins when the one that is
`rounds_at_once` before it has ended.

Ranks are in blocks. A round sends to the block that is its offset ahead, and so many places on
within it, and receives from the rank that is as far behind.

With PXN, data for another node first crosses NVLink to the GPU of the sender's host that is in the
receiver's place. A rank has a second edge for each round, on which it relays.
"""

from twin.engine.packet.ranks import exchange, pieces
from twin.engine.packet.ranks.nccl import fifos
from twin.engine.packet.ranks.state import ALL_TO_ALL, Op, Ranks, Task
from twin.jit import inline, kernel
from twin.transport.nic.state import Transport


@kernel
def peer_in(ranks: Ranks, op: Op, position: int, edge: int, way: int) -> int:
    """Return the position that a round sends to, or with `way` -1 receives from."""
    block, place = divmod(position, op.block_size)
    block += way * ranks.offsets[op.first_offset + edge // op.block_size]
    return block * op.block_size % op.group_size + (place + way * edge) % op.block_size


@inline
def _in_host_of(op: Op, member: int, place: int) -> int:
    return member - member % op.relays + place % op.relays


@inline
def _is_far(ranks: Ranks, transport: Transport, task: Task, position: int) -> bool:
    return not pieces.is_near(ranks, transport, task, pieces.route_to(ranks, task, position, 0)[0])


@inline
def _count(op: Op, size_bytes: int) -> int:
    """An empty piece is still sent, since it is how the receiver learns that none is coming."""
    return max(1, (size_bytes + op.piece_bytes - 1) // op.piece_bytes)


@kernel
def _share(ranks: Ranks, op: Op, key: int, ends: tuple[int, int], channel: int) -> tuple[int, int]:
    offset, size_bytes = exchange.span_for(ranks, op, key, ends[0], ends[1])
    within, size_bytes = pieces.part(size_bytes, op.channels, channel)
    return offset + within, size_bytes


@kernel
def _open_own(ranks: Ranks, transport: Transport, task: Task, key: int, link: int) -> None:
    op = ranks.ops[task.op]
    own, (edge, channel) = pieces.position_in_group(op, task), divmod(link, op.channels)
    relay_link = link + op.group_size * op.channels
    sender, receiver = peer_in(ranks, op, own, edge, -1), peer_in(ranks, op, own, edge, 1)

    last = _in_host_of(op, sender, own) if _is_far(ranks, transport, task, sender) else sender
    count = _count(op, _share(ranks, op, key, (sender, own), channel)[1])
    links = (link, link if last == sender else relay_link)
    fifos.expect(ranks, transport, task, links, last, sender % op.relays, count)

    relay = _in_host_of(op, own, receiver) if _is_far(ranks, transport, task, receiver) else own
    span = _share(ranks, op, key, (own, receiver), channel)
    first, links = (receiver, (link, link)) if relay == own else (relay, (link, relay_link))
    fifo = fifos.offer(ranks, transport, task, links, first, own % op.relays, _count(op, span[1]))
    fifo.offset, fifo.size_bytes = span


@kernel
def _open_relay(ranks: Ranks, transport: Transport, task: Task, key: int, link: int) -> None:
    op = ranks.ops[task.op]
    own, (edge, channel) = pieces.position_in_group(op, task), divmod(link, op.channels)
    sender = _in_host_of(op, own, own - edge)
    receiver = peer_in(ranks, op, sender, edge, 1)
    if sender != own and _is_far(ranks, transport, task, receiver):
        size_bytes = _share(ranks, op, key, (sender, receiver), channel)[1]
        links, count = (link + op.group_size * op.channels, link), _count(op, size_bytes)
        fifos.expect(ranks, transport, task, links, sender, 0, count)
        fifo = fifos.offer(ranks, transport, task, links, receiver, sender % op.relays, count)
        fifo.size_bytes = size_bytes


@kernel
def _relay(ranks: Ranks, transport: Transport, task: Task, link: int, now_ps: int) -> None:
    """A piece is sent on from the slot that it came to, which lies behind the task's buffer."""
    op, outbound = ranks.ops[task.op], fifos.outbound(ranks, task, link)
    while fifos.is_ready(fifos.inbound(ranks, task, link)) and fifos.is_ready(outbound):
        va = pieces.address_of(ranks, task, fifos.slot_of(op, link, outbound.done))
        size_bytes = pieces.part(outbound.size_bytes, outbound.pieces, outbound.done)[1]
        fifos.send(ranks, transport, task, link, (op.buffer_bytes + va, size_bytes), now_ps)
        fifos.release(ranks, transport, task, link, now_ps)


@kernel
def _send(ranks: Ranks, transport: Transport, task: Task, link: int, now_ps: int) -> None:
    """Send what a link can, and when it has sent all, go on with the one that waits for it."""
    op = ranks.ops[task.op]
    for own in range(link, op.group_size * op.channels, op.rounds_at_once * op.channels):
        fifo = fifos.outbound(ranks, task, own)
        fifo.has_turn = 1
        while fifos.is_ready(fifo):
            offset, size_bytes = pieces.part(fifo.size_bytes, fifo.pieces, fifo.done)
            fifos.send(ranks, transport, task, own, (fifo.offset + offset, size_bytes), now_ps)
        if fifo.done < fifo.pieces:
            return


@kernel
def _receive(ranks: Ranks, transport: Transport, task: Task, link: int, now_ps: int) -> None:
    op = ranks.ops[task.op]
    for own in range(link, op.group_size * op.channels, op.rounds_at_once * op.channels):
        fifo = fifos.inbound(ranks, task, own)
        fifo.has_turn = 1
        fifos.clear(ranks, transport, task, own, now_ps)
        while fifos.is_ready(fifo):
            fifos.release(ranks, transport, task, own, now_ps)
        if fifo.done < fifo.pieces:
            return


@kernel
def advance(ranks: Ranks, transport: Transport, task: Task, link: int, now_ps: int) -> None:
    op = ranks.ops[task.op]
    if link >= op.group_size * op.channels:
        _relay(ranks, transport, task, link, now_ps)
        return
    inbound, outbound = fifos.inbound(ranks, task, link), fifos.outbound(ranks, task, link)
    if inbound.has_turn and fifos.is_ready(inbound):
        _receive(ranks, transport, task, link, now_ps)
    if outbound.has_turn and fifos.is_ready(outbound):
        _send(ranks, transport, task, link, now_ps)


@kernel
def start(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    """The first round is a rank's copy to itself, which takes no time."""
    op = ranks.ops[task.op]
    key = 0 if op.pattern == ALL_TO_ALL else exchange.deal_own_loads(ranks, task)
    for link in range(op.channels, op.group_size * op.channels):
        _open_own(ranks, transport, task, key, link)
        if op.relays > 1:
            _open_relay(ranks, transport, task, key, link)
    for link in range(op.channels, min(1 + op.rounds_at_once, op.group_size) * op.channels):
        _receive(ranks, transport, task, link, now_ps)
        _send(ranks, transport, task, link, now_ps)
