"""A program: the dependency graph of one training step, which every rank repeats."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


class Pairs(NamedTuple):
    """Ranks that need a connection. A pair needs one for each of its lanes."""

    first: Numbers
    second: Numbers
    lane: Numbers


@dataclass(frozen=True, eq=False)
class Groups:
    """Ranks in order, cut into consecutive groups of one size."""

    members: Numbers
    size: int

    @property
    def count(self) -> int:
        return len(self.members) // self.size

    def pairs(self, first: Numbers, second: Numbers) -> Pairs:
        """Those pairs of positions, in every group."""
        rows = self.members.reshape(self.count, self.size)
        lanes = np.zeros(self.count * len(first), np.int64)
        return Pairs(rows[:, first].ravel(), rows[:, second].ravel(), lanes)

    def all_pairs(self) -> Pairs:
        return self.pairs(*np.triu_indices(self.size, 1))


class Node(Protocol):
    """An op, kept whole: an engine expands it only as it runs."""

    @property
    def name(self) -> str: ...

    def ranks(self) -> Numbers:
        """The ranks that have something to do in it."""

    def pairs(self) -> Pairs: ...


@dataclass(frozen=True, eq=False)
class Compute:
    members: Numbers
    time_ps: int
    jitter: float
    """The standard deviation of the time, as a fraction of it."""
    name: str = "compute"

    def ranks(self) -> Numbers:
        return self.members if self.time_ps else self.members[:0]

    def pairs(self) -> Pairs:
        return Pairs(*np.zeros((3, 0), np.int64))


@dataclass(frozen=True, eq=False)
class Program:
    """A rank starts a node once it has ended those in `after`, passing through any that it has no
    part in, and starts the next step once it has ended them all. Nodes that are not ordered
    overlap.
    """

    nodes: Sequence[Node]
    after: Sequence[Sequence[int]]
    """For each node, the earlier ones that it waits for."""

    @classmethod
    def in_order(cls, nodes: Sequence[Node]) -> Self:
        return cls(nodes, [[index - 1] if index else [] for index in range(len(nodes))])

    def ranks(self) -> Numbers:
        """The ranks that have something to do."""
        return np.unique(np.concatenate([node.ranks() for node in self.nodes]))

    def senders(self) -> Numbers:
        """The ranks that have traffic."""
        ranks = [node.ranks() for node in self.nodes if not isinstance(node, Compute)]
        return np.unique(np.concatenate([np.zeros(0, np.int64), *ranks]))
