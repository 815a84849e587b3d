"""How much a node of a program sends, and how far, worked out without listing its pairs."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workloads.channels import Channels
from workloads.collectives import Collective
from workloads.graphs import NVLS_HEAD_EDGES, heads_of
from workloads.moe import Moe
from workloads.pipelining import pipelining_of, refills_of
from workloads.program import Groups, Node, Numbers
from workloads.transfers import Transfers

_PS_PER_S = 1e12


@dataclass(frozen=True)
class ClusterRates:
    """As much of the hardware as a rough timing needs. Rates are of payload, for one GPU."""

    gpus_per_node: int
    gpus_per_t0: int
    nic_bytes_per_s: float
    nvlink_bytes_per_s: float
    oversubscription: float
    trip_s: float
    t0_trip_s: float
    """One way for a small packet under one T0, where `trip_s` is the longest path's."""
    nvlink_trip_s: float
    mtu_bytes: int
    rails: int = 1

    def t0_of(self, gpus: Numbers) -> Numbers:
        return gpus // (self.gpus_per_t0 * self.rails) * self.rails + gpus % self.rails


class RankBytes(NamedTuple):
    """Bytes that a rank sends."""

    nic: float = 0
    nvlink: float = 0
    uplinks: float = 0


class OpTraffic(NamedTuple):
    busiest: RankBytes = RankBytes()
    """The most that one rank sends or receives."""
    mean: RankBytes = RankBytes()
    ranks: int = 0
    trips: float = 0
    """One-way trips that must follow each other."""
    on_fabric: float = 0
    """The share of its pairs that are in different nodes."""
    messages: float = 0
    packets: float = 0
    launch_s: float = 0
    fill_s: float = 0
    chain_s: float = 0
    """With channels, these take the place of `trips`: the op takes its launch, and then the time of
    its bytes and its fill, or its chain of hops if that is longer."""
    links: int = 0
    """The ends of channels, over all its ranks."""


def is_dense(node: Node) -> bool:
    """Whether every rank of a group sends to every other."""
    return isinstance(node, Moe) or (isinstance(node, Collective) and node.algorithm == "direct")


def wiring_of(node: Node) -> tuple[int, int]:
    """The channels of each edge, or 0, and the GPUs that relay for each other."""
    channels = node.channels if isinstance(node, Collective | Moe) else None
    return channels.wiring if channels else (0, 1)


def layout_of(node: Node) -> Hashable:
    """A key that is equal for nodes that have the same pairs because they share their objects."""
    if isinstance(node, Transfers):
        return id(node.sources), id(node.destinations)
    if isinstance(node, Collective):
        return node.groups, node.algorithm, wiring_of(node)
    return (node.groups, "direct", wiring_of(node)) if isinstance(node, Moe) else None


def peers_beyond(groups: Groups, block: int | Numbers) -> Numbers:
    """For each member, those of its group that are not in the same block. That is so many GPUs, or
    is given for each member."""
    blocks = groups.members // block if isinstance(block, int) else block
    keys = np.arange(len(groups.members)) // groups.size << 32 | blocks
    _, cells, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return groups.size - counts[cells]


