"""The state of a shard's NICs."""

from twin.fabric.links import Links
from twin.fabric.outbox import Outbox
from twin.fabric.routing.ecmp import Routes
from twin.fabric.routing.srv6 import Paths
from twin.jit import I16, I32, I64, State, Table
from twin.jit.random import Shuffle
from twin.jit.slots import Slots
from twin.transport.cc.state import Nscc, Rccc
from twin.transport.multipath.state import Multipath, PathPolicy
from twin.transport.nic.records import EvRow, Loop, MessageRow, NicRow, QpRow, RegionRow, SentPacket
from twin.transport.roce.state import Roce


class NicSettings(State):
    """The settings that every transport has, as the kernels read them."""

    planes: int
    mtu_bytes: int
    first_psn: int
    bitmap_words: int
    """The size of each QP's part of `bitmaps`, a power of two."""
    regions_per_nic: int
    most_qps: int
    """The most QPs on any NIC of the cluster, and at least 1."""
    cached_qps: int
    qp_miss_ps: int


class TrafficCounts(State):
    """Counts of bytes and packets."""

    posted_bytes: int
    open_messages: int
    """The messages of job 0 that have been posted and have not completed."""
    data: int
    retransmitted: int
    control: int
    placed: int
    duplicate: int
    refused: int
    reordered: int
    reordered_total_psns: int
    reordered_max_psns: int
    progress_ps: int
    """When a cumulative ACK of job 0 last advanced."""


class Recovery(State):
    """How often each way of recovering ran."""

    nacks: int
    losses_by_path_order: int
    losses_by_time: int
    lost_resends: int
    timeouts: int
    tail_probes: int
    cancelled_resends: int
    evs_skipped: int
    evs_retired: int
    evs_replaced: int
    evs_revived: int
    evs_relapsed: int
    evs_retired_for_good: int
    ev_probes: int
    reverse_probes: int
    port_status_updates: int
    qps_remapped: int
    mpr_stalls: int
    mpr_changes: int
    quick_adapts: int
    paced_waits: int
    window_penalties: int
    qp_misses: int


class Pools(State):
    """The pools that QPs borrow from. Python grows them, between events, once one is `short`."""

    short: bool
    messages: Slots
    ev_tables: Slots
    evs_per_table: int
    free_rings: Table[I32]
    """For each size of ring, the first of a list that is linked through `SentPacket.message`."""
    rings_end: int

    # The most that one event can take.
    packet_margin: int
    message_margin: int
    ev_table_margin: int
    ring_margin: int


class Mapper(State):
    """The state of Clustermapper's agents."""

    period_ps: int
    nics_per_t0: int
    last_nics: int
    """The NICs on each T0 from `last_t0` on, which may be part full."""
    last_t0: int
    slots: int
    """The probes on each port: one through the T0, then one through each uplink of its share."""
    loops: Table[Loop]


class Transport(State):
    """A range of NICs. What other kinds of transport would add to them stays empty."""

    settings: NicSettings
    paths: Paths
    routes: Routes
    links: Links
    outbox: Outbox
    pools: Pools
    traffic: TrafficCounts
    recovery: Recovery
    mapper: Mapper
    denylist_version: int

    nics: Table[NicRow]
    carrier: Table[I64]
    """Each NIC's live ports, which it reads at its `changed_ps`."""
    regions: Table[RegionRow]
    qps: Table[QpRow]
    deadlines_ps: Table[I64]
    """Each QP's next timer, apart from the QP so that a NIC can scan them quickly."""
    bitmaps: Table[I64]
    """For each QP, a ring of bits that marks the packets it holds out of order."""
    messages: Table[MessageRow]
    sent: Table[SentPacket]
    plane_bytes: Table[I64]

    # What MRC and UET add.
    multipath: Multipath
    nscc: Nscc
    rccc: Rccc
    policy: PathPolicy
    probes_answered_ps: Table[I64]
    """When each port's answers to EV probes will have had their share of its rate."""
    cursors: Table[Shuffle]
    """Where each QP stands in the shuffled order of its EVs in each plane."""
    reverse_paths: Table[I16]
    """The paths of each QP's control packets, stored as path + 1 so that 0 means unknown."""
    evs: Table[EvRow]
    ev_tables: Table[I32]
    """For each QP and plane, its table among `evs`."""
    ev_marks: Table[I64]
    """For each QP, a bit for each active EV that is not GOOD. Sending seldom needs more."""
    ev_counts: Table[I64]
    """How many EVs are in each state."""

    # What RoCE and InfiniBand add.
    roce: Roce
