"""What `twin zoom` prints. Every time in it is that of the run that is zoomed into."""

import re
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from twin.engine.results import Event, Update
from twin.engine.simulation import kernels_cached
from twin.io.terminal import Terminal
from twin.runs.console import COMPILING, EVENT_BURST, EVENT_STYLES, LINE_EVERY_S
from twin.runs.observer import Observer, Result
from twin.runs.options import Options
from twin.scenario import Scenario, format_size, format_time
from twin.study.zoom.excerpt import Excerpt
from twin.study.zoom.replay import BIN_PS, TIMELINE, BinnedCounts
from twin.study.zoom.rerun import distinct_times
from twin.telemetry.folder.writer import CAPTURE, REPORT
from twin.telemetry.stats import RunStats
from twin.telemetry.wording import counted, distinct
from twin.units import SECOND, US

_COLUMNS = {
    "lost": "lost",
    "retransmitted": "resent",
    "evs_retired": "EVs retired",
    "evs_revived": "EVs revived",
}
_EDGES_US = (-50, 0, 10, 20, 30, 50, 100, 200, 300, 500, 1000, 2000, 5000)
"""The edges of the table's rows, which widen because recovery is over soon."""
_ROW = "{:>16}  {:>10}  {:>9}" + "  {:>11}" * len(_COLUMNS)


def _clock(time_ps: int) -> str:
    return f"{time_ps / SECOND:.6f} s"


def _without_times(failure: str) -> str:
    """Drops the replay's times from a failure. The timeline has them on the run's clock."""
    return re.sub(
        r" (at|since) [\d.,]+ \w+", "", failure.partition(" Faults in force: ")[0], count=1
    )


class ZoomProgress(Observer):
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._line_due_s: float | None = None
        self._events: list[Event] = []

    def _is_line_due(self) -> bool:
        if is_due := time.monotonic() >= (self._line_due_s or 0):
            self._line_due_s = time.monotonic() + LINE_EVERY_S
        return is_due

    def rerunning(self, now_ps: int, at_ps: int) -> None:
        """Shows how far the flow model has come. It is first told 0, before anything is loaded."""
        self._asked_ps, is_first = at_ps, self._line_due_s is None
        if not self._is_line_due():
            return
        if is_first:
            self._terminal.say(f"Running the flow model again, up to {_clock(at_ps)}.")
            if not kernels_cached():
                self._terminal.say(COMPILING)
        else:
            self._terminal.say(f"{' of '.join(distinct_times(now_ps, at_ps))} simulated")

    def found(self, excerpt: Excerpt) -> None:
        self._excerpt, say = excerpt, self._terminal.say
        if excerpt.at_ps > self._asked_ps:
            idle = f"Nothing is on the fabric at {_clock(self._asked_ps)}."
            say(f"{idle} The next traffic starts at {_clock(excerpt.at_ps)}.", "yellow")
        connections = counted(excerpt.of_connections, "connection")
        nic = excerpt.scenario.own_names.of(f"nic{excerpt.nic}")
        say(
            f"Replaying {excerpt.connections:,} of {connections}, "
            f"around {nic}, for {format_time(excerpt.until_ps - excerpt.at_ps)} "
            f"from {_clock(excerpt.at_ps)}.",
            "bold",
        )

    def accepted(self, scenario: Scenario, options: Options, folder: Path) -> None:
        self._captured = ", ".join(options.capture.targets)

    def noted(self, remark: str) -> None:
        self._terminal.say(remark, "yellow")

    def advanced(self, update: Update, stats: RunStats) -> None:
        self._events += update.events
        if self._is_line_due():
            self._terminal.say(f"{format_time(update.now_ps)} replayed")

    def _event_lines(self) -> Iterator[tuple[int, str, str | None]]:
        excerpt = self._excerpt
        for event in self._events[:EVENT_BURST]:
            time_ps, style = excerpt.origin_ps + event.time_ps, EVENT_STYLES.get(event.event, "red")
            if event.event == "fault" and event.details["fault"] < excerpt.older_faults:
                is_known = excerpt.scenario.faults[event.details["fault"]].at_ps is None
                state = "known to the QPs" if is_known else "for the QPs to find"
                yield -1, f"{'earlier':>16}  {event.message} ({state})", style
            else:
                is_failure = event.event in ("qp_failure", "stall")
                message = _without_times(event.message) if is_failure else event.message
                yield time_ps, f"{_clock(time_ps):>16}  {message}", style

    def _count_lines(self, counts: BinnedCounts) -> Iterator[tuple[int, str, str | None]]:
        """A bin is in the row that it ends in, so that no loss shows before its fault."""
        at_ps, ends_ps = self._excerpt.at_ps, counts.starts_ps + BIN_PS
        gaps = np.flatnonzero(np.diff(ends_ps) > BIN_PS)
        last_ps = int(ends_ps[gaps[0] if len(gaps) else -1])
        edges_ps = [at_ps + edge_us * US for edge_us in _EDGES_US]
        edges_ps = [each for each in edges_ps if self._excerpt.origin_ps < each < last_ps]
        rows = {}
        for from_ps, until_ps in pairwise([self._excerpt.origin_ps, *edges_ps, last_ps]):
            if len(bins := counts.bins[(from_ps < ends_ps) & (ends_ps <= until_ps)]):
                rows[from_ps] = bins
        rates = distinct(8000 * bins["delivered_bytes"].mean() / BIN_PS for bins in rows.values())
        for (from_ps, bins), gbps in zip(rows.items(), rates, strict=True):
            sums = (f"{bins[name].sum():,}" for name in _COLUMNS)
            offset = f"{(from_ps - at_ps) / US:+z,.0f} us"
            yield from_ps, _ROW.format(_clock(from_ps), offset, gbps, *sums), None

    def show_ending(self, result: Result, counts: BinnedCounts) -> None:
        say, summary = self._terminal.say, result.summary
        say()
        say(_ROW.format("from", "", "Gb/s", *_COLUMNS.values()), "dim")
        lines = [*self._event_lines(), *self._count_lines(counts)]
        for _, line, style in sorted(lines, key=lambda each: each[0]):
            say(line, style)
        if (hidden := len(self._events) - EVENT_BURST) > 0:
            say(f"Not shown: {counted(hidden, 'more event')}. See events.jsonl.", "dim")
        say()
        kinds = ("data", "retransmitted", "trimmed", "lost")
        say("Packets: " + ", ".join(f"{summary['packets'][kind]:,} {kind}" for kind in kinds))
        for warning in summary["warnings"]:
            say(f"Warning, in the replay's own time: {warning}", "yellow")
        say(f"Timeline: {result.folder / TIMELINE}")
        if capture := summary.get("capture"):
            amount = f"{counted(capture['frames'], 'frame')}, {format_size(capture['bytes'])}"
            say(f"Capture: {result.folder / CAPTURE} ({self._captured}: {amount})")
        say(f"Report: {result.folder / REPORT}")
        say(
            f"Time 0 in the capture and the report is {_clock(self._excerpt.origin_ps)} of the run."
        )
