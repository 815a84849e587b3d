"""The reading of a step's ops against the GPUs of their job."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from twin.io.text import read_bytes
from twin.scenario.htsim.connection_matrix import read_connection_matrix
from twin.scenario.model import as_list, as_mapping, read_model
from twin.scenario.notation import shown
from twin.scenario.problems import Key, Problems
from twin.scenario.workload.library import NEEDS_NCCL, LibraryKeys, Usage
from twin.scenario.workload.ops import (
    ALGORITHMS,
    OPS,
    CollectiveOp,
    ComputeOp,
    FlowsOp,
    FlowSpec,
    GroupedOp,
    MoeOp,
    Op,
    PermutationOp,
    RankedOp,
    SourceFile,
)
from twin.scenario.workload.training import Training
from twin.units import MAX_SIZE_BYTES

FindFile = Callable[[Key, str], Path]
S = TypeVar("S", bound=MoeOp | Training)


def read_step(
    value: object, key: Key, gpus: int | None, find_file: FindFile, problems: Problems
) -> tuple[Op, ...]:
    """Reads a step's ops. If the job's `gpus` are None, being in doubt, their checks are
    skipped."""
    ops = [
        _read_op(item, (*key, index), gpus, find_file, problems)
        for index, item in enumerate(as_list(value, key, problems))
    ]
    return tuple(filter(None, ops))


def sends(op: Op, gpus: int) -> bool:
    return isinstance(op, FlowsOp) or (isinstance(op, GroupedOp) and op.ranks_per_group(gpus) > 1)


def wait_ps(op: Op) -> int:
    if isinstance(op, FlowsOp):
        return max(flow.start_ps for flow in op.flows)
    return op.time_ps if isinstance(op, ComputeOp) else 0


def _read_op(
    value: object, key: Key, gpus: int | None, find_file: FindFile, problems: Problems
) -> Op | None:
    entries = as_mapping(value, key, problems)
    if entries is None:
        return None
    op = OPS.read(entries, key, problems)
    if isinstance(op, FlowsOp):
        return _read_flows(entries, key, gpus, find_file, problems)
    if isinstance(op, CollectiveOp):
        _check_collective(op, key, problems)
    if op is None or gpus is None or problems.under(*key, "ranks"):
        return None
    _check_ranks(op, key, gpus, problems)
    if isinstance(op, MoeOp) and not problems.under(*key):
        return _resolve_moe(op, key, gpus, problems)
    return op


def _no_such_rank(rank: int, gpus: int) -> str:
    return f"there is no rank {rank}: the job has {gpus} GPUs, so ranks are 0 to {gpus - 1}"


def _check_ranks(op: RankedOp, key: Key, gpus: int, problems: Problems) -> None:
    highest = max((run[-1] for run in op.ranks or ()), default=0)
    if highest >= gpus:
        problems.add((*key, "ranks"), _no_such_rank(highest, gpus))
    if not isinstance(op, GroupedOp):
        return
    count = len(op.members(gpus))
    if op.group_size and count % op.group_size:
        near = max(size for size in range(1, min(op.group_size, count) + 1) if count % size == 0)
        problems.add(
            (*key, "group_size"),
            f"must divide the {count} ranks, as {near} does; {op.group_size} does not",
        )
    elif isinstance(op, PermutationOp) and op.ranks_per_group(gpus) < 2:
        problems.add(key, "a permutation needs at least 2 ranks in each group")


def _check_collective(op: CollectiveOp, key: Key, problems: Problems) -> None:
    offered = ALGORITHMS[op.op]
    if op.algorithm not in (None, *offered):
        problems.add((*key, "algorithm"), f"{op.op} has {' or '.join(offered)}, not {op.algorithm}")
    if op.op == "all_to_all":
        if op.chunk_bytes:
            problems.add((*key, "chunk"), "all_to_all has no rounds to pipeline; leave it out")
        if op.protocol:
            problems.add((*key, "protocol"), "an all_to_all's follows from its size; leave it out")
    elif op.protocol and op.algorithm == "direct":
        problems.add((*key, "protocol"), "has no effect on a direct op, which NCCL does not run")
    elif op.protocol not in (None, "simple") and op.algorithm == "nvls":
        problems.add((*key, "protocol"), "nvls has only simple")


def usage_of(step: Sequence[Op], usage: Usage) -> Usage:
    """Narrows a job's usage to what its step asks for."""
    collectives = [op for op in step if isinstance(op, CollectiveOp)]
    tuned = [op for op in collectives if op.op != "all_to_all" and op.algorithm != "direct"]
    exchanges = any(op.op in ("all_to_all", "moe") for op in step)
    return usage._replace(
        calls={*(op.op for op in tuned), *["all_to_all"] * exchanges},
        may_use_nvls=any(op.op == "all_reduce" and op.algorithm in (None, "nvls") for op in tuned),
        leaves_protocols_open=any(op.protocol is None for op in tuned),
    )


