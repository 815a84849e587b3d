"""Sends a piece of an op to a peer, and takes one in."""

from twin.engine.packet.ranks import nvlink
from twin.engine.packet.ranks.lines import Crossing
from twin.engine.packet.ranks.state import Op, Ranks, Task
from twin.jit import NONE, apart, inline, kernel
from twin.jit.intrinsics import add_bytes, copy_bytes
from twin.transport import hooks
from twin.transport.nic import pools
from twin.transport.nic.records import WRITE, WRITE_IMM, MessageRow, QpRow
from twin.transport.nic.state import Transport

STEP_BITS = 31
TAG_OP_BITS = 24
"""A piece's tag is its op, with its transfer or its link above that."""


@inline
def part(size_bytes: int, parts: int, index: int) -> tuple[int, int]:
    """Return the offset and length of one of `parts` parts, which differ by a byte at most."""
    least, longer = size_bytes // parts, size_bytes % parts
    return index * least + min(index, longer), least + (index < longer)


@kernel
def slice_of_share(op: Op, share: int, index: int) -> tuple[int, int]:
    share_offset, share_bytes = part(op.size_bytes, op.group_size, share)
    offset, size_bytes = part(share_bytes, op.slices, index)
    return share_offset + offset, size_bytes


@inline
def position_in_group(op: Op, task: Task) -> int:
    return task.position % op.group_size


@inline
def route_to(ranks: Ranks, task: Task, position: int, turn: int) -> tuple[int, int]:
    """Return the GPU at a position in the task's group, and the channel that `turn` rotates to."""
    op = ranks.ops[task.op]
    peer = ranks.members[op.first_member + task.position - position_in_group(op, task) + position]
    return peer, turn % ranks.qps_per_peer


@inline
def _qp_for(ranks: Ranks, transport: Transport, task: Task, route: tuple[int, int]) -> QpRow:
    key, nic = route[0] * ranks.channels + route[1], transport.nics[task.rank]
    low, high = nic.first_qp, nic.first_qp + nic.qps - 1
    while low < high:
        middle = (low + high) >> 1
        if ranks.qp_keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return transport.qps[low]


@inline
def is_near(ranks: Ranks, transport: Transport, task: Task, gpu: int) -> bool:
    own, node_size = transport.nics[task.rank].number, ranks.nvlink.gpus_per_node
    return node_size > 0 and gpu // node_size == own // node_size


@inline
def address_of(ranks: Ranks, task: Task, piece: int) -> int:
    """Steps use two sets of slots in turn, since a peer can be a step ahead."""
    op = ranks.ops[task.op]
    return ((ranks.ranks[task.rank].step & 1) * op.pieces + piece) * op.slot_bytes


@inline
def _immediate(ranks: Ranks, task: Task) -> int:
    return ranks.ranks[task.rank].step & ((1 << STEP_BITS) - 1)


@inline
def cross(
    ranks: Ranks,
    transport: Transport,
    task: Task,
    gpu: int,
    va_and_tag: tuple[int, int],
    span: tuple[int, int],
    now_ps: int,
) -> Crossing:
    """Send a span of the task's buffer over NVLink."""
    local = task.rank + gpu - transport.nics[task.rank].number
    crossing = nvlink.post(ranks, transport, task, local, span, now_ps)
    crossing.va, crossing.tag = va_and_tag
    crossing.imm = _immediate(ranks, task)
    return crossing


@apart
def write(
    ranks: Ranks,
    transport: Transport,
    task: Task,
    route: tuple[int, int],
    va_and_tag: tuple[int, int],
    span: tuple[int, int],
    now_ps: int,
) -> None:
    """Send a span of the task's buffer as Writes, the last with an immediate."""
    qp, done_bytes, is_last = _qp_for(ranks, transport, task, route), 0, False
    while not is_last:
        index = pools.take_message(transport)
        message = transport.messages[index]
        message.size_bytes = min(span[1] - done_bytes, ranks.max_write_bytes)
        message.source_address = task.buffer + span[0] + done_bytes
        message.va, message.r_key = va_and_tag[0] + done_bytes, task.op
        done_bytes += message.size_bytes
        is_last = done_bytes == span[1]
        message.kind, message.tag = (WRITE_IMM, va_and_tag[1]) if is_last else (WRITE, NONE)
        message.imm = _immediate(ranks, task) if is_last else 0
        hooks.post(transport, qp, index, now_ps)


@apart
def send(
    ranks: Ranks,
    transport: Transport,
    task: Task,
    route: tuple[int, int],
    piece: int,
    span: tuple[int, int],
    now_ps: int,
) -> None:
    """Send a span of the task's buffer to a piece's slot, by whichever way leads there."""
    va_and_tag = address_of(ranks, task, piece), task.op | task.sending << TAG_OP_BITS
    if is_near(ranks, transport, task, route[0]):
        cross(ranks, transport, task, route[0], va_and_tag, span, now_ps)
    else:
        write(ranks, transport, task, route, va_and_tag, span, now_ps)


@inline
def piece_of(op: Op, message: MessageRow) -> int:
    return message.va // op.slot_bytes % op.pieces


@kernel
def merge(
    ranks: Ranks, transport: Transport, task: Task, piece: int, span: tuple[int, int], add: bool
) -> None:
    """With real payload, add a piece to a span of the task's buffer, or copy it there."""
    if transport.outbox.row_bytes:
        region = transport.regions[task.rank * len(ranks.ops) + task.op]
        slot = region.address + address_of(ranks, task, piece)
        if add:
            add_bytes(task.buffer + span[0], slot, span[1])
        else:
            copy_bytes(task.buffer + span[0], slot, span[1])
