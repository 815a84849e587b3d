"""The data-parallel replicas of a pipeline stage, and the weights and gradients that they send.

A shard group shares one copy of the optimizer's state. Gradients are scattered within it, and then
reduced among the GPUs that hold the same shard. Without sharding, a shard group is one GPU.
"""

from typing import NamedTuple

from workloads.collectives import CollectiveName
from workloads.library import Call, Library
from workloads.program import Groups
from workloads.training.job import VALUE_BYTES, TrainingJob
from workloads.training.rank_order import Grids
from workloads.training.schedules import Pass
from workloads.training.stage import CONTEXT, EXPERT, REPLICA, Stages, along, called


class Around(NamedTuple):
    """Traffic by its place in time against a stretch of compute."""

    before: Stages
    beside: Stages
    after: Stages


def _copies(replicas: Groups, shards: int) -> Groups:
    """The GPUs that hold the same shard."""
    grid = replicas.members.reshape(replicas.count, -1, shards)
    return Groups(grid.transpose(0, 2, 1).ravel(), replicas.size // shards)


class Replicas:
    def __init__(self, job: TrainingJob, grids: Grids, library: Library) -> None:
        self._job, self._library = job, library
        kinds = along(grids.dense, REPLICA, EXPERT, CONTEXT), along(grids.expert, REPLICA, CONTEXT)
        pairs = list(zip(kinds, job.shards, strict=True))
        self._shard_groups = [Groups(replicas.members, shards) for replicas, shards in pairs]
        self._copies = [_copies(replicas, shards) for replicas, shards in pairs]

    def around(self, work: Pass) -> Around:
        """FSDP gathers a layer's parameters while the one before computes, and scatters its
        gradients while the next does. That leaves the first gather and the last scatter bare."""
        job = self._job
        if not job.shards_parameters:
            return Around([], [], [])
        layers = max(1, len(job.parts[work.part]))
        shares = 1 / layers, 1 - 1 / layers
        parameter_bytes = VALUE_BYTES * work.has_activations
        gradient_bytes = job.gradient_bytes * work.has_gradients
        first, gathered = (
            self._within("all_gather", work.part, parameter_bytes, each, layers) for each in shares
        )
        last, scattered = (
            self._within("reduce_scatter", work.part, gradient_bytes, each, layers)
            for each in shares
        )
        return Around(first, gathered + scattered, last)

    def bucket(self, part: int) -> Stages:
        """The collectives that reduce one bucket of a part's gradients."""
        job, share = self._job, 1 / self._job.buckets(part)
        stages = self._within(
            "reduce_scatter", part, job.gradient_bytes * (not job.shards_parameters), share
        )
        for copies, shards, count in zip(self._copies, job.shards, self._counts(part), strict=True):
            size_bytes = -(-count // shards) * job.gradient_bytes
            call = Call("all_reduce", copies, size_bytes, job.algorithm)
            stages += called(self._library, call, share)
        return stages

    def gathering(self, part: int, share: float) -> Stages:
        """That share of the gather of a part's updated shards. FSDP leaves it to the passes."""
        value_bytes = VALUE_BYTES * (not self._job.shards_parameters)
        return self._within("all_gather", part, value_bytes, share)

    def _counts(self, part: int) -> tuple[int, int]:
        dense, routed = self._job.weights(part)
        return (dense + routed, 0) if self._job.ep == 1 else (dense, routed)

    def _within(
        self, name: CollectiveName, part: int, value_bytes: int, share: float, repeats: int = 1
    ) -> Stages:
        calls = (
            Call(name, groups, count * value_bytes, self._job.algorithm, repeats=repeats)
            for groups, count in zip(self._shard_groups, self._counts(part), strict=True)
        )
        return [stage for call in calls for stage in called(self._library, call, share)]
