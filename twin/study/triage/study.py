"""Prices keeping, draining and evicting a part, on the cluster as it is today."""

import os
import shlex
from collections.abc import Iterator

from twin.errors import OptionError
from twin.runs.options import blaming
from twin.scenario import Expect, Scenario
from twin.scenario.calibration_status import status_of
from twin.scenario.notation import Reading, time
from twin.study.batch.estimator import S_PER_HOUR
from twin.study.batch.folder import fingerprint
from twin.study.batch.runner import Hosting, seeded, studying
from twin.study.batch.trials import Trial, note_if_long
from twin.study.goodput.rates import load_rates
from twin.study.triage.answer import Option, Triage
from twin.study.triage.choices import Choices, Impossible
from twin.study.triage.condition import Condition, condition_of
from twin.study.triage.part import Part
from twin.study.triage.prices import ACTIONS, Action, Prices, Running, Way, periods_s, scaled
from twin.study.triage.restarts import checkpoints_of
from twin.study.triage.states import Meter
from twin.study.whatif.today import Today, some, today
from twin.telemetry.goodput import job_gpus
from twin.units import seconds

DEFAULT_REPAIR = "24h"
_MOST_TOGETHER = 16


def triage(
    scenario: Scenario,
    target: str,
    repair_in: str = DEFAULT_REPAIR,
    last_checkpoint: str | None = None,
    rates: str | os.PathLike[str] | None = None,
    seeds: int = 5,
    hosting: Hosting | None = None,
) -> Triage:
    """The arguments are the flags of `twin triage`."""
    hosting = hosting or Hosting()
    with blaming("--repair-in"):
        repair_ps = int(time(1).read(repair_in, Reading()))
    since_ps, failure_rates = _since_ps(last_checkpoint, scenario), load_rates(rates)
    seeded(scenario, seeds, least=2)
    part = Part(target.strip(), scenario)
    widened = []
    if part.hosts and not part.faults:
        widened.append(f"{part.name} has no fault of its own, so this is about {part.hosts[0]}.")
        part = Part(part.hosts[0], scenario)
    condition, state = condition_of(part), today(part.rest)
    trial = Trial(state.scenario, repair_ps)
    hosting.require_room(trial.scenario)
    parts = [fingerprint(scenario, part.name)]
    question = (target.strip(), repair_ps, since_ps, failure_rates)
    with studying(hosting, "triage", scenario.name, parts, 2 * seeds, question) as runner:
        if scenario.expect.model_dump() != Expect().model_dump():
            runner.note("The scenario's `expect` has no bearing on a triage.")
        note_if_long(runner, trial, 3 * seeds)
        meter = Meter(runner, state.scenario, seeds)
        checkpoints = checkpoints_of(scenario, meter.step_s, since_ps)
        choices = Choices(part, condition, state, meter, failure_rates, checkpoints)
        prices, impossible = _priced(choices, meter.failure)
        repair_s, per_s = seconds(repair_ps), job_gpus(scenario) / S_PER_HOUR
        times_s = sorted({repair_s, *periods_s(min(repair_s, 10 * meter.step_s))})
        best = prices.best(repair_s)
        masks = _masks(condition, state) if best == "keep" and not meter.failure else []
        notes = [*_notes(part, condition, meter.failure, masks)]
        if checkpoints and checkpoints.since_s > checkpoints.every_s:
            notes.append("A checkpoint is overdue, and is taken to come at the end of this step.")
        answer = Triage(
            target=part.name,
            repair_in_s=repair_s,
            best=best,
            masked_by=masks,
            options={
                action: _option(action, way, repair_s, per_s)
                for action, way in prices.cheapest(repair_s).items()
            },
            impossible=impossible,
            flips=list(prices.flips(times_s)) if condition.faults else [],
            by_repair_time=[
                (time_s, {a: lost.mean * per_s for a, lost in prices.lost_s(time_s).items()})
                for time_s in times_s
            ],
            condition=condition.describe(),
            notes=[*widened, *notes, *choices.notes, *meter.notes],
            fails_anyway=bool(meter.failure),
            gpus=job_gpus(scenario),
            checkpoints=checkpoints,
            seeds=meter.most_seeds,
            steps=meter.most_steps,
            scenario=scenario,
            today=state,
            folder=runner.folder.path,
            calibration=status_of(scenario),
        )
        runner.folder.write_json("triage.json", answer.facts())
    return answer


def _since_ps(last_checkpoint: str | None, scenario: Scenario) -> int | None:
    if last_checkpoint is None:
        return None
    if not scenario.workload.checkpoint_every_ps:
        raise OptionError(
            "--last-checkpoint needs a job that takes checkpoints; add workload.checkpoint_every "
            "and workload.restart_takes"
        )
    with blaming("--last-checkpoint"):
        return int(time().read(last_checkpoint, Reading()))


def _priced(choices: Choices, failure: str | None) -> tuple[Prices, dict[Action, str]]:
    if failure:
        why = "the job fails for another reason, which this would not mend"
        idle = Way("mend first what else stops the job", Running().losses)
        return Prices({"keep": [idle]}), {"drain": why, "evict": why}
    ways, impossible = {}, {}
    for action, find in zip(ACTIONS, (choices.keep, choices.drain, choices.evict), strict=True):
        try:
            ways[action] = find()
        except Impossible as reason:
            impossible[action] = str(reason)
    return Prices(ways), impossible


def _option(action: Action, way: Way, repair_s: float, gpu_hours_per_s: float) -> Option:
    causes = {cause: lost.mean * gpu_hours_per_s for cause, lost in way.losses(repair_s).items()}
    lost, state = scaled(way.lost_s(repair_s), gpu_hours_per_s), way.state
    slowdown = max(0.0, state.steps.slowdown.mean) if state else None
    return Option(
        action, way.how, lost.not_below(0.0), causes, slowdown, state.hazards if state else ()
    )


def _masks(condition: Condition, state: Today) -> list[str]:
    """The other parts that are slow or lossy as this one is. A job waits only for its slowest."""
    effects = {fault.effect for fault in condition.lasting} & {"slow", "loss"}
    alike = (fault for fault in state.in_force if fault.effect in effects)
    return list(dict.fromkeys(name for fault in alike for name in fault.target))


def _notes(
    part: Part, condition: Condition, failure: str | None, masks: list[str]
) -> Iterator[str]:
    if masks:
        together = shlex.quote(",".join([part.name, *masks[:_MOST_TOGETHER]]))
        yield (
            f"The job waits for its slowest part, so {some(masks)} may hide what this one costs. "
            f"Price them together, with `--target {together}`."
        )
    if failure:
        yield f"The job fails even with {part.name} sound. {failure}"
    if part.faults and not condition.faults:
        yield "Its host has been replaced by a spare, and its faults left with it."
    if wider := list(dict.fromkeys(name for fault in part.wider for name in fault.target)):
        yield (
            f"A fault of {', '.join(wider[:3])} covers more than {part.name}, and is not priced. "
            "Give that as --target to price it."
        )
