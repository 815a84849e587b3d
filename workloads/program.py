"""A program: the dependency graph of one training step, which its ranks repeat."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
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

    @property
    def rows(self) -> Numbers:
        return self.members.reshape(self.count, self.size)

    def pairs(self, first: Numbers, second: Numbers) -> Pairs:
        """The ranks at those pairs of positions, in every group."""
        lanes = np.zeros(self.count * len(first), np.int64)
        return Pairs(self.rows[:, first].ravel(), self.rows[:, second].ravel(), lanes)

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
class Role:
    """Ranks that do the same tasks. A task is a rank's part in a node, and it has one at most.

    A rank starts a task once it has ended those in `after`, and starts the next step once it has
    ended them all. Tasks that are not ordered overlap.
    """

    members: Numbers
    nodes: Sequence[int]
    """For each task, its node's place in the program."""
    after: Sequence[Sequence[int]]
    """For each task, the earlier tasks that it waits for."""
    cohort: int = 1
    """So many consecutive members meet in a collective after each stretch of compute, as those of
    a tensor-parallel group do. A flow model may give them one clock."""
    job: int = 0
    """Job 0 is the one that the run is about. Jobs share no rank and no node."""
    speeds: NDArray[np.float64] | float = 1.0
    """The lasting speed of each member's compute, which is 1 at most."""


@dataclass(frozen=True, eq=False)
class Program:
    """Ranks are GPU numbers. A rank has one role at most, which has just the nodes whose `ranks`
    include it. Nodes with the same members should share the array or the `Groups` object, since
    engines lay out each object once.
    """

    nodes: Sequence[Node]
    roles: Sequence[Role]

    @classmethod
    def in_order(cls, nodes: Sequence[Node]) -> Self:
        return cls.in_stages([[node] for node in nodes])

    @classmethod
    def in_stages(cls, stages: Sequence[Sequence[Node]]) -> Self:
        """Each rank goes through the stages that it has a part in. Nodes of one stage overlap."""
        nodes = [node for stage in stages for node in stage]
        stage_of = [number for number, stage in enumerate(stages) for _ in stage]
        ranks = np.unique(np.concatenate([node.ranks() for node in nodes]))
        takes_part = np.array([np.isin(ranks, node.ranks()) for node in nodes])
        kinds = np.zeros(len(ranks), np.int64)
        for row in takes_part:
            kinds = np.unique(2 * kinds + row, return_inverse=True)[1]
        roles = []
        for kind, first in zip(*np.unique(kinds, return_index=True), strict=True):
            own = np.flatnonzero(takes_part[:, first]).tolist()
            roles.append(Role(ranks[kinds == kind], own, _staged([stage_of[n] for n in own])))
        return cls(nodes, roles)

    @classmethod
    def side_by_side(cls, programs: Sequence[Self]) -> Self:
        """One program in which each of these is a job, numbered in order."""
        nodes: list[Node] = []
        roles = []
        for job, program in enumerate(programs):
            for role in program.roles:
                roles.append(replace(role, nodes=[len(nodes) + n for n in role.nodes], job=job))
            nodes += program.nodes
        return cls(nodes, roles)

    def ranks(self, job: int | None = None) -> Numbers:
        """The ranks that have something to do, in one job or in any."""
        return _union(role.members for role in self.roles if job in (None, role.job))

    def speeds(self, gpus: int) -> NDArray[np.float64]:
        """The lasting speed of each of so many GPUs."""
        speeds = np.ones(gpus)
        for role in self.roles:
            speeds[role.members] = role.speeds
        return speeds

    def senders(self) -> Numbers:
        """The ranks that have traffic."""
        return _union(
            role.members
            for role in self.roles
            if not all(isinstance(self.nodes[node], Compute) for node in role.nodes)
        )


def _union(arrays: Iterable[Numbers]) -> Numbers:
    return np.unique(np.concatenate([np.zeros(0, np.int64), *arrays]))


def _staged(stages: Sequence[int]) -> list[list[int]]:
    """For tasks in those stages, the ones of the stage before each."""
    after: list[list[int]] = []
    before: list[int] = []
    for _, together in groupby(range(len(stages)), stages.__getitem__):
        tasks = list(together)
        after += [before] * len(tasks)
        before = tasks
    return after
