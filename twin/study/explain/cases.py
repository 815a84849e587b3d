"""Sorts a run's losses into cases: slow steps that met the same strikes, and failures."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from twin.engine.results import Event
from twin.study.explain.steps import Floats, Healthy, Integers, Steps
from twin.study.explain.strikes import Culprit, Strike
from twin.telemetry.backfill.recorded import RecordedRun

SLOW = 0.01
"""A step is slow if it takes this much longer than its healthy self, and more than noise."""
FAINT = 0.001
"""Of a step: less than this is not traced."""
SIGMAS = 4
_FEWEST_CALM = 8


class Scene(NamedTuple):
    """The step that is replayed for a case."""

    step: int
    start_ps: int
    before_ps: int
    """The start of the step before, or its own if it had none."""


@dataclass(eq=False)
class Case:
    scene: Scene
    strikes: Sequence[Strike]
    lost_ps: float
    rows: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    excess_ps: int = 0
    """The scene's."""
    just_ended: Sequence[Strike] = ()
    """In the step before."""
    failure: Event | None = None
    shares: dict[Culprit, float] = field(default_factory=dict)
    """Of `lost_ps`. What they leave of 1 is unexplained."""
    basis: Literal["replay", "overlap"] | None = None
    op: str | None = None

    @property
    def suspects(self) -> list[Culprit]:
        return list(dict.fromkeys(strike.culprit for strike in self.strikes))

    @property
    def culprit(self) -> Culprit | None:
        return max(self.shares, key=self.shares.__getitem__, default=None)


class _Stretch(NamedTuple):
    rows: range
    strikes: tuple[Strike, ...]
    just_ended: tuple[Strike, ...]
    is_steady: bool
    """Whether nothing began or ended in it, or in the step before."""


def _stretches(steps: Steps, strikes: Sequence[Strike]) -> Iterator[_Stretch]:
    firsts, stops = defaultdict(list), defaultdict(list)
    edges = set()
    for strike in strikes:
        first = int(steps.ends_ps.searchsorted(strike.start_ps, "right"))
        stop = int(steps.starts_ps.searchsorted(strike.end_ps))
        if first < stop:
            firsts[first].append(strike)
            stops[stop].append(strike)
            edges |= {first, int(steps.ends_ps.searchsorted(strike.last_begin_ps, "right"))}
            edges |= {stop - 1, stop} if strike.end_ps < steps.ends_ps[-1] else set()
    cuts = {0, len(steps), *edges, *stops, *(edge + 1 for edge in edges)}
    bounds = sorted(cut for cut in cuts if cut <= len(steps))
    in_force: dict[Strike, None] = {}
    for first, stop in pairwise(bounds):
        in_force |= dict.fromkeys(firsts[first])
        for strike in stops[first]:
            del in_force[strike]
        just_ended = tuple(stops[first]) if steps.follows[first] else ()
        yield _Stretch(range(first, stop), tuple(in_force), just_ended, first not in edges)


