"""Transfers between given ranks."""

import random
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from workloads.program import Groups, Numbers, Pairs


class Gates(NamedTuple):
    """A gate counts, on one rank, the transfers that have passed it. Gates count from
    1; 0 is none.
    """

    waits_for: Numbers
    passes: Numbers
    """How many must have passed that gate for the transfer to start."""
    when_sent: Numbers
    when_received: Numbers


@dataclass(frozen=True, eq=False)
class Transfers:
    name: Literal["flows", "permutation", "send", "scatter", "gather"]
    """Only those of flows and of a permutation are reported one by one."""
    sources: Numbers
    destinations: Numbers
    sizes_bytes: Numbers
    delays_ps: Numbers
    """From the op's start on the source."""
    gates: Gates | None = None

    @property
    def is_listed(self) -> bool:
        return self.name in ("flows", "permutation")

    def ranks(self) -> Numbers:
        return np.union1d(self.sources, self.destinations)

    def pairs(self) -> Pairs:
        """Transfers from one rank to another each get a lane, so that none waits for another."""
        return Pairs(
            self.sources, self.destinations, ordinals(self.sources << 32 | self.destinations)
        )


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
