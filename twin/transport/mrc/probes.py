"""Reliability probes: they bring retired EVs back, and ask after the tail of a quiet QP."""

from twin.fabric.packet import ACK_REQUEST, NO_TRIM, PROBE, PROBE_BYTES, TRIMMABLE, Packet
from twin.fabric.routing import srv6
from twin.fabric.routing.ecmp import SRV6
from twin.fabric.time_bins import bin_at
from twin.jit import NEVER, NONE, apart, inline, kernel
from twin.scenario.frames import GAP_BYTES, SACK_FRAME_BYTES
from twin.transport.ev import ev_table, evs, spraying
from twin.transport.multipath import control, readiness, sacks, wire
from twin.transport.nic import device
from twin.transport.nic.records import QpRow
from twin.transport.nic.state import Transport

_TAIL_PROBE_IDS = 0x7FFF
_PROBATION_PASSES = 16
_MOST_ANSWERS = 127
_FIRST_PROBE, _LATER_PROBE = 1, 2
"""An EV's `awaits_answer` says whether one probe has gone unanswered, or more than one."""
_MOST_PROBING_SHARE = 0.5
"""EV probes with their answers take at most this share of a NIC's rate, and the answers that a port
gives at most this share of the port's. Both go ahead of data."""


@kernel
def _send(transport: Transport, qp: QpRow, place: int, probe_id: int, now_ps: int) -> None:
    dscp = TRIMMABLE if transport.multipath.trimming else NO_TRIM
    packet = device.new_packet(transport, qp, PROBE, dscp, PROBE_BYTES)
    packet.probe_id = probe_id
    packet.flags = 0 if probe_id == wire.RETIRED_EV_PROBE_ID else ACK_REQUEST
    control.send(transport, qp, packet, evs.value_of(qp, place), now_ps)


