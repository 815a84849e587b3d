"""A design at 256 GPUs, small enough to be run packet by packet."""

import math
from typing import Any

from twin.engine import plan
from twin.engine.estimate import estimate
from twin.scenario import (
    CollectiveOp,
    ComputeOp,
    FlowsOp,
    MoeOp,
    Op,
    PermutationOp,
    Scenario,
    ScenarioError,
)
from twin.scenario.saving import entries_of
from twin.scenario.workload.training_program import cluster_of
from twin.study.compare.variants import SIZES, Original
from twin.study.search.designs import STEPS, has_script, scenario_of, to_nanosecond
from twin.study.search.space import Design
from twin.units import SECOND, SIZE
from workloads.timing import CriticalPath
from workloads.traffic import is_dense

GPUS = 256
_MOST_PACKETS = 4_000_000
"""The most data packets in one run."""
_MOST_GROUP = 64
_TIMES = ("at", "for", "silent_for", "every", "stagger")


def _size(size_bytes: float) -> str:
    return SIZE.write(max(1, round(size_bytes)))


def _gpus(scenario: Scenario) -> int:
    fabric = scenario.fabric
    most = min(fabric.gpus, GPUS)
    whole = [count for count in fabric.gpu_counts(most) if count % fabric.gpus_per_node == 0]
    if not whole:
        raise ScenarioError(f"no {fabric.kind} of up to {most} GPUs has whole nodes")
    return whole[-1]


def _group(size: int, gpus: int) -> int:
    return max(n for n in range(1, min(size, gpus) + 1) if gpus % n == 0)


def _op(op: Op, gpus: int, share: float) -> dict[str, Any]:
    entries = entries_of(op)
    if isinstance(op, ComputeOp):
        return entries | {"time": to_nanosecond(op.time_ps * share)}
    assert isinstance(op, CollectiveOp | MoeOp | PermutationOp)
    entries["group_size"] = group = _group(op.group_size or gpus, gpus)
    if isinstance(op, MoeOp):
        experts = group * math.ceil(op.experts / group)
        return entries | {"tokens": math.ceil(op.tokens * share), "experts": experts}
    return entries | {"size": _size(op.size_bytes * share)}


def _stand_in(scenario: Scenario, gpus: int, share: float) -> list[dict[str, Any]]:
    """A step with as much compute, ring and all-to-all traffic for each GPU as the real one."""
    fabric, mtu_bytes = scenario.fabric, scenario.transport.mtu_bytes
    program = plan.job_programs(scenario)[0]
    path, sent_bytes = CriticalPath(program, cluster_of(fabric, mtu_bytes)), [0.0, 0.0]
    ranks = fabric.nodes * (used := scenario.workload.used_per_node(fabric))
    for node, traffic in zip(program.nodes, path.traffic, strict=True):
        sent_bytes[is_dense(node)] += float(traffic.packets) * mtu_bytes * share / ranks
    rings_bytes, dense_bytes = sent_bytes
    compute_s = max(path.step_s() - path.step_s(0), 0)
    ring = {"op": "all_reduce", "size": _size(rings_bytes / 2 * used)}
    dense = {
        "op": "all_to_all",
        "size": _size(dense_bytes),
        "group_size": _group(_MOST_GROUP, gpus),
    }
    step: list[dict[str, Any]] = [
        {"op": "compute", "time": to_nanosecond(compute_s * share * SECOND)}
    ]
    return step + [dense] * (dense_bytes >= 1) + [ring] * (rings_bytes >= 1)


def is_plain(scenario: Scenario) -> bool:
    """Whether its own step can be run on fewer GPUs."""
    job = scenario.workload
    names_ranks = any(isinstance(op, FlowsOp) or op.ranks for op in job.step)
    return bool(job.step) and not (names_ranks or job.nodes or job.rank_map)


def _faults(original: Original, scale: float) -> list[dict[str, Any]]:
    faults = []
    for fault in original.own_faults:
        times_ps = {key: getattr(fault, f"{key}_ps", None) for key in _TIMES}
        scaled: dict[str, Any] = {
            key: to_nanosecond(ps * scale) for key, ps in times_ps.items() if ps
        }
        scaled |= {"per_minute": min(fault.per_minute / scale, 6e7)} if fault.per_minute else {}
        faults.append(entries_of(fault) | scaled)
    return faults


def scaled_down(original: Original, design: Design, full: Scenario) -> Scenario:
    """A packet scenario in which work and fault times shrink together. Raises ScenarioError."""
    gpus, old, cost = _gpus(full), original.scenario, estimate(original.scenario)
    old_steps = max(1, round(cost.simulated_s / cost.step_s))
    steps = old_steps if has_script(old) else STEPS
    packets = cost.data_packets / old_steps * steps * min(GPUS, old.fabric.gpus) / old.fabric.gpus
    share = min(1.0, _MOST_PACKETS / max(packets, 1))
    ranks = gpus // full.fabric.gpus_per_node * old.workload.used_per_node(full.fabric)
    if full.fabric.wiring and gpus == full.fabric.gpus:  # Jobs pass some of its places over.
        ranks = len(
            old.workload.model_copy(update={"nodes": None, "rank_map": None}).gpus(full.fabric)
        )
    step = [_op(op, ranks, share) for op in old.workload.step] if is_plain(old) else None
    workload: dict[str, Any] = {"steps": steps, "step": step or _stand_in(old, ranks, share)}
    workload["gpus_used_per_node"] = old.workload.gpus_used_per_node
    if step or old.workload.placement == "random":  # A model's `rail` is not a step's.
        workload["placement"] = old.workload.placement
    shape = dict(design.fabric)
    if gpus != full.fabric.gpus:
        topology = full.fabric.topology
        ratio = {"oversubscription": topology.oversubscription} if topology.is_fat_tree else {}
        shape = ratio | shape | dict.fromkeys(SIZES)
        shape |= {"gpus": gpus, "gpus_per_node": full.fabric.gpus_per_node}
    changes = {"fidelity": "packet", "workload": workload, "other_jobs": None}
    faults = _faults(original, share) if has_script(old) else None
    return scenario_of(original, Design(shape, design.transport), changes, faults)
