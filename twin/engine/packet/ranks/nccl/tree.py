"""Trees with channels: each piece is reduced up its channel's tree, and broadcast down it.

A rank's first edge is to its parent, and the others to its children. A root has its first edge to
itself, so that what it has reduced arrives there.

Under NVLS a head's children in its node reach it through the switch. That reduces their pieces with
the head's own, and copies the result to them all. So the head's link carries two pieces each way,
however many they are.
"""

from twin.engine.packet.ranks import pieces
from twin.engine.packet.ranks.nccl import fifos
from twin.engine.packet.ranks.state import Op, Ranks, Task, TreeNode
from twin.jit import NONE, inline, kernel
from twin.transport.nic.state import Transport


@inline
def _node(ranks: Ranks, op: Op, task: Task, channel: int, position: int) -> TreeNode:
    member = task.position - pieces.position_in_group(op, task) + position
    return ranks.trees[op.first_tree_node + member * op.trees + channel % op.trees]


@inline
def _span(op: Op, channel: int, piece: int) -> tuple[int, int]:
    return pieces.part(op.size_bytes, op.slices, piece * op.channels + channel)


@kernel
def _reduce(
    ranks: Ranks, transport: Transport, task: Task, channel: int, node: TreeNode, now_ps: int
) -> bool:
    op, up = ranks.ops[task.op], fifos.outbound(ranks, task, channel)
    if not fifos.is_ready(up):
        return False
    for edge in range(node.children, 0, -1):
        if not fifos.is_ready(fifos.inbound(ranks, task, edge * op.channels + channel)):
            return False
    span = _span(op, channel, up.done)
    for edge in range(1, node.children + 1):
        fifos.take(ranks, transport, task, edge * op.channels + channel, span, True, now_ps)
    if node.parent == NONE:
        up.done += 1
        fifos.inbound(ranks, task, channel).ready += 1
    else:
        fifos.send(ranks, transport, task, channel, span, now_ps)
    return True


@kernel
def _broadcast(
    ranks: Ranks, transport: Transport, task: Task, channel: int, node: TreeNode, now_ps: int
) -> bool:
    op, down = ranks.ops[task.op], fifos.inbound(ranks, task, channel)
    if not fifos.is_ready(down):
        return False
    for edge in range(node.children, 0, -1):
        if not fifos.is_ready(fifos.outbound(ranks, task, edge * op.channels + channel)):
            return False
    span = _span(op, channel, down.done)
    if node.parent == NONE:
        down.done += 1
    else:
        fifos.take(ranks, transport, task, channel, span, False, now_ps)
    for edge in range(1, node.children + 1):
        fifos.send(ranks, transport, task, edge * op.channels + channel, span, now_ps)
    return True


@kernel
def advance(ranks: Ranks, transport: Transport, task: Task, link: int, now_ps: int) -> None:
    op = ranks.ops[task.op]
    channel = link % op.channels
    node = _node(ranks, op, task, channel, pieces.position_in_group(op, task))
    while _reduce(ranks, transport, task, channel, node, now_ps):
        pass
    while _broadcast(ranks, transport, task, channel, node, now_ps):
        pass


@kernel
def _join(
    ranks: Ranks,
    transport: Transport,
    task: Task,
    links: tuple[int, int],
    position: int,
    now_ps: int,
) -> None:
    count = ranks.ops[task.op].link_pieces
    fifos.expect(ranks, transport, task, links, position, 0, count)
    fifos.offer(ranks, transport, task, links, position, 0, count)
    fifos.clear(ranks, transport, task, links[0], now_ps)


@inline
def _discount(op: Op, head: TreeNode) -> float:
    return head.near_children / 2 - 1 if op.is_switched and head.near_children else 0.0


@kernel
def _open(ranks: Ranks, transport: Transport, task: Task, channel: int, now_ps: int) -> None:
    op, up = ranks.ops[task.op], fifos.outbound(ranks, task, channel)
    node = _node(ranks, op, task, channel, pieces.position_in_group(op, task))
    if node.parent == NONE:
        down = fifos.inbound(ranks, task, channel)
        down.done, down.ready, down.pieces = 0, 0, op.link_pieces
        up.done, up.ready, up.pieces = 0, op.link_pieces, op.link_pieces
    else:
        far_link = node.edge * op.channels + channel
        _join(ranks, transport, task, (channel, far_link), node.parent, now_ps)
        up.far_discount = _discount(op, _node(ranks, op, task, channel, node.parent))
    child = node.first_child
    for edge in range(1, node.children + 1):
        link = edge * op.channels + channel
        _join(ranks, transport, task, (link, channel), child, now_ps)
        fifos.outbound(ranks, task, link).own_discount = _discount(op, node)
        child = _node(ranks, op, task, channel, child).next_sibling


@kernel
def start(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    for channel in range(ranks.ops[task.op].channels):
        _open(ranks, transport, task, channel, now_ps)
        advance(ranks, transport, task, channel, now_ps)
