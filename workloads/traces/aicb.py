"""Schedules an AICB workload: its rows forward and then backward, on every pipeline stage."""

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from workloads.program import Groups, Numbers
from workloads.traces.aicb_file import Header, Phase, Row, read_aicb
from workloads.traces.tracks import Exchange, Op, Sends, Task, TraceError, Track


def aicb_tracks(text: str, name: str, job_ranks: int) -> list[Track]:
    """Ranks count through TP, then EP, the rest of DP, and PP."""
    header, rows = read_aicb(text, name)
    ranks = header.gpus or job_ranks
    if ranks > job_ranks:
        raise TraceError(
            f"{name}: is for {ranks} GPUs (all_gpus), and the job has {job_ranks}; "
            "give it more, or lower all_gpus"
        )
    if ranks % (header.tp * header.ep * header.pp):
        raise TraceError(
            f"{name}: TP {header.tp} x EP {header.ep} x PP {header.pp} must divide "
            f"the job's {ranks} GPUs, and does not"
        )
    grid = np.arange(ranks).reshape(header.pp, -1, header.ep, header.tp)
    stages = [_Stage(each) for each in grid]
    cuts = _cuts(rows, header.microbatches) if header.pp > 1 else [0, len(rows)]
    _schedule(header, rows, cuts, stages)
    return [stage.track() for stage in stages]


def _cuts(rows: Sequence[Row], microbatches: int) -> list[int]:
    """Where microbatches begin and end: the longest block of rows that comes so many times in a
    row, or failing that, equal parts.
    """
    codes = np.unique([repr(row) for row in rows], return_inverse=True)[1]
    for length in range(len(rows) // microbatches if microbatches > 1 else 0, 0, -1):
        start = 0
        for repeats, run in groupby((codes[length:] == codes[:-length]).tolist()):
            count = len(list(run))
            if repeats and count >= (microbatches - 1) * length:
                return [start + length * each for each in range(microbatches + 1)]
            start += count
    parts = min(microbatches, max(1, len(rows)))
    return [len(rows) * each // parts for each in range(parts + 1)]


def _schedule(header: Header, rows: Sequence[Row], cuts: list[int], stages: list["_Stage"]) -> None:
    def forward(stage: _Stage, part: range) -> None:
        for row in part:
            stage.run(rows[row].forward)

    def backward(stage: _Stage, part: range) -> None:
        for row in part if header.policy == "MICRO" else reversed(part):
            if row in header.checkpoint_initiates:
                saved = max((each for each in header.checkpoints if each <= row), default=0)
                forward(stage, range(saved, row))
            stage.run(rows[row].input_gradient)
            stage.run(rows[row].weight_gradient, overlaps=True)

    head, tail = range(cuts[0]), range(cuts[-1], len(rows))
    microbatches = [range(*bounds) for bounds in pairwise(cuts)]
    passes = (
        (forward, stages, head, microbatches, tail),
        (backward, stages[::-1], tail, microbatches[::-1], head),
    )
    for run, pipeline, before, parts, after in passes:
        for stage in pipeline:
            run(stage, before)
        for part in parts:
            for stage, following in zip(pipeline, [*pipeline[1:], None], strict=True):
                run(stage, part)
                if following:
                    stage.send(following, header.pp_bytes)
        for stage in pipeline:
            run(stage, after)
    for stage in stages:
        stage.update(sum(row.update_ps for row in rows))


class _Stage:
    """One chain of tasks, beside which the weight gradients' collectives form a second."""

    def __init__(self, grid: Numbers) -> None:
        replicas, ep, tp = grid.shape
        self._ranks = grid.ravel()
        self._groups = {
            "tp": Groups(self._ranks, tp),
            "dp": Groups(grid.transpose(2, 0, 1).ravel(), replicas * ep),
            "ep": Groups(grid.transpose(0, 2, 1).ravel(), ep),
            "dp_ep": Groups(grid.transpose(1, 2, 0).ravel(), replicas),
        }
        self._tasks: list[Task] = []
        self._last: tuple[int, ...] = ()
        self._last_overlapped: tuple[int, ...] = ()
        self._owed_ps = 0
        self._blocking: list[Op] = []

    def run(self, phase: Phase, overlaps: bool = False) -> None:
        self._owed_ps += phase.time_ps
        groups = self._groups[phase.group]
        for kind in phase.kinds if groups.size > 1 else ():
            op = Exchange(kind, groups, phase.size_bytes)
            self._compute()
            if overlaps:
                self._last_overlapped = self._add(op, self._last + self._last_overlapped)
            else:
                self._block(op)

    def send(self, to: "_Stage", size_bytes: int) -> None:
        op = Sends(self._ranks, to._ranks, np.full(len(self._ranks), size_bytes))
        self._compute()
        self._add(op, self._last)
        to._compute()
        to._last = to._add(op, to._last)

    def update(self, time_ps: int) -> None:
        self._compute()
        self._last += self._last_overlapped
        self._owed_ps = time_ps
        self._compute()

    def track(self) -> Track:
        tp = self._groups["tp"]
        # The step repeats, so what follows the last compute is the first collective.
        ops = [op for op in self._blocking if isinstance(op, Exchange)][:1]
        meets = bool(ops) and all(
            following.groups is tp
            for op, following in pairwise(self._blocking + ops)
            if isinstance(op, int) and isinstance(following, Exchange)
        )
        return Track(self._ranks, self._tasks, tp.size if meets else 1)

    def _compute(self) -> None:
        if self._owed_ps:
            self._block(self._owed_ps)
        self._owed_ps = 0

    def _block(self, op: Op) -> None:
        self._blocking.append(op)
        self._last = self._add(op, self._last)

    def _add(self, op: Op, after: tuple[int, ...]) -> tuple[int, ...]:
        self._tasks.append((op, after))
        return (len(self._tasks) - 1,)
