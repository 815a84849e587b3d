"""Turns a scenario's workload into a program, and finds the connections that it needs."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

import workloads
from twin import scenario as schema
from twin.scenario import Fabric, Scenario, Workload
from twin.scenario.workload.trace_program import program_of_trace
from twin.scenario.workload.training_program import program_of_model
from twin.transport.nic.connections import QpPairs
from workloads import Call, Groups, Library, Node, Program
from workloads.dispatch import DIRECTIONS, Routing
from workloads.program import Numbers
from workloads.training.architecture import Experts


def _flows(op: schema.FlowsOp, gpus: Numbers) -> Node:
    rows = [(flow.source, flow.destination, flow.size_bytes, flow.start_ps) for flow in op.flows]
    sources, destinations, sizes_bytes, delays_ps = np.array(rows, np.int64).T
    flows = workloads.Transfers("flows", gpus[sources], gpus[destinations], sizes_bytes, delays_ps)
    return workloads.with_triggers(flows, op.file.hooks) if op.file and op.file.hooks else flows


class _Step:
    """Makes the nodes of one job's ops."""

    def __init__(self, gpus: Numbers, library: Library, seed: int) -> None:
        self._gpus, self._library, self._seed = gpus, library, seed
        self._members: dict[object, Numbers] = {}
        self._groups: dict[object, Groups] = {}

    def stages(self, op: schema.Op, index: int) -> Sequence[Sequence[Node]]:
        if isinstance(op, schema.FlowsOp):
            return [[_flows(op, self._gpus)]]
        if op.ranks not in self._members:
            self._members[op.ranks] = self._gpus[np.array(op.members(len(self._gpus)))]
        members = self._members[op.ranks]
        if isinstance(op, schema.ComputeOp):
            return [[workloads.Compute(members, op.time_ps, op.jitter)]]
        size = op.group_size or len(members)
        groups = self._groups.setdefault((op.ranks, size), Groups(members, size))
        if isinstance(op, schema.CollectiveOp):
            call = Call(op.op, groups, op.size_bytes, op.algorithm, op.chunk_bytes, op.protocol)
            return self._library.stages(call)
        if isinstance(op, schema.PermutationOp):
            seed = f"{self._seed}/permutation/{index}"
            return [[workloads.permutation(groups, op.size_bytes, seed)]]
        limits = {"groups": op.expert_groups or 1, "groups_per_token": op.groups_per_token or 1}
        experts = Experts(op.experts, op.top_k, width=0, layers=(), **limits)
        routing = Routing(groups, experts, op.hidden, op.skew, op.dispatch, op.dispatch_precision)
        return [routing.nodes(self._library, each, index, op.tokens) for each in DIRECTIONS]


@lru_cache(maxsize=8)
def _job_program(workload: Workload, fabric: Fabric, mtu_bytes: int, seed: int) -> Program:
    if workload.model:
        return program_of_model(workload, fabric, mtu_bytes, seed)
    if workload.trace:
        return program_of_trace(workload, fabric, seed)
    gpus, library = workload.gpus_by_rank(fabric, seed), workload.library_on(fabric)
    step, ops = _Step(gpus, library, seed), enumerate(workload.step)
    return Program.in_stages([stage for index, op in ops for stage in step.stages(op, index)])


def job_programs(scenario: Scenario) -> list[Program]:
    """The program of each job, the workload's first. Later calls share them: change none."""
    setting = (scenario.fabric, scenario.transport.mtu_bytes, scenario.seed)
    return [_job_program(job, *setting) for job in scenario.jobs]


def program_of(scenario: Scenario) -> Program:
    return Program.side_by_side(job_programs(scenario))


def uses_fabric(scenario: Scenario) -> bool:
    """Whether the workload sends anything from one NVLink domain to another."""
    return any(
        np.ptp(peers // scenario.fabric.gpus_per_node, axis=1).any()
        for peers in map(_peers, job_programs(scenario)[0].nodes)
    )


def _peers(node: Node) -> Numbers:
    """A row for each set of ranks that talk to each other."""
    if isinstance(node, workloads.Collective | workloads.Moe):
        return node.groups.rows
    return np.column_stack(node.pairs()[:2])


def connections_of(nodes: Sequence[Node], gpus: int, stripes: int) -> QpPairs:
    """The connections that the ops need, with `stripes` QPs for each lane."""
    first, second, lane = map(np.concatenate, zip(*(node.pairs() for node in nodes), strict=True))
    channel = (lane[:, None] * stripes + np.arange(stripes)).ravel()
    return QpPairs.between(gpus, first.repeat(stripes), second.repeat(stripes), channel)
