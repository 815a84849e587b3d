"""report.html: one file that opens without a network or a server."""

from collections.abc import Iterable
from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from twin.scenario import Scenario, format_size, format_time
from twin.telemetry.folder.summary import Summary
from twin.telemetry.report import verdict
from twin.telemetry.report.charts import chart_data
from twin.telemetry.report.data import ReportData
from twin.telemetry.report.fault_costs import OccurrenceCost, worst
from twin.telemetry.stats import RunStats
from twin.telemetry.wording import (
    ESTIMATES,
    STATUS,
    describe_expectation,
    describe_fabric,
    describe_goodput,
    describe_sampling,
    describe_wiring,
    distinct,
    format_seconds,
    percentiles,
)
from twin.units import SECOND

UNKNOWN = "\N{EN DASH}"
OCCURRENCES_LISTED = 20
EVENTS_LISTED = 200
LINKS_LISTED = 6
RANKS_LISTED = 5
ACRONYMS = {"ev": "EV", "evs": "EVs", "mpr": "MPR", "nacks": "NACKs", "psns": "PSNs"}


def render_report(scenario: Scenario, summary: Summary, stats: RunStats, data: ReportData) -> str:
    occurrences = data.occurrences.kept()
    if len(occurrences) > OCCURRENCES_LISTED:
        occurrences = worst(occurrences, OCCURRENCES_LISTED)[:OCCURRENCES_LISTED]
    return render_page(
        "report.html",
        first_events=stats.first_events[:EVENTS_LISTED],
        event_count=stats.event_counts.total(),
        summary=summary,
        data=data,
        status=STATUS[summary["status"]],
        fabric=describe_fabric(scenario),
        wiring=describe_wiring(scenario),
        headline=verdict.headline(summary, data),
        findings=verdict.findings(summary, data),
        estimates=ESTIMATES if scenario.fidelity == "hybrid" else None,
        sampling=describe_sampling(summary),
        percentiles=percentiles(summary["steps"]) if summary["steps"]["count"] else {},
        goodput=describe_goodput(summary),
        step_times=_step_times(occurrences, data.occurrences.healthy_step_ps),
        occurrences=sorted(occurrences, key=lambda each: each.number),
        links=data.links()[:LINKS_LISTED],
        ended_last=data.steps.ended_last.most_common(RANKS_LISTED),
        computed_longest=data.steps.computed_longest.most_common(RANKS_LISTED),
        event_counts=dict(stats.event_counts),
        charts=chart_data(summary, data),
    )


def _step_times(
    occurrences: Iterable[OccurrenceCost], healthy_step_ps: int | None
) -> dict[int | None, str]:
    """The text of each step time in the table of faults, by its picoseconds."""
    of_occurrences = [
        ps for each in occurrences for ps in (each.mean_step_ps, each.slowest_step_ps)
    ]
    times_ps = [ps for ps in (healthy_step_ps, *of_occurrences) if ps is not None]
    texts = distinct((ps / SECOND for ps in times_ps), format_seconds)
    return {None: UNKNOWN, **dict(zip(times_ps, texts, strict=True))}


def render_page(template: str, *packages: str, **values: object) -> str:
    """Fills in a template that extends page.html, from this package or from one of `packages`."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(each) for each in (*packages, "twin.telemetry.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        seconds=format_seconds,
        distinct_seconds=lambda times_s: distinct(times_s, format_seconds),
        time=_time,
        size=lambda size_bytes: UNKNOWN if size_bytes is None else format_size(size_bytes),
        label=_label,
        number="{:,}".format,
        percent="{:.0%}".format,
        expectation=describe_expectation,
    )
    # Pages build their own figures, so plotly's large Python modules are never imported.
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    return environment.get_template(template).render(plotly=plotly, **values)


def _time(time_ps: float | None) -> str:
    return UNKNOWN if time_ps is None else format_time(time_ps)


def _label(key: str) -> str:
    return " ".join(ACRONYMS.get(word, word) for word in key.split("_"))
