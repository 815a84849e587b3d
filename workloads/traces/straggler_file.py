"""Reads the table of operations of ByteDance's StragglerAnalysis, as one capture for each rank.

It has a row for each operation of one rank in each tensor-parallel group, with times and no sizes.
"""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from workloads.traces.kineto_calls import MOST_RANKS, NcclCall
from workloads.traces.kineto_file import Kernel, KinetoFile, Step
from workloads.traces.ops import LONGEST_PS, TraceError

MOST_ROWS = 2_000_000
_COLUMNS = ("rank", "stage", "dp_rank", "step", "optype", "start_ts", "duration")
_PS_PER_S = 10**12
_COMPUTE = ("forward-compute", "backward-compute", "optimizer", "gc", "layernorm-grads-all-reduce")
"""The last is within a tensor-parallel group, whose other traffic is hidden in the compute too."""
_CLIP = "optimizer-clip-main-grad"
_SENDS = {
    "forward-send": ("send", 1),
    "forward-recv": ("receive", -1),
    "backward-send": ("send", -1),
    "backward-recv": ("receive", 1),
}
_COLLECTIVES = {
    "params-all-gather": ("all_gather", "replicas"),
    "grads-reduce-scatter": ("reduce_scatter", "replicas"),
    "separate-grads-all-reduce": ("all_reduce", "replicas"),
    "embedding-grads-all-reduce": ("all_reduce", "ends"),
}


class _Row(NamedTuple):
    rank: int
    stage: int
    replica: int
    step: int
    op: str
    start_ps: int
    duration_ps: int


def read_stragglers(content: bytes, name: str) -> list[KinetoFile]:
    rows = _rows(content, name)
    ranks = {(row.stage, row.replica): row.rank for row in rows}
    stages, replicas = (1 + max(each) for each in zip(*ranks, strict=True))
    ordered = sorted({row.rank for row in rows})
    stride = ordered[1] - ordered[0] if len(ordered) > 1 else 1
    world_size = stride * len(ordered)
    is_grid = len(ranks) == stages * replicas == len(ordered) and min(map(min, ranks)) >= 0
    if not is_grid or world_size > MOST_RANKS or ordered != [*range(0, world_size, stride)]:
        raise TraceError(f"{name}: must have one rank for each stage and dp_rank, evenly spaced")
    by_rank: dict[int, dict[int, list[_Row]]] = defaultdict(lambda: defaultdict(list))
    clips_ps: dict[tuple[int, int], int] = {}
    spans_ps: dict[int, tuple[int, int]] = {}
    for row in sorted(rows, key=lambda each: (each.start_ps, each.duration_ps)):
        by_rank[row.rank][row.step].append(row)
        start_ps, end_ps = spans_ps.get(row.step, (row.start_ps, 0))
        spans_ps[row.step] = start_ps, max(end_ps, row.start_ps + row.duration_ps)
        if row.op == _CLIP:
            key = row.step, row.replica
            clips_ps[key] = min(row.duration_ps, clips_ps.get(key, row.duration_ps))
    files = []
    for (stage, replica), rank in ranks.items():
        pipeline = tuple(ranks[each, replica] for each in range(stages))
        groups = {
            "pipeline": pipeline,
            "replicas": tuple(ranks[stage, each] for each in range(replicas)),
            "ends": tuple(dict.fromkeys([pipeline[0], pipeline[-1]])),
        }
        steps = []
        for number, own in sorted(by_rank[rank].items()):
            step = Step(number, *spans_ps[number], *spans_ps[number])
            _fill(step, own, groups, clips_ps.get((number, replica), 0))
            steps.append(step)
        files.append(KinetoFile(f"{name}, rank {rank}", rank, world_size, None, None, steps))
    return files


def _fill(
    step: Step, rows: Sequence[_Row], groups: Mapping[str, tuple[int, ...]], clip_ps: int
) -> None:
    """Compute is on stream 0, and a call on the first other that is free or is its batch's."""
    streams: list[tuple[int, int]] = []
    for row in rows:
        start_ps, time_ps, peer = row.start_ps, row.duration_ps, None
        if row.op in _COMPUTE:
            step.kernels.append(Kernel(row.op, 0, start_ps, time_ps, start_ps))
            continue
        if row.op == _CLIP:
            # The stages agree on the gradients' norm. What the last of them took is the work.
            op, group, time_ps = "barrier", groups["pipeline"], time_ps - clip_ps
            step.kernels.append(Kernel(row.op, 0, start_ps + time_ps, clip_ps, start_ps + 1))
        elif row.op in _SENDS:
            (op, away), group = _SENDS[row.op], groups["pipeline"]
            peer = group[(row.stage + away) % len(group)]
        else:
            op, group = _COLLECTIVES[row.op][0], groups[_COLLECTIVES[row.op][1]]
        span = start_ps, start_ps + time_ps
        free = (n for n, last in enumerate(streams) if last == span or last[1] <= start_ps)
        stream = next(free, len(streams))
        streams[stream : stream + 1] = [span]
        size = 0 if op == "barrier" else None
        step.calls.append(
            NcclCall(op, size, group, len(group), peer, 1 + stream, start_ps, time_ps, start_ps)
        )


def _rows(content: bytes, name: str) -> list[_Row]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise TraceError(
            f"{name}: reading Parquet needs the package pyarrow; "
            "install it with: pip install 'mrc-twin[parquet]'"
        ) from None
    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        if absent := [each for each in _COLUMNS if each not in file.schema_arrow.names]:
            raise TraceError(
                f"{name}: is not a StragglerAnalysis trace: it has no column {absent[0]}"
            )
        if not 0 < (count := file.metadata.num_rows) <= MOST_ROWS:
            raise TraceError(f"{name}: has {count:,} rows, and must have 1 to {MOST_ROWS:,}")
        table = file.read(list(_COLUMNS), use_threads=False)
    except (ArrowException, OSError):
        raise TraceError(f"{name}: is damaged, or is not a Parquet file") from None
    return [*_checked(zip(*(table[each].to_pylist() for each in _COLUMNS), strict=True), name)]


def _checked(
    table: Iterator[tuple[int, int, int, int, str, float, float]], name: str
) -> Iterator[_Row]:
    known = (*_COMPUTE, _CLIP, *_SENDS, *_COLLECTIVES)
    for number, (rank, stage, replica, step, op, *times_s) in enumerate(table, start=1):
        if op not in known:
            raise TraceError(
                f"{name}: row {number}: optype {op!r} is not one of {', '.join(known)}"
            )
        if any(type(each) is not int for each in (rank, stage, replica, step)) or not all(
            type(each) in (int, float) and 0 <= each * _PS_PER_S <= LONGEST_PS for each in times_s
        ):
            raise TraceError(
                f"{name}: row {number}: needs whole numbers for {', '.join(_COLUMNS[:4])}, and "
                "seconds within the step for start_ts and duration"
            )
        start_ps, duration_ps = (round(each * _PS_PER_S) for each in times_s)
        yield _Row(rank, stage, replica, step, op, start_ps, duration_ps)
