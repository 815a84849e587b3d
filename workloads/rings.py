"""The orders in which rings and trees pass through nodes that have several GPUs."""

import numpy as np

from workloads.program import Groups, Numbers


def _by_node(groups: Groups, gpus_per_node: int) -> tuple[Numbers, Numbers]:
    """The members with each node's together, and the length of each such run. Nodes keep the order
    in which their group first names them."""
    keys = np.arange(groups.count)[:, None] << 32 | groups.rows // gpus_per_node
    _, firsts, cells, counts = np.unique(
        keys.ravel(), return_index=True, return_inverse=True, return_counts=True
    )
    return groups.members[np.argsort(firsts[cells], kind="stable")], counts[np.argsort(firsts)]


def inside_and_between(groups: Groups, gpus_per_node: int) -> list[Groups]:
    """Each group's GPUs in one node, and those in the same place of each node. There is nothing
    unless every group has as many in each of its nodes, and more than one of both."""
    members, counts = _by_node(groups, gpus_per_node)
    if counts.min() != counts.max() or counts[0] in (1, groups.size):
        return []
    grid = members.reshape(groups.count, -1, counts[0])
    return [Groups(members, grid.shape[2]), Groups(grid.swapaxes(1, 2).ravel(), grid.shape[1])]


def _turned(groups: Groups, gpus_per_node: int, count: int, alternate: bool) -> list[Groups]:
    members, runs = _by_node(groups, gpus_per_node)
    starts, lengths = (runs.cumsum() - runs).repeat(runs), runs.repeat(runs)
    places = np.arange(len(members)) - starts
    if alternate:
        numbers = np.arange(len(runs)).repeat(runs).reshape(groups.count, -1)
        places = np.where((numbers - numbers[:, :1]).ravel() % 2, lengths - 1 - places, places)
    return [
        Groups(members[starts + (places + turn * lengths // count) % lengths], groups.size)
        for turn in range(count)
    ]


def rings_by_nic(groups: Groups, gpus_per_node: int, count: int) -> list[Groups]:
    """So many rings, which enter a node at GPUs that are evenly apart, and leave at the one before.

    They run backwards through every second node. So a NIC carries one ring each way at most, to the
    NIC in the same place next door if the nodes are equal.
    """
    return _turned(groups, gpus_per_node, count, alternate=True)


def trees_by_nic(groups: Groups, gpus_per_node: int, count: int) -> list[Groups]:
    """So many orders, each with another GPU of every node first."""
    return _turned(groups, gpus_per_node, count, alternate=False)
