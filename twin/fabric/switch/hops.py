"""Takes packets from one switch to the next, or out of the shard.

Queueing needs only a packet's size and class. So a port just notes each departure and starts to
fetch the packet, and a batch of them is dealt with once they are in the cache.
"""

from twin.fabric import links, outbox
from twin.fabric.packet import Packet
from twin.fabric.routing import srv6
from twin.fabric.routing.ecmp import SRV6
from twin.fabric.switch import arrivals
from twin.fabric.switch.state import DEPARTURES, Switches
from twin.jit import NONE, address_of, inline, kernel
from twin.jit.intrinsics import prefetch_address
from twin.jit.slots import give

_PACKET_BYTES = Packet.dtype.itemsize
FRAME = -2
"""An arrival with this target is a neighbour's pause or credit frame, which goes no further."""


@kernel
def drop(switches: Switches, index: int, slot: int) -> None:
    packet = switches.arrivals.packets[slot]
    links.count_loss(switches.links, index, packet, packet.time_ps)
    give(switches.arrivals.slots, slot)


@inline
def route(switches: Switches, switch: int, slot: int) -> None:
    """Add a packet to a switch's arrivals. SRv6 is static, so its egress is looked up at once."""
    packet = switches.arrivals.packets[slot]
    ingress = packet.port - switches.links.first_port
    if switches.routes.mode != SRV6:
        arrivals.expect(switches.arrivals, slot, switch, ingress, ingress)
        return
    egress = srv6.forward(switches.locators[switch], switches.tables, packet)
    if egress == NONE:
        drop(switches, ingress, slot)
    else:
        group = switch if switches.shared_buffer_bytes else egress
        arrivals.expect(switches.arrivals, slot, group, ingress, egress)


@inline
def expect_frame(switches: Switches, slot: int) -> None:
    index = switches.arrivals.packets[slot].port - switches.links.first_port
    arrivals.expect(switches.arrivals, slot, switches.switch_of_port[index], index, FRAME)


@kernel
def carry_departed(switches: Switches) -> None:
    held, leaving = switches.arrivals, switches.outbox
    for index in range(switches.departure_count):
        departure = switches.departures[index]
        slot, next_switch = departure.slot, switches.links.ports[departure.port].peer_switch
        packet, payload = held.packets[slot], arrivals.payload_address(held, slot)
        packet.time_ps = departure.arrival_ps
        packet.flags |= departure.flags
        if not links.carry(switches.links, departure.port, packet, payload, departure.start_ps):
            give(held.slots, slot)
        elif next_switch != NONE:
            route(switches, next_switch, slot)
        else:
            outbox.put(leaving, leaving.count, packet, payload)
            outbox.commit(leaving)
            give(held.slots, slot)
    switches.departure_count = 0


@inline
def depart(
    switches: Switches, index: int, slot: int, frame_bytes: int, flags: int, start_ps: int
) -> None:
    if switches.departure_count == DEPARTURES:
        carry_departed(switches)
    # An inner hop needs only the packet's first cache line.
    first, leaves = slot * _PACKET_BYTES, switches.links.ports[index].peer_switch == NONE
    prefetch_address(address_of(switches.arrivals.packets) + first)
    prefetch_address(address_of(switches.arrivals.packets) + first + leaves * (_PACKET_BYTES - 1))
    departure = switches.departures[switches.departure_count]
    switches.departure_count += 1
    departure.start_ps, departure.port, departure.slot, departure.flags = (
        start_ps,
        index,
        slot,
        flags,
    )
    departure.arrival_ps = links.occupy(switches.links.ports[index], frame_bytes, start_ps)
