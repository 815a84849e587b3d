"""The GPUs of one pipeline stage, their groups, and the collectives among them."""

from collections.abc import Sequence
from typing import Literal

from workloads.library import Call, Library
from workloads.moe import Moe
from workloads.program import Groups, Node, Numbers
from workloads.training.architecture import Weights
from workloads.training.job import Pass, TrainingJob
from workloads.training.rank_order import Grids

VALUE_BYTES = 2
"""Activations and parameters travel in bf16."""

Stages = list[Sequence[Node]]
_Name = Literal["all_reduce", "reduce_scatter", "all_gather"]
_REPLICA, _EXPERT, _CONTEXT, _TENSOR = range(4)


def _along(grid: Numbers, *axes: int) -> Groups:
    others = [axis for axis in range(grid.ndim) if axis not in axes]
    size = grid.transpose(*others, *axes)[(0,) * len(others)].size
    return Groups(grid.transpose(*others, *axes).ravel(), size)


class PipelineStage:
    def __init__(self, job: TrainingJob, grids: Grids, library: Library) -> None:
        self._job, (grid, expert_grid) = job, grids
        self._library = library
        self.members = grid.ravel()
        self._tensor, self._context = _along(grid, _TENSOR), _along(grid, _CONTEXT)
        self._dense_replicas = _along(grid, _REPLICA, _EXPERT, _CONTEXT)
        self._expert_replicas = _along(expert_grid, _REPLICA, _CONTEXT)
        self._expert = _along(expert_grid, _EXPERT)
        experts = job.model.experts
        is_limited = experts is not None and experts.groups_per_token < experts.groups
        self._relays = library.levels(self._expert) if is_limited else []

    def exchanges(self, work: Pass) -> Stages:
        """What a pass sends within the stage, with its layers' bytes summed."""
        job, layers = self._job, self._job.parts[work.part]
        # Attention, the feed-forward block and each table reduce the activations once.
        reductions = 2 * len(layers) + (
            layers.stop == job.model.layers if work.backward else layers.start == 0
        )
        activations_bytes = reductions * job.tokens * job.model.hidden * VALUE_BYTES
        kv_values = len(layers) * job.tokens * job.cp * job.model.kv_width
        kv_bytes = kv_values * VALUE_BYTES // min(job.tp, job.model.kv_heads)
        # Going back, keys and values are gathered again, and their gradients are scattered.
        kv_op: _Name = "all_reduce" if work.backward else "all_gather"
        return [
            *self._called(Call("all_reduce", self._tensor, activations_bytes, repeats=reductions)),
            *self._called(Call(kv_op, self._context, kv_bytes, repeats=len(layers))),
            *self._routing(work),
        ]

    def reduction(self, weights: Weights, buckets: int) -> Stages:
        """The collectives that reduce one bucket of those weights' gradients."""
        name: _Name = "reduce_scatter" if self._job.sharded else "all_reduce"
        dense, routed = (-(-count * self._job.gradient_bytes // buckets) for count in weights)
        return self._among_replicas(name, dense, routed)

    def gathering(self, weights: Sequence[Weights]) -> Stages:
        """The collectives that gather the parameters, of which each replica has updated a shard."""
        dense, routed = (sum(counts) * VALUE_BYTES for counts in zip(*weights, strict=True))
        return self._among_replicas("all_gather", dense, routed) if self._job.sharded else []

    def _among_replicas(self, name: _Name, dense_bytes: int, routed_bytes: int) -> Stages:
        if self._job.ep == 1:
            dense_bytes, routed_bytes = dense_bytes + routed_bytes, 0
        return [
            *self._called(Call(name, self._dense_replicas, dense_bytes, self._job.algorithm)),
            *self._called(Call(name, self._expert_replicas, routed_bytes, self._job.algorithm)),
        ]

    def _called(self, call: Call) -> Stages:
        return list(self._library.stages(call)) if call.groups.size > 1 and call.size_bytes else []

    def _routing(self, work: Pass) -> Stages:
        """Node-limited routing sends a token to a node once, and NVLink takes it on from there."""
        job, experts = self._job, self._job.model.experts
        layers = job.model.expert_layers(job.parts[work.part])
        tokens = -(-job.tokens // job.tp) * layers
        if experts is None or job.ep == 1 or not tokens:
            return []
        hops = [(self._expert, tokens * experts.top_k, job.skew)]
        if self._relays:
            inside, between = self._relays
            reached = experts.nodes_per_token(between.size)
            hops = [
                (between, round(tokens * reached), min(job.skew, between.size / reached)),
                (inside, tokens * experts.top_k, min(job.skew, inside.size)),
            ]
        first = (work.microbatch * len(job.parts) + work.part) * len(hops)
        token_bytes = job.model.hidden * VALUE_BYTES
        return [
            [
                self._library.routed(
                    Moe(name, layer, groups, copies, token_bytes, experts.count, skew), layers
                )
                for layer, (groups, copies, skew) in enumerate(hops, start=first)
            ]
            for name in ("moe_dispatch", "moe_combine")
        ]
