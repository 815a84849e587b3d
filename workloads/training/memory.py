"""What a training job keeps in the memory of its fullest GPU."""

from typing import NamedTuple

from workloads.training.activations import activations
from workloads.training.job import VALUE_BYTES, TrainingJob

_OPTIMIZER_STATE_BYTES = 12
"""Adam's master copy and two moments, in fp32."""
_GATHERED_LAYERS = 2
"""FSDP holds the layer at work and the next."""


class Footprint(NamedTuple):
    """In bytes, without the buffers of libraries and what the allocator wastes."""

    parameters: int
    gradients: int
    optimizer: int
    activations: int


def footprint(job: TrainingJob, precision: str) -> Footprint:
    return max((_of_stage(job, stage, precision) for stage in range(job.pp)), key=sum)


def _of_stage(job: TrainingJob, stage: int, precision: str) -> Footprint:
    parts = job.schedule.parts_on(stage)
    held, updated = sum(sum(job.weights(part)) for part in parts), sum(map(job.shard, parts))
    if job.shards_parameters:
        layers = max(1, sum(len(job.parts[part]) for part in parts))
        held = min(held, updated + held * _GATHERED_LAYERS // layers)
    kept = {part: _kept_bytes(job, job.parts[part], job.recompute, precision) for part in parts}
    if job.is_last(parts[-1]):
        kept[parts[-1]] += job.model.vocabulary * VALUE_BYTES
    now = most = 0
    for turn in job.schedule.turns(stage):
        now += sum(kept[work.part] for work in turn if not work.backward)
        most = max(most, now)
        now -= sum(kept[work.part] for work in turn if work.has_gradients)
    if job.recompute != "none":  # The layer that is computed again is there in full.
        most += _kept_bytes(job, job.parts[parts[-1]][-1:], "none", precision)
    return Footprint(
        held * VALUE_BYTES,
        held * job.gradient_bytes,
        updated * _OPTIMIZER_STATE_BYTES,
        most * job.tokens // job.tp,
    )


def _kept_bytes(job: TrainingJob, layers: range, recompute: str, precision: str) -> int:
    """What those layers keep of a token until its backward pass. The inputs of matrix products are
    kept in their precision, but in one byte at least."""
    if recompute == "full":
        return len(layers) * job.model.hidden * VALUE_BYTES
    values = activations(job.model, layers)
    inputs = values.routed + values.derived * (recompute == "none")
    return values.products * VALUE_BYTES + inputs * (VALUE_BYTES if precision == "bf16" else 1)
