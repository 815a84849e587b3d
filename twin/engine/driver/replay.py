"""Runs chosen steps of a scenario again, under chosen faults.

Compute is drawn by step number, so a step does the same work whenever it is run. All replays share
one set of shards, one after another in simulated time, and so a hybrid run's close-ups too.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from twin.engine import plan
from twin.engine.driver.step_collector import StepCollector
from twin.engine.driver.watchdog import Watchdog
from twin.engine.protocol import Engine, EngineShard
from twin.engine.reports import Report
from twin.engine.results import CollectiveResult, Step
from twin.faults.timeline import Transition
from twin.jit import NEVER
from twin.scenario import Scenario
from twin.units import MS

_REST_PS = 10 * MS
"""The pause between two replays, in which the last packets leave the fabric."""
_ROUNDS = 256


@dataclass
class Replay:
    steps: list[Step] = field(default_factory=list)
    collectives: list[CollectiveResult] = field(default_factory=list)
    has_failed: bool = False


class Replayer:
    def __init__(self, scenario: Scenario, shards: Engine, tick: Callable[[int], None]) -> None:
        """The shards are new, and know of no fault. `tick` is told how many steps have ended."""
        self._scenario, self._shards, self.tick = scenario, shards, tick
        self._program = plan.program_of(scenario)
        self._now_ps = 0
        self._changes: list[Transition] = []
        self._collector = self._new_collector()

    def run(
        self,
        steps: range,
        changes: Sequence[Transition] = (),
        settled: Sequence[Transition] | None = None,
    ) -> Replay:
        """The times of `changes` count from the first step's start.

        With `settled`, one more step comes first, in which the transport meets those faults.
        """
        if self._now_ps == 0 and steps.start == 0 and not changes and settled is None:
            self._shards.call(
                EngineShard.end_after, steps[-1], 0
            )  # The shards have begun by themselves.
            return self._follow()
        self._clear()
        if settled is not None:
            self._schedule(replace(change, time_ps=0) for change in settled)
            if (warm_up := self._launch(range(steps.start, steps.start + 1))).has_failed:
                return warm_up
        self._schedule(changes)
        return self._launch(steps)

    def _new_collector(self) -> StepCollector:
        return StepCollector(self._program, list(self._scenario.other_jobs))

    def _schedule(self, changes: Iterable[Transition]) -> None:
        shifted = [replace(change, time_ps=self._now_ps + change.time_ps) for change in changes]
        self._changes += shifted
        self._shards.call(EngineShard.schedule, shifted)

    def _clear(self) -> None:
        """Stop every job, repair every fault, and start the other jobs again."""
        jobs = range(len(self._scenario.jobs))
        for job in jobs:
            self._shards.call(EngineShard.halt, job, self._now_ps)
        self._rest(self._now_ps + 1)
        in_effect: dict[Hashable, Transition] = {}
        for change in self._changes:
            if change.time_ps < self._now_ps and change.begins:
                in_effect[change.key] = change
            elif change.time_ps < self._now_ps:
                del in_effect[change.key]
        self._shards.call(EngineShard.forget_faults, self._now_ps)
        self._schedule(replace(c, time_ps=0, begins=False, event=None) for c in in_effect.values())
        self._rest(self._now_ps + _REST_PS)
        self._changes, self._collector = [], self._new_collector()
        for job in jobs[1:]:
            self._shards.call(EngineShard.launch, job, 0, NEVER, self._now_ps)

    def _rest(self, until_ps: int) -> None:
        while self._now_ps < until_ps:
            self._now_ps = self._shards.run_until(until_ps, _ROUNDS, False).now_ps
        self._shards.call(EngineShard.report)

    def _launch(self, steps: range) -> Replay:
        self._collector.move(0, steps.start, self._now_ps)
        self._shards.call(EngineShard.launch, 0, steps.start, steps[-1], self._now_ps)
        return self._follow()

    def _follow(self) -> Replay:
        replay, began_ps = Replay(), self._now_ps
        watchdog = Watchdog(self._scenario.workload.timeout_ps, self._program)
        watchdog.restart(began_ps)
        while True:
            standing = self._shards.run_until(watchdog.look_ps, _ROUNDS, True)
            reports = self._shards.call(EngineShard.report)
            self._now_ps = standing.now_ps
            self._take(reports, replay)
            watchdog.note(reports, began_ps)
            failed = {report.failure.job for report in reports if report.failure}
            if 0 in failed or not standing.unfinished:
                return replace(replay, has_failed=0 in failed)
            if watchdog.goes_off(self._shards, self._now_ps, standing.next_ps):
                return replace(replay, has_failed=True)
            for job in failed:
                self._shards.call(EngineShard.halt, job, self._now_ps)

    def _take(self, reports: Sequence[Report], replay: Replay) -> None:
        self._collector.add(report.endings for report in reports)
        self._collector.close(NEVER)
        steps, collectives, *_ = self._collector.take()
        replay.steps += steps
        replay.collectives += collectives
        self.tick(len(steps))
