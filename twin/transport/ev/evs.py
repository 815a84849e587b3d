"""A QP's entropy values: which path each names, and the states that they move through.

In each plane a QP has a row of active EVs and, where the fabric has paths to spare, of backups
after them. An EV's place is `position << PLANE_BITS | plane`. Its path follows from the place and
the QP's key, so a QP whose EVs are all GOOD stores nothing about them.

When an active EV is unusable, a backup of the same plane takes its turns; with none left, the set
shrinks. A plane whose EVs are all retired falls back on them, for want of anything better.
"""

import numpy as np

from twin.fabric.packet import PLACE_BITS as PLACE_BITS
from twin.fabric.packet import PLANE_BITS as PLANE_BITS
from twin.fabric.packet import PLANE_MASK as PLANE_MASK
from twin.fabric.routing import srv6
from twin.fabric.routing.ecmp import SRV6, planes_to
from twin.jit import NONE, apart, clear_record, inline, kernel, random, remainder
from twin.jit.intrinsics import prefetch_row
from twin.jit.slots import give
from twin.transport.nic import pools
from twin.transport.nic.records import EvRow, QpRow
from twin.transport.nic.state import Transport

GOOD, SKIP, ASSUMED_BAD, ABANDONED, DENIED = range(5)
"""ABANDONED is ASSUMED_BAD after too many failed probes: it is probed no more."""
CONGESTION, TURN_MISSED, LOSS, PROBES_CLEAN, PROBES_MARKED, PROBES_FAILED, DENY, ALLOW = range(8)
ALL_GOOD = 0
"""The table of every plane that has not borrowed one. Nothing changes it."""

# fmt: off
_BAD, _GONE = ASSUMED_BAD, ABANDONED
_NEXT_STATE = np.array([
    # GOOD    SKIP    ASSUMED_BAD  ABANDONED  DENIED
    [SKIP,    SKIP,   _BAD,        _GONE,     DENIED],  # CONGESTION: m = 1, or NACK TRIMMED
    [GOOD,    GOOD,   _BAD,        _GONE,     DENIED],  # TURN_MISSED
    [_BAD,    _BAD,   _BAD,        _GONE,     DENIED],  # LOSS: m = 2, an inferred loss, a timeout
    [GOOD,    SKIP,   GOOD,        _GONE,     DENIED],  # PROBES_CLEAN: enough answered, m = 0
    [GOOD,    SKIP,   SKIP,        _GONE,     DENIED],  # PROBES_MARKED: enough answered, m = 1
    [GOOD,    SKIP,   _GONE,       _GONE,     DENIED],  # PROBES_FAILED
    [DENIED,  DENIED, DENIED,      DENIED,    DENIED],  # DENY
    [GOOD,    SKIP,   _BAD,        _GONE,     GOOD],    # ALLOW
], np.int64)
# fmt: on


@inline
def per_plane(transport: Transport, qp: QpRow) -> int:
    """Return how many EVs a QP has in each plane, backups included."""
    active = transport.multipath.active_evs
    return active + max(0, min(transport.multipath.backup_evs, qp.paths - active))


@inline
def path_of(qp: QpRow, place: int) -> int:
    """Return an EV's path. Positions step by a coprime stride, to use all before any repeats."""
    start = random.draw(qp.ev_key, place & PLANE_MASK) & 0xFFFFFF
    return remainder(start + (place >> PLANE_BITS) * qp.ev_stride, qp.paths)


@inline
def value_of(qp: QpRow, place: int) -> int:
    return path_of(qp, place) << PLACE_BITS | place


@inline
def place_of(value: int) -> int:
    return value & ((1 << PLACE_BITS) - 1)


@inline
def is_own(transport: Transport, qp: QpRow, value: int) -> bool:
    """Return whether an EV that a peer echoed can be one of this QP's."""
    in_row = place_of(value) >> PLANE_BITS < per_plane(transport, qp)
    has_path = 0 <= value >> PLACE_BITS < qp.paths
    return in_row and has_path and value & PLANE_MASK < transport.settings.planes


