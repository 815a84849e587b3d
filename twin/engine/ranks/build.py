"""Lays a program out in tables for a range of ranks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.ranks import state, tree
from twin.engine.ranks.state import Ending, Gate, Inbound, Op, Rank, Ranks, Task, Transfer
from twin.jit import F64, I32, NEVER, NONE, Table, table, table_of
from twin.scenario import Scenario
from workloads import Collective, Compute, Moe, Node, Program, Transfers
from workloads.transfers import Gates, ordinals

_ALGORITHMS = {"ring": state.RING, "tree": state.TREE, "direct": state.DIRECT}


def _collective_fields(node: Collective, stripes: int) -> dict[str, Any]:
    size = node.groups.size
    if node.name == "all_to_all":
        pattern, pieces = state.ALL_TO_ALL, size * stripes
    else:
        per_slice = {"ring": node.phases * (size - 1), "direct": 2 * size}
        pattern = _ALGORITHMS[node.algorithm]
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


def op_fields(node: Node, stripes: int) -> dict[str, Any]:
    """The fields of an Op that depend on its node alone."""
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
        "pieces": int(np.bincount(node.destinations).max()) * stripes,
        "slot_bytes": -(-int(node.sizes_bytes.max()) // stripes),
    }


def most_posts(program: Program, scenario: Scenario) -> int:
    """The most Writes that one event can make a rank post."""
    stripes, most = scenario.transport.qps_per_peer, 0
    for node in program.nodes:
        fields = op_fields(node, stripes)
        if isinstance(node, Transfers):
            pieces = int(np.bincount(node.sources).max()) * stripes
        elif fields["pattern"] in (state.RING, state.TREE):
            pieces = fields["slices"] + 2
        else:
            pieces = fields.get("pieces", 0)
        writes = fields.get("slot_bytes", 0) // scenario.transport.max_write_bytes + 1
        most = max(most, pieces * writes)
    return most


class _Joined:
    """Arrays laid end to end."""

    def __init__(self, dtype: Any) -> None:
        self._parts: list[NDArray[Any]] = [np.zeros(0, dtype)]
        self._length = 0

    def add(self, part: Any) -> int:
        """Returns where it starts."""
        self._parts.append(np.asarray(part, self._parts[0].dtype))
        self._length += len(part)
        return self._length - len(part)

    def __len__(self) -> int:
        return self._length

    def whole(self) -> Any:
        return np.concatenate(self._parts, dtype=self._parts[0].dtype)


class _TransferTables:
    def __init__(self, ranks: range) -> None:
        self._bounds = np.arange(ranks.start, ranks.stop + 1)
        self.transfers, self.inbound, self.gates = (
            _Joined(k.dtype) for k in (Transfer, Inbound, Gate)
        )

    def _own(self, owners: NDArray[np.int64], *keys: NDArray[np.int64]) -> tuple[Any, Any]:
        """The transfers of these ranks, by owner and then by those keys, and where each rank's
        start.
        """
        order = np.lexsort((*reversed(keys), owners))
        starts = np.searchsorted(owners[order], self._bounds)
        return order[starts[0] : starts[-1]], starts - starts[0]

    def add(self, node: Transfers, tasks: Any) -> None:
        gates = node.gates or Gates(*np.zeros((4, len(node.sources)), np.int64))
        gate_rows = table(Gate, int(gates.waits_for.max()))
        numbers = np.append(NONE, len(self.gates) + np.arange(len(gate_rows)))

        order, starts = self._own(node.sources, gates.waits_for, gates.passes, node.delays_ps)
        rows = table(Transfer, len(order))
        rows["size_bytes"], rows["delay_ps"] = node.sizes_bytes[order], node.delays_ps[order]
        rows["destination"], rows["lane"] = node.destinations[order], node.pairs().lane[order]
        rows["inbound"], rows["listed"] = ordinals(node.destinations)[order], order
        rows["gate"], rows["passes"] = numbers[gates.waits_for[order]], gates.passes[order]
        rows["next_gate"] = numbers[gates.when_sent[order]]
        first = self.transfers.add(rows)
        tasks["first_transfer"], tasks["transfers"] = first + starts[:-1], np.diff(starts)
        used, firsts = np.unique(gates.waits_for[order], return_index=True)
        gate_rows["first_transfer"][used[used > 0] - 1] = first + firsts[used > 0]
        self.gates.add(gate_rows)

        order, starts = self._own(node.destinations)
        rows = table(Inbound, len(order))
        rows["next_gate"] = numbers[gates.when_received[order]]
        tasks["first_inbound"] = self.inbound.add(rows) + starts[:-1]
        tasks["inbound_transfers"] = np.diff(starts)


def _link_ops(program: Program, ops: Table[Op]) -> Table[I32]:
    successors: list[list[int]] = [[] for _ in program.nodes]
    after = [[index - 1] if index else [] for index in range(len(program.nodes))]
    for index, blockers in enumerate(after):
        for blocker in blockers:
            successors[blocker].append(index)
    ops["blockers"] = [len(blockers) for blockers in after]
    ops["successors"] = [len(each) for each in successors]
    ops["first_successor"] = np.cumsum(ops["successors"]) - ops["successors"]
    return table_of(I32, [index for each in successors for index in each])


def participants(program: Program) -> NDArray[np.int64]:
    """The ranks whose steps are waited for. Rank 0 stands in if nobody has anything to do."""
    ranks = program.ranks()
    return ranks if len(ranks) else np.zeros(1, np.int64)


def build_ranks(program: Program, scenario: Scenario, ranks: range) -> Ranks:
    ops, tasks = table(Op, len(program.nodes)), table(Task, len(ranks) * len(program.nodes))
    members, shares, transfers = _Joined(np.int32), _Joined(np.float64), _TransferTables(ranks)
    counters = 0
    for index, node in enumerate(program.nodes):
        op, column = ops[index : index + 1], tasks[index :: len(ops)]
        for name, value in op_fields(node, scenario.transport.qps_per_peer).items():
            op[name] = value
        op["first_member"] = members.add(node.ranks())
        positions = np.full(scenario.fabric.gpus, NONE)
        positions[node.ranks()] = np.arange(len(node.ranks()))
        column["position"] = positions[ranks.start : ranks.stop]
        column["rank"], column["op"], column["early_head"] = np.arange(len(ranks)), index, NONE
        if isinstance(node, Moe):
            op["first_share"] = shares.add(node.shares())
        elif isinstance(node, Transfers):
            transfers.add(node, column)
        elif isinstance(node, Collective) and node.algorithm != "ring":
            needed = (column["position"] != NONE) * node.slices
            column["first_counter"] = counters + np.cumsum(needed) - needed
            counters += int(needed.sum())
    ops["slot_bytes"] += 1  # so that an empty last Write still lies inside its slot
    rows = table(Rank, len(ranks))
    rows["wake_ps"], rows["speed"], rows["agenda"] = NEVER, 1.0, NONE
    rows["is_running"] = np.isin(np.arange(ranks.start, ranks.stop), participants(program))
    steps = scenario.workload.steps
    return Ranks(
        seed=scenario.seed,
        last_step=NEVER if steps is None else steps - 1,
        qps_per_peer=scenario.transport.qps_per_peer,
        max_write_bytes=scenario.transport.max_write_bytes,
        successors=_link_ops(program, ops),
        ops=ops,
        members=members.whole(),
        transfers=transfers.transfers.whole(),
        inbound=transfers.inbound.whole(),
        gates=transfers.gates.whole(),
        shares=shares.whole(),
        ranks=rows,
        tasks=tasks,
        counters=table(I32, counters),
        dealt=table(F64, int(ops["group_size"].max()) + 1),
        log=table(Ending, 1024),
        running=int(rows["is_running"].sum()),
        failed_ps=NEVER,
    )
