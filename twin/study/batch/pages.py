"""A study's table, and the page that shows it with plots and opens without a network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from twin.study.batch.intervals import Interval
from twin.telemetry.report.page import render_page
from twin.telemetry.wording import (
    FEWEST_DIGITS,
    distinct,
    format_number,
    format_points,
    format_seconds,
)

MISSING = "\N{EN DASH}"
_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"))


class ResultTable(NamedTuple):
    columns: Mapping[str, Sequence[str]]
    words: int = 1
    """How many of the first columns hold words. The others hold figures."""

    @property
    def header(self) -> list[str]:
        return list(self.columns)

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.columns.values(), strict=True))


class PlotPoint(NamedTuple):
    x: float | str
    y: Interval
    label: str = ""


@dataclass(frozen=True)
class Plot:
    title: str
    x_title: str
    y_title: str
    series: dict[str, list[PlotPoint]]
    y_unit: str = ""
    """`s` and `%` are scaled to what people read."""
    style: str = "lines"
    """lines, markers, bars or tornado. A tornado's bars lie on their side, the first on top."""
    is_x_logarithmic: bool = False
    band: float = 0.0
    """A tornado shades this far on both sides of zero."""


@dataclass(frozen=True)
class Findings:
    """What a study has to say, on the terminal and on its page."""

    title: str
    lead: str
    table: ResultTable
    plots: Sequence[Plot] = ()
    notes: Sequence[str] = ()
    problems: Sequence[str] = ()
    cautions: Sequence[str] = ()
    """What qualifies the lead."""


def percent(share: float, digits: int = FEWEST_DIGITS) -> str:
    return format_points(share, digits + (abs(share) < 0.1))


def dollars(cost: float, digits: int = FEWEST_DIGITS) -> str:
    decimals = digits - 1
    return f"${cost / 1e6:,.{decimals}f}M" if cost >= 1e6 and decimals < 6 else f"${cost:,.0f}"


WRITERS: dict[str, Callable[[float, int], str]]
WRITERS = {"s": format_seconds, "%": percent, "$": dollars, "": format_number}
"""How a figure is written, by its unit."""


def spreads(values: Sequence[Interval | None], write: Callable[[float, int], str]) -> list[str]:
    """A column of means with their margins, in which means that differ look different."""
    means = iter(distinct((value.mean for value in values if value), write))
    return [next(means) + _margin(value, write) if value else MISSING for value in values]


def _margin(value: Interval, write: Callable[[float, int], str]) -> str:
    return "" if value.high is None else f" ± {distinct([value.high - value.mean, 0], write)[0]}"


def columns_of(name: str, value: Interval | None) -> dict[str, float | None]:
    """The CSV columns of a mean and its bounds."""
    return dict(zip((name, f"{name}_low", f"{name}_high"), value or (None,) * 3, strict=True))


def render(findings: Findings) -> str:
    plots = [plot for plot in findings.plots if any(plot.series.values())]
    charts = [_chart(plot) for plot in plots]
    return render_page("study.html", "twin.study.batch", findings=findings, charts=charts)


def _scale(plot: Plot) -> tuple[float, str]:
    if plot.y_unit != "s":
        return (0.01 if plot.y_unit == "%" else 1.0), plot.y_unit
    largest = max(point.y.mean for points in plot.series.values() for point in points)
    return next((unit for unit in _TIME_UNITS if largest >= unit[0]), _TIME_UNITS[-1])


def _chart(plot: Plot) -> dict[str, Any]:
    worth, unit = _scale(plot)
    series = [
        {
            "name": name,
            "x": [point.x for point in points],
            "y": [point.y.mean / worth for point in points],
            "margin": [None if y.high is None else (y.high - y.mean) / worth for _, y, _ in points],
            "text": [point.label for point in points],
        }
        for name, points in plot.series.items()
        if points
    ]
    y_title = f"{plot.y_title} ({unit})" if unit else plot.y_title
    return {"title": plot.title, "x": plot.x_title, "y": y_title} | {
        "style": plot.style,
        "log": plot.is_x_logarithmic,
        "band": plot.band / worth,
        "series": series,
    }
