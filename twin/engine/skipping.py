"""For `around_faults`: samples each quiet stretch, and skips the rest of it.

A stretch is quiet from one margin after a fault, a repair or a launch until one margin before the
next. Its first steps are the samples. The job then stands still for as long as it would take to
repeat them, and goes on with the step number that it would have reached.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from twin.engine.reports import Report
from twin.engine.results import Step
from twin.jit import NEVER
from twin.scenario import Scenario, Timeline

FEWEST_SAMPLES = 8
_MOST_SURVEYED = 20_000
"""Transitions that an estimate looks at."""


class Skip(NamedTuple):
    steps: int
    start_ps: int
    end_ps: int


class Skipper:
    """It decides only at `look_ps`, and when the samples have ended."""

    def __init__(self, scenario: Scenario) -> None:
        self._margin_ps = scenario.around_faults_ps or 0
        self._duration_ps = scenario.workload.duration_ps or NEVER
        self._timeline = Timeline(scenario)
        self._samples: list[Step] = []
        self._counts_before: Counter[Any] = Counter()
        self._closed_steps = 0
        self._until_ps = NEVER
        self.weights: dict[int, int] = {}
        """Of the samples that no update has had yet."""
        self.skipped = Report()
        """What the skipped steps would have added to the totals."""
        steps = scenario.workload.steps
        self.launched(0, NEVER if steps is None else steps - 1)

    def launched(self, now_ps: int, last_step: int) -> None:
        self.last_step = last_step
        self.has_stopped_job = False
        self._wait(now_ps + self._margin_ps if self._margin_ps else NEVER)

    def halted(self) -> None:
        self.has_stopped_job = False
        self._wait(NEVER)

    def _wait(self, look_ps: int) -> None:
        self.look_ps, self._since_ps, self._samples = min(look_ps, NEVER), NEVER, []

    @property
    def is_sampling(self) -> bool:
        """Steps are held back meanwhile, since their weights are not known yet."""
        return self._since_ps != NEVER

    def note(self, steps: Sequence[Step]) -> None:
        self._closed_steps += len(steps)
        self._samples += [step for step in steps if step.start_ps >= self._since_ps]

    def look(self, now_ps: int, reports: Sequence[Report], step: int, furthest: int) -> int | None:
        """Returns the step after which the job must stop, once that is known.

        `step` is under way, and `furthest` is the one that the fastest rank is in.
        """
        if self.has_stopped_job:  # The samples took so long that nothing is left to skip.
            self._wait(NEVER)
        elif not self.is_sampling:
            self._begin(now_ps, reports)
        elif (last := max(furthest, step + FEWEST_SAMPLES - len(self._samples))) < self.last_step:
            self.has_stopped_job, self.look_ps = True, self._until_ps
            return last
        else:
            self._wait(NEVER)
        return None

    def _begin(self, now_ps: int, reports: Sequence[Report]) -> None:
        timeline, latest_ps = self._timeline, 0
        while timeline.next_ps is not None and timeline.next_ps <= now_ps:
            latest_ps = timeline.pop().time_ps
        next_ps = NEVER if timeline.next_ps is None else timeline.next_ps
        self._until_ps = min(next_ps - self._margin_ps, self._duration_ps - 1)
        if latest_ps + self._margin_ps > now_ps:
            self._wait(latest_ps + self._margin_ps)
        elif self._until_ps <= now_ps + 2 * self._margin_ps:
            self._wait(next_ps + self._margin_ps)
        else:
            self._since_ps, self.look_ps = now_ps, now_ps + self._margin_ps
            self._counts_before = _sums(reports)

    def skip(self, now_ps: int, reports: Sequence[Report], step: int) -> Skip | None:
        """Once the job has stopped, with `step` as its next. None if no step fits."""
        samples, skip = self._samples, None
        durations_ps = [each.end_ps - each.start_ps for each in samples]
        if sum(durations_ps):
            start_ps = samples[-1].end_ps
            repeats = _repeats(durations_ps, self._until_ps - start_ps, self.last_step - step)
            end_ps = start_ps + sum(map(int.__mul__, durations_ps, repeats))
            if end_ps > now_ps:
                skip = Skip(sum(repeats), start_ps, end_ps)
                self.weights |= {s.number: 1 + n for s, n in zip(samples, repeats, strict=True)}
                self._extend_totals(_sums(reports), skip.steps)
        self.has_stopped_job = False
        self._wait(max(self._until_ps, now_ps) + self._margin_ps)
        return skip

    def _extend_totals(self, counts: Counter[Any], steps: int) -> None:
        """In the samples' proportions. Every step posts about as many bytes as any other."""
        sampled = counts - self._counts_before
        posted_bytes = counts["posted_bytes"] * steps // self._closed_steps
        if sampled["posted_bytes"]:
            for name, count in sampled.items():
                self.skipped.counts[name] += count * posted_bytes // sampled["posted_bytes"]


def _sums(reports: Sequence[Report]) -> Counter[Any]:
    """Without the states of EVs, which do not add up over time, and the bytes that were checked."""
    counts: Counter[Any] = Counter()
    for report in reports:
        counts.update({name: n for name, n in report.counts.items() if name[0] != "evs"})
    del counts["checked_bytes"]
    return counts


def _repeats(durations_ps: list[int], room_ps: int, most_steps: int) -> list[int]:
    """How often each sample fits, when they are taken in turn."""
    room_ps = max(room_ps, 0)
    rounds = min(room_ps // sum(durations_ps), most_steps // len(durations_ps))
    room_ps -= rounds * sum(durations_ps)
    repeats = [rounds] * len(durations_ps)
    for index, duration_ps in enumerate(durations_ps[: most_steps - sum(repeats)]):
        if (room_ps := room_ps - duration_ps) < 0:
            break
        repeats[index] += 1
    return repeats


def simulated_share(scenario: Scenario, step_ps: float, steps: float) -> float:
    """Roughly, of a healthy run's steps."""
    if not (margin_ps := scenario.around_faults_ps) or not step_ps:
        return 1.0
    most_ps = 2 * margin_ps + max(margin_ps, FEWEST_SAMPLES * step_ps) + step_ps
    timeline, end_ps = Timeline(scenario), step_ps * steps
    latest_ps, simulated_ps = 0, 0.0
    for _ in range(_MOST_SURVEYED):
        if timeline.next_ps is None or timeline.next_ps >= end_ps:
            return (simulated_ps + min(most_ps, end_ps - latest_ps)) / end_ps
        time_ps = timeline.pop().time_ps
        latest_ps, simulated_ps = time_ps, simulated_ps + min(most_ps, time_ps - latest_ps)
    return simulated_ps / latest_ps if latest_ps else 1.0
