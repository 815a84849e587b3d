"""Lays out the transfers of all a program's nodes at once, since a trace has very many nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twin.engine.packet.ranks.state import Inbound, Ranks, Transfer, TransferGate
from twin.jit import NONE, table
from workloads import Node, Transfers
from workloads.program import Numbers
from workloads.transfers import Gates, ordinals


def _gates(nodes: Sequence[Transfers], firsts: Numbers) -> tuple[Gates, int]:
    """Number the gates of all nodes from 0. Return the transfers' gates, and how many there are."""
    columns, count = np.full((len(Gates._fields), firsts[-1]), NONE), 0
    for node, first in zip(nodes, firsts.tolist(), strict=False):
        if node.gates:
            own = np.array(node.gates)
            span = slice(first, first + own.shape[1])
            columns[:, span] = np.where(own > 0, own - 1 + count, NONE)
            columns[Gates._fields.index("passes"), span] = node.gates.passes
            count += int(node.gates.waits_for.max())
    return Gates(*columns), count


def _by_task(
    ranks: Ranks, nics: range, ops: Numbers, owners: Numbers, *keys: Numbers
) -> tuple[Numbers, Numbers, Numbers]:
    """Sort the transfers that these ranks own by owner, op and `keys`.

    Returns their indexes, where each task's transfers start among them, and how many it has.
    """
    own = np.flatnonzero((nics.start <= owners) & (owners < nics.stop))
    names = (owners[own] - nics.start) << 32 | ops[own]
    order = np.lexsort((*(key[own] for key in reversed(keys)), names))
    wanted = ranks.tasks["rank"].astype(np.int64) << 32 | ranks.tasks["op"]
    starts = np.searchsorted(names[order], wanted)
    return own[order], starts, np.searchsorted(names[order], wanted, "right") - starts


def lay_out_transfers(ranks: Ranks, nodes: Sequence[Node], nics: range) -> None:
    """Build the tables of transfers and gates, for ranks that already have their ops and tasks."""
    chosen = {op: node for op, node in enumerate(nodes) if isinstance(node, Transfers)}
    if not chosen:
        return

    def joined(name: str) -> Any:
        return np.concatenate([getattr(node, name) for node in chosen.values()], dtype=np.int64)

    firsts = np.cumsum([0, *(len(node.sources) for node in chosen.values())])
    ops, tasks = np.repeat(list(chosen), np.diff(firsts)), ranks.tasks
    sources, destinations, delays_ps = map(joined, ("sources", "destinations", "delays_ps"))
    gates, gate_count = _gates(list(chosen.values()), firsts)
    receivers = np.unique(ops << 32 | destinations, return_inverse=True)[1]
    inbound = ordinals(receivers)
    most_inbound = np.maximum.reduceat(inbound, firsts[:-1]) + 1
    ranks.ops["pieces"][list(chosen)] = most_inbound * ranks.qps_per_peer

    order, tasks["first_transfer"], tasks["transfers"] = _by_task(
        ranks, nics, ops, sources, gates.waits_for, gates.passes, delays_ps
    )
    rows = ranks.transfers = table(Transfer, len(order))
    rows["size_bytes"], rows["delay_ps"] = joined("sizes_bytes")[order], delays_ps[order]
    rows["destination"], rows["inbound"] = destinations[order], inbound[order]
    rows["lane"], rows["listed"] = ordinals(receivers << 32 | sources)[order], ordinals(ops)[order]
    first_lanes = [node.first_lane for node in chosen.values()]
    rows["lane"] += np.repeat(first_lanes, np.diff(firsts))[order]
    rows["gate"], rows["passes"] = gates.waits_for[order], gates.passes[order]
    rows["next_gate"] = gates.when_sent[order]
    ranks.gates = table(TransferGate, gate_count)
    used, starts = np.unique(rows["gate"], return_index=True)
    ranks.gates["first_transfer"][used[used != NONE]] = starts[used != NONE]

    order, tasks["first_inbound"], tasks["inbound_transfers"] = _by_task(
        ranks, nics, ops, destinations
    )
    ranks.inbound = table(Inbound, len(order))
    ranks.inbound["next_gate"] = gates.when_received[order]
