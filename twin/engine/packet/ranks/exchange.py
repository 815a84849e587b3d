"""All-to-alls, even or by MoE loads.

What one rank sends another is striped over their QPs, a piece on each. An empty piece is still
sent, since it is how the receiver learns that nothing more is coming.
"""

from twin.engine.packet.ranks import draws, pieces
from twin.engine.packet.ranks.state import ALL_TO_ALL, DISPATCH, Op, Ranks, Task
from twin.jit import I64, Table, entry, inline, kernel, random
from twin.transport.nic.state import Transport


@inline
def _deal_loads(ranks: Ranks, op: Op, group: int, step: int) -> int:
    seed, size, shares = ranks.seed, op.group_size, ranks.shares
    return draws.deal_loads(
        seed, op.layer, size, op.hosts, shares, op.first_share, group, step, ranks.dealt
    )


@inline
def deal_own_loads(ranks: Ranks, task: Task) -> int:
    op = ranks.ops[task.op]
    return _deal_loads(ranks, op, task.position // op.group_size, ranks.ranks[task.rank].step)


@kernel
def _routed(ranks: Ranks, op: Op, key: int, origin: int, host: int) -> tuple[int, int]:
    """Return the span of a rank's token copies that goes to one host of experts.

    Each origin rounds the running totals at an offset of its own, so its copies add up exactly and
    every host gets its share on average.
    """
    offset = random.below(key, op.hosts + origin, 1 << 16) / (1 << 16)
    first = int(op.copies * ranks.dealt[host] + offset)
    end = int(op.copies * ranks.dealt[host + 1] + offset)
    return first * op.size_bytes, (end - first) * op.size_bytes


@kernel
def span_for(ranks: Ranks, op: Op, key: int, sender: int, receiver: int) -> tuple[int, int]:
    """Return the span that one position sends another. A combine reverses its dispatch."""
    if op.pattern == ALL_TO_ALL:
        return pieces.part(op.size_bytes, op.group_size, receiver)
    if op.pattern == DISPATCH:
        return _routed(ranks, op, key, sender, receiver)
    return _routed(ranks, op, key, receiver, sender)


@entry
def incoming_spans(
    ranks: Ranks, index: int, group: int, step: int, receiver: int, spans: Table[I64]
) -> None:
    """Fill `spans` with the offset and length of what each position sends `receiver` in an op."""
    op = ranks.ops[index]
    key = 0 if op.pattern == ALL_TO_ALL else _deal_loads(ranks, op, group, step)
    for sender in range(op.group_size):
        spans[2 * sender], spans[2 * sender + 1] = span_for(ranks, op, key, sender, receiver)


@inline
def _stripe(ranks: Ranks, span: tuple[int, int], stripe: int) -> tuple[int, int]:
    offset, size_bytes = pieces.part(span[1], ranks.qps_per_peer, stripe)
    return span[0] + offset, size_bytes


@kernel
def start_all_to_all(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    op = ranks.ops[task.op]
    key = 0 if op.pattern == ALL_TO_ALL else deal_own_loads(ranks, task)
    position, stripes = pieces.position_in_group(op, task), ranks.qps_per_peer
    task.sends_left = task.receives_left = (op.group_size - 1) * stripes
    for distance in range(1, op.group_size):
        peer = (position + distance) % op.group_size
        span = span_for(ranks, op, key, position, peer)
        for stripe in range(stripes):
            route, piece = pieces.route_to(ranks, task, peer, stripe), position * stripes + stripe
            pieces.send(ranks, transport, task, route, piece, _stripe(ranks, span, stripe), now_ps)
