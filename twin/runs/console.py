"""What `twin run` prints: its progress, live on a terminal, and then its results."""

import shlex
import time
from pathlib import Path
from typing import Self

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from twin.engine.estimate import estimate
from twin.engine.results import Event, Update
from twin.engine.simulation import kernels_cached
from twin.io.terminal import Terminal
from twin.runs.observer import Observer, Result
from twin.runs.options import Options
from twin.scenario import Scenario, format_size, format_time
from twin.telemetry.folder.summary import Summary
from twin.telemetry.folder.writer import CAPTURE, PAYLOAD, PLAN, REPORT
from twin.telemetry.prometheus.server import MetricsServer
from twin.telemetry.stats import RunStats
from twin.telemetry.wording import (
    STATUS,
    counted,
    describe_cost,
    describe_expectation,
    describe_fabric,
    describe_other_job,
    describe_sampling,
    describe_steps,
    describe_throughput,
    describe_wiring,
    format_seconds,
)

COMPILING = "Compiling the kernels. This takes about a minute, the first time only."
LINE_EVERY_S = 5.0
_LONG_RUN_S = 3600
EVENT_BURST = 40
"""So many events are shown however fast they come. Beyond that, one per EVENT_EVERY_S."""
EVENT_EVERY_S = 2.0
EVENT_STYLES = {
    "fault": "yellow",
    "carrier_lost": "yellow",
    "repair": "green",
    "mapper_found": "magenta",
    "mapper_cleared": "green",
    "restart": "green",
}


class Progress(Observer):
    def __init__(self, terminal: Terminal, comment: str) -> None:
        self._terminal = terminal
        self._comment = comment
        self._live = Live(console=terminal, auto_refresh=False, transient=True)
        self._line_due_s = 0.0
        self._allowance = float(EVENT_BURST)
        self._allowance_s = time.monotonic()
        self._events_hidden = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def accepted(self, scenario: Scenario, options: Options, folder: Path) -> None:
        self._scenario, self._options, self._folder = scenario, options, folder

    def noted(self, remark: str) -> None:
        self._terminal.say(remark, "yellow")

    def starting(self, hosting: str, metrics: MetricsServer | None) -> None:
        scenario, terminal = self._scenario, self._terminal
        what = f"{describe_fabric(scenario)}, {scenario.fidelity} fidelity"
        terminal.say(f"{scenario.name}: {what}, run by {hosting}", "bold")
        if self._comment:
            terminal.paragraph(self._comment, "dim")
        for note in describe_wiring(scenario):
            terminal.say(note, "yellow")
        if plugin := scenario.transport.plugin:
            terminal.say(f"Path policy: {plugin}, from {plugin.file}")
        terminal.say(f"Folder: {self._folder}")
        if metrics and self._options.metrics:
            asked = self._options.metrics.port
            note = "" if asked in (0, metrics.port) else f" (port {asked} is busy)"
            terminal.say(f"Metrics: {metrics.url}{note}")
        if (capture := self._options.capture).targets:
            limit = format_size(capture.limit_bytes)
            terminal.say(f"Capturing {', '.join(capture.targets)} into {CAPTURE}, up to {limit}")
        if around_ps := scenario.around_faults_ps:
            terminal.say(f"Sampling the quiet stretches, over {format_time(around_ps)} from faults")
        if not self._options.forever and (warning := slow_run_warning(scenario)):
            terminal.paragraph(warning, "yellow")
        if not kernels_cached():
            terminal.say(COMPILING)
        terminal.say()
        self._show_live(Text("Starting", "dim"))

    def advanced(self, update: Update, stats: RunStats) -> None:
        self._show_events(update.events)
        self._show_state("", stats)

    def baseline_advanced(self, update: Update, stats: RunStats) -> None:
        self._show_state("again without faults: ", stats)

    def finished(self, result: Result) -> None:
        self._live.stop()
        if self._events_hidden:
            hidden = counted(self._events_hidden, "more event")
            self._terminal.say(f"Not shown: {hidden}. See events.jsonl.", "dim")
        _show_ending(self._terminal, result)
        plugin = self._scenario.transport.plugin
        if plugin and (result.summary["failure"] or "").startswith(f"{plugin.file}:"):
            self._terminal.say(f"The error is in {plugin.file}. Correct it, and start a new run.")
        elif (result.folder / PLAN).exists():
            command = ["twin", "run", "--resume", str(result.folder)]
            if plugin:
                command += "--plugin", plugin.file
            self._terminal.say(f"To go on: {shlex.join(command)}")

    def _show_events(self, events: list[Event]) -> None:
        now_s = time.monotonic()
        earned = (now_s - self._allowance_s) / EVENT_EVERY_S
        self._allowance, self._allowance_s = min(self._allowance + earned, EVENT_BURST), now_s
        shown = events[: int(self._allowance)]
        self._allowance -= len(shown)
        self._events_hidden += len(events) - len(shown)
        for event in shown:
            line = f"{format_time(event.time_ps):>10}  {event.message}"
            self._terminal.say(line, EVENT_STYLES.get(event.event, "red"))

    def _show_state(self, lead: str, stats: RunStats) -> None:
        workload = self._scenario.workload
        goodput = stats.goodput
        count = goodput.kept_steps if workload.restart_takes_ps else stats.steps.count
        steps = f"step {count:,}"
        simulated = format_time(stats.now_ps)
        if self._options.forever:
            done = None
        elif workload.steps is not None:
            done = count / workload.steps
            steps += f"/{workload.steps:,}"
        else:
            assert workload.duration_ps is not None
            done = stats.now_ps / workload.duration_ps
            simulated += f" of {format_time(workload.duration_ps)}"
        parts = [lead + steps, f"{simulated} simulated"]
        if tail := stats.steps.tail:
            parts.append("p50 {}  p99 {}  max {}".format(*map(format_time, tail)))
        if active := sum(stats.active_faults.values()):
            parts.append(counted(active, "active fault"))
        if goodput.lost_ps and workload.restart_takes_ps:
            parts.append(f"goodput {goodput.share:.1%}" + ", restarting" * goodput.is_down)
        line = " | ".join(parts)

        if self._terminal.is_interactive:
            text = Text(line, no_wrap=False, overflow="fold")
            bars = [] if done is None else [ProgressBar(total=1, completed=done, width=60)]
            self._show_live(Group(text, *bars))
        elif time.monotonic() >= self._line_due_s:
            self._line_due_s = time.monotonic() + LINE_EVERY_S
            self._terminal.say(line)

    def _show_live(self, content: Text | Group) -> None:
        if self._terminal.is_interactive:
            self._live.start()
            self._live.update(content, refresh=True)


