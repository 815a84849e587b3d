"""Charges streams what the close-ups found that faults cost.

A connection meets a fault only by sending, so a response's rounds stand for the packets that each
has sent since the fault. That is how one that was idle pays when it next sends. A bundle that was
in the sample gets its own stall. Any other gets the longest of as many draws as it is exposed.
"""

import math

from twin.engine.flow import rates
from twin.engine.flow.state import MOVING, REPLAY, STALLED, Impact, Model, Response, Stream
from twin.jit import NONE, inline, kernel, random

_ROUNDING = 1e-6
MOST_DRAWS = 32
"""Of rounds for a long stream, and of stalls for one round. Few responses hold more."""


@inline
def settled_round(key: int, number: int, rounds: int) -> int:
    """Rounds past the last that was measured are drawn from the second half."""
    if number < rounds:
        return number
    return rounds // 2 + random.below(key, number, rounds - rounds // 2)


@kernel
def _own_column(model: Model, response: Response, bundle: int, exposure: float) -> int:
    low, high = 0, response.columns - 1
    while low < high:
        middle = (low + high) >> 1
        if model.columns[response.first_column + middle].bundle < bundle:
            low = middle + 1
        else:
            high = middle
    column = model.columns[response.first_column + low]
    is_whole = abs(column.exposure - exposure) <= _ROUNDING * exposure
    return low if column.bundle == bundle and is_whole else NONE


@kernel
def cell_of(
    model: Model, response: Response, bundle: int, exposure: float, number: int, key: int
) -> int:
    """The cell that a bundle has in that round, or NONE if it is spared."""
    rounds, columns = response.most_rounds, response.columns
    column = _own_column(model, response, bundle, exposure)
    if column != NONE:
        return response.first_cell + settled_round(model.seed, number, rounds) * columns + column
    key, longest = random.draw(key, number), NONE
    draws = int(exposure * columns / response.exposure + random.uniform(key, 0))
    for draw in range(min(draws, MOST_DRAWS)):
        own = random.draw(key, draw + 1)
        cell = response.first_cell + settled_round(own, number, rounds) * columns
        cell += random.below(own, NONE, columns)
        most_ps = math.nan if longest == NONE else model.cells[longest].stall_ps
        if math.isnan(most_ps) or model.cells[cell].stall_ps > most_ps:
            longest = cell
    return longest


@inline
def _key(model: Model, stream: Stream, impact: Impact) -> int:
    key = random.key_for(model.seed, random.CLOSE_UP, stream.flow)
    return random.draw(random.draw(key, stream.step), impact.fault)


@inline
def _response_row(model: Model, stream: Stream, impact: Impact) -> int:
    shape = model.ops[model.flows[stream.flow].op].shape
    return model.response_of[impact.situation * len(model.shapes) + shape]


@inline
def _rounds(response: Response, stream: Stream, age: float, packets: float) -> tuple[float, float]:
    """From which round to which so many packets go. A stream that is not long is one round."""
    age = max(age, 0.0)
    first = age / response.round_packets
    if age >= response.spent_packets:
        return 0.0, 0.0
    if stream.is_long:
        return first, min(age + packets, response.spent_packets) / response.round_packets
    number = float(int(first + _ROUNDING))
    return number, number + 1


@inline
def _next_round(response: Response, first: float, at: float, last: float) -> float:
    """Past the measured rounds, one draw stands for several if there are many."""
    stride = (last - first) / MOST_DRAWS if at >= response.most_rounds else 0.0
    return min(last, max(int(at) + 1.0, at + stride))


@kernel
def _coming_stall(model: Model, index: int, place: int, packets: float) -> tuple[float, int]:
    """An impact's stall and failure over so many more packets. NaN if that is not measured yet."""
    stream, impact = model.streams[index], model.impacts[place]
    row = _response_row(model, stream, impact)
    if row == NONE:
        return math.nan, NONE
    response, key = model.responses[row], _key(model, stream, impact)
    first, last = _rounds(response, stream, impact.age_packets, packets)
    if response.rounds < min(last, response.most_rounds):
        return math.nan, NONE
    at, stall_ps = first, 0.0
    while at < last:
        following = _next_round(response, first, at, last)
        cell = cell_of(model, response, impact.bundle, impact.exposure, int(at), key)
        if cell != NONE:
            if model.cells[cell].failure != NONE:
                return model.cells[cell].stall_ps, model.cells[cell].failure
            stall_ps += (following - at) * model.cells[cell].stall_ps
        at = following
    return stall_ps, NONE


@inline
def is_hit(model: Model, stream: Stream) -> bool:
    """Whether a fault is on the stream, or has been since its first rank began."""
    bundle = model.bundles[model.flows[stream.flow].bundle]
    for place in range(bundle.first_impact, bundle.first_impact + bundle.impacts):
        impact = model.impacts[place]
        if impact.situation != NONE or impact.changed_ps > stream.opened_ps:
            return True
    return False


