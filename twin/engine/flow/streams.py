"""The life of a stream: it falls due, begins, is retuned when the fabric changes, and is closed."""

import math

from twin.engine.flow import impacts, latency, loads, neighbours, rates, timers
from twin.engine.flow.maxmin import solver
from twin.engine.flow.state import (
    BASELINE,
    DUE,
    FREE,
    IN_NODE,
    MOVING,
    NVLS,
    RING,
    RUNNING,
    STALLED,
    TRANSFERS,
    TREE,
    Bundle,
    Flow,
    Model,
    Stream,
)
from twin.jit import NEVER, NONE, inline, kernel
from twin.jit.slots import give, take


@inline
def make_ready(model: Model, owner: int) -> None:
    model.ready[model.ready_count] = owner
    model.ready_count += 1


@inline
def note_need(model: Model, bundle: Bundle) -> None:
    """Someone has data for the bundle, so if it is cut, a QP starts to run out of retries."""
    bundle.has_sent = True
    if bundle.pace == 0 and bundle.blocked_ps == NEVER:
        bundle.blocked_ps, job = model.now_ps, model.jobs[bundle.job]
        if job.blocked_ps == NEVER:
            job.blocked_ps, model.is_newly_blocked = model.now_ps, True


@kernel
def open_at(model: Model, flow: int, step: int, time_ps: int) -> int:
    index = take(model.stream_slots)
    stream = model.streams[index]
    stream.flow, stream.step, stream.state, stream.opened_ps = flow, step, DUE, time_ps
    stream.left = stream.charged_left = 1.0
    stream.rate = stream.owed_ps = stream.settled_ps = stream.drag_ps = stream.delay_ps = 0.0
    stream.watched = NONE
    stream.replayed_ps, stream.failure, stream.is_ending = 0, NONE, False
    own = model.flows[flow]
    bundle = model.bundles[own.bundle]
    if bundle.reach != IN_NODE and model.ops[own.op].kind != TRANSFERS:
        for place in range(own.first_participant, own.first_participant + bundle.participants):
            task = model.tasks[model.participants[place]]
            if task.state == RUNNING:
                stream.opened_ps = min(stream.opened_ps, task.start_ps)
    job = model.jobs[bundle.job]
    job.unfinished += 1
    job.progress_ps = max(job.progress_ps, time_ps)
    if time_ps > model.now_ps:
        timers.set_timer(model.timers, rates.stream_timer(model, index), time_ps)
    else:
        make_ready(model, rates.stream_timer(model, index))
    return index


@inline
def _alone_ps(model: Model, index: int) -> float:
    stream = model.streams[index]
    bundle = model.bundles[model.flows[stream.flow].bundle]
    alone_ps = max(rates.bottleneck_ps(model, index) + stream.lead_ps, stream.least_ps, 1.0)
    if bundle.pace < 1:
        pair_ps = stream.wire_bytes * stream.correction / (model.network.nic_rate * bundle.pace)
        alone_ps = max(alone_ps, pair_ps)
    return alone_ps


@inline
def _start_moving(model: Model, index: int, alone_ps: float) -> None:
    stream = model.streams[index]
    bundle = model.bundles[model.flows[stream.flow].bundle]
    note_need(model, bundle)
    slowed_ps = alone_ps + max(stream.drag_ps, 0.0) + stream.delay_ps
    stream.haste = 1 - min(stream.drag_ps, 0.0) / max(alone_ps + stream.drag_ps, alone_ps / 2)
    moves = alone_ps < math.inf and bundle.held_ps <= model.now_ps
    rates.set_top_rate(model, index, 1 / slowed_ps if moves else 0.0)


@kernel
def _plan_chain(model: Model, flow: Flow, index: int) -> float:
    """Plan a ring or a tree. It lasts until its first member can end, and the others end later."""
    op, bundle, stream = model.ops[flow.op], model.bundles[flow.bundle], model.streams[index]
    participants = range(flow.first_participant, flow.first_participant + bundle.participants)
    for participant in participants:
        model.tasks[model.participants[participant]].end_ps = 0
    if op.kind == NVLS or (op.kind == RING and len(participants) == 1 and bundle.reach == IN_NODE):
        stream.least_ps = latency.ring_in_node_ps(model.network, op) - stream.tail_ps
        return _alone_ps(model, index)
    for first in range(bundle.first_rank, bundle.first_rank + bundle.ranks, op.group_size):
        if op.kind == RING:
            latency.ring(model, flow, stream, first)
        else:
            latency.tree(model, flow, stream, first)
    stream.least_ps = math.inf
    for participant in participants:
        end_ps = model.tasks[model.participants[participant]].end_ps
        stream.least_ps = min(stream.least_ps, end_ps - stream.tail_ps)
    if op.refills:
        refills_ps = latency.refills_ps(model.network, op, stream, bundle.reach)
        stream.least_ps = max(stream.least_ps, refills_ps)
    alone_ps = _alone_ps(model, index)
    planned_ps = timers.later(stream.tail_ps, alone_ps)
    for participant in participants:
        task = model.tasks[model.participants[participant]]
        task.end_ps = max(0, task.end_ps - planned_ps)
    return alone_ps


