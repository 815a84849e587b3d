"""Holds the job that a log describes against the scenario's, and fills in what that leaves out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from twin.errors import ScenarioError
from twin.scenario import Scenario
from twin.study.calibrate.evidence import StepLog
from twin.study.calibrate.results import FittedKey, Outcome

_ANOTHER_JOB = "Calibrate a scenario of the job that was measured, and change it afterwards"
_TOKENS_AGREE = 0.1


def take_stated_keys(logs: Sequence[StepLog], written: Mapping[str, Any], outcome: Outcome) -> None:
    """`written` is the workload of a model, as its file has it."""
    for log in logs:
        for key, value in log.job.items():
            own: Any = written
            for part in key.split("."):
                own = own.get(part) if isinstance(own, Mapping) else None
            earlier = outcome.keys.get(f"workload.{key}")
            if earlier and earlier.value != value:
                raise ScenarioError(
                    f"{log.source}: has {key} {value}, and another log {earlier.value}; "
                    "give the logs of one job"
                )
            if own is None:
                outcome.keys[f"workload.{key}"] = FittedKey(value, f"{log.source} states it")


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
        own = dict(job) | {f"parallel.{name}": size for name, size in job.parallel}
        for key, value in log.job.items():
            if own[key] != value:
                raise ScenarioError(
                    f"{log.source}: has {key} {value:,}, and the scenario {own[key]:,}. "
                    f"{_ANOTHER_JOB}"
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
