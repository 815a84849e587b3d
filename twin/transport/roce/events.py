"""RoCEv2's and InfiniBand's kernels for `twin.transport.hooks`."""

from twin.fabric import links, outbox
from twin.fabric.flow_control import link_frames
from twin.fabric.flow_control.pfc_credits import CREDITS, OFF
from twin.fabric.packet import CNP, LINK_FRAME, TRANSPORT_ACK, Packet, is_data
from twin.jit import NEVER, NONE, apart, clear_record, inline, kernel, prefetch
from twin.transport.cc import dcqcn
from twin.transport.nic import device, opening, pools, writes
from twin.transport.nic.records import NicRow, QpRow
from twin.transport.nic.state import Transport
from twin.transport.roce import ack_timer, feedback, readiness, receiver, sender


@inline
def open_qp(transport: Transport, qp: QpRow) -> None:
    clear_record(transport.roce.connections[qp.index])
    ack_timer.draw_first_wait(transport, qp)


@kernel
def reconnect(transport: Transport, nic: NicRow, now_ps: int) -> None:
    opening.renew_qps(transport, nic)
    for port in range(nic.first_port, nic.first_port + transport.settings.planes):
        clear_record(transport.roce.port_queues[port])


@inline
def post(transport: Transport, qp: QpRow, index: int, now_ps: int) -> None:
    writes.append(transport, qp, index)
    if qp.sending == NONE:
        qp.sending = index
    if not qp.is_ready:
        device.enqueue(transport, transport.nics[qp.nic].ready, qp)
        transport.nics[qp.nic].send_ps = now_ps
    if qp.timeout_ps == NEVER:
        wait_ps = ack_timer.wait_ps(transport.roce, transport.roce.connections[qp.index])
        qp.waiting_since_ps, qp.timeout_ps = now_ps, now_ps + wait_ps
        device.set_deadline(transport, qp, min(qp.timeout_ps, transport.deadlines_ps[qp.index]))


@inline
def _wake_port(transport: Transport, nic: NicRow, port: int, now_ps: int) -> None:
    transport.roce.port_queues[port].wake_ps = nic.send_ps = now_ps


@apart
def receive(transport: Transport, nic: NicRow, packet: Packet, payload: int, now_ps: int) -> None:
    port, number = packet.port - transport.links.first_port, packet.qp - nic.qp_base
    if transport.links.rx_down[port]:
        links.count_loss(transport.links, port, packet, now_ps)
    elif packet.opcode == LINK_FRAME:
        link_frames.hear(transport.links, port, packet)
        _wake_port(transport, nic, port, now_ps)
    elif not 0 <= number < nic.qps or transport.qps[nic.first_qp + number].failure:
        transport.traffic.refused += is_data(packet)
    else:
        qp = transport.qps[nic.first_qp + number]
        device.touch(transport, nic, qp, now_ps)
        if packet.opcode == TRANSPORT_ACK:
            feedback.on_ack(transport, qp, packet, now_ps)
        elif packet.opcode == CNP:
            dcqcn.on_cnp(transport.roce, transport.roce.connections[qp.index], now_ps)
        else:
            transport.roce.connections[qp.index].arrival_plane = port - nic.first_port
            receiver.on_write(transport, qp, packet, payload, now_ps)


@inline
def _remind(transport: Transport, nic: NicRow, now_ps: int) -> None:
    nic.repeat_ps = min(nic.repeat_ps, now_ps + transport.links.flow_control.repeat_ps)


@apart
def _send_frame(transport: Transport, nic: NicRow, port: int, now_ps: int) -> None:
    """Send a NIC's flow-control frame. A NIC takes all that comes, so it only says what it sent."""
    frame = transport.outbox.packets[transport.outbox.count]
    gets_across, is_owed = link_frames.send(transport.links, port, frame, now_ps)
    if gets_across:
        outbox.commit(transport.outbox)
    if is_owed:
        _remind(transport, nic, now_ps)
    pools.check_outbox(transport)


@inline
def _repeat_frames(transport: Transport, nic: NicRow, now_ps: int) -> None:
    nic.repeat_ps, flow_control = NEVER, transport.links.flow_control
    for port in range(nic.first_port, nic.first_port + transport.settings.planes):
        if flow_control.mode != OFF and flow_control.ports[port].owes_frame:
            flow_control.ports[port].owes_frame = 0
            _send_frame(transport, nic, port, now_ps)


@inline
def _vacate(transport: Transport, nic: NicRow, port: int) -> None:
    """Have the QPs that wait for a port choose theirs again."""
    waiting = transport.roce.port_queues[port].qps
    while waiting.count:
        qp = transport.qps[waiting.head]
        device.dequeue(transport, waiting, qp, NONE)
        device.enqueue(transport, nic.ready, qp)


@inline
def _may_move(transport: Transport, port: int) -> bool:
    """Return whether the QPs that wait for a port, which may never open, could take another."""
    waiting = transport.roce.port_queues[port].qps
    if waiting.count == 0 or transport.settings.planes == 1:
        return False
    is_news = transport.qps[waiting.head].denylist_version != transport.denylist_version
    return transport.roce.is_bonded or is_news


