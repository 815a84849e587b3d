"""Runs a comparison, and writes its table and its page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from twin.scenario import format_rate
from twin.scenario.prices import Bill, Prices, bill
from twin.study.batch.folder import fingerprint
from twin.study.batch.intervals import CONFIDENCE, Interval, interval
from twin.study.batch.pages import (
    MISSING,
    Findings,
    Plot,
    Point,
    Table,
    columns_of,
    dollars,
    percent,
    render,
    spread,
)
from twin.study.batch.runner import Hosting, Runner, seeded, studying
from twin.study.batch.runs import Broken, Measured, Run
from twin.study.compare.contenders import Contender
from twin.study.compare.measures import figures
from twin.telemetry.wording import format_seconds


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{Decimal(f'{hours:.3g}'):f}"


_MEASURES: dict[str, tuple[str, str, Callable[[float], str]]] = {
    "step_p50_s": ("Step p50", "s", format_seconds),
    "step_p99_s": ("Step p99", "s", format_seconds),
    "link_utilisation": ("Link use", "%", percent),
    "recovery_s": ("Recovery", "s", format_seconds),
    "lost_gpu_hours": ("GPU-hours lost", "", _hours),
}
_MEANINGS = (
    "Link use is payload over what the NICs' links could carry in the whole run. Recovery is the "
    "longest that a step was held up, and GPU-hours lost all the time lost, both against the same "
    "run without faults. Cost is of switches, NICs, optics and cables."
)


@dataclass
class Standing:
    contender: Contender
    bill: Bill
    samples: list[dict[str, float | None]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    broken: list[Broken] = field(default_factory=list)
    run: str | None = None
    """The folder of its first."""

    @property
    def survived(self) -> int:
        return len(self.samples) - len(self.failures)

    @property
    def network(self) -> str:
        scenario, fabric = self.contender.scenario, self.contender.scenario.fabric
        ports = f"{fabric.planes} x {format_rate(fabric.link_rate_bps)}"
        return f"{scenario.transport.kind}, {fabric.kind}, {ports}"

    def fate(self, seeds: int) -> str:
        if not self.samples:
            return MISSING
        return f"{self.survived}/{len(self.samples)}" if seeds > 1 else ("no", "yes")[self.survived]

    def over_seeds(self, measure: str) -> Interval | None:
        values = [value for sample in self.samples if (value := sample[measure]) is not None]
        return interval(values) if values else None

    def row(self) -> dict[str, object]:
        row: dict[str, object] = {"name": self.contender.label, "network": self.network}
        row |= {"runs": len(self.samples), "survived": self.survived}
        for measure in _MEASURES:
            row |= columns_of(measure, self.over_seeds(measure))
        hardware = {"cost": self.bill.cost, "power_w": self.bill.power_w}
        return row | hardware | {"switches": self.bill.switches, "optics": self.bill.optics}

    def facts(self) -> dict[str, Any]:
        changes = {"moved": self.contender.moved, "left_out": self.contender.left_out}
        trouble = {"failures": self.failures, "errors": list(map(str, self.broken))}
        return self.row() | changes | trouble | {"run": self.run}


class Compared(NamedTuple):
    standings: list[Standing]
    findings: Findings
    folder: Path

    def facts(self) -> dict[str, Any]:
        return {"rows": [each.facts() for each in self.standings], "folder": str(self.folder)}


def compare(
    contenders: Sequence[Contender], seeds: int, prices: Prices, hosting: Hosting
) -> Compared:
    for each in contenders:
        seeded(each.scenario, seeds)
        hosting.require_room(each.scenario)
    standings = [Standing(each, bill(each.scenario.fabric, prices)) for each in contenders]
    name = ", ".join(dict.fromkeys(each.scenario.name for each in contenders))
    parts = [fingerprint(each.scenario) for each in contenders]
    with studying(hosting, "comparison", name, parts, 2 * seeds * len(parts)) as runner:
        _measure(runner, standings, seeds)
        compared = Compared(standings, _findings(name, standings, seeds), runner.folder.path)
        runner.folder.write_csv("compare.csv", [each.row() for each in standings])
        runner.folder.write_json("compare.json", compared.facts())
        runner.folder.write("report.html", render(compared.findings))
    return compared


def _measure(runner: Runner, standings: Sequence[Standing], seeds: int) -> None:
    trials = [(each, one) for each in standings for one in seeded(each.contender.scenario, seeds)]
    runs = []
    for standing, scenario in trials:
        label = f"{standing.contender.label} seed={scenario.seed}"
        healthy = scenario.without_faults()
        faulted = healthy.model_copy(update={"faults": scenario.faults})
        runs += [Run(healthy, f"{label} without faults"), Run(faulted, label)]
    outcomes = runner.run(runs)
    for (standing, scenario), twin, run in zip(trials, outcomes[::2], outcomes[1::2], strict=True):
        if isinstance(run, Measured) and isinstance(twin, Measured):
            standing.samples.append(figures(scenario, run, twin))
            standing.failures += filter(None, [run.summary["failure"]])
            standing.run = standing.run or f"runs/{run.folder.name}"
            standing.warnings = run.summary["warnings"] if run.survived else standing.warnings
        else:
            standing.broken.append(next(o for o in (run, twin) if isinstance(o, Broken)))


def _findings(name: str, standings: Sequence[Standing], seeds: int) -> Findings:
    header = ["", "Network", *(title for title, _, _ in _MEASURES.values()), "Survived", "Cost"]
    rows = [
        [
            each.contender.label,
            each.network,
            *(spread(each.over_seeds(m), form) for m, (_, _, form) in _MEASURES.items()),
            each.fate(seeds),
            dollars(each.bill.cost),
        ]
        for each in standings
    ]
    by_label = {each.contender.label: each for each in standings}
    plots = [
        _bars(*look, {label: each.over_seeds(measure) for label, each in by_label.items()})
        for measure, look in _MEASURES.items()
    ]
    costs = {label: interval([each.bill.cost]) for label, each in by_label.items()}
    plots.append(_bars("Cost", "$", dollars, costs))
    lead = "Each figure is of one seed; --seeds N gives confidence intervals."
    if seeds > 1:
        lead = f"Each figure is the mean of {seeds} seeds, with its {CONFIDENCE:.0%} interval."
    problems = [f"The twin failed on {broken}" for each in standings for broken in each.broken]
    table = Table(header, rows, 2)
    return Findings(f"Comparison of {name}", lead, table, plots, _notes(standings), problems)


def _bars(
    title: str,
    unit: str,
    form: Callable[[float], str],
    values: Mapping[str, Interval | None],
) -> Plot:
    """Each bar shows its figure, since one may be a millionth of another."""
    points = [
        Point(label, value or interval([0.0]), form(value.mean) if value else MISSING)
        for label, value in values.items()
    ]
    return Plot(title, "", title, {"": points if any(values.values()) else []}, unit, "bars")


def _notes(standings: Sequence[Standing]) -> list[str]:
    notes, warned = [_MEANINGS], dict[str, list[str]]()
    for each in standings:
        label = each.contender.label
        notes += each.contender.notes()
        notes += [f"In {label} the job failed. {failure}" for failure in each.failures[:1]]
        for warning in each.warnings[:3]:
            warned.setdefault(warning, []).append(label)
    notes += [f"In {' and '.join(labels)}, {warning}." for warning, labels in warned.items()]
    if any(v is not None for each in standings for _, v in each.contender.scenario.expect):
        notes.append("A comparison does not judge `expect`; `twin run` and `twin sweep` do.")
    return notes
