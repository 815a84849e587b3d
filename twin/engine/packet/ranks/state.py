"""A program as the kernels read it, and how far each rank has come in it."""

from twin.engine.packet.ranks.lines import Nvlink
from twin.jit import F64, I8, I32, I64, Record, State, Table
from twin.jit.records import same_as

COMPUTE, RING, TREE, DIRECT, ALL_TO_ALL, DISPATCH, COMBINE, TRANSFERS = range(8)


class Op(Record):
    """A node of the program.

    What a rank sends another in one WriteImm is a piece. Each piece has a slot in the memory that
    the receiver registers for the op, so its address says which it is. The immediate is the step.
    """

    pattern: I8
    reduces: I8
    gathers: I8
    is_listed: I8
    first_member: I32
    group_size: I32
    slices: I32
    pieces: I64
    slot_bytes: I64
    size_bytes: I64
    """The size of the whole buffer or, for MoE, of one token."""
    time_ps: I64
    jitter: F64
    layer: I32
    hosts: I32
    first_share: I32
    copies: I64
    buffer_bytes: I64
    """A task's slots lie so far behind the start of its buffer."""

    # The rest are 0 unless the op has channels. `workloads.channels` describes most of them.
    channels: I32
    burst: I32
    slots: I32
    links: I32
    """The most that a rank has."""
    link_pieces: I64
    """The most that one link sends."""
    piece_bytes: I64
    wire_ratio: F64
    nvlink_ratio: F64
    launch_ps: I64
    nvlink_hop_ps: I64
    network_hop_ps: I64
    first_tree_node: I64
    trees: I32
    is_switched: I8
    rounds_at_once: I32
    relays: I32
    block_size: I32
    first_offset: I32


class TreeNode(Record):
    """A member of a group in one tree. Others are named by their position in the group."""

    parent: I32
    edge: I32
    """Its number among its parent's children, from 1."""
    children: I32
    near_children: I32
    """Those of them that are in its own node."""
    first_child: I32
    next_sibling: I32


class Fifo(Record):
    """One direction of a link, at one of its ends. It counts pieces."""

    pieces: I64
    ready: I64
    """Those that have arrived and are due, or that may be sent."""
    done: I64
    """Those that have been released, or sent."""
    cleared: I64
    """At a receiver: the clear-to-sends that it has sent."""
    stripes: I64
    """At a receiver: a byte for each of 8 slots, which counts the stripes that have arrived."""
    offset: I64 = same_as("cleared")
    size_bytes: I64 = same_as("stripes")
    """At the sender of an all-to-all: the span that it sends."""
    own_discount: F64
    far_discount: F64
    """On NVLink, a piece's time at the sender, and at the receiver, is divided by 1 + this."""
    peer: I32
    far_link: I32
    lane: I32
    is_near: I8
    has_turn: I8
    """Whether its round of an all-to-all has begun."""


class Transfer(Record):
    size_bytes: I64
    delay_ps: I64
    start_ps: I64
    gate: I32
    passes: I32
    next_gate: I32
    stripes_left: I32
    destination: I32
    lane: I32
    inbound: I32
    """The transfer's number among those to the same destination."""
    listed: I32
    """The transfer's number in its op."""


class Inbound(Record):
    """The state of a transfer at its destination."""

    next_gate: I32
    stripes_left: I32


class TransferGate(Record):
    passes: I32
    first_transfer: I32
    """The first transfer that waits for the gate. The others follow, by the passes they need."""
    next_transfer: I32


class RoleTask(Record):
    """A task of a role, which all its ranks share. Tasks are named by their number in the role."""

    op: I32
    blockers: I32
    first_successor: I32
    successors: I32
    by_op: I32
    """The task that would have this one's number if they were sorted by op."""


BLOCKED, RUNNING, ENDED, LAUNCHING = range(4)


class Task(Record):
    """One op on one rank, in the rank's current step."""

    wake_ps: I64
    start_ps: I64
    work_ps: I64
    """The compute time that is left at `worked_ps`, at full speed."""
    worked_ps: I64
    sends_left: I64
    receives_left: I64
    buffer: I64
    """The address of the task's data, if the run has real payload."""
    first_fifo: I64
    links: I32
    rank: I32
    op: I32
    number: I32
    position: I32
    """The rank's place among the op's members, if it has groups. NONE marks an idle rank's task."""
    blockers: I32
    next_on_agenda: I32
    early_head: I32
    """The first of the pieces that arrived before the task started, which are listed by step."""
    early_tail: I32
    due_head: I32
    """The first of the pieces that have arrived and are not yet due, which are listed by time."""
    due_tail: I32
    first_counter: I32
    first_transfer: I32
    next_transfer: I32
    sending: I32
    """The transfer whose pieces are being posted, which their tags name."""
    transfers: I32
    first_inbound: I32
    inbound_transfers: I32
    state: I8


class Rank(Record):
    wake_ps: I64
    nvlink_ps: I64
    """When a piece next sets out from its GPU, or has crossed to or from it."""
    step: I64
    speed: F64
    computed_ps: I64
    """The time that the rank has spent computing in this step."""
    agenda: I32
    """The tasks that wait for a time, as a list in order of that time."""
    job: I32
    first_role_task: I32
    first_task: I32
    tasks: I32
    tasks_left: I32
    is_running: I8


class Job(Record):
    last_step: I64
    failed_ps: I64
    """When the first of its QPs failed, or NEVER."""
    failed_qp: I32
    failures: I32
    """How many of its QPs failed at `failed_ps`."""


STEP_ENDED, OP_ENDED, TRANSFER_ENDED, COMPUTED, PIECE_ARRIVED = range(5)
"""COMPUTED has a step's compute time as its `end_ps`. It and STEP_ENDED have the job as `item`.

PIECE_ARRIVED is logged only for transfers with real payload, whose slot may soon be used again.
"""


class Ending(Record):
    """A log record of a step, an op or a transfer that one rank has ended, or that several have."""

    step: I64
    start_ps: I64
    end_ps: I64
    kind: I32
    item: I32
    op: I32
    rank: I32
    count: I32


class Ranks(State):
    seed: int
    channels: int
    qps_per_peer: int
    max_write_bytes: int
    ops: Table[Op]
    role_tasks: Table[RoleTask]
    successors: Table[I32]
    members: Table[I32]
    transfers: Table[Transfer]
    inbound: Table[Inbound]
    gates: Table[TransferGate]
    shares: Table[F64]
    most_channels: int
    trees: Table[TreeNode]
    offsets: Table[I32]

    jobs: Table[Job]
    ranks: Table[Rank]
    tasks: Table[Task]
    counters: Table[I32]
    """For each slice of a task, the pieces that have been added to it."""
    fifos: Table[Fifo]
    qp_keys: Table[I64]
    """For each QP, peer x channels + channel."""
    nvlink: Nvlink
    dealt: Table[F64]
    """Scratch space for one MoE group's loads."""

    log: Table[Ending]
    log_count: int
    has_failure: bool

    # Of job 0 alone, which the others must neither keep alive nor hold up.
    running: int
    progress_ps: int
    """When a task last ended, or when one that only waits for a time will."""
    settled_ps: int
    """When a rank last stopped or a Write last completed."""
