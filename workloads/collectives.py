"""AllReduce, ReduceScatter, AllGather and all-to-all."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from workloads.program import Groups, Numbers, Pairs


@dataclass(frozen=True, eq=False)
class Collective:
    name: Literal["all_reduce", "reduce_scatter", "all_gather", "all_to_all"]
    groups: Groups
    size_bytes: int
    """The whole buffer of one rank."""
    algorithm: Literal["ring", "tree", "direct"]
    """A tree is two binary trees, one the mirror of the other, that take alternate slices."""
    chunk_bytes: int | None
    """The largest slice in which data is pipelined. An all-to-all has nothing to pipeline."""

    @property
    def phases(self) -> int:
        return 2 if self.name == "all_reduce" else 1

    @property
    def pipelined_bytes(self) -> int:
        """What is cut into slices: the buffer in a tree, and otherwise a rank's share of it."""
        if self.algorithm == "tree":
            return self.size_bytes
        return -(-self.size_bytes // self.groups.size)

    @property
    def slices(self) -> int:
        slices = -(-self.pipelined_bytes // (self.chunk_bytes or self.pipelined_bytes))
        return slices + slices % 2 if self.algorithm == "tree" else slices

    def ranks(self) -> Numbers:
        return self.groups.members if self.groups.size > 1 else self.groups.members[:0]

    def pairs(self) -> Pairs:
        if self.algorithm == "direct":
            return self.groups.all_pairs()
        last = self.groups.size - 1
        if self.algorithm == "ring":
            positions = np.arange(last + 1 if last else 0)
            return self.groups.pairs(positions, np.roll(positions, -1))
        children = np.arange(1, last + 1)
        parents = (children - 1) // 2
        return self.groups.pairs(
            np.append(children, last - children), np.append(parents, last - parents)
        )
