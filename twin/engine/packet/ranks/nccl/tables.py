"""Lays out what the kernels read of an op that has channels."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.packet.ranks.nccl.fifos import CLEAR_TO_SEND_BYTES
from twin.engine.packet.ranks.state import TreeNode
from twin.jit import NONE
from workloads import Collective, Moe
from workloads.channels import Channels
from workloads.graphs import ROOT, parents_of
from workloads.program import Numbers

_BLOCK_RANKS = 8


def tree_nodes(node: Collective, channels: Channels) -> NDArray[Any]:
    """Return each member's place in each tree, by member and tree."""
    nodes = node.groups.rows // channels.gpus_per_node
    parents = parents_of(node.algorithm, nodes, channels.count)
    rows, size = np.zeros(parents.size, TreeNode.dtype), node.groups.size
    rows["parent"], rows["first_child"], rows["next_sibling"] = parents.ravel(), NONE, NONE
    children = np.flatnonzero(parents != ROOT)
    above = children - children % size + parents.ravel()[children]
    order = np.argsort(above, kind="stable")
    children, above = children[order], above[order]
    rows["edge"][children] = 1 + np.arange(len(above)) - np.searchsorted(above, above)
    rows["children"] = np.bincount(above, minlength=len(rows))
    is_near = nodes.ravel()[children % nodes.size] == nodes.ravel()[above % nodes.size]
    rows["near_children"] = np.bincount(above[is_near], minlength=len(rows))
    rows["first_child"][above[::-1]] = children[::-1] % size
    rows["next_sibling"][children[:-1]] = children[1:] % size
    return rows.reshape(len(parents), -1).T.ravel()


@cache
def block_offsets(blocks: int) -> Numbers:
    """The triangular numbers modulo the next power of two, which give each offset once."""
    span = 1 << (blocks - 1).bit_length()
    offsets = np.arange(span).cumsum() % span
    return np.compress(offsets < blocks, offsets)


def block_size(size: int, channels: Channels) -> int:
    block, relays = math.gcd(_BLOCK_RANKS, size, channels.spread.fewest), channels.spread.relays
    return relays if block % relays else block


def _exchange_sizes(node: Collective | Moe, channels: Channels) -> tuple[int, int]:
    """The most pieces on a link, and the most bytes in one."""
    if isinstance(node, Moe):
        pair_bytes = (math.ceil(node.copies * node.shares().max()) + 1) * node.token_bytes
    else:
        pair_bytes = node.pipelined_bytes
    link_bytes = -(-pair_bytes // channels.count)
    return -(-link_bytes // channels.piece_bytes), min(link_bytes, channels.piece_bytes)


def fields_of(node: Collective | Moe, channels: Channels, most_children: int) -> dict[str, Any]:
    size, spread = node.groups.size, channels.spread
    if isinstance(node, Moe) or node.algorithm == "direct":
        edges = size * (1 + (spread.relays > 1))
        link_pieces, piece_bytes = _exchange_sizes(node, channels)
    else:
        edges, piece_bytes = 1 + most_children, -(-node.pipelined_bytes // node.slices)
        rounds = 1 if node.is_tree else node.phases * (size - 1)
        link_pieces = rounds * node.slices // channels.count
    copied = ("burst", "slots", "piece_bytes", "rounds_at_once", "wire_ratio", "nvlink_ratio")
    times = ("launch_ps", "nvlink_hop_ps", "network_hop_ps")
    return {name: getattr(channels, name) for name in (*copied, *times)} | {
        "channels": channels.count,
        "links": edges * channels.count,
        "link_pieces": link_pieces,
        "pieces": edges * channels.count * (link_pieces + 1),
        "slot_bytes": max(math.ceil(piece_bytes * channels.wire_ratio), CLEAR_TO_SEND_BYTES),
        "relays": spread.relays,
        "block_size": block_size(size, channels),
    }
