"""What `twin explain` prints: its progress on standard error, and then its findings."""

import shlex
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from rich.console import Console

from twin.cli.progress import COMPILING, LINE_EVERY_S
from twin.cli.terminal import Terminal
from twin.engine.simulation import kernels_cached
from twin.study.explain.findings import Findings, format_hours
from twin.study.explain.progress import Progress
from twin.telemetry.wording import counted, format_seconds

_MOST_ROWS = 10
_LONGEST_CELL = 48


class ShownProgress(Progress):
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False)
        self._status = self._console.status("Starting")
        self._stage, self._done, self._total = "", 0, 0
        self._line_due_s = 0.0

    def __enter__(self) -> Self:
        if not kernels_cached():
            self._console.print(COMPILING)
        if self._console.is_interactive:
            self._status.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._status.stop()

    def begin(self, stage: str, total: int) -> None:
        self._stage, self._done, self._total, self._line_due_s = stage, 0, total, 0.0
        self.advance(0)

    def advance(self, count: int) -> None:
        self._done += count
        line = f"{self._stage}: {min(self._done, self._total):,} of {self._total:,}"
        if self._console.is_interactive:
            self._status.update(line)
        elif self._total and time.monotonic() >= self._line_due_s:
            self._line_due_s = time.monotonic() + LINE_EVERY_S
            self._console.print(line)


def show_findings(terminal: Terminal, folder: Path, found: Findings) -> None:
    steps, lost = found["steps"], found["lost_gpu_hours"]
    lead = f"At {found['at']['time']}: " if found["at"] else ""
    terminal.say(lead + found["verdict"], "bold green" if found["network_innocent"] else "bold red")
    failures = f", and the job failed {counted(len(found['failures']), 'time')}"
    terminal.say(
        f"{steps['slow']:,} of {counted(steps['count'], 'step')} took over 1% longer than in a "
        f"healthy run of the same seed{failures * bool(found['failures'])}."
    )
    header: Sequence[str] = (
        "#",
        "lost",
        "fault",
        "kind",
        "network",
        "first strike",
        "slow steps",
        "failures",
    )
    _table(terminal, "Repair list", header, [*map(_repair_row, enumerate(found["repairs"], 1))])
    if lost["unexplained"]:
        terminal.say(f"Not traced to a fault: {format_hours(lost['unexplained'])}.")
    if harmless := found["harmless"]:
        more = f" and {len(harmless) - 3:,} more" * (len(harmless) > 3)
        terminal.say(f"No measurable cost: {', '.join(harmless[:3])}{more}.")
    header = ("time", "event", "lost", "link", "fault")
    _table(terminal, "Failures", header, [*map(_failure_row, found["failures"])])
    header = ("step", "time", "took", "healthy", "held up in", "rank", "link", "fault")
    rows = [*map(_step_row, _worst_of_each(found["slow_steps"]))]
    _table(terminal, "The slowest step of each cause", header, rows)
    if measured := found.get("measured"):
        _show_measured(terminal, folder, measured)
    for note in found["notes"] + (measured["notes"] if measured else []):
        terminal.say(f"Note: {note}", "yellow")


def _repair_row(ranked: tuple[int, Findings]) -> tuple[object, ...]:
    place, repair = ranked
    kinds = ", ".join(repair["kinds"]) + f" x{repair['strikes']:,}" * (repair["strikes"] > 1)
    what = repair["target"], kinds, "yes" if repair["is_network"] else "no", repair["first_strike"]
    harm = f"{repair['slow_steps']:,}", repair["failures"]
    return place, format_hours(repair["lost_gpu_hours"]), *what, *harm


def _failure_row(row: Findings) -> tuple[object, ...]:
    return row["time"], row["event"], format_hours(row["lost_gpu_hours"]), row["link"], row["fault"]


def _worst_of_each(steps: Sequence[Findings]) -> Iterable[Findings]:
    worst: dict[object, Findings] = {}
    for step in sorted(steps, key=lambda step: step["healthy_s"] - step["duration_s"]):
        worst.setdefault(step["fault"], step)
    return worst.values()


def _step_row(row: Findings) -> tuple[object, ...]:
    times = row["time"], format_seconds(row["duration_s"]), format_seconds(row["healthy_s"])
    return row["step"], *times, row["collective"], row["rank"], row["link"], row["fault"]


def _show_measured(terminal: Terminal, folder: Path, found: Findings) -> None:
    terminal.say()
    terminal.say("Against the measured steps", "bold")
    if fit := found["fit"]:
        terminal.say(
            f"Fitted on {counted(found['healthy']['points'], 'healthy point')}: compute "
            f"{format_seconds(fit['compute_s'])} a step, jitter {fit['jitter']:.2%}. To run it:"
        )
        flags = (f"--set {key}={value}" for key, value in fit["settings"].items())
        terminal.say(f"  twin run {shlex.quote(str(folder))} {' '.join(flags)}")
    if found["points"]:
        terminal.say(
            f"Error: {found['mean_absolute_error']:.2%} on average, with a bias of "
            f"{found['bias']:+.2%}, over {counted(found['points'], 'point')}."
        )
    if down := found["points_while_down"]:
        terminal.say(f"Left out: {counted(down, 'point')} from when the twin's job was down.")
    if found["unexplained"]:
        cost = format_hours(found["unexplained_gpu_hours"])
        terminal.say(f"Unexplained: {cost}. No logged fault accounts for that.", "bold red")
    elif found["points"]:
        terminal.say("Unexplained: nothing.")
    else:
        terminal.say("No measured point could be compared.")
    header = ("from", "for", "measured", "twin", "difference")
    for title, key in (("Slower than the twin", "unexplained"), ("Faster", "overstated")):
        stretches = sorted(found[key], key=lambda each: -each["gpu_hours"])
        _table(terminal, title, header, [*map(_stretch_row, stretches)])
    terminal.say(f"Plot: {found['plot']}")


def _stretch_row(row: Findings) -> tuple[object, ...]:
    times_s = row["end_s"] - row["start_s"], row["measured_s"], row["twin_s"]
    return row["time"], *map(format_seconds, times_s), format_hours(row["gpu_hours"])


def _table(
    terminal: Terminal, title: str, header: Sequence[str], rows: Sequence[Sequence[object]]
) -> None:
    if not rows:
        return
    lines = [header, *([_cell(value) for value in row] for row in rows[:_MOST_ROWS])]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    terminal.say()
    terminal.say(title, "bold")
    for line in lines:
        text = "  ".join(map(str.ljust, line, widths)).rstrip()
        terminal.say(f"  {text}", "dim" if line is header else None)
    if len(rows) > _MOST_ROWS:
        terminal.say(f"  and {len(rows) - _MOST_ROWS:,} more, which --json lists", "dim")


def _cell(value: object) -> str:
    text = "-" if value is None else str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 3]}..."
