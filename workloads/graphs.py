"""Who sends to whom in a ring or a tree. Both engines lay their connections out from these.

`nodes` has a row for each group, with the node of each of its members.
"""

from typing import NamedTuple

import numpy as np

from workloads.channels import lane_of
from workloads.program import Numbers, Pairs

ROOT = -1
NODE_TREES = ("node_tree", "nvls_tree")
NVLS_HEAD_EDGES = 4
"""On NVLink, the switch leaves a head two pieces each way, in each of the two trees."""


class Edges(NamedTuple):
    """Positions in a group, with a row for each group."""

    senders: Numbers
    receivers: Numbers
    trees: int = 1
    """The columns are those of so many trees in turn, which take the channels in turn."""

    def at_ends(self, values: Numbers) -> list[Numbers]:
        """Of a value for each member, those at each edge's sender and at its receiver."""
        return [np.take_along_axis(values, end, axis=1) for end in (self.senders, self.receivers)]


def _in_order_parents(numbers: Numbers, counts: Numbers) -> Numbers:
    """The tree in which odd numbers are leaves. Its root, 0, has one child."""
    lowest = numbers & -numbers
    above = (numbers ^ lowest) | lowest << 1
    return np.where(numbers == 0, ROOT, np.where(above < counts, above, numbers - lowest))


def _double_tree(numbers: Numbers, counts: Numbers) -> list[Numbers]:
    """Each number's parent in two trees, such that it is a leaf in one of them, or else a root."""
    is_odd = counts % 2 == 1
    moved = np.where(is_odd, (numbers - 1) % counts, counts - 1 - numbers)
    above = _in_order_parents(moved, counts)
    back = np.where(is_odd, (above + 1) % counts, counts - 1 - above)
    return [_in_order_parents(numbers, counts), np.where(above == ROOT, ROOT, back)]


def heads_of(nodes: Numbers) -> Numbers:
    """Whether each member is the first of its node."""
    heads: Numbers = np.diff(nodes, axis=1, prepend=-1) != 0
    return heads


def parents_of(algorithm: str, nodes: Numbers, heads: int = 0) -> Numbers:
    """Each member's parent, by tree and group.

    Across nodes, the first member of each is in the double tree. The others hang from it in a
    chain, or under NVLS all directly. Within one node, NVLS has a tree for each of its `heads`.
    """
    places = np.broadcast_to(np.arange(size := nodes.shape[1]), nodes.shape)
    if algorithm == "nvls":
        roots = (np.arange(heads) * size // heads)[:, None, None]
        return np.where(places == roots, ROOT, roots)
    if algorithm == "tree":
        heap = (places - 1) // 2
        return np.array([heap, np.where(heap == ROOT, ROOT, size - 1 - heap)[:, ::-1]])
    is_head = heads_of(nodes)
    numbers, head_places = is_head.cumsum(axis=1) - 1, places[is_head]
    counts = numbers[:, -1:] + 1
    firsts = counts.cumsum(axis=0) - counts
    inside = head_places[firsts + numbers] if algorithm == "nvls_tree" else places - 1
    return np.array(
        [
            np.where(is_head, np.where(above == ROOT, ROOT, head_places[firsts + above]), inside)
            for above in _double_tree(numbers, counts)
        ]
    )


def edges_of(algorithm: str, nodes: Numbers) -> Edges:
    """NVLS within one node loads every GPU alike, so a ring stands for it."""
    places = np.broadcast_to(np.arange(nodes.shape[1]), nodes.shape)
    if algorithm in ("ring", "nvls"):
        return Edges(places, np.roll(places, -1, axis=1))
    senders, receivers = [], []
    for parents in parents_of(algorithm, nodes):
        below, above = (each[parents != ROOT].reshape(len(nodes), -1) for each in (places, parents))
        senders += [below, above]
        receivers += [above, below]
    return Edges(np.hstack(senders), np.hstack(receivers), trees=2)


def channel_pairs(gpus: Numbers, edges: Edges, channels: int) -> Pairs:
    """A pair for each channel of each edge, by group, edge and channel."""
    each = channels // edges.trees
    first, second = (end.repeat(each) for end in edges.at_ends(gpus))
    trees = np.arange(edges.trees).repeat(edges.senders.shape[1] // edges.trees)
    numbers = np.tile((trees[:, None] + edges.trees * np.arange(each)).ravel(), len(gpus))
    return Pairs(first, second, lane_of(first, second, numbers))


def relayed_pairs(
    gpus: Numbers, senders: Numbers, receivers: Numbers, channels: int, relays: int
) -> Pairs:
    """The NICs and lanes between those positions of an all-to-all, by group, pair and channel.

    With PXN, data leaves by the NIC of the sender's host that is in the receiver's place.
    """
    origins = senders % relays
    first, second = (
        gpus[:, end].repeat(channels) for end in (senders - origins + receivers % relays, receivers)
    )
    numbers = np.tile(np.arange(channels), len(gpus) * len(senders))
    origins = np.tile(origins.repeat(channels), len(gpus))
    return Pairs(first, second, lane_of(first, second, numbers, origins))


def all_to_all_pairs(gpus: Numbers, gpus_per_node: int, channels: int, relays: int) -> Pairs:
    senders, receivers = np.nonzero(~np.eye(gpus.shape[1], dtype=bool))
    first, second, lanes = relayed_pairs(gpus, senders, receivers, channels, relays)
    own = gpus[:, senders].repeat(channels)
    is_near = own // gpus_per_node == second // gpus_per_node
    return Pairs(np.where(is_near, own, first), second, lanes)
