"""Runs an excerpt as an ordinary packet run, and keeps its counts microsecond by microsecond."""

import time
from contextlib import ExitStack, nullcontext
from decimal import Decimal
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from twin.engine.observation import BINS_LEAD_PS, MOST_BINNED
from twin.engine.protocol import EngineShard
from twin.engine.results import FineCounts
from twin.engine.simulation import Simulation
from twin.fabric.time_bins import BIN_BITS, BINS
from twin.faults.timeline import Transition, TransitionKey
from twin.io.csv_writer import csv_text
from twin.runs.capture import watch_for
from twin.runs.checkpoints import Plan
from twin.runs.interrupts import Interrupts
from twin.runs.lock import locked
from twin.runs.memory import require_room
from twin.runs.observer import Observer, Result
from twin.runs.options import Options
from twin.runs.session import Session
from twin.study.zoom.excerpt import Excerpt
from twin.telemetry.folder.writer import RunFolder
from twin.topology.selections import Selection
from twin.units import exact_seconds

TIMELINE = "timeline.csv"
BIN_PS = 1 << BIN_BITS
_SCOPE_PS = BINS * BIN_PS


class BinnedCounts(NamedTuple):
    """Bins of `BIN_PS`, with the fields of a `FineCounts`'s."""

    starts_ps: NDArray[np.int64]
    """When each bin starts, in the time of the hybrid run."""
    bins: NDArray[Any]


def _marker(number: int) -> Transition:
    """A transition that changes nothing, for which the shards bin their counts as for a fault."""
    time_ps, gpu = number * _SCOPE_PS + BINS_LEAD_PS, Selection("gpu", (range(1),), "", range(1))
    key = TransitionKey(-1, number, 0)
    return Transition(time_ps, True, "slow", 1.0, "both", gpu, key, -1, "slow", "", "fault", False)


class _Replay(Simulation):
    is_restorable = False
    """Entering it schedules the markers, which a snapshot would hold already."""
    span_ps = 0
    """Counts are binned without a gap for at least this long."""
    spans: list[FineCounts]

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            super().__enter__()
            stack.push(self)
            count = min(MOST_BINNED, self.span_ps // _SCOPE_PS + 1)
            self.group.call(EngineShard.schedule, [_marker(number) for number in range(count)])
            stack.pop_all()
        return self

    def fine_counts(self) -> list[FineCounts]:
        self.spans = super().fine_counts()
        return self.spans


def _counts(spans: list[FineCounts], excerpt: Excerpt, end_ps: int) -> BinnedCounts:
    starts_ps = np.concatenate([span.start_ps + BIN_PS * np.arange(BINS) for span in spans])
    bins, kept = np.concatenate([span.bins for span in spans]), starts_ps <= end_ps
    return BinnedCounts(starts_ps[kept] + excerpt.origin_ps, bins[kept])


def _csv(counts: BinnedCounts, at_ps: int) -> str:
    rows = (
        (exact_seconds(start_ps), Decimal(f"{(start_ps - at_ps) / 1e6:z.3f}"), *row)
        for start_ps, row in zip(counts.starts_ps.tolist(), counts.bins.tolist(), strict=True)
    )
    return csv_text([("time_s", "offset_us", *(counts.bins.dtype.names or ())), *rows])


def replay(excerpt: Excerpt, options: Options, progress: Observer) -> tuple[Result, BinnedCounts]:
    scenario, began_s = excerpt.scenario, time.monotonic()
    if options.layout.ray_address is None:
        require_room(scenario)
    simulation = _Replay(scenario, options.layout, watch_for(options.capture, scenario))
    # Faults hold the flows up, so they may outlast the window.
    simulation.span_ps = 2 * (excerpt.until_ps - excerpt.origin_ps)
    plan = Plan(scenario, options.layout, options.capture, forever=False)
    with Interrupts() as interrupts:
        with locked(options.out) if options.out else nullcontext():
            folder = RunFolder(scenario, options.out, options.overwrite)
        with locked(folder.path):
            folder.remove(TIMELINE)
            progress.accepted(scenario, options, folder.path)
            session = Session(plan, options, folder, progress, interrupts, began_s)
            result = session.start(simulation, None)
            counts = _counts(simulation.spans, excerpt, round(result.summary["simulated_s"] * 1e12))
            folder.write(TIMELINE, _csv(counts, excerpt.at_ps))
    return result, counts
