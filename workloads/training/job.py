"""A training job, and how its layers and weights are dealt to its GPUs."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

from workloads.training.architecture import Architecture, Weights
from workloads.training.schedules import Schedule

VALUE_BYTES = 2
"""Activations and parameters travel in bf16."""
PARTS_WITHOUT_LAYERS = 2
"""The embedding and the head may each be a part of their own."""
_MOST_DEFAULT_BUCKETS = 8
_LEAST_DEFAULT_BUCKET_BYTES = 25 * 2**20


def head_flops(model: Architecture) -> float:
    return sum(model.flops(range(model.layers, model.layers), 1))


@dataclass(frozen=True)
class TrainingJob:
    model: Architecture
    tp: int
    cp: int
    pp: int
    dp: int
    ep: int
    etp: int
    vp: int
    order: str
    """The axes that ranks count through, as `rank_order.py` reads them."""
    schedule: Schedule
    micro_batch: int
    sequence: int
    jitter: float
    skew: float
    overlap: float
    recompute: str
    dispatcher: str
    dispatch_precision: str
    shard_group: int
    """The replicas that share one copy of the optimizer's state."""
    shards_parameters: bool
    """Whether they share the parameters and their gradients too, as under FSDP."""
    algorithm: str | None
    """Of the replicas' collectives, if the library is not to choose."""
    gradient_bytes: int
    """The size of one parameter's gradient."""
    bucket_bytes: int | None

    @property
    def microbatches(self) -> int:
        return self.schedule.microbatches

    @property
    def tokens(self) -> int:
        """The tokens of one microbatch that a tensor-parallel group works on."""
        return self.micro_batch * self.sequence // self.cp

    @property
    def expert_spread(self) -> int:
        """The tensor-parallel groups that hold one copy of the experts among them."""
        return self.ep * self.etp // self.tp

    @property
    def is_folded(self) -> bool:
        """Whether an expert group is other than the same ranks of `ep` whole replicas."""
        return self.etp < self.tp or self.dp % self.ep > 0

    @property
    def shards(self) -> Weights:
        """The shards of a GPU's weights. Only some of a shard group have the same experts."""
        return Weights(self.shard_group, max(1, self.shard_group // self.expert_spread))

    @cached_property
    def parts(self) -> list[range]:
        """The layers of each part. The last has fewer, as far as that makes up for the head."""
        model, counts = self.model, [1] * self.schedule.parts
        for end in (-1, 0)[: max(0, len(counts) - model.layers)]:
            counts[end] = 0
        head = head_flops(model)
        layer = (sum(model.flops(range(model.layers), self.sequence)) - head) / model.layers
        besides = [0.0] * (len(counts) - 1) + [head / layer]
        for _ in range(model.layers - len(counts)):
            counts[min(range(len(counts)), key=lambda part: counts[part] + besides[part])] += 1
        return [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]

    def is_last(self, part: int) -> bool:
        return part == len(self.parts) - 1

    def weights(self, part: int) -> Weights:
        """The weights of that part that one GPU works with."""
        layers, last = self.parts[part], self.model.layers
        dense, routed = self.model.weights(layers)
        if part > 0 and layers.start == 0:
            dense -= self.model.weights(range(0)).dense
        has_one_table = self.model.tied_embeddings and layers.start == 0
        if layers.stop == last and not (self.is_last(part) or has_one_table):
            dense -= self.model.weights(range(last, last)).dense
        return Weights(-(-dense // self.tp), -(-routed // (self.etp * self.ep)))

    def shard(self, part: int) -> int:
        """The weights of that part that one GPU updates."""
        pairs = zip(self.weights(part), self.shards, strict=True)
        return sum(-(-count // shards) for count, shards in pairs)

    def bucketed_bytes(self, part: int) -> int:
        """The gradients that a GPU reduces once in a step. FSDP has scattered them by then."""
        if self.dp * self.cp == (self.shard_group if self.shards_parameters else 1):
            return 0
        count = self.shard(part) if self.shards_parameters else sum(self.weights(part))
        return count * self.gradient_bytes

    def buckets(self, part: int) -> int:
        size_bytes = self.bucketed_bytes(part)
        if self.bucket_bytes:
            return max(1, -(-size_bytes // self.bucket_bytes))
        most = _MOST_DEFAULT_BUCKETS * self.pp // len(self.parts)
        return max(1, min(most, size_bytes // _LEAST_DEFAULT_BUCKET_BYTES))
