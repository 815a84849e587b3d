"""Measures how the job runs with some faults, against today's cluster with the part sound."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from twin.engine.estimate import estimate
from twin.scenario import Fault, Scenario
from twin.study.batch.estimator import Cost, CostEstimate, cost_of, steady_cost
from twin.study.batch.runner import Runner, all_finished, seeded
from twin.study.batch.runs import Run, RunPair, durations_ps
from twin.study.batch.trials import Trial, harm_to_other_jobs, trials_of
from twin.study.triage.condition import Recurrence
from twin.study.triage.flaps import FlapSample, convergence_ps
from twin.units import MAX_TIME_PS, seconds

_FIRST_SEEDS = 2
_PRECISION = 0.05
"""More is simulated while the margin of a cost is over this share of it,"""
_NEGLIGIBLE = 1e-5
"""and over this share of the time, which is a second a day."""
_EPISODES = (4, 16, 64)
_LITTLE_MORE = 1.25
_MOST_WALL_S = 10
"""The longest that one run of a larger sample may be estimated to take."""
_MOST_WAITING_S = 60
"""The most that waiting for routing may be estimated to add to a run."""
_UNCONVERGED = (
    "Routing takes too many steps to converge for the runs to wait for it, so flaps may cost more "
    "than is given. `--set fidelity=hybrid` makes steps far quicker."
)


class Measured(NamedTuple):
    estimate: CostEstimate
    failure: str | None = None
    harm: str | None = None
    """What it does to another job."""


class Kills(NamedTuple):
    chance: float
    """That an episode kills the job."""
    after_s: float
    failure: str


def _is_precise(found: CostEstimate) -> bool:
    share = found.of(lambda cost: cost.lost_share)
    return (share.high or 0) - share.mean <= max(_PRECISION * share.mean, _NEGLIGIBLE)


def _is_affordable(scenario: Scenario) -> bool:
    return estimate(scenario).wall_s <= _MOST_WALL_S


def with_faults(scenario: Scenario, faults: Sequence[Fault]) -> Scenario:
    return scenario.model_copy(update={"faults": (*scenario.faults, *faults)})


class Meter:
    """It adds seeds, and then steps, until a cost is precise or its runs would take too long."""

    def __init__(self, runner: Runner, sound: Scenario, seeds: int) -> None:
        self._runner, self._seeds = runner, seeds
        first, *longer = trials_of(sound, MAX_TIME_PS)
        affordable = (each for each in longer if _is_affordable(each.scenario))
        self._trials = [first, *affordable]
        self.most_steps = self.most_seeds = 0
        self.notes: set[str] = set()
        runs = [Run(s, f"today seed={s.seed}") for s in seeded(first.scenario, _FIRST_SEEDS)]
        finished = list(all_finished(runner.run(runs)))
        self.failure: str | None = next(
            filter(None, (r.summary["failure"] for r in finished)), None
        )
        """Why the job fails even with the part sound."""
        steps_ps = durations_ps(finished[0].steps())
        self.step_ps = max(1, round(steps_ps.mean())) if len(steps_ps) else first.step_ps

    def _pairs(self, runs: Sequence[tuple[Run, Run]]) -> list[RunPair]:
        self.most_steps = max(
            self.most_steps, *(run.scenario.workload.steps or 0 for run, _ in runs)
        )
        self.most_seeds = max(self.most_seeds, len(runs))
        return list(all_finished(self._runner.run_pairs(runs)))

    def steady(self, faults: Sequence[Fault], label: str) -> Measured:
        """The cost of having these faults in place of the sound cluster's."""
        return self._refined(label, lambda trial, seed: faults, lambda t, pair: steady_cost(pair))

    def from_now(self, faults: Sequence[Fault], begun: Fault, label: str) -> Measured:
        """The same with one more, which begins while the job runs."""
        return self._refined(
            label,
            lambda trial, seed: [*faults, begun.model_copy(update={"at_ps": trial.begin_ps(seed)})],
            lambda trial, pair: cost_of(pair, trial.begin_ps(pair.faulted.summary["seed"])),
        )

    def _worth_running(self, faults: Sequence[Fault]) -> list[Trial]:
        """A trial is skipped if a longer one takes little more, as where close-ups take most."""
        faulted = (t.scenario.model_copy(update={"faults": tuple(faults)}) for t in self._trials)
        walls_s = [estimate(each).wall_s for each in faulted]
        return self._trials[sum(each <= _LITTLE_MORE * walls_s[0] for each in walls_s[1:]) :]

    def _refined(
        self,
        label: str,
        faults: Callable[[Trial, int], Sequence[Fault]],
        cost: Callable[[Trial, RunPair], Cost],
    ) -> Measured:
        trials = self._worth_running(faults(self._trials[0], 0))
        rounds = [(trials[0], _FIRST_SEEDS), *((each, self._seeds) for each in trials)]
        for trial, seeds in rounds:
            runs = [
                (
                    Run(each, f"today seed={each.seed}"),
                    Run(
                        each.model_copy(update={"faults": tuple(faults(trial, each.seed))}),
                        f"{label} seed={each.seed}",
                    ),
                )
                for each in seeded(trial.scenario, seeds)
            ]
            pairs = self._pairs(runs)
            if failure := next(
                filter(None, (r.summary["failure"] for p in pairs for r in p)), None
            ):
                return Measured(CostEstimate((Cost(),)), failure)
            found = CostEstimate(tuple(cost(trial, pair) for pair in pairs))
            is_random = any(each.effect == "loss" for each in faults(trial, 0))
            if _is_precise(found) and not (is_random and self._has_met_nothing(found)):
                break
        ends_ps = (int(pair.faulted.steps()["end_ps"][-1]) for pair in pairs)
        harms = (harm_to_other_jobs(p, 0, end_ps) for p, end_ps in zip(pairs, ends_ps, strict=True))
        return Measured(found, harm=next(filter(None, harms), None))

    @staticmethod
    def _has_met_nothing(found: CostEstimate) -> bool:
        """Seeds that lost no packet agree, but say little about a rare loss."""
        return not any(cost.slowdown for cost in found.costs)

    def recurring(
        self, faults: Sequence[Fault], recurrence: Recurrence
    ) -> tuple[CostEstimate, Kills | None]:
        """What the episodes cost on top of these faults, as far as the job survives them."""
        quiet = self._trials[0].scenario.model_copy(update={"faults": tuple(faults)})
        found, kills = CostEstimate((Cost(),)), None
        rounds = [(_EPISODES[0], _FIRST_SEEDS), *((each, self._seeds) for each in _EPISODES)]
        lag_ps = self._lag_ps(recurrence, quiet)
        for count, seeds in rounds:
            samples = [
                FlapSample(recurrence, count, self.step_ps, each, number / seeds, lag_ps)
                for number, each in enumerate(seeded(quiet, seeds))
            ]
            runs = [sample.runs("flaps") for sample in samples]
            if (count, seeds) != rounds[0] and not _is_affordable(runs[0][0].scenario):
                break
            found, kills = _of_samples(samples, self._pairs(runs))
            is_typical = count * seeds >= len(recurrence.episodes) or count > _EPISODES[0]
            if (kills and kills.chance == 1) or (is_typical and not kills and _is_precise(found)):
                break
        return found, kills

    def _lag_ps(self, recurrence: Recurrence, quiet: Scenario) -> int:
        """How long the runs wait for routing after each change."""
        is_routed = any(fault.effect in ("down", "blackhole") for fault in recurrence.faults)
        if not (lag_ps := convergence_ps(quiet) * is_routed):
            return 0
        samples = (
            FlapSample(recurrence, _EPISODES[0], self.step_ps, quiet, 0, each)
            for each in (0, lag_ps)
        )
        short_s, long_s = (estimate(each.runs("")[0].scenario).wall_s for each in samples)
        if long_s - short_s <= max(_MOST_WAITING_S, short_s):
            return lag_ps
        self.notes.add(_UNCONVERGED)
        return 0

    @property
    def step_s(self) -> float:
        return seconds(self.step_ps)


def _of_samples(
    samples: Sequence[FlapSample], pairs: Sequence[RunPair]
) -> tuple[CostEstimate, Kills | None]:
    costs, deaths, episodes = [], [], 0
    for sample, pair in zip(samples, pairs, strict=True):
        if death := sample.death(pair):
            deaths.append(death)
        if pair.healthy.survived:
            costs.append(sample.cost(pair))
        episodes += death.episodes if death else len(sample.episodes)
    found = CostEstimate(tuple(costs) or (Cost(),))
    if not deaths:
        return found, None
    return found, Kills(len(deaths) / episodes, fmean(d.after_s for d in deaths), deaths[0].failure)
