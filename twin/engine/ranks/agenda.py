"""What a rank waits on the clock for, and what it has ended."""

from twin.engine.ranks.state import (
    BLOCKED,
    COMPUTE,
    COMPUTED,
    ENDED,
    OP_ENDED,
    RUNNING,
    STEP_ENDED,
    Ending,
    Ranks,
    Task,
)
from twin.jit import NEVER, NONE, inline, kernel
from twin.transport.state import Transport

LOG_MARGIN = 5
"""The most endings that one event can log."""


@inline
def task_of(ranks: Ranks, rank: int, op: int) -> Task:
    return ranks.tasks[rank * len(ranks.ops) + op]


@kernel
def schedule(ranks: Ranks, task: Task, time_ps: int) -> None:
    rank = ranks.ranks[task.rank]
    task.wake_ps, task.next_on_agenda = time_ps, rank.agenda
    rank.agenda, rank.wake_ps = task.op, min(rank.wake_ps, time_ps)
    if time_ps < NEVER:
        ranks.progress_ps = max(ranks.progress_ps, time_ps)


@kernel
def take_due(ranks: Ranks, index: int) -> Task:
    """Take a task whose time is the rank's `wake_ps` off its agenda."""
    rank = ranks.ranks[index]
    due_ps, op, due = rank.wake_ps, rank.agenda, NONE
    rank.agenda, rank.wake_ps = NONE, NEVER
    while op != NONE:
        task = task_of(ranks, index, op)
        op = task.next_on_agenda
        if due == NONE and task.wake_ps == due_ps:
            due = task.op
        else:
            schedule(ranks, task, task.wake_ps)
    return task_of(ranks, index, due)


@kernel
def schedule_compute(ranks: Ranks, task: Task, now_ps: int) -> None:
    speed = ranks.ranks[task.rank].speed
    task.worked_ps = now_ps
    takes_ps = task.work_ps / speed if speed > 0 else float(NEVER)
    schedule(ranks, task, now_ps + int(takes_ps) if takes_ps < NEVER - now_ps else NEVER)


@kernel
def set_speed(ranks: Ranks, index: int, speed: float, now_ps: int) -> None:
    """Compute that is under way goes on at the new speed."""
    rank = ranks.ranks[index]
    op, before = rank.agenda, rank.speed
    rank.agenda, rank.wake_ps, rank.speed = NONE, NEVER, speed
    while op != NONE:
        task = task_of(ranks, index, op)
        op = task.next_on_agenda
        if task.state == RUNNING and ranks.ops[task.op].pattern == COMPUTE:
            task.work_ps = max(0, task.work_ps - int((now_ps - task.worked_ps) * before))
            schedule_compute(ranks, task, now_ps)
        else:
            schedule(ranks, task, task.wake_ps)


@kernel
def log(ranks: Ranks, transport: Transport, task: Task, kind: int, now_ps: int) -> Ending:
    ending = ranks.log[ranks.log_count]
    ranks.log_count += 1
    # With real payload, Python checks and refills a buffer before its rank goes on.
    is_full = len(ranks.log) - ranks.log_count < LOG_MARGIN
    transport.pools.short |= is_full or transport.outbox.row_bytes > 0
    ending.kind, ending.step, ending.count = kind, ranks.ranks[task.rank].step, 1
    ending.op, ending.item = 0 if kind in (STEP_ENDED, COMPUTED) else task.op, 0
    ending.rank = transport.nics[task.rank].number
    ending.start_ps, ending.end_ps = task.start_ps, now_ps
    return ending


@kernel
def stop(ranks: Ranks, index: int, now_ps: int) -> None:
    rank = ranks.ranks[index]
    rank.is_running, rank.agenda, rank.wake_ps = 0, NONE, NEVER
    ranks.running -= 1
    ranks.settled_ps = max(ranks.settled_ps, now_ps)


@kernel
def begin_step(ranks: Ranks, index: int, now_ps: int) -> None:
    ranks.ranks[index].tasks_left = len(ranks.ops)
    for op in range(len(ranks.ops)):
        task = task_of(ranks, index, op)
        task.state, task.blockers = BLOCKED, ranks.ops[op].blockers
        if task.blockers == 0:
            schedule(ranks, task, now_ps)


@kernel
def end_task(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    op, rank = ranks.ops[task.op], ranks.ranks[task.rank]
    task.state = ENDED
    ranks.progress_ps = max(ranks.progress_ps, now_ps)
    if task.position != NONE and op.pattern == COMPUTE:
        rank.computed_ps += now_ps - task.start_ps
    elif task.position != NONE:
        log(ranks, transport, task, OP_ENDED, now_ps)
    for place in range(op.first_successor, op.first_successor + op.successors):
        successor = task_of(ranks, task.rank, ranks.successors[place])
        successor.blockers -= 1
        if successor.blockers == 0:
            schedule(ranks, successor, now_ps)
    rank.tasks_left -= 1
    if rank.tasks_left == 0:
        log(ranks, transport, task, STEP_ENDED, now_ps)
        log(ranks, transport, task, COMPUTED, rank.computed_ps)
        rank.step, rank.computed_ps = rank.step + 1, 0
        if rank.step > ranks.last_step:
            stop(ranks, task.rank, now_ps)
        else:
            begin_step(ranks, task.rank, now_ps)
