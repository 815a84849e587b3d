"""The pieces of an op that has channels, and the hops that they must take one after another.

The flow model and the estimates time an op from these.
"""

import math
from typing import NamedTuple

from workloads.channels import Channels
from workloads.collectives import Collective
from workloads.moe import Moe


class Pipelining(NamedTuple):
    piece_bytes: float
    """With the protocol's flags."""
    pieces: float
    """On one edge, over all its channels."""
    abreast: int
    """The pieces that take each hop together."""
    hops: int
    """In a ring, those of one loop. Otherwise those across the fabric, from first to last."""
    loops: int = 1
    """A rank begins a ring's next loop when it has ended the last."""
    nvlink_hops: int = 0
    """Outside a ring, the hops within nodes. Other trees keep NVLink busy meanwhile."""
    nvlink_fill_bytes: float = 0
    """What NVLink carries while the fabric waits for it, or the other way round."""


def _exchange(pair_bytes: float, channels: Channels) -> Pipelining:
    pieces = channels.count * math.ceil(pair_bytes / channels.count / channels.piece_bytes)
    piece_bytes, spread = pair_bytes * channels.wire_ratio / pieces, channels.spread
    nvlink_hops = int(spread.nodes == 1 or spread.relays > 1)
    return Pipelining(piece_bytes, pieces, 1, int(spread.nodes > 1), nvlink_hops=nvlink_hops)


def _tree(node: Collective, channels: Channels, piece_bytes: float) -> Pipelining:
    spread, fill_bytes = channels.spread, 0.0
    hops, nvlink_hops = 2 * (spread.nodes - 1).bit_length(), 2 * (spread.most - 1)
    if node.algorithm == "nvls_tree" and nvlink_hops:
        nvlink_hops, fill_bytes = 2, channels.siblings * channels.count * piece_bytes
    abreast = channels.count // 2
    return Pipelining(piece_bytes, node.slices / 2, abreast, hops, 1, nvlink_hops, fill_bytes)


def refills_of(node: Collective | Moe, channels: Channels, pieces: float) -> float:
    """How often in a row a sender across the fabric needs its receiver's slots to come free."""
    waves = math.ceil((node.groups.size - 1) / (channels.rounds_at_once or node.groups.size))
    return waves * math.ceil(pieces / channels.count / channels.slots) - 1


def pipelining_of(node: Collective | Moe, channels: Channels) -> Pipelining:
    size = node.groups.size
    if isinstance(node, Moe):
        return _exchange(node.pair_bytes, channels)
    if node.algorithm == "direct":
        return _exchange(node.size_bytes / size, channels)
    piece_bytes = node.size_bytes * channels.wire_ratio / node.slices
    if node.algorithm == "ring":
        hops, abreast = node.phases * (size - 1), channels.count * channels.burst
        return Pipelining(
            piece_bytes / size, hops * node.slices, abreast, hops, node.slices // abreast
        )
    if node.algorithm == "nvls":
        # A GPU sends a piece for each head, and a head also sends its result. That is as a ring of
        # two hops, into the switch and out of it, whose pieces are whole loops.
        loops = node.slices // channels.count
        return Pipelining(piece_bytes * (channels.count + 1), loops, loops, 2)
    return _tree(node, channels, piece_bytes)
