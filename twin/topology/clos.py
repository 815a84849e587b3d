"""Folded Clos fabrics of any number of tiers.

Each tier is made of blocks: a T0, the T1s of a pod, and so on. Every switch of a block has its own
few parents in the block above, and shares them with the switch in its place in the sibling blocks.

Consecutive NICs take turns among `rails` T0s until those are full, and then go on to the next so
many. With as many rails as a host has NICs, each T0 has one NIC of each of its hosts.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from twin.topology.graph import Graph, Numbers, plugged
from twin.topology.interface import Topology

N = TypeVar("N", int, Numbers)


class Stage(NamedTuple):
    """How a tier is joined to the one above."""

    children: int
    """Blocks under one block of the upper tier."""
    parents: int
    """Upper switches that one lower switch reaches."""
    parallel: int
    rate_bps: int


@dataclass(frozen=True, kw_only=True)
class Clos(Topology):
    """Its sizes come from formulas, so that many shapes can be tried without wiring them."""

    gpus_per_t0: int
    rails: int
    """It divides the GPUs."""
    stages: tuple[Stage, ...]

    def describe(self) -> str:
        return f"{self._on_planes} of {len(self.by_tier)} tiers"

    @property
    def _on_planes(self) -> str:
        return f"on {self.planes} plane{'s' * (self.planes > 1)}"

    def leaf_of(self, gpus: N) -> N:
        return gpus // (self.gpus_per_t0 * self.rails) * self.rails + gpus % self.rails

    def downlink_of(self, gpus: N) -> N:
        """The port of its T0 that each NIC is plugged into."""
        return gpus // self.rails % self.gpus_per_t0

    def gpu_at(self, t0: N, downlink: N) -> N:
        """The NIC on a T0's port. For an empty port, that is beyond the last."""
        return (t0 // self.rails * self.gpus_per_t0 + downlink) * self.rails + t0 % self.rails

    def gpus_under(self, t0: int) -> range:
        stop = min(self.gpu_at(t0, self.gpus_per_t0), self.gpus)
        return range(self.gpu_at(t0, 0), stop, self.rails)

    @cached_property
    def t0_per_plane(self) -> int:
        """The number of T0s in a plane, of which the last of each rail may be part full."""
        return count_t0s(self.gpus, self.gpus_per_t0, self.rails)

    def blocks(self) -> list[tuple[int, int]]:
        """The blocks of each tier of a plane, and the switches in each block."""
        tiers = [(self.t0_per_plane, 1)]
        for stage in self.stages:
            blocks, width = tiers[-1]
            tiers.append((-(-blocks // stage.children), width * stage.parents))
        return tiers

    def wire(self) -> Graph:
        tiers = self.blocks()
        counts = [blocks * width for blocks, width in tiers]
        starts, lower, upper = np.cumsum([0, *counts]), [], []
        for tier, stage in enumerate(self.stages):
            blocks, width = tiers[tier]
            shape = (blocks, width, stage.parents, stage.parallel)
            block, place, parent, _ = np.indices(shape).reshape(4, -1)
            lower.append(starts[tier] + block * width + place)
            above = (block // stage.children * width + place) * stage.parents + parent
            upper.append(starts[tier + 1] + above)
        planes = starts[-1] * np.arange(self.planes + 1)
        first_ports, peers_of = plugged(
            self.leaf_of(np.arange(self.gpus))[:, None] + planes[:-1],
            (planes[:-1, None] + np.concatenate(lower)).ravel(),
            (planes[:-1, None] + np.concatenate(upper)).ravel(),
            self.switches,
        )
        tier_of = np.tile(np.repeat(np.arange(len(counts)), counts), self.planes)
        return Graph(self.gpus, self.planes, first_ports, peers_of, tier_of, planes, is_clos=True)

    @property
    def is_fat_tree(self) -> bool:
        return True

    @property
    def has_planes(self) -> bool:
        return True

    @property
    def nics_per_leaf(self) -> int:
        return self.gpus_per_t0

    @property
    def nics_per_block(self) -> int:
        return self.gpus_per_t0 * self.rails

    @property
    def switches(self) -> int:
        return self.planes * sum(blocks * width for blocks, width in self.blocks())

    @property
    def links(self) -> int:
        pairs = zip(self.blocks(), self.stages, strict=False)
        trunks = sum(blocks * width * s.parents * s.parallel for (blocks, width), s in pairs)
        return self.planes * (self.gpus + trunks)

    @property
    def route_count(self) -> int:
        return self.switches // self.planes * self.t0_per_plane

    def switch_capacities_bps(self) -> Numbers:
        down_bps = np.bincount(self.leaf_of(np.arange(self.gpus))) * self.tier(0).rate_bps
        tiers = []
        for (blocks, width), stage in zip(self.blocks(), self.stages, strict=False):
            pair_bps = stage.parallel * stage.rate_bps
            tiers.append(np.repeat(down_bps + stage.parents * pair_bps, width))
            down_bps = np.bincount(np.arange(blocks) // stage.children) * pair_bps
        tiers.append(np.repeat(down_bps, self.blocks()[-1][1]))
        return np.tile(np.concatenate(tiers), self.planes)

    @property
    def radix(self) -> int:
        """The ports of the largest switch."""
        downs = [self.gpus_per_t0, *(stage.children * stage.parallel for stage in self.stages)]
        ups = [*(stage.parents * stage.parallel for stage in self.stages), 0]
        return max(down + up for down, up in zip(downs, ups, strict=True))

    @property
    def height(self) -> int:
        """The highest tier that a path needs."""
        return sum(blocks > 1 for blocks, _ in self.blocks())

    @property
    def oversubscription(self) -> float:
        """What the NICs of a full block can send, over what can leave it, at the worst tier."""
        offered_bps, ratios = self.gpus_per_t0 * self.tier(0).rate_bps, []
        for (_, width), stage in zip(self.blocks()[: self.height], self.stages, strict=False):
            ratios.append(offered_bps / (width * stage.parents * stage.parallel * stage.rate_bps))
            offered_bps *= stage.children
        return max(ratios, default=1.0)

    @property
    def average_path_links(self) -> float:
        blocks, pairs, climbs = self.leaf_of(np.arange(self.gpus)), self.gpus * (self.gpus - 1), 0
        for stage in self.stages:
            climbs += self.gpus**2 - int(np.square(np.bincount(blocks)).sum())
            blocks = blocks // stage.children
        return 2 + 2 * climbs / pairs if pairs else 0.0

    @cached_property
    def longest_path_links(self) -> int:
        return 2 * self.height + 2


class Rail(Clos):
    def describe(self) -> str:
        return f"{self._on_planes} of {len(self.by_tier)} rail-optimised tiers"


def count_t0s(gpus: int, gpus_per_t0: int, rails: int) -> int:
    return -(-gpus // (gpus_per_t0 * rails)) * rails
