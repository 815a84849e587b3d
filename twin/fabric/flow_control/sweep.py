"""The kernel of lossless switches, under PFC or credits.

Flow control couples a switch's ports, so within a window each switch's arrivals and departures are
served in one order of time. A packet that leaves at the instant of an arrival has already left.
"""

from twin.fabric.flow_control import ingress, link_frames, scheduler
from twin.fabric.routing import adaptive
from twin.fabric.switch import arrivals, hops, trimming_queues
from twin.fabric.switch.arrivals import Arrival
from twin.fabric.switch.state import Switches
from twin.jit import I64, NEVER, NONE, Table, apart, inline, kernel, prefetch, unbound_entry
from twin.jit.intrinsics import prefetch_all
from twin.jit.slots import give

_DEEPEST_QUEUE_BYTES = 2**31 - 2**16
_AHEAD = 6


@inline
def _prefetch_packet(switches: Switches, slot: int) -> None:
    prefetch(switches.queued[slot])
    prefetch_all(switches.arrivals.packets[slot])


@inline
def _send_data(switches: Switches, index: int, now_ps: int) -> None:
    slot, flags = trimming_queues.take_data(switches, index)
    _prefetch_packet(switches, switches.links.ports[index].data_head)
    frame_bytes = switches.queued[slot].frame_bytes
    came_by = switches.arrivals.packets[slot].port - switches.links.first_port
    hops.depart(switches, index, slot, frame_bytes, flags, now_ps)
    if link_frames.count_sent(switches.links, index, frame_bytes):
        ingress.remind(switches, index, now_ps)
    ingress.release(switches, came_by, frame_bytes)
    ingress.review(switches, came_by, now_ps)


@apart
def _serve_port(switches: Switches, index: int, now_ps: int) -> None:
    """Send a packet if one can go now, and schedule the port again unless flow control stops it."""
    port = switches.links.ports[index]
    if port.busy_until_ps <= now_ps:
        is_open = port.data_bytes > 0 and link_frames.may_send(
            switches.links, index, switches.queued[port.data_head].frame_bytes, now_ps
        )
        if port.control_bytes and not (is_open and port.control_run >= switches.control_burst):
            port.control_run += is_open
            slot = trimming_queues.take_control(switches, index)
            hops.depart(switches, index, slot, switches.queued[slot].frame_bytes, 0, now_ps)
        elif is_open:
            _send_data(switches, index, now_ps)
        else:
            return
    if trimming_queues.is_waiting(port):
        scheduler.book(switches, index, port.busy_until_ps)


@apart
def _catch_up(switches: Switches, switch: int, now_ps: int) -> None:
    while scheduler.first_ps(switches, switch) <= now_ps:
        due_ps = scheduler.first_ps(switches, switch)
        _serve_port(switches, scheduler.take_first(switches, switch), due_ps)


@kernel
def _on_link_event(switches: Switches, arrival: Arrival) -> None:
    links, index, now_ps = switches.links, arrival.ingress, arrival.time_ps
    if arrival.target == ingress.REMINDER:
        index -= len(switches.switch_of_port)
        links.flow_control.ports[index].owes_frame = 0
        ingress.tell(switches, index, now_ps)
    elif not links.rx_down[index]:
        link_frames.hear(links, index, switches.arrivals.packets[arrival.slot])
        ingress.review(switches, index, now_ps)
        _serve_port(switches, index, now_ps)
    give(switches.arrivals.slots, arrival.slot)


@inline
def _on_data(switches: Switches, arrival: Arrival, index: int) -> None:
    if not ingress.admits(switches, arrival.ingress, arrival.frame_bytes):
        hops.drop(switches, arrival.ingress, arrival.slot)
    elif index == NONE or switches.links.ports[index].data_bytes > _DEEPEST_QUEUE_BYTES:
        ingress.release(switches, arrival.ingress, arrival.frame_bytes)
        hops.drop(switches, arrival.ingress, arrival.slot)
    else:
        prefetch(switches.queued[switches.links.ports[index].data_head])
        trimming_queues.queue_data(switches, index, arrival.slot)
        _serve_port(switches, index, arrival.time_ps)
    ingress.review(switches, arrival.ingress, arrival.time_ps)


@apart
def _on_packet(switches: Switches, arrival: Arrival) -> None:
    index = arrival.target if adaptive.choose_port(switches, arrival) else NONE
    switches.queued[arrival.slot].frame_bytes = arrival.frame_bytes
    if not arrival.is_control:
        _on_data(switches, arrival, index)
    elif index == NONE:
        hops.drop(switches, arrival.ingress, arrival.slot)
    else:
        trimming_queues.queue_control(switches, index, arrival.slot)
        _serve_port(switches, index, arrival.time_ps)


@kernel
def _serve_arrivals(switches: Switches) -> None:
    due, count = switches.arrivals.due, switches.arrivals.due_count
    for place in range(count):
        arrival = due[place]
        _prefetch_packet(switches, due[min(place + _AHEAD, count - 1)].slot)
        _catch_up(switches, arrival.group, arrival.time_ps)
        if arrival.target < 0:
            _on_link_event(switches, arrival)
        elif switches.links.rx_down[arrival.ingress]:
            hops.drop(switches, arrival.ingress, arrival.slot)
        else:
            _on_packet(switches, arrival)


@kernel
def _serve_backlog(switches: Switches, end_ps: int) -> None:
    kept, departure_ps = 0, NEVER
    for place in range(switches.backlog_count):
        switch = switches.backlog[place]
        _catch_up(switches, switch, end_ps - 1)
        departure_ps = min(departure_ps, scheduler.first_ps(switches, switch))
        switches.schedulers[switch].backlogged = switches.schedulers[switch].count > 0
        switches.backlog[kept] = switch
        kept += switches.schedulers[switch].backlogged
    switches.backlog_count, switches.departure_ps = kept, departure_ps


@inline
def _rows_lacking(switches: Switches) -> int:
    """Return the free rows that the next window needs, or 0 if there are enough.

    In a window, a packet can leave and cause two frames. A port has one reminder at most.
    """
    slots, leaving = switches.arrivals.slots, switches.outbox
    rows = 3 * (len(slots.free) - slots.free_count)
    rows += min(rows, len(switches.switch_of_port))
    return rows if min(slots.free_count, len(leaving.packets) - leaving.count) < rows else 0


@unbound_entry
def sweep(switches: Switches, until_ps: int) -> int:
    """Simulate everything before `until_ps`. Return 0, or the free rows needed to go on."""
    while min(switches.arrivals.earliest_ps, switches.departure_ps) < until_ps:
        if _rows_lacking(switches):
            return _rows_lacking(switches)
        start_ps = min(switches.arrivals.earliest_ps, switches.departure_ps)
        end_ps = min(start_ps + switches.window_ps, until_ps)
        arrivals.collect(switches.arrivals, end_ps)
        _serve_arrivals(switches)
        _serve_backlog(switches, end_ps)
        hops.carry_departed(switches)
    return 0


@unbound_entry
def on_fault(switches: Switches, ports: Table[I64], now_ps: int) -> None:
    """Handle the start or end of a fault on the ports' links. Each needs room for two packets."""
    for place in range(len(ports)):
        index = ports[place]
        if link_frames.on_fault(switches.links, index):
            ingress.tell(switches, index, now_ps)
        scheduler.book(switches, index, max(now_ps, switches.links.ports[index].busy_until_ps))