class Losses:
    """`weights` say how much each step counts, and are zero outside the time in question."""

    def __init__(
        self,
        run: RecordedRun,
        steps: Steps,
        healthy: Healthy,
        strikes: Sequence[Strike],
        weights: Floats,
    ) -> None:
        self._run, self.steps, self.healthy = run, steps, healthy
        self.strikes, self.weights = strikes, weights
        self._stretches = list(_stretches(steps, strikes))
        self.noise_ps = self._noise_ps()
        limits_ps = np.maximum(SLOW * healthy.durations_ps, SIGMAS * self.noise_ps)
        self.is_slow = (healthy.excess_ps > limits_ps) & (weights > 0)

    def _noise_ps(self) -> float:
        """Once a fault has struck, packets take other paths than in the healthy run for good."""
        since_ps = self.strikes[0].start_ps if self.strikes else 0
        is_calm = np.zeros(len(self.steps), bool)
        for stretch in self._stretches:
            is_calm[stretch.rows] = stretch.is_steady and not stretch.strikes
        is_calm &= (self.steps.starts_ps >= since_ps) & (self.weights > 0)
        if is_calm.sum() >= _FEWEST_CALM:
            return float(np.quantile(abs(self.healthy.excess_ps[is_calm]), 0.9)) / 1.645
        exposed_ps = (self.healthy.durations_ps - self.healthy.computes_ps)[self.weights > 0]
        if self._run.scenario.fidelity == "packet" and len(exposed_ps) >= _FEWEST_CALM:
            return float(np.median(abs(np.diff(exposed_ps)))) / 0.6745
        return 0.0

    def slowdowns(self) -> list[Case]:
        alike: dict[object, list[_Stretch]] = defaultdict(list)
        for stretch in self._stretches:
            alike[stretch.strikes if stretch.is_steady else stretch.rows].append(stretch)
        return [case for stretches in alike.values() if (case := self._slowdown(stretches))]

    def _slowdown(self, stretches: Sequence[_Stretch]) -> Case | None:
        rows = np.concatenate([np.arange(each.rows.start, each.rows.stop) for each in stretches])
        rows = rows[self.weights[rows] > 0]
        if not len(rows):
            return None
        faint_ps = FAINT * self.healthy.durations_ps[rows].mean()
        noise_ps = SIGMAS * self.noise_ps / math.sqrt(len(rows))
        if self.healthy.excess_ps[rows].mean() <= max(faint_ps, noise_ps):
            rows = rows[self.is_slow[rows]]
        rows = rows[np.argsort(self.healthy.excess_ps[rows], kind="stable")]
        losses_ps = self.healthy.excess_ps[rows] * self.weights[rows]
        if losses_ps.sum() <= 0:
            return None
        # Half of the loss is in steps that are slower than this one.
        piled_ps = np.maximum(losses_ps, 0).cumsum()
        row = int(rows[piled_ps.searchsorted(piled_ps[-1] / 2)])
        steps, (_, strikes, just_ended, _) = self.steps, stretches[0]
        starts_ps = steps.starts_ps[[row, row - int(steps.follows[row])]].tolist()
        scene, excess_ps = Scene(int(steps.numbers[row]), *starts_ps), self.healthy.excess_ps[row]
        return Case(scene, strikes, losses_ps.sum(), np.sort(rows), int(excess_ps), just_ended)

    def failures(self, start_ps: int, end_ps: int) -> Iterator[Case]:
        """Those that had the job down at some point of that time."""
        events = [e for e in self._run.events if e.kills_job or e.event == "restart"]
        times_ps = [0, *(event.time_ps for event in events), self._run.end_ps]
        for index, event in enumerate(events):
            scene, until_ps = self._under_way(event.time_ps, times_ps[index]), times_ps[index + 2]
            if event.kills_job and scene.start_ps < end_ps and until_ps >= start_ps:
                redone_ps = event.details.get("lost_steps_ps", scene.start_ps)
                # What those steps lost by being slow is already another case's.
                redone = self.steps.weights_within(scene.start_ps - redone_ps, scene.start_ps)
                lost_ps = until_ps - scene.start_ps + redone_ps - redone @ self.healthy.excess_ps
                strikes = [
                    strike
                    for strike in self.strikes
                    if strike.start_ps <= event.time_ps and strike.end_ps > scene.start_ps
                ]
                yield Case(scene, strikes, float(lost_ps), failure=event)

    def _under_way(self, time_ps: int, launched_ps: int) -> Scene:
        steps = self.steps
        ended = int(steps.ends_ps.searchsorted(time_ps, "right"))
        number, last = int(steps.weights[:ended].sum()), ended - 1
        if not ended or steps.ends_ps[last] <= launched_ps:
            return Scene(number, launched_ps, launched_ps)
        start_ps = steps.ends_ps[last] + steps.skipped_ps[last]
        return Scene(number, int(start_ps), int(steps.starts_ps[last]))
