"""Holds the job that a log describes against the scenario's, and fills in what that leaves out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from twin.errors import ScenarioError
from twin.scenario import Scenario, Workload
from twin.study.calibrate.evidence import StepLog
from twin.study.calibrate.hardware import other_gpu
from twin.study.calibrate.results import FittedKey, Outcome
from workloads.training.gpus import GPUS

_ANOTHER_JOB = "Calibrate a scenario of the job that was measured, and change it afterwards"
_TOKENS_AGREE = 0.1
_LATER = ("parallel.vp", "recompute", "precision", "data_parallel", "shard_group")
"""Whether these have an effect turns on the layout, and their defaults need no line."""


def _values(job: Workload) -> dict[str, Any]:
    """By key, but for those that have no effect."""
    assert job.parallel
    values = dict(job) | {f"parallel.{name}": size for name, size in job.parallel}
    values["parallel.etp"] = job.parallel.etp or job.parallel.tp
    values["shard_group"] = job.shard_group or job.parallel.dp * job.parallel.cp
    return {key: value for key, value in values.items() if key not in job.unused()}


def _stated(logs: Sequence[StepLog]) -> dict[str, FittedKey]:
    found: dict[str, FittedKey] = {}
    for log in logs:
        for key, value in log.job.items():
            first = found.setdefault(key, FittedKey(value, f"{log.source} states it"))
            if first.value != value:
                raise ScenarioError(
                    f"{log.source}: has {key} {value}, and another log {first.value}; "
                    "give the logs of one job"
                )
    return found


def take_stated_keys(
    logs: Sequence[StepLog],
    written: Mapping[str, Any],
    load: Callable[[], Scenario],
    outcome: Outcome,
) -> None:
    """`written` is the workload of a model, as its file has it. `load` sets the outcome's keys."""
    open_keys, job = {}, load().workload
    for log in logs:
        _check_model(log, job)
        outcome.notes += filter(None, [other_gpu(log.source, log.gpu, GPUS[job.gpu])])
    for key, fitted in _stated(logs).items():
        own: Any = written
        for part in key.split("."):
            own = own.get(part) if isinstance(own, Mapping) else None
        if own is None:
            open_keys[key] = fitted
    outcome.keys |= {f"workload.{k}": each for k, each in open_keys.items() if k not in _LATER}
    values = _values(load().workload)
    for key in _LATER:
        if key in open_keys and key in values and values[key] != open_keys[key].value:
            outcome.keys[f"workload.{key}"] = open_keys[key]


def _check_model(log: StepLog, job: Workload) -> None:
    assert job.model
    model = job.model.architecture
    own = {"layers": model.layers, "hidden size": model.hidden}
    own["experts"] = model.experts.count if model.experts else 0
    for name, value in log.model.items():
        if own[name] != value:
            raise ScenarioError(
                f"{log.source}: its model has {name} {value:,}, and the scenario's {own[name]:,}. "
                f"{_ANOTHER_JOB}"
            )


def in_seconds(log: StepLog, scenario: Scenario) -> StepLog:
    """Refuses the log of another job than the scenario's."""
    job, tokens = scenario.workload, None
    gpus = len(job.gpus(scenario.fabric))
    if log.gpus not in (None, gpus) and not job.trace:
        raise ScenarioError(
            f"{log.source}: is of a job on {log.gpus:,} GPUs, and the scenario's has {gpus:,}. "
            f"{_ANOTHER_JOB}"
        )
    if job.parallel and job.global_batch:
        tokens = job.global_batch * job.sequence / gpus
        own = _values(job)
        _check_model(log, job)
        for key, value in log.job.items():
            if own.get(key, value) != value:
                raise ScenarioError(
                    f"{log.source}: has {key} {value}, and the scenario {own[key]}. {_ANOTHER_JOB}"
                )
    if tokens and log.tokens_per_gpu and abs(log.tokens_per_gpu / tokens - 1) > _TOKENS_AGREE:
        raise ScenarioError(
            f"{log.source}: its steps have about {log.tokens_per_gpu:,.0f} tokens for each GPU, "
            f"and the scenario's {tokens:,.0f}; check global_batch, sequence and the GPUs"
        )
    if not log.is_per_token and not (tokens and log.tokens_per_gpu):
        return log
    if not tokens:
        raise ScenarioError(
            f"{log.source}: has tokens a second and no clock times, so the scenario needs a `model`"
        )
    return replace(log, durations_s=log.durations_s * tokens / (log.tokens_per_gpu or 1))
