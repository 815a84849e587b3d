"""Charges streams what the close-ups found that faults cost.

A connection meets a fault only by sending, so a profile is a curve over the packets that each has
sent since the fault. That is how one that was idle pays when it next sends.
"""

import math

from twin.engine.flow import sharing
from twin.engine.flow.state import Hit, Model, Profile, Stream
from twin.jit import NONE, inline, kernel


@inline
def _profile_row(model: Model, hit: Hit, stream: Stream) -> int:
    shape = model.ops[model.flows[stream.flow].op].shape
    return model.profile_of[hit.situation * len(model.shapes) + shape]


@kernel
def _within(model: Model, profile: Profile, age_packets: float) -> tuple[float, float]:
    low, high = profile.first_point, profile.first_point + profile.points - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if model.points[middle].age_packets <= age_packets:
            low = middle
        else:
            high = middle
    left, right = model.points[low], model.points[high]
    part = (age_packets - left.age_packets) / (right.age_packets - left.age_packets)
    stall_ps = left.stall_ps + part * (right.stall_ps - left.stall_ps)
    return stall_ps, left.share + part * (right.share - left.share)


@kernel
def _up_to(model: Model, profile: Profile, age_packets: float) -> tuple[float, float]:
    """The stall, and the share of the close-up's counts."""
    age_packets = min(age_packets, profile.spent_packets)
    last = model.points[profile.first_point + profile.points - 1]
    if age_packets <= last.age_packets:
        return _within(model, profile, age_packets)
    lap_packets = last.age_packets - profile.loop_packets
    laps = math.ceil((age_packets - last.age_packets) / lap_packets)
    stall_ps, share = _within(model, profile, age_packets - laps * lap_packets)
    loop_ps, loop_share = _within(model, profile, profile.loop_packets)
    return stall_ps + laps * (last.stall_ps - loop_ps), share + laps * (last.share - loop_share)


@kernel
def _charge_hit(model: Model, hit: Hit, profile: Profile, stream: Stream, packets: float) -> float:
    """Returns the stall."""
    before_ps, share_before = _up_to(model, profile, hit.age_packets)
    after_ps, share_after = _up_to(model, profile, hit.age_packets + packets)
    taken = (share_after - share_before) * hit.exposure / profile.exposure
    profile.taken += taken
    if taken * profile.lost > 0:
        hit.lost += taken * profile.lost
        part = min(1.0, max(0.0, profile.last_lost_packets - hit.age_packets) / packets)
        hit.last_lost_ps = stream.charged_ps + int(part * (model.now_ps - stream.charged_ps))
    return after_ps - before_ps


@kernel
def charge(model: Model, stream: Stream) -> None:
    """For what it has sent since it was last charged. Stalls overlap, so the longest counts."""
    sharing.catch_up(model, stream)
    bundle = model.bundles[model.flows[stream.flow].bundle]
    packets, stall_ps = (stream.charged_left - stream.left) * stream.packets, -math.inf
    for row in range(bundle.first_hit, bundle.first_hit + bundle.hits * (packets > 0)):
        hit = model.hits[row]
        profile = model.profiles[_profile_row(model, hit, stream)]
        if hit.age_packets < profile.spent_packets:
            stall_ps = max(stall_ps, _charge_hit(model, hit, profile, stream, packets))
        hit.age_packets += packets
    if stall_ps > -math.inf:
        stream.owed_ps += stall_ps
    stream.charged_left, stream.charged_ps = stream.left, model.now_ps


@kernel
def find_drag(model: Model, index: int) -> bool:
    """Set a stream's drag. False, with `wanted_hit` set, if that needs a close-up first."""
    stream = model.streams[index]
    bundle, stream.drag = model.bundles[model.flows[stream.flow].bundle], 0.0
    for row in range(bundle.first_hit, bundle.first_hit + bundle.hits * (bundle.pace > 0)):
        profile = _profile_row(model, model.hits[row], stream)
        if profile == NONE:
            model.wanted_stream, model.wanted_hit = index, row
            return False
        stream.drag = max(stream.drag, model.profiles[profile].drag)
    return True