@kernel
def plan(model: Model, index: int) -> bool:
    """Set what a stream's faults will cost it. False, with `wanted_impact` set, if that needs a
    close-up first. Stalls overlap, so the longest counts. One that is cut off waits for a path."""
    stream = model.streams[index]
    flow = model.flows[stream.flow]
    bundle, is_sending = model.bundles[flow.bundle], stream.state != STALLED
    if bundle.pace == 0 and (is_sending or stream.failure != NONE):
        return True
    places = range(bundle.first_impact, bundle.first_impact + bundle.impacts)
    is_doomed = stream.failure != NONE and stream.state == STALLED
    for place in places:  # Any transition may save a QP that was going to fail.
        changed_ps = model.now_ps if is_doomed else model.impacts[place].changed_ps
        if changed_ps > max(stream.opened_ps, stream.replayed_ps):
            model.wanted_stream, model.wanted_impact = index, REPLAY
            return False
    if not is_sending or (stream.replayed_ps and not stream.is_long):
        return True
    packets, most_ps, failure = stream.left * model.ops[flow.op].packets, -math.inf, NONE
    is_whole = model.shapes[model.ops[flow.op].shape].is_whole
    for place in places:
        impact = model.impacts[place]
        is_counted = not (is_whole and impact.is_background)
        is_counted = is_counted or (impact.can_lose != 0 and impact.age_packets <= 0)
        is_due = stream.is_long or stream.state != MOVING
        if impact.situation != NONE and is_due and (is_counted or impact.can_lose):
            stall_ps, fatal = _coming_stall(model, index, place, packets)
            if math.isnan(stall_ps):
                model.wanted_stream, model.wanted_impact = index, place
                return False
            if is_counted and failure == NONE and (stall_ps > most_ps or fatal != NONE):
                most_ps, failure = stall_ps, fatal
    stream.drag_ps = 0.0
    if most_ps > -math.inf and stream.is_long and failure == NONE:
        stream.drag_ps = most_ps / stream.left if stream.left else 0.0
    elif most_ps > -math.inf:
        stream.owed_ps, stream.failure = most_ps, failure
    return True


@kernel
def take_replay(model: Model, index: int, is_new: bool) -> None:
    """Put the stall of the impacts' replays in place of what the stream owed. If the op that was
    replayed had ended before the transition, the stream is in a stall that the replay lacks. That
    goes on, but with retries that double, it cannot take as long again and then fail."""
    stream = model.streams[index]
    flow, most_ps, failure = model.flows[stream.flow], -math.inf, NONE
    bundle, is_told = model.bundles[flow.bundle], False
    for place in range(bundle.first_impact, bundle.first_impact + bundle.impacts * is_new):
        impact = model.impacts[place]
        if impact.replay == NONE or model.responses[impact.replay].rounds == 0:
            continue
        response, is_told = model.responses[impact.replay], True
        if impact.age_packets == 0 and stream.is_long:
            impact.age_packets = response.round_packets
        elif impact.age_packets == 0 and model.rounds[response.first_round].lost == 0:
            impact.age_packets = -model.ops[flow.op].packets  # The next stream will be its first.
        cell = cell_of(
            model, response, impact.bundle, impact.exposure, 0, _key(model, stream, impact)
        )
        stall_ps = 0.0 if cell == NONE else model.cells[cell].stall_ps
        if stall_ps > most_ps:
            most_ps, failure = stall_ps, NONE if cell == NONE else model.cells[cell].failure
    is_waiting = stream.state == STALLED
    waited_ps = max(0, model.now_ps - stream.updated_ps - stream.tail_ps) * is_waiting
    if most_ps > -math.inf:
        stream.owed_ps, stream.failure = max(stream.settled_ps, waited_ps) + most_ps, failure
    elif stream.failure != NONE and (is_told or not _has_faults(model, stream)):
        stream.owed_ps, stream.failure = min(stream.owed_ps, 2.0 * waited_ps), NONE
    stream.replayed_ps = model.now_ps


@inline
def _has_faults(model: Model, stream: Stream) -> bool:
    bundle = model.bundles[model.flows[stream.flow].bundle]
    for place in range(bundle.first_impact, bundle.first_impact + bundle.impacts):
        if model.impacts[place].situation != NONE:
            return True
    return False


@inline
def _lose(model: Model, impact: Impact, response: Response, number: int, times: float) -> bool:
    row, taken = model.rounds[response.first_round + number], times * impact.exposure
    row.taken += taken / response.exposure
    impact.lost += row.lost * taken / response.exposure
    return row.lost > 0


@kernel
def _count_losses(model: Model, stream: Stream, impact: Impact, packets: float) -> None:
    row = _response_row(model, stream, impact)
    if row == NONE:
        return
    response = model.responses[row]
    first, last = _rounds(response, stream, impact.age_packets, packets)
    span = packets / response.round_packets if stream.is_long else 1.0
    at = first
    while at < last:
        following = _next_round(response, first, at, last)
        number = settled_round(model.seed, int(at), response.most_rounds)
        if _lose(model, impact, response, number, following - at):
            share = model.rounds[response.first_round + number].last_lost_share
            part = (at - first + share * (following - at)) / span
            impact.last_lost_ps = stream.charged_ps + int(part * (model.now_ps - stream.charged_ps))
        at = following


@kernel
def charge(model: Model, stream: Stream, is_last: bool) -> None:
    """Count the losses of what a stream has sent, and age its impacts. What a transition can still
    have replayed waits."""
    if stream.state == MOVING:
        rates.catch_up(model, stream)
    flow = model.flows[stream.flow]
    bundle = model.bundles[flow.bundle]
    is_over = is_last or (stream.state == MOVING and stream.replay_ends_ps < model.now_ps)
    packets = (stream.charged_left - stream.left) * model.ops[flow.op].packets
    packets *= is_last or stream.is_long != 0
    for place in range(bundle.first_impact, bundle.first_impact + bundle.impacts):
        impact = model.impacts[place]
        if impact.replay != NONE and stream.replayed_ps and is_over:
            response, impact.replay = model.responses[impact.replay], NONE
            if response.rounds and _lose(model, impact, response, 0, 1.0):
                impact.last_lost_ps = min(impact.replay_lost_ps, model.now_ps)
        if impact.situation != NONE and packets > 0:
            if stream.is_long or not stream.replayed_ps:
                _count_losses(model, stream, impact, packets)
            impact.age_packets += packets
    if is_last or stream.is_long:
        stream.charged_left, stream.charged_ps = stream.left, model.now_ps
