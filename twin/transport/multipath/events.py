"""MRC's and UET's kernels for `twin.transport.hooks`."""

from twin.fabric import links
from twin.fabric.packet import (
    ACK_REQUEST,
    ENDPOINT_REQUEST,
    ENDPOINT_RESPONSE,
    NACK,
    PROBE,
    SACK,
    TRANSPORT_ACK,
    WRITE_ONLY_IMM,
    Packet,
    is_data,
)
from twin.fabric.routing import srv6
from twin.jit import NEVER, NONE, apart, inline, kernel, prefetch
from twin.jit.intrinsics import prefetch_row
from twin.transport.cc import congestion
from twin.transport.clustermapper import agent
from twin.transport.ev import evs
from twin.transport.mrc import port_status, probes
from twin.transport.multipath import (
    control,
    feedback,
    losses,
    opening,
    readiness,
    receiver,
    sacks,
    sender,
    wire,
)
from twin.transport.nic import device, pools
from twin.transport.nic.records import INVALID_REQUEST, NicRow, QpRow
from twin.transport.nic.state import Transport

open_qp, reconnect, post = opening.open_qp, opening.reconnect, sender.post


@apart
def _on_rare_packet(transport: Transport, qp: QpRow, packet: Packet, now_ps: int) -> None:
    is_status = packet.endpoint_op == wire.PORT_STATUS_UPDATE
    if packet.opcode == NACK:
        feedback.on_nack(transport, qp, packet, now_ps)
    elif packet.opcode == PROBE and packet.flags & ACK_REQUEST:
        receiver.repeat_answers(transport, qp, packet, NONE, now_ps)
    elif packet.opcode == PROBE:
        probes.answer(transport, qp, packet, now_ps)
    elif packet.opcode == ENDPOINT_REQUEST:
        control.answer_request(transport, qp, packet, now_ps)
        if is_status:
            port_status.on_update(transport, qp, packet, now_ps)
    elif packet.opcode == ENDPOINT_RESPONSE and is_status:
        port_status.on_answer(transport, qp, packet)
    elif packet.opcode == ENDPOINT_RESPONSE:
        control.learn_reverse(transport, qp, packet.ev)
    elif congestion.is_own(transport, packet):
        if congestion.on_own_packet(transport, qp, packet, now_ps):
            readiness.reconsider(transport, qp, now_ps)
    else:
        device.fail(transport, qp, INVALID_REQUEST, now_ps)
        sacks.send_transport_ack(transport, qp, packet, now_ps)


@kernel
def _turn_away(transport: Transport, qp: QpRow, packet: Packet, now_ps: int) -> None:
    """Refuse a packet for a QP in ERROR, and repeat the QP's NAK if it sent one."""
    transport.traffic.refused += is_data(packet)
    if qp.failure >= INVALID_REQUEST and (is_data(packet) or packet.opcode == PROBE):
        sacks.send_transport_ack(transport, qp, packet, now_ps)


@inline
def _turned(transport: Transport, packet: Packet, ev: int) -> int:
    plane, path = ev & evs.PLANE_MASK, ev >> evs.PLACE_BITS
    far = srv6.arrival_plane(transport.paths, packet.source, packet.destination, plane, path)
    return ev & ~evs.PLANE_MASK | far


@apart
def _turn_evs(transport: Transport, packet: Packet) -> None:
    """Rewrite a packet's EVs to this NIC's plane, where a path's ends are on different ports."""
    packet.ev = _turned(transport, packet, packet.ev)
    if packet.opcode in (SACK, NACK):
        packet.echoed_ev = _turned(transport, packet, packet.echoed_ev)


@inline
def receive(transport: Transport, nic: NicRow, packet: Packet, payload: int, now_ps: int) -> None:
    port = packet.port - transport.links.first_port
    is_loop = packet.source == nic.number
    number = packet.qp - nic.qp_base
    has_no_qp = not (is_loop or 0 <= number < nic.qps)
    takes_any_port = control.is_unplaned(transport)
    if transport.paths.walks.may_cross:
        _turn_evs(transport, packet)
    is_misrouted = packet.ev & evs.PLANE_MASK != port - nic.first_port and not takes_any_port
    if is_misrouted or transport.links.rx_down[port] or (has_no_qp and nic.reconnections == 0):
        links.count_loss(transport.links, port, packet, now_ps)
        return
    if is_loop:
        agent.on_return(transport, port, packet)
        return
    if has_no_qp:  # it has been closed, which is no fault of the link's
        transport.traffic.refused += is_data(packet)
        return
    qp = transport.qps[nic.first_qp + number]
    device.touch(transport, nic, qp, now_ps)
    if qp.failure:
        _turn_away(transport, qp, packet, now_ps)
        return
    if packet.opcode <= WRITE_ONLY_IMM:
        receiver.on_write(transport, qp, packet, payload, now_ps)
    elif packet.opcode == SACK:
        feedback.on_sack(transport, qp, packet, now_ps)
    elif packet.opcode == TRANSPORT_ACK:
        feedback.on_transport_ack(transport, qp, packet, now_ps)
    else:
        _on_rare_packet(transport, qp, packet, now_ps)
    if qp.status_unanswered:
        port_status.repeat_update(transport, qp, packet, now_ps)


