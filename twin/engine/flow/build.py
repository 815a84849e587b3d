"""Builds the flow model's tables from a program."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow import demands, state
from twin.engine.flow.flows import Flows
from twin.engine.flow.maxmin.state import Solver
from twin.engine.flow.patterns import TrafficPattern
from twin.engine.flow.state import Cohort, Model, NetworkRates, Op, Place, Task
from twin.engine.packet.ranks.build import participants
from twin.engine.packet.ranks.state import Ending
from twin.jit import F64, I32, I64, NEVER, NONE, grown, table, table_of
from twin.jit.records import aligned
from twin.scenario.engine_config import EngineConfig
from twin.scenario.frames import DATA_OVERHEAD_BYTES, SACK_WIRE_BYTES
from workloads import Compute, Program, Role
from workloads.program import Numbers
from workloads.transfers import ordinals

BPS_PER_RATE = 8e12
"""The model's rates are in bytes per picosecond."""


@dataclass(frozen=True)
class BuiltModel:
    model: Model
    patterns: list[TrafficPattern]
    pattern_of_op: dict[int, TrafficPattern]
    computes_before: list[tuple[int, float]]
    """For each shape of op, the time and the jitter of the compute that it follows."""
    cohort_of: Numbers
    """The cohort of each GPU, or NONE."""
    gpu_demands: NDArray[Any]
    lasting_speeds: NDArray[Any]
    """Of each GPU's compute, without faults."""


def _network(config: EngineConfig, cohorts: int) -> NetworkRates:
    fabric, transport = config.fabric, config.transport
    near_ps = 2 * (fabric.nic_latency_ps + fabric.link_latency_ps) + fabric.switch_latency_ps
    overhead_bytes = transport.overhead_over(fabric.topology.longest_path_links)
    trunks = fabric.topology.longest_path_links - 2
    sent_bytes = transport.mtu_bytes + DATA_OVERHEAD_BYTES + SACK_WIRE_BYTES
    rates_bps = [fabric.link_rate_bps] * 2 + [fabric.uplink_rate_bps] * trunks
    rtt_ps = fabric.base_rtt_ps(transport.mtu_bytes)
    far_ps = (rtt_ps - sum(fabric.wire_time_ps(sent_bytes, r) for r in rates_bps)) / 2
    return NetworkRates(
        link_rate=fabric.link_rate_bps / BPS_PER_RATE,
        uplink_rate=fabric.uplink_rate_bps / BPS_PER_RATE,
        nic_rate=fabric.planes * fabric.link_rate_bps / BPS_PER_RATE,
        nvlink_rate=fabric.nvlink_rate_bps / BPS_PER_RATE,
        planes=fabric.planes,
        packet_bytes=transport.mtu_bytes + overhead_bytes,
        overhead_bytes=overhead_bytes,
        sack_bytes=SACK_WIRE_BYTES,
        latencies_ps=table_of(F64, [fabric.nvlink_latency_ps, near_ps, far_ps]),
        trunks=trunks,
        first_pool=state.PER_COHORT * cohorts,
    )


