"""Puts a trace's ranks on GPUs, and builds its ops from the nodes that engines know."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from workloads.collectives import CollectiveName
from workloads.library import Call, Library
from workloads.program import Compute, Groups, Node, Numbers, Program, Role
from workloads.traces.ops import Sends, TraceCollective, TraceRole
from workloads.transfers import Transfers

_Stages = Sequence[Sequence[Node]]
_BARRIER_BYTES = 8


def lay_out(roles: Sequence[TraceRole], gpus: Numbers, library: Library) -> Program:
    """Rank r runs on `gpus[r]`."""
    layout = _Layout(gpus, library)
    laid_out = [layout.role(role) for role in roles if not role.is_idle]
    return Program(layout.nodes, laid_out)


def _rooted(name: Literal["scatter", "gather"], groups: Groups, size_bytes: int) -> Transfers:
    roots, others, _ = groups.pairs(np.zeros(groups.size - 1, np.int64), np.arange(1, groups.size))
    shares = np.full(len(others), -(-size_bytes // groups.size))
    ends = (roots, others) if name == "scatter" else (others, roots)
    return Transfers(name, *ends, shares, 0 * shares)


class _Layout:
    def __init__(self, gpus: Numbers, library: Library) -> None:
        self.nodes: list[Node] = []
        self._gpus, self._library = gpus, library
        self._groups: dict[Groups, Groups] = {}
        self._shared: dict[TraceCollective | Sends, list[list[int]]] = {}

    def role(self, role: TraceRole) -> Role:
        members = self._gpus[role.ranks]
        nodes: list[int] = []
        after: list[Sequence[int]] = []
        ends: list[Sequence[int]] = []
        for op, blockers in role.tasks:
            last: Sequence[int] = sorted({task for blocker in blockers for task in ends[blocker]})
            if isinstance(op, int):
                stages = self._add([[Compute(members, op, 0.0)]] if op else [])
            elif op in self._shared:
                stages = self._shared[op]
            else:
                stages = self._shared[op] = self._add(self._stages(op))
            for stage in stages:
                after += [last] * len(stage)
                last = list(range(len(nodes), len(after)))
                nodes += stage
            ends.append(last)
        return Role(members, nodes, after, role.cohort)

    def _add(self, stages: _Stages) -> list[list[int]]:
        numbers = []
        for stage in stages:
            numbers.append(list(range(len(self.nodes), len(self.nodes) + len(stage))))
            self.nodes += stage
        return numbers

    def _stages(self, op: TraceCollective | Sends) -> _Stages:
        if isinstance(op, Sends):
            ends = self._gpus[op.sources], self._gpus[op.destinations]
            return [[Transfers("send", *ends, op.sizes_bytes, 0 * op.sizes_bytes)]]
        if op.groups.size == 1:
            return []
        if op.groups not in self._groups:
            self._groups[op.groups] = Groups(self._gpus[op.groups.members], op.groups.size)
        return self._collective(op, self._groups[op.groups])

    def _collective(self, op: TraceCollective, groups: Groups) -> _Stages:
        size = max(1, op.size_bytes)

        def called(name: CollectiveName) -> _Stages:
            return self._library.stages(Call(name, groups, size))

        match op.kind:
            case "barrier":
                return self._library.stages(Call("all_reduce", groups, _BARRIER_BYTES, "tree"))
            case "scatter" | "gather":
                return [[_rooted(op.kind, groups, size)]]
            case "broadcast":
                return [[_rooted("scatter", groups, size)], *called("all_gather")]
            case "reduce":
                return [*called("reduce_scatter"), [_rooted("gather", groups, size)]]
            case _:
                return called(op.kind)
