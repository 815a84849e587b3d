"""The state of a shard's switches."""

from twin.fabric.links import Links
from twin.fabric.outbox import Outbox
from twin.fabric.routing.ecmp import Routes
from twin.fabric.routing.srv6 import Locator
from twin.fabric.switch.arrivals import Arrivals
from twin.jit import I8, I16, I32, I64, Record, State, Table


class Queued(Record):
    """A packet in a queue, which is a linked list of slots."""

    behind: I32
    frame_bytes: I32


class Departure(Record):
    """A packet that a port has sent, and that is yet to be taken to the next device."""

    start_ps: I64
    arrival_ps: I64
    port: I32
    slot: I32
    flags: I32
    """The flags that the packet gains as it leaves, such as an ECN mark."""


class EgressEvent(Record):
    """When a port of a lossless switch may next send."""

    time_ps: I64
    port: I32


class Scheduler(Record):
    """One lossless switch's heap, whose rows in `egress_events` start at `first_port`."""

    first_port: I32
    count: I32
    backlogged: I32


DEPARTURES = 64


class Switches(State):
    links: Links
    arrivals: Arrivals
    outbox: Outbox
    locators: Table[Locator]
    tables: Table[I16]
    routes: Routes
    first_switch: int
    switch_of_port: Table[I32]
    is_own_port: Table[I8]
    """The other ports are idle rows, whose switches another shard has."""
    queued: Table[Queued]
    departures: Table[Departure]
    departure_count: int
    buffered_bytes: Table[I64]
    """What each switch holds in its shared buffer."""
    backlog: Table[I32]
    """The ports that have packets waiting or, under flow control, the switches that do."""
    backlog_count: int
    departure_ps: int
    """When the first waiting packet can leave."""
    egress_events: Table[EgressEvent]
    schedulers: Table[Scheduler]

    window_ps: int
    queue_bytes: int
    trim_min_bytes: int
    trimmed_bytes: int
    shared_buffer_bytes: int
    """This is 0 when ports share no buffer."""
    shared_buffer_alpha: float
    control_queue_bytes: int
    control_burst: int
    ecn_min_bytes: int
    ecn_max_bytes: int
    ecn_last_hop: bool
    ecn_spared: float
    """The chance that a packet is not marked at `ecn_max_bytes`: 1 - Pmax."""
    headroom_bytes: int

    trimmed: int
    marked: int
