"""Turns a scenario's workload into a program, and finds the connections that it needs."""

from collections.abc import Sequence

import numpy as np

import workloads
from twin import scenario as schema
from twin.scenario import Scenario
from twin.transport.connections import Connections
from workloads import Groups, Node, Program

_BYTES_PER_HIDDEN_UNIT = 2


def _nodes(op: schema.Op, index: int, scenario: Scenario) -> list[Node]:
    if isinstance(op, schema.Flows):
        rows = [
            (flow.source, flow.destination, flow.size_bytes, flow.start_ps) for flow in op.flows
        ]
        sources, destinations, sizes_bytes, delays_ps = np.array(rows, np.int64).T
        flows = workloads.Transfers("flows", sources, destinations, sizes_bytes, delays_ps)
        return [
            workloads.with_triggers(flows, op.file.hooks) if op.file and op.file.hooks else flows
        ]
    members = np.array(op.members(scenario.fabric.gpus), np.int64)
    if isinstance(op, schema.Compute):
        return [workloads.Compute(members, op.time_ps, op.jitter)]
    groups = Groups(members, op.group_size or len(members))
    if isinstance(op, schema.Collective):
        return [workloads.Collective(op.op, groups, op.size_bytes, op.algorithm, op.chunk_bytes)]
    if isinstance(op, schema.Permutation):
        return [
            workloads.permutation(groups, op.size_bytes, f"{scenario.seed}/permutation/{index}")
        ]
    layer = (index, groups, op.tokens * op.top_k, op.hidden * _BYTES_PER_HIDDEN_UNIT)
    return [
        workloads.Moe("moe_dispatch", *layer, op.experts, op.skew),
        workloads.Moe("moe_combine", *layer, op.experts, op.skew),
    ]


def program_of(scenario: Scenario) -> Program:
    ops = enumerate(scenario.workload.step)
    return Program.in_order([node for index, op in ops for node in _nodes(op, index, scenario)])


def connections_of(nodes: Sequence[Node], gpus: int, stripes: int) -> Connections:
    """With so many QPs for each lane."""
    first, second, lane = map(np.concatenate, zip(*(node.pairs() for node in nodes), strict=True))
    channel = (lane[:, None] * stripes + np.arange(stripes)).ravel()
    return Connections.between(gpus, first.repeat(stripes), second.repeat(stripes), channel)
