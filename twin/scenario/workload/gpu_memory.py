"""Whether a model's layout fits the memory of its GPUs. One that does not is still simulated."""

from collections.abc import Iterator
from typing import NamedTuple

from twin.scenario.fabric.section import Fabric
from twin.scenario.scenario import Scenario
from twin.scenario.workload.section import Workload
from workloads.training.memory import Footprint, footprint

_GIB = 2**30
"""Makers' "80 GB" are such."""


class GpuMemory(NamedTuple):
    needed: Footprint
    gpu: str
    has_bytes: int

    @property
    def fits(self) -> bool:
        return sum(self.needed) <= self.has_bytes

    def facts(self) -> dict[str, object]:
        parts = {f"{name}_bytes": size for name, size in self.needed._asdict().items()}
        totals = {"needed_bytes": sum(self.needed), "available_bytes": self.has_bytes}
        return parts | totals | {"fits": self.fits}

    def describe(self) -> str:
        parts = (f"{name} {size / _GIB:,.1f}" for name, size in self.needed._asdict().items())
        return (
            f"about {sum(self.needed) / _GIB:,.1f} GiB on the fullest GPU ({', '.join(parts)}), "
            f"and the {self.gpu} has {self.has_bytes // _GIB}"
        )


def gpu_memory(job: Workload, fabric: Fabric) -> GpuMemory | None:
    """None unless the job trains a model on a known GPU."""
    if job.model is None or (gpu := job.named_gpu(fabric)) is None:
        return None
    return GpuMemory(footprint(job.job(), job.precision), job.gpu, gpu.memory_gb * _GIB)


def memory_warnings(scenario: Scenario) -> Iterator[str]:
    names = ["the layout", *(f"the layout of {name}" for name in scenario.other_jobs)]
    for name, job in zip(names, scenario.jobs, strict=True):
        if (memory := gpu_memory(job, scenario.fabric)) and not memory.fits:
            remedy = "more pp, tp or ep, or `data_parallel: fsdp`"
            if 2 * memory.needed.activations > sum(memory.needed):
                remedy = "`recompute`, a smaller micro_batch, or more tp or cp"
            yield (
                f"{name} does not fit the GPU's memory, and is timed as if it did: it needs "
                f"{memory.describe()}; try {remedy}"
            )
