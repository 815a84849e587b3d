"""A model's training speed in tokens, and as a share of its GPUs' peak."""

from typing import TypedDict

from twin.scenario import Scenario
from twin.telemetry.goodput import job_gpus

THROUGHPUT = {"tokens_per_s": ("Tokens/s", ""), "mfu": ("MFU", "%")}
"""The figures that studies show, each with its title and unit."""


class Throughput(TypedDict):
    tokens_per_s: float | None
    tokens_per_s_per_gpu: float | None
    mfu: float | None
    """The FLOPs of the model's forward and backward passes, without any that are recomputed, over
    the GPUs' peak in bf16."""


def throughput(scenario: Scenario, step_s: float | None) -> Throughput:
    """All is unknown without a model or a step, and MFU is without a GPU."""
    workload, gpus = scenario.workload, job_gpus(scenario)
    if not (workload.model and workload.global_batch and step_s):
        return Throughput(tokens_per_s=None, tokens_per_s_per_gpu=None, mfu=None)
    model, gpu = workload.model.architecture, workload.named_gpu(scenario.fabric)
    rate = workload.global_batch * workload.sequence / step_s
    flops = 3 * sum(model.flops(range(model.layers), workload.sequence)) * rate / gpus
    mfu = flops / (gpu.peak_tflops["bf16"] * 1e12) if gpu else None
    return Throughput(tokens_per_s=rate, tokens_per_s_per_gpu=rate / gpus, mfu=mfu)
