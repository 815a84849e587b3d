"""Chooses the algorithm and the protocol with the least latency + bytes / bandwidth.

These are NCCL's estimates for choosing. What the choice then takes comes out of the engines.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from workloads.channels import Protocol, Spread
from workloads.nccl.hardware import MOST_RINGS, Hardware, nics_used
from workloads.nccl.protocols import NVLS_TREE_HOP_US, NVLS_US, PROTOCOLS
from workloads.nccl.tuning import Rule

_LL_ACROSS_NODES = (39.0, 20.4)
"""LL's limit in GB/s, on two nodes and on more."""
_RING_PLATEAU = 1.4


class Option(NamedTuple):
    algorithm: Literal["ring", "tree", "nvls"]
    protocol: Protocol
    latency_us: float
    gb_per_s: float

    def time_us(self, size_bytes: int) -> float:
        rate, doublings = self.gb_per_s, (size_bytes >> 6).bit_length() - 1
        tenths = PROTOCOLS[self.protocol].tree_tenths
        if self.algorithm == "tree" and 0 <= doublings < len(tenths):
            rate *= "0123456789X".index(tenths[doublings]) / 10
        return self.latency_us + size_bytes / rate / 1e3


class Tuner:
    """For the groups of one op."""

    def __init__(self, hardware: Hardware, spread: Spread, ranks: int) -> None:
        self._hardware, self._spread, self._ranks = hardware, spread, ranks
        self._generation, self._column = hardware.generation, min(spread.nodes, 3) - 1
        self._levels = spread.nodes.bit_length() - 1
        self._nics_rate = nics_used(spread) * hardware.nic_gb_per_s
        self._ll_rate = (self._generation.ll_in_node, *_LL_ACROSS_NODES)[self._column]
        self._rings = self._generation.rings_in_node
        if spread.nodes > 1:
            needed = round(self._bus_rate(self._nics_rate) / self._generation.fastest_ring)
            self._rings = min(max(nics_used(spread), needed), MOST_RINGS)

    def _bus_rate(self, network_rate: float) -> float:
        spread = self._spread
        nvlink_rate = self._hardware.ring_rate(spread) if spread.most > 1 else math.inf
        return min(nvlink_rate, network_rate if spread.nodes > 1 else math.inf)

    @property
    def _tree_network_rate(self) -> float:
        """Between two nodes, a tree sends half of what it does among more."""
        return self._nics_rate * (2 if self._spread.nodes == 2 else 1)

    def _ring(self, protocol: Protocol, phases: int) -> Option:
        row, nodes, rate = PROTOCOLS[protocol], self._spread.nodes, self._bus_rate(self._nics_rate)
        if protocol == "ll":
            rate = min(rate / 2, self._ll_rate)
        elif protocol == "ll128":
            rate = min(0.92 * rate, self._rings * self._generation.ring_ll128)
        hops, far_hops = phases * (self._ranks - 1), phases * (nodes - 1)
        near_us = max(row.ring.nvlink_hop_us, row.posts * (nodes > 1))
        far_us = (row.tree if self._spread.most == 1 else row.ring).network_hop_us
        latency_us = row.ring.base_us + (hops - far_hops) * near_us + far_hops * far_us
        if protocol == "simple" and nodes > 1 and phases == 2:
            latency_us *= _RING_PLATEAU
        return Option("ring", protocol, latency_us, rate * self._ranks / hops)

    def _tree(self, protocol: Protocol) -> Option:
        generation, column, times = self._generation, self._column, PROTOCOLS[protocol].tree
        rate = 0.92 * self._bus_rate(self._tree_network_rate)
        rate = min(rate, self._rings * generation.tree[column])
        if protocol == "ll":
            rate = min(rate / 3.8, self._ll_rate)
        elif protocol == "ll128":
            rate *= 15 / 16 if column else 7 / 9
            rate = min(rate, self._rings * generation.tree_ll128[column])
        chain_us = (self._ranks // self._spread.nodes - 1) * times.nvlink_hop_us
        latency_us = times.base_us + 2 * (chain_us + self._levels * times.network_hop_us)
        return Option("tree", protocol, latency_us, rate / 2)

    def _nvls(self) -> Option:
        heads = nics_used(self._spread)
        rate = self._hardware.nvls_rate(self._spread) / (1 + 1 / heads)
        if self._spread.nodes > 1:
            most = heads * self._generation.nvls_tree[self._column]
            rate = min(rate, min(most, self._tree_network_rate) / 2)
        return Option("nvls", "simple", NVLS_US + 2 * self._levels * NVLS_TREE_HOP_US, rate)

    def _options(self, name: str, algorithm: str | None) -> Iterator[Option]:
        for protocol in PROTOCOLS:
            yield self._ring(protocol, 2 if name == "all_reduce" else 1)
            if name == "all_reduce":
                yield self._tree(protocol)
        has_nvls = self._hardware.nvls_efficiency and self._spread.fewest > 1
        if name == "all_reduce" and (has_nvls or algorithm == "nvls"):
            yield self._nvls()

    def choose(
        self,
        name: str,
        size_bytes: int,
        algorithm: str | None,
        protocol: Protocol | None,
        rule: Rule | None = None,
    ) -> Option:
        """The best of the options that have the algorithm and the protocol, where one is named.
        Among those, a rule's algorithm and protocol come first."""
        wish = rule or Rule()
        return min(
            (
                option
                for option in self._options(name, algorithm)
                if algorithm in (None, option.algorithm) and protocol in (None, option.protocol)
            ),
            key=lambda option: (
                wish.algorithm not in (None, option.algorithm),
                wish.protocol not in (None, option.protocol),
                option.time_us(size_bytes),
            ),
        )
