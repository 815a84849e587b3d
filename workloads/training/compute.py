"""How long a GPU computes: in each pass through a part of the model, and in the optimizer."""

from dataclasses import dataclass
from typing import NamedTuple

from workloads.training.activations import activations
from workloads.training.architecture import Architecture, Flops
from workloads.training.gpus import Gpu
from workloads.training.job import TrainingJob, head_flops
from workloads.training.schedules import Pass

_PS_PER_S = 1e12
_OPTIMIZER_BYTES = 34
"""For each parameter, Adam reads and writes a master copy and two moments in fp32, reads the
gradient for its norm and for the update, and writes the weight in bf16."""
_FULL_HEAD_VALUES = 256
"""The keys and values of a head of 128. A narrower one takes as long, since it waits for the same
softmax."""


class Kernels(NamedTuple):
    """What kernels cost on any GPU. All but fp8, which is assumed, are fitted by
    benchmarks/calibration.py."""

    fp8: float = 1.8
    mxfp8: float = 1.66
    fp4: float = 3.03
    """These three: the speed of matrix products in that precision, over their speed in bf16."""
    value_bytes: float = 10.4
    """The memory traffic of norms, casts and activation functions, for each activation. It makes
    narrow layers slow."""
    weight_bytes: float = 1.59
    """That of a weight, in each pass however few its tokens. It makes small microbatches slow."""


KERNELS = Kernels()


class PassTime(NamedTuple):
    """The seconds of a forward pass."""

    products: float
    """The layers' matrix products."""
    between: float
    """Attention, norms and activation functions, which selective recomputation runs again."""
    head: float


@dataclass(frozen=True)
class Speed:
    """A GPU with its kernels, in one precision."""

    gpu: Gpu
    precision: str = "bf16"
    kernels: Kernels = KERNELS

    def _of_token(self, model: Architecture, layers: range, sequence: int, skew: float) -> PassTime:
        """Without the head. The experts' time is that of the busiest GPU, for which its group waits
        in each layer."""
        linear, other = model.flops(layers, sequence)
        scores = other - head_flops(model) * (layers.stop == model.layers)
        scores *= max(1, _FULL_HEAD_VALUES * model.kv_heads / model.kv_width)
        if experts := model.experts:
            routed = 2 * model.weights(layers).routed * experts.top_k / experts.count
            # Experts that are wider than the model come ever closer to a dense layer's speed.
            narrowness = min(1, model.hidden / experts.width) ** 2
            linear += routed * (skew * (1 + (1 / self.gpu.expert_share - 1) * narrowness) - 1)
        values = activations(model, layers)
        return PassTime(
            self._products_s(linear) / getattr(self.kernels, self.precision, 1),
            self._products_s(scores)
            + self._values_s(values.products + values.derived + skew * values.routed),
            head=0,
        )

    def _head_s(self, model: Architecture) -> float:
        return self._products_s(head_flops(model)) + self._values_s(model.vocabulary)

    def _products_s(self, flops: float) -> float:
        return flops / (self.gpu.peak_tflops["bf16"] * 1e12 * self.gpu.product_share)

    def _values_s(self, values: float) -> float:
        return self._memory_s(values * self.kernels.value_bytes)

    def _memory_s(self, size_bytes: float) -> float:
        return size_bytes / (self.gpu.memory_gb_per_s * 1e9)

    def forward(self, job: TrainingJob, part: int) -> PassTime:
        skew, tokens = job.skew if job.ep > 1 else 1, job.tokens / job.tp
        token = self._of_token(job.model, job.parts[part], job.sequence, skew)
        weights_s = self._memory_s(sum(job.weights(part)) * self.kernels.weight_bytes)
        head_s = self._head_s(job.model) * job.is_last(part)
        return PassTime(
            tokens * token.products + weights_s, tokens * token.between, tokens * head_s
        )

    def efficiency(self, model: Architecture, sequence: int) -> float:
        """The share of the bf16 peak that the model reaches in bf16, with balanced experts and with
        so many tokens in a pass that only they count."""
        layers, wide = range(model.layers), Speed(self.gpu, "bf16", self.kernels)
        token_s = sum(wide._of_token(model, layers, sequence, 1)) + self._head_s(model)
        return sum(model.flops(layers, sequence)) / (self.gpu.peak_tflops["bf16"] * 1e12) / token_s

    def optimizer_s(self, job: TrainingJob, stage: int) -> float:
        return self._memory_s(sum(map(job.shard, job.schedule.parts_on(stage))) * _OPTIMIZER_BYTES)


RECOMPUTED = {"none": (), "selective": ("between",), "full": ("products", "between")}
"""What each kind of recomputation runs again before a backward pass."""


def backward_s(forward: PassTime, recompute: str) -> float:
    again_s: float = sum(getattr(forward, name) for name in RECOMPUTED[recompute])
    return 2 * sum(forward) + again_s


class ComputeTimes(NamedTuple):
    forward_ps: list[int]
    backward_ps: list[int]
    """These two are by part."""
    optimizer_ps: list[int]
    """By stage."""

    def of(self, work: Pass) -> int:
        """The gradients of the weights take as long as the forward pass."""
        forward_ps, backward_ps = self.forward_ps[work.part], self.backward_ps[work.part]
        weights_ps = min(forward_ps, backward_ps // 2)
        if not work.backward:
            return forward_ps
        return work.has_activations * (backward_ps - weights_ps) + work.has_gradients * weights_ps


def derived_times(job: TrainingJob, speed: Speed, efficiency: float | None) -> ComputeTimes:
    """An efficiency stretches all that the passes take."""
    usual = speed.efficiency(job.model, job.sequence)
    passes = [speed.forward(job, part) for part in range(len(job.parts))]
    optimizer_s = [speed.optimizer_s(job, stage) for stage in range(job.pp)]
    return _times(job, passes, usual / (efficiency or usual), optimizer_s)


def flop_times(job: TrainingJob, speed: Speed, efficiency: float | None) -> ComputeTimes:
    """Only the model's FLOPs take time, all at one efficiency, and experts are balanced."""

    def seconds(linear: float, other: float) -> float:
        return speed.gpu.seconds(Flops(linear, other), speed.precision, efficiency or 1)

    passes = []
    for part, layers in enumerate(job.parts):
        linear, other = job.model.flops(layers, job.sequence)
        scores = other - head_flops(job.model) * (layers.stop == job.model.layers)
        head = head_flops(job.model) * job.is_last(part)
        passes.append(PassTime(seconds(linear, 0), seconds(0, scores), seconds(0, head)))
    return _times(job, passes, job.tokens / job.tp, [0] * job.pp)


def _times(
    job: TrainingJob, passes: list[PassTime], scale: float, optimizer_s: list[float]
) -> ComputeTimes:
    scale *= _PS_PER_S
    return ComputeTimes(
        [round(sum(each) * scale) for each in passes],
        [round(backward_s(each, job.recompute) * scale) for each in passes],
        [round(each * _PS_PER_S) for each in optimizer_s],
    )


COMPUTE_MODELS = {"kernels": derived_times, "flops": flop_times}


def of_slowest_stage(job: TrainingJob, times_ps: list[int]) -> int:
    """The most that one microbatch takes on one stage, given each part's time."""
    totals_ps = [0] * job.pp
    for part, time_ps in enumerate(times_ps):
        totals_ps[job.schedule.stage_of(part, 0)] += time_ps
    return max(totals_ps)