class TrafficEstimator:
    """Works out each layout once. The nodes must outlive it, since it goes by their identity."""

    def __init__(self, cluster: ClusterRates) -> None:
        self._cluster = cluster
        self._known: dict[Hashable, OpTraffic] = {}
        self._spreads: dict[Hashable, tuple[RankBytes, RankBytes]] = {}

    def traffic(self, node: Node) -> OpTraffic:
        key: Hashable
        if isinstance(node, Transfers):
            key = (layout_of(node), id(node.sizes_bytes))
        elif isinstance(node, Moe):
            key = (
                node.groups,
                node.copies,
                node.token_bytes,
                node.experts,
                node.skew,
                node.channels,
            )
        elif isinstance(node, Collective):
            key = (
                node.groups,
                node.phases,
                node.size_bytes,
                node.algorithm,
                node.slices,
                node.channels,
            )
        else:
            return OpTraffic()
        if key not in self._known:
            self._known[key] = (
                self._of_transfers(node) if isinstance(node, Transfers) else self._of_groups(node)
            )
        return self._known[key]

    def _of_transfers(self, node: Transfers) -> OpTraffic:
        far, up = self._crossings(node.sources, node.destinations)
        loads = [node.sizes_bytes * far, node.sizes_bytes * ~far, node.sizes_bytes * up]
        ranks, ends = np.unique([node.sources, node.destinations], return_inverse=True)
        senders = np.count_nonzero(np.bincount(ends[0]))
        nic, nvlink = (max(np.bincount(end, load).max() for end in ends) for load in loads[:2])
        uplinks = np.bincount(self._cluster.t0_of(node.sources), loads[2]).max()
        mean = RankBytes(loads[0].sum() / senders, loads[1].sum() / senders)
        mean = mean._replace(uplinks=uplinks / self._cluster.gpus_per_t0)
        packets = float(np.ceil(loads[0] / self._cluster.mtu_bytes).sum())
        return OpTraffic(RankBytes(nic, nvlink), mean, len(ranks), 2, far.mean(), len(far), packets)

    def _crossings(self, first: Numbers, second: Numbers) -> tuple[Numbers, Numbers]:
        """For each pair, whether it leaves its node, and whether its T0 too."""
        node, t0_of = self._cluster.gpus_per_node, self._cluster.t0_of
        far = first // node != second // node
        return far, far & (t0_of(first) != t0_of(second))

    def _spread(self, node: Collective | Moe) -> tuple[RankBytes, RankBytes]:
        """The shares of a rank's bytes that take each way: at most, and on average."""
        if is_dense(node):
            blocks = (self._cluster.gpus_per_node, self._cluster.t0_of(node.groups.members))
            far, up = (peers_beyond(node.groups, size) / (node.groups.size - 1) for size in blocks)
            up = np.minimum(up, far)
        else:
            far, up = (each.astype(float) for each in self._crossings(*node.pairs()[:2]))
        return RankBytes(far.max(), 1 - far.min()), RankBytes(far.mean(), 1 - far.mean(), up.mean())

    def _edge_counts(self, node: Collective | Moe, relays: int) -> tuple[RankBytes, RankBytes]:
        """The edges on which a rank sends by each way: at most, and on average."""
        groups, cluster = node.groups, self._cluster
        if isinstance(node, Moe) or is_dense(node):
            far = peers_beyond(groups, cluster.gpus_per_node)
            near = groups.size - 1 - far // relays
            places = np.arange(len(groups.members)) % relays
            t0s = cluster.t0_of(groups.members) * relays + places
            under_t0 = groups.size - peers_beyond(groups, t0s)
            up = np.minimum(groups.size - relays * under_t0, far)
        else:
            edges = node.edges()
            is_far, is_up = self._crossings(*edges.at_ends(groups.rows))
            senders = np.arange(groups.count)[:, None] * groups.size + edges.senders
            far, near, up = (
                np.bincount(senders[used], minlength=len(groups.members))
                for used in (is_far, ~is_far, is_up)
            )
            if node.algorithm == "nvls_tree":
                is_head = heads_of(groups.rows // cluster.gpus_per_node).ravel()
                near[is_head & (near > 0)] = NVLS_HEAD_EDGES
        return RankBytes(far.max(), near.max()), RankBytes(far.mean(), near.mean(), up.mean())

    def _with_channels(self, node: Collective | Moe, channels: Channels) -> OpTraffic:
        if (layout := layout_of(node)) not in self._spreads:
            self._spreads[layout] = self._edge_counts(node, channels.spread.relays)
        most, mean = self._spreads[layout]
        cluster, pipe, size = self._cluster, pipelining_of(node, channels), node.groups.size
        ranks, skew = len(node.groups.members), 1.0
        if isinstance(node, Moe):
            skew = node.skew * size / min(size, node.experts)
        edge_bytes, ratio = pipe.pieces * pipe.piece_bytes, channels.nvlink_ratio
        near_s = cluster.nvlink_trip_s + channels.nvlink_hop_ps / _PS_PER_S
        trip_s = cluster.t0_trip_s
        if mean.nic:
            trip_s += (cluster.trip_s - trip_s) * mean.uplinks / mean.nic
        far_s = trip_s + channels.network_hop_ps / _PS_PER_S
        near_piece_s = pipe.piece_bytes * ratio / cluster.nvlink_bytes_per_s
        far_piece_s = pipe.piece_bytes / cluster.nic_bytes_per_s
        on_fabric, chain_s = mean.nic / (mean.nic + mean.nvlink), 0.0
        # The first clear-to-send, and what the last ACK takes beyond its piece's own delay.
        fill_s = (trip_s + max(2 * trip_s - far_s, 0)) * (on_fabric > 0)
        if isinstance(node, Collective) and node.algorithm in ("ring", "nvls"):
            hop_s = on_fabric * (far_s + far_piece_s) + (1 - on_fabric) * (near_s + near_piece_s)
            rest_s = (pipe.abreast - 1) * (far_piece_s if on_fabric else near_piece_s)
            chain_s = pipe.hops * pipe.loops * hop_s + rest_s + fill_s
        else:
            fill_s += pipe.hops * far_s + max(pipe.hops - 1, 0) * pipe.abreast * far_piece_s
            fill_s += pipe.nvlink_fill_bytes * ratio / cluster.nvlink_bytes_per_s
            own_s = pipe.pieces * skew * max(most.nic * far_piece_s, most.nvlink * near_piece_s)
            chain_s = own_s + fill_s + pipe.nvlink_hops * near_s
            chain_s += max(pipe.nvlink_hops - 1, 0) * pipe.abreast * near_piece_s
        if on_fabric:
            cycle_s = far_s + far_piece_s + trip_s
            chain_s = max(chain_s, refills_of(node, channels, pipe.pieces) * cycle_s + fill_s)
        far_pieces = ranks * mean.nic * pipe.pieces
        weights = (edge_bytes, edge_bytes * ratio, edge_bytes)
        return OpTraffic(
            busiest=RankBytes(*(np.multiply(most, weights) * skew)),
            mean=RankBytes(*np.multiply(mean, weights)),
            ranks=ranks,
            trips=max(pipe.pieces / (channels.count * channels.slots), 2),
            on_fabric=on_fabric,
            messages=2 * far_pieces + ranks * mean.nvlink * pipe.pieces,
            packets=far_pieces * (1 + math.ceil(pipe.piece_bytes / cluster.mtu_bytes)),
            launch_s=channels.launch_ps / _PS_PER_S,
            fill_s=fill_s,
            chain_s=chain_s,
            links=round(2 * ranks * (mean.nic + mean.nvlink) * channels.count),
        )

    def _of_groups(self, node: Collective | Moe) -> OpTraffic:
        if node.groups.size == 1:
            return OpTraffic()
        if node.channels:
            return self._with_channels(node, node.channels)
        if (layout := layout_of(node)) not in self._spreads:
            self._spreads[layout] = self._spread(node)
        most, mean = self._spreads[layout]
        size, ranks, mtu_bytes = node.groups.size, len(node.groups.members), self._cluster.mtu_bytes
        messages, skew, trips = float(ranks * (size - 1)), 1.0, 2.0
        if isinstance(node, Moe):
            rank_bytes = node.copies * node.token_bytes * (size - 1) / size
            skew = node.skew * size / min(size, node.experts)
            packets = max(messages, ranks * rank_bytes / mtu_bytes)
        else:
            rank_bytes = node.phases * node.size_bytes * (size - 1) / size
            messages *= node.phases * node.slices / (size if node.algorithm == "tree" else 1)
            rounds = {"ring": size - 1, "tree": math.log2(size), "direct": 1}
            trips = node.phases * rounds[node.algorithm] + 1
            packets = messages * max(1, math.ceil(ranks * rank_bytes / messages / mtu_bytes))
        return OpTraffic(
            RankBytes(*(share * rank_bytes * skew for share in most)),
            RankBytes(*(share * rank_bytes for share in mean)),
            ranks,
            trips,
            mean.nic,
            messages,
            packets * mean.nic,
        )