@inline
def _on_change(transport: Transport, index: int, now_ps: int) -> None:
    nic = transport.nics[index]
    nic.changed_ps, nic.live_planes = NEVER, transport.carrier[index]
    for port in range(nic.first_port, nic.first_port + transport.settings.planes):
        _wake_port(transport, nic, port, now_ps)
        if _may_move(transport, port):
            _vacate(transport, nic, port)
        if transport.links.flow_control.mode == OFF:
            continue
        if (
            link_frames.on_fault(transport.links, port)
            and transport.links.flow_control.mode == CREDITS
        ):
            _send_frame(transport, nic, port, now_ps)


@inline
def _run_timers(transport: Transport, nic: NicRow, now_ps: int) -> None:
    """Run the QP timers that are due. If a pool runs short, the rest follow once it has grown."""
    timer_ps = NEVER
    for index in range(nic.first_qp, nic.first_qp + nic.qps):
        if transport.deadlines_ps[index] <= now_ps:
            if transport.pools.short:
                return
            qp = transport.qps[index]
            if 0 < transport.roce.connections[index].nak_ps <= now_ps:
                receiver.report_gap(transport, qp, now_ps)
            feedback.check_timeout(transport, qp, now_ps)
            readiness.set_timers(transport, qp)
        timer_ps = min(timer_ps, transport.deadlines_ps[index])
    nic.timer_ps = timer_ps


@inline
def next_timer_ps(nic: NicRow) -> int:
    return min(nic.changed_ps, nic.repeat_ps, nic.timer_ps)


@apart
def on_timer(transport: Transport, index: int, now_ps: int) -> None:
    nic = transport.nics[index]
    if nic.changed_ps <= now_ps:
        _on_change(transport, index, now_ps)
    elif nic.repeat_ps <= now_ps:
        _repeat_frames(transport, nic, now_ps)
    else:
        _run_timers(transport, nic, now_ps)


@inline
def _is_open(transport: Transport, nic: NicRow, port: int, now_ps: int) -> bool:
    if not nic.live_planes >> (port - nic.first_port) & 1:
        return False
    return transport.links.flow_control.mode == OFF or link_frames.may_send(
        transport.links, port, sender.longest_frame_bytes(transport), now_ps
    )


@apart
def _serve_port(transport: Transport, nic: NicRow, port: int, now_ps: int) -> None:
    """Send one packet, for the first QP in a port's queue whose rate allows it."""
    queue = transport.roce.port_queues[port]
    ahead, index, queue.wake_ps = NONE, queue.qps.head, NEVER
    for _ in range(queue.qps.count if _is_open(transport, nic, port, now_ps) else 0):
        qp, flow = transport.qps[index], transport.roce.connections[index]
        if flow.owed_bytes:
            dcqcn.pay_off(transport.roce.dcqcn, flow, now_ps)
        if not readiness.may_send(transport, qp):
            device.dequeue(transport, queue.qps, qp, ahead)
        elif flow.paced_ps > now_ps:
            ahead, queue.wake_ps = index, min(queue.wake_ps, flow.paced_ps)
        else:
            device.dequeue(transport, queue.qps, qp, ahead)
            device.touch(transport, nic, qp, now_ps)
            frame_bytes = sender.send_next(transport, qp, now_ps)
            if transport.links.flow_control.mode != OFF and link_frames.count_sent(
                transport.links, port, frame_bytes
            ):
                _remind(transport, nic, now_ps)
            queue.wake_ps = transport.links.ports[port].busy_until_ps
            readiness.wake(transport, qp, now_ps)
            return
        index = qp.next_ready


@inline
def transmit(transport: Transport, nic: NicRow, now_ps: int) -> None:
    """Serve the first port that is due, then move newly ready QPs to their ports' queues."""
    port_queues, ports = transport.roce.port_queues, transport.links.ports
    first, last = nic.first_port, nic.first_port + transport.settings.planes
    for port in range(first, last):
        if (
            port_queues[port].qps.count
            and max(port_queues[port].wake_ps, ports[port].busy_until_ps) <= now_ps
        ):
            _serve_port(transport, nic, port, now_ps)
            break
    while nic.ready.count:
        qp = transport.qps[nic.ready.head]
        device.dequeue(transport, nic.ready, qp, NONE)
        readiness.join(transport, qp, now_ps)
    nic.send_ps = NEVER
    for port in range(first, last):
        if port_queues[port].qps.count:
            nic.send_ps = min(
                nic.send_ps, max(port_queues[port].wake_ps, ports[port].busy_until_ps)
            )


@inline
def prefetch_for_sending(transport: Transport, index: int) -> None:
    prefetch(transport.roce.connections[index])


prefetch_for_receiving = prefetch_for_sending


@inline
def prefetch_for_feedback(transport: Transport, qp: QpRow, packet: Packet) -> None:
    prefetch(pools.sent_record(transport, qp, packet.psn))
