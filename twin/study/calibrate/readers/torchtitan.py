"""TorchTitan's training log, whose `tps` is tokens a second on one GPU."""

import re
from itertools import pairwise
from statistics import median

import numpy as np

from twin.io.files import InputFile
from twin.io.numbers import COUNTS
from twin.study.calibrate.evidence import Evidence, StepLog
from twin.study.calibrate.readers.lines import LineReader

_STEP = re.compile(
    r"(?<!validate )step: *(\d{1,12}) +loss:.*? [tw]ps: *(\d[\d,]{0,15})\s", re.IGNORECASE
)
_CLOCK = re.compile(r"\b(\d\d):(\d\d):(\d\d)(?:[.,](\d{1,9}))?")
_KEYS = {
    "global_batch": re.compile(r"Trainer is initialized.*global batch size (\d{1,10})"),
    "sequence": re.compile(r"Trainer is initialized.*(?:sequence|context) length (\d{1,10})"),
    **{
        f"parallel.{name}": re.compile(rf"device mesh with parallelism.*\b{name}=(\d{{1,7}})")
        for name in ("tp", "pp", "cp", "ep")
    },
}
_DAY_S = 86_400
_LEAST_TICKS = 50
"""The clock times of two lines give a step only if they are so many of the clock's ticks apart."""


class TorchTitanLog(LineReader):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self._job: dict[str, int] = {}
        self._rates: dict[int, int] = {}
        self._clocks_s: dict[int, float] = {}
        self._tick_s = 1.0

    def feed(self, number: int, line: str) -> None:
        if "Trainer is" in line or "device mesh" in line:
            found = {key: pattern.search(line) for key, pattern in _KEYS.items()}
            self._job |= {key: int(match[1]) for key, match in found.items() if match}
        elif "ps:" in line.lower() and (step := _STEP.search(line)):
            try:
                rate = COUNTS.read_whole(step[2])
            except ValueError as reason:
                raise self.file.refusal(f"tps: {reason}", number) from None
            if rate:
                self._rates[int(step[1])] = rate
            if rate and (clock := _CLOCK.search(line[: step.start()])):
                hours, minutes, seconds, part = clock.groups("")
                time_s = 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{part}0")
                self._clocks_s[int(step[1])], self._tick_s = time_s, 0.1 ** len(part)

    def _tokens_per_gpu(self) -> float | None:
        """A step's, from the rate and the time between two lines."""
        gaps = [
            ((self._clocks_s[last] - self._clocks_s[first]) % _DAY_S, last - first, last)
            for first, last in pairwise(sorted(self._clocks_s))
        ]
        tokens = [
            self._rates[last] * gap_s / steps
            for gap_s, steps, last in gaps
            if gap_s >= _LEAST_TICKS * self._tick_s
        ]
        return median(tokens) if tokens else None

    def evidence(self) -> Evidence:
        if not self._rates:
            return Evidence()
        numbers, tokens = sorted(self._rates), self._tokens_per_gpu()
        log = StepLog(
            self.file.path.name,
            np.array(numbers, float),
            (tokens or 1) / np.array([self._rates[each] for each in numbers], float),
            averaged=int(np.median(np.diff(numbers))) if len(numbers) > 1 else 1,
            job=self._job,
            tokens_per_gpu=tokens,
            is_per_token=tokens is None,
        )
        return Evidence(step_logs=[log])
