"""Reads a run folder, and works out its explanation."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twin.engine.driver.replay import Replayer
from twin.engine.layout import Layout
from twin.engine.simulation import Simulation
from twin.errors import OptionError
from twin.faults.timeline import Occurrence
from twin.jit import NEVER
from twin.runs.memory import require_room
from twin.runs.versions import is_of_this_version, run_again
from twin.scenario.calibration_status import status_of
from twin.scenario.policies import require_recorded
from twin.study.brief.timeline import Curve
from twin.study.explain.attribution import Attribution, ReplayBudget
from twin.study.explain.cases import SLOW, Losses
from twin.study.explain.findings import Explanation
from twin.study.explain.measured import MeasuredSteps
from twin.study.explain.overlay import overlay
from twin.study.explain.steps import HealthySteps, Steps
from twin.study.explain.still_down import still_down
from twin.study.explain.suspects import SuspectIndex, occurrences_of
from twin.study.explain.times import format_run_time, read_span
from twin.study.explain.verdict import Findings
from twin.study.progress import StageProgress
from twin.telemetry.folder.reader import RecordedRun, read_run
from twin.telemetry.wording import counted
from twin.units import seconds

FEWEST_REPLAYS = 200
"""The least default. A longer run gets a replay for every two steps, which cost about as much as it
did."""
_FINISHING_FACTOR = 5
"""A case with very many causes may be finished with up to this many times the default."""


@dataclass(frozen=True)
class ExplainRequest:
    at: str | None = None
    measured: MeasuredSteps | None = None
    replays: int | None = None
    needs_zone: bool = False
    """Whether its clock times are to be shown in another zone."""


class Explained(NamedTuple):
    findings: Findings
    folder: Path
    run: RecordedRun
    occurrences: list[Occurrence]
    suspects: SuspectIndex
    overlaid: tuple[Curve, Curve] | None
    """The fitted twin's step times, and the measured ones."""


def explain(folder: Path, request: ExplainRequest, progress: StageProgress) -> Explained:
    run = read_run(folder)
    if request.needs_zone and not (run.scenario.start and run.scenario.start.tzinfo):
        raise OptionError("--tz is for the file of --measured, or for a `start` that has a zone")
    require_recorded(run.scenario.transport.plugin, folder)
    require_room(run.scenario)
    if is_rerun := not is_of_this_version(run):
        progress.begin("Another version wrote this run. Running it again", len(run.steps))
        run = run_again(run, progress.advance)
    scenario, steps = run.scenario, Steps(run.steps)
    occurrences, suspect_index = occurrences_of(run)
    span = (0, NEVER)
    if request.at is not None:
        span = read_span(request.at, scenario.start, run.end_ps)
    theirs = request.measured.placed(run, steps) if request.measured else None
    weights = steps.weights_within(*span)
    with Simulation(scenario.without_faults(), Layout(local=True)) as simulation:
        replayer = Replayer(scenario, simulation.shards, progress.advance)
        wanted = ((weights > 0) | (theirs is not None)) & bool(occurrences)
        progress.begin("Running the same steps without faults", int(wanted.sum()))
        losses = Losses(
            run, steps, HealthySteps(steps, wanted, replayer), occurrences, suspect_index, weights
        )
        _check_repeats(folder, losses)
        cases = [*losses.slowdowns(), *losses.failures(*span)]
        attribution = Attribution(losses, replayer, _budget(request.replays, len(steps)))
        progress.begin("Replaying slow steps and failures", len(cases))
        replayer.tick = lambda _: progress.advance(0)
        attribution.attribute(cases, progress.advance)
    rows = np.flatnonzero(weights)
    first_ps = min([span[0], *steps.starts_ps[rows[:1]]])
    last_ps = max([span[1], *steps.ends_ps[rows[-1:]]])
    met = (each for each in occurrences if each.start_ps < last_ps and each.end_ps > first_ps)
    found = {"format": 1, "name": scenario.name, "at": _span_facts(run, request.at, span)}
    findings = found | Explanation(scenario, losses, cases).findings(suspect_index.of(met))
    findings["still_down"] = still_down(run, occurrences)
    notes = _notes(run, attribution, is_rerun)
    if ((steps.ends_ps[rows] <= span[0]) | (steps.starts_ps[rows] >= span[1])).any():
        notes.append(
            "Steps were skipped at that time. The samples that stand for them are earlier."
        )
    findings |= {"replays": attribution.replays, "rerun": is_rerun, "notes": notes}
    findings["calibration"] = status_of(scenario).facts()
    overlaid = None
    if theirs:
        findings["measured"], overlaid = overlay(folder, run, losses, theirs, span, progress)
    return Explained(findings, folder, run, occurrences, suspect_index, overlaid)


def _check_repeats(folder: Path, losses: Losses) -> None:
    """Refuses a run that differs from its healthy self before the first occurrence."""
    steps, occurrences = losses.steps, losses.occurrences
    is_before = occurrences and len(steps) > 1 and steps.ends_ps[1] < occurrences[0].start_ps
    if is_before and abs(losses.healthy.excess_ps[0]) > SLOW * steps.durations_ps[0]:
        raise OptionError(
            f"the run in {folder} cannot be repeated: its first step differs from that in "
            "steps.csv, so that file or scenario.yaml was edited; run it again"
        )


def _budget(asked: int | None, steps: int) -> ReplayBudget:
    default = max(FEWEST_REPLAYS, steps // 2)
    return (
        ReplayBudget(default, _FINISHING_FACTOR * default)
        if asked is None
        else ReplayBudget(asked, asked)
    )


def _span_facts(run: RecordedRun, text: str | None, span: tuple[int, int]) -> Findings | None:
    if text is None:
        return None
    time = format_run_time(span[0], run.scenario.start)
    return {"time": time, "start_s": seconds(span[0]), "end_s": seconds(span[1])}


def _notes(run: RecordedRun, attribution: Attribution, is_rerun: bool) -> list[str]:
    notes = []
    if is_rerun:
        notes.append(
            "Another version of the twin wrote this folder, so its scenario was run again with "
            "this one. These figures are the new run's, and may differ from the folder's own."
        )
    if run.scenario.around_faults_ps:
        notes.append("The run sampled its quiet stretches, so counts and costs are estimates.")
    if run.scenario.faults and not run.summary["bytes"]["posted"]:
        notes.append("No byte crossed the fabric, so no fault of the network could matter.")
    if attribution.unreplayed:
        cases = counted(len(attribution.unreplayed), "cheapest case")
        notes.append(
            f"The replays ran out, so the {cases} went by the overlap in time alone. "
            "--replays allows more."
        )
    return notes
