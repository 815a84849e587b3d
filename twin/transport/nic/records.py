"""The records of the NIC kernel: NICs, QPs, messages, sent packets and EVs."""

from twin.jit import F64, I8, I16, I32, I64, Record
from twin.jit.records import same_as


class ReadyQueue(Record):
    """A round-robin queue of QPs, linked by `next_ready`. If empty, its ends mean nothing."""

    head: I32
    tail: I32
    count: I32


class NicRow(Record):
    """One NIC. Its first fields are the times of its next event of each kind, or NEVER."""

    send_ps: I64
    timer_ps: I64
    """A lower bound on the deadlines of its QPs."""
    changed_ps: I64
    """When it is to read a change of its ports' carrier or of the denylist."""
    completion_ps: I64
    announce_ps: I64
    """When MRC tells its peers that a port has changed."""
    map_ps: I64
    """When Clustermapper's agent sends its probes."""
    grant_ps: I64
    """When RCCC grants credit."""
    repeat_ps: I64
    """When flow control repeats its frames."""
    live_planes: I64
    """A bit for each port with carrier."""
    number: I32
    first_port: I32
    first_qp: I32
    qps: I32
    qp_base: I32
    """The number by which its peers know its first QP."""
    reconnections: I32
    job: I32
    ready: ReadyQueue
    completion_head: I32
    completion_tail: I32
    receiving_qps: I32
    qp_misses: I64
    status_id: I64
    """Counts its port-status updates."""
    written_ps: I64
    """When all that it has received will have reached memory."""
    probed_ps: I64
    """When the EV probes that it has sent will have had their share of its rate."""
    connected_ps: I64
    """When its job was launched on these QPs, or NEVER until then."""
    remapped_ps: I64
    batch_qps: I64
    """When its firmware will have remapped the last batch of QPs, and how many that holds."""


NIC_TIMES = (
    *("send_ps", "timer_ps", "changed_ps", "completion_ps"),
    *("announce_ps", "map_ps", "grant_ps", "repeat_ps"),
)


class QpRow(Record):
    """A queue pair: the requestor and the responder at one end of a connection."""

    # What every packet sent needs.
    next_psn: I64
    cack_psn: I64
    """The peer has everything up to here."""
    cwnd_bytes: F64
    inflight_bytes: I64
    tail_probe_ps: I64
    held_ps: I64
    """Unless 0: when its timer lets it send data again, after pacing or a remap."""
    fetched_ps: I64
    """When its state is in the NIC's cache. None of its packets leaves sooner."""
    peer_planes: I64
    """A bit for each of the peer's ports with carrier, as last reported."""
    good_planes: I64
    """Planes that have an EV which is GOOD or SKIP."""
    open_planes: I64
    """Planes that have an EV which is not DENIED."""
    ev_key: I64
    ev_stride: I32
    ev_tables: I32
    """How many of its planes have borrowed a table of EV states."""
    paths: I32
    denylist_version: I32
    index: I32
    nic: I32
    peer: I32
    peer_qp: I32
    sending: I32
    """The message that its next new packet comes from, or NONE."""
    ring: I32
    """Where its Sent records start."""
    ring_size: I32
    mpr_packets: I32
    packets_in_flight: I32
    packets_to_resend: I32
    write_imms_in_flight: I32
    next_ready: I32
    is_ready: I8
    last_plane: I8
    failure: I8
    status_unanswered: I8

    # The responder.
    ooo_count: I32
    received_psn: I64
    """Everything up to here has arrived."""
    max_rcv_psn: I64
    lowest_unsacked_psn: I64
    rcvd_bytes: I64
    reverse_probe_ps: I64
    sack_trigger_bytes: I32
    ends_head: I32
    """Messages whose last packet has arrived ahead of others, by PSN."""
    ends_tail: I32
    write_imms_held: I32
    received_msn: I64
    receives_posted: I64
    sack_when_whole: I8
    is_receiving: I8
    is_penalising: I8
    has_posted: I8

    # Acknowledgements and losses.
    retries: I32
    acked_rcvd_bytes: I64
    sacked_base_psn: I64
    sacked_bitmap: I64
    suspect_psn: I64
    """No loss is inferred below here any more."""
    witness_psn: I64
    """How far the search for a later packet on the suspect's path has come."""
    resend_psn: I64
    """No packet below here waits to be sent again."""
    resent_ps: I64
    """No resend that is in flight left before this."""
    congested_ps: I64
    """When it last learnt of congestion that no choice of path avoids."""
    delayed_ps: I64
    """When it last learnt that a packet had met a long queue."""
    trimmed_path: I64
    """The path and plane of its last trim, or NONE."""

    # NSCC.
    base_rtt_ps: I64
    max_cwnd_bytes: F64
    increase: F64
    average_delay_ps: F64
    saved_cwnd_bytes: F64
    unadjusted_bytes: I64
    adjusted_ps: I64
    decreased_ps: I64
    undelayed_bytes: I64
    achieved_bytes: I64
    bytes_to_ignore: I64
    epoch_end_ps: I64
    is_fast_increasing: I8
    quick_adapt_armed: I8

    # Messages.
    channel: I32
    oldest: I32
    """Its first message that has not completed, or NONE."""
    newest: I32
    posted_psn: I64
    """The first PSN of the next message to be posted."""
    posted_msn: I64
    posted_rqmsn: I64

    # Timers and probes.
    timeout_ps: I64
    """When to look for a timeout next; NEVER while it waits for nothing."""
    waiting_since_ps: I64
    tail_probe_id: I64
    tail_probed_ps: I64
    tail_probe_gap_ps: I64
    ev_probe_ps: I64
    ev_probe_gap_ps: I64
    ev_probe_turn_ps: I64
    """Its NIC's `probed_ps` after its last round of probes. The next round comes no sooner."""
    probation_psn: I64
    """The highest `probation_psn` of its EVs."""
    retired_evs: I32
    """How many of its EVs are ASSUMED_BAD, which probes may bring back."""
    recovering_evs: I32
    unusable_evs: I32
    skipped_evs: I32
    peer_status_id: I64
    announced_ps: I64
    remapped_ps: I64
    stalled_ps: I64
    """When its own NIC will have remapped it, and when both ends will."""
    marked_ev: I32
    """The place of the EV that was last put in SKIP."""
    doubted_evs: I32
    marked_ps: I64
    skip_ps: I64
    """When that EV's SKIP was last lengthened, and to what."""

    # Its place in the NIC's fast memory.
    fetched_as: I64
    """Which of the NIC's misses brought it in; 0 if none has."""