def _cohorts(roles: list[Role]) -> tuple[NDArray[Any], Numbers]:
    """The table of cohorts, and the role of each."""
    counts = np.array([len(role.members) // role.cohort for role in roles])
    role_of = np.arange(len(roles)).repeat(counts)
    cohorts = table(Cohort, len(role_of))[:]
    by_role = np.array([(role.cohort, len(role.nodes), role.job) for role in roles]).reshape(-1, 3)
    cohorts["members"], cohorts["tasks"], cohorts["job"] = by_role[role_of].T
    cohorts["first_member"] = np.cumsum(cohorts["members"]) - cohorts["members"]
    tasks = counts * by_role[:, 1]
    cohorts["first_task"] = (np.cumsum(tasks) - tasks)[role_of] + ordinals(role_of)
    cohorts["stride"] = counts[role_of]
    cohorts["speed"] = 1.0
    return cohorts, role_of


def _lay_places(model: Model, roles: list[Role], role_of: Numbers) -> None:
    successors: list[list[int]] = []
    for role in roles:
        first, stride = len(successors), len(role.members) // role.cohort
        successors += [[] for _ in role.nodes]
        for place, blockers in enumerate(role.after):
            for blocker in blockers:
                successors[first + blocker].append((place - blocker) * stride)
    model.places = places = table(Place, len(successors))
    places["op"] = [node for role in roles for node in role.nodes]
    places["blockers"] = [len(blockers) for role in roles for blockers in role.after]
    places["successors"] = [len(each) for each in successors]
    places["first_successor"] = np.cumsum(places["successors"]) - places["successors"]
    model.successors = table_of(I32, [offset for each in successors for offset in each])
    model.tasks = tasks = table(Task, int(model.cohorts["tasks"].sum()))
    tasks["state"], first_place = state.ENDED, 0
    for role, first in zip(roles, np.searchsorted(role_of, range(len(roles))), strict=True):
        count, start = model.cohorts["stride"][first], model.cohorts["first_task"][first]
        own = tasks[start : start + count * len(role.nodes)].reshape(-1, count)
        own["cohort"] = first + np.arange(count)
        own["place"] = first_place + np.arange(len(role.nodes))[:, None]
        first_place += len(role.nodes)


def _compute_before(program: Program, role: Role, place: int) -> tuple[int, float]:
    """The time and the jitter of the compute that a task follows. A cohort starts together."""
    before = (program.nodes[role.nodes[blocker]] for blocker in role.after[place])
    computes = ((node.time_ps, node.jitter) for node in before if isinstance(node, Compute))
    time_ps, jitter = max(computes, default=(0, 0.0))
    return time_ps, jitter * (role.cohort == 1)


def _lay_ops(
    model: Model, program: Program, roles: list[Role], role_of: Numbers, flows: Flows
) -> dict[int, TrafficPattern]:
    homes: list[list[tuple[int, int]]] = [[] for _ in program.nodes]
    for number, role in enumerate(roles):
        for place, node_index in enumerate(role.nodes):
            homes[node_index].append((number, place))
    model.ops, offsets, patterns = table(Op, len(homes)), np.zeros(len(roles), np.int64), {}
    first_tasks, columns = model.cohorts["first_task"].copy(), dict(_columns(model.ops[:]))
    for index, (node, where) in enumerate(zip(program.nodes, homes, strict=True)):
        fields: dict[str, Any] = {}
        if isinstance(node, Compute):
            fields = {"time_ps": node.time_ps, "jitter": node.jitter}
        elif where:
            pattern = patterns[index] = flows.pattern_of(node, roles[where[0][0]].job)
            for number, place in where:
                offsets[number] = place * (len(roles[number].members) // roles[number].cohort)
            tasks = first_tasks[pattern.participants] + offsets[role_of[pattern.participants]]
            compute = _compute_before(program, roles[number], place)
            fields = flows.add(index, node, pattern, tasks, compute)
        for name, value in fields.items():
            columns[name][index] = value
    return patterns


def _columns(rows: NDArray[Any]) -> list[tuple[str, NDArray[Any]]]:
    return [(name, rows[name]) for name in rows.dtype.names or ()]


def _link(model: Model, flows: Flows) -> None:
    for name in (
        "ranks",
        "bundles",
        "flows",
        "transfers",
        "gates",
        "gated",
        "participants",
        "shares",
    ):
        setattr(model, name, getattr(flows, name).whole())
    participants = model.participants[:]
    model.links = flows.links.whole()[np.argsort(participants, kind="stable")]
    model.tasks["links"] = counts = np.bincount(participants, minlength=len(model.tasks))
    model.tasks["first_link"] = np.cumsum(counts) - counts
    model.shapes = table(state.Shape, len(flows.shapes))
    widest = max(2 * model.ops["group_size"].max(initial=0) + 2, model.cohorts["members"].max())
    model.scratch = table(F64, int(widest))
    model.stream_margin = 2 * int(counts.max(initial=0)) + 1


def make_room(model: Model) -> None:
    """Grow whatever pool has run short."""
    streams = model.stream_slots.reserve(2 * model.stream_margin)
    model.streams = grown(model.streams, streams)
    model.watched = grown(model.watched, streams)
    model.solver.reserve(streams, 2 * model.use_margin)
    model.use_details = grown(model.use_details, len(model.solver.uses))
    model.log = grown(model.log, 2 * model.log_count + 16)
    owners = model.first_stream_timer + streams
    if len(model.ready) < owners:
        # Most owners are tasks, whose number is fixed, so these get no room to double in.
        model.ready = aligned(model.ready[: model.ready_count], owners)
        model.timers.reserve(owners)


def build(config: EngineConfig, program: Program, fabric_resources: int) -> BuiltModel:
    """Build the model with no job launched, no demands set, and every capacity still zero."""
    if not any(role.job == 0 for role in program.roles):  # someone must end the steps
        idler = Role(participants(program, 0), [len(program.nodes)], [[]])
        program = Program([*program.nodes, Compute(idler.members, 0, 0.0)], [idler, *program.roles])
    fabric, roles = config.fabric, list(program.roles)
    cohorts, role_of = _cohorts(roles)
    members = np.concatenate([np.zeros(0, np.int64), *(role.members for role in roles)])
    cohort_of = np.full(fabric.gpus, NONE)
    cohort_of[members] = np.arange(len(cohorts)).repeat(cohorts["members"])
    resources = state.PER_COHORT * len(cohorts) + fabric_resources
    model = Model(
        seed=config.seed,
        network=_network(config, len(cohorts)),
        cohorts=cohorts,
        members=table_of(I32, members),
        speeds=table_of(F64, np.ones(fabric.gpus)),
        jobs=table(state.Job, len(config.steps)),
        drawn_steps=table_of(I64, [NONE, NONE]),
        solver=Solver.of(resources),
        senders=table(state.Sender, 1),
        failed_stream=NONE,
        log=table(Ending, 1024),
        upcoming=table(I32, 1024),
    )
    model.jobs["blocked_ps"] = NEVER
    _lay_places(model, roles, role_of)
    flows = Flows(config, cohort_of)
    pattern_of_op = _lay_ops(model, program, roles, role_of, flows)
    _link(model, flows)
    model.first_stream_timer = len(model.tasks)
    make_room(model)
    return BuiltModel(
        model,
        list(flows.patterns.values()),
        pattern_of_op,
        flows.computes_before,
        cohort_of,
        demands.gpu_demands(model, cohort_of),
        program.speeds(fabric.gpus),
    )
