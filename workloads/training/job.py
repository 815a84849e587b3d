"""A training job, and how its layers and microbatches are dealt to the pipeline's stages."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from workloads.training.architecture import Architecture, Weights

_MOST_DEFAULT_BUCKETS = 8
_LEAST_DEFAULT_BUCKET_BYTES = 25 * 2**20


class Pass(NamedTuple):
    """One microbatch going through one part of the model, in one direction."""

    part: int
    microbatch: int
    backward: bool


@dataclass(frozen=True)
class TrainingJob:
    model: Architecture
    tp: int
    cp: int
    pp: int
    dp: int
    ep: int
    vp: int
    """The parts of the model on each stage. Part p is on stage p % pp."""
    order: str
    """The axes that ranks count through, as `rank_order.py` reads them."""
    microbatches: int
    micro_batch: int
    sequence: int
    jitter: float
    skew: float
    sharded: bool
    algorithm: str | None
    """Of the replicas' collectives, if the library is not to choose."""
    gradient_bytes: int
    """The size of one parameter's gradient."""
    bucket_bytes: int | None

    @property
    def tokens(self) -> int:
        """The tokens of one microbatch that a tensor-parallel group works on."""
        return self.micro_batch * self.sequence // self.cp

    @cached_property
    def parts(self) -> list[range]:
        """The layers of each part. The last has fewer, as far as that makes up for the head."""
        model, counts = self.model, [1] * (self.pp * self.vp)
        head = sum(model.flops(range(model.layers, model.layers), self.sequence))
        layer = (sum(model.flops(range(model.layers), self.sequence)) - head) / model.layers
        besides = [0.0] * (len(counts) - 1) + [head / layer]
        for _ in range(model.layers - len(counts)):
            counts[min(range(len(counts)), key=lambda part: counts[part] + besides[part])] += 1
        return [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]

    def weights(self, part: int) -> Weights:
        """The weights of that part that one GPU holds."""
        dense, routed = self.model.weights(self.parts[part])
        return Weights(-(-dense // self.tp), -(-routed // (self.tp * self.ep)))

    def buckets(self, part: int) -> int:
        if self.dp * self.cp == 1:
            return 1
        size_bytes = sum(self.weights(part)) * self.gradient_bytes
        if self.bucket_bytes:
            return -(-size_bytes // self.bucket_bytes)
        most = _MOST_DEFAULT_BUCKETS // self.vp
        return max(1, min(most, size_bytes // _LEAST_DEFAULT_BUCKET_BYTES))

    def schedule(self, stage: int) -> Iterator[Pass]:
        """1F1B: forward passes fill the pipeline, and then each is followed by a backward one."""
        passes, later = self.microbatches * self.vp, self.pp - 1 - stage
        ahead = min(passes, later if self.vp == 1 else 2 * later + (self.vp - 1) * self.pp)
        for turn in range(passes + ahead):
            if turn < passes:
                yield self._pass(stage, turn, backward=False)
            if turn >= ahead:
                yield self._pass(stage, turn - ahead, backward=True)

    def _pass(self, stage: int, turn: int, backward: bool) -> Pass:
        """A stage takes pp microbatches through one of its parts before it turns to the next."""
        visit, within = divmod(turn, self.pp)
        group, own = divmod(visit, self.vp)
        own = self.vp - 1 - own if backward else own
        return Pass(own * self.pp + stage, group * self.pp + within, backward)
