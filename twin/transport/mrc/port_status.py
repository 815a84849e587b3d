"""MRC's port-status updates: a NIC sees only its own ports' carrier, and tells its peers.

The protocol does not send an update again. A lost "up" would cost the peer a plane for good, so an
unanswered one is repeated, as firmware would, when the peer is next heard from.
"""

from twin.fabric.packet import Packet
from twin.fabric.routing import srv6
from twin.jit import NEVER, NONE, inline, kernel
from twin.transport.ev import ev_table, evs, spraying
from twin.transport.mrc import probes, remap
from twin.transport.multipath import control, readiness, wire
from twin.transport.nic import headers
from twin.transport.nic.records import NicRow, QpRow
from twin.transport.nic.state import Transport

_ID_BITS = 16


@inline
def _adapt(transport: Transport, qp: QpRow, now_ps: int) -> None:
    ev_table.probe_soon(transport, qp, now_ps)
    probes.probe_tail_soon(transport, qp, now_ps)
    readiness.reconsider(transport, qp, now_ps)


@kernel
def on_change(transport: Transport, index: int, now_ps: int) -> None:
    """Handle a change of the NIC's carrier or of the denylist.

    QPs are made for the ports that are up at the job's launch. With none there is nothing to remap.
    """
    nic, must_remap = transport.nics[index], False
    nic.changed_ps = NEVER
    if nic.live_planes != transport.carrier[index]:
        nic.live_planes = transport.carrier[index]
        must_remap = nic.live_planes != 0 and now_ps > nic.connected_ps
        nic.announce_ps = min(nic.announce_ps, now_ps + transport.multipath.port_status_delay_ps)
    for number in range(nic.first_qp, nic.first_qp + nic.qps):
        qp = transport.qps[number]
        if must_remap:
            remap.enqueue(transport, qp, now_ps)
            readiness.set_timers(transport, qp, now_ps)
        if qp.has_posted:
            evs.start_using(transport, qp)
            _adapt(transport, qp, now_ps)


@kernel
def _send_update(transport: Transport, qp: QpRow, ev: int, now_ps: int) -> None:
    nic = transport.nics[qp.nic]
    packet = control.new_request(transport, qp, wire.PORT_STATUS_UPDATE)
    packet.port_mask, packet.psn = nic.live_planes, headers.wrap(nic.status_id, _ID_BITS)
    packet.stall_ticks, qp.announced_ps = remap.ticks_left(qp, now_ps), now_ps
    transport.recovery.port_status_updates += 1
    control.send(transport, qp, packet, ev, now_ps)


@kernel
def announce(transport: Transport, nic: NicRow, now_ps: int) -> None:
    nic.announce_ps = NEVER
    nic.status_id += 1
    for number in range(nic.first_qp, nic.first_qp + nic.qps):
        qp = transport.qps[number]
        qp.status_unanswered = 1
        evs.start_using(transport, qp)
        planes = spraying.usable_planes(transport, qp) or nic.live_planes & qp.open_planes
        if planes and not qp.failure:
            place = ev_table.next_ev(transport, qp, spraying.next_plane(qp, planes), NONE, now_ps)
            _send_update(transport, qp, evs.value_of(qp, place), now_ps)


@kernel
def repeat_update(transport: Transport, qp: QpRow, heard: Packet, now_ps: int) -> None:
    nic = transport.nics[qp.nic]
    if now_ps - qp.announced_ps > 2 * transport.multipath.base_rtt_ps and nic.announce_ps == NEVER:
        _send_update(transport, qp, heard.ev, now_ps)


@kernel
def on_update(transport: Transport, qp: QpRow, update: Packet, now_ps: int) -> None:
    status_id = headers.unwrap(update.psn, qp.peer_status_id, _ID_BITS)
    if status_id > qp.peer_status_id:
        remap.follow_peer(transport, qp, update.stall_ticks, now_ps)
    if status_id >= qp.peer_status_id:
        qp.peer_status_id = status_id
        source = transport.nics[qp.nic].number
        qp.peer_planes = srv6.planes_reaching(transport.paths, source, qp.peer, update.port_mask)
        _adapt(transport, qp, now_ps)


@inline
def on_answer(transport: Transport, qp: QpRow, answer: Packet) -> None:
    if answer.psn == headers.wrap(transport.nics[qp.nic].status_id, _ID_BITS):
        qp.status_unanswered = 0
