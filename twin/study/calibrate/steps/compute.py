"""Finds the compute time and the jitter that give a healthy twin the measured steps.

`twin calibrate` and `twin explain --measured` both fit by this.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from twin.engine.estimate import estimate
from twin.runs.versions import run_in_memory
from twin.scenario import ComputeOp, Scenario, ScenarioError, Workload
from twin.study.calibrate.evidence import HEALTHY, Load
from twin.study.calibrate.steps.spread import Spread, spread_of
from twin.units import SECOND, TIME

_AS_FLOWS = {"fidelity": "hybrid", "payload": None, "clustermapper": None}
ROUNDS = 3
_RUN_S = 6.0
"""What one run of the fit may cost, by the estimate."""
_STEPS = (3, 400)
FEWEST_FOR_JITTER, _FEWEST_SIMULATED = 8, 24
_FIRST_JITTER, _USUAL_JITTER, _MOST_JITTER = 0.01, 0.05, 0.3
_LEAST_GAIN = 0.25
"""Over many passes and GPUs, jitter averages out of the step, and anything else that moves a step
would be taken for a huge one. So a jitter beyond the usual is believed only where at least this
share of it shows in the step."""
_LEAST_SCALE = 0.01
_CLOSE = 0.001


class ComputeFit(NamedTuple):
    settings: dict[str, str]
    """The keys and values to give to --set."""
    compute_s: float
    """The most that a rank computes in a step, on average."""
    jitter: float
    jitter_note: str | None
    """Why the jitter was left as it was, if it was."""
    problem: str | None
    """Why no healthy cluster has such steps, if none has."""


class HealthyRuns:
    """Runs a scenario without its faults, for as many steps as are quick."""

    def __init__(self, load: Load, tick: Callable[[int], None]) -> None:
        self._load, self._tick, self._keys = load, tick, dict[str, object](HEALTHY)
        self.is_moved_to_hybrid = (
            load(self._keys).fidelity == "packet" and self._affordable() < _FEWEST_SIMULATED
        )
        self._keys |= _AS_FLOWS if self.is_moved_to_hybrid else {}
        self.count = int(np.clip(self._affordable(), *_STEPS))
        self._keys["workload.steps"] = self.count

    def _affordable(self) -> float:
        one, two = (estimate(self.load({"workload.steps": n})).wall_s for n in (1, 2))
        return _RUN_S / max(two - one, 1e-6)

    def load(self, settings: Mapping[str, object]) -> Scenario:
        return self._load({**self._keys, **settings})

    def run(self, settings: Mapping[str, object]) -> tuple[Spread, float]:
        """The steps without the first, and their mean compute."""
        rows = run_in_memory(self.load(settings), self._tick).steps
        if len(rows) < self.count:
            raise ScenarioError("the job fails even without faults; run it to see why")
        durations_s = (rows[1:, 2] - rows[1:, 1]) / SECOND
        spread = spread_of(durations_s)._replace(mean_s=float(durations_s.mean()))
        return spread, float(rows[:, 4].mean()) / SECOND


def _time(time_ps: float) -> str:
    return TIME.write(max(int(float(f"{time_ps:.5g}")), 1))


def _computes(job: Workload) -> dict[int, ComputeOp]:
    return {n: op for n, op in enumerate(job.step) if isinstance(op, ComputeOp) and op.time_ps}


def _efficiency(job: Workload) -> float:
    """The job's own, or the one that gives a model about the compute that it has without any."""
    if job.efficiency:
        return job.efficiency
    at_peak = job.model_copy(update={"efficiency": 1.0})
    return sum(at_peak.compute_times().forward_ps) / sum(job.compute_times().forward_ps)