@kernel
def probe_tail(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Send a tail probe, and lengthen the gap to the next by a quarter.

    The answer shows what is missing, and repeats the transport ACK in case that was lost. A QP
    whose peer has reported no port that it can use probes too, since that may no longer be so.
    """
    planes = spraying.usable_planes(transport, qp)
    planes = planes or transport.nics[qp.nic].live_planes & qp.open_planes
    qp.tail_probe_gap_ps += max(qp.tail_probe_gap_ps // 4, device.TICK_PS)
    qp.tail_probe_ps = now_ps + qp.tail_probe_gap_ps
    is_waiting = readiness.awaits_answer(transport, qp) or readiness.is_cut_off(transport, qp)
    if planes == 0 or not is_waiting:
        qp.tail_probe_ps = NEVER
        return
    transport.recovery.tail_probes += 1
    qp.tail_probe_id = qp.tail_probe_id % _TAIL_PROBE_IDS + 1
    qp.tail_probed_ps = now_ps
    place = ev_table.next_ev(transport, qp, spraying.next_plane(qp, planes), NONE, now_ps)
    _send(transport, qp, place, qp.tail_probe_id, now_ps)


@inline
def probe_tail_soon(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Undo the tail probes' back-off, or restart them after a time with no plane to probe on."""
    qp.tail_probe_gap_ps = transport.multipath.tail_probe_after_ps
    qp.tail_probe_ps = min(qp.tail_probe_ps, now_ps + qp.tail_probe_gap_ps)


@inline
def _route_key(transport: Transport, qp: QpRow, place: int) -> int:
    source, plane = transport.nics[qp.nic].number, place & evs.PLANE_MASK
    return srv6.route_key(transport.paths, source, qp.peer, plane, evs.path_of(qp, place))


@apart
def _retire_path(transport: Transport, qp: QpRow, dead: int, now_ps: int) -> None:
    """Retire the other EVs that name the same path.

    In a graph half of a plane's EVs can, and one switch can serve several planes. If each EV had to
    lose a packet of its own, a resend could meet the same fault at timeout after timeout.
    """
    key = _route_key(transport, qp, dead)
    for position in range(evs.per_plane(transport, qp)):
        place = position << evs.PLANE_BITS | dead & evs.PLANE_MASK
        is_in_use = evs.state_of(transport, qp, place) <= evs.SKIP
        if is_in_use and _route_key(transport, qp, place) == key:
            ev_table.retire(transport, qp, place, now_ps)


@inline
def _probe_ev(transport: Transport, qp: QpRow, plane: int, position: int, now_ps: int) -> None:
    ev, place = evs.record(transport, qp, plane, position), position << evs.PLANE_BITS | plane
    knows_graph = transport.paths.names_ports and transport.routes.mode == SRV6
    if knows_graph and ev.awaits_answer == _FIRST_PROBE:
        _retire_path(transport, qp, place, now_ps)
    if ev.awaits_answer:
        qp.recovering_evs -= ev.answered_probes > 0
        ev.answered_probes = 0
        limit = transport.multipath.retire_after_failed_probes
        ev.failed_probes += limit > 0
        if 0 < limit <= ev.failed_probes:
            transport.recovery.evs_retired_for_good += 1
            evs.signal(transport, qp, place, evs.PROBES_FAILED)
            return
    ev.awaits_answer = _LATER_PROBE if ev.awaits_answer else _FIRST_PROBE
    transport.recovery.ev_probes += 1
    _send(transport, qp, place, wire.RETIRED_EV_PROBE_ID, now_ps)


@kernel
def probe_retired(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Probe every retired EV, and back off: without limit while the QP gets nothing through.

    The next round waits until this one has left and could have been answered. Otherwise a short
    period would count healthy paths as failed. It also waits its turn among the NIC's QPs, whose
    probes could together fill the ports, and keep data from ever leaving.
    """
    nic, left_ps, before = transport.nics[qp.nic], now_ps, transport.recovery.ev_probes
    live = nic.live_planes & qp.peer_planes
    for position in range(evs.per_plane(transport, qp)):
        for plane in range(transport.settings.planes):
            is_retired = evs.record(transport, qp, plane, position).state == evs.ASSUMED_BAD
            if live >> plane & 1:
                if is_retired:
                    _probe_ev(transport, qp, plane, position, now_ps)
                    port = transport.links.ports[nic.first_port + plane]
                    left_ps = max(left_ps, port.busy_until_ps)
            elif is_retired:
                ev = evs.record(transport, qp, plane, position)
                qp.recovering_evs -= ev.answered_probes > 0
                ev.answered_probes = ev.awaits_answer = 0
    wire_bytes = (transport.recovery.ev_probes - before) * (
        PROBE_BYTES + SACK_FRAME_BYTES + 2 * GAP_BYTES
    )
    share_ps = int(wire_bytes / (_MOST_PROBING_SHARE * transport.nscc.bytes_per_ps))
    qp.ev_probe_turn_ps = nic.probed_ps = max(nic.probed_ps, now_ps) + share_ps
    answered_ps = left_ps + transport.multipath.base_rtt_ps
    qp.ev_probe_ps = max(now_ps + qp.ev_probe_gap_ps, answered_ps, qp.ev_probe_turn_ps)
    qp.ev_probe_gap_ps += qp.ev_probe_gap_ps // 4
    if qp.retries == 0:
        silent_ps = now_ps - qp.waiting_since_ps if qp.timeout_ps != NEVER else 0
        longest_ps = max(transport.multipath.probe_period_max_ps, silent_ps // 4)
        qp.ev_probe_gap_ps = min(qp.ev_probe_gap_ps, longest_ps)


@kernel
def answer(transport: Transport, qp: QpRow, probe: Packet, now_ps: int) -> None:
    """Answer the probe of a retired EV, unless the port has been answering too many for too long.

    Each peer paces its own probes, but the answers to many peers could still fill a port for good.
    """
    port = transport.nics[qp.nic].first_port + (probe.ev & evs.PLANE_MASK)
    answered_ps = max(transport.probes_answered_ps[port], now_ps)
    if answered_ps - now_ps <= transport.multipath.probe_period_max_ps:
        port_bytes_per_ps = transport.nscc.bytes_per_ps / transport.settings.planes
        share_ps = int((SACK_FRAME_BYTES + GAP_BYTES) / (_MOST_PROBING_SHARE * port_bytes_per_ps))
        transport.probes_answered_ps[port] = answered_ps + share_ps
        sacks.send_sack(transport, qp, probe, NONE, now_ps)


@kernel
def on_answer(transport: Transport, qp: QpRow, place: int, m: int, now_ps: int) -> None:
    """Count a retired EV's answer to a probe. Enough answers in a row bring it back.

    A lossy path passes a few probes sooner or later. So each time that it loses a packet within
    its first passes after coming back, it needs twice as many.
    """
    if m == wire.ALWAYS_SKIP or evs.state_of(transport, qp, place) != evs.ASSUMED_BAD:
        return
    ev = evs.record(transport, qp, place & evs.PLANE_MASK, place >> evs.PLANE_BITS)
    qp.recovering_evs += ev.answered_probes == 0
    ev.answered_probes += 1
    ev.awaits_answer = 0
    ev_table.probe_soon(transport, qp, now_ps)
    multipath = transport.multipath
    if ev.answered_probes >= min(multipath.probe_successes << ev.relapses, _MOST_ANSWERS):
        probation_packets = _PROBATION_PASSES * multipath.active_evs * transport.settings.planes
        qp.probation_psn = ev.probation_psn = qp.next_psn + probation_packets
        transport.recovery.evs_revived += 1
        bin_at(transport.links.time_bins, now_ps).evs_revived += 1
        evs.signal(transport, qp, place, evs.PROBES_MARKED if m else evs.PROBES_CLEAN)
    readiness.reconsider(transport, qp, now_ps)
