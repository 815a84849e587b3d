"""What the commands that make many runs print: their progress and their table."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from twin.io.terminal import Terminal, aligned
from twin.study.batch.pages import Findings
from twin.study.batch.progress import StudyProgress
from twin.study.batch.runner import Hosting


@contextmanager
def hosted(out: Path | None, local: bool, ray: str | None) -> Iterator[Hosting]:
    """Progress goes to standard error, so that standard output is the result alone."""
    progress, over = StudyProgress(partial(print, file=sys.stderr, flush=True)), threading.Event()
    threading.Thread(target=progress.heartbeat, args=(over,), daemon=True).start()
    try:
        yield Hosting(out, local, ray, progress)
    except (KeyboardInterrupt, SystemExit):
        if progress.folder:
            progress.note(
                f"Interrupted. The finished runs are in {progress.folder}, "
                "and the same command goes on from there."
            )
        raise
    finally:
        over.set()


def show_findings(findings: Findings, folder: Path) -> None:
    terminal, table = Terminal(), findings.table
    terminal.say(findings.title, "bold")
    terminal.paragraph(findings.lead)
    for caution in findings.cautions:
        terminal.paragraph(caution, "yellow")
    terminal.say()
    if table.rows:
        for number, line in enumerate(aligned([table.header, *table.rows], table.words)):
            terminal.say(line, None if number else "bold")
        terminal.say()
    for note in findings.notes:
        terminal.paragraph(note)
    for problem in findings.problems:
        terminal.paragraph(problem, "red")
    terminal.say(f"Report: {folder / 'report.html'}")
