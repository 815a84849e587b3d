"""Reruns a hybrid run up to a moment, and watches what is sent from then on."""

from collections.abc import Callable
from dataclasses import dataclass

from twin.engine.flow.active_traffic import StreamLog, Traffic
from twin.engine.flow.build import BuiltModel
from twin.engine.flow.shard import FlowShard
from twin.engine.layout import Layout
from twin.engine.simulation import Simulation
from twin.errors import OptionError
from twin.runs.versions import is_of_this_version, stop_ps
from twin.scenario import format_time
from twin.study.zoom.faults import FaultHistory
from twin.telemetry.folder.reader import RecordedRun
from twin.telemetry.wording import distinct, format_seconds
from twin.units import seconds

_SAMPLES_PER_WINDOW = 256
_SAMPLES_PER_IDLE_WINDOW = 4


@dataclass(frozen=True)
class Moment:
    """What a hybrid run sends in the window that is zoomed into, and its faults up to there."""

    at_ps: int
    """The window's start, which is later than was asked if the fabric was idle."""
    until_ps: int
    traffic: Traffic
    stream_log: StreamLog
    history: FaultHistory
    step_ps: int
    """The mean time of the steps up to there."""


def distinct_times(*times_ps: int) -> list[str]:
    return distinct(map(seconds, times_ps), format_seconds)


class _Rerun(Simulation):
    def __init__(self, run: RecordedRun, layout: Layout, show: Callable[[int], None]) -> None:
        super().__init__(run.scenario, layout)
        self._recorded = run.steps if is_of_this_version(run) else run.steps[:0]
        self._show, self._updates, self.steps = show, self.updates(), 0
        self.history, self.now_ps, self.is_over = FaultHistory(run.scenario), 0, False

    @property
    def built(self) -> BuiltModel:
        assert isinstance(self.shards, FlowShard)
        return self.shards.built

    def advance(self, time_ps: int) -> None:
        """Takes one update, which ends at `time_ps` at the latest."""
        self.hold_at(time_ps)
        update = next(self._updates)
        self.now_ps, self.is_over = update.now_ps, update.is_last
        self.history.note(update.events)
        self.steps += len(update.steps)
        for step in update.steps:
            if step.number < len(self._recorded):
                self._compare(step.number, step.end_ps)
        self._show(self.now_ps)

    def _compare(self, number: int, end_ps: int) -> None:
        """Holds a step's end to steps.csv, loosely enough for a file that a spreadsheet rounded."""
        recorded_ps = int(self._recorded[number, 2])
        if abs(end_ps - recorded_ps) > 10_000 + recorded_ps // 10**9:
            raise OptionError(
                f"the run cannot be repeated: step {number} now ends "
                f"{format_time(abs(end_ps - recorded_ps))} away from where steps.csv has it, so "
                "that file or scenario.yaml was edited; run it again"
            )

    def sample(self, stream_log: StreamLog, least_ps: int, until_ps: int) -> None:
        """Samples the traffic just after the next event, but no sooner than `least_ps` from now."""
        next_ps = min(stream_log.next_event_ps(), self.history.next_change_ps(self.now_ps))
        self.advance(min(max(next_ps + 1, self.now_ps + least_ps), until_ps))
        stream_log.look(self.now_ps)


def find_moment(
    run: RecordedRun,
    at_ps: int,
    window_ps: int,
    layout: Layout,
    show: Callable[[int], None],
    note: Callable[[str], None],
) -> Moment:
    """Reruns up to `at_ps` and through the window. `show` is told how far the rerun has come."""
    rerun = _Rerun(run, layout, show)
    rerun.note = note
    with rerun:
        while rerun.now_ps < at_ps and not rerun.is_over:
            rerun.advance(at_ps)
        if rerun.now_ps < at_ps:
            at, end = distinct_times(at_ps, rerun.now_ps)
            raise OptionError(f"--at: {at} is after the run's end, which this version has at {end}")
        stream_log, end_ps = StreamLog(rerun.built, rerun.now_ps), stop_ps(run)
        _watch(rerun, stream_log, at_ps + window_ps, window_ps)
        if not stream_log.bursts:
            while not (stream_log.bursts or rerun.is_over or rerun.now_ps >= end_ps):
                rerun.sample(stream_log, window_ps // _SAMPLES_PER_IDLE_WINDOW, end_ps)
            if not stream_log.bursts:
                at, end = distinct_times(at_ps, rerun.now_ps)
                raise OptionError(
                    f"--at: nothing crosses the fabric from {at} to the run's end at {end}; "
                    "choose an earlier time"
                )
            at_ps = min(burst.begun_ps for burst in stream_log.bursts)
            _watch(rerun, stream_log, at_ps + window_ps, window_ps)
        bursts = [burst for burst in stream_log.bursts if burst.begun_ps < at_ps + window_ps]
        traffic = Traffic(rerun.built, bursts)
        step_ps = max(1, rerun.now_ps // max(1, rerun.steps))
        return Moment(at_ps, at_ps + window_ps, traffic, stream_log, rerun.history, step_ps)


def _watch(rerun: _Rerun, stream_log: StreamLog, until_ps: int, window_ps: int) -> None:
    while rerun.now_ps < until_ps and not rerun.is_over:
        rerun.sample(stream_log, window_ps // _SAMPLES_PER_WINDOW, until_ps)