def _show_ending(terminal: Terminal, result: Result) -> None:
    summary = result.summary
    status, steps, packets = summary["status"], summary["steps"], summary["packets"]
    simulated = format_seconds(summary["simulated_s"])
    terminal.say()
    terminal.say(
        f"{STATUS[status]} after {simulated} of simulated time "
        f"({sum(summary['wall_s'].values()):.1f} s on the clock, {summary['fidelity']} fidelity).",
        "bold green" if status == "completed" else "bold red",
    )
    if status == "job_failed":  # The twin's own failure goes to standard error.
        terminal.say(summary["failure"], "red")
    if steps["count"]:
        terminal.say(f"Step time: {describe_steps(steps)}", "bold")
    else:
        terminal.say("No step finished.")
    if speed := describe_throughput(summary):
        terminal.say(f"Throughput: {speed}", "bold")
    if sampling := describe_sampling(summary):
        terminal.say(sampling, "yellow")
    if cost := describe_cost(summary):
        terminal.say(f"Goodput: {cost}", "bold")
    for name, job in summary["other_jobs"].items():
        terminal.say(f"Job {name}: {describe_other_job(job)}")
    if packets["data"]:
        counts = (f"{packets[k]:,} {k}" for k in ("data", "retransmitted", "trimmed", "lost"))
        if summary["fidelity"] == "hybrid":
            terminal.say(f"Packets (estimated): {', '.join(counts)}")
        else:
            terminal.say(f"Packets: {', '.join(counts)}")
            terminal.say(f"Reordering: {_reordering(summary)}")
    if checked_bytes := summary["bytes"]["checked"]:
        terminal.say(f"Payload: all {format_size(checked_bytes)} of results matched NumPy's")
    if status in ("completed", "job_failed"):
        for limit in summary["expect"]:
            style = "green" if limit["met"] else "red"
            terminal.say(f"Expected {describe_expectation(limit)}", style)
    for warning in summary["warnings"]:
        terminal.say(f"Warning: {warning}", "yellow")
    if calibration := summary.get("calibration"):  # A folder of 0.1.0 has none.
        terminal.say(calibration["text"], "dim")
    terminal.say(f"Results: {result.folder}")
    if capture := summary.get("capture"):
        amount = f"{counted(capture['frames'], 'frame')}, {format_size(capture['bytes'])}"
        terminal.say(f"Capture: {result.folder / CAPTURE} ({amount})")
    for label, name in (("Buffers", PAYLOAD), ("Report", REPORT)):
        if (path := result.folder / name).exists():
            terminal.say(f"{label}: {path}")


def _reordering(summary: Summary) -> str:
    reordering = summary["reordering"]
    if not (late := reordering.get("packets")):
        return "none"
    return (
        f"{counted(late, 'packet')} ({100 * late / summary['packets']['data']:.3g}%) overtaken, "
        f"by {reordering['total_psns'] / late:.1f} PSNs on average "
        f"and {reordering['max_psns']:,} at most"
    )


def slow_run_warning(scenario: Scenario) -> str | None:
    """A warning if a packet run would take over an hour. The twin never changes fidelity itself."""
    if scenario.fidelity != "packet" or (wall_s := estimate(scenario).wall_s) <= _LONG_RUN_S:
        return None
    hybrid_s = estimate(scenario.model_copy(update={"fidelity": "hybrid"})).wall_s
    if hybrid_s >= wall_s:  # as with very many faults
        return f"This takes about {wall_time(wall_s)}, and `fidelity: hybrid` would be no quicker."
    needs_packets = scenario.payload or scenario.clustermapper
    return (
        f"Packet by packet this takes about {wall_time(wall_s)}. With `fidelity: hybrid` "
        f"(--set fidelity=hybrid) it would take about {wall_time(hybrid_s)}"
        f"{', but without payload and clustermapper' if needs_packets else ''}."
    )


def wall_time(wall_s: float) -> str:
    for unit, unit_s in (("year", 365 * 86400), ("day", 86400), ("hour", 3600), ("minute", 60)):
        if wall_s >= 2 * unit_s:
            return counted(round(wall_s / unit_s), unit)
    return counted(max(round(wall_s), 1), "second")
