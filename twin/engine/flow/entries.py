"""What Python asks of the flow model's kernels."""

from twin.engine.flow import (
    deliveries,
    endings,
    impacts,
    prefetching,
    rates,
    streams,
    tasks,
    timers,
)
from twin.engine.flow.maxmin import solver
from twin.engine.flow.state import DUE, FREE, MOVING, RUNNING, STALLED, Model
from twin.jit import F64, I64, NONE, Table, concurrent_entry, entry, inline

REACHED, EVENT_LIMIT, POOL_FULL, NEEDS_CLOSEUP, BLOCKED, FAILED = range(6)
"""Why `run` returned: it has reached its limit or the end of job 0; it has had its events; a pool
must grow; a close-up is needed; a job needs a bundle that is cut; or a stream has failed."""


@inline
def _is_short(model: Model) -> bool:
    return (
        model.stream_slots.free_count < model.stream_margin
        or model.solver.use_slots.free_count < model.use_margin
        or len(model.log) - model.log_count < endings.LOG_MARGIN
    )


@inline
def _is_done(model: Model) -> bool:
    return model.jobs[0].unfinished == 0


@inline
def _next_ps(model: Model) -> int:
    return min(timers.next_ps(model.timers), solver.next_due(model.solver))


@inline
def _fire_timer(model: Model, owner: int) -> None:
    index = owner - model.first_stream_timer
    if index < 0:
        tasks.end(model, owner)
    elif model.streams[index].state == DUE:
        streams.make_ready(model, owner)
    else:
        deliveries.finish(model, index)


@inline
def _start_ready(model: Model) -> bool:
    model.ready_count -= 1
    owner = model.ready[model.ready_count]
    if owner < model.first_stream_timer:
        tasks.start(model, owner)
    elif not streams.begin(model, owner - model.first_stream_timer):
        model.ready_count += 1
        return False
    return True


@concurrent_entry
def run(model: Model, until_ps: int, last_event: int, stop_when_done: bool) -> int:
    """Simulate what is before `until_ps`. All of one instant happens before rates are solved."""
    while not _is_short(model):
        if model.failed_stream != NONE:
            return FAILED
        if model.ready_count:
            if not _start_ready(model):
                return NEEDS_CLOSEUP
        elif timers.next_ps(model.timers) == model.now_ps:
            if not model.timers.in_batch:
                prefetching.take_batch(model)
            _fire_timer(model, timers.pop(model.timers))
            model.events += 1
        elif model.have_neighbours_changed:
            if not streams.follow_neighbours(model):
                return NEEDS_CLOSEUP
        elif solver.next_due(model.solver) <= model.now_ps:
            rates.solve(model)
        elif model.is_newly_blocked:
            return BLOCKED
        elif _next_ps(model) >= until_ps or (stop_when_done and _is_done(model)):
            return REACHED
        elif model.events >= last_event:
            return EVENT_LIMIT
        else:
            model.now_ps = _next_ps(model)
    return POOL_FULL


@entry
def charge_all(model: Model) -> None:
    """Charge every stream for its faults so far. Call this before the impacts change."""
    for index in range(len(model.streams)):
        stream = model.streams[index]
        if stream.state in (MOVING, STALLED):
            impacts.charge(model, stream, False)
            if stream.rate > 0:
                job = model.jobs[model.bundles[model.flows[stream.flow].bundle].job]
                job.progress_ps = max(job.progress_ps, model.now_ps)


@entry
def charge_job(model: Model, job: int) -> None:
    """Charge the streams of a job that has failed for the last time."""
    for index in range(len(model.streams)):
        stream = model.streams[index]
        is_own = model.bundles[model.flows[stream.flow].bundle].job == job
        if stream.state in (MOVING, STALLED) and is_own:
            impacts.charge(model, stream, True)


@entry
def open_unready(model: Model, row: int) -> int:
    """A stream for a flow that only some ranks have reached, which can be replayed and no more."""
    flow, step = model.flows[row], 0
    for place in range(model.bundles[flow.bundle].participants):
        task = model.tasks[model.participants[flow.first_participant + place]]
        step = model.cohorts[task.cohort].step if task.state == RUNNING else step
    index = streams.open_at(model, row, step, model.now_ps + 1)
    stream = model.streams[index]
    stream.correction = model.shapes[model.ops[flow.op].shape].correction
    stream.is_long, flow.arrived = False, 0
    return index


@entry
def close_unready(model: Model, index: int) -> None:
    impacts.charge(model, model.streams[index], True)
    streams.close(model, index)


@entry
def take_replay(model: Model, index: int, is_new: bool) -> None:
    impacts.take_replay(model, index, is_new)


@entry
def retune_from(model: Model, first: int) -> int:
    """Returns the stream that needs a close-up, or more room, before it can be retuned; or NONE."""
    model.wanted_stream = NONE
    for index in range(first, len(model.streams)):
        if model.streams[index].state in (MOVING, STALLED) and (
            _is_short(model) or not streams.retune(model, index)
        ):
            return index
    return NONE


@entry
def expose(model: Model, nic_shares: Table[F64], exposures: Table[F64]) -> None:
    """Set each bundle's exposure to a fault, from the share of each NIC's ports that it is on."""
    for index in range(len(model.bundles)):
        bundle, exposure = model.bundles[index], 0.0
        for row in range(bundle.first_rank, bundle.first_rank + bundle.ranks * (bundle.reach > 0)):
            rank = model.ranks[row]
            exposure += (rank.nic_out + rank.nic_in) * nic_shares[rank.gpu]
        exposures[index] = exposure


@entry
def change_speeds(model: Model, cohorts: Table[I64]) -> None:
    for place in range(len(cohorts)):
        tasks.change_speed(model, model.cohorts[cohorts[place]])


@entry
def launch(model: Model, job: int, step: int) -> None:
    for index in range(len(model.cohorts) - 1, -1, -1):
        cohort = model.cohorts[index]
        if cohort.job == job:
            cohort.step, cohort.is_running = step, 1
            model.jobs[job].unfinished += 1
            tasks.begin_step(model, cohort)


@entry
def stop_beyond(model: Model, job: int, step: int) -> None:
    """Stop the job's cohorts that are past that step, where they are."""
    for index in range(len(model.cohorts)):
        cohort = model.cohorts[index]
        if cohort.job == job and cohort.is_running and cohort.step > step:
            tasks.stop(model, cohort)


@entry
def drop_streams(model: Model, job: int) -> None:
    for index in range(len(model.streams)):
        stream = model.streams[index]
        if stream.state != FREE and model.bundles[model.flows[stream.flow].bundle].job == job:
            rates.catch_up(model, stream)
            streams.close(model, index)
