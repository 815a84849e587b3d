"""AllReduce, ReduceScatter, AllGather and all-to-all, as a library has planned them."""

from dataclasses import dataclass
from typing import Literal

from workloads import graphs
from workloads.channels import Channels
from workloads.program import Groups, Numbers, Pairs

CollectiveName = Literal["all_reduce", "reduce_scatter", "all_gather", "all_to_all"]
Algorithm = Literal["ring", "tree", "direct", "node_tree", "nvls", "nvls_tree"]


def dense_pairs(groups: Groups, channels: Channels | None) -> Pairs:
    """The connections of an op in which every rank of a group sends to every other."""
    if channels is None:
        return groups.all_pairs()
    return graphs.all_to_all_pairs(groups.rows, channels.gpus_per_node, *channels.wiring)


@dataclass(frozen=True, eq=False)
class Collective:
    name: CollectiveName
    groups: Groups
    size_bytes: int
    """The whole buffer of one rank."""
    algorithm: Algorithm
    """`graphs.parents_of` has the trees. Those of one op take its slices in turn."""
    chunk_bytes: int | None = None
    """Without channels, the largest slice in which data is pipelined."""
    channels: Channels | None = None
    """Without them, each slice is a Write that is posted as soon as its data is there."""

    @property
    def phases(self) -> int:
        return 2 if self.name == "all_reduce" else 1

    @property
    def is_tree(self) -> bool:
        return self.algorithm not in ("ring", "direct")

    @property
    def pipelined_bytes(self) -> int:
        """What is cut into slices: the buffer in a tree, and otherwise a rank's share of it."""
        return self.size_bytes if self.is_tree else -(-self.size_bytes // self.groups.size)

    @property
    def slices(self) -> int:
        if self.channels:
            abreast = self.channels.count * self.channels.burst
            return abreast * -(-self.pipelined_bytes // (abreast * self.channels.piece_bytes))
        slices = -(-self.pipelined_bytes // (self.chunk_bytes or self.pipelined_bytes))
        return slices + slices % 2 if self.is_tree else slices

    def ranks(self) -> Numbers:
        return self.groups.members if self.groups.size > 1 else self.groups.members[:0]

    def edges(self) -> graphs.Edges:
        """Of a ring or a tree."""
        gpus_per_node = self.channels.gpus_per_node if self.channels else 1
        return graphs.edges_of(self.algorithm, self.groups.rows // gpus_per_node)

    def pairs(self) -> Pairs:
        if self.algorithm == "direct" or self.groups.size == 1:
            return dense_pairs(self.groups, self.channels)
        rows, edges = self.groups.rows, self.edges()
        if self.channels:
            return graphs.channel_pairs(rows, edges, self.channels.count)
        first, second = (end.ravel() for end in edges.at_ends(rows))
        return Pairs(first, second, 0 * first)
