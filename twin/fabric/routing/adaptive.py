"""The choice of egress port at a switch that routes hop by hop, including adaptive routing.

Tables change, and adaptive routing reads the queues, so the port is chosen only as the packet
arrives. The arrivals of such a switch are served together, in time order.
"""

from twin.fabric.flow_control.pfc_credits import OFF
from twin.fabric.links import BYTE_TIME_BITS
from twin.fabric.packet import PLANE_MASK, Packet
from twin.fabric.routing import ecmp, next_hops
from twin.fabric.switch import trimming_queues
from twin.fabric.switch.arrivals import Arrival
from twin.fabric.switch.state import Switches
from twin.jit import NEVER, NONE, apart, inline, kernel, random

_ROUNDED_UP = 1 + 2**-40


@inline
def _load_bytes(switches: Switches, number: int, now_ps: int, enough_bytes: int) -> int:
    """Return the bytes that a port has yet to send, including the rest of its current frame.

    That takes a division, which is spared if there are at least `enough_bytes`.
    """
    index = number - switches.links.first_port
    if switches.links.flow_control.mode == OFF:  # a lossless switch is always up to date
        trimming_queues.drain(switches, index, now_ps)
    port = switches.links.ports[index]
    queued_bytes = port.data_bytes + port.control_bytes
    unsent = max(0, port.busy_until_ps - now_ps) << BYTE_TIME_BITS
    if unsent >= float(enough_bytes - queued_bytes) * port.byte_time * _ROUNDED_UP:
        return enough_bytes
    return queued_bytes + unsent // port.byte_time


@kernel
def _least_loaded(switches: Switches, switch: int, packet: Packet, best: int) -> int:
    """Return the equal-cost port with the least to send.

    `best` wins a tie. The search starts at random, so that no other port is favoured.
    """
    routes, destination, now_ps = switches.routes, packet.destination, packet.time_ps
    hops = ecmp.table_for(routes, switch, destination)
    group = next_hops.group_to(hops, switch, destination)
    count = next_hops.size(hops, group)
    if count == 1:
        return best
    least_bytes = _load_bytes(switches, best, now_ps, NEVER)
    key = ecmp.flow_key(routes, switch, packet.source, destination, packet.ev)
    start = random.below(key, now_ps, count)
    for turn in range(count):
        if least_bytes == 0:
            break
        choice = start + turn
        port = next_hops.port(hops, switch, group, choice - count if choice >= count else choice)
        if not routes.shunned[port]:
            load_bytes = _load_bytes(switches, port, now_ps, least_bytes)
            if load_bytes < least_bytes:
                best, least_bytes = port, load_bytes
    return best


@apart
def choose_port(switches: Switches, arrival: Arrival) -> bool:
    """Set an arrival's target. Returns False if there is no route."""
    routes, packet = switches.routes, switches.arrivals.packets[arrival.slot]
    switch = switches.first_switch + switches.switch_of_port[arrival.ingress]
    if ecmp.keeps_static_route(routes, arrival.is_control != 0):
        port = ecmp.static_port(routes, switch, packet.destination)
    else:
        source, destination = packet.source, packet.destination
        plane, entropy = packet.ev & PLANE_MASK, packet.ev >> routes.entropy_shift
        port = ecmp.egress_port(routes, switch, source, destination, plane, entropy)
        if routes.mode == ecmp.ADAPTIVE and port != NONE:
            port = _least_loaded(switches, switch, packet, port)
    if port != NONE:
        arrival.target = port - switches.links.first_port
    return port != NONE