@kernel
def _on_deadline(transport: Transport, qp: QpRow, now_ps: int) -> None:
    if qp.held_ps <= now_ps:
        qp.held_ps = 0
    if qp.timeout_ps <= now_ps:
        losses.check_timeout(transport, qp, now_ps)
    if qp.failure:
        return
    if qp.tail_probe_ps <= now_ps:
        probes.probe_tail(transport, qp, now_ps)
    if qp.retired_evs and qp.ev_probe_ps <= now_ps:
        probes.probe_retired(transport, qp, now_ps)
    readiness.reconsider(transport, qp, now_ps)


@inline
def _run_timers(transport: Transport, nic: NicRow, now_ps: int) -> None:
    """Run the QP timers that are due. If a pool runs short, the rest follow once it has grown."""
    timer_ps = NEVER
    for index in range(nic.first_qp, nic.first_qp + nic.qps):
        if transport.deadlines_ps[index] <= now_ps:
            if transport.pools.short:
                return
            _on_deadline(transport, transport.qps[index], now_ps)
        timer_ps = min(timer_ps, transport.deadlines_ps[index])
    nic.timer_ps = timer_ps


@inline
def next_timer_ps(nic: NicRow) -> int:
    return min(nic.changed_ps, nic.announce_ps, nic.map_ps, nic.grant_ps, nic.timer_ps)


@apart
def on_timer(transport: Transport, index: int, now_ps: int) -> None:
    nic = transport.nics[index]
    if nic.changed_ps <= now_ps:
        port_status.on_change(transport, index, now_ps)
    elif nic.announce_ps <= now_ps:
        port_status.announce(transport, nic, now_ps)
    elif nic.map_ps <= now_ps:
        agent.send_probes(transport, index, now_ps)
    elif nic.grant_ps <= now_ps:
        congestion.on_timer(transport, index, now_ps)
    else:
        _run_timers(transport, nic, now_ps)


@inline
def _free_planes(transport: Transport, nic: NicRow, now_ps: int) -> tuple[int, int]:
    """Return a mask of the live ports that are free now, and when the next busy one will be."""
    free, next_free_ps = 0, NEVER
    for plane in range(transport.settings.planes):
        busy_until_ps = transport.links.ports[nic.first_port + plane].busy_until_ps
        is_free = busy_until_ps <= now_ps
        free |= is_free << plane
        next_free_ps = min(next_free_ps, NEVER if is_free else busy_until_ps)
    return free & nic.live_planes, next_free_ps


@inline
def transmit(transport: Transport, nic: NicRow, now_ps: int) -> None:
    """Send one packet, for the first ready QP that can use a free port."""
    free, nic.send_ps = _free_planes(transport, nic, now_ps)
    ahead, index = NONE, nic.ready.head
    for _ in range(nic.ready.count if free else 0):
        qp = transport.qps[index]
        planes = sender.planes_for_next(transport, qp) if readiness.may_send(transport, qp) else 0
        if planes & free:
            device.dequeue(transport, nic.ready, qp, ahead)
            device.prefetch_ready(transport, nic)
            device.touch(transport, nic, qp, now_ps)
            if sender.send_next(transport, qp, planes & free, now_ps):
                device.enqueue(transport, nic.ready, qp)
            used_ps = transport.links.ports[nic.first_port + qp.last_plane].busy_until_ps
            nic.send_ps = min(nic.send_ps, used_ps) if free == 1 << qp.last_plane else now_ps
            break
        if planes:
            ahead = index
        else:
            device.dequeue(transport, nic.ready, qp, ahead)
            readiness.set_timers(transport, qp, now_ps)
        index = qp.next_ready
    if nic.ready.count == 0:
        nic.send_ps = NEVER


@inline
def prefetch_for_sending(transport: Transport, index: int) -> None:
    prefetch(transport.cursors[index * transport.settings.planes])
    prefetch_row(transport.ev_tables, index * transport.settings.planes)


@inline
def prefetch_for_receiving(transport: Transport, index: int) -> None:
    reverse_paths = transport.multipath.reverse_evs * transport.settings.planes
    prefetch_row(transport.reverse_paths, index * reverse_paths)
    prefetch_row(transport.ev_tables, index * transport.settings.planes)


@inline
def prefetch_for_feedback(transport: Transport, qp: QpRow, packet: Packet) -> None:
    trigger_psn = packet.psn + packet.ack_psn_offset
    prefetch(pools.sent_record(transport, qp, trigger_psn))
    prefetch(pools.sent_record(transport, qp, trigger_psn - 4))
    is_marked = packet.opcode == SACK and packet.m != wire.PATH_GOOD
    if is_marked and qp.ev_tables and evs.is_own(transport, qp, packet.echoed_ev):
        evs.prefetch_record(transport, qp, evs.place_of(packet.echoed_ev))
