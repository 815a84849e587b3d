"""What NCCL knows of a cluster's GPUs. Rates are in GB/s, for one GPU in one direction."""

import math
from dataclasses import dataclass

from workloads.channels import Spread

ByNodes = tuple[float, float, float]
"""For one node, for two, and for more."""

MOST_RINGS = 32
_SERVER_GPUS, _RACK_GPUS = 8, 72
_RACK_NVLS_SHARE = 436 / 539
"""NVLS's rate among 72 GB200 (CoreWeave's nccl-tests) over that among 8 B200."""


@dataclass(frozen=True)
class Generation:
    nvlink_efficiency: float
    nvls_efficiency: float
    """These two are the published rates of large all-reduces on 8 GPUs, over the nominal rate.
    Under NVLS a GPU sends 9/8 of its buffer, where bus bandwidth counts 14/8."""
    rings_in_node: int
    nvls_channels: tuple[int, int]
    """In one node, and in several."""
    ll_in_node: float
    fastest_ring: float
    """The rest are the tuner's limits for one ring or tree."""
    ring_ll128: float
    tree_ll128: ByNodes
    tree: ByNodes
    nvls_tree: ByNodes


HOPPER = Generation(
    nvlink_efficiency=round(370 / 450, 3),
    nvls_efficiency=round(480 * 9 / 14 / 450, 3),
    rings_in_node=12,
    nvls_channels=(16, 16),
    ll_in_node=141,
    fastest_ring=48,
    ring_ll128=36.7,
    tree_ll128=(36.7, 36.7, 29),
    tree=(38.7, 41.4, 36),
    nvls_tree=(0, 57.7, 45.5),
)
BLACKWELL = Generation(
    nvlink_efficiency=round(682 / 900, 3),
    nvls_efficiency=round(838 * 9 / 14 / 900, 3),
    rings_in_node=16,
    nvls_channels=(24, 32),
    ll_in_node=282,
    fastest_ring=96,
    ring_ll128=40,
    tree_ll128=(55.6, 31.67, 20),
    tree=(70, 42.8, 24),
    nvls_tree=(0, 96, 80),
)


def generation_of(nvlink_gb_per_s: float) -> Generation:
    return BLACKWELL if nvlink_gb_per_s >= 900 else HOPPER


@dataclass(frozen=True)
class Hardware:
    gpus_per_node: int
    gpus_per_host: int
    nic_gb_per_s: float
    nvlink_gb_per_s: float
    nvlink_efficiency: float
    nvls_efficiency: float
    """This is 0 where the node's switch cannot reduce."""
    is_mesh: bool
    """Whether a GPU has one link to each other of its node, and no switch."""
    generation: Generation

    def ring_rate(self, spread: Spread) -> float:
        """What a GPU achieves on NVLink. In a mesh, only its links within the group count."""
        used = (spread.most - 1) / (self.gpus_per_node - 1) if self.is_mesh else 1
        return self.nvlink_gb_per_s * self.nvlink_efficiency * (used or 1)

    def nvls_rate(self, spread: Spread) -> float:
        """Between the two measured sizes, it falls with the logarithm of the GPUs."""
        width = math.log(max(spread.most / _SERVER_GPUS, 1), _RACK_GPUS / _SERVER_GPUS)
        share = self.nvls_efficiency * math.pow(_RACK_NVLS_SHARE, min(width, 1))
        return self.nvlink_gb_per_s * share


def nics_used(spread: Spread) -> int:
    """The rings, or heads of trees, that cross each node: as many as the smallest has NICs."""
    return min(spread.fewest, MOST_RINGS)
