"""What `twin explain` prints."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from twin.io.terminal import Terminal, aligned
from twin.study.explain.next_steps import commands_for_flaps, triage_commands
from twin.study.explain.verdict import Findings, TitledTable, format_costs, headline, sections
from twin.telemetry.wording import counted, distinct, format_seconds

_MOST_ROWS = 10
_LONGEST_CELL = 128


def show_findings(terminal: Terminal, folder: Path, found: Findings, page: Path) -> None:
    terminal.say(headline(found), "bold green" if found["network_innocent"] else "bold red")
    for section in sections(found):
        if isinstance(section, TitledTable):
            _table(terminal, section)
        else:
            terminal.say(section)
    if measured := found.get("measured"):
        _show_measured(terminal, folder, measured)
    for note in found["notes"] + (measured["notes"] if measured else []):
        terminal.say(f"Note: {note}", "yellow")
    terminal.say(found["calibration"]["text"], "dim")
    terminal.say(f"Page: {page}")
    if commands := triage_commands(folder, found) | commands_for_flaps(folder, found):
        terminal.say()
        terminal.say("Keep, drain or evict? Give each the time until its repair:", "bold")
        for command in commands.values():
            terminal.say(f"  {command}")


def _show_measured(terminal: Terminal, folder: Path, found: Findings) -> None:
    terminal.say()
    terminal.say("Against the measured steps", "bold")
    if fit := found["fit"]:
        terminal.say(
            f"Fitted on {counted(found['healthy']['points'], 'point')} clear of logged faults: "
            "compute "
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
        (cost,) = format_costs([found["unexplained_gpu_hours"]])
        terminal.say(f"Unexplained: {cost}. No logged fault accounts for that.", "bold red")
    elif found["points"]:
        terminal.say("Unexplained: nothing.")
    else:
        terminal.say("No measured point could be compared.")
    header = ("from", "for", "measured", "twin", "difference")
    for title, key in (("Slower than the twin", "unexplained"), ("Faster", "overstated")):
        stretches = sorted(found[key], key=lambda each: -each["gpu_hours"])
        _table(terminal, TitledTable(title, header, _stretch_rows(stretches)))


def _stretch_rows(stretches: Sequence[Findings]) -> list[tuple[object, ...]]:
    costs = format_costs([each["gpu_hours"] for each in stretches])
    return [
        (
            each["time"],
            format_seconds(each["end_s"] - each["start_s"]),
            *distinct((each["measured_s"], each["twin_s"]), format_seconds),
            cost,
        )
        for each, cost in zip(stretches, costs, strict=True)
    ]


def _table(terminal: Terminal, table: TitledTable) -> None:
    title, header, rows = table
    if not rows:
        return
    cells = [[_cell(value) for value in row] for row in rows[:_MOST_ROWS]]
    terminal.say()
    terminal.say(title, "bold")
    for number, line in enumerate(aligned([header, *cells], len(header))):
        terminal.say(f"  {line}", None if number else "dim")
    if len(rows) > _MOST_ROWS:
        terminal.say(f"  and {len(rows) - _MOST_ROWS:,} more, which --json lists", "dim")


def _cell(value: object) -> str:
    text = "-" if value is None else str(value)
    # Without its middle, a list of two cables would read as one that does not exist.
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL].rsplit(' ', 1)[0]} ..."