def _scaled(job: Workload, scale: float) -> dict[str, str]:
    """The keys that make the job's compute so many times as long, in the terms that it uses."""
    given = {"step_time": job.step_time_ps}
    if not job.step_time_ps:
        given = {"forward_time": job.forward_time_ps, "backward_time": job.backward_time_ps}
    times_ps = {key: time_ps for key, time_ps in given.items() if time_ps}
    times_ps |= {f"step.{index}.time": op.time_ps for index, op in _computes(job).items()}
    if times_ps:
        return {f"workload.{key}": _time(scale * time_ps) for key, time_ps in times_ps.items()}
    if "efficiency" in job.unused():
        return {}
    return {"workload.efficiency": f"{np.clip(_efficiency(job) / scale, 0.001, 1) * 100:.4g}%"}


def _jitters(job: Workload) -> dict[str, float]:
    if job.model:
        return {"workload.jitter": job.jitter}
    return {f"workload.step.{index}.jitter": op.jitter for index, op in _computes(job).items()}


def can_be_fitted(job: Workload) -> bool:
    return bool(_scaled(job, 1))


def _estimated_scale(runs: HealthyRuns, job: Workload, target_s: float) -> tuple[float, float]:
    """The scale at which the critical path takes so long, and the slope of that time there."""
    if job.step_time_ps:
        return target_s * SECOND / job.step_time_ps, job.step_time_ps / SECOND

    def step_s(scale: float) -> float:
        return estimate(runs.load(_scaled(job, scale))).step_s

    last, last_s, scale, slope_s = 2.0, step_s(2), 1.0, target_s
    for _ in range(5):
        now_s = step_s(scale)
        if (now_s - last_s) * (scale - last) <= 0:
            break
        slope_s = (now_s - last_s) / (scale - last)
        last, last_s, scale = scale, now_s, max(scale + (target_s - now_s) / slope_s, _LEAST_SCALE)
        if abs(now_s / target_s - 1) < _CLOSE:
            break
    return scale, slope_s


def _no_jitter_fit(job: Workload, points: int, simulated: int) -> str | None:
    if not _jitters(job):
        return "a trace has none"
    if points < FEWEST_FOR_JITTER:
        return f"that takes {FEWEST_FOR_JITTER} measured steps"
    return (
        "too few of this job's steps are quick to simulate" * (simulated < _FEWEST_SIMULATED)
        or None
    )


def fit_compute(runs: HealthyRuns, target: Spread, points: int) -> ComputeFit:
    """Fits by runs, since the slowest of many ranks sets the pace. `points` were measured."""
    job = runs.load({}).workload
    own = max(_jitters(job).values(), default=0.0)
    scale, slope_s = _estimated_scale(runs, job, target.mean_s)
    note = _no_jitter_fit(job, points, runs.count)
    jitter, noise = own if note else own or _FIRST_JITTER, target.deviation_s / target.mean_s

    def settings() -> dict[str, str]:
        return _scaled(job, scale) | dict.fromkeys(() if note else _jitters(job), f"{jitter:.2%}")

    for left in reversed(range(ROUNDS)):
        ours, compute_s = runs.run(settings())
        miss, tried = ours.mean_s / target.mean_s - 1, jitter
        if not note and left and ours.deviation_s:
            gain = ours.deviation_s / ours.mean_s / max(jitter, 1e-4)
            jitter = noise / gain
            if jitter > (_USUAL_JITTER if gain < _LEAST_GAIN else _MOST_JITTER):
                note = (
                    f"steps vary by {noise:.2%}, and it would take {jitter:.0%} on each GPU to do "
                    "that; something that moves all GPUs at once, such as the data, is likelier"
                )
                jitter = own
        before, scale = scale, max(scale - miss * target.mean_s / slope_s, _LEAST_SCALE)
        compute_s *= scale / before
        if abs(miss) < _CLOSE and abs(jitter - tried) <= 0.03 * tried:
            break
    return ComputeFit(settings(), compute_s, jitter, note, _problem(job, scale, miss))


def _problem(job: Workload, scale: float, miss: float) -> str | None:
    if _scaled(job, scale).get("workload.efficiency") == "100%" and miss > 0.01:
        return "even GPUs at their peak rate would be slower"
    return "its communication alone takes longer" if scale == _LEAST_SCALE else None
