"""What `twin risk` prints."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from twin.io.terminal import Terminal, aligned
from twin.scenario import format_time
from twin.study.batch.intervals import CONFIDENCE
from twin.study.batch.pages import percent
from twin.study.risk.answer import Costly, Fatal, Repair, Risk, some
from twin.telemetry.wording import counted, format_seconds

_MOST_ROWS = 24


def _fatal(group: Fatal) -> str:
    cause = f", because of {some(group.because_of)}" if group.because_of else ""
    return f"{group.noun}: {some(group.targets)}{cause}"


def _costly(group: Costly) -> list[str]:
    first, *more = group.targets[0].split(",") if group.is_assumed else group.targets[:1]
    cells = [first + f" +{len(more)}" * bool(more), group.noun, some(group.because_of)]
    if not (group.lost_gpu_hours and group.slowdown):
        return [*cells, "", "", "kills a job" if group.failure else "not simulated", ""]
    mean, low, high = (f"{max(0.0, each or 0.0):,.1f}" for each in group.lost_gpu_hours)
    stall = format_seconds(group.stall_s or 0.0)
    return [*cells, percent(group.slowdown.mean), stall, mean, f"{low} to {high}"]


def _repairs(targets: Sequence[str], effect: Repair) -> str:
    choice = "any one of " * (len(targets) > 1 and not effect.is_blocking)
    return f"{choice}{some(targets)}: {effect.describe()}"


def _section(terminal: Terminal, title: str, lines: Sequence[str]) -> None:
    if lines:
        terminal.say()
        terminal.say(title, "bold")
        for line in lines[:_MOST_ROWS]:
            terminal.say(f"  {line}")
        if more := len(lines[_MOST_ROWS:]):
            terminal.say(f"  and {more:,} more, which --json lists")


def show_risk(answer: Risk) -> None:
    terminal, is_worse = Terminal(), answer.failure or answer.newly_fatal
    terminal.paragraph(answer.headline(), "bold red" if is_worse else "bold green")
    if advice := answer.advice():
        terminal.paragraph(advice)
    _section(terminal, "Fatal because of today's faults", [*map(_fatal, answer.newly_fatal)])
    always = [_fatal(group) for group in answer.fatal if group.when_healthy]
    _section(terminal, "Fatal on a healthy cluster too", always)
    header = [
        "Failure",
        "Stands for",
        "Worse for",
        "Slower",
        "Stall",
        "GPU-hours",
        f"{CONFIDENCE:.0%} interval",
    ]
    table = aligned([header, *map(_costly, answer.costly)], 3) if answer.costly else []
    _section(terminal, f"Costly, if repaired in {format_time(answer.repair_in_ps)}", table)
    alike = groupby(answer.repairs, lambda repair: replace(repair, target=""))
    repairs = [_repairs([each.target for each in own], effect) for effect, own in alike]
    _section(terminal, "Repairs, the best first", repairs)
    terminal.say()
    for caveat in answer.caveats:
        terminal.paragraph(caveat, "yellow")
    for group in answer.costly:
        if group.failure:
            terminal.paragraph(f"The run of one of {group.noun}: {group.failure}", "yellow")
    rows = {"Ruled out": f"{counted(answer.harmless, 'part')}, dead or of no use to the job"}
    if any(group.lost_gpu_hours for group in answer.costly):
        runs = f"{answer.steps} steps at {answer.today.scenario.fidelity} fidelity"
        rows["Simulated"] = f"{runs}, on {answer.seeds} seeds, with and without each failure"
    terminal.columns(rows | {"Accuracy": str(answer.calibration), "Folder": str(answer.folder)})
