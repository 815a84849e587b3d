"""The data behind the report's charts, at a size that does not grow with the run."""

from collections import Counter
from html import escape
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engine.results import UNKNOWN_RANK, FineCounts
from twin.scenario import format_time
from twin.telemetry.folder.summary import Summary
from twin.telemetry.report.data import ReportData
from twin.telemetry.report.fault_costs import OccurrenceCost, worst
from twin.telemetry.report.steps import ThinnedSteps, duration_ps
from twin.telemetry.wording import counted
from twin.units import SECOND, US

TAIL_POINTS = 1000
OCCURRENCES_DRAWN = 900
EVENTS_PER_CLOSEUP = 6
_LONGEST_LABEL = 80


class AxisUnit(NamedTuple):
    name: str
    ps: int


_UNITS = (
    AxisUnit("s", 10**12),
    AxisUnit("ms", 10**9),
    AxisUnit("us", 10**6),
    AxisUnit("ns", 10**3),
)


def chart_data(summary: Summary, data: ReportData) -> dict[str, Any]:
    percentiles_ps = {
        name: summary["steps"][f"{name}_s"] * SECOND
        for name in ("p50", "p99")
        if summary["steps"]["count"]
    }
    time, step = _unit(data.now_ps), _unit(percentiles_ps.get("p50", 0))
    occurrences = data.occurrences.kept()
    drawn = occurrences
    if len(occurrences) > OCCURRENCES_DRAWN:
        drawn = worst(occurrences, OCCURRENCES_DRAWN // 3)
    return {
        "timeUnit": time.name,
        "stepUnit": step.name,
        "end": data.now_ps / time.ps,
        "percentiles": {name: ps / step.ps for name, ps in percentiles_ps.items()},
        "steps": _steps(data.steps, time, step),
        "tail": _tail(data.steps, step),
        "occurrencesDrawn": len(drawn),
        "faults": [_occurrence_mark(occurrence, time) for occurrence in drawn]
        + _other_marks(data, time),
        "fabric": _fabric(data),
        "closeups": _fine_counts(data, occurrences),
    }


def _unit(time_ps: float) -> AxisUnit:
    return next((unit for unit in _UNITS if time_ps >= unit.ps), _UNITS[-1])


def _short(text: str) -> str:
    """Cuts a long text in the middle, since a message ends with what happened."""
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[-half:]}"


def _label(text: str) -> str:
    """Escapes a label, since plotly reads tags in it and it can hold the user's own names."""
    return escape(_short(text), quote=False)


def _rounded(values: NDArray[Any] | list[float]) -> list[float]:
    return [float(f"{value:.6g}") for value in values]


def _steps(series: ThinnedSteps, time: AxisUnit, unit: AxisUnit) -> dict[str, list[Any]]:
    steps = series.kept()
    return {
        "number": [step.number for step in steps],
        "end": [step.end_ps / time.ps for step in steps],
        "duration": _rounded([duration_ps(step) / unit.ps for step in steps]),
        "compute": _rounded([step.compute_ps / unit.ps for step in steps]),
        "lastRank": [None if s.last_rank == UNKNOWN_RANK else s.last_rank for s in steps],
    }


def _tail(series: ThinnedSteps, unit: AxisUnit) -> dict[str, list[float]]:
    """For each duration, the share of steps that took at least as long."""
    points = series.tail()
    if len(points) > TAIL_POINTS:
        places = np.unique(np.geomspace(1, len(points), TAIL_POINTS).round().astype(int))
        points = [points[place - 1] for place in places]
    points.reverse()
    return {
        "duration": [took_ps / unit.ps for took_ps, _ in points],
        "steps": [steps for _, steps in points],
        "share": [steps / series.count for _, steps in points],
    }


def _occurrence_mark(occurrence: OccurrenceCost, time: AxisUnit) -> dict[str, Any]:
    return {
        "lane": occurrence.kind,
        "text": f"{_label(occurrence.message)}: {counted(occurrence.lost, 'packet')} lost",
        "start": occurrence.start_ps / time.ps,
        "end": None if occurrence.end_ps is None else occurrence.end_ps / time.ps,
    }


