"""What `twin calibrate` prints."""

from collections.abc import Sequence

from twin.io.terminal import Terminal, aligned
from twin.study.calibrate.answer import ERROR_HEADER, KEY_HEADER, Calibrated


def _table(terminal: Terminal, rows: Sequence[Sequence[str]], left: int) -> None:
    if len(rows) > 1:
        terminal.say()
        for number, line in enumerate(aligned(rows, left)):
            terminal.say(f"  {line}", None if number else "dim")


def show_calibration(terminal: Terminal, found: Calibrated) -> None:
    terminal.paragraph(str(found.status), "bold red" if found.findings else "bold green")
    for finding in found.findings:
        terminal.say()
        terminal.paragraph(finding.text, "red")
    _table(terminal, [KEY_HEADER, *found.key_rows()], len(KEY_HEADER))
    _table(terminal, [ERROR_HEADER, *found.error_rows()], 2)
    terminal.say()
    if not found.fitted:
        terminal.say("No key was changed.")
    for note in found.notes:
        terminal.paragraph(f"Note: {note}", "yellow")
    terminal.say(f"Scenario: {found.scenario}")
    terminal.say(f"Page: {found.page}")
