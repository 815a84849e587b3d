"""NVLink: carries pieces between the GPUs of a node.

A GPU sends one piece at a time, in the order posted. A piece's head reaches its receiver a latency
later, and the receiver takes one at a time at the same rate, by (time, source). The send completes
when the piece has arrived.

A sweep is no longer than the latency. So the pieces that set out in it can be booked at their
receivers once it has ended, whatever order it served the GPUs in.
"""

from twin.engine.packet import timers
from twin.engine.packet.ranks import agenda, lines
from twin.engine.packet.ranks.lines import (
    ARRIVING,
    HELD,
    SENT,
    UNBOOKED,
    WAITING,
    Crossing,
    queue_of,
)
from twin.engine.packet.ranks.state import Ranks, Task
from twin.engine.packet.timers import NicTimers
from twin.jit import NEVER, NONE, copy_bytes, copy_record, inline, kernel
from twin.jit.slots import give, take
from twin.transport.nic import device, pools
from twin.transport.nic.records import RECEIVED_IMM, WRITE_IMM
from twin.transport.nic.state import Transport


@kernel
def _set_time(ranks: Ranks, gpu: int, now_ps: int) -> None:
    nvlink, egress = ranks.nvlink, ranks.nvlink.egresses[gpu]
    may_send = queue_of(nvlink, gpu, WAITING).head != NONE and not egress.is_down
    ranks.ranks[gpu].nvlink_ps = min(
        max(egress.free_ps, now_ps) if may_send else NEVER,
        lines.first_ps(nvlink, queue_of(nvlink, gpu, SENT)),
        lines.first_ps(nvlink, queue_of(nvlink, gpu, ARRIVING)),
    )


@kernel
def _wake(ranks: Ranks, clock: NicTimers, gpu: int, now_ps: int) -> None:
    _set_time(ranks, gpu, now_ps)
    timers.ring_by(clock, gpu, ranks.ranks[gpu].nvlink_ps)


@kernel
def post(
    ranks: Ranks, transport: Transport, task: Task, gpu: int, span: tuple[int, int], now_ps: int
) -> Crossing:
    """Queue a piece for another GPU of the node. The caller fills in `va`, `imm` and `tag`."""
    nvlink, rank, row = ranks.nvlink, ranks.ranks[task.rank], take(ranks.nvlink.slots)
    piece = nvlink.crossings[row]
    piece.far_end, piece.task = take(nvlink.slots), rank.first_task + task.number
    piece.source, piece.destination = task.rank, gpu
    piece.offset, piece.size_bytes = span
    piece.takes_ps = piece.lands_ps = max(1, round(min(span[1] * nvlink.ps_per_byte, NEVER / 4)))
    transport.pools.short |= nvlink.slots.free_count < nvlink.margin
    transport.traffic.open_messages += 2 * (rank.job == 0)
    lines.append(nvlink, queue_of(nvlink, task.rank, WAITING), row)
    _set_time(ranks, task.rank, now_ps)
    return piece


@inline
def _free(ranks: Ranks, transport: Transport, gpu: int, row: int) -> None:
    give(ranks.nvlink.slots, row)
    transport.traffic.open_messages -= ranks.ranks[gpu].job == 0


@inline
def _set_out(ranks: Ranks, gpu: int, now_ps: int) -> None:
    nvlink, egress = ranks.nvlink, ranks.nvlink.egresses[gpu]
    row = lines.pop(nvlink, queue_of(nvlink, gpu, WAITING))
    piece = nvlink.crossings[row]
    if nvlink.egresses[piece.destination].is_down:
        lines.append(nvlink, queue_of(nvlink, gpu, HELD), row)
        return
    piece.time_ps, egress.free_ps, egress.last = now_ps, now_ps + piece.takes_ps, row
    unbooked = queue_of(nvlink, piece.destination, UNBOOKED)
    if unbooked.head == NONE:
        nvlink.receivers[nvlink.receiver_count] = piece.destination
        nvlink.receiver_count += 1
    lines.insert(nvlink, unbooked, row)


@kernel
def _complete(ranks: Ranks, transport: Transport, gpu: int, kind: int, now_ps: int) -> None:
    """Put a sent or received piece on the NIC's completion queue, as if it were a WriteImm."""
    row = lines.pop(ranks.nvlink, queue_of(ranks.nvlink, gpu, kind))
    piece, index = ranks.nvlink.crossings[row], pools.take_message(transport)
    message = transport.messages[index]
    message.kind, message.tag = (WRITE_IMM, piece.tag) if kind == SENT else (RECEIVED_IMM, 0)
    message.r_key, message.va, message.imm = ranks.tasks[piece.task].op, piece.va, piece.imm
    device.complete(transport, transport.nics[gpu], index, now_ps)
    _free(ranks, transport, gpu, row)


@kernel
def on_time(ranks: Ranks, transport: Transport, gpu: int, now_ps: int) -> None:
    nvlink = ranks.nvlink
    if lines.first_ps(nvlink, queue_of(nvlink, gpu, ARRIVING)) == now_ps:
        _complete(ranks, transport, gpu, ARRIVING, now_ps)
    elif lines.first_ps(nvlink, queue_of(nvlink, gpu, SENT)) == now_ps:
        _complete(ranks, transport, gpu, SENT, now_ps)
    else:
        _set_out(ranks, gpu, now_ps)
    _set_time(ranks, gpu, now_ps)