def _other_marks(data: ReportData, time: AxisUnit) -> list[dict[str, Any]]:
    """Clustermapper's findings, each until it was cleared, and failures, until their restart."""
    marks: list[dict[str, Any]] = []
    uncleared: dict[str, dict[str, Any]] = {}
    for event in data.findings:
        at, target = event.time_ps / time.ps, event.details["target"]
        if event.event == "mapper_found":
            marks.append(
                {"lane": "mapper", "text": _label(event.message), "start": at, "end": None}
            )
            uncleared[target] = marks[-1]
        elif target in uncleared:
            uncleared.pop(target)["end"] = at
    if data.finding_count > len(data.findings):
        for mark in uncleared.values():  # Its end may be among the events left out.
            mark["end"] = mark["start"]
    for event in data.outages:
        at = event.time_ps / time.ps
        if event.kills_job:
            text = _label(event.message)
            marks.append({"lane": "job failed", "text": text, "start": at, "end": at})
        else:
            marks[-1]["end"] = at
    return marks


def _fabric(data: ReportData) -> dict[str, Any] | None:
    """Each measure by switch, and each tier as a row of switches for each plane."""
    if data.port_stats is None:
        return None
    topology, switches = data.topology, data.port_stats.switches
    ports = np.diff(topology.graph.first_ports)
    gbps = switches["sent_bytes"] * (8000 / max(data.now_ps, 1)) / ports
    lost = switches["lost"] + switches["lost_by_neighbours"]
    of_queues = (
        ("Trims", "packets trimmed", switches["trimmed"]),
        ("ECN marks", "packets marked", switches["marked"]),
        ("Deepest queue", "kB, where over the ECN threshold", switches["peak_queue_bytes"] / 1000),
    )
    measures = (
        ("Losses", "packets lost on its links", lost),
        *(() if data.is_hybrid else of_queues),
        ("Traffic", "Gb/s a port, on average", np.array(_rounded(gbps))),
    )
    tiers, planes = topology.graph.tiers, topology.graph.first_switches
    return {
        "tiers": [
            [
                (start + np.searchsorted(tiers[start:stop], [tier, tier + 1])).tolist()
                for start, stop in pairwise(planes)
            ]
            for tier in range(tiers.max() + 1)
        ],
        "names": data.own_names.switches(),
        "measures": [
            {"name": name, "unit": unit, "values": values.tolist()}
            for name, unit, values in measures
        ],
    }


def _moments(occurrences: list[OccurrenceCost]) -> list[tuple[int, str]]:
    """What happened at each instant, in order."""
    first: dict[int, str] = {}
    counts: Counter[int] = Counter()
    for occurrence in occurrences:
        for time_ps, text in (
            (occurrence.start_ps, occurrence.message),
            (occurrence.carrier_lost_ps, f"{occurrence.target} loses carrier"),
            (occurrence.end_ps, f"{occurrence.target} is back"),
        ):
            if time_ps is not None:
                first.setdefault(time_ps, text)
                counts[time_ps] += 1
    return [
        (time_ps, text + f", and {counts[time_ps] - 1:,} more" * (counts[time_ps] > 1))
        for time_ps, text in sorted(first.items())
    ]


def _fine_counts(data: ReportData, occurrences: list[OccurrenceCost]) -> list[dict[str, Any]]:
    moments = _moments(occurrences) if data.fine_counts else []
    views = []
    for closeup in data.fine_counts:
        stop_ps = closeup.start_ps + closeup.bin_ps * len(closeup.bins)
        if within := [moment for moment in moments if closeup.start_ps <= moment[0] < stop_ps]:
            views.append(_closeup(closeup, within, data.now_ps))
    return views


def _closeup(closeup: FineCounts, moments: list[tuple[int, str]], end_ps: int) -> dict[str, Any]:
    """One close-up's chart, in microseconds from its first event and up to the run's end."""
    bins = closeup.bins[: (end_ps - closeup.start_ps) // closeup.bin_ps + 1]
    origin_ps, text = moments[0]
    return {
        "title": f"{format_time(origin_ps)}: {_short(text)}",
        "start": (closeup.start_ps - origin_ps) / US,
        "bin": closeup.bin_ps / US,
        "moments": [
            {"at": (time_ps - origin_ps) / US, "text": _label(text)}
            for time_ps, text in moments[:EVENTS_PER_CLOSEUP]
        ],
        "gbps": (bins["delivered_bytes"] * (8000 / closeup.bin_ps)).round().astype(int).tolist(),
        **{
            name: bins[name].tolist()
            for name in ("lost", "retransmitted", "evs_retired", "evs_revived")
        },
    }
