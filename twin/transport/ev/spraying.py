"""Packet spraying: planes take turns, and each has its EVs in a shuffled order."""

from twin.jit import inline, lowest_bit
from twin.jit.random import Shuffle, coming_shuffled, next_shuffled
from twin.transport.ev import evs
from twin.transport.nic.records import QpRow
from twin.transport.nic.state import Transport


@inline
def usable_planes(transport: Transport, qp: QpRow) -> int:
    """Return the planes with carrier at both ends and a good EV, or else one that is not denied."""
    live = transport.nics[qp.nic].live_planes & qp.peer_planes
    return live & qp.good_planes or live & qp.open_planes


@inline
def next_plane(qp: QpRow, planes: int) -> int:
    """Move a QP round-robin to the next plane in the mask `planes`, and return it."""
    later = planes & (-2 << qp.last_plane)
    qp.last_plane = lowest_bit(later or planes)
    return qp.last_plane


@inline
def _cursor(transport: Transport, qp: QpRow, plane: int) -> Shuffle:
    return transport.cursors[qp.index * transport.settings.planes + plane]


@inline
def coming_slot(transport: Transport, qp: QpRow, plane: int) -> int:
    return coming_shuffled(_cursor(transport, qp, plane), transport.multipath.active_evs)


@inline
def next_slot(transport: Transport, qp: QpRow, plane: int) -> int:
    cursor = _cursor(transport, qp, plane)
    counter = ~(qp.next_psn << evs.PLANE_BITS | plane)
    return next_shuffled(cursor, transport.multipath.active_evs, qp.ev_key, counter)
