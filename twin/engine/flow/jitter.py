"""Finds the member of a cohort whose compute has the largest jitter.

That depends on nothing that happens in a run. So in a large job a second thread draws it for the
next step, while the first simulates this one. A draw that is not ready is made on the spot.
"""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import cast

import numpy as np

from twin.engine.flow.state import COMPUTE, Cohort, Draw, Model
from twin.engine.packet.ranks import draws
from twin.jit import (
    F64,
    I32,
    NONE,
    Record,
    Table,
    apart,
    concurrent_entry,
    inline,
    random,
    table,
    table_of,
)
from twin.jit.intrinsics import choose

LEAST_DRAWS = 200_000
"""A step with fewer takes a millisecond to draw, which is not worth a thread."""


class SharedCompute(Record):
    """A compute task of a role whose cohorts have several members."""

    node: I32
    first_member: I32
    members: I32
    """Of each cohort."""
    cohorts: I32


@inline
def _deviation(seed: int, gpu: int, node: int, step: int) -> float:
    return random.normal(draws.jitter_key(seed, gpu, node), step)


@apart
def _bound_deviations(
    seed: int, gpus: Table[I32], first: int, count: int, node: int, step: int, bounds: Table[F64]
) -> None:
    for place in range(count):
        key = draws.jitter_key(seed, gpus[first + place], node)
        bounds[place] = random.normal_square_bound(key, step)


@inline
def _largest(
    seed: int, gpus: Table[I32], first: int, count: int, node: int, step: int, bounds: Table[F64]
) -> tuple[float, int]:
    """Draw for the member with the highest bound, and then only for those that could beat it."""
    _bound_deviations(seed, gpus, first, count, node, step, bounds)
    likeliest, highest = 0, bounds[0]
    for place in range(1, count):
        likeliest = choose(bounds[place] > highest, place, likeliest)
        highest = max(highest, bounds[place])
    slowest, bounds[likeliest] = int(gpus[first + likeliest]), -math.inf
    most = _deviation(seed, slowest, node, step)
    for place in range(count):
        if bounds[place] > most * abs(most):
            deviation = _deviation(seed, gpus[first + place], node, step)
            if deviation > most:
                most, slowest = deviation, gpus[first + place]
    return most, slowest


@inline
def row_of(model: Model, task: int, cohort: Cohort) -> int:
    """The row in `draws` for a compute task of a cohort with several members, or NONE."""
    half = cohort.step & 1
    if cohort.job or model.drawn_steps[half] != cohort.step:
        return NONE
    return half * (len(model.draws) >> 1) + task + model.places[model.tasks[task].place].to_draw


@inline
def largest_deviation(model: Model, task: int, cohort: Cohort, node: int) -> float:
    """It also sets the cohort's slowest."""
    row = row_of(model, task, cohort)
    if row != NONE:
        cohort.slowest = model.draws[row].gpu
        return model.draws[row].deviation
    first, count = cohort.first_member, cohort.members
    deviation, cohort.slowest = _largest(
        model.seed, model.members, first, count, node, cohort.step, model.scratch
    )
    return deviation


@concurrent_entry
def _draw_step(
    seed: int,
    step: int,
    computes: Table[SharedCompute],
    gpus: Table[I32],
    bounds: Table[F64],
    drawn: Table[Draw],
) -> None:
    row = 0
    for index in range(len(computes)):
        node, count = computes[index].node, computes[index].members
        for cohort in range(computes[index].cohorts):
            first = computes[index].first_member + cohort * count
            drawn[row].deviation, drawn[row].gpu = _largest(
                seed, gpus, first, count, node, step, bounds
            )
            row += 1


def _shared_computes(model: Model) -> Table[SharedCompute]:
    """Those of job 0. It also sets where their draws lie."""
    cohorts = model.cohorts[(model.cohorts["job"] == 0) & (model.cohorts["members"] > 1)]
    first_places = model.tasks["place"][cohorts["first_task"]]
    computes, row = [], 0
    for first_place, index in zip(*np.unique(first_places, return_index=True), strict=True):
        first = cohorts[index]
        places, count = model.places[first_place:][: first["tasks"]], int(first["stride"])
        own = np.flatnonzero(model.ops["kind"][places["op"]] == COMPUTE)
        places["to_draw"][own] = row + (np.arange(len(own)) - own) * count - first["first_task"]
        sizes = first["first_member"], first["members"], count
        computes += [(node, *sizes) for node in places["op"][own].tolist()]
        row += len(own) * count
    return table_of(SharedCompute, computes)


class JitterThread:
    """It writes only to the half of `draws` that the model is told not to read."""

    _computes: Table[SharedCompute] | None = None
    _pool: ThreadPoolExecutor | None = None
    _pending: tuple[int, Future[None]] | None = None

    def draw_ahead(self, model: Model) -> None:
        """Call this between the model's kernels."""
        if self._computes is None:
            self._computes = computes = _shared_computes(model)
            if (computes["cohorts"] * computes["members"].astype(np.int64)).sum() >= LEAST_DRAWS:
                self._pool = ThreadPoolExecutor(1, "jitter")
                _draw_step.load()
        if self._pending and self._pending[1].done():
            (step, future), self._pending = self._pending, None
            future.result()
            model.drawn_steps[step & 1] = step
        if self._pending or not self._pool:
            return
        step = int(model.cohorts["step"][model.cohorts["job"] == 0].max()) + 1
        if model.drawn_steps[step & 1] != step and step <= model.jobs["last_step"][0]:
            rows = int(self._computes["cohorts"].sum())
            if not len(model.draws):
                model.draws = table(Draw, 2 * rows)
            model.drawn_steps[step & 1] = NONE
            half = cast("Table[Draw]", model.draws[(step & 1) * rows :])
            given = self._computes, model.members, table(F64, len(model.scratch)), half
            self._pending = step, self._pool.submit(_draw_step, model.seed, step, *given)

    def forget(self, model: Model) -> None:
        """Drop the draws and the thread, which a snapshot cannot hold."""
        model.drawn_steps[:], model.draws = NONE, table(Draw, 0)
        self._computes = self._pool = self._pending = None
