"""Finds the compute time and the jitter that give a healthy twin the measured steps."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from twin.runs.versions import run_in_memory
from twin.scenario import ComputeOp, Workload, load
from twin.study.explain.noise import SIGMAS
from twin.study.explain.progress import StageProgress
from twin.study.explain.steps import Floats, Steps
from twin.units import SECOND

_ROUNDS = 3
_FIRST_JITTER, _MOST_JITTER = 0.01, 0.3
_LEAST_SCALE = 0.01
"""One round scales compute by no less, since communication alone may outlast the measured step."""


class Spread(NamedTuple):
    mean_s: float
    deviation_s: float


class Fit(NamedTuple):
    settings: dict[str, str]
    """The keys and values to give to --set."""
    compute_s: float
    """The most that a rank computes in a step, on average."""
    jitter: float


def spread_of(durations_s: Floats) -> Spread:
    """The mean and deviation without outliers, which a stretch with no logged fault may well have.

    The median distance from the median is 0.6745 deviations of a normal distribution.
    """
    distances_s = abs(durations_s - np.median(durations_s))
    usual_s = durations_s[distances_s <= SIGMAS * np.median(distances_s) / 0.6745]
    return Spread(float(usual_s.mean()), float(usual_s.std()))


def can_be_fitted(workload: Workload) -> bool:
    computes = (isinstance(op, ComputeOp) and op.time_ps for op in workload.step)
    return workload.model is not None or any(computes)


def _settings(workload: Workload, fitted_s: float, jitter: float) -> dict[str, str]:
    """`fitted_s` is a model's step time, or else the sum of the compute ops."""
    if workload.model:
        replaced = ("precision", "efficiency", "forward_time", "backward_time", "optimizer_time")
        unused = {name.removesuffix("_ps") for name in workload.unused()}
        given = [name for name in replaced if name not in unused]
        values = dict.fromkeys(given, "null") | {"step_time": _time(fitted_s)}
        values["jitter"] = f"{jitter:.3%}"
        return {f"workload.{key}": value for key, value in values.items()}
    computes = {n: op.time_ps for n, op in enumerate(workload.step) if isinstance(op, ComputeOp)}
    settings = {}
    for index, time_ps in computes.items():
        settings[f"workload.step.{index}.time"] = _time(fitted_s * time_ps / sum(computes.values()))
        settings[f"workload.step.{index}.jitter"] = f"{jitter:.3%}"
    return settings


def _time(time_s: float) -> str:
    return f"{time_s:.6f}s" if time_s >= 0.1 else f"{time_s * 1e6:.3f}us"


def fit(path: Path, workload: Workload, target: Spread, count: int, progress: StageProgress) -> Fit:
    """Fits by healthy runs of `count` steps, since the slowest of many ranks sets the pace."""
    fitted_s, jitter = target.mean_s, _FIRST_JITTER
    healthy = {"workload.steps": count, "faults": None, "around_faults": None, "expect": None}
    progress.begin("Fitting compute time and jitter", _ROUNDS * count)
    for _ in range(_ROUNDS):
        scenario = load(path, set=_settings(workload, fitted_s, jitter) | healthy)
        steps = Steps(run_in_memory(scenario, progress.advance).steps)
        ours = spread_of(steps.durations_ps / SECOND)
        compute_s = float(steps.computes_ps.mean()) / SECOND
        slope = 1 if workload.model else compute_s / fitted_s
        scale = max(1 + (target.mean_s - ours.mean_s) / slope / fitted_s, _LEAST_SCALE)
        compute_s = max(compute_s + (scale - 1) * fitted_s * slope, 0)
        fitted_s *= scale
        if ours.deviation_s:
            jitter = min(jitter * target.deviation_s / ours.deviation_s / scale, _MOST_JITTER)
    return Fit(_settings(workload, fitted_s, jitter), compute_s, jitter)
