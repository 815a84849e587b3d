"""Prints, as Markdown, how far hybrid and its controls are from packet on a range of seeds."""

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated

import typer
from typer import Argument, Option

from benchmarks.accuracy import tables
from benchmarks.accuracy.cases import FIRST_WITH_TWO_JOBS, draw, stratum_of
from benchmarks.accuracy.networks import FABRICS, TRANSPORTS
from benchmarks.accuracy.runs import RUNS, Runner
from benchmarks.accuracy.trial import Trial, run_trial
from benchmarks.accuracy.worker import Worker

_SEEDS_HELP = (
    "Such as 0-59 or 3,17,40-45. Those from 20000 on are held out from development. "
    f"From {FIRST_WITH_TWO_JOBS} on, two jobs share the fabric."
)
_RUNS_HELP = (
    "What to compare with packet: hybrid; forced, which is hybrid with a thirtieth of its budget; "
    "bare, the flow model alone; control, which is packet with links 1 ns longer."
)
_KEEP_HELP = "A folder that stores packet results for reuse. Empty it when that engine changes."
_LUCK_HELP = "Rerun under six other seeds each case in which a run has another outcome than packet."


def _seeds(text: str) -> Iterator[int]:
    for part in text.split(","):
        if not (ends := re.fullmatch(r"(\d+)(?:-(\d+))?", part)):
            raise typer.BadParameter(f"{part!r} is no seed or range", param_hint="SEEDS")
        yield from range(int(ends[1]), int(ends[2] or ends[1]) + 1)


def _chosen(option: str, text: str, known: Collection[str]) -> list[str]:
    names = [*dict.fromkeys(text.split(","))]
    if not set(names) <= set(known):
        raise typer.BadParameter(f"choose among {', '.join(known)}", param_hint=option)
    return names


def _show(seed: int) -> None:
    path = draw(seed).write(Path(tempfile.mkdtemp(prefix=f"seed-{seed}-")))
    print(f"---\n# Saved, with any files that it names, as {path}\n{path.read_text()}", end="")


def _trials(
    runners: Sequence[Runner], names: Sequence[str], tests_luck: bool, seeds: Sequence[int]
) -> Iterator[Trial]:
    idle = SimpleQueue[Runner]()

    def run(seed: int) -> Trial:
        runner = idle.get()
        try:
            return run_trial(runner, names, tests_luck, seed)
        finally:
            idle.put(runner)

    with ExitStack() as stack:
        for runner in runners:
            stack.enter_context(closing(runner.worker))
            idle.put(runner)
        yield from stack.enter_context(ThreadPoolExecutor(len(runners))).map(run, seeds)


def main(
    seeds: Annotated[str, Argument(help=_SEEDS_HELP)] = "0-41",
    runs: Annotated[str, Option(help=_RUNS_HELP)] = "hybrid,bare,control",
    transport: Annotated[str, Option(help="Only the seeds with these.")] = ",".join(TRANSPORTS),
    fabric: Annotated[str, Option(help="Only the seeds with these.")] = ",".join(FABRICS),
    keep: Annotated[Path | None, Option(file_okay=False, help=_KEEP_HELP)] = None,
    jobs: Annotated[int, Option(min=1, help="The number of processes.")] = 1,
    limit: Annotated[int, Option(min=1, help="CPU seconds after which a run has hung.")] = 120,
    luck: Annotated[bool, Option(help=_LUCK_HELP)] = False,
    misses: Annotated[bool, Option(help="List only the seeds with a miss.")] = False,
    steps: Annotated[bool, Option(help="Print every step's time in place of totals.")] = False,
    show: Annotated[bool, Option(help="Print the scenarios, and run nothing.")] = False,
) -> None:
    """Run each seed's scenario with packet and in other ways. Lists are written with commas."""
    names = _chosen("--runs", runs, RUNS)
    wanted = {*_chosen("--transport", transport, TRANSPORTS), *_chosen("--fabric", fabric, FABRICS)}
    chosen = [seed for seed in _seeds(seeds) if {*stratum_of(seed)[:2]} <= wanted]
    if not chosen:
        raise typer.BadParameter("there is no seed with such a network", param_hint="SEEDS")
    if show:
        for seed in chosen:
            _show(seed)
        return
    runners, trials = [Runner(Worker(), keep, limit) for _ in range(jobs)], []
    tables.print_trials_head(names)
    for trial in _trials(runners, names, luck, chosen):
        trials.append(trial)
        if trial.has_miss or not misses:
            tables.print_trial(trial)
    if not steps:
        return tables.print_totals(trials, luck)
    for trial in trials:
        tables.print_steps(trial)


if __name__ == "__main__":
    typer.run(main)
