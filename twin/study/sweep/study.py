"""Runs a sweep, and writes its tables and its page."""

import math
from collections.abc import Mapping, Sequence

from twin.errors import OptionError
from twin.runs import expect
from twin.scenario import Scenario
from twin.scenario.loader import Source
from twin.study.batch.folder import StudyResult, fingerprint
from twin.study.batch.runner import MOST_RUNS, Hosting, Runner, seeded, studying
from twin.study.batch.runs import CrashedRun, FinishedRun, Run
from twin.study.sweep.grid import Axes, GridPoint, grid
from twin.study.sweep.results import PointResult, SeedResult, findings_of
from twin.telemetry.steptimes import StepTimes


def sweep(
    source: Source, settings: Mapping[str, object], axes: Axes, seeds: int, hosting: Hosting
) -> StudyResult[PointResult]:
    refuse_too_many(count := seeds * math.prod(map(len, axes.values())))
    points = grid(source, settings, axes)
    for point in points:
        seeded(point.scenario, seeds)
        hosting.require_room(point.scenario)
    name, parts = points[0].scenario.name, [fingerprint(point.scenario) for point in points]
    with studying(hosting, "sweep", name, parts, 2 * count) as runner:
        results = [PointResult(point) for point in points]
        measure_points(runner, results, seeds)
        folder = runner.folder
        folder.write_csv("sweep.csv", [result.row() for result in results])
        folder.write_csv("runs.csv", [row for result in results for row in result.run_rows()])
        findings = findings_of(name, axes, seeds, results)
        return folder.report(results, findings, *(point.scenario for point in points))


def refuse_too_many(runs: int) -> None:
    if runs > MOST_RUNS:
        raise OptionError(f"the sweep has {runs:,} runs, and the most is {MOST_RUNS:,}")


def measure_points(runner: Runner, results: Sequence[PointResult], seeds: int) -> None:
    trials = [(result, each) for result in results for each in seeded(result.point.scenario, seeds)]
    pairs = runner.run_pairs(_runs(result.point, scenario) for result, scenario in trials)
    for (result, scenario), pair in zip(trials, pairs, strict=True):
        if isinstance(pair, CrashedRun):
            result.crashed.append(pair)
        else:
            result.samples.append(_sample(scenario, *pair))


def _runs(point: GridPoint, scenario: Scenario) -> tuple[Run, Run]:
    """A scenario whose `expect` needs no healthy run is paired with itself."""
    own = Run(scenario, f"{point.label} seed={scenario.seed}")
    if not expect.needs_baseline(scenario):
        return own, own
    return Run(scenario.without_faults(), f"{own.label} without faults"), own


def _sample(scenario: Scenario, healthy: FinishedRun, own: FinishedRun) -> SeedResult:
    baseline = healthy.step_times() if own.survived and healthy.survived else StepTimes()
    qp_failures = own.summary["qp_failures"]
    return SeedResult(own, expect.judge(scenario, own.step_times(), qp_failures, baseline))
