"""The switch kernel: sweeps windows of time, and keeps no event heap.

A window is no longer than the quickest hop, so nothing sent within it can arrive within it, and
its ports can be served one after another.
"""

from twin.fabric.flow_control.pfc_credits import OFF
from twin.fabric.packet import LINK_FRAME, Packet
from twin.fabric.routing import adaptive
from twin.fabric.routing.ecmp import SRV6
from twin.fabric.switch import arrivals, hops, trimming_queues
from twin.fabric.switch.state import Switches
from twin.jit import I32, NEVER, U8, Table, entry, inline, kernel, prefetch
from twin.jit.intrinsics import choose, prefetch_all

_AHEAD = 12
"""Records are prefetched this far ahead, and twice as far if they point to others."""


@entry
def admit(switches: Switches, packets: Table[Packet], payloads: Table[U8], rows: Table[I32]) -> int:
    """Take in the packets that are addressed to this shard's switches, and return how many.

    Only those in `rows` are looked at, unless it is empty.
    """
    count = 0
    for place in range(len(rows) or len(packets)):
        index = arrivals.row_at(packets, rows, place)
        port = packets[index].port - switches.links.first_port
        if 0 <= port < len(switches.is_own_port) and switches.is_own_port[port]:
            slot = arrivals.hold(switches.arrivals, packets, payloads, index)
            if packets[index].opcode == LINK_FRAME and switches.links.flow_control.mode != OFF:
                hops.expect_frame(switches, slot)
            else:
                hops.route(switches, switches.switch_of_port[port], slot)
            count += 1
    return count


@inline
def _prefetch_queues(switches: Switches, index: int) -> None:
    port = switches.links.ports[index]
    prefetch(switches.queued[port.data_head])
    prefetch(switches.queued[port.data_tail])
    prefetch(switches.queued[choose(port.control_bytes > 0, port.control_head, port.data_head)])


@inline
def _prefetch_deep_queue(switches: Switches, index: int) -> None:
    """A port that may mark is also likely to send more than the first of its queue."""
    port = switches.links.ports[index]
    if port.data_bytes > switches.ecn_min_bytes:
        prefetch_all(switches.links.details[index])
        prefetch(switches.queued[switches.queued[port.data_head].behind])


@kernel
def _serve_arrivals(switches: Switches) -> None:
    due, count = switches.arrivals.due, switches.arrivals.due_count
    for index in range(count):
        prefetch(switches.links.ports[due[min(index + 2 * _AHEAD, count - 1)].target])
        coming = due[min(index + _AHEAD, count - 1)]
        prefetch(switches.queued[coming.slot])
        _prefetch_queues(switches, coming.target)
        if switches.routes.mode != SRV6:  # The port is yet to be chosen, by the headers.
            prefetch_all(switches.arrivals.packets[coming.slot])
        _prefetch_deep_queue(switches, due[min(index + _AHEAD // 2, count - 1)].target)
        arrival = due[index]
        if switches.links.rx_down[arrival.ingress]:
            hops.drop(switches, arrival.ingress, arrival.slot)
        elif switches.routes.mode == SRV6 or adaptive.choose_port(switches, arrival):
            trimming_queues.offer(switches, arrival)
        else:
            hops.drop(switches, arrival.ingress, arrival.slot)


@kernel
def _serve_backlog(switches: Switches, end_ps: int) -> None:
    count, kept, departure_ps = switches.backlog_count, 0, NEVER
    for place in range(count):
        prefetch(switches.links.ports[switches.backlog[min(place + 2 * _AHEAD, count - 1)]])
        _prefetch_queues(switches, switches.backlog[min(place + _AHEAD, count - 1)])
        _prefetch_deep_queue(switches, switches.backlog[min(place + _AHEAD // 2, count - 1)])
        index = switches.backlog[place]
        port = switches.links.ports[index]
        trimming_queues.drain(switches, index, end_ps - 1)
        if trimming_queues.is_waiting(port):
            switches.backlog[kept] = index
            kept += 1
            departure_ps = min(departure_ps, port.busy_until_ps)
        else:
            port.backlogged = 0
    switches.backlog_count = kept
    switches.departure_ps = departure_ps


@inline
def _next_ps(switches: Switches) -> int:
    return min(switches.arrivals.earliest_ps, switches.departure_ps)


@entry
def sweep(switches: Switches, until_ps: int) -> None:
    """Simulate everything before `until_ps`, skipping idle time."""
    while _next_ps(switches) < until_ps:
        end_ps = min(_next_ps(switches) + switches.window_ps, until_ps)
        arrivals.collect(switches.arrivals, end_ps)
        _serve_arrivals(switches)
        _serve_backlog(switches, end_ps)
        hops.carry_departed(switches)
