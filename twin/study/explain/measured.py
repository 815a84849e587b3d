"""Places step times that were measured on the real cluster in a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twin.io.files import InputFile
from twin.io.times import TimeReader, moment
from twin.study.calibrate.readers.step_times import StepTimes, read_step_times, unit_problem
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

    def placed(self, run: RecordedRun, steps: Steps) -> Points:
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


def read_measured(path: Path, clock: TimeReader) -> MeasuredSteps:
    file = InputFile(path)
    return MeasuredSteps(**vars(read_step_times(file, clock)), file=file, clock=clock)
