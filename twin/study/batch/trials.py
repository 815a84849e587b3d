"""An outage, simulated for a few steps however long it really takes: the estimator's runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from twin.engine.estimate import estimate
from twin.engine.results import Update
from twin.engine.simulation import Simulation
from twin.jit import NEVER
from twin.scenario import Fault, Scenario, Workload, format_time
from twin.study.batch.estimator import STEPS_AFTER, Cost, CostEstimate, cost_of
from twin.study.batch.runner import Runner, all_finished
from twin.study.batch.runs import FinishedRun, Run, RunPair
from twin.telemetry.wording import format_seconds
from twin.units import SECOND, US

_STEPS = (10, 40, 160)
_MOST_WALL_S = 60
"""A longer trial is made only if one run is estimated to take no more. The estimate is the same on
every machine."""
_LONG_S = 300
_OTHER_JOBS_STEPS = 4
_CHECKS_PER_STEP = 4
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class RepairAfter:
    """Ends the scenario's last faults once so many steps are done, if they have not ended by then.

    A job that is cut off ends no step, so it gets the whole outage, and its QPs as much time to
    run out of retries as they would really have.
    """

    steps: int
    check_every_ps: int
    faults: int = 1

    def __call__(self, simulation: Simulation, scenario: Scenario) -> Iterator[Update]:
        others, outage = scenario.faults[: -self.faults], scenario.faults[-self.faults :]
        begin_ps, done, last_end_ps = outage[0].at_ps or 0, 0, 0
        check_ps = begin_ps + self.check_every_ps
        simulation.hold_at(check_ps)
        for update in simulation.updates():
            yield update
            done += len(update.steps)
            last_end_ps = update.steps[-1].end_ps if update.steps else last_end_ps
            if update.now_ps < check_ps or update.is_last:
                continue
            lasted_ps = update.now_ps + 1 - begin_ps
            if lasted_ps >= (outage[0].for_ps or 0):
                check_ps = NEVER
            elif done >= self.steps and update.now_ps >= max(f.at_ps or 0 for f in outage):
                shorter = (
                    each.model_copy(update={"for_ps": update.now_ps + 1 - (each.at_ps or 0)})
                    for each in outage
                )
                simulation.amend(scenario.model_copy(update={"faults": (*others, *shorter)}))
                check_ps = NEVER
            else:
                check_ps += max(self.check_every_ps, (check_ps - last_end_ps) // 16)
            simulation.hold_at(check_ps)


class Outcome(NamedTuple):
    """How a job fared in an outage, on one seed or several."""

    costs: tuple[Cost, ...]
    """One for each seed. They mean nothing after a failure."""
    outage_ps: int
    """The longest part of the outage that was simulated."""
    failure: str | None = None
    fails_anyway: bool = False
    """The job fails without the outage too."""

    @property
    def estimate(self) -> CostEstimate:
        return CostEstimate(self.costs)


def together(outcomes: Sequence[Outcome]) -> Outcome:
    """The outcome over all their seeds, in which one failure decides."""
    first = next((each for each in outcomes if each.failure), outcomes[0])
    costs = tuple(cost for each in outcomes for cost in each.costs)
    return first._replace(costs=costs, outage_ps=max(each.outage_ps for each in outcomes))


def spread(number: int) -> float:
    """From 0 to 1. Multiples of the golden ratio spread any run of numbers evenly."""
    return number % 2**20 * _GOLDEN % 1


def step_ps(scenario: Scenario, job: Workload) -> int:
    """The time of a healthy step, worked out without a run."""
    job = job.model_copy(update={"steps": 1, "duration_ps": None})
    alone = scenario.model_copy(update={"workload": job, "other_jobs": {}})
    return max(round(estimate(alone).step_s * SECOND), US)


class Trial:
    """Today's scenario for a fixed number of steps, to be run with and without an outage."""

    def __init__(self, today: Scenario, outage_ps: int, steps: int = _STEPS[0]) -> None:
        self.outage_ps = outage_ps
        self.step_ps, *others_ps = (step_ps(today, job) for job in today.jobs)
        for_others = math.ceil(_OTHER_JOBS_STEPS * max(others_ps, default=0) / self.step_ps)
        self.steps = max(steps, 2 + for_others + STEPS_AFTER)
        workload = today.workload.model_copy(update={"steps": self.steps, "duration_ps": None})
        self.scenario = today.model_copy(update={"workload": workload})

    def begin_ps(self, seed: int) -> int:
        """When the outage begins, which the seeds spread over step 2."""
        return round(self.step_ps * (1 + spread(seed)))

    def runs(self, seeded: Scenario, faults: Sequence[Fault], label: str) -> tuple[Run, Run]:
        """`seeded` is a copy of `scenario`. A fault's own `at` delays it, though not the first's.
        They all end together, once the last has had the whole outage."""
        begin_ps, delays_ps = self.begin_ps(seeded.seed), [fault.at_ps or 0 for fault in faults]
        lasts_ps = self.outage_ps + max(delays_ps)
        timed = (
            fault.model_copy(update={"at_ps": begin_ps + delay_ps, "for_ps": lasts_ps - delay_ps})
            for fault, delay_ps in zip(faults, delays_ps, strict=True)
        )
        return Run(seeded, f"today seed={seeded.seed}"), Run(
            seeded.model_copy(update={"faults": (*seeded.faults, *timed)}),
            f"{label} seed={seeded.seed}",
            RepairAfter(self.steps - STEPS_AFTER, self.step_ps // _CHECKS_PER_STEP, len(faults)),
        )

    def outcome(self, pair: RunPair) -> Outcome:
        healthy, faulted = pair
        if not healthy.survived:
            return Outcome((Cost(),), 0, healthy.summary["failure"], fails_anyway=True)
        begin_ps = self.begin_ps(faulted.summary["seed"])
        repair_ps = faulted.summary["last_repair_ps"]
        repair_ps = repair_ps or round(faulted.summary["simulated_s"] * SECOND)
        outage_ps = max(0, repair_ps - begin_ps)
        if failure := faulted.summary["failure"] or harm_to_other_jobs(pair, begin_ps, repair_ps):
            return Outcome((Cost(),), outage_ps, failure)
        cost = cost_of(pair, begin_ps, repair_ps)
        is_settled = cost.is_settled or outage_ps >= self.outage_ps
        return Outcome((cost._replace(is_settled=is_settled),), outage_ps)

    def measure(
        self, runner: Runner, seeded: Sequence[Scenario], faults: Sequence[Fault], label: str
    ) -> Outcome:
        pairs = runner.run_pairs(self.runs(each, faults, label) for each in seeded)
        return together([self.outcome(pair) for pair in all_finished(pairs)])


def trials_of(today: Scenario, outage_ps: int) -> list[Trial]:
    """The shortest trial, then the longer affordable ones, for a job that has not settled in it."""
    first, *longer = (Trial(today, outage_ps, steps) for steps in _STEPS)
    affordable = (each for each in longer if estimate(each.scenario).wall_s <= _MOST_WALL_S)
    return [first, *(each for each in affordable if each.steps > first.steps)]


def note_if_long(runner: Runner, trial: Trial, runs: int) -> bool:
    """Gives no time at hybrid fidelity, where the estimate for close-ups can be far too high."""
    if (wall_s := runs * estimate(trial.scenario).wall_s) <= _LONG_S:
        return False
    if trial.scenario.fidelity == "packet":
        time = format_seconds(wall_s)
        runner.note(f"This takes about {time} of CPU time. `--set fidelity=hybrid` is far quicker.")
    else:
        runner.note(f"This takes about {runs:,} runs, and a line follows for each.")
    return True


def harm_to_other_jobs(pair: RunPair, begin_ps: int, repair_ps: int) -> str | None:
    def steps_within(measured: FinishedRun, job: int) -> int:
        steps = measured.steps(job)[["start_ps", "end_ps"]].tolist()
        return sum(begin_ps <= start_ps and end_ps <= repair_ps for start_ps, end_ps in steps)

    healthy, faulted = pair
    for number, (name, job) in enumerate(faulted.summary["other_jobs"].items(), 1):
        if job["failure"] and not healthy.summary["other_jobs"][name]["failure"]:
            return str(job["failure"])
        if steps_within(healthy, number) > 1 and not steps_within(faulted, number):
            return f"The job {name} ended no step in {format_time(repair_ps - begin_ps)}."
    return None
