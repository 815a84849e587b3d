"""Lets a rank's trace stand for the ranks of its role that have none.

Parallel layouts are grids, so a rank's process groups are those of another rank, moved along.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from workloads.program import Numbers
from workloads.traces.kineto_calls import NcclCall
from workloads.traces.kineto_file import Step
from workloads.traces.ops import TraceError

SHIFT = "shift"
"""An op in which every rank of a group sends so many places on, as in ring attention."""
ONE_TO_ONE = ("send", "receive")


@lru_cache(maxsize=64)
def _tiling(offsets: tuple[int, ...], world_size: int) -> tuple[Numbers, Numbers]:
    """Groups of that shape from the lowest rank up, and each rank's row in them, or -1."""
    shape, row_of = np.array(offsets), np.full(world_size, -1)
    firsts: list[int] = []
    for first in range(world_size - max(offsets)):
        if row_of[first] < 0 and (row_of[first + shape] < 0).all():
            row_of[first + shape] = len(firsts)
            firsts.append(first)
    return np.array(firsts)[:, None] + shape, row_of


def shape_of(group: Sequence[int]) -> tuple[int, ...]:
    lowest = min(group)
    return tuple(rank - lowest for rank in group)


def groups_of(ranks: Numbers, group: tuple[int, ...], world_size: int, name: str) -> Numbers:
    """A row for each group like this one that those ranks are in."""
    if np.isin(ranks, group).all():
        return np.array([group])
    rows, row_of = _tiling(shape_of(group), world_size)
    if (row_of[ranks] < 0).any() or tuple(rows[row_of[group[0]]]) != group:
        raise TraceError(
            f"{name}: cannot stand for rank {np.setdiff1d(ranks, group)[-1]}, which is in no "
            f"group like that of the ranks {', '.join(map(str, group[:8]))}; add its trace"
        )
    return rows[np.unique(row_of[ranks])]


def with_shifts(steps: Mapping[int, Step]) -> dict[int, Step]:
    """The steps, with one call for each send and receive of a group that only passes data round."""
    pairs: dict[int, dict[int, NcclCall | None]] = {rank: {} for rank in steps}
    unpaired = set()
    for rank, step in steps.items():
        launches_ps = np.sort([kernel.launch_ps for kernel in step.kernels])
        waiting: dict[tuple[int, ...], int] = {}
        for place, call in enumerate(step.calls):
            if call.op not in ONE_TO_ONE or call.group is None:
                continue
            if (first := waiting.pop(call.group, None)) is None:
                waiting[call.group] = place
            elif shift := _shift(step.calls[first], call, rank, launches_ps):
                pairs[rank] |= {first: shift, place: None}
            else:
                unpaired.add(shape_of(call.group))
        unpaired.update(map(shape_of, waiting))

    def calls(rank: int) -> list[NcclCall]:
        changed = (
            pairs[rank][place]
            if place in pairs[rank] and shape_of(call.group or ()) not in unpaired
            else call
            for place, call in enumerate(steps[rank].calls)
        )
        return [*filter(None, changed)]

    return {rank: replace(step, calls=calls(rank)) for rank, step in steps.items()}


def _shift(first: NcclCall, second: NcclCall, rank: int, launches_ps: Numbers) -> NcclCall | None:
    """A pipeline stage also receives and sends, but it computes in between."""
    send, receive = (first, second) if first.op == "send" else (second, first)
    group = first.group
    assert group
    if (send.op, receive.op) != ONE_TO_ONE or send.size_bytes != receive.size_bytes:
        return None
    if send.peer not in group or receive.peer not in group:
        return None
    own, to, source = map(group.index, (rank, send.peer, receive.peer))
    between = np.ptp(np.searchsorted(launches_ps, [first.launch_ps, second.launch_ps]))
    if (to + source - 2 * own) % len(group) or between:
        return None
    end_ps = max(each.start_ps + each.duration_ps for each in (first, second))
    places = (to - own) % len(group)
    return replace(first, op=SHIFT, peer=places, duration_ps=end_ps - first.start_ps)


def stand_ins(steps: Mapping[int, Step], names: Mapping[int, str], world_size: int) -> Numbers:
    """For each rank, the one whose trace it runs: the last of its pipeline stage up to itself."""
    if len(steps) == world_size:
        return np.arange(world_size)
    stage_of, chosen = _stages(steps, names, world_size), np.empty(world_size, np.int64)
    traced = np.array(sorted(steps))
    if len(absent := np.setdiff1d(stage_of, stage_of[traced])):
        wanted = [str(np.argmax(stage_of == stage)) for stage in absent]
        raise TraceError(
            f"{names[traced[0]]}: the job is a pipeline of {stage_of.max() + 1} stages, and a "
            "trace stands only for its own; name a folder that also has the traces of the ranks "
            f"{', '.join(wanted[:16])}{', ...' * (len(wanted) > 16)}"
        )
    for stage in range(stage_of.max() + 1):
        ranks, own = np.flatnonzero(stage_of == stage), traced[stage_of[traced] == stage]
        chosen[ranks] = own[np.maximum(np.searchsorted(own, ranks, "right") - 1, 0)]
    return chosen


def _stages(steps: Mapping[int, Step], names: Mapping[int, str], world_size: int) -> Numbers:
    """Each rank's place in its pipeline. Where sends name no smaller group than all ranks, stages
    are blocks of ranks, as long as the shortest send.
    """
    sends = [
        (abs(call.peer - rank), rank, call.group)
        for rank, step in steps.items()
        for call in step.calls
        if call.op in ONE_TO_ONE and call.peer is not None and call.peer != rank
    ]
    everyone = np.arange(world_size)
    if not sends:
        return 0 * everyone
    stride, rank, group = min(sends, key=lambda each: each[:2])
    if group is None or len(group) == world_size:
        return everyone // stride
    stage_of = np.empty(world_size, np.int64)
    stage_of[groups_of(everyone, group, world_size, names[rank])] = np.arange(len(group))
    return stage_of
