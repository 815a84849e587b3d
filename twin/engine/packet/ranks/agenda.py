"""A rank's timer queue, the start and end of its tasks and steps, and the log of those ends."""

from twin.engine.packet.ranks.state import (
    BLOCKED,
    COMPUTE,
    COMPUTED,
    ENDED,
    OP_ENDED,
    RUNNING,
    STEP_ENDED,
    Ending,
    Rank,
    Ranks,
    Task,
)
from twin.jit import NEVER, NONE, inline, kernel
from twin.transport.nic.state import Transport

LOG_MARGIN = 5
"""The most endings that one event can log."""


@inline
def _task(ranks: Ranks, rank: Rank, number: int) -> Task:
    return ranks.tasks[rank.first_task + number]


@kernel
def task_in(ranks: Ranks, rank: Rank, op: int) -> int:
    """Find the index of a rank's task in an op by binary search, or return NONE."""
    low, high = 0, rank.tasks
    while low < high:
        middle = (low + high) >> 1
        number = ranks.role_tasks[rank.first_role_task + middle].by_op
        found = ranks.role_tasks[rank.first_role_task + number].op
        if found == op:
            return rank.first_task + number
        low, high = (middle + 1, high) if found < op else (low, middle)
    return NONE


@inline
def note_progress(ranks: Ranks, rank: Rank, time_ps: int) -> None:
    if rank.job == 0 and time_ps < NEVER:
        ranks.progress_ps = max(ranks.progress_ps, time_ps)


@inline
def note_activity(ranks: Ranks, rank: Rank, now_ps: int) -> None:
    if rank.job == 0:
        ranks.settled_ps = max(ranks.settled_ps, now_ps)


@kernel
def schedule(ranks: Ranks, task: Task, time_ps: int) -> None:
    """Put a task on its rank's timer queue.

    It goes ahead of tasks with the same time, so scheduling for the present takes no search.
    """
    rank = ranks.ranks[task.rank]
    ahead, behind = NONE, rank.agenda
    while behind != NONE and _task(ranks, rank, behind).wake_ps < time_ps:
        ahead, behind = behind, _task(ranks, rank, behind).next_on_agenda
    task.wake_ps, task.next_on_agenda = time_ps, behind
    if ahead == NONE:
        rank.agenda, rank.wake_ps = task.number, time_ps
    else:
        _task(ranks, rank, ahead).next_on_agenda = task.number
    note_progress(ranks, rank, time_ps)


@kernel
def cancel(ranks: Ranks, task: Task) -> None:
    """Take a task off its rank's timer queue. The caller schedules it for an earlier time."""
    rank = ranks.ranks[task.rank]
    if rank.agenda == task.number:
        rank.agenda = task.next_on_agenda
        return
    ahead = _task(ranks, rank, rank.agenda)
    while ahead.next_on_agenda != task.number:
        ahead = _task(ranks, rank, ahead.next_on_agenda)
    ahead.next_on_agenda = task.next_on_agenda


@kernel
def take_due(ranks: Ranks, index: int) -> Task:
    rank = ranks.ranks[index]
    task = _task(ranks, rank, rank.agenda)
    rank.agenda = task.next_on_agenda
    rank.wake_ps = NEVER if rank.agenda == NONE else _task(ranks, rank, rank.agenda).wake_ps
    return task


@kernel
def schedule_compute(ranks: Ranks, task: Task, now_ps: int) -> None:
    speed = ranks.ranks[task.rank].speed
    task.worked_ps = now_ps
    takes_ps = task.work_ps / speed if speed > 0 else float(NEVER)
    schedule(ranks, task, now_ps + int(takes_ps) if takes_ps < NEVER - now_ps else NEVER)


@kernel
def set_speed(ranks: Ranks, index: int, speed: float, now_ps: int) -> None:
    """Change a rank's speed, and reschedule the compute that is under way."""
    rank = ranks.ranks[index]
    number, before = rank.agenda, rank.speed
    rank.agenda, rank.wake_ps, rank.speed = NONE, NEVER, speed
    while number != NONE:
        task = _task(ranks, rank, number)
        number = task.next_on_agenda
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
    rank, is_of_step = ranks.ranks[task.rank], kind in (STEP_ENDED, COMPUTED)
    ending.kind, ending.step, ending.count = kind, rank.step, 1
    ending.op, ending.item = 0 if is_of_step else task.op, rank.job if is_of_step else 0
    ending.rank = transport.nics[task.rank].number
    ending.start_ps, ending.end_ps = task.start_ps, now_ps
    return ending


@kernel
def stop(ranks: Ranks, index: int, now_ps: int) -> None:
    rank = ranks.ranks[index]
    rank.is_running, rank.agenda, rank.wake_ps = 0, NONE, NEVER
    ranks.running -= rank.job == 0
    note_activity(ranks, rank, now_ps)


@kernel
def begin_step(ranks: Ranks, index: int, now_ps: int) -> None:
    """Reset a rank's tasks, and schedule those that depend on no other.

    Here and in `end_task`, tasks are scheduled backwards, so they start in the role's order.
    """
    rank = ranks.ranks[index]
    rank.tasks_left, rank.computed_ps = rank.tasks, 0
    for number in range(rank.tasks - 1, -1, -1):
        task = _task(ranks, rank, number)
        task.state, task.blockers = (
            BLOCKED,
            ranks.role_tasks[rank.first_role_task + number].blockers,
        )
        if task.blockers == 0:
            schedule(ranks, task, now_ps)


@kernel
def end_task(ranks: Ranks, transport: Transport, task: Task, now_ps: int) -> None:
    op, rank = ranks.ops[task.op], ranks.ranks[task.rank]
    task.state = ENDED
    note_progress(ranks, rank, now_ps)
    if task.position != NONE and op.pattern == COMPUTE:
        rank.computed_ps += now_ps - task.start_ps
    elif task.position != NONE:
        log(ranks, transport, task, OP_ENDED, now_ps)
    role_task = ranks.role_tasks[rank.first_role_task + task.number]
    for place in range(role_task.successors - 1, -1, -1):
        successor = _task(ranks, rank, ranks.successors[role_task.first_successor + place])
        successor.blockers -= 1
        if successor.blockers == 0:
            schedule(ranks, successor, now_ps)
    rank.tasks_left -= 1
    if rank.tasks_left == 0:
        log(ranks, transport, task, STEP_ENDED, now_ps)
        log(ranks, transport, task, COMPUTED, rank.computed_ps)
        rank.step += 1
        if rank.step > ranks.jobs[rank.job].last_step:
            stop(ranks, task.rank, now_ps)
        else:
            begin_step(ranks, task.rank, now_ps)
