"""A sweep's runs, summed up by point."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from twin.study.batch.intervals import CONFIDENCE, Interval, interval
from twin.study.batch.pages import (
    WRITERS,
    Findings,
    Plot,
    PlotPoint,
    ResultTable,
    columns_of,
    spreads,
)
from twin.study.batch.runs import CrashedRun, FinishedRun
from twin.study.sweep.grid import Axes, GridPoint, label_of
from twin.telemetry.folder.summary import Expectation
from twin.telemetry.throughput import THROUGHPUT
from twin.telemetry.wording import ESTIMATES, counted

MEASURES = {
    "step_mean_s": ("Mean step", "s"),
    "step_p50_s": ("Step p50", "s"),
    "step_p99_s": ("Step p99", "s"),
    "step_max_s": ("Longest step", "s"),
    **THROUGHPUT,
    "slowdown": ("Slowdown", "%"),
    "goodput": ("Goodput", "%"),
    "lost_packets": ("Lost packets", ""),
}
_MOST_WARNINGS = 5


class SeedResult(NamedTuple):
    measured: FinishedRun
    expect: list[Expectation]

    @property
    def met(self) -> bool:
        return all(each["met"] for each in self.expect)

    def figures(self) -> dict[str, float | None]:
        summary = self.measured.summary
        steps = {f"step_{k}": v for k, v in summary["steps"].items() if k != "count"}
        slowdown = next((e["actual"] for e in self.expect if e["name"] == "slowdown"), None)
        rest = {"goodput": summary["goodput"], "lost_packets": summary["packets"]["lost"]}
        rest |= {name: summary.get(name) for name in THROUGHPUT}
        return steps | {"slowdown": slowdown} | rest


@dataclass
class PointResult:
    point: GridPoint
    samples: list[SeedResult] = field(default_factory=list)
    crashed: list[CrashedRun] = field(default_factory=list)

    @property
    def survived(self) -> int:
        return sum(sample.measured.survived for sample in self.samples)

    @property
    def met(self) -> int:
        return sum(sample.measured.survived and sample.met for sample in self.samples)

    def over_seeds(self, measure: str) -> Interval | None:
        """A measure's mean over the seeds in which the job survived.

        The steps of a job that died would flatter its point, so only goodput counts it. It counts
        as 0, since its share until it died could beat that of a job that restarted and finished.
        """
        lived = [sample for sample in self.samples if sample.measured.survived]
        values = [value for s in lived if (value := s.figures()[measure]) is not None]
        if measure == "goodput":
            values += [0.0] * (len(self.samples) - len(lived))
        return interval(values) if values else None

    def row(self) -> dict[str, object]:
        row: dict[str, object] = {**self.point.values, "runs": len(self.samples)}
        row |= {"survived": self.survived, "expect_met": self.met, "errors": len(self.crashed)}
        for measure in MEASURES:
            row |= columns_of(measure, self.over_seeds(measure))
        return row

    def run_rows(self) -> Iterator[dict[str, object]]:
        for sample in self.samples:
            summary = sample.measured.summary
            facts = {name: summary[name] for name in ("seed", "status", "digest")}
            folder = {"folder": f"runs/{sample.measured.folder.name}"}
            yield {**self.point.values, **facts, **sample.figures(), **folder}


def findings_of(name: str, axes: Axes, seeds: int, results: Sequence[PointResult]) -> Findings:
    shown = [measure for measure in MEASURES if _is_worth_showing(measure, results)]
    lead = f"{counted(len(results), 'point')}, each the mean of {counted(seeds, 'seed')}"
    bounds = f" with its {CONFIDENCE:.0%} confidence interval." if seeds > 1 else "."
    return Findings(
        f"Sweep of {name}",
        lead + bounds,
        _table(axes, shown, results),
        [_plot(measure, axes, results) for measure in shown],
        _notes(results),
        [f"The twin failed on {crashed}" for result in results for crashed in result.crashed],
    )


def _is_worth_showing(measure: str, results: Sequence[PointResult]) -> bool:
    values = [value.mean for result in results if (value := result.over_seeds(measure))]
    usual = {"goodput": 1, "lost_packets": 0}.get(measure)
    return measure != "step_max_s" and any(value != usual for value in values)


def _table(axes: Axes, shown: Sequence[str], results: Sequence[PointResult]) -> ResultTable:
    columns = {key: [result.point.values[key] for result in results] for key in axes}
    # Columns of one unit are written together, so that p50 and p99 are told apart too.
    for unit, measures in groupby(shown, lambda measure: MEASURES[measure][1]):
        places = [(measure, result) for measure in measures for result in results]
        cells = spreads([result.over_seeds(measure) for measure, result in places], WRITERS[unit])
        for (measure, _), cell in zip(places, cells, strict=True):
            columns.setdefault(MEASURES[measure][0], []).append(cell)
    columns["Survived"] = [f"{result.survived}/{len(result.samples)}" for result in results]
    if any(sample.expect for result in results for sample in result.samples):
        columns["Met expect"] = [f"{result.met}/{len(result.samples)}" for result in results]
    return ResultTable(columns, len(axes))


def _plot(measure: str, axes: Axes, results: Sequence[PointResult]) -> Plot:
    """A measure against the first key, with a line for each combination of the others."""
    key, series = next(iter(axes), ""), dict[str, list[PlotPoint]]()
    for result in results:
        others = dict(result.point.values)
        x = others.pop(key, result.point.label)
        if value := result.over_seeds(measure):
            series.setdefault(label_of(others), []).append(PlotPoint(x, value))
    title, unit = MEASURES[measure]
    return Plot(title, key, title, series, unit)


def _notes(results: Sequence[PointResult]) -> list[str]:
    notes, warnings = [], dict[str, str]()
    for result in results:
        summaries = [sample.measured.summary for sample in result.samples]
        if failure := next((each["failure"] for each in summaries if each["failure"]), None):
            notes.append(f"At {result.point.label} the job failed. {failure}")
        for warning in summaries[0]["warnings"] if summaries else ():
            warnings.setdefault(warning.partition(" ")[0], f"At {result.point.label}, {warning}.")
    if notes:
        notes[_MOST_WARNINGS:] = ["Runs whose job failed count towards goodput only, as 0."]
    if any(result.point.scenario.fidelity == "hybrid" for result in results):
        notes.append(ESTIMATES)
    return notes + list(warnings.values())[:_MOST_WARNINGS]
