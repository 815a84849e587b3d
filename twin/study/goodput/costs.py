"""What one fault costs a job, from a run with it and the same run without it."""

import zlib
from typing import NamedTuple

import numpy as np

from twin.study.batch.estimator import cost_of
from twin.study.batch.runs import FinishedRun, Run, RunPair, gaps_ps
from twin.study.compare.variants import Keys
from twin.study.goodput.clusters import SizedCluster
from twin.study.goodput.rates import Rate, elements, target
from twin.units import SECOND, TIME

_FEW_STEPS = 4
"""A run has a step before the fault, one that it hits, one to settle, and one with what lasts."""
_BRIEF_OCCURRENCES = 64
"""What a brief fault costs depends on when and where it comes, so it needs many samples."""
_AFTER_EVERY_STEP = "1ps"


class FaultCost(NamedTuple):
    kills: float = 0.0
    """The chance that the job has to restart."""
    down_s: float = 0.0
    """The time from a fatal fault until the job runs again."""
    stall_s: float = 0.0
    """The time for which a fault that is not fatal holds the job up."""
    slowdown: float = 0.0
    """How much longer the steps take while the fault lasts, as a fraction."""


class FaultTrial(NamedTuple):
    """One kind of fault at random times and places, in a job that checkpoints after every step."""

    cluster: SizedCluster
    rate: Rate
    seed: int
    step_ps: int

    def is_brief(self) -> bool:
        return self.rate.lasts_ps is not None and self.rate.lasts_ps < _FEW_STEPS * self.step_ps

    @property
    def occurrences(self) -> int:
        return _BRIEF_OCCURRENCES if self.is_brief() else 1

    def runs(self, name: str, keys: Keys | None = None, remark: str = "") -> tuple[Run, Run]:
        """The run without the faults, and the run with them. Both have `keys` set."""
        job = {
            **(keys or {}),
            "seed": self.seed,
            "workload.steps": _FEW_STEPS - 1 + self.occurrences,
            "workload.checkpoint_every": _AFTER_EVERY_STEP,
        }
        label = f"{self.cluster.label} seed={self.seed}"
        faulted = self.cluster.changed(job | {"faults": self._faults(name)})
        healthy = Run(self.cluster.changed(job), f"{label} healthy{remark}")
        return healthy, Run(faulted, f"{label} {name}{remark}")

    def _faults(self, name: str) -> list[dict[str, object]]:
        scenario, element = self.cluster.scenario, self.rate.element
        random = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        steps = np.sort(1 + self.occurrences * random.random(self.occurrences))
        numbers = random.choice(elements(scenario, element), self.occurrences)
        return [
            {
                "kind": "down",
                "target": target(scenario, element, int(number)),
                "at": TIME.write(round(step * self.step_ps)),
                "for": self.rate.lasts_ps and TIME.write(self.rate.lasts_ps),
            }
            for step, number in zip(steps.tolist(), numbers, strict=True)
        ]

    def cost(self, healthy: FinishedRun, faulted: FinishedRun) -> FaultCost:
        healthy_ps, took_ps = gaps_ps(healthy.steps()), gaps_ps(faulted.steps())
        lasts_s = (self.rate.lasts_ps or 0) / SECOND
        if not faulted.survived:
            return FaultCost(1.0, max(lasts_s, faulted.summary["simulated_s"]))
        extra_s = float(took_ps.sum() - healthy_ps.sum()) / SECOND
        if kills := min(faulted.summary["restarts"], self.occurrences):
            # The half step that was under way is counted with the work since the checkpoint.
            return FaultCost(
                kills / self.occurrences, max(0.0, extra_s / kills - self.step_ps / SECOND / 2)
            )
        if self.is_brief():
            return FaultCost(stall_s=max(0.0, extra_s) / self.occurrences)
        cost = cost_of(RunPair(healthy, faulted), int(healthy_ps[0]))
        # ECMP may hash better without the element, but only by chance.
        cost = cost._replace(slowdown=max(0.0, cost.slowdown))
        return FaultCost(stall_s=max(0.0, cost.once_s), slowdown=cost.slowdown)
