"""Places step times that were measured on the real cluster in a run."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twin.io.files import InputFile
from twin.io.times import SECOND_US, TimeReader, moment
from twin.study.calibrate.evidence import StepLog
from twin.study.calibrate.readers.formats import read_log
from twin.study.calibrate.readers.step_times import (
    UNTIMED,
    StepTimes,
    read_step_times,
    unit_problem,
)
from twin.study.calibrate.steps.stated import in_seconds
from twin.study.explain.steps import Floats, Steps
from twin.study.explain.times import format_run_time
from twin.telemetry.folder.reader import RecordedRun
from twin.units import SECOND

_LONGEST_OFFSET_S = 26 * 86_400


class Points(NamedTuple):
    """Measured steps, in order, with times from the run's start."""

    ends_s: Floats
    durations_s: Floats
    notes: list[str]


@dataclass
class MeasuredSteps(StepTimes):
    file: InputFile
    clock: TimeReader
    log: StepLog | None
    """That of a framework, whose rates may need the scenario to become times."""

    def placed(self, run: RecordedRun, steps: Steps) -> Points:
        if self.log:
            times = _from_log(in_seconds(self.log, run.scenario), self.file, self.clock)
            return replace(self, **vars(times), log=None).placed(run, steps)
        if not len(steps):
            raise self.file.refusal("has nothing to be compared with: the run finished no step")
        ours_s, start = float(np.median(steps.durations_ps)) / SECOND, run.scenario.start
        if not self.has_unit and (problem := unit_problem(self.durations_s, ours_s)):
            raise self.file.refusal(problem)
        origin_s, notes = 0.0, [*self.notes]
        if self.clock.assumed_utc:
            notes.append("Measured times without a zone were taken as UTC; --tz sets another.")
        if self.ends_s[0] > _LONGEST_OFFSET_S and start:
            origin_s = self.clock.microseconds(start) / 1e6
        elif self.ends_s[0] > _LONGEST_OFFSET_S:
            origin_s = self.ends_s[0] - self.durations_s[0]
            notes.append(
                "The scenario has no start, so the run starts with the first measured step."
            )
        ends_s = self.ends_s - origin_s
        if not ((ends_s > 0) & (ends_s - self.durations_s < run.end_ps / SECOND)).any():
            first = f"{ends_s[0]:g} s"
            if start and origin_s:
                first = f"{moment(round(self.ends_s[0] * 1e6)):%Y-%m-%d %H:%M:%S} UTC (see --tz)"
            raise self.file.refusal(
                f"has no step within the run, which goes from {format_run_time(0, start)} to "
                f"{format_run_time(run.end_ps, start)}; its first is at {first}"
            )
        return Points(ends_s, self.durations_s, notes)


def _from_log(log: StepLog, file: InputFile, clock: TimeReader) -> StepTimes:
    """A step ends when its line is written."""
    stamps, numbers = [*filter(None, log.stamps)], log.numbers
    if len(stamps) < len(numbers):
        ends_s = np.cumsum(log.durations_s * np.diff(numbers, prepend=numbers[0] - log.averaged))
        return StepTimes(ends_s, log.durations_s, True, [UNTIMED], numbers)
    try:
        ends_s = np.array([clock.read(each, None, None) for each in stamps]) / SECOND_US
    except ValueError as reason:
        raise file.refusal(str(reason)) from None
    order = np.argsort(ends_s, kind="stable")
    return StepTimes(ends_s[order], log.durations_s[order], True, [], numbers[order])


def read_measured(path: Path, clock: TimeReader) -> MeasuredSteps:
    file = InputFile(path)
    log = next(iter(read_log(file).step_logs), None)
    times = _from_log(log, file, clock) if log else read_step_times(file, clock)
    return MeasuredSteps(**vars(times), file=file, clock=clock, log=log)
