"""What a task with channels does when it has been launched, and on each completion.

A piece that has arrived is due one hop's delay later. Until then its completion waits in the task's
list, and the task is on its rank's agenda for the first of those.
"""

from twin.engine.packet.ranks import agenda, pieces
from twin.engine.packet.ranks.nccl import exchange, fifos, ring, tree
from twin.engine.packet.ranks.state import RING, TREE, Ranks, Task
from twin.jit import NONE, apart, inline, kernel
from twin.transport.nic import pools
from twin.transport.nic.state import Transport


@apart
def start(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    pattern, task.sends_left, task.receives_left = ranks.ops[task.op].pattern, 0, 0
    if pattern == RING:
        ring.start(ranks, transport, task, now_ps)
    elif pattern == TREE:
        tree.start(ranks, transport, task, now_ps)
    else:
        exchange.start(ranks, transport, task, now_ps)


@apart
def _advance(ranks: Ranks, transport: Transport, task: Task, link: int, now_ps: int) -> None:
    pattern = ranks.ops[task.op].pattern
    if pattern == RING:
        ring.advance(ranks, transport, task, link, now_ps)
    elif pattern == TREE:
        tree.advance(ranks, transport, task, link, now_ps)
    else:
        exchange.advance(ranks, transport, task, link, now_ps)


@inline
def _slot(ranks: Ranks, transport: Transport, task: Task, index: int) -> tuple[int, int]:
    op = ranks.ops[task.op]
    return divmod(pieces.piece_of(op, transport.messages[index]), op.link_pieces + 1)


@kernel
def _delay(ranks: Ranks, transport: Transport, task: Task, index: int, due_ps: int) -> None:
    messages, ahead, behind = transport.messages, NONE, task.due_head
    if behind != NONE and messages[task.due_tail].due_ps <= due_ps:
        ahead, behind = task.due_tail, NONE
    while behind != NONE and messages[behind].due_ps <= due_ps:
        ahead, behind = behind, messages[behind].next
    messages[index].due_ps, messages[index].next = due_ps, behind
    if behind == NONE:
        task.due_tail = index
    if ahead != NONE:
        messages[ahead].next = index
        return
    if behind != NONE:
        agenda.cancel(ranks, task)
    task.due_head = index
    agenda.schedule(ranks, task, due_ps)


@kernel
def on_received(ranks: Ranks, transport: Transport, task: Task, index: int, now_ps: int) -> None:
    """Take over the completion of a piece, a stripe of one, or a clear-to-send."""
    op, (link, piece) = ranks.ops[task.op], _slot(ranks, transport, task, index)
    if link >= task.links:  # No peer of this rank writes there.
        pools.give_message(transport, index)
        return
    fifo = fifos.inbound(ranks, task, link)
    if piece == op.link_pieces:
        fifos.outbound(ranks, task, link).ready += 1
        _advance(ranks, transport, task, link, now_ps)
    elif fifos.is_whole(ranks, fifo, piece):
        delay_ps = op.nvlink_hop_ps if fifo.is_near else op.network_hop_ps
        _delay(ranks, transport, task, index, now_ps + delay_ps)
        return
    pools.give_message(transport, index)


@kernel
def on_due(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    index = task.due_head
    link, task.due_head = _slot(ranks, transport, task, index)[0], transport.messages[index].next
    pools.give_message(transport, index)
    if task.due_head != NONE:
        agenda.schedule(ranks, task, transport.messages[task.due_head].due_ps)
    fifos.inbound(ranks, task, link).ready += 1
    _advance(ranks, transport, task, link, now_ps)


@inline
def on_sent(ranks: Ranks, transport: Transport, task: Task, tag: int, now_ps: int) -> None:
    link = tag >> pieces.TAG_OP_BITS
    if fifos.outbound(ranks, task, link).is_near:
        fifos.outbound(ranks, task, link).ready += 1
        _advance(ranks, transport, task, link, now_ps)
