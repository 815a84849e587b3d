"""Runs a comparison, and writes its tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from twin.scenario import format_rate
from twin.scenario.calibration_status import status_of
from twin.scenario.fabric.prices import Bill, Prices, bill
from twin.study.assumptions.dependence import CSV, AssumptionCheck
from twin.study.batch.folder import fingerprint
from twin.study.batch.intervals import CONFIDENCE, Interval, interval
from twin.study.batch.pages import (
    MISSING,
    WRITERS,
    Findings,
    ResultTable,
    columns_of,
    spreads,
)
from twin.study.batch.runner import Hosting, Runner, seeded, studying
from twin.study.batch.runs import CrashedRun
from twin.study.compare.arguments import Variant
from twin.study.compare.assumptions import WinnerCheck
from twin.study.compare.measures import Pair, figures, runs_of
from twin.study.compare.winners import Winners, describe
from twin.telemetry.throughput import THROUGHPUT
from twin.telemetry.wording import counted, distinct

_MEASURES = {
    "step_p50_s": ("Step p50", "s"),
    "step_p99_s": ("Step p99", "s"),
    **THROUGHPUT,
    "link_utilisation": ("Link use", "%"),
    "recovery_s": ("Recovery", "s"),
    "lost_gpu_hours": ("GPU-hours lost", ""),
}
_MEANINGS = (
    "Link use is payload over what the NICs' links could carry in the whole run. Recovery is the "
    "longest that a step was held up, and GPU-hours lost all the time lost, both against the same "
    "run without faults. Cost is of switches, NICs, optics and cables."
)
_OF_THE_DEAD = (
    "A job that dies for good goes on losing, so its figure is a lower bound: its GPUs for as long "
    "as the longest run here. Seeds in which it lived are left out of that figure."
)


@dataclass
class VariantResult:
    variant: Variant
    bill: Bill
    samples: list[dict[str, float | None]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    restarts: int = 0
    """The restarts of all seeds, with any that were under way when their run ended."""
    warnings: list[str] = field(default_factory=list)
    crashed: list[CrashedRun] = field(default_factory=list)
    run: str | None = None
    """The folder of its first run."""
    pairs: list[Pair] = field(default_factory=list)
    depends_on: str = ""
    """The assumed constants on which its survival, or its place as a winner, depends."""

    @property
    def survived(self) -> int:
        return len(self.samples) - len(self.failures)

    @property
    def network(self) -> str:
        scenario, fabric = self.variant.scenario, self.variant.scenario.fabric
        ports = f"{fabric.planes} x {format_rate(fabric.link_rate_bps)}"
        return f"{scenario.transport.kind}, {fabric.kind}, {ports}"

    @property
    def tiers(self) -> int | None:
        fabric = self.variant.scenario.fabric
        return fabric.topology.longest_path_links // 2 if fabric.topology.is_fat_tree else None

    def fate(self, seeds: int) -> str:
        if not self.samples:
            return MISSING
        fate = f"{self.survived}/{len(self.samples)}" if seeds > 1 else ("no", "yes")[self.survived]
        return fate + f", {counted(self.restarts, 'restart')}" * bool(self.restarts)

    def over_seeds(self, measure: str) -> Interval | None:
        values = [value for sample in self.samples if (value := sample[measure]) is not None]
        if measure == "lost_gpu_hours" and self.failures:
            # A death has no end, so a mean with the seeds that lived would understate it.
            return interval([max(values)] * len(self.failures))
        return interval(values) if values else None

    def row(self) -> dict[str, object]:
        row: dict[str, object] = {"name": self.variant.label, "network": self.network}
        row |= {"runs": len(self.samples), "survived": self.survived}
        for measure in _MEASURES:
            row |= columns_of(measure, self.over_seeds(measure))
        hardware = {"cost": self.bill.cost, "power_w": self.bill.power_w}
        hardware |= {"switches": self.bill.switches, "optics": self.bill.optics}
        return (
            row
            | hardware
            | {"tiers": self.tiers, "restarts": self.restarts, "depends_on": self.depends_on}
        )

    def facts(self) -> dict[str, Any]:
        changes = {"moved": self.variant.moved, "left_out": self.variant.left_out}
        changes |= {"sized": self.variant.sized, "priced_with": self.variant.priced_with}
        trouble = {"failures": self.failures, "errors": list(map(str, self.crashed))}
        return self.row() | changes | trouble | {"run": self.run}


class Comparison(NamedTuple):
    facts: dict[str, Any]
    """What compare.json has."""
    results: Sequence[VariantResult]
    seeds: int
    winners: Winners
    check: AssumptionCheck | None
    findings: Findings
    folder: Path


def compare(
    variants: Sequence[Variant],
    seeds: int,
    prices: Prices,
    hosting: Hosting,
    checks_assumptions: bool = True,
) -> Comparison:
    for each in variants:
        seeded(each.scenario, seeds)
        hosting.require_room(each.scenario)
    results = [
        VariantResult(each, bill(each.bought or each.scenario.fabric, prices)) for each in variants
    ]
    name = ", ".join(dict.fromkeys(each.scenario.name for each in variants))
    parts = [fingerprint(each.scenario) for each in variants]
    with studying(hosting, "comparison", name, parts, 2 * seeds * len(parts), [prices]) as runner:
        _measure(runner, results, seeds)
        winners, check = _judge(runner, results, checks_assumptions)
        facts: dict[str, Any] = {"rows": [each.facts() for each in results], "winners": winners}
        facts |= {"assumptions": check and check.facts(), "folder": str(runner.folder.path)}
        scenarios = [each.scenario for each in variants]
        facts["calibration"] = status_of(*scenarios).facts()
        runner.folder.write_csv("compare.csv", [each.row() for each in results])
        runner.folder.write_json("compare.json", facts)
        findings = _findings(name, results, seeds, winners, check)
        return Comparison(facts, results, seeds, winners, check, findings, runner.folder.path)


def _judge(
    runner: Runner, results: Sequence[VariantResult], checks_assumptions: bool
) -> tuple[Winners, AssumptionCheck | None]:
    """There are no winners while the twin has failed on a run."""
    runner.folder.remove(CSV)
    if any(each.crashed for each in results):
        return {}, None
    by_label = {each.variant.label: each for each in results}
    judged = WinnerCheck(runner, {k: (r.variant.movable, r.pairs) for k, r in by_label.items()})
    if not checks_assumptions:
        return judged.winners, None
    check = judged.run()
    for label, each in by_label.items():
        each.depends_on = check.keys_for(label)
        each.crashed += judged.crashed[label]
    runner.folder.write_csv(CSV, list(check.rows()))
    return judged.winners, check


def _measure(runner: Runner, results: Sequence[VariantResult], seeds: int) -> None:
    trials = [(each, one) for each in results for one in seeded(each.variant.scenario, seeds)]
    runs = [runs_of(one, f"{result.variant.label} seed={one.seed}") for result, one in trials]
    paired: list[tuple[VariantResult, Pair]] = []
    for (result, scenario), pair in zip(trials, runner.run_pairs(runs), strict=True):
        if isinstance(pair, CrashedRun):
            result.crashed.append(pair)
            continue
        result.pairs.append(Pair(scenario, run := pair.faulted, pair.healthy))
        paired.append((result, result.pairs[-1]))
        is_restarting = run.survived and run.summary["down_since_ps"] is not None
        result.restarts += run.summary["restarts"] + is_restarting
        result.failures += filter(None, [run.summary["failure"]])
        result.run = result.run or f"runs/{run.folder.name}"
        result.warnings = run.summary["warnings"] if run.survived else result.warnings
    for (result, _), sample in zip(paired, figures([pair for _, pair in paired]), strict=True):
        result.samples.append(sample)


def _table(results: Sequence[VariantResult], seeds: int) -> ResultTable:
    columns = {
        "": [each.variant.label for each in results],
        "Network": [each.network for each in results],
    }
    if len({each.tiers for each in results}) > 1 or any(
        each.variant.has_more_tiers for each in results
    ):
        columns["Tiers"] = [str(each.tiers or MISSING) for each in results]
    for measure, (title, unit) in _MEASURES.items():
        values = [each.over_seeds(measure) for each in results]
        if any(values) or measure not in THROUGHPUT:
            columns[title] = spreads(values, WRITERS[unit])
    lost = _MEASURES["lost_gpu_hours"][0]
    columns[lost] = [
        f"\N{GREATER-THAN OR EQUAL TO} {cell.split()[0]}" if each.failures else cell
        for each, cell in zip(results, columns[lost], strict=True)
    ]
    columns["Survived"] = [each.fate(seeds) for each in results]
    columns["Cost"] = distinct((each.bill.cost for each in results), WRITERS["$"])
    return ResultTable(columns, 2)


def _findings(
    name: str,
    results: Sequence[VariantResult],
    seeds: int,
    winners: Winners,
    check: AssumptionCheck | None,
) -> Findings:
    lead = "Each figure is of one seed; --seeds N gives confidence intervals."
    if seeds > 1:
        lead = f"Each figure is the mean of {seeds} seeds, with its {CONFIDENCE:.0%} interval."
    problems = [f"The twin failed on {crashed}" for each in results for crashed in each.crashed]
    if winners:
        lead += f" {describe(winners)}{check.verdict() if check else ''}"
    table, notes = _table(results, seeds), [*_notes(results), *(check.notes() if check else ())]
    cautions = list(map(str, check.dependences)) if check else []
    return Findings(f"Comparison of {name}", lead, table, (), notes, problems, cautions)


def _notes(results: Sequence[VariantResult]) -> list[str]:
    notes, warned = [_MEANINGS], dict[str, list[str]]()
    notes += [_OF_THE_DEAD] * any(each.failures for each in results)
    for each in results:
        label = each.variant.label
        notes += each.variant.notes()
        notes += [f"In {label} the job failed. {failure}" for failure in each.failures[:1]]
        for warning in each.warnings[:3]:
            warned.setdefault(warning, []).append(label)
    notes += [f"In {' and '.join(labels)}, {warning}." for warning, labels in warned.items()]
    if any(v is not None for each in results for _, v in each.variant.scenario.expect):
        notes.append("A comparison does not judge `expect`; `twin run` and `twin sweep` do.")
    return notes
