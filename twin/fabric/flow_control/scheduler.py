"""A lossless switch's egress scheduler: a heap of its ports that have to send, by (time, port)."""

from twin.fabric.switch.state import EgressEvent, Switches
from twin.jit import NEVER, copy_record, inline, kernel


@inline
def _is_before(time_ps: int, port: int, other: EgressEvent) -> bool:
    return time_ps < other.time_ps + (port < other.port)


@inline
def first_ps(switches: Switches, switch: int) -> int:
    heap = switches.schedulers[switch]
    return switches.egress_events[heap.first_port].time_ps if heap.count else NEVER


@kernel
def book(switches: Switches, index: int, time_ps: int) -> None:
    """Schedule a port to be served at `time_ps`, unless it is scheduled already."""
    control, switch = switches.links.flow_control.ports[index], switches.switch_of_port[index]
    if control.has_turn:
        return
    heap, egress_events = switches.schedulers[switch], switches.egress_events
    start, place = heap.first_port, int(heap.count)
    control.has_turn, heap.count = 1, place + 1
    while place and _is_before(time_ps, index, egress_events[start + (place - 1) // 2]):
        copy_record(egress_events[start + place], egress_events[start + (place - 1) // 2])
        place = (place - 1) // 2
    egress_events[start + place].time_ps, egress_events[start + place].port = time_ps, index
    switches.departure_ps = min(switches.departure_ps, time_ps)
    if not heap.backlogged:
        heap.backlogged = 1
        switches.backlog[switches.backlog_count] = switch
        switches.backlog_count += 1


@kernel
def take_first(switches: Switches, switch: int) -> int:
    heap, egress_events = switches.schedulers[switch], switches.egress_events
    start, count, place = heap.first_port, heap.count - 1, 0
    index, time_ps, port = (
        egress_events[start].port,
        egress_events[start + count].time_ps,
        egress_events[start + count].port,
    )
    heap.count = count
    while 2 * place + 1 < count:
        child = 2 * place + 1
        other = egress_events[start + min(child + 1, count - 1)]
        child += _is_before(other.time_ps, other.port, egress_events[start + child])
        if _is_before(time_ps, port, egress_events[start + child]):
            break
        copy_record(egress_events[start + place], egress_events[start + child])
        place = child
    egress_events[start + place].time_ps, egress_events[start + place].port = time_ps, port
    switches.links.flow_control.ports[index].has_turn = 0
    return index
