"""TorchTitan's training log, whose `tps` is tokens a second on one GPU."""

import math
import re
from itertools import pairwise
from statistics import median

import numpy as np

from twin.io.files import InputFile
from twin.io.numbers import COUNTS
from twin.study.calibrate.evidence import Evidence, StepLog
from twin.study.calibrate.readers.lines import LineReader, stamp_in

_STEP = re.compile(
    r"(?<!validate )step: *(\d{1,12}) +loss:.*? [tw]ps: *(\d[\d,]{0,15})\s", re.IGNORECASE
)
_CLOCK = re.compile(r"\b(\d\d):(\d\d):(\d\d)(?:[.,](\d{1,9}))?")
_START = "(?:Trainer is initialized|Training starts at step).*"
_FIGURES = {
    "global_batch": re.compile(_START + r"global batch size (\d{1,10})"),
    "local_batch": re.compile(_START + r"local batch size (\d{1,10})"),
    "sequence": re.compile(_START + r"(?:sequence|context) length (\d{1,10})"),
    "layers": re.compile(r"Building .*\bn_layers=(\d{1,7})"),
    "hidden size": re.compile(r"Building .*?\bdim=(\d{1,7})"),
}
_MESH = re.compile(r"device mesh with (?:\[([^\]]*)\], \[([\d, ]*)\]|parallelism(.*))")
_GPU = re.compile(r"capacity: (.{1,100}) with [\d.]+GiB")
_CHOICES = {
    "Applied selective activation checkpointing": ("recompute", "selective"),
    "Applied full activation checkpointing": ("recompute", "full"),
    "Applied FSDP to the model": ("data_parallel", "fsdp"),
    "Applied HSDP to the model": ("data_parallel", "fsdp"),
    "Applied DDP to the model": ("data_parallel", "plain"),
    "Swapped to Float8Linear": ("precision", "fp8"),
}
_SET_UP = re.compile("Train(er is|ing starts)|Building |capacity: |Applied |Swapped to")
_DAY_S = 86_400
_LEAST_TICKS = 50
"""The clock times of two lines give a step only if they are so many of the clock's ticks apart."""


def _axes(mesh: re.Match[str]) -> dict[str, int]:
    """The size of each axis of a mesh. Older versions list only those above 1."""
    if mesh[3] is not None:
        return {name: int(size) for name, size in re.findall(r"(\w+)=(\d{1,7})\b", mesh[3])}
    names, sizes = re.findall(r"\w+", mesh[1]), map(int, re.findall(r"\d{1,7}", mesh[2]))
    ones = dict.fromkeys(("tp", "pp", "cp"), 1) | ({} if "dp_shard_in_ep" in names else {"ep": 1})
    return ones | dict(zip(names, sizes, strict=False))


class TorchTitanLog(LineReader):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self._figures: dict[str, int] = {}
        self._axes: dict[str, int] = {}
        self._choices: dict[str, str] = {}
        self._gpu: str | None = None
        self._rates: dict[int, int] = {}
        self._clocks_s: dict[int, float] = {}
        self._stamps: dict[int, str | None] = {}
        self._tick_s = 1.0

    def feed(self, number: int, line: str) -> None:
        if _SET_UP.search(line):
            found = {key: pattern.search(line) for key, pattern in _FIGURES.items()}
            self._figures |= {key: int(match[1]) for key, match in found.items() if match}
            self._choices |= dict(choice for words, choice in _CHOICES.items() if words in line)
            if mesh := _MESH.search(line):
                self._axes = _axes(mesh)
            elif gpu := _GPU.search(line):
                self._gpu = gpu[1]
        elif "ps:" in line.lower() and (step := _STEP.search(line)):
            try:
                rate = COUNTS.read_whole(step[2])
            except ValueError as reason:
                raise self.file.refusal(f"tps: {reason}", number) from None
            if rate:
                self._rates[int(step[1])] = rate
                self._stamps[int(step[1])] = stamp_in(line[: step.start()])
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

    def _job(self) -> dict[str, int | str]:
        figures, axes = self._figures, self._axes
        job: dict[str, int | str] = {**self._choices}
        job |= {key: figures[key] for key in ("global_batch", "sequence") if key in figures}
        job |= {f"parallel.{name}": axes[name] for name in ("tp", "pp", "cp", "ep") if name in axes}
        if axes.get("pp") == 1 and "local_batch" in figures:
            job["micro_batch"] = figures["local_batch"]
        if axes.get("dp_replicate", 1) > 1 and axes.get("dp_shard", 1) > 1:
            job["shard_group"] = axes["dp_shard"] * axes.get("cp", 1)
        return job

    def evidence(self) -> Evidence:
        if not self._rates:
            return Evidence()
        numbers, tokens = sorted(self._rates), self._tokens_per_gpu()
        sizes = [size for name, size in self._axes.items() if name[:2] in ("dp", "tp", "pp", "cp")]
        log = StepLog(
            self.file.path.name,
            np.array(numbers, float),
            (tokens or 1) / np.array([self._rates[each] for each in numbers], float),
            averaged=int(np.median(np.diff(numbers))) if len(numbers) > 1 else 1,
            job=self._job(),
            model={k: self._figures[k] for k in ("layers", "hidden size") if k in self._figures},
            gpu=self._gpu,
            gpus=math.prod(sizes) if sizes else None,
            tokens_per_gpu=tokens,
            is_per_token=tokens is None,
            stamps=tuple(self._stamps[each] for each in numbers),
        )
        return Evidence(step_logs=[log])
