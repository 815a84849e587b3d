"""What a job does, as a program for its ranks. Of networks it knows rates and latencies."""

from workloads.collectives import Collective
from workloads.library import Call, Library
from workloads.moe import Moe
from workloads.program import Compute, Groups, Node, Pairs, Program, Role
from workloads.transfers import Transfers, permutation, with_triggers

__all__ = [
    "Call",
    "Collective",
    "Compute",
    "Groups",
    "Library",
    "Moe",
    "Node",
    "Pairs",
    "Program",
    "Role",
    "Transfers",
    "permutation",
    "with_triggers",
]