# Why a QP is in error.
HEALTHY, RETRIES_EXCEEDED, NO_PATH, TOO_OFTEN_REFUSED = range(4)
UNEXPECTED_EVENT, INVALID_REQUEST, ACCESS_ERROR, NO_RECEIVE = range(4, 8)

# Kinds of message.
WRITE, WRITE_IMM, RECEIVED, RECEIVED_IMM, QP_ERROR = range(5)


class MessageRow(Record):
    """A posted Write, or the end of a received one. Once complete, it is its own completion."""

    first_psn: I64
    last_psn: I64
    va: I64
    source_address: I64
    msn: I64
    tag: I64
    """The poster's own value, which comes back in the completion."""
    size_bytes: I32
    r_key: I32
    imm: I32
    next: I32
    qp: I32
    rqmsn: I16
    kind: I8
    due_ps: I64 = same_as("msn")
    """When its poller will act on a completion that it has kept."""


ACKED, IN_FLIGHT, TO_RESEND = range(3)


class SentPacket(Record):
    """A packet that the cumulative ACK has not passed."""

    sent_ps: I64
    message: I32
    ev: I16
    """Its place in the QP's EV set; see `evs`."""
    state: I8
    resends: I8


class EvRow(Record):
    skip_until_ps: I64
    watched_psn: I64
    """Congestion before the QP reaches this PSN has come back with the EV's next use."""
    doubted_ps: I64
    """When `doubts` last rose."""
    probation_psn: I64
    """Once the EV is revived, a loss before the QP reaches this PSN is a relapse."""
    backup: I16
    """The position of the EV that is used in this one's turn: a backup's, its own, or NONE."""
    failed_probes: I16
    state: I8
    answered_probes: I8
    awaits_answer: I8
    relapses: I8
    doubts: I8
    """How often in a row it has lost packets amid congestion."""
    must_miss: I8
    """Whether its SKIP lasts for a turn, however late that comes."""


class RegionRow(Record):
    """Registered memory, which a peer names by its r_key."""

    address: I64
    size_bytes: I64


class Loop(Record):
    """One of Clustermapper's probes of the current period."""

    uplink: I16
    """The uplink that the probe takes, or NONE if it turns at the T0."""
    sent: I8
    returned: I8
