"""Runs many scenarios side by side, and none that its folder already holds."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from actors import ActorError, Patience
from actors.tasks import Pool, PoolTask, open_pool
from twin.engine.estimate import estimate
from twin.engine.layout import Layout
from twin.engine.simulation import kernels_cached
from twin.errors import OptionError, PluginError
from twin.jit import Entry
from twin.runs.console import COMPILING
from twin.runs.interrupts import Interrupts
from twin.runs.memory import available_bytes, require_room
from twin.runs.options import Options
from twin.scenario import Scenario
from twin.study.batch.folder import StudyFolder, claimed, key_of
from twin.study.batch.progress import StudyProgress
from twin.study.batch.runs import (
    CrashedRun,
    FinishedRun,
    Run,
    RunPair,
    declare_kernels,
    measure,
    warm,
)

MOST_RUNS = 10_000
T = TypeVar("T")


@dataclass(frozen=True)
class Hosting:
    """Where a study runs and is kept. None of this changes its results."""

    out: Path | None = None
    local: bool = False
    ray_address: str | None = None
    progress: StudyProgress = field(default_factory=StudyProgress)
    ray_wait_s: float | None = None

    def __post_init__(self) -> None:
        Options(layout=Layout(self.local, ray_address=self.ray_address))

    def require_room(self, scenario: Scenario) -> None:
        if self.ray_address is None:
            require_room(scenario)


def seeded(scenario: Scenario, seeds: int, least: int = 1) -> list[Scenario]:
    """Copies of the scenario, with its own seed and those that follow it."""
    if not least <= seeds <= MOST_RUNS:
        raise OptionError(f"--seeds must be from {least} to {MOST_RUNS:,}, not {seeds}")
    numbers = ((scenario.seed + offset) % 2**63 for offset in range(seeds))
    return [scenario.model_copy(update={"seed": seed}) for seed in numbers]


class Runner:
    """Ray starts with the first run that is needed, and serves until the study ends."""

    def __init__(self, folder: StudyFolder, hosting: Hosting, width: int, stack: ExitStack) -> None:
        self._width = width
        self.folder, self.note = folder, hosting.progress.note
        self._hosting, self._stack = hosting, stack
        self.interrupts = stack.enter_context(Interrupts())
        self._pool: Pool | None = None
        self._outcomes: dict[str, FinishedRun | CrashedRun] = {}
        self._warmed: set[Entry[Any, Any]] = set()
        stack.enter_context(self.interrupts.allowed())

    @property
    def count(self) -> int:
        """The different runs that the study has asked for so far."""
        return len(self._outcomes)

    def run(self, runs: Sequence[Run]) -> list[FinishedRun | CrashedRun]:
        """The outcomes in the order given. Equal runs are made once in a study."""
        keys = [key_of(run) for run in runs]
        asked = {key: run for key, run in zip(keys, runs, strict=True) if key not in self._outcomes}
        kept = {key: found for key in asked if (found := self.folder.find(key))}
        self._outcomes |= kept
        self._hosting.progress.queued(len(asked) - len(kept), len(kept))
        if new := {key: run for key, run in asked.items() if key not in kept}:
            self._outcomes.update(self._perform(new))
        return [self._outcomes[key] for key in keys]

    def run_pairs(self, pairs: Iterable[tuple[Run, Run]]) -> list[RunPair | CrashedRun]:
        """Runs scenarios without and with their faults. A pair counts only if both runs finish."""
        outcomes = self.run([run for pair in pairs for run in pair])
        return list(map(_paired, outcomes[::2], outcomes[1::2]))

    def _perform(self, runs: dict[str, Run]) -> Iterator[tuple[str, FinishedRun | CrashedRun]]:
        pool = self._ready_pool([run.scenario for run in runs.values()])
        tasks = (self._task(key, run) for key, run in runs.items())
        with closing(pool.perform(tasks)) as ended:
            for key, result in ended:
                run = runs[key]
                outcome: FinishedRun | CrashedRun
                if isinstance(result, PluginError):
                    raise result
                if not isinstance(result, ActorError):
                    outcome = self.folder.keep(key, run, *result)
                elif self.interrupts.requested:
                    raise KeyboardInterrupt
                else:
                    outcome = CrashedRun(run.label, str(result))
                self._hosting.progress.ended(run, outcome)
                yield key, outcome

    def _task(self, key: str, run: Run) -> PoolTask:
        if self._hosting.local:
            return PoolTask(key, partial(measure, run))
        cost = estimate(run.scenario)
        return PoolTask(key, partial(measure, run), cost.memory_bytes, cost.wall_s)

    def _ready_pool(self, scenarios: Sequence[Scenario]) -> Pool:
        hosting = self._hosting
        if self._pool is None:
            room_bytes = available_bytes(with_own=False)
            self._pool = self._stack.enter_context(
                open_pool(
                    self._width,
                    room_bytes,
                    local=hosting.local,
                    ray_address=hosting.ray_address,
                    patience=Patience(hosting.ray_wait_s, self.note),
                )
            )
        hybrid = any(each.fidelity == "hybrid" for each in scenarios)
        transports = {each.transport for each in scenarios}
        declare_kernels(hybrid, transports)
        if not self._warmed.issuperset(Entry.declared):
            is_cached = kernels_cached()
            if not is_cached:
                self.note(COMPILING)
            if not is_cached or hosting.ray_address is not None:
                self._pool.prepare(partial(warm, hybrid, transports))
            self._warmed.update(Entry.declared)
        return self._pool


def _paired(
    healthy: FinishedRun | CrashedRun, faulted: FinishedRun | CrashedRun
) -> RunPair | CrashedRun:
    if isinstance(faulted, CrashedRun):
        return faulted
    return healthy if isinstance(healthy, CrashedRun) else RunPair(healthy, faulted)


def all_finished(outcomes: Iterable[T | CrashedRun]) -> Iterator[T]:
    """Raises at a run that crashed, for a study that can say nothing without it."""
    for outcome in outcomes:
        if isinstance(outcome, CrashedRun):
            raise ActorError(str(outcome))
        yield outcome


@contextmanager
def studying(
    hosting: Hosting,
    kind: str,
    name: str,
    parts: Sequence[str],
    width: int,
    question: Sequence[object] = (),
) -> Iterator[Runner]:
    """No more than `width` runs go at once. The rest says which folder is `claimed`."""
    with ExitStack() as stack:
        folder = stack.enter_context(claimed(hosting.out, kind, name, parts, question))
        hosting.progress.folder = folder.path
        runner = Runner(folder, hosting, width, stack)
        try:
            yield runner
        except Exception as error:
            if runner.interrupts.requested:  # Compiled code turns Ctrl-C into other errors.
                raise KeyboardInterrupt from error
            raise
