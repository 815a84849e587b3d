"""The flow model's tables.

A *cohort* is ranks with one clock. A *bundle* is the connections of one group of a collective, or
of one transfer, or of all those that join the same cohorts, which are its *participants*. A *flow*
is one op on one bundle, and a *stream* is a flow while it is under way.
"""

from twin.engine.flow.maxmin.state import Solver
from twin.engine.flow.timers import Timers
from twin.engine.packet.ranks.state import Ending
from twin.jit import F64, I8, I16, I32, I64, Record, State, Table
from twin.jit.slots import Slots

COMPUTE, RING, TREE, DIRECT, DISPATCH, COMBINE, TRANSFERS, NODE_TREE, NVLS = range(9)

IN_NODE, UNDER_T0, ACROSS_T1 = range(3)
"""How far apart two GPUs are."""

NIC_OUT, NIC_IN, NVLINK_OUT, NVLINK_IN = range(4)
PER_COHORT = 4
UPLINKS_OUT, UPLINKS_IN = range(2)
PER_T0 = 2
"""Each cohort's resources come first, and then the fabric's, which may be each T0's."""


class UseDetail(Record):
    """What the solver need not know of a stream's use of a resource."""

    most_bytes: F64
    """The use's amount is for the mean GPU of a cohort, and this for its busiest."""
    sender: I32
    """The task whose sending this is, or NONE."""


class GroupRank(Record):
    """A GPU in one group of an op, with its connections counted by each thing that they pass."""

    gpu: I32
    node: I32
    t0: I32
    participant: I32
    """Which of the bundle's cohorts it is in."""
    group: I32
    """Its group's number in the op, or its transfer's."""
    lane: I32
    """The lane of its transfer. An op with channels has their lanes."""
    nvlink_out: I32
    nvlink_in: I32
    nic_out: I32
    nic_in: I32
    uplink_out: I32
    uplink_in: I32
    channels: I8
    """Of each edge, or 0 if the op has none."""
    relays: I16
    turns: I16
    """The pieces that take a connection's QPs in turn, or 0 if each is split over them all."""


class Demand(Record):
    """What a bundle needs of a resource."""

    connections: F64
    most_connections: F64
    bundle: I32
    resource: I32
    sender: I32
    """The participant whose sending this is, or NONE."""
    has_headers: I8
    is_inward: I8


class Bundle(Record):
    pace: F64
    """The share of a NIC's rate that its worst pair of NICs have in common. At 0 it is cut."""
    free_ps: I64
    """If it is private: when it has sent all that it was given."""
    blocked_ps: I64
    """Since when it has been both cut and needed, or NEVER."""
    held_ps: I64
    """Until when it stands still, since NICs are remapping its QPs."""
    connections: I64
    """Those that cross the fabric, each direction counted."""
    streams: I64
    """Those that its QPs have begun."""
    first_rank: I32
    ranks: I32
    first_demand: I32
    demands: I32
    participants: I32
    first_impact: I32
    impacts: I32
    first_neighbour: I32
    neighbours: I32
    job: I32
    reach: I8
    is_private: I8
    """Whether it lies within one cohort, on NVLinks that no other bundle uses."""
    has_sent: I8
    """Whether its QPs have had data since the capacity model last looked."""
    is_rerouted: I8
    """Whether the latest change of demands touched it."""


class Op(Record):
    """A node of the program. Sizes are for one connection, and for MoE they are the mean."""

    payload_bytes: F64
    packets: F64
    piece_bytes: F64
    refills: F64
    nvlink_ratio: F64
    nvlink_fill_bytes: F64
    launch_ps: I64
    nvlink_hop_ps: I64
    network_hop_ps: I64
    channels: I32
    loops: I32
    nvlink_hops: I32
    """`sizes.Sizes` describes the last nine."""
    time_ps: I64
    jitter: F64
    peak_load: F64
    """For MoE: the busiest rank's, over the mean."""
    logged: I64
    """Its latest row in the log."""
    group_size: I32
    hops: I32
    """One-way trips that follow each other. A tree has its own."""
    slices: I32
    shape: I32
    sender: I32
    layer: I32
    hosts: I32
    first_share: I32
    kind: I8


class Shape(Record):
    """Ops that are alike enough to share their close-ups."""

    packets: F64
    """Sent so far."""
    round_packets: F64
    """What each connection sends in one round of its sample."""
    correction: F64
    """Packet time over flow time in a typical round. 0 until it has had its close-up."""
    first_correction: I32
    corrections: I32
    """Those of each round."""
    streams: I32
    """Those that a bundle has in one round."""
    failure: I32
    """What ended the last of them, or NONE."""
    is_whole: I8
    """Whether its sample has all of an op."""


