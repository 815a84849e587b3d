"""MRC's EV table, its default policy: EVs take turns while they are GOOD.

A marked or trimmed packet puts its EV in SKIP. A lost one retires it, until `mrc/probes.py` finds
that it works again. Since it sends probes and replaces EVs, it is part of the NIC's own kernel.
"""

from twin.fabric.time_bins import bin_at
from twin.jit import NEVER, NONE, inline, kernel
from twin.policy import LOST, MARKED, TRIMMED
from twin.transport.ev import evs
from twin.transport.ev.spraying import coming_slot, next_slot
from twin.transport.nic.records import QpRow
from twin.transport.nic.state import Transport

_MOST_RELAPSES = 6
_MOST_DOUBTS, _MOST_DOUBTS_UNTRIMMED = 2, 8
"""Without trimming a full queue drops many packets, so runs of losses are common."""


@kernel
def _next_usable(
    transport: Transport, qp: QpRow, plane: int, slot: int, avoid: int, now_ps: int
) -> int:
    """Pass over SKIP EVs, turning GOOD the first whose time is up, and if possible over `avoid`."""
    fallback, has_cleared = NONE, False
    for turn in range(2 * transport.multipath.active_evs):  # a shuffle may cut the first pass short
        slot = next_slot(transport, qp, plane) if turn else slot
        position = evs.record(transport, qp, plane, slot).backup
        if position == NONE:
            continue
        place = position << evs.PLANE_BITS | plane
        ev = evs.record(transport, qp, plane, position)
        if ev.state == evs.SKIP and not ev.must_miss and ev.skip_until_ps <= now_ps:
            evs.signal(transport, qp, place, evs.TURN_MISSED)
        is_skipped = ev.state == evs.SKIP
        if not is_skipped and place != avoid:
            return place
        if is_skipped and not has_cleared and ev.skip_until_ps <= now_ps:
            has_cleared = evs.signal(transport, qp, place, evs.TURN_MISSED)
        if fallback in (NONE, avoid):
            fallback = place
    return fallback


@inline
def next_ev(transport: Transport, qp: QpRow, plane: int, avoid: int, now_ps: int) -> int:
    """Return the place of the next EV in a usable plane. Each is used once before any is again."""
    slot = next_slot(transport, qp, plane)
    if qp.ev_tables != 0:
        coming = coming_slot(transport, qp, plane)
        if not evs.is_good(transport, qp, plane, coming):
            evs.prefetch_record(transport, qp, coming << evs.PLANE_BITS | plane)
    if evs.is_good(transport, qp, plane, slot) and slot << evs.PLANE_BITS | plane != avoid:
        return slot << evs.PLANE_BITS | plane
    if qp.ev_tables != 0:
        return _next_usable(transport, qp, plane, slot, avoid, now_ps)
    return next_slot(transport, qp, plane) << evs.PLANE_BITS | plane


@inline
def _skip_ps(transport: Transport, qp: QpRow, place: int, now_ps: int) -> int:
    """Return `skip_for`, or longer for an EV that is congested again, and no other in between.

    That SKIP starts at a round trip, and doubles once a round trip at most.
    """
    multipath = transport.multipath
    has_recovered = now_ps - qp.marked_ps > qp.skip_ps + multipath.skip_for_max_ps
    if place != qp.marked_ev or has_recovered:
        qp.marked_ev, qp.marked_ps, qp.skip_ps = place, now_ps, 0
    elif now_ps - qp.marked_ps >= qp.base_rtt_ps:
        qp.skip_ps = min(max(2 * qp.skip_ps, qp.base_rtt_ps), multipath.skip_for_max_ps)
        qp.marked_ps = now_ps
    return max(multipath.skip_for_ps, qp.skip_ps)


@kernel
def _skip(transport: Transport, qp: QpRow, place: int, is_full: bool, now_ps: int) -> None:
    """Put a congested EV in SKIP.

    With over half of its EVs in SKIP, a QP has nowhere better to go, so more get no time.
    A slow QP comes back to an EV long after the queue that marked it has gone, and acting on that
    would only make the paths' loads swing. So an EV is sure to miss a turn only if its queue was
    full, or it was marked on two uses in a row.
    """
    if evs.signal(transport, qp, place, evs.CONGESTION):
        multipath = transport.multipath
        transport.recovery.evs_skipped += 1
        pass_packets = multipath.active_evs * transport.settings.planes
        has_choice = 2 * qp.skipped_evs <= pass_packets
        until_ps = now_ps + _skip_ps(transport, qp, place, now_ps) * has_choice
        ev = evs.record(transport, qp, place & evs.PLANE_MASK, place >> evs.PLANE_BITS)
        ev.skip_until_ps = until_ps
        ev.must_miss = is_full or qp.next_psn < ev.watched_psn or multipath.skip_for_ps == 0
        ev.watched_psn = qp.next_psn + (3 + 2 * ev.must_miss) * pass_packets // 2


@kernel
def excuses(transport: Transport, qp: QpRow, place: int, sent_ps: int, now_ps: int) -> bool:
    """Return whether a loss amid congestion leaves its EV in use, as a trim would.

    Full queues drop trimmed headers too, and delay data for longer than any margin. So the EV is
    retired only if it goes on losing what is sent after that, and delivers nothing.
    """
    if not transport.multipath.retires_evs:
        return False
    _skip(transport, qp, place, True, now_ps)  # which gives the plane its table
    ev = evs.record(transport, qp, place & evs.PLANE_MASK, place >> evs.PLANE_BITS)
    most_doubts = _MOST_DOUBTS if transport.multipath.trimming else _MOST_DOUBTS_UNTRIMMED
    if ev.doubts == 0 or sent_ps > ev.doubted_ps:
        qp.doubted_evs += ev.doubts == 0
        ev.doubts, ev.doubted_ps = min(ev.doubts, most_doubts) + 1, now_ps
    return ev.doubts <= most_doubts


@inline
def probe_soon(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Undo the back-off of the probes of retired EVs."""
    qp.ev_probe_gap_ps = max(transport.multipath.probe_period_ps, transport.multipath.base_rtt_ps)
    qp.ev_probe_ps = min(qp.ev_probe_ps, max(now_ps + qp.ev_probe_gap_ps, qp.ev_probe_turn_ps))


@kernel
def retire(transport: Transport, qp: QpRow, place: int, now_ps: int) -> None:
    """Stop using an EV that has lost a packet, unless that would leave too few."""
    usable = evs.per_plane(transport, qp) * transport.settings.planes - qp.unusable_evs
    if usable <= transport.multipath.ev_min_active:
        return
    if evs.signal(transport, qp, place, evs.LOSS):
        transport.recovery.evs_retired += 1
        bin_at(transport.links.time_bins, now_ps).evs_retired += 1
        ev = evs.record(transport, qp, place & evs.PLANE_MASK, place >> evs.PLANE_BITS)
        has_relapsed = qp.cack_psn < ev.probation_psn > 0
        ev.relapses = min(ev.relapses + 1, _MOST_RELAPSES) if has_relapsed else 0
        transport.recovery.evs_relapsed += has_relapsed
        if qp.retired_evs == 1:
            qp.ev_probe_ps = NEVER
        probe_soon(transport, qp, now_ps)


@inline
def on_feedback(
    transport: Transport, qp: QpRow, place: int, outcome: int, rtt_ps: int, now_ps: int
) -> None:
    if outcome == LOST:
        retire(transport, qp, place, now_ps)
    elif outcome in (MARKED, TRIMMED):
        _skip(transport, qp, place, outcome == TRIMMED, now_ps)
