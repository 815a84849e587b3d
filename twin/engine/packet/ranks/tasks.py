"""A rank's event handlers: for a timer that falls due, and for a completion from its NIC."""

from twin.engine.packet.ranks import agenda, direct, draws, exchange, pieces, ring, transfers, tree
from twin.engine.packet.ranks.nccl import events as nccl
from twin.engine.packet.ranks.state import (
    BLOCKED,
    COMPUTE,
    DIRECT,
    LAUNCHING,
    PIECE_ARRIVED,
    RING,
    RUNNING,
    TRANSFERS,
    TREE,
    Job,
    Ranks,
    Task,
)
from twin.jit import NONE, inline, kernel
from twin.transport.nic import device, headers, pools
from twin.transport.nic.records import QP_ERROR, RECEIVED_IMM, MessageRow
from twin.transport.nic.state import Transport


@inline
def _step_of(ranks: Ranks, task: Task, message: MessageRow) -> int:
    return headers.unwrap(message.imm, ranks.ranks[task.rank].step, pieces.STEP_BITS)


@kernel
def _keep_early(ranks: Ranks, transport: Transport, task: Task, index: int) -> None:
    """Keep a piece that arrived before its task started, in order of step.

    Nothing holds a sender back, so a piece can arrive any number of steps early.
    """
    messages, step = transport.messages, _step_of(ranks, task, transport.messages[index])
    ahead, behind = NONE, task.early_head
    if behind != NONE and _step_of(ranks, task, messages[task.early_tail]) <= step:
        ahead, behind = task.early_tail, NONE
    while behind != NONE and _step_of(ranks, task, messages[behind]) <= step:
        ahead, behind = behind, messages[behind].next
    messages[index].next = behind
    if ahead == NONE:
        task.early_head = index
    else:
        messages[ahead].next = index
    if behind == NONE:
        task.early_tail = index