class Sender(Record):
    """The ops of one shape on one pattern, as other jobs meet them. The first row is for none."""

    op: I32
    kind: I32
    """Equal for those of one job and shape, which share their close-ups."""
    moving: I32
    """Its streams that are on their way."""
    is_neighbour: I8


class Flow(Record):
    delivered_steps: I64
    delivered_ps: I64
    op: I32
    bundle: I32
    first_participant: I32
    arrived: I32
    transfer: I32
    """NONE unless it is a single transfer."""


class Transfer(Record):
    payload_bytes: F64
    packets: F64
    delay_ps: I64
    gate: I32
    passes: I32
    when_sent: I32
    when_received: I32
    listed: I32
    """Its number in its op, or NONE if it is not reported."""


class TriggerGate(Record):
    latest_ps: I64
    passes: I32
    first: I32
    """In `gated`, where its flows are by the passes that they need."""
    next: I32
    end: I32


FREE, DUE, MOVING, STALLED = range(4)
"""A stalled stream has given back its resources, and waits for its tail and for what it owes."""


class Stream(Record):
    left: F64
    """The share of it that was still to go at `updated_ps`, which stands still in a stall."""
    rate: F64
    """Its share per picosecond."""
    least_ps: F64
    """The time that latency alone would give it."""
    lead_ps: F64
    """Latency that adds to the time of its own bytes, and that other streams can use."""
    correction: F64
    drag_ps: F64
    """What faults add to the whole of a long stream, at their present pace."""
    haste: F64
    """If that is negative: how many times faster it goes than its resources allow."""
    delay_ps: F64
    """What the other jobs that are sending now add to the whole of it."""
    owed_ps: F64
    """Stalls, which it pays at its end."""
    settled_ps: F64
    """Those that no replay can change any more."""
    opened_ps: I64
    """When its first rank began."""
    window_ps: I64
    replayed_ps: I64
    """Its latest replay has the transitions after the first of these, up to the second, or 0."""
    replay_starts_ps: I64
    replay_ends_ps: I64
    charged_left: F64
    charged_ps: I64
    """With `charged_left`: how far its impacts have been charged."""
    wire_bytes: F64
    packets: F64
    """These two are for one connection."""
    fabric_bytes: F64
    """All its payload that crosses the fabric."""
    step: I64
    number: I64
    """Among its bundle's."""
    begun_ps: I64
    updated_ps: I64
    tail_ps: I64
    flow: I32
    watched: I32
    """Its place in the model's `watched`, or NONE."""
    failure: I32
    """What it will end in, or NONE."""
    state: I8
    is_ending: I8
    """Whether its tasks have been told their ends, of which some are still to come."""
    is_long: I8
    """Whether it lasts several rounds of its sample."""


class Place(Record):
    """A task of a role."""

    op: I32
    blockers: I32
    first_successor: I32
    successors: I32
    to_draw: I32
    """How far a task's draw lies from the task's own row."""


class Draw(Record):
    """The largest jitter in a cohort, for one task in one step."""

    deviation: F64
    gpu: I32


BLOCKED, RUNNING, ENDED = range(3)


class Task(Record):
    start_ps: I64
    end_ps: I64
    """While its stream moves: how long after the stream's tail it will end."""
    cohort: I32
    place: I32
    first_link: I32
    links: I32
    """Each is twice a flow's number, and 1 more if the task only receives it."""
    waits: I32
    """For earlier tasks while it is blocked, and then for its flows."""
    state: I8


class Cohort(Record):
    step: I64
    computed_ps: I64
    speed: F64
    """Its slowest GPU's."""
    first_member: I32
    members: I32
    first_task: I32
    tasks: I32
    stride: I32
    """A role's tasks lie place by place, so that those of one time are close together."""
    tasks_left: I32
    slowest: I32
    job: I32
    is_running: I8
    is_uneven: I8
    """Whether a fault has set the speed or a link of one of its GPUs apart."""


class Job(Record):
    last_step: I64
    progress_ps: I64
    settled_ps: I64
    blocked_ps: I64
    """The earliest of its bundles'."""
    step_logged: I64
    compute_logged: I64
    unfinished: I64
    """Cohorts that run, and streams."""


