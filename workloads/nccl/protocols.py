"""NCCL's three protocols. The times, in microseconds, are those of its `graph/tuning.cc`."""

from typing import NamedTuple

from workloads.channels import Protocol

KIB = 1024
SLOTS = 8
NVLS_US, NVLS_TREE_HOP_US = 25.0, 20.9


class Latencies(NamedTuple):
    base_us: float
    nvlink_hop_us: float
    network_hop_us: float


class ProtocolRow(NamedTuple):
    wire_ratio: float
    slot_bytes: int
    """The payload of one of a channel's slots."""
    least_channel_bytes: int
    posts: int
    """The host's delays in one network hop."""
    ring: Latencies
    tree: Latencies
    tree_tenths: str
    """The tenths of its bandwidth that a tree keeps, for each power of two from 64 B. X is all."""


PROTOCOLS: dict[Protocol, ProtocolRow] = {
    "ll": ProtocolRow(
        wire_ratio=2,
        slot_bytes=32 * KIB,
        least_channel_bytes=4 * KIB,
        posts=1,
        ring=Latencies(6.6, 0.6, 2.7),
        tree=Latencies(6.8, 0.6, 5),
        tree_tenths="XXXX987777654456789XXXX",
    ),
    "ll128": ProtocolRow(
        wire_ratio=16 / 15,
        slot_bytes=600 * KIB * 15 // 16,
        least_channel_bytes=5 * KIB,
        posts=1,
        ring=Latencies(14, 1.9, 4),
        tree=Latencies(14, 1.25, 8.5),
        tree_tenths="XXXXX9888766666689999XX",
    ),
    "simple": ProtocolRow(
        wire_ratio=1,
        slot_bytes=512 * KIB,
        least_channel_bytes=32 * KIB,
        posts=3,
        ring=Latencies(8.4, 3.4, 14),
        tree=Latencies(8.4, 4, 14),
        tree_tenths="99999998766555567877899",
    ),
}
BARE_HOP_US = PROTOCOLS["ll"].ring.nvlink_hop_us
"""LL adds nothing to a hop, so this is NVLink's own latency."""
