"""Hosts the shards of a simulation in lockstep: on Ray actors that talk over ZeroMQ, or locally."""

from actors.cluster import Patience, cpus_worth, free_cpus, joined_ray
from actors.embedded import early_start, embedded_ray
from actors.errors import MOST_LOSSES, ActorError, ClusterError, NodeLostError
from actors.group import Group, Spec, Steppable, method_call
from actors.head_watch import HeadWatch
from actors.launch import open_group
from actors.lockstep import GroupStatus
from actors.shard import NEVER, Batch, LowerBound, Shard, Wire
from actors.tasks import own_cpus

__all__ = [
    "MOST_LOSSES",
    "NEVER",
    "ActorError",
    "Batch",
    "ClusterError",
    "Group",
    "GroupStatus",
    "HeadWatch",
    "LowerBound",
    "NodeLostError",
    "Patience",
    "Shard",
    "Spec",
    "Steppable",
    "Wire",
    "cpus_worth",
    "early_start",
    "embedded_ray",
    "free_cpus",
    "joined_ray",
    "method_call",
    "open_group",
    "own_cpus",
]
