"""The two all-to-alls of a mixture-of-experts layer."""

from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workloads.channels import Channels
from workloads.collectives import dense_pairs
from workloads.program import Groups, Numbers, Pairs


@dataclass(frozen=True, eq=False)
class Moe:
    """Each step deals the `shares` out afresh among the ranks that host experts."""

    name: Literal["moe_dispatch", "moe_combine"]
    layer: int
    """A dispatch and its combine have the same layer, and so the same loads."""
    groups: Groups
    copies: int
    """Tokens times chosen experts, on each rank."""
    token_bytes: int
    experts: int
    skew: float
    channels: Channels | None = None
    is_relay: bool = False
    """Whether it takes the tokens of the node before it on over NVLink. They count as one op."""

    def ranks(self) -> Numbers:
        return self.groups.members if self.groups.size > 1 else self.groups.members[:0]

    def pairs(self) -> Pairs:
        return dense_pairs(self.groups, self.channels)

    @property
    def pair_bytes(self) -> float:
        """What one rank sends another, on average."""
        return self.copies * self.token_bytes / self.groups.size

    def shares(self) -> NDArray[np.float64]:
        """Each host's share of all copies: log-normal, with the largest `skew` times the mean."""
        return _shares(min(self.groups.size, self.experts), self.skew)


@lru_cache(maxsize=64)
def _shares(hosts: int, skew: float) -> NDArray[np.float64]:
    scores = np.array([NormalDist().inv_cdf((host + 0.5) / hosts) for host in range(hosts)])
    low, high = 0.0, 256.0
    for _ in range(64):
        spread = (low + high) / 2
        loads = np.exp(spread * (scores - scores[-1]))
        low, high = (spread, high) if 1 / loads.mean() < skew else (low, spread)
    # Rounded, so that the last digit of this machine's exp() cannot move a token.
    shares: NDArray[np.float64] = np.round(loads / loads.sum(), 12)
    return shares