@inline
def _table_at(transport: Transport, qp: QpRow, plane: int) -> int:
    return qp.index * transport.settings.planes + plane


@inline
def _row_of(transport: Transport, qp: QpRow, plane: int, position: int) -> int:
    table = transport.ev_tables[_table_at(transport, qp, plane)]
    return table * transport.pools.evs_per_table + position


@inline
def record(transport: Transport, qp: QpRow, plane: int, position: int) -> EvRow:
    """Return an EV's row. Until `signal` has changed one of its plane's, all QPs share it."""
    return transport.evs[_row_of(transport, qp, plane, position)]


@inline
def prefetch_record(transport: Transport, qp: QpRow, place: int) -> None:
    row = _row_of(transport, qp, place & PLANE_MASK, place >> PLANE_BITS)
    prefetch_row(transport.evs, row)
    prefetch_row(transport.evs, row + 1)


@inline
def _mark_bit(transport: Transport, qp: QpRow, plane: int, position: int) -> int:
    multipath = transport.multipath
    return 64 * qp.index * multipath.ev_mark_words + position * transport.settings.planes + plane


@inline
def is_good(transport: Transport, qp: QpRow, plane: int, position: int) -> bool:
    """Return whether an active EV is GOOD, from a bitmap that spares a look at the table."""
    bit = _mark_bit(transport, qp, plane, position)
    return qp.ev_tables == 0 or transport.ev_marks[bit >> 6] >> (bit & 63) & 1 == 0


@inline
def state_of(transport: Transport, qp: QpRow, place: int) -> int:
    if qp.ev_tables == 0:
        return GOOD
    return record(transport, qp, place & PLANE_MASK, place >> PLANE_BITS).state


@kernel
def trust(transport: Transport, qp: QpRow, place: int) -> None:
    """Forget an EV's losses amid congestion."""
    ev = record(transport, qp, place & PLANE_MASK, place >> PLANE_BITS)
    qp.doubted_evs -= ev.doubts > 0
    ev.doubts = 0


@inline
def _borrow_table(transport: Transport, qp: QpRow, plane: int) -> None:
    transport.ev_tables[_table_at(transport, qp, plane)] = pools.take_ev_table(transport)
    qp.ev_tables += 1
    for position in range(per_plane(transport, qp)):
        ev = record(transport, qp, plane, position)
        clear_record(ev)
        ev.backup = position


@kernel
def _return_tables(transport: Transport, qp: QpRow) -> None:
    for plane in range(transport.settings.planes):
        at = _table_at(transport, qp, plane)
        if transport.ev_tables[at] != ALL_GOOD:
            give(transport.pools.ev_tables, transport.ev_tables[at])
            transport.ev_tables[at] = ALL_GOOD
    qp.ev_tables = 0


@inline
def return_tables_if_all_good(transport: Transport, qp: QpRow) -> None:
    if (
        qp.ev_tables
        and qp.unusable_evs + qp.skipped_evs + qp.doubted_evs == 0
        and qp.next_psn >= qp.probation_psn
    ):
        _return_tables(transport, qp)


@kernel
def _assign_backups(transport: Transport, qp: QpRow, plane: int) -> None:
    """Give a plane's unusable active EVs a backup each, and update the QP's masks of planes."""
    count, best = per_plane(transport, qp), DENIED
    for position in range(count):
        best = min(best, record(transport, qp, plane, position).state)
    qp.good_planes = qp.good_planes & ~(1 << plane) | (best <= SKIP) << plane
    qp.open_planes = qp.open_planes & ~(1 << plane) | (best < DENIED) << plane
    worst_usable = min(max(best, SKIP), ABANDONED)
    backup = transport.multipath.active_evs
    for position in range(transport.multipath.active_evs):
        ev = record(transport, qp, plane, position)
        if ev.state <= worst_usable:
            ev.backup = position
            continue
        while backup < count and record(transport, qp, plane, backup).state > worst_usable:
            backup += 1
        transport.recovery.evs_replaced += backup < count and ev.backup == position
        ev.backup = backup if backup < count else NONE
        backup += 1


