"""Lays a program's nodes out as ops."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.packet.ranks import state, tree
from twin.engine.packet.ranks.nccl import tables as nccl
from twin.engine.packet.ranks.state import Op, TreeNode
from twin.jit import table
from workloads import Collective, Compute, Moe, Node, Transfers
from workloads.channels import Channels
from workloads.program import Numbers
from workloads.traffic import layout_of

_ALGORITHMS = {"ring": state.RING, "direct": state.DIRECT}


class Joined:
    """A concatenation of arrays, in which an array that is added twice is stored once."""

    def __init__(self, dtype: Any) -> None:
        self._parts: list[NDArray[Any]] = []
        self._starts: dict[int, int] = {}
        self._dtype, self._length = dtype, 0

    def add(self, part: NDArray[Any]) -> int:
        """Append an array unless it is there already, and return where it starts."""
        if id(part) not in self._starts:
            self._parts.append(part)
            self._starts[id(part)] = self._length
            self._length += len(part)
        return self._starts[id(part)]

    def __len__(self) -> int:
        return self._length

    def whole(self) -> Any:
        return np.concatenate([np.zeros(0, self._dtype), *self._parts], dtype=self._dtype)

    def starts(self) -> Numbers:
        """Return, for each item of the concatenation, where its array starts."""
        lengths = np.array([len(part) for part in self._parts], np.int64)
        return np.repeat(np.cumsum(lengths) - lengths, lengths)


def buffer_bytes(node: Node) -> int:
    """Return the size of a rank's own buffer for an op."""
    if isinstance(node, Moe):
        return node.copies * node.token_bytes
    if isinstance(node, Transfers):
        return int(node.sizes_bytes.max())
    return node.size_bytes if isinstance(node, Collective) else 0


def _collective_fields(node: Collective, stripes: int) -> dict[str, Any]:
    size = node.groups.size
    if node.name == "all_to_all":
        pattern, pieces = state.ALL_TO_ALL, size * stripes
    else:
        per_slice = {"ring": node.phases * (size - 1), "direct": 2 * size}
        pattern = _ALGORITHMS.get(node.algorithm, state.TREE)
        pieces = per_slice.get(node.algorithm, tree.PIECES_PER_SLICE) * node.slices
    return {
        "pattern": pattern,
        "reduces": node.name != "all_gather",
        "gathers": node.name != "reduce_scatter",
        "group_size": size,
        "size_bytes": node.size_bytes,
        "slices": node.slices,
        "pieces": pieces,
        "slot_bytes": -(-node.pipelined_bytes // node.slices),
    }


def _fields(node: Node, stripes: int) -> dict[str, Any]:
    """Return the fields of an Op that depend on its node alone."""
    if isinstance(node, Compute):
        return {"pattern": state.COMPUTE, "time_ps": node.time_ps, "jitter": node.jitter}
    if isinstance(node, Collective):
        return _collective_fields(node, stripes)
    if isinstance(node, Moe):
        return {
            "pattern": state.DISPATCH if node.name == "moe_dispatch" else state.COMBINE,
            "layer": node.layer,
            "group_size": node.groups.size,
            "hosts": min(node.groups.size, node.experts),
            "copies": node.copies,
            "size_bytes": node.token_bytes,
            "pieces": node.groups.size * stripes,
            "slot_bytes": -(-node.copies * node.token_bytes // stripes),
        }
    assert isinstance(node, Transfers)
    return {
        "pattern": state.TRANSFERS,
        "is_listed": node.is_listed,
        "slot_bytes": -(-int(node.sizes_bytes.max()) // stripes),
    }


class OpTables:
    """A program's ops, members and MoE shares. `lay_out_transfers` sets the transfers' `pieces`."""

    def __init__(self, nodes: Sequence[Node], stripes: int) -> None:
        self.ops = table(Op, max(1, len(nodes)))
        self.members, self.shares = Joined(np.int32), Joined(np.float64)
        self.trees, self.offsets = Joined(TreeNode.dtype), Joined(np.int32)
        self._tree_nodes: dict[Hashable, NDArray[Any]] = {}
        columns = {name: self.ops[name] for name in Op.__annotations__}
        for index, node in enumerate(nodes):
            fields = _fields(node, stripes)
            if isinstance(node, Collective | Moe):
                fields["first_member"] = self.members.add(node.groups.members)
                fields["buffer_bytes"] = buffer_bytes(node)
                if node.channels:
                    fields |= self._channel_fields(node, node.channels)
            if isinstance(node, Moe):
                fields["first_share"] = self.shares.add(node.shares())
            for name, value in fields.items():
                columns[name][index] = value
        self.ops["slot_bytes"] += 1  # so that an empty last Write still lies inside its slot

    def _channel_fields(self, node: Collective | Moe, channels: Channels) -> dict[str, Any]:
        if isinstance(node, Moe) or not node.is_tree:
            fields = nccl.fields_of(node, channels, 0)
            offsets = nccl.block_offsets(node.groups.size // fields["block_size"])
            return fields | {"first_offset": self.offsets.add(offsets)}
        if (layout := layout_of(node)) not in self._tree_nodes:
            self._tree_nodes[layout] = nccl.tree_nodes(node, channels)
        rows = self._tree_nodes[layout]
        return nccl.fields_of(node, channels, int(rows["children"].max())) | {
            "first_tree_node": self.trees.add(rows),
            "trees": len(rows) // len(node.groups.members),
            "is_switched": node.algorithm != "node_tree",
        }

    def positions(self, ops: Numbers, gpus: Numbers) -> Numbers:
        """Return each GPU's position among the members of its op, which must have groups."""
        keys = self.members.starts() << 32 | self.members.whole()
        firsts = self.ops["first_member"][ops].astype(np.int64)
        order, wanted = np.argsort(keys), firsts << 32 | gpus
        places = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
        for stray in np.flatnonzero(keys[places] != wanted):
            raise ValueError(f"rank {gpus[stray]} has a task in node {ops[stray]}, but no part")
        positions: Numbers = places - firsts
        return positions


def distinctly_wired(nodes: Sequence[Node]) -> list[Node]:
    """Keep one node of each set that is sure to need the same connections."""
    return list({layout_of(node): node for node in nodes}.values())
