"""Lays the fitted twin's step times over the measured ones, and finds what it does not explain."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twin.runs.versions import run_in_memory
from twin.scenario import Scenario, load
from twin.study.brief.timeline import Curve
from twin.study.calibrate.steps import compute
from twin.study.calibrate.steps.spread import Spread, spread_of
from twin.study.explain.cases import SLOW, Losses
from twin.study.explain.measured import Points
from twin.study.explain.noise import SIGMAS
from twin.study.explain.steps import Floats, Steps
from twin.study.explain.times import format_run_time
from twin.study.explain.verdict import Findings
from twin.study.progress import StageProgress
from twin.telemetry.folder.reader import RecordedRun
from twin.telemetry.folder.writer import SCENARIO
from twin.telemetry.goodput import gpu_hours
from twin.units import SECOND

_FEWEST_HEALTHY = 8
_FAR_SLOWER = 1.05

Mask = NDArray[np.bool_]


class _CurveAtPoints:
    """A value of the twin's steps, at each measured point."""

    def __init__(self, steps: Steps, values: Floats, theirs: Points) -> None:
        times_ps, levels = steps.curve(values)
        self.times_s, self.levels = times_ps / SECOND, levels
        ends_s, durations_s, _ = theirs
        self.at = levels[self._places(ends_s - durations_s / 2)]
        # Their steps do not begin when ours do, and a scrape may be a whole interval late.
        slack_s = _interval_s(theirs) + np.median(durations_s)
        firsts = self._places(ends_s - durations_s - slack_s)
        bounds = np.column_stack([firsts, self._places(ends_s + slack_s) + 1]).ravel()
        self.lowest = np.minimum.reduceat(levels, bounds)[::2]
        self.highest = np.maximum.reduceat(levels, bounds)[::2]

    def _places(self, times_s: Floats) -> NDArray[np.intp]:
        """The step under way at each time, or the first or last step for a time beyond the run."""
        return np.clip(self.times_s.searchsorted(times_s, "right") - 1, 0, len(self.levels) - 2)


def _interval_s(theirs: Points) -> float:
    return float(
        np.median(np.diff(theirs.ends_s, prepend=theirs.ends_s[0] - theirs.durations_s[0]))
    )


def overlay(
    folder: Path,
    run: RecordedRun,
    losses: Losses,
    theirs: Points,
    span_ps: tuple[int, int],
    progress: StageProgress,
) -> tuple[Findings, tuple[Curve, Curve]]:
    """Also returns the two curves: the fitted twin's, and the measured one."""
    scenario, notes, steps = run.scenario, [*theirs.notes], losses.steps
    noise_ps = SIGMAS * losses.deviation_ps
    excess = (losses.healthy.excess_ps - noise_ps) / losses.healthy.durations_ps
    is_healthy = _CurveAtPoints(steps, excess, theirs).highest < SLOW / 2
    spread = spread_of(theirs.durations_s[is_healthy if is_healthy.any() else slice(None)])
    fit = None
    if not compute.can_be_fitted(scenario.workload):
        notes.append("Nothing was fitted, as the workload has neither a model nor a compute op.")
    elif is_healthy.sum() < _FEWEST_HEALTHY:
        notes.append(
            f"Nothing was fitted: under {_FEWEST_HEALTHY} steps are clear of harmful faults."
        )
    else:
        runs = compute.HealthyRuns(partial(load, folder / SCENARIO), progress.advance)
        progress.begin("Fitting compute time and jitter", compute.ROUNDS * runs.count)
        fit = compute.fit_compute(runs, spread, int(is_healthy.sum()))
        factor = spread.mean_s * SECOND / float(np.median(losses.healthy.durations_ps))
        if factor > _FAR_SLOWER:
            notes.append(
                f"The usual measured step takes {factor:.2f} times the run's healthy one. The fit "
                "put all of that down to compute, so it is in no cost; a host, a fabric or input "
                "that was slow all the time would look the same."
            )
        if fit.jitter_note:
            notes.append(f"The jitter was not fitted: {fit.jitter_note}.")
        if fit.problem:
            notes.append(f"The twin cannot be as fast as the measured steps: {fit.problem}.")
        end_s = theirs.ends_s[-1] if scenario.workload.steps else run.end_ps / SECOND
        length = {"workload.duration": f"{end_s:.9f}s"} if scenario.workload.steps else {}
        simulated_share = len(steps) / int(steps.weights.sum())
        progress.begin("Running the fitted twin", round(end_s / spread.mean_s * simulated_share))
        fitted_scenario = load(folder / SCENARIO, fit.settings | length)
        fitted = Steps(run_in_memory(fitted_scenario, progress.advance).steps)
        steps = fitted if len(fitted) else steps
    ours = _CurveAtPoints(steps, steps.durations_ps / SECOND, theirs)
    found = _compare(scenario, ours, theirs, spread, span_ps)
    healthy = {"points": int(is_healthy.sum()), **spread._asdict()}
    facts = {"healthy": healthy, "fit": fit and fit._asdict(), **found, "notes": notes}
    measured = Curve(theirs.ends_s - theirs.durations_s / 2, theirs.durations_s)
    return facts, (Curve(ours.times_s, ours.levels), measured)


def _compare(
    scenario: Scenario,
    ours: _CurveAtPoints,
    theirs: Points,
    usual: Spread,
    span_ps: tuple[int, int],
) -> Findings:
    ends_s, durations_s, _ = theirs
    start_s, end_s = (time_ps / SECOND for time_ps in span_ps)
    starts_s = ends_s - np.maximum(durations_s, _interval_s(theirs))
    is_within = (ends_s > start_s) & (starts_s < min(end_s, ours.times_s[-1]))
    is_compared = is_within & ~np.isnan(ours.at)
    errors = (ours.at / durations_s - 1)[is_compared]
    margin = max(SIGMAS * usual.deviation_s / usual.mean_s, SLOW)
    lost_s = (ends_s - starts_s) * (1 - ours.at / durations_s)

    def stretches(is_odd: Mask) -> Iterator[Findings]:
        points = np.flatnonzero(is_odd & is_compared)
        for part in np.split(points, np.flatnonzero(np.diff(points, prepend=-9) > 3))[1:]:
            first_s, last_s = max(float(starts_s[part[0]]), 0), float(ends_s[part[-1]])
            yield {
                "start_s": first_s,
                "end_s": last_s,
                "time": format_run_time(round(first_s * SECOND), scenario.start),
                "measured_s": float(durations_s[part].mean()),
                "twin_s": float(ours.at[part].mean()),
                "gpu_hours": abs(gpu_hours(scenario, lost_s[part].sum() * SECOND)),
            }

    unexplained = list(stretches(durations_s > ours.highest * (1 + margin)))
    return {
        "points": int(is_compared.sum()),
        "points_while_down": int((is_within & ~is_compared).sum()),
        "mean_absolute_error": float(abs(errors).mean()) if len(errors) else None,
        "bias": float(errors.mean()) if len(errors) else None,
        "unexplained_gpu_hours": sum(each["gpu_hours"] for each in unexplained),
        "unexplained": unexplained,
        "overstated": list(stretches(durations_s < ours.lowest * (1 - margin))),
    }