@inline
def _count(transport: Transport, qp: QpRow, state: int, change: int) -> None:
    transport.ev_counts[state] += change
    qp.skipped_evs += change * (state == SKIP)
    qp.retired_evs += change * (state == ASSUMED_BAD)
    qp.unusable_evs += change * (state > SKIP)


@kernel
def signal(transport: Transport, qp: QpRow, place: int, event: int) -> bool:
    """Apply an event to an EV by `_NEXT_STATE`, and return whether its state changed."""
    before = state_of(transport, qp, place)
    after = _NEXT_STATE[event, before]
    if after == before:
        return False
    if transport.ev_tables[_table_at(transport, qp, place & PLANE_MASK)] == ALL_GOOD:
        _borrow_table(transport, qp, place & PLANE_MASK)
    ev = record(transport, qp, place & PLANE_MASK, place >> PLANE_BITS)
    qp.recovering_evs -= ev.answered_probes > 0
    ev.state = after
    ev.answered_probes = ev.failed_probes = ev.awaits_answer = 0
    if min(before, after) == GOOD and place >> PLANE_BITS < transport.multipath.active_evs:
        bit = _mark_bit(transport, qp, place & PLANE_MASK, place >> PLANE_BITS)
        transport.ev_marks[bit >> 6] ^= 1 << (bit & 63)
    _count(transport, qp, before, -1)
    _count(transport, qp, after, 1)
    if max(before, after) > SKIP:
        _assign_backups(transport, qp, place & PLANE_MASK)
    return True


@inline
def is_denied(transport: Transport, qp: QpRow, plane: int, path: int) -> bool:
    """Return whether the denylist bars a path.

    Without SRv6 an EV fixes only its plane, and routing avoids what is denied further on.
    """
    paths, source = transport.paths, transport.nics[qp.nic].number
    if transport.routes.mode == SRV6:
        return srv6.is_denied(paths, source, qp.peer, plane, path)
    planes = transport.settings.planes
    if paths.denied[source * planes + plane]:
        return True
    return not paths.walks.may_cross and paths.denied[qp.peer * planes + plane] != 0


@apart
def read_denylist(transport: Transport, qp: QpRow) -> None:
    """Deny or allow each of a QP's EVs, or else take its planes from routing."""
    qp.denylist_version = transport.denylist_version
    if transport.multipath.follows_routes:
        qp.good_planes = planes_to(transport.routes, transport.nics[qp.nic].number, qp.peer)
        return
    for position in range(per_plane(transport, qp)):
        for plane in range(transport.settings.planes):
            place = position << PLANE_BITS | plane
            denied = is_denied(transport, qp, plane, path_of(qp, place))
            signal(transport, qp, place, DENY if denied else ALLOW)


@inline
def start_using(transport: Transport, qp: QpRow) -> None:
    """Make sure that a QP which is about to send has its EVs, with the denylist applied."""
    if not qp.has_posted:
        qp.has_posted = 1
        transport.ev_counts[GOOD] += per_plane(transport, qp) * transport.settings.planes
    if qp.denylist_version != transport.denylist_version:
        read_denylist(transport, qp)


@inline
def stop_using(transport: Transport, qp: QpRow) -> None:
    """Take a closing QP's EVs out of the counts, and return its tables to the pool."""
    planes = transport.settings.planes
    transport.ev_counts[GOOD] -= qp.has_posted * per_plane(transport, qp) * planes
    if qp.ev_tables != 0:
        for position in range(per_plane(transport, qp)):
            for plane in range(planes):
                transport.ev_counts[record(transport, qp, plane, position).state] -= 1
                transport.ev_counts[GOOD] += 1
        _return_tables(transport, qp)
