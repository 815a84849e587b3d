"""What a job does, as a program for its ranks. Of networks it knows rates and latencies."""

from workloads.collectives import Collective
from workloads.gates import with_triggers
from workloads.moe import Moe
from workloads.program import Compute, Groups, Node, Pairs, Program, Role
from workloads.spanning import Spanning
from workloads.transfers import Transfers, permutation

__all__ = [
    "Collective",
    "Compute",
    "Groups",
    "Moe",
    "Node",
    "Pairs",
    "Program",
    "Role",
    "Spanning",
    "Transfers",
    "permutation",
    "with_triggers",
]
