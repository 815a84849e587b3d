"""Finds sizes for the ops of which a trace has only the time.

A rank's time in a call includes its wait for the others. The least time that any rank took in any
step is the nearest to the network's own, and the size is what moves in that time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from workloads.library import Library
from workloads.program import Numbers
from workloads.timing import CriticalPath
from workloads.traces.layout import lay_out
from workloads.traces.ops import LARGEST_BYTES, Sends, TraceCollective, TraceRole
from workloads.traffic import ClusterRates

Traffic = TraceCollective | Sends
_PS_PER_S = 1e12
_SIZES_BYTES = 2 ** np.arange(2, 51, 2)


def _bus_share(op: Traffic) -> float:
    """Bus bandwidth over size per time, as nccl-tests defines it."""
    if isinstance(op, Sends) or op.kind in ("broadcast", "reduce"):
        return 1.0
    return (1 + (op.kind == "all_reduce")) * (op.groups.size - 1) / op.groups.size


def sizes_at_rate(times_ps: Mapping[Traffic, int], bus_bps: int) -> dict[Traffic, int]:
    return {
        op: min(round(time_ps / _PS_PER_S * bus_bps / 8 / _bus_share(op)), LARGEST_BYTES)
        for op, time_ps in times_ps.items()
    }


def sizes_on_cluster(
    times_ps: Mapping[Traffic, int], gpus: Numbers, library: Library, cluster: ClusterRates
) -> dict[Traffic, int]:
    """The sizes at which the ops, each alone on that healthy cluster, take those times."""
    curves: dict[object, list[float]] = {}
    sizes = {}
    for op, time_ps in times_ps.items():
        if isinstance(op, Sends):
            ranks = np.union1d(op.sources, op.destinations)
            curve = curves.setdefault((op.sources.tobytes(), op.destinations.tobytes()), [])
        else:
            ranks, curve = op.groups.members, curves.setdefault((op.kind, op.groups), [])
        while len(curve) < len(_SIZES_BYTES) and (not curve or curve[-1] < time_ps):
            alone = TraceRole(ranks, [(_resized(op, int(_SIZES_BYTES[len(curve)])), ())])
            step_s = CriticalPath(lay_out([alone], gpus, library), cluster).step_s()
            curve.append(max([step_s * _PS_PER_S, *curve[-1:]]))
        sizes[op] = round(np.interp(time_ps, curve, _SIZES_BYTES[: len(curve)]))
    return sizes


def with_sizes(roles: Sequence[TraceRole], sizes: Mapping[Traffic, int]) -> list[TraceRole]:
    sized: dict[object, Traffic] = {op: _resized(op, max(1, size)) for op, size in sizes.items()}
    return [
        replace(role, tasks=[(sized.get(op, op), after) for op, after in role.tasks])
        for role in roles
    ]


def _resized(op: Traffic, size_bytes: int) -> Traffic:
    if isinstance(op, Sends):
        return replace(op, sizes_bytes=np.full(len(op.sources), size_bytes))
    return replace(op, size_bytes=size_bytes)
