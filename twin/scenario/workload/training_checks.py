"""Fills in the defaults of a job that trains a model, and checks that its sizes fit together."""

import math
from typing import TypeVar

from twin.scenario.model import read_model
from twin.scenario.problems import Key, Problems
from twin.scenario.workload.parallel import Parallel, resolve_parallel, usual_sizes
from twin.scenario.workload.step import resolve_skew
from twin.scenario.workload.training import Training
from twin.units import MIB, format_size
from workloads.training.architecture import Architecture
from workloads.training.compute import Speed
from workloads.training.gpus import GPUS
from workloads.training.job import PARTS_WITHOUT_LAYERS

_MICROBATCHES_PER_STAGE = 4
_MOST_PASSES = 2**16
_MOST_BUCKETS = 1024
_MOST_TOKENS = 2**24

T = TypeVar("T", bound=Training)


def resolve_training(
    training: T, parallel: object, gpus: int, per_node: int, key: Key, problems: Problems
) -> T:
    """Fills in and checks a model's job. `parallel` is the section as it was written."""
    assert training.model
    model, here = training.model.architecture, (*key, "parallel")
    if (sizes := read_model(Parallel, parallel, here, problems)) is None or problems.under(*here):
        return training
    if parallel is None or sizes.model_fields_set == {"order"}:
        sizes = sizes.with_defaults(**usual_sizes(model, gpus, per_node))
    sizes = resolve_parallel(sizes, model, gpus, here, problems)
    if problems.under(*here):
        return training
    training = training.with_defaults(parallel=sizes)
    refuse_unused(training, key, problems)
    usual_batch = _MICROBATCHES_PER_STAGE * sizes.pp * sizes.dp * training.micro_batch
    training = training.with_defaults(global_batch=usual_batch)
    if not (training.forward_time_ps or training.step_time_ps):
        efficiency = default_efficiency(training.gpu, model, training.sequence)
        training = training.with_defaults(efficiency=efficiency)
    if "precision" not in training.unused():
        check_precision(training, key, problems)
    if model.experts and sizes.ep > 1:
        experts = model.experts
        training = resolve_skew(training, experts.count, experts.top_k, sizes.ep, key, problems)
        is_limited = experts.groups_per_token < experts.groups
        training = training.with_defaults(dispatch="deepep" if is_limited else "all_to_all")
    if not problems.under(*key):
        _check_shards(training, key, problems)
    if not problems.under(*key):
        _check_batch(training, key, problems)
    if not problems.under(*key):
        _check_buckets(training, key, problems)
    return training


def default_efficiency(gpu: str, model: Architecture, sequence: int) -> float:
    """Rounded, so that a saved scenario has it exactly."""
    return max(round(Speed(GPUS[gpu]).efficiency(model, sequence), 3), 0.001)


def check_precision(training: Training, key: Key, problems: Problems) -> None:
    if training.precision not in (offered := GPUS[training.gpu].peak_tflops):
        problems.add((*key, "precision"), f"the {training.gpu} has only {', '.join(offered)}")


def refuse_unused(training: Training, key: Key, problems: Problems) -> None:
    for name, reason in training.unused_because().items():
        if training.given(name):
            problems.add((*key, Training.model_fields[name].alias or name), reason)


def _check_shards(training: Training, key: Key, problems: Problems) -> None:
    job = training.job()
    spread, name = job.expert_spread, "ep" if job.etp == job.tp else "ep x etp / tp"
    if training.shard_group and (job.dp * job.cp % job.shard_group or job.shard_group % spread):
        multiple = f", and be a multiple of {name}, {spread}" * (spread > 1)
        problems.add((*key, "shard_group"), f"must divide dp x cp, {job.dp * job.cp}{multiple}")


def _check_batch(training: Training, key: Key, problems: Problems) -> None:
    job, batch = training.job(), training.global_batch or 0
    factors = {"dp": job.dp, "micro_batch": job.micro_batch}
    if job.vp > 1:
        factors["pp"] = job.pp
    if batch % (unit := math.prod(factors.values())):
        product = " x ".join(f"{name} {factor}" for name, factor in factors.items())
        problems.add(
            (*key, "global_batch"),
            f"must be a multiple of {product}, as {math.ceil(batch / unit) * unit} is; "
            f"{batch} is not",
        )
    elif refusal := job.schedule.refusal():
        problems.add((*key, "schedule"), refusal)
    elif job.schedule.parts > job.model.layers + PARTS_WITHOUT_LAYERS:
        problems.add(
            (*key, "schedule"),
            f"cuts the model into {job.schedule.parts} parts, but it has {job.model.layers} layers",
        )
    elif job.microbatches > (most := _MOST_PASSES // job.schedule.parts):
        problems.add(
            (*key, "global_batch"),
            f"makes {job.microbatches} microbatches a step, and {most} is the most for this "
            "pipeline; it counts sequences, not tokens",
        )
    if job.sequence % job.cp:
        problems.add((*key, "sequence"), f"must be a multiple of cp, {job.cp}")
    elif job.micro_batch * job.sequence > _MOST_TOKENS:
        problems.add((*key, "micro_batch"), f"times sequence must be at most {_MOST_TOKENS} tokens")


def _check_buckets(training: Training, key: Key, problems: Problems) -> None:
    job = training.job()
    parts = range(len(job.parts))
    if (most := max(map(job.buckets, parts))) > _MOST_BUCKETS:
        largest_bytes = max(map(job.bucketed_bytes, parts))
        least_mib = math.ceil(largest_bytes / _MOST_BUCKETS / MIB)
        problems.add(
            (*key, "bucket"),
            f"cuts {format_size(largest_bytes)} of gradients into {most} buckets, and "
            f"{_MOST_BUCKETS} is the most; make it at least {least_mib}MiB",
        )
