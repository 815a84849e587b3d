"""The state of a shard's switches."""

from twin.fabric.arrivals import Arrivals
from twin.fabric.links import Links
from twin.fabric.outbox import Outbox
from twin.fabric.srv6 import Locator
from twin.jit import I16, I32, I64, Record, State, Table


class Neighbours(Record):
    """A queued packet's place in its queue, which is a linked list of slots."""

    ahead: I32
    behind: I32


class Switches(State):
    links: Links
    arrivals: Arrivals
    outbox: Outbox
    locators: Table[Locator]
    tables: Table[I16]
    switch_of_port: Table[I32]
    queued: Table[Neighbours]
    buffered_bytes: Table[I64]
    """What each switch holds in its shared buffer."""
    backlog: Table[I32]
    """Ports that have packets waiting."""
    backlog_count: int
    departure_ps: int
    """When the first of those can leave."""

    window_ps: int
    queue_bytes: int
    shared_buffer_bytes: int
    """0 when ports share nothing."""
    shared_buffer_alpha: float
    control_queue_bytes: int
    control_burst: int
    ecn_min_bytes: int
    ecn_max_bytes: int
    ecn_last_hop: bool

    trimmed: int
    marked: int
