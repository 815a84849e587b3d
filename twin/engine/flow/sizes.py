"""What an op sends on each of its connections."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.scenario.fabric.section import Fabric
from twin.scenario.transport.section import TransportSettings
from workloads import Collective, Moe, Node, Transfers
from workloads.channels import Channels
from workloads.pipelining import pipelining_of, refills_of
from workloads.traffic import is_dense

HUGE_PACKETS = 10_000_000
"""An op with more is many times what any close-up can run."""


class Sizes(NamedTuple):
    """What an op sends on one connection, or the mean where connections differ."""

    payload_bytes: float
    packets: float
    piece_bytes: float
    """What is passed on at once."""
    hops: int
    slices: int
    # The rest are as in `workloads.channels` and `workloads.pipelining`, if the op has channels.
    channels: int = 0
    loops: int = 1
    refills: float = 0
    nvlink_hops: int = 0
    nvlink_fill_bytes: float = 0
    nvlink_ratio: float = 1
    launch_ps: int = 0
    nvlink_hop_ps: int = 0
    network_hop_ps: int = 0


def transfer_packets(sizes_bytes: NDArray[Any], transport: TransportSettings) -> NDArray[Any]:
    stripes = transport.qps_per_peer
    packets: NDArray[Any] = stripes * np.ceil(sizes_bytes / stripes / transport.mtu_bytes).clip(1)
    return packets


def _of_collective(node: Collective, transport: TransportSettings) -> Sizes:
    size, slices, hops = node.groups.size, node.slices, node.phases
    if node.algorithm == "tree":
        pieces, piece_bytes = slices // 2, node.size_bytes / slices
    else:
        hops *= size - 1 if node.algorithm == "ring" else 1
        pieces, piece_bytes = hops * slices, node.size_bytes / size / slices
    stripes = transport.qps_per_peer if node.name == "all_to_all" else 1
    packets = stripes * max(1, math.ceil(piece_bytes / stripes / transport.mtu_bytes))
    return Sizes(pieces * piece_bytes, pieces * packets, piece_bytes, hops, slices)


def _with_channels(
    node: Collective | Moe, channels: Channels, transport: TransportSettings
) -> Sizes:
    """Each piece is split over its channel's QPs, and has a clear-to-send."""
    pipe, stripes = pipelining_of(node, channels), transport.qps_per_peer
    packets = 1 + stripes * math.ceil(pipe.piece_bytes / stripes / transport.mtu_bytes)
    return Sizes(
        payload_bytes=pipe.pieces * pipe.piece_bytes,
        packets=pipe.pieces * packets,
        piece_bytes=pipe.piece_bytes,
        hops=1 if is_dense(node) else pipe.hops,
        slices=pipe.abreast,
        channels=channels.count,
        loops=pipe.loops,
        refills=refills_of(node, channels, pipe.pieces),
        nvlink_hops=pipe.nvlink_hops,
        nvlink_fill_bytes=pipe.nvlink_fill_bytes,
        nvlink_ratio=channels.nvlink_ratio,
        launch_ps=channels.launch_ps,
        nvlink_hop_ps=channels.nvlink_hop_ps,
        network_hop_ps=channels.network_hop_ps,
    )


def wire_time_ps(sizes: Sizes, connections: int, fabric: Fabric) -> float:
    """The time that a NIC needs to send the op on so many connections."""
    return 8e12 * sizes.payload_bytes * connections / (fabric.planes * fabric.link_rate_bps)


def sizes_of(node: Node, transport: TransportSettings) -> Sizes:
    if isinstance(node, Collective | Moe) and node.channels:
        return _with_channels(node, node.channels, transport)
    if isinstance(node, Collective):
        return _of_collective(node, transport)
    if isinstance(node, Moe):
        stripes, mtu_bytes = transport.qps_per_peer, transport.mtu_bytes
        pair_bytes = node.pair_bytes
        part_empty = stripes / 2 * (node.token_bytes % (stripes * mtu_bytes) > 0)
        packets = max(stripes, pair_bytes / mtu_bytes + part_empty)
        return Sizes(pair_bytes, packets, pair_bytes, 1, 1)
    assert isinstance(node, Transfers)
    mean_bytes = float(node.sizes_bytes.mean())
    return Sizes(
        mean_bytes, float(transfer_packets(node.sizes_bytes, transport).mean()), mean_bytes, 1, 1
    )
