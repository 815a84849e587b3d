"""The data behind the report's charts, thinned to a size that does not grow with the run."""

from collections import defaultdict, deque
from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np

from twin.engine.results import Event
from twin.telemetry.steptimes import StepTimes
from twin.telemetry.tally import Tally

STEP_POINTS = 4000
TAIL_POINTS = 1000
UNITS = (("s", 10**12), ("ms", 10**9), ("us", 10**6), ("ns", 10**3))


def chart_data(tally: Tally) -> dict[str, Any]:
    tail = tally.steps.tail
    time_unit, time_ps = _unit(tally.now_ps)
    step_unit, step_ps = _unit(tail.p50_ps if tail else 0)
    return {
        "timeUnit": time_unit,
        "stepUnit": step_unit,
        "end": tally.now_ps / time_ps,
        "percentiles": {"p50": tail.p50_ps / step_ps, "p99": tail.p99_ps / step_ps} if tail else {},
        "steps": _steps(tally.steps, time_ps, step_ps),
        "tail": _tail(tally.steps, step_ps),
        "faults": _faults(tally.first_events, time_ps),
        "faultsComplete": len(tally.first_events) == tally.event_counts.total(),
    }


def _unit(time_ps: int) -> tuple[str, int]:
    return next((unit for unit in UNITS if time_ps >= unit[1]), UNITS[-1])


def _steps(steps: StepTimes, time_ps: int, step_ps: int) -> dict[str, list[float]]:
    """Of each stretch of a long run, the slowest step and the fastest: no spike is lost."""
    durations = steps.durations_ps
    shown = np.arange(steps.count)
    if steps.count > STEP_POINTS:
        stretches = np.array_split(shown, STEP_POINTS // 2)
        shown = np.unique([s[[durations[s].argmin(), durations[s].argmax()]] for s in stretches])
    return {
        "number": shown.tolist(),
        "end": (np.cumsum(durations)[shown] / time_ps).tolist(),
        "duration": (durations[shown] / step_ps).tolist(),
    }


def _tail(steps: StepTimes, step_ps: int) -> dict[str, list[float]]:
    """For each duration, the share of steps that took at least as long."""
    ordered = np.sort(steps.durations_ps)
    if steps.count > TAIL_POINTS:
        slowest = np.geomspace(1, steps.count, TAIL_POINTS).round().astype(int)
        shown = np.unique(ordered[steps.count - slowest])
    else:
        shown = np.unique(ordered)
    at_least = steps.count - np.searchsorted(ordered, shown)
    return {
        "duration": (shown / step_ps).tolist(),
        "steps": at_least.tolist(),
        "share": (at_least / max(steps.count, 1)).tolist(),
    }


def _lane(event: Event) -> str:
    if event.event == "fault":
        return str(event.details["kind"])
    return "mapper" if event.event == "mapper_found" else event.event.replace("_", " ")


def _faults(events: Iterable[Event], time_ps: int) -> list[dict[str, Any]]:
    """Each fault and Clustermapper finding, until it was over, and whatever ended the job."""
    marks = []
    unrepaired: dict[str, deque[dict[str, Any]]] = defaultdict(deque)
    for event in events:
        time = event.time_ps / time_ps
        subject = repr([event.details.get(key) for key in ("fault", "kind", "target")])
        if event.event in ("repair", "mapper_cleared"):
            if unrepaired[subject]:
                unrepaired[subject].popleft()["end"] = time
        elif event.event != "carrier_lost":
            lasts = event.event in ("fault", "mapper_found")
            lane = _lane(event)
            # plotly reads tags in hover text, and a message can hold the user's own names.
            text = escape(event.message, quote=False)
            marks.append(
                {"lane": lane, "text": text, "start": time, "end": None if lasts else time}
            )
            if lasts:
                unrepaired[subject].append(marks[-1])
    return marks