def check_against_library(
    step: Iterable[Op], job: LibraryKeys, key: Key, problems: Problems
) -> None:
    for index, op in enumerate(step):
        if isinstance(op, MoeOp):
            check_dispatch(op.dispatch, job, (*key, index), problems)
        if not isinstance(op, CollectiveOp):
            continue
        if op.protocol and job.library != "nccl":
            problems.add((*key, index, "protocol"), NEEDS_NCCL)
        if op.algorithm == "nvls" and job.library != "nccl":
            problems.add((*key, index, "algorithm"), f"nvls {NEEDS_NCCL}")
        elif op.algorithm == "nvls" and not job.nvls_efficiency:
            needs = "nodes of several GPUs whose switch can reduce, and `nvls_efficiency` above 0"
            problems.add((*key, index, "algorithm"), f"nvls needs {needs}")
        elif op.algorithm == "nvls" and (op.protocol or job.protocol or "simple") != "simple":
            problems.add((*key, index, "algorithm"), "nvls needs `protocol: simple`")


def check_dispatch(dispatch: str | None, job: LibraryKeys, key: Key, problems: Problems) -> None:
    """A perfect host has no launch and no channels, which is all that sets that one apart."""
    if dispatch == "deepep_low_latency" and job.library != "nccl":
        problems.add((*key, "dispatch"), f"{dispatch} {NEEDS_NCCL}")


def _resolve_moe(op: MoeOp, key: Key, gpus: int, problems: Problems) -> MoeOp:
    if op.top_k > op.experts:
        problems.add((*key, "top_k"), f"must be at most experts, {op.experts}")
        return op
    if op.tokens * op.top_k * op.hidden * 2 > MAX_SIZE_BYTES:
        problems.add((*key, "tokens"), "tokens x top_k x hidden x 2 bytes must be at most 1024TiB")
    if op.expert_groups or op.groups_per_token:
        _check_expert_groups(op, key, problems)
    hosts = min(op.ranks_per_group(gpus), op.experts)
    return resolve_skew(op, op.experts, op.top_k, hosts, key, problems)


def _check_expert_groups(op: MoeOp, key: Key, problems: Problems) -> None:
    groups, chosen = op.expert_groups, op.groups_per_token
    if not (groups and chosen):
        problems.add(key, "give both expert_groups and groups_per_token, or neither")
    elif op.dispatch != "deepep":
        problems.add((*key, "expert_groups"), "has no effect without `dispatch: deepep`")
    elif op.experts % groups:
        problems.add((*key, "expert_groups"), f"must divide the {op.experts} experts")
    elif not (least := math.ceil(op.top_k * groups / op.experts)) <= chosen <= groups:
        problems.add((*key, "groups_per_token"), f"must be from {least} to {groups}")


def resolve_skew(
    skewed: S, experts: int, top_k: int, hosts: int, key: Key, problems: Problems
) -> S:
    # At the limit, every token picks as many of one rank's experts as it can.
    most = hosts * min(top_k, math.ceil(experts / hosts)) / top_k
    if skewed.given("skew") and skewed.skew > most:
        problems.add(
            (*key, "skew"),
            f"must be at most {math.floor(most * 1000) / 1000:g}: with top_k {top_k} and "
            f"{experts} experts on {hosts} ranks, no rank can get more",
        )
    return cast("S", skewed.with_defaults(skew=min(skewed.skew, most)))


def _read_flows(
    entries: dict[str, Any], key: Key, gpus: int | None, find_file: FindFile, problems: Problems
) -> FlowsOp | None:
    if "list" in entries and "file" in entries:
        problems.add((*key, "file"), "give either list or file, not both")
        return None
    if "file" in entries:
        return _read_flows_file(entries["file"], (*key, "file"), gpus, find_file, problems)
    flows = []
    for index, item in enumerate(as_list(entries.get("list"), (*key, "list"), problems)):
        here = (*key, "list", index)
        if (flow := read_model(FlowSpec, item, here, problems)) is None:
            continue
        for name, rank in (("from", flow.source), ("to", flow.destination)):
            if gpus is not None and rank >= gpus:
                problems.add((*here, name), _no_such_rank(rank, gpus))
        if flow.source == flow.destination:
            problems.add((*here, "to"), "must differ from `from`: a rank cannot send to itself")
        flows.append(flow)
    if not flows and not problems.under(*key):
        problems.add(key, "needs `list: [{from: 0, to: 1, size: 1MB}]` or `file: X.cm`")
    return FlowsOp(flows=tuple(flows))


def _read_flows_file(
    name: object, key: Key, gpus: int | None, find_file: FindFile, problems: Problems
) -> FlowsOp | None:
    if not isinstance(name, str) or not name:
        problems.add(key, f"must be the path of a .cm file, not {shown(name)}")
        return None
    path = find_file(key, name)
    try:
        content = read_bytes(path)
        flows, hooks = read_connection_matrix(content, str(path), gpus)
    except ValueError as refusal:
        for line in str(refusal).splitlines():
            problems.add(key, line)
        return None
    return FlowsOp(flows=flows, file=SourceFile(path.name, content, hooks))
