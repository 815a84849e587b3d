"""Takes each cohort through its tasks, step after step."""

import math

from twin.engine.flow import deliveries, endings, jitter, streams, timers
from twin.engine.flow.state import BLOCKED, COMPUTE, ENDED, RUNNING, TRANSFERS, Cohort, Model
from twin.engine.packet.ranks import draws
from twin.engine.packet.ranks.state import COMPUTED, OP_ENDED, STEP_ENDED
from twin.jit import NEVER, NONE, inline, kernel


@inline
def _task(cohort: Cohort, place: int) -> int:
    return cohort.first_task + place * cohort.stride


@kernel
def begin_step(model: Model, cohort: Cohort) -> None:
    cohort.tasks_left, cohort.computed_ps = cohort.tasks, 0
    for index in range(_task(cohort, cohort.tasks - 1), cohort.first_task - 1, -cohort.stride):
        task = model.tasks[index]
        task.state, task.waits = BLOCKED, model.places[task.place].blockers
        if task.waits == 0:
            streams.make_ready(model, index)


@kernel
def _compute(model: Model, index: int, cohort: Cohort, work_ps: float) -> None:
    """A task that stands still keeps its work in `end_ps`."""
    task, job = model.tasks[index], model.jobs[cohort.job]
    end_ps = timers.later(model.now_ps, work_ps / cohort.speed) if cohort.speed else NEVER
    task.end_ps = end_ps if cohort.speed else int(work_ps)
    job.progress_ps = max(job.progress_ps, end_ps * (end_ps < NEVER))
    timers.set_timer(model.timers, index, end_ps)


@inline
def _work_ps(model: Model, index: int, cohort: Cohort) -> float:
    """The slowest member's time, as work at the cohort's speed."""
    node, most_ps = model.places[model.tasks[index].place].op, 0.0
    op = model.ops[node]
    if cohort.members > 1 and not cohort.is_uneven:
        deviation = jitter.largest_deviation(model, index, cohort, node)
        return float(draws.deviated_ps(op.time_ps, op.jitter, deviation)) * (op.time_ps > 0)
    for member in range(cohort.first_member, cohort.first_member + cohort.members):
        gpu = model.members[member]
        work_ps = float(
            draws.jittered_ps(model.seed, gpu, node, cohort.step, op.time_ps, op.jitter)
        )
        if model.speeds[gpu] > cohort.speed > 0:
            work_ps *= cohort.speed / model.speeds[gpu]
        if work_ps > most_ps and (cohort.speed > 0 or model.speeds[gpu] == 0):
            most_ps, cohort.slowest = work_ps, gpu
    return most_ps * (op.time_ps > 0)


@kernel
def start(model: Model, index: int) -> None:
    task = model.tasks[index]
    cohort, pattern = model.cohorts[task.cohort], model.ops[model.places[task.place].op].kind
    task.state, task.start_ps = RUNNING, model.now_ps
    if pattern == COMPUTE:
        _compute(model, index, cohort, _work_ps(model, index, cohort))
    elif pattern == TRANSFERS:
        deliveries.start_transfers(model, index, cohort.step)
    else:
        deliveries.join_collective(model, index, cohort.step)


@kernel
def change_speed(model: Model, cohort: Cohort) -> None:
    """Compute that is under way goes on at the speed of the slowest GPU."""
    before, cohort.speed = cohort.speed, math.inf
    for member in range(cohort.first_member, cohort.first_member + cohort.members):
        cohort.speed = min(cohort.speed, model.speeds[model.members[member]])
    for index in range(cohort.first_task, _task(cohort, cohort.tasks), cohort.stride):
        task = model.tasks[index]
        if task.state == RUNNING and model.ops[model.places[task.place].op].kind == COMPUTE:
            work_ps = (task.end_ps - model.now_ps) * before if before else float(task.end_ps)
            _compute(model, index, cohort, work_ps)


@kernel
def stop(model: Model, cohort: Cohort) -> None:
    for index in range(cohort.first_task, _task(cohort, cohort.tasks), cohort.stride):
        model.tasks[index].state = ENDED
        timers.cancel(model.timers, index)
    cohort.is_running, job = 0, model.jobs[cohort.job]
    job.unfinished, job.settled_ps = job.unfinished - 1, model.now_ps


@kernel
def _end_step(model: Model, cohort: Cohort) -> None:
    job, step, first = model.jobs[cohort.job], cohort.step, model.members[cohort.first_member]
    job.step_logged = endings.row_for(model, job.step_logged, STEP_ENDED, step, 0, cohort.job)
    ended = model.log[job.step_logged]
    # Where the model ends several ranks at once, it does not know which would really be last.
    is_alone = cohort.members == 1 and ended.end_ps < model.now_ps
    endings.note(ended, 0, model.now_ps, first if is_alone else NONE, cohort.members)
    job.compute_logged = endings.row_for(model, job.compute_logged, COMPUTED, step, 0, cohort.job)
    computed = model.log[job.compute_logged]
    endings.note(computed, 0, cohort.computed_ps, cohort.slowest, cohort.members)
    cohort.step += 1
    if cohort.step > job.last_step:
        stop(model, cohort)
    else:
        begin_step(model, cohort)


@kernel
def end(model: Model, index: int) -> None:
    task = model.tasks[index]
    cohort, place = model.cohorts[task.cohort], model.places[task.place]
    op, job, task.state = model.ops[place.op], model.jobs[cohort.job], ENDED
    job.progress_ps = max(job.progress_ps, model.now_ps)
    if op.kind == COMPUTE:
        cohort.computed_ps += model.now_ps - task.start_ps
    else:
        latest, rank = op.logged, 0
        if model.logs_each_rank:
            latest, rank = NONE, model.members[cohort.first_member]
        op.logged = endings.row_for(model, latest, OP_ENDED, cohort.step, place.op, 0)
        endings.note(model.log[op.logged], task.start_ps, model.now_ps, rank, cohort.members)
    for row in range(place.first_successor, place.first_successor + place.successors):
        successor = index + model.successors[row]
        model.tasks[successor].waits -= 1
        if model.tasks[successor].waits == 0:
            streams.make_ready(model, successor)
    cohort.tasks_left -= 1
    if cohort.tasks_left == 0:
        _end_step(model, cohort)