@kernel
def _plan_exchange(model: Model, flow: Flow, index: int, answer_ps: int) -> float:
    """All get the last rank's pieces at once, and only those that began late wait for answers."""
    participants = model.bundles[flow.bundle].participants
    if participants > 1 and model.ops[flow.op].hops == 1:
        loads.credit_early_senders(model, flow, index)
    for participant in range(flow.first_participant, flow.first_participant + participants):
        task = model.tasks[model.participants[participant]]
        lead_ps = (model.now_ps - task.start_ps) * (model.ops[flow.op].hops == 1)
        task.end_ps = max(0, answer_ps - lead_ps)
    return _alone_ps(model, index)


@kernel
def _plan(model: Model, flow: Flow, index: int) -> float:
    """Set the tail, and return the time that the stream would take alone."""
    op, reach, network = model.ops[flow.op], model.bundles[flow.bundle].reach, model.network
    stream, is_whole = model.streams[index], op.kind == TRANSFERS
    piece_bytes = stream.wire_bytes if is_whole else latency.piece_wire_bytes(op, stream)
    trip_ps = latency.trip_ps(network, reach, piece_bytes) * stream.correction
    answer_ps = int(latency.answer_ps(network, reach) * stream.correction)
    stream.least_ps, stream.lead_ps, stream.tail_ps = 0.0, 0.0, int(trip_ps)
    if is_whole:
        return _alone_ps(model, index)
    if op.kind in (RING, TREE, NVLS):
        stream.tail_ps += answer_ps
        return _plan_chain(model, flow, index)
    if op.channels:  # Nothing is sent to the last rank before it begins, so all end together.
        stream.tail_ps = int(latency.fill_ps(network, op, stream, reach))
        stream.lead_ps = latency.nvlink_hops_ps(network, op)
        stream.least_ps = latency.refills_ps(network, op, stream, reach) + stream.lead_ps
        for place in range(model.bundles[flow.bundle].participants):
            model.tasks[model.participants[flow.first_participant + place]].end_ps = 0
        return _alone_ps(model, index)
    stream.tail_ps *= op.hops
    return _plan_exchange(model, flow, index, answer_ps)


@kernel
def _lay(model: Model, index: int) -> None:
    stream = model.streams[index]
    loads.lay(model, index, stream.wire_bytes - stream.packets * model.network.overhead_bytes)


@inline
def _correct(model: Model, stream: Stream) -> None:
    """A bundle's nth stream has the nth round's correction, which a longer one dilutes. Under a
    fault the rounds of its response vary instead."""
    flow = model.flows[stream.flow]
    op, bundle = model.ops[flow.op], model.bundles[flow.bundle]
    shape = model.shapes[op.shape]
    stream.correction, stream.is_long = shape.correction, op.packets > 1.5 * shape.round_packets
    if shape.corrections and not impacts.is_hit(model, stream):
        number = impacts.settled_round(
            model.seed, bundle.streams // shape.streams, shape.corrections
        )
        own = model.corrections[shape.first_correction + number] - shape.correction
        stream.correction += own * (shape.round_packets / op.packets if stream.is_long else 1.0)
        stream.failure = shape.failure if number == shape.corrections - 1 else NONE


@kernel
def begin(model: Model, index: int) -> bool:
    """Start a stream that is due. False, with nothing done, if it needs a close-up first."""
    stream = model.streams[index]
    flow = model.flows[stream.flow]
    op, bundle = model.ops[flow.op], model.bundles[flow.bundle]
    stream.begun_ps = stream.updated_ps = stream.charged_ps = model.now_ps
    stream.correction, stream.is_long, stream.number = 1.0, False, bundle.streams
    if bundle.reach != IN_NODE:
        if model.shapes[op.shape].correction == 0:
            model.wanted_stream, model.wanted_impact = index, BASELINE
            return False
        _correct(model, stream)
        if bundle.impacts and not impacts.plan(model, index):
            return False
        if bundle.neighbours and not neighbours.plan(model, index):
            return False
        neighbours.enter(model, index)
    bundle.streams += 1
    payload_bytes, stream.packets = op.payload_bytes, op.packets
    if flow.transfer != NONE:
        transfer = model.transfers[flow.transfer]
        payload_bytes, stream.packets = transfer.payload_bytes, transfer.packets
    stream.wire_bytes = payload_bytes + stream.packets * model.network.overhead_bytes
    stream.state = MOVING
    _lay(model, index)
    _start_moving(model, index, _plan(model, flow, index))
    return True