class Impact(Record):
    """A fault on a bundle."""

    exposure: F64
    """Its connections, each by the share of its paths that the fault is on."""
    age_packets: F64
    """What each connection has sent since."""
    lost: F64
    last_lost_ps: I64
    changed_ps: I64
    """The fault's latest transition."""
    replay_lost_ps: I64
    replay: I32
    """A response whose losses are yet to be counted, the last at that time, or NONE."""
    bundle: I32
    fault: I32
    situation: I32
    """NONE once the fault is over."""
    is_background: I8
    """Whether the close-ups of the bundle's next impact have this fault too."""
    can_lose: I8


class Response(Record):
    """What a close-up found that faults do to a sample, with a cell for each round and column."""

    round_packets: F64
    spent_packets: F64
    """The age from which nothing more happens."""
    exposure: F64
    first_round: I32
    rounds: I32
    """Those measured so far."""
    most_rounds: I32
    first_column: I32
    columns: I32
    first_cell: I32


class ResponseRound(Record):
    lost: F64
    last_lost_share: F64
    """How far the op had come at the last loss."""
    taken: F64
    """How many times over the run has had the round's counts."""


class Column(Record):
    """A bundle, as much of it as the sample had."""

    exposure: F64
    bundle: I32


class Cell(Record):
    stall_ps: F64
    """Packet time less flow time."""
    failure: I32


BASELINE, REPLAY, NEIGHBOUR = -1, -2, -3


class NetworkRates(State):
    """Rates are bytes on the wire per picosecond."""

    link_rate: float
    uplink_rate: float
    nic_rate: float
    nvlink_rate: float
    planes: int
    packet_bytes: int
    overhead_bytes: int
    sack_bytes: int
    latencies_ps: Table[F64]
    """One way, by reach, for no bytes."""
    trunks: int
    """The links between switches on the longest path."""
    first_pool: int
    """The first of the fabric's resources."""
    is_pooled: bool
    """Whether those are the T0s' uplinks."""


class Model(State):
    now_ps: int
    seed: int
    network: NetworkRates
    timers: Timers
    first_stream_timer: int
    """Tasks have the first timers, and streams the rest."""

    ops: Table[Op]
    shapes: Table[Shape]
    corrections: Table[F64]
    shares: Table[F64]
    places: Table[Place]
    successors: Table[I32]
    """Each is how far the later task's row lies from the earlier one's."""
    members: Table[I32]
    speeds: Table[F64]
    cohorts: Table[Cohort]
    tasks: Table[Task]
    links: Table[I32]
    jobs: Table[Job]
    draws: Table[Draw]
    drawn_steps: Table[I64]
    """The step of each half of `draws`, or NONE."""

    ranks: Table[GroupRank]
    demands: Table[Demand]
    bundles: Table[Bundle]
    flows: Table[Flow]
    participants: Table[I32]
    """The tasks of each flow. A transfer has its sender's and then its receiver's."""
    transfers: Table[Transfer]
    gates: Table[TriggerGate]
    gated: Table[I32]

    solver: Solver
    """Its capacities are bytes on the wire per picosecond."""
    slack: Table[F64]
    """For each GPU: the rate of its cohort's slowest NIC over its own."""
    streams: Table[Stream]
    stream_slots: Slots
    use_details: Table[UseDetail]
    ready: Table[I32]
    """Owners of timers, for tasks and streams that start now."""
    ready_count: int
    upcoming: Table[I32]
    """Rows that are being prefetched."""

    impacts: Table[Impact]
    responses: Table[Response]
    rounds: Table[ResponseRound]
    columns: Table[Column]
    cells: Table[Cell]
    response_of: Table[I32]
    """For each situation and then shape, or NONE until its close-up has run."""

    senders: Table[Sender]
    sender_kinds: int
    neighbours: Table[I32]
    """For each bundle, the senders of other jobs that share a resource with it."""
    delay_of: Table[I32]
    """For each kind of sender and then of neighbour: a response, or NONE until it is looked up."""
    watched: Table[I32]
    """The moving streams that have neighbours."""
    watched_count: int
    have_neighbours_changed: bool

    scratch: Table[F64]
    log: Table[Ending]
    log_count: int
    logs_each_rank: bool
    delivered_bytes: float
    stream_margin: int
    use_margin: int
    """The most that one event can need."""
    is_newly_blocked: bool
    wanted_stream: int
    wanted_impact: int
    """The close-up that is missing: an impact's response, or BASELINE, REPLAY or NEIGHBOUR."""
    wanted_sender: int
    failed_stream: int
    events: int
