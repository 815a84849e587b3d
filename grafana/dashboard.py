"""The Training dashboard. `python grafana/dashboard.py` writes it to dashboards/training.json."""

from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    BigValueGraphMode,
    TooltipDisplayMode,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataSourceRef,
    GridPos,
    VariableOption,
    VariableRefresh,
)

JSON_PATH = Path(__file__).parent / "dashboards" / "training.json"
SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
RUN = '{run=~"$run"}'
QUANTILES = {"p50": 0.5, "p99": 0.99, "max": 1}


def rate(metric: str) -> str:
    return f"rate({metric}{RUN}[$__rate_interval])"


def per_simulated_second(metric: str) -> str:
    """Prometheus divides by wall time, which cancels in a ratio of two rates."""
    return f"{rate(metric)} / ignoring(plane) group_left {rate('twin_simulated_seconds_total')}"


def queries(expressions: dict[str, str]) -> list[prometheus.Dataquery]:
    """One query for each legend."""
    return [
        prometheus.Dataquery()
        .ref_id(chr(ord("A") + index))
        .expr(expression)
        .legend_format(f"{legend} {{{{run}}}}".strip())
        .range()
        for index, (legend, expression) in enumerate(expressions.items())
    ]


def figure(title: str, unit: str, metric: str) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description("Exact, over the whole run so far.")
        .datasource(SOURCE)
        .unit(unit)
        .color_mode(BigValueColorMode.NONE)
        .graph_mode(BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .targets([*queries({"": metric + RUN})])
    )


def graph(title: str, description: str, unit: str, expressions: dict[str, str]) -> timeseries.Panel:
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .unit(unit)
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI))
        .targets([*queries(expressions)])
    )


def figures() -> list[stat.Panel]:
    return [
        *(figure(f"Step time, {name}", "s", f"twin_step_{name}_seconds") for name in QUANTILES),
        figure("Steps", "none", "twin_steps_total"),
        figure("Simulated time", "s", "twin_simulated_seconds_total"),
    ]


def graphs() -> list[timeseries.Panel]:
    steps = rate("twin_step_duration_seconds_bucket")
    collectives = "twin_collective_duration_seconds"
    return [
        graph(
            "Step time",
            "Of the steps that ended in the last few scrapes.",
            "s",
            {name: f"histogram_quantile({q}, {steps})" for name, q in QUANTILES.items()},
        ),
        graph(
            "Collective time",
            "Mean, from the last rank's start to the last rank's end.",
            "s",
            {"{{op}}": f"{rate(collectives + '_sum')} / {rate(collectives + '_count')}"},
        ),
        graph(
            "Goodput per plane",
            "Payload delivered, per simulated second.",
            "bps",
            {"{{plane}}": f"8 * {per_simulated_second('twin_delivered_bytes_total')}"},
        ),
        graph(
            "Retransmissions, trims and losses",
            "Data packets per simulated second.",
            "pps",
            {
                kind: per_simulated_second(f"twin_{kind}_packets_total")
                for kind in ("retransmitted", "trimmed", "lost")
            },
        ),
        graph(
            "EVs by state",
            "Entropy values over all QPs. Each stands for one path.",
            "short",
            {"{{state}}": f"twin_evs{RUN}"},
        ),
        graph(
            "Faults",
            "A fault shorter than a scrape interval shows only among those that struck.",
            "short",
            {
                "active": f"sum by (run) (twin_active_faults{RUN})",
                "struck so far": f"sum by (run) (twin_faults_total{RUN})",
            },
        ),
    ]


def training() -> dashboard.Dashboard:
    board = (
        dashboard.Dashboard("mrc-twin: Training")
        .uid("mrc-twin-training")
        .tags(["mrc-twin"])
        .time("now-5m", "now")
        .refresh("5s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(
            dashboard.QueryVariable("run")
            .label("Run")
            .datasource(SOURCE)
            .query("label_values(twin_simulated_seconds_total, run)")
            .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
            .multi(True)
            .include_all(True)
            .all_value(".+")
            .current(VariableOption(text="All", value="$__all"))
        )
    )
    places = [GridPos(x=5 * i, y=0, w=5 if i < 4 else 4, h=4) for i in range(len(figures()))]
    places += [GridPos(x=12 * (i % 2), y=4 + 8 * (i // 2), w=12, h=8) for i in range(len(graphs()))]
    panels: list[stat.Panel | timeseries.Panel] = [*figures(), *graphs()]
    for number, (panel, place) in enumerate(zip(panels, places, strict=True), start=1):
        board.with_panel(panel.id(number).grid_pos(place))
    return board


def as_json() -> str:
    return JSONEncoder(sort_keys=True, indent=2).encode(training().build()) + "\n"


if __name__ == "__main__":
    JSON_PATH.write_text(as_json())