@kernel
def _wait_out(model: Model, index: int) -> None:
    stream = model.streams[index]
    end_ps = max(model.now_ps, timers.later(stream.updated_ps + stream.tail_ps, stream.owed_ps))
    timers.set_timer(model.timers, rates.stream_timer(model, index), end_ps)
    job = model.jobs[model.bundles[model.flows[stream.flow].bundle].job]
    job.progress_ps = max(job.progress_ps, end_ps)


@kernel
def linger(model: Model, index: int, until_ps: int) -> None:
    """Keep a stream open for its last ranks, whose packets a fault can still hit."""
    stream = model.streams[index]
    stream.updated_ps, stream.is_ending = until_ps - stream.tail_ps, True
    stream.owed_ps = stream.settled_ps = 0.0
    _wait_out(model, index)


@kernel
def _put_off_ends(model: Model, stream: Stream) -> None:
    flow = model.flows[stream.flow]
    for place in range(model.bundles[flow.bundle].participants):
        index = model.participants[flow.first_participant + place]
        task = model.tasks[index]
        if task.state == RUNNING and model.cohorts[task.cohort].step == stream.step:
            end_ps = timers.later(task.end_ps, max(stream.owed_ps, 0.0))
            timers.set_timer(model.timers, index, max(model.now_ps, end_ps))


@kernel
def retune(model: Model, index: int) -> bool:
    """Follow new capacities or impacts. False, with nothing done, if it needs a close-up."""
    stream = model.streams[index]
    if stream.state == MOVING and not neighbours.plan(model, index):
        return False
    if not impacts.plan(model, index):
        return False
    if stream.state == STALLED:
        _wait_out(model, index)
        if stream.is_ending:
            _put_off_ends(model, stream)
        return True
    if model.bundles[model.flows[stream.flow].bundle].is_rerouted:
        solver.release(model.solver, index, 0.0)
        _lay(model, index)
    neighbours.watch(model, index)
    _start_moving(model, index, _alone_ps(model, index))
    return True


@kernel
def follow_neighbours(model: Model) -> bool:
    """Another job has begun or ended an op. False if that needs a close-up first."""
    for place in range(model.watched_count):
        index = model.watched[place]
        before_ps = model.streams[index].delay_ps
        if not neighbours.plan(model, index):
            return False
        if model.streams[index].delay_ps != before_ps:
            _start_moving(model, index, _alone_ps(model, index))
    model.have_neighbours_changed = False
    return True


@kernel
def _stop_moving(model: Model, index: int) -> None:
    """Release a stream's resources, and count what it has sent."""
    stream = model.streams[index]
    flow, done = model.flows[stream.flow], 1 - stream.left
    connections = model.bundles[flow.bundle].connections
    solver.release(model.solver, index, done)
    if model.bundles[flow.bundle].reach != IN_NODE:
        neighbours.leave(model, index)
    model.delivered_bytes += done * stream.fabric_bytes
    model.shapes[model.ops[flow.op].shape].packets += done * stream.packets * connections


@kernel
def stall(model: Model, index: int) -> None:
    """Have a stream that has sent all wait. Until it ends, a fault can hit its last packets."""
    stream = model.streams[index]
    _stop_moving(model, index)
    stream.state, stream.rate, stream.owed_ps = STALLED, 0.0, max(stream.owed_ps, 0.0)
    _wait_out(model, index)


@kernel
def close(model: Model, index: int) -> None:
    """Free a stream's slot. Its fields can be read until the next is opened."""
    stream = model.streams[index]
    if stream.state != DUE:
        impacts.charge(model, stream, True)
    if stream.state == MOVING:
        _stop_moving(model, index)
    stream.state = FREE
    model.jobs[model.bundles[model.flows[stream.flow].bundle].job].unfinished -= 1
    timers.cancel(model.timers, rates.stream_timer(model, index))
    give(model.stream_slots, index)
