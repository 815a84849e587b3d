"""The keys of a workload that trains a model."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from twin.errors import ScenarioError
from twin.io.text import decode, read_bytes
from twin.scenario.model import SettingsModel
from twin.scenario.notation import FILE, choice, fraction, integer, number, size, time
from twin.scenario.problems import advice
from twin.scenario.workload.parallel import Parallel
from twin.units import MINUTE, SECOND, US
from workloads.training.architecture import Architecture
from workloads.training.gpus import GPUS
from workloads.training.hugging_face import read_config
from workloads.training.job import TrainingJob
from workloads.training.presets import MODELS

_MEASURED = time(US, 24 * 60 * MINUTE)


@dataclass(frozen=True)
class ModelSource:
    """A preset, or a config.json as it was when the scenario was loaded."""

    name: str = field(compare=False)
    content: bytes | None = field(repr=False)
    architecture: Architecture = field(repr=False)


class Training(SettingsModel):
    model: Annotated[ModelSource | None, FILE] = None
    """A preset from `twin list models`, or a Hugging Face config.json or its folder."""
    parallel: Parallel | None = None
    """The model's layout. By default a usual one."""
    global_batch: Annotated[int | None, integer(1, 2**31 - 1)] = None
    """The sequences of one step: a multiple of dp x micro_batch, and with vp of pp times that. By
    default 4 x pp x dp x micro_batch."""
    micro_batch: Annotated[int, integer(1, 2**12)] = 1
    """The sequences that go through the pipeline together."""
    sequence: Annotated[int, integer(1, 2**24)] = 4096
    """The tokens of one sequence, a multiple of cp."""
    gpu: Annotated[str, choice(*GPUS)] = "h100"
    """The GPU whose peak rate gives the compute time. By default that of `fabric.system`. Without
    one, it also sets the defaults of the fabric's `gpus_per_node` and `nvlink_rate`."""
    precision: Literal["bf16", "fp8", "fp4"] = "bf16"
    """The precision of the layers' matrix products, or of all of a trace's operations. Traffic does
    not change with it."""
    efficiency: Annotated[float | None, fraction(0.001)] = None
    """The share of its bf16 peak that a GPU reaches while it computes. By default as fitted, and
    for a trace Llama's."""
    step_time_ps: Annotated[int | None, _MEASURED] = None
    """In place of the three above: a step as measured on a healthy cluster, communication
    included."""
    forward_time_ps: Annotated[int | None, _MEASURED] = None
    """In place of those four: one microbatch's forward compute on the slowest stage, as
    measured."""
    backward_time_ps: Annotated[int | None, _MEASURED] = None
    """One microbatch's backward compute there. By default twice `forward_time`."""
    jitter: Annotated[float, fraction()] = 0.01
    """The standard deviation of each GPU's compute in each pass."""
    skew: Annotated[float, number(1, 2**16)] = 1.1
    """The tokens for the busiest GPU's experts over the mean. It needs ep above 1."""
    data_parallel: Literal["sharded", "plain"] = "sharded"
    """Gradients are reduce-scattered and parameters gathered, or gradients are all-reduced."""
    all_reduce: Annotated[str | None, choice("ring", "hierarchical")] = None
    """The algorithm of those collectives, as in a step. By default the library's choice."""
    gradient_precision: Literal["bf16", "fp32"] = "bf16"
    """The precision in which gradients are reduced."""
    bucket_bytes: Annotated[int | None, size()] = None
    """The most gradients that a GPU reduces at once. By default a stage has up to 8 buckets, of
    25MiB or more."""

    def unused(self) -> set[str]:
        return super().unused() | self.unused_because().keys()

    def unused_because(self) -> dict[str, str]:
        """For each attribute that has no effect, what a file that gives it is told."""
        if self.model is None or self.parallel is None:
            return dict.fromkeys(Training.model_fields, "needs `model`")
        reasons = {}
        if self.step_time_ps or self.forward_time_ps:
            measured = "step_time" if self.step_time_ps else "forward_time"
            others = ["gpu", "precision", "efficiency"]
            others += ["forward_time_ps", "backward_time_ps"] if self.step_time_ps else []
            reasons = dict.fromkeys(others, f"cannot go with {measured}, which sets the compute")
        else:
            reasons["backward_time_ps"] = "needs forward_time"
        if self.parallel.ep == 1:
            reasons["skew"] = "has no effect unless parallel.ep is above 1"
        if self.parallel.dp * self.parallel.cp == 1:
            reducing = ("data_parallel", "all_reduce", "gradient_precision", "bucket_bytes")
            reasons |= dict.fromkeys(reducing, "has no effect with a single replica")
        return reasons

    def job(self) -> TrainingJob:
        assert self.model
        assert self.parallel
        assert self.global_batch
        return TrainingJob(
            model=self.model.architecture,
            **dict(self.parallel),
            microbatches=self.global_batch // (self.parallel.dp * self.micro_batch),
            micro_batch=self.micro_batch,
            sequence=self.sequence,
            jitter=self.jitter,
            skew=self.skew,
            sharded=self.data_parallel == "sharded",
            algorithm=self.all_reduce,
            gradient_bytes=4 if self.gradient_precision == "fp32" else 2,
            bucket_bytes=self.bucket_bytes,
        )

    def compute_times_ps(self) -> list[tuple[int, int]]:
        """The forward and backward time of each part of the model.

        Measured times are shared out by the parts' FLOPs. With step_time only their ratios count.
        """
        job, gpu, efficiency = self.job(), GPUS[self.gpu], self.efficiency or 1
        token_times_s = [
            gpu.seconds(job.model.flops(layers, job.sequence), self.precision, efficiency)
            for layers in job.parts
        ]
        slowest_s = max(sum(token_times_s[stage :: job.pp]) for stage in range(job.pp))
        forward_ps = self.forward_time_ps or slowest_s * job.tokens / job.tp * SECOND
        backward_ps = self.backward_time_ps or 2 * forward_ps
        return [
            (round(forward_ps * time_s / slowest_s), round(backward_ps * time_s / slowest_s))
            for time_s in token_times_s
        ]


def read_model_source(name: str, path: Path) -> ModelSource:
    """Reads a preset by its name, or else a config from its file or its folder."""
    if name.lower() in MODELS:
        return ModelSource(name.lower(), None, MODELS[name.lower()])
    if not os.path.exists(path) and path.suffix != ".json":  # noqa: PTH110 (Path's can raise)
        raise ScenarioError(f"{name!r} is neither a preset nor a file; {advice(name, MODELS)}")
    path = path / "config.json" if os.path.isdir(path) else path  # noqa: PTH112
    content = read_bytes(path)
    text = decode(content, str(path))
    try:
        return ModelSource(path.name, content, read_config(text))
    except ValueError as refusal:
        raise ScenarioError(f"{path}: {refusal}") from None
