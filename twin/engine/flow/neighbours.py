"""Slows a stream while another job sends over its links, by what a close-up of the two found.

The close-up's delay includes the bandwidth that the other job takes. So it limits the stream's top
rate, and does not add to what sharing costs in the flow model.
"""

from twin.engine.flow import impacts
from twin.engine.flow.state import NEIGHBOUR, Model, Stream
from twin.jit import NONE, inline, kernel, random


@kernel
def _delay_ps(model: Model, stream: Stream, row: int) -> float:
    """A stream that lasts several rounds has the mean of as many."""
    flow, response = model.flows[stream.flow], model.responses[row]
    rounds = model.ops[flow.op].packets / response.round_packets
    draws, sum_ps = min(max(int(rounds), 1), impacts.MOST_DRAWS), 0.0
    key = random.key_for(model.seed, random.CLOSE_UP, stream.flow)
    for draw in range(draws * (response.rounds > 0)):
        number = stream.number * draws + draw
        cell = impacts.cell_of(model, response, flow.bundle, 1.0, number, key)
        sum_ps += 0.0 if cell == NONE else model.cells[cell].stall_ps
    return sum_ps * rounds / draws


@kernel
def plan(model: Model, index: int) -> bool:
    """Set the longest delay that the neighbours which are sending now cause. False, with nothing
    done, if that needs a close-up first."""
    stream, most_ps = model.streams[index], 0.0
    flow = model.flows[stream.flow]
    bundle, own = model.bundles[flow.bundle], model.senders[model.ops[flow.op].sender]
    for place in range(bundle.first_neighbour, bundle.first_neighbour + bundle.neighbours):
        other = model.senders[model.neighbours[place]]
        if other.moving:
            row = model.delay_of[own.kind * model.sender_kinds + other.kind]
            if row == NONE:
                model.wanted_stream, model.wanted_impact = index, NEIGHBOUR
                model.wanted_sender = model.neighbours[place]
                return False
            most_ps = max(most_ps, _delay_ps(model, stream, row))
    stream.delay_ps = most_ps
    return True


@inline
def _count(model: Model, stream: Stream, change: int) -> None:
    sender = model.senders[model.ops[model.flows[stream.flow].op].sender]
    was_moving = sender.moving > 0
    sender.moving += change
    if sender.is_neighbour and was_moving != (sender.moving > 0):
        model.have_neighbours_changed = True


@inline
def watch(model: Model, index: int) -> None:
    """Have a moving stream follow its neighbours, if it has any."""
    stream = model.streams[index]
    if stream.watched == NONE and model.bundles[model.flows[stream.flow].bundle].neighbours:
        stream.watched, model.watched[model.watched_count] = model.watched_count, index
        model.watched_count += 1


@kernel
def enter(model: Model, index: int) -> None:
    _count(model, model.streams[index], 1)
    watch(model, index)


@kernel
def leave(model: Model, index: int) -> None:
    stream = model.streams[index]
    _count(model, stream, -1)
    if stream.watched != NONE:
        model.watched_count -= 1
        last = model.watched[model.watched_count]
        model.watched[stream.watched], model.streams[last].watched = last, stream.watched
        stream.watched = NONE
