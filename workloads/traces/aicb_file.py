"""Reads an AICB (SimAI) workload file: a header, a count, and a row for each layer."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from workloads.traces.ops import LARGEST_BYTES, LONGEST_PS, Kind, TraceError

_POLICIES = ("HYBRID_TRANSFORMER_FWD_IN_BCKWD", "HYBRID_TRANSFORMER", "DATA", "MICRO")
_SIZES = {
    "model_parallel_NPU_group": "tp",
    "ep": "ep",
    "expert_parallel_npu_group": "ep",
    "pp": "pp",
    "vpp": "vpp",
    "ga": "microbatches",
    "all_gpus": "gpus",
}
_LISTS = ("checkpoints", "checkpoint_initiates")
_KEYS = {key.lower(): key for key in (*_SIZES, *_LISTS, "pp_comm", "mode")}
_KINDS: dict[str, tuple[Kind, ...]] = {
    "NONE": (),
    "ALLREDUCE": ("all_reduce",),
    "ALLGATHER": ("all_gather",),
    "REDUCESCATTER": ("reduce_scatter",),
    "ALLTOALL": ("all_to_all",),
    "ALLREDUCEALLTOALL": ("all_reduce", "all_to_all"),
    "BROADCAST": ("broadcast",),
}
_FIELDS = 12
_PS_PER_TICK = 1000


class Phase(NamedTuple):
    """Compute, and then collectives in the groups tp, dp, ep or dp_ep."""

    time_ps: int
    kinds: tuple[Kind, ...]
    group: str
    size_bytes: int


class LayerRow(NamedTuple):
    forward: Phase
    input_gradient: Phase
    weight_gradient: Phase
    update_ps: int


@dataclass
class AicbHeader:
    policy: str
    tp: int = 1
    ep: int = 1
    pp: int = 1
    vpp: int = 1
    microbatches: int = 1
    gpus: int | None = None
    pp_bytes: int = 0
    is_inference: bool = False
    checkpoints: tuple[int, ...] = ()
    checkpoint_initiates: tuple[int, ...] = ()


def read_aicb(text: str, name: str) -> tuple[AicbHeader, list[LayerRow]]:
    lines = [
        (f"{name}:{number}", line.split())
        for number, line in enumerate(text.split("\n"), start=1)
        if line.strip() and not line.lstrip().startswith("#")
    ]
    if not lines or lines[0][1][0].upper() not in _POLICIES:
        raise TraceError(
            f"{name}: is neither a Chakra trace (PREFIX.0.et) nor an AICB workload, "
            f"whose first word is one of {', '.join(_POLICIES)}; "
            "a PyTorch profiler trace must end in .json or .json.gz"
        )
    header = _header(*lines[0])
    if len(lines) < 2:
        raise TraceError(f"{name}: is truncated: it ends before the number of rows")
    declared, held = _number(" ".join(lines[1][1]), "the number of rows", lines[1][0]), lines[2:]
    if declared != len(held):
        fault = "is truncated: it " if len(held) < declared else ""
        raise TraceError(f"{name}: {fault}declares {declared} rows and holds {len(held)}")
    for row in (*header.checkpoints, *header.checkpoint_initiates):
        if row >= declared:
            raise TraceError(
                f"{lines[0][0]}: there is no row {row} to recompute; rows count from 0"
            )
    return header, [_row(*line) for line in held]


def _number(word: str, what: str, place: str, least: int = 0, most: int = LARGEST_BYTES) -> int:
    try:
        value = float(word)
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        raise TraceError(f"{place}: {what} must be a number from {least} to {most}, not {word!r}")
    return round(value)


def _header(place: str, words: list[str]) -> AicbHeader:
    header = AicbHeader(words[0].upper())
    rest = iter(" ".join(words[1:]).replace(":", " ").split())
    for word in rest:
        if (key := _KEYS.get(word.lower())) is None:
            raise TraceError(
                f"{place}: {word!r} is unknown; use one of {', '.join(_KEYS.values())}"
            )
        value = _number(next(rest, ""), key, place, least=int(key in _SIZES))
        if key in _LISTS:
            rows = (_number(next(rest, ""), f"each row of {key}", place) for _ in range(value))
            setattr(header, key, tuple(rows))
        elif key == "mode":
            if value > 1:
                raise TraceError(f"{place}: mode must be 1 for inference or 0, not {value}")
            header.is_inference = value == 1
        else:
            setattr(header, _SIZES.get(key, "pp_bytes"), value)
    return header


def _time_ps(word: str, place: str) -> int:
    """A time in picoseconds. The files write 1 for nothing, in times and in sizes."""
    ticks = _number(word, "a time in ns", place, most=LONGEST_PS // _PS_PER_TICK)
    return ticks * _PS_PER_TICK if ticks > 1 else 0


def _row(place: str, words: list[str]) -> LayerRow:
    if len(words) != _FIELDS:
        hint = "; the file may be truncated" if len(words) < _FIELDS else ""
        raise TraceError(f"{place}: a row has {_FIELDS} fields, and this has {len(words)}{hint}")
    phases = []
    for first, usual in ((2, "tp"), (5, "tp"), (8, "dp")):
        time, collective, size = words[first : first + 3]
        match = re.fullmatch(r"([A-Z]+)(?:_(EP|DP_EP))?", collective.upper())
        if match is None or match[1] not in _KINDS:
            raise TraceError(
                f"{place}: {collective!r} is unknown; use one of {', '.join(_KINDS)}, "
                "with _EP or _DP_EP behind it if need be"
            )
        size_bytes = _number(size, "a size in bytes", place)
        kinds = _KINDS[match[1]] if size_bytes > 1 else ()
        phases.append(Phase(_time_ps(time, place), kinds, (match[2] or usual).lower(), size_bytes))
    forward, input_gradient, weight_gradient = phases
    return LayerRow(forward, input_gradient, weight_gradient, _time_ps(words[-1], place))
