"""Which rank has which place in a model's parallel layout."""

from typing import NamedTuple

from workloads.program import Numbers
from workloads.training.job import TrainingJob

MEGATRON = "tp-cp-ep-dp-pp"
_GRID_AXES = ("pp", "dp", "ep", "cp", "tp")


class Grids(NamedTuple):
    """The GPUs of a pipeline stage by (dp / ep, ep, cp, tp), as each kind of layer numbers them."""

    dense: Numbers
    expert: Numbers


def stage_grids(job: TrainingJob, gpus: Numbers) -> list[Grids]:
    """Deals each rank's GPU to the stages. An axis that the order leaves out has the size 1.

    Megatron's expert layers know no CP: they count through TP, EP and then all the replicas of an
    expert. It has that only for an order that ends with PP.
    """
    if job.is_folded:
        dense = gpus.reshape(job.pp, job.dp, 1, job.cp, job.tp)
        return list(map(Grids, dense, gpus.reshape(job.pp, -1, job.ep, 1, job.etp)))
    for_experts = job.order if "pp-" in job.order else job.order.replace("cp-ep", "ep-cp")
    return list(map(Grids, _grid(job, job.order, gpus), _grid(job, for_experts, gpus)))


def _grid(job: TrainingJob, order: str, gpus: Numbers) -> Numbers:
    sizes = {"tp": job.tp, "cp": job.cp, "ep": job.ep, "dp": job.dp // job.ep, "pp": job.pp}
    axes = [*(axis for axis in sizes if axis not in order), *reversed(order.split("-"))]
    return gpus.reshape([sizes[axis] for axis in axes]).transpose([*map(axes.index, _GRID_AXES)])
