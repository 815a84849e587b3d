"""Runs a script of faults on a small job, round by round, in either engine."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engine.closeups import samples
from twin.engine.packet.deadlocks import ring_of
from twin.engine.packet.ranks.state import STEP_ENDED, Ending
from twin.engine.protocol import Engine, EngineShard
from twin.engine.reports import Blocked, Full, QpFailure, Report, sum_counters
from twin.engine.results import FaultLosses
from twin.faults.timeline import Transition
from twin.jit import NEVER
from twin.scenario import Scenario
from workloads import Program

_PAUSE_RTTS = 4
"""Between rounds, so that the last one's answers are out of the fabric."""
_FIRST_LOOK = 8
"""Pauses until a round is first looked at: about as long as a small op."""
_OTHERS_PER_PACKET = 10
"""A round is given up at so many times its budget in resends and answers, or with two jobs."""


class Experiment(NamedTuple):
    """A small scenario and its program, which either engine can run."""

    scenario: Scenario
    program: Program


class Script(NamedTuple):
    """What an experiment goes through. The default is a healthy fabric."""

    changes: Sequence[Transition] = ()
    """Timed from the start of the first round."""
    before: Sequence[Transition] = ()
    """Faults that are there from the outset."""
    first_step: int = 0
    """If this is not 0, a round that does not count comes first, and warms the QPs up."""
    batches: Sequence[int] = (1,)
    """All ranks begin each batch together, and go through its rounds each at its own pace."""


def from_the_outset(changes: list[Transition]) -> list[Transition]:
    """QPs are made at time 0, and know only of the faults from before the run."""
    changes = sorted(changes, key=lambda each: not each.detected)
    return [replace(each, time_ps=int(not each.detected), event=None) for each in changes]


class Round(NamedTuple):
    """Times count from its start, or from the end of the one before in its batch."""

    start_ps: int
    took_ps: int
    endings: NDArray[Any]
    counts: dict[str, float]
    reordered_max_psns: int
    losses: dict[tuple[int, ...], tuple[float, int]]
    """For each occurrence, the packets, and the time of the last."""
    is_complete: bool
    failure: QpFailure | None
    blockages: list[Blocked | Full]
    """The ports of a deadlock, if one stopped it."""


class _Runner:
    def __init__(self, engine: Engine, experiment: Experiment, is_lazy: bool) -> None:
        self._engine, self._ranks, self.now_ps = engine, len(experiment.program.ranks(0)), 0
        self._others = experiment.program.ranks(1)
        self._pause_ps = _PAUSE_RTTS * experiment.scenario.base_rtt_ps
        self._patience_ps = experiment.scenario.workload.timeout_ps
        self._least_ps = _FIRST_LOOK * self._pause_ps if is_lazy else self._patience_ps
        self._counted: Counter[str] = Counter()
        self._losses: list[FaultLosses] = []
        self._endings = np.zeros(0, Ending.dtype)
        self._blockages: list[Blocked | Full] = []

    def _run_until(self, time_ps: int, stop_when_done: bool) -> tuple[bool, list[Report]]:
        standing, details = self._engine.run_and_call(
            min(time_ps, NEVER - 1), stop_when_done, EngineShard.detailed_report
        )
        rows, reports, blockages = zip(*details, strict=True)
        own = [each[~np.isin(each["rank"], self._others)] for each in rows]
        self._endings = np.concatenate([self._endings, *own], dtype=Ending.dtype)
        self._blockages, self.now_ps = [*chain(*blockages)], standing.now_ps
        self._losses += [each for report in reports for each in report.fault_losses]
        return not standing.unfinished, [*reports]

    def run(self, steps: range, quiet_after_ps: int) -> Iterator[Round]:
        """Run a batch that has begun. It is looked at whenever a round has lasted twice as long,
        and is followed by a pause, whose end does not depend on the sharding. Rounds that end
        between two looks share their counts."""
        start_ps, left = self.now_ps, [*steps]
        while left:
            look_ps = self.now_ps + max(self.now_ps - start_ps, self._least_ps)
            is_done, reports = self._run_until(look_ps, True)
            failure = min((each.failure for each in reports if each.failure), default=None)
            end_ps, blockages, is_stopped = self.now_ps, [], bool(failure)
            if failure or is_done:
                end_ps = failure.time_ps if failure else max(each.settled_ps for each in reports)
                reports = self._run_until(end_ps + self._pause_ps, False)[1]
            counts = sum_counters(reports).events - self._counted
            if not (failure or is_done):
                blockages = self._blockages if ring_of(self._blockages) else []
                spare = _OTHERS_PER_PACKET * max(counts["data"], samples.ROUND_PACKETS)
                moved_ps = max(quiet_after_ps, *(each.progress_ps for each in reports))
                is_stopped = bool(blockages) or end_ps > moved_ps + self._patience_ps
                is_stopped |= (
                    len(self._others) > 0
                    and counts["data"] > _OTHERS_PER_PACKET * samples.ROUND_PACKETS
                )
                is_stopped |= counts["control"] + counts["retransmitted"] > spare
            rows = self._endings[self._endings["end_ps"] <= end_ps]
            ended = rows[rows["kind"] == STEP_ENDED]
            ranks = np.bincount(ended["step"] - left[0], ended["count"], len(left))
            # The last round lasts until the last answer.
            whole = min(int((ranks == self._ranks).sum()), len(left) - (is_stopped or not is_done))
            if not (count := whole + is_stopped):
                continue
            for place, step in enumerate(left[:count]):
                own = rows[rows["step"] == step]
                ends_ps = own["end_ps"][own["kind"] == STEP_ENDED]
                took_ps = int(ends_ps.max() if place < whole else end_ps) - start_ps
                own["start_ps"] -= start_ps
                own["end_ps"] -= start_ps
                losses: dict[tuple[int, ...], tuple[float, int]] = {}
                for fault, lost, last_ps in sorted(
                    self._losses, key=lambda each: each.last_lost_ps
                ):
                    losses[fault] = losses.get(fault, (0, 0))[0] + lost / count, last_ps - start_ps
                yield Round(
                    start_ps,
                    took_ps,
                    own,
                    {name: each / count for name, each in counts.items()},
                    max(each.reordered_max_psns for each in reports),
                    losses,
                    place < whole,
                    *((None, []) if place < whole else (failure, blockages)),
                )
                start_ps += took_ps
            self._counted += counts
            self._endings = self._endings[self._endings["step"] > left[count - 1]]
            self._losses, left = [], [] if is_stopped else left[count:]


def rounds_of(
    engine: Engine, experiment: Experiment, script: Script, is_lazy: bool = True
) -> Iterator[Round]:
    """The rounds of a new engine, until one does not end. There are none if the warm-up does not.
    If it `is_lazy`, it runs little further than it is asked."""
    runner, step = _Runner(engine, experiment, is_lazy), script.first_step
    engine.call(EngineShard.schedule, script.before)
    if step and not [*runner.run(range(1), 0)][-1].is_complete:
        return
    changes = [replace(each, time_ps=runner.now_ps + each.time_ps) for each in script.changes]
    engine.call(EngineShard.schedule, changes)
    for count in script.batches:
        if step:
            engine.call(EngineShard.launch, 0, step, step + count - 1, runner.now_ps)
        else:
            engine.call(EngineShard.end_after, count - 1, 0)
        for latest in runner.run(range(step, step + count), changes[-1].time_ps if changes else 0):
            yield latest
            if not latest.is_complete:
                return
        step += count
