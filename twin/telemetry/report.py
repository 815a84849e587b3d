"""report.html: one file that opens without a network or a server."""

from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from twin.scenario import Scenario, format_size, format_time
from twin.telemetry.charts import chart_data
from twin.telemetry.insight import Insight
from twin.telemetry.summary import Summary
from twin.telemetry.tally import Tally
from twin.telemetry.wording import STATUS, describe_expectation, describe_fabric, format_seconds

EVENTS_LISTED = 200
ACRONYMS = {"ev": "EV", "evs": "EVs", "mpr": "MPR", "nacks": "NACKs", "psns": "PSNs"}


def render_report(
    scenario: Scenario, summary: Summary, tally: Tally, insight: Insight | None = None
) -> str:
    templates = Environment(
        loader=PackageLoader("twin.telemetry"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        seconds=format_seconds,
        time=format_time,
        size=format_size,
        label=_label,
        number="{:,}".format,
        expectation=describe_expectation,
    )
    return templates.get_template("report.html").render(
        summary=summary,
        status=STATUS[summary["status"]],
        fabric=describe_fabric(scenario),
        events=tally.first_events[:EVENTS_LISTED],
        event_count=tally.event_counts.total(),
        charts=chart_data(tally),
        # The page builds its own figures, so plotly's large Python modules are never imported.
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8"),
    )


def _label(key: str) -> str:
    return " ".join(ACRONYMS.get(word, word) for word in key.split("_"))
