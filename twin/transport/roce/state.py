"""The state that only RoCEv2 and InfiniBand NICs have. A new QP's is all zero."""

from twin.jit import F64, I8, I32, I64, Record, State, Table
from twin.transport.nic.records import ReadyQueue

ADDRESS_BYTES = 16
"""The size of the RETH, the header that holds a Write's address."""


class RoceQp(Record):
    """The fields that RoCEv2 and InfiniBand add to a QP."""

    resend_end_psn: I64
    lost_before_ps: I64
    """Packets from `resend_psn` up to `resend_end_psn` are resent if last sent before this time."""
    paced_ps: I64
    """When its rate lets it send again."""
    owed_bytes: F64
    """What its rate has yet to allow of the last packet, at `paced_ps`."""
    awaited_end_psn: I64
    """The ACK timer runs while a packet below this PSN is unacknowledged."""
    waited_ps: I64
    """The sum of the waits that have run out since its last progress."""
    doublings: I32
    """How often its wait for an ACK is the least one doubled."""
    has_timed_out: I8
    plane: I8
    has_plane: I8

    # The responder.
    arrival_plane: I8
    """The port that the last data came in by, which answers take."""
    has_naked: I8
    nak_ps: I64
    """When a gap will have lasted too long; 0 if there is none, or it has been reported."""
    next_cnp_ps: I64

    # DCQCN. Rates are fractions of the link's.
    rate: F64
    """The current rate, or 0 while nothing limits it."""
    target_rate: F64
    alpha: F64
    alpha_ps: I64
    """The end of alpha's current period; 0 before the first CNP."""
    cut_ps: I64
    rise_ps: I64
    """When the timer next raises the rate."""
    counted_bytes: I64
    """What it has sent since the byte counter last did, or since `cut_ps`."""
    rises: I32
    """How many times the rate has risen since `cut_ps`."""
    has_cnp: I8
    """Whether a CNP has come in alpha's current period."""


class PortQueue(Record):
    """The ready QPs of one port."""

    wake_ps: I64
    """When the port should next try to send. It means nothing while the queue is empty."""
    qps: ReadyQueue


class Dcqcn(State):
    enabled: bool
    link_ps_per_byte: float
    cnp_gap_ps: int
    g: float
    first_alpha: float
    alpha_period_ps: int
    cut_period_ps: int
    rise_period_ps: int
    byte_counter_bytes: int
    fast_rises: int
    additive: float
    hyper: float
    least_rate: float


class DcqcnCounts(State):
    cnps: int
    rate_cuts: int


class Roce(State):
    is_selective: bool
    places_out_of_order: bool
    reorder_wait_ps: int
    """How long a gap may last before it is NAKed, or 0 where a gap means a loss."""
    header_bytes: int
    window: int
    ack_every: int
    is_bonded: bool
    adapts_timeout: bool
    least_wait_ps: int
    """The least wait for an ACK, which doubles up to `timeout_ps`."""
    first_waits: int
    """A new QP draws its wait from so many doublings of that, of which the first is none."""
    timeout_ps: int
    retry_limit: int
    dcqcn: Dcqcn
    counts: DcqcnCounts
    connections: Table[RoceQp]
    port_queues: Table[PortQueue]
