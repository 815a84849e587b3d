"""Transfers between given ranks, and the triggers that order them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal, NamedTuple

import numpy as np

from workloads.program import Groups, Numbers, Pairs


class Gates(NamedTuple):
    """A gate counts the transfers that pass it on one rank. Gates are numbered from 1; 0 is
    none."""

    waits_for: Numbers
    passes: Numbers
    """How many must have passed that gate for the transfer to start."""
    when_sent: Numbers
    when_received: Numbers


@dataclass(frozen=True, eq=False)
class Transfers:
    name: Literal["flows", "permutation", "send", "scatter", "gather"]
    """Only the transfers of flows and of a permutation are reported one by one."""
    sources: Numbers
    destinations: Numbers
    sizes_bytes: Numbers
    delays_ps: Numbers
    """Each transfer's delay from the op's start on its source."""
    gates: Gates | None = None
    first_lane: int = 0

    @property
    def is_listed(self) -> bool:
        return self.name in ("flows", "permutation")

    def ranks(self) -> Numbers:
        return np.union1d(self.sources, self.destinations)

    def pairs(self) -> Pairs:
        """Transfers from one rank to another each get a lane, so that none waits for another."""
        lanes = self.first_lane + ordinals(self.sources << 32 | self.destinations)
        return Pairs(self.sources, self.destinations, lanes)


def ordinals(keys: Numbers) -> Numbers:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    counts = np.empty_like(keys)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def permutation(groups: Groups, size_bytes: int, seed: str) -> Transfers:
    """Each rank sends to the next in a random cycle through its group, so none sends to itself."""
    generator = random.Random(seed)  # Python promises this sequence for good; NumPy does not.
    draws = np.array([generator.random() for _ in groups.members]).reshape(groups.count, -1)
    order = np.argsort(draws, axis=1, kind="stable")
    cycles = np.take_along_axis(groups.members.reshape(draws.shape), order, axis=1)
    by_source = np.argsort(cycles.ravel())
    sizes = np.full(cycles.size, size_bytes)
    destinations = np.roll(cycles, -1, axis=1).ravel()[by_source]
    return Transfers("permutation", cycles.ravel()[by_source], destinations, sizes, 0 * sizes)


def with_triggers(transfers: Transfers, hooks: Sequence[tuple[int, int, int, int]]) -> Transfers:
    """Turns triggers, which any rank may fire or wait for, into gates, which live on one rank.

    Each hook is: the trigger waited for, its firings, and those fired when sent and received. Ranks
    wait for each other only through messages. So a trigger lives on the source of the first flow
    that waits for it, and empty transfers carry a firing from another rank, or the word to start to
    one.
    """
    sources, destinations = transfers.sources.tolist(), transfers.destinations.tolist()
    homes: dict[int, int] = {}
    for source, hook in zip(sources, hooks, strict=True):
        if hook[0]:
            homes.setdefault(hook[0], source)
    gate_of = {trigger: gate for gate, trigger in enumerate(homes, start=1)}
    fresh = count(len(homes) + 1)
    signals: list[tuple[int, int, int, int, int, int]] = []

    def firing(trigger: int, rank: int) -> int:
        if trigger not in homes or homes[trigger] == rank:
            return gate_of.get(trigger, 0)
        gate = next(fresh)
        signals.append((rank, homes[trigger], gate, 1, 0, gate_of[trigger]))
        return gate

    def waiting(trigger: int, firings: int, rank: int) -> tuple[int, int]:
        if not trigger or homes[trigger] == rank:
            return gate_of.get(trigger, 0), firings
        gate = next(fresh)
        signals.append((homes[trigger], rank, gate_of[trigger], firings, 0, gate))
        return gate, 1

    rows = [
        (a, b, *waiting(waits_for, firings, a), firing(when_sent, a), firing(when_received, b))
        for a, b, (waits_for, firings, when_sent, when_received) in zip(
            sources, destinations, hooks, strict=True
        )
    ]
    columns, nothing = np.array(rows + signals, np.int64).T, np.zeros(len(signals), np.int64)
    return replace(
        transfers,
        sources=columns[0],
        destinations=columns[1],
        sizes_bytes=np.append(transfers.sizes_bytes, nothing),
        delays_ps=np.append(transfers.delays_ps, nothing),
        gates=Gates(*columns[2:]),
    )
