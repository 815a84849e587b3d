"""The keys of a workload that trains a model."""

from typing import Annotated, Literal

from twin.scenario.fabric.section import MAX_GPUS
from twin.scenario.model import SettingsModel
from twin.scenario.notation import choice, fraction, integer, number, size, time
from twin.scenario.workload.model_source import NAME_OR_SHAPE, ModelSource
from twin.scenario.workload.parallel import Parallel
from twin.units import MINUTE, US
from workloads.dispatch import DISPATCHERS
from workloads.training.compute import (
    COMPUTE_MODELS,
    RECOMPUTED,
    ComputeTimes,
    Speed,
    of_slowest_stage,
)
from workloads.training.gpus import GPUS
from workloads.training.job import TrainingJob
from workloads.training.schedules import SCHEDULES

_DAY = 24 * 60 * MINUTE
_MEASURED = time(US, _DAY)


class Training(SettingsModel):
    model: Annotated[ModelSource | None, NAME_OR_SHAPE] = None
    """A preset from `twin list models`, a Hugging Face config.json or its folder, or a mapping of
    such a file's fields."""
    parallel: Parallel | None = None
    """The model's layout. By default a usual one."""
    global_batch: Annotated[int | None, integer(1, 2**31 - 1)] = None
    """The sequences of one step: a multiple of dp x micro_batch, and with vp of pp times that. By
    default 4 x pp x dp x micro_batch."""
    micro_batch: Annotated[int, integer(1, 2**12)] = 1
    """The sequences that go through the pipeline together."""
    sequence: Annotated[int, integer(1, 2**24)] = 4096
    """The tokens of one sequence, a multiple of cp."""
    schedule: Annotated[str, choice(*SCHEDULES)] = "1f1b"
    """The order of the pipeline's passes. `parallel.vp` interleaves 1F1B."""
    recompute: Annotated[str, choice(*RECOMPUTED)] = "none"
    """What a backward pass first computes again, to save memory: attention, norms and activation
    functions, or whole layers with their traffic."""
    compute: Annotated[str, choice(*COMPUTE_MODELS)] = "kernels"
    """What takes time: each kind of kernel at its own speed, or only the model's FLOPs, all at
    `efficiency`, with no optimizer and no longer compute for busy experts."""
    gpu: Annotated[str, choice(*GPUS)] = "h100"
    """The GPU that gives the compute time, the memory and MFU. By default that of `fabric.system`.
    Without one, it also sets the defaults of the fabric's `gpus_per_node` and `nvlink_rate`."""
    precision: Literal["bf16", "fp8", "mxfp8", "fp4"] = "bf16"
    """The precision of the layers' matrix products, or of all of a trace's operations. Traffic does
    not change with it."""
    efficiency: Annotated[float | None, fraction(0.001)] = None
    """The share of its bf16 peak that a GPU reaches while it computes large microbatches in bf16.
    By default it follows from the model's shape, and for a trace is Llama 3 70B's."""
    step_time_ps: Annotated[int | None, _MEASURED] = None
    """In place of `efficiency`: a step as measured on a healthy cluster, communication
    included."""
    forward_time_ps: Annotated[int | None, _MEASURED] = None
    """In place of either: one microbatch's forward compute on the slowest stage, as
    measured."""
    backward_time_ps: Annotated[int | None, _MEASURED] = None
    """One microbatch's backward compute there. By default twice `forward_time`, and what is
    recomputed."""
    optimizer_time_ps: Annotated[int | None, time(0, _DAY)] = None
    """The optimizer's compute in each step. By default Adam's at the rate of the GPU's memory, and
    with `forward_time` or `compute: flops` none."""
    overlap: Annotated[float, fraction()] = 0.75
    """The share of TP, CP and expert traffic, and of the gather of parameters, that runs beside
    compute. The rest waits for it."""
    jitter: Annotated[float, fraction()] = 0.01
    """The standard deviation of each GPU's compute in each pass."""
    speed_spread: Annotated[float, fraction()] = 0.0
    """Stragglers that persist: each GPU computes longer, in every step, by the size of one normal
    draw with this standard deviation."""
    skew: Annotated[float, number(1, 2**16)] = 1.1
    """The tokens for the busiest GPU's experts over the mean. It needs ep above 1."""
    dispatch: Annotated[str | None, choice(*DISPATCHERS)] = None
    """How tokens reach their experts. By default `deepep` if the model limits a token to some
    groups of experts, and otherwise `all_to_all`."""
    dispatch_precision: Literal["bf16", "fp8"] = "bf16"
    """The precision in which they do. Results come back in bf16."""
    data_parallel: Literal["sharded", "plain", "fsdp"] = "sharded"
    """What replicas share out among them: the optimizer's state (ZeRO-1), nothing, or parameters
    and gradients too (ZeRO-3)."""
    shard_group: Annotated[int | None, integer(2, MAX_GPUS)] = None
    """The replicas that share one copy of that, as in HSDP. It divides dp x cp, and holds whole
    expert groups. By default all."""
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
        reasons, sizes = self._replaced_by_measured(), self.parallel
        replicas = sizes.dp * sizes.cp
        if sizes.pp == 1:
            reasons["schedule"] = "has no effect unless parallel.pp is above 1"
        if sizes.pp == 1 and self.forward_time_ps and self.recompute == "none":
            reasons["compute"] = "has no effect, since forward_time is that of the only stage"
        if sizes.ep == 1:
            routing = ("skew", "dispatch", "dispatch_precision")
            reasons |= dict.fromkeys(routing, "has no effect unless parallel.ep is above 1")
        if self.data_parallel == "plain":
            reasons["shard_group"] = "has no effect, since plain replicas share nothing"
        if self.data_parallel == "fsdp" and self.shard_group in (None, replicas):
            reasons["bucket_bytes"] = "has no effect, since FSDP reduces gradients layer by layer"
        if replicas == 1:
            reducing = ("data_parallel", "shard_group", "all_reduce", "gradient_precision")
            reasons |= dict.fromkeys(
                (*reducing, "bucket_bytes"), "has no effect with a single replica"
            )
        gathers = replicas > 1 and self.data_parallel == "sharded"
        if sizes.tp * sizes.cp * sizes.ep == 1 and not gathers:
            reasons["overlap"] = "has no effect without tp, cp, ep or `data_parallel: sharded`"
        return reasons

    def _replaced_by_measured(self) -> dict[str, str]:
        if not (self.step_time_ps or self.forward_time_ps):
            return {"backward_time_ps": "needs forward_time"}
        measured = "step_time" if self.step_time_ps else "forward_time"
        # A GPU that is named, and its precision, still give the memory, the peak and MFU.
        has_gpu = self.given("gpu")
        others = ["efficiency", *["gpu"] * (not has_gpu)]
        others += ["precision"] * (not (has_gpu and self.given("precision")))
        if self.step_time_ps:
            others += ["forward_time_ps", "backward_time_ps", "optimizer_time_ps"]
        reasons = dict.fromkeys(others, f"cannot go with {measured}, which sets the compute")
        if "precision" in reasons:
            reasons["precision"] += ", unless `gpu` is given too"
        return reasons

    def job(self) -> TrainingJob:
        assert self.model
        assert self.parallel
        assert self.global_batch
        sizes = self.parallel
        microbatches = self.global_batch // (sizes.dp * self.micro_batch)
        sharing = 1 if self.data_parallel == "plain" else sizes.dp * sizes.cp
        return TrainingJob(
            model=self.model.architecture,
            **dict(sizes.model_copy(update={"etp": sizes.etp or sizes.tp})),
            schedule=SCHEDULES[self.schedule](sizes.pp, sizes.vp, microbatches),
            micro_batch=self.micro_batch,
            sequence=self.sequence,
            jitter=self.jitter,
            skew=self.skew,
            overlap=self.overlap,
            recompute=self.recompute,
            dispatcher=self.dispatch or "all_to_all",
            dispatch_precision=self.dispatch_precision,
            shard_group=self.shard_group or sharing,
            shards_parameters=self.data_parallel == "fsdp",
            algorithm=self.all_reduce,
            gradient_bytes=4 if self.gradient_precision == "fp32" else 2,
            bucket_bytes=self.bucket_bytes,
        )

    def compute_times(self) -> ComputeTimes:
        """Measured times are shared out as the derived ones are. With step_time only their ratios
        count."""
        job, speed = self.job(), Speed(GPUS[self.gpu], self.precision)
        times = COMPUTE_MODELS[self.compute](job, speed, self.efficiency)
        if self.forward_time_ps:
            forward = self.forward_time_ps / of_slowest_stage(job, times.forward_ps)
            backward = (self.backward_time_ps or 0) / of_slowest_stage(job, times.backward_ps)
            times = ComputeTimes(
                [round(each * forward) for each in times.forward_ps],
                [round(each * (backward or forward)) for each in times.backward_ps],
                [0] * job.pp,
            )
        if self.optimizer_time_ps is None:
            return times
        return times._replace(optimizer_ps=[self.optimizer_time_ps] * job.pp)