@inline
def _requeue_early(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    while task.early_head != NONE:
        index = task.early_head
        if _step_of(ranks, task, transport.messages[index]) > ranks.ranks[task.rank].step:
            return
        task.early_head = transport.messages[index].next
        device.complete(transport, transport.nics[task.rank], index, now_ps)


@inline
def _start_compute(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    op, step = ranks.ops[task.op], ranks.ranks[task.rank].step
    gpu = transport.nics[task.rank].number
    task.work_ps = draws.jittered_ps(ranks.seed, gpu, task.op, step, op.time_ps, op.jitter)
    agenda.schedule_compute(ranks, task, now_ps)


@inline
def _start(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    pattern = ranks.ops[task.op].pattern
    task.state, task.start_ps = RUNNING, now_ps
    if pattern == COMPUTE:
        _start_compute(ranks, transport, task, now_ps)
    elif pattern == RING:
        ring.start(ranks, transport, task, now_ps)
    elif pattern == TREE:
        tree.start(ranks, transport, task, now_ps)
    elif pattern == DIRECT:
        direct.start(ranks, transport, task, now_ps)
    elif pattern == TRANSFERS:
        transfers.start(ranks, transport, task, now_ps)
    else:
        exchange.start_all_to_all(ranks, transport, task, now_ps)
    _requeue_early(ranks, transport, task, now_ps)


@inline
def _end_if_done(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    if task.sends_left == 0 and task.receives_left == 0 and task.due_head == NONE:
        agenda.end_task(ranks, transport, task, now_ps)


@inline
def _on_time_with_channels(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    if task.state == BLOCKED:
        task.state, task.start_ps = LAUNCHING, now_ps
        agenda.schedule(ranks, task, now_ps + ranks.ops[task.op].launch_ps)
    elif task.state == LAUNCHING:
        task.state = RUNNING
        nccl.start(ranks, transport, task, now_ps)
        _requeue_early(ranks, transport, task, now_ps)
    else:
        nccl.on_due(ranks, transport, task, now_ps)
        _end_if_done(ranks, transport, task, now_ps)


@kernel
def on_time(ranks: Ranks, transport: Transport, rank: int, now_ps: int) -> None:
    task = agenda.take_due(ranks, rank)
    if task.position != NONE and ranks.ops[task.op].channels:
        _on_time_with_channels(ranks, transport, task, now_ps)
    elif task.position != NONE and task.state == BLOCKED:
        _start(ranks, transport, task, now_ps)
    elif task.position != NONE and ranks.ops[task.op].pattern == TRANSFERS:
        transfers.send_due(ranks, transport, task, now_ps)
    else:
        agenda.end_task(ranks, transport, task, now_ps)


@inline
def _on_piece(ranks: Ranks, transport: Transport, task: Task, piece: int, now_ps: int) -> None:
    pattern = ranks.ops[task.op].pattern
    task.receives_left -= 1
    if pattern == RING:
        ring.on_piece(ranks, transport, task, piece, now_ps)
    elif pattern == TREE:
        tree.on_piece(ranks, transport, task, piece, now_ps)
    elif pattern == DIRECT:
        direct.on_piece(ranks, transport, task, piece, now_ps)
    elif pattern == TRANSFERS:
        transfers.on_piece(ranks, transport, task, piece, now_ps)


@inline
def _on_sent(ranks: Ranks, transport: Transport, task: Task, tag: int, now_ps: int) -> None:
    task.sends_left -= 1
    if ranks.ops[task.op].channels:
        nccl.on_sent(ranks, transport, task, tag, now_ps)
    elif ranks.ops[task.op].pattern == TRANSFERS:
        transfers.on_sent(ranks, transport, task, tag, now_ps)


@inline
def _log_arrival(
    ranks: Ranks, transport: Transport, task: Task, piece: MessageRow, now_ps: int
) -> None:
    if piece.tag == 0:
        piece.tag = 1  # an early piece comes by a second time
        ending = agenda.log(ranks, transport, task, PIECE_ARRIVED, now_ps)
        ending.step, ending.item = (
            _step_of(ranks, task, piece),
            pieces.piece_of(ranks.ops[task.op], piece),
        )


@inline
def _note_failure(job: Job, qp: int, now_ps: int) -> None:
    """Record a job's earliest QP failure. The lowest QP wins a tie, so NIC order cannot matter."""
    if now_ps < job.failed_ps:
        job.failed_ps, job.failed_qp, job.failures = now_ps, qp, 0
    if now_ps == job.failed_ps:
        job.failed_qp = min(job.failed_qp, qp)
        job.failures += 1


@kernel
def on_completion(ranks: Ranks, transport: Transport, rank: int, now_ps: int) -> None:
    index = device.poll(transport, transport.nics[rank])
    message = transport.messages[index]
    is_piece = message.kind == RECEIVED_IMM
    op = message.r_key if is_piece else message.tag & ((1 << pieces.TAG_OP_BITS) - 1)
    own = agenda.task_in(ranks, ranks.ranks[rank], op)
    agenda.note_activity(ranks, ranks.ranks[rank], now_ps)
    if message.kind == QP_ERROR:
        ranks.has_failure = True
        _note_failure(ranks.jobs[ranks.ranks[rank].job], message.qp, now_ps)
    elif ranks.ranks[rank].is_running and own != NONE:
        task = ranks.tasks[own]
        if is_piece and transport.outbox.row_bytes and ranks.ops[op].pattern == TRANSFERS:
            _log_arrival(ranks, transport, task, message, now_ps)
        if not is_piece:
            _on_sent(ranks, transport, task, message.tag, now_ps)
        elif task.state != RUNNING or _step_of(ranks, task, message) != ranks.ranks[rank].step:
            _keep_early(ranks, transport, task, index)
            return
        elif ranks.ops[op].channels:
            nccl.on_received(ranks, transport, task, index, now_ps)
            return
        else:
            _on_piece(ranks, transport, task, pieces.piece_of(ranks.ops[op], message), now_ps)
        _end_if_done(ranks, transport, task, now_ps)
    pools.give_message(transport, index)
