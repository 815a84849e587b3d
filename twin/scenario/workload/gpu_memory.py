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


def _remedies(workload: Workload, needed: Footprint) -> str:
    """Those that the job does not have yet."""
    job = workload.job()
    replicas = job.dp * job.cp
    if 2 * needed.activations > sum(needed):
        helps = {
            "`recompute: full`": job.recompute != "full",
            "a smaller micro_batch": job.micro_batch > 1,
            "more tp or cp": True,
        }
    else:
        helps = {
            "`data_parallel: fsdp`": replicas > 1 and not job.shards_parameters,
            "a larger shard_group": 1 < job.shard_group < replicas,
            "more pp, tp or ep" if job.model.experts else "more pp or tp": True,
        }
    return ", or ".join(filter(helps.__getitem__, helps))


def memory_warnings(scenario: Scenario) -> Iterator[str]:
    names = ["the layout", *(f"the layout of {name}" for name in scenario.other_jobs)]
    for name, job in zip(names, scenario.jobs, strict=True):
        if (memory := gpu_memory(job, scenario.fabric)) and not memory.fits:
            yield (
                f"{name} does not fit the GPU's memory, and is timed as if it did: it needs "
                f"{memory.describe()}; try {_remedies(job, memory.needed)}"
            )
