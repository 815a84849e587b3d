"""A ring with channels, each of which sends its part of the buffer round in loops.

In every round a channel passes on one burst of pieces, which it received in the round before. The
first round of a loop sends the rank's own, but not before the last loop's have come.
"""

from twin.engine.packet.ranks import pieces
from twin.engine.packet.ranks.nccl import fifos
from twin.engine.packet.ranks.state import Op, Ranks, Task
from twin.jit import inline, kernel
from twin.transport.nic.state import Transport


@inline
def _place(op: Op, piece: int) -> tuple[int, int]:
    """Return a piece's loop, and its round as an all-reduce counts them."""
    loop, turn = divmod(piece // op.burst, (op.reduces + op.gathers) * (op.group_size - 1))
    return loop, turn + (0 if op.reduces else op.group_size - 1)


@kernel
def _span(op: Op, sender: int, channel: int, piece: int) -> tuple[int, int]:
    loop, turn = _place(op, piece)
    index = (loop * op.burst + piece % op.burst) * op.channels + channel
    return pieces.slice_of_share(op, (sender - turn - 1) % op.group_size, index)


@kernel
def advance(ranks: Ranks, transport: Transport, task: Task, link: int, now_ps: int) -> None:
    op = ranks.ops[task.op]
    position = pieces.position_in_group(op, task)
    inbound, outbound = fifos.inbound(ranks, task, link), fifos.outbound(ranks, task, link)
    while fifos.is_ready(outbound) or outbound.done == outbound.pieces:
        if outbound.done >= op.burst:
            if not fifos.is_ready(inbound):
                return
            span = _span(op, position - 1, link, inbound.done)
            is_reducing = _place(op, inbound.done)[1] < op.group_size - 1
            fifos.take(ranks, transport, task, link, span, is_reducing, now_ps)
        if outbound.done < outbound.pieces:
            span = _span(op, position, link, outbound.done)
            fifos.send(ranks, transport, task, link, span, now_ps)


@kernel
def start(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    op = ranks.ops[task.op]
    position, size = pieces.position_in_group(op, task), op.group_size
    for link in range(op.channels):
        fifos.expect(ranks, transport, task, (link, link), (position - 1) % size, 0, op.link_pieces)
        fifos.offer(ranks, transport, task, (link, link), (position + 1) % size, 0, op.link_pieces)
        fifos.clear(ranks, transport, task, link, now_ps)
        advance(ranks, transport, task, link, now_ps)
