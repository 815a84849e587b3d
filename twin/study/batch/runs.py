"""One run of a study, and what is kept of it."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engine.layout import Layout
from twin.engine.packet import parts
from twin.engine.packet.shard import load_kernels
from twin.engine.results import Update
from twin.engine.simulation import Simulation
from twin.scenario import Scenario, ScenarioError, TransportSettings
from twin.telemetry.folder.summary import RunEnding, Summary, summarize
from twin.telemetry.stats import RunStats
from twin.telemetry.steptimes import StepTimes

STEPS = "steps.npy"
STEP = np.dtype([(name, np.int64) for name in ("job", "number", "start_ps", "end_ps")])
"""Job 0 is the workload, and the other jobs follow in the scenario's order."""
Steps = NDArray[np.void]


@dataclass(frozen=True)
class Run:
    scenario: Scenario
    label: str
    """The label is only shown, and has no bearing on the result."""
    steer: Callable[[Simulation, Scenario], Iterator[Update]] | None = None
    """Stands in for `Simulation.updates`. Its repr is part of the run's identity."""

    def __post_init__(self) -> None:
        if self.scenario.around_faults_ps:
            raise ScenarioError(
                "around_faults: a study needs every step of its runs; leave the key out, or add "
                "--set around_faults=null"
            )


@dataclass(frozen=True)
class FinishedRun:
    summary: Summary
    """As summary.json, without `expect`, and with `kept_steps`; with `down_since_ps`, if the run
    ended while the job was down; of the last fault, `last_repair_ps` and `last_loss_ps`; and, if
    the run was steered, `fault_times_ps`: each fault's first start and last repair, or None."""
    folder: Path

    @property
    def survived(self) -> bool:
        return bool(self.summary["status"] == "completed")

    def steps(self, job: int = 0) -> Steps:
        rows: Steps = np.load(self.folder / STEPS)
        return np.compress(rows["job"] == job, rows)

    def step_times(self) -> StepTimes:
        times = StepTimes()
        times.extend(durations_ps(self.steps()).tolist())
        return times


@dataclass(frozen=True)
class CrashedRun:
    """The twin itself failed on a run. That is not kept, so a resumed study tries again."""

    label: str
    reason: str

    def __str__(self) -> str:
        return f"{self.label}: {self.reason}"


class RunPair(NamedTuple):
    healthy: FinishedRun
    faulted: FinishedRun


def durations_ps(steps: Steps) -> NDArray[np.int64]:
    durations: NDArray[Any] = steps["end_ps"] - steps["start_ps"]
    return durations


def gaps_ps(steps: Steps) -> NDArray[np.int64]:
    """The times from one step's end to the next, in which a restart counts."""
    gaps: NDArray[Any] = np.diff(steps["end_ps"], prepend=0)
    return gaps


def declare_kernels(hybrid: bool, transports: Iterable[TransportSettings]) -> None:
    for settings in transports:
        parts.declare_kernels(settings)
    if hybrid:
        importlib.import_module("twin.engine.closeups.shard")


def warm(hybrid: bool, transports: Iterable[TransportSettings]) -> None:
    declare_kernels(hybrid, transports)
    load_kernels()


def measure(run: Run) -> tuple[Summary, Steps]:
    scenario, stats, last_loss_ps = run.scenario, RunStats(), 0
    last, down_since_ps = len(scenario.faults) - 1, None
    jobs = {name: number for number, name in enumerate(scenario.other_jobs, 1)}
    rows: list[tuple[int, int, int, int]] = []
    times_ps: list[list[int | None]] = [[None, None] for _ in scenario.faults]
    with Simulation(scenario, Layout(local=True)) as simulation:
        for update in run.steer(simulation, scenario) if run.steer else simulation.updates():
            stats.add(update)
            rows += [(0, step.number, step.start_ps, step.end_ps) for step in update.steps]
            rows += [(jobs[s.job], s.number, s.start_ps, s.end_ps) for s in update.other_steps]
            for event in update.events:
                if event.event == "repair":
                    times_ps[event.details["fault"]][1] = event.time_ps
                elif event.event == "fault" and times_ps[event.details["fault"]][0] is None:
                    times_ps[event.details["fault"]][0] = event.time_ps
                elif event.kills_job and down_since_ps is None:
                    down_since_ps = event.time_ps
                elif event.event == "restart":
                    down_since_ps = None
            losses_ps = (
                losses.last_lost_ps
                for losses in update.fault_losses
                if losses.occurrence[0] == last
            )
            last_loss_ps = max([last_loss_ps, *losses_ps])
    outcome = simulation.outcome
    ending = RunEnding(outcome.status, outcome.failure, outcome.qp_failures, outcome.warnings)
    summary = summarize(scenario, stats, ending)
    del summary["expect"]
    summary |= {"kept_steps": stats.goodput.kept_steps, "down_since_ps": down_since_ps}
    last_repair_ps = times_ps[-1][1] if times_ps else None
    summary |= {"last_repair_ps": last_repair_ps, "last_loss_ps": last_loss_ps}
    summary |= {"fault_times_ps": times_ps} if run.steer else {}
    return summary, np.array(rows, STEP)
