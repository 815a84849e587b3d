"""What the commands that make many runs print: their progress and their table."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from twin.io.terminal import Terminal, aligned, to_stderr
from twin.runs.options import ray_wait_s
from twin.study.batch.pages import Findings
from twin.study.batch.progress import StudyProgress
from twin.study.batch.runner import Hosting


@contextmanager
def hosted(
    out: Path | None,
    local: bool,
    ray: str | None,
    ray_wait: str | None,
    show: Callable[[str], None] = to_stderr,
) -> Iterator[Hosting]:
    progress, over = StudyProgress(show), threading.Event()
    threading.Thread(target=progress.heartbeat, args=(over,), daemon=True).start()
    try:
        yield Hosting(out, local, ray, progress, ray_wait_s(ray_wait, ray))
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