@inline
def _copy_payload(ranks: Ranks, transport: Transport, piece: Crossing) -> None:
    task = ranks.tasks[piece.task]
    region = transport.regions[piece.destination * len(ranks.ops) + task.op]
    copy_bytes(region.address + piece.va, task.buffer + piece.offset, piece.size_bytes)


@kernel
def book(ranks: Ranks, transport: Transport, clock: NicTimers, end_ps: int) -> None:
    """Work out when the pieces that set out in a sweep arrive, and tell both their ends."""
    nvlink = ranks.nvlink
    for place in range(nvlink.receiver_count):
        gpu = nvlink.receivers[place]
        unbooked, arriving = queue_of(nvlink, gpu, UNBOOKED), queue_of(nvlink, gpu, ARRIVING)
        while unbooked.head != NONE:
            row = lines.pop(nvlink, unbooked)
            piece = nvlink.crossings[row]
            free_ps = 0 if arriving.head == NONE else nvlink.crossings[arriving.tail].time_ps
            head_ps = piece.time_ps + nvlink.latency_ps
            landed_ps = max(head_ps, free_ps) + piece.lands_ps
            piece.time_ps = min(max(head_ps + piece.takes_ps, landed_ps), NEVER)
            copy_record(nvlink.crossings[piece.far_end], piece)
            lines.append(nvlink, arriving, piece.far_end)
            lines.push(nvlink, queue_of(nvlink, piece.source, SENT), row)
            agenda.note_progress(ranks, ranks.ranks[gpu], piece.time_ps)
            _wake(ranks, clock, piece.source, end_ps)
            if transport.outbox.row_bytes:
                _copy_payload(ranks, transport, piece)
        _wake(ranks, clock, gpu, end_ps)
    nvlink.receiver_count = 0


@kernel
def _interrupt(ranks: Ranks, gpu: int, kind: int, down: int, now_ps: int) -> None:
    """Take the pieces from or to a GPU that is down out of a queue. Senders hold what is left."""
    nvlink, egress = ranks.nvlink, ranks.nvlink.egresses[gpu]
    queue = queue_of(nvlink, gpu, kind)
    following = lines.take_all(nvlink, queue)
    while following != NONE:
        row, piece = following, nvlink.crossings[following]
        following = piece.next
        if down not in (piece.source, piece.destination):
            lines.append(nvlink, queue, row)  # A list in order of time is a heap too.
        elif kind == SENT:
            piece.takes_ps = max(1, min(piece.takes_ps, piece.time_ps - now_ps))
            piece.lands_ps = max(1, min(piece.lands_ps, piece.time_ps - now_ps))
            lines.append(nvlink, queue_of(nvlink, gpu, HELD), row)
            if row == egress.last:
                egress.free_ps = now_ps


@inline
def _release(ranks: Ranks, gpu: int) -> None:
    """Put held pieces ahead of the waiting ones. Any whose receiver is still down is held again."""
    held, waiting = queue_of(ranks.nvlink, gpu, HELD), queue_of(ranks.nvlink, gpu, WAITING)
    while waiting.head != NONE:
        lines.append(ranks.nvlink, held, lines.pop(ranks.nvlink, waiting))
    waiting.head, waiting.tail, held.head = held.head, held.tail, NONE


@kernel
def set_down(ranks: Ranks, clock: NicTimers, changed: int, is_down: bool, now_ps: int) -> None:
    """Take a GPU's NVLink down or bring it back. Call it only between sweeps."""
    nvlink = ranks.nvlink
    if nvlink.gpus_per_node == 0 or nvlink.egresses[changed].is_down == is_down:
        return
    nvlink.egresses[changed].is_down = is_down
    first = changed - changed % nvlink.gpus_per_node
    for gpu in range(first, first + nvlink.gpus_per_node):
        if is_down:
            _interrupt(ranks, gpu, SENT, changed, now_ps)
            _interrupt(ranks, gpu, ARRIVING, changed, now_ps)
        else:
            _release(ranks, gpu)
        _wake(ranks, clock, gpu, now_ps)


@kernel
def drop_all(ranks: Ranks, transport: Transport, gpu: int) -> None:
    """Discard a GPU's pieces. Call it only between sweeps, and for all the GPUs of a job."""
    nvlink = ranks.nvlink
    if nvlink.gpus_per_node == 0:
        return
    for kind in (WAITING, HELD, SENT, ARRIVING):
        while queue_of(nvlink, gpu, kind).head != NONE:
            row = lines.pop(nvlink, queue_of(nvlink, gpu, kind))
            _free(ranks, transport, gpu, row)
            if kind in (WAITING, HELD):
                _free(ranks, transport, gpu, nvlink.crossings[row].far_end)
    nvlink.egresses[gpu].free_ps, ranks.ranks[gpu].nvlink_ps = 0, NEVER
