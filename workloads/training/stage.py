"""The GPUs of one pipeline stage, and the activations that they exchange in a pass."""

from collections.abc import Sequence

from workloads.collectives import CollectiveName
from workloads.dispatch import DIRECTIONS, Routing
from workloads.library import Call, Library
from workloads.program import Groups, Node, Numbers
from workloads.training.job import VALUE_BYTES, TrainingJob
from workloads.training.rank_order import Grids
from workloads.training.schedules import Pass

Stages = list[Sequence[Node]]
REPLICA, EXPERT, CONTEXT, TENSOR = range(4)


def along(grid: Numbers, *axes: int) -> Groups:
    others = [axis for axis in range(grid.ndim) if axis not in axes]
    size = grid.transpose(*others, *axes)[(0,) * len(others)].size
    return Groups(grid.transpose(*others, *axes).ravel(), size)


def called(library: Library, call: Call, share: float = 1.0) -> Stages:
    """That share of a call's bytes, and of the calls that it stands for."""
    size_bytes, repeats = round(call.size_bytes * share), max(1, round(call.repeats * share))
    if call.groups.size == 1 or size_bytes < 1:
        return []
    return list(library.stages(call._replace(size_bytes=size_bytes, repeats=repeats)))


class PipelineStage:
    def __init__(self, job: TrainingJob, grids: Grids, library: Library) -> None:
        self._job, self._library, (grid, expert_grid) = job, library, grids
        self.members = grid.ravel()
        self._tensor, self._context = along(grid, TENSOR), along(grid, CONTEXT)
        self._routing = None
        if job.model.experts and job.ep > 1:
            self._routing = Routing(
                along(expert_grid, EXPERT),
                job.model.experts,
                job.model.routed_width,
                job.skew,
                job.dispatcher,
                job.dispatch_precision,
            )

    def exchanges(self, work: Pass, start: float, stop: float) -> Stages:
        """What a pass sends within the stage, from one share of its bytes up to another. Each kind
        of traffic is summed over the layers."""
        if not work.has_activations:
            return []
        job, layers = self._job, self._job.parts[work.part]
        again = work.backward and job.recompute == "full"
        # Attention, the feed-forward block and each table reduce the activations once.
        tables = job.is_last(work.part) if work.backward else work.part == 0
        # Experts that are whole on their GPUs do not, but shared ones do.
        whole = job.model.only_routed_layers(layers) if job.etp == 1 < job.tp else 0
        reductions = (job.model.blocks(layers) - whole) * (1 + again) + tables
        activations_bytes = reductions * job.tokens * job.model.hidden * VALUE_BYTES
        kv_widths = job.model.kv_widths(layers)
        kv_values = sum(kv_widths) * job.tokens * job.cp
        kv_bytes = kv_values * VALUE_BYTES // min(job.tp, job.model.kv_heads)
        # Going back, keys and values are gathered again, and their gradients are scattered.
        kv_op: CollectiveName = "all_reduce" if work.backward else "all_gather"
        calls = [
            Call("all_reduce", self._tensor, activations_bytes, repeats=reductions),
            Call("all_gather", self._context, kv_bytes * again, repeats=len(kv_widths)),
            Call(kv_op, self._context, kv_bytes, repeats=len(kv_widths)),
        ]
        return [
            *(stage for call in calls for stage in called(self._library, call, stop - start)),
            *self._routed(work, 1 + again, start, stop),
        ]

    def _routed(self, work: Pass, times: int, start: float, stop: float) -> Stages:
        """The shares count through the dispatch and then the combine, so that only one is cut."""
        job, routing = self._job, self._routing
        if routing is None:
            return []
        calls = times * job.model.expert_layers(job.parts[work.part])
        tokens, layer = -(-job.tokens // job.tp), work.microbatch * len(job.parts) + work.part
        sizes = [routing.token_bytes(direction) for direction in DIRECTIONS]
        stages: Stages = []
        for direction, before, size in zip(DIRECTIONS, (0, sizes[0]), sizes, strict=True):
            own = min(stop * sum(sizes), before + size) - max(start * sum(sizes), before)
            if (some := calls * own / size) > 0:
                repeats = max(1, round(some))
                stages += [routing.nodes(self._library, direction, layer, tokens * some, repeats)]
        return stages
