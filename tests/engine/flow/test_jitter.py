"""A cohort computes for as long as its slowest member, though few members are drawn in full."""

import numpy as np
import pytest

import twin
from tests.sim import MS, scenario
from twin.engine import plan, snapshots
from twin.engine.flow import jitter
from twin.engine.flow.shard import FlowShard
from twin.engine.packet.ranks import draws
from twin.jit import F64, NEVER, Table, entry, random, table
from workloads import Compute, Program, Role


@entry
def draw_with_bounds(normals: Table[F64], bounds: Table[F64]) -> None:
    for counter in range(len(normals)):
        normals[counter] = random.normal(7, counter)
        bounds[counter] = random.normal_square_bound(7, counter)


@entry
def jittered_ps(seed: int, gpu: int, step: int, time_ps: int, spread: float) -> int:
    return draws.jittered_ps(seed, gpu, 0, step, time_ps, spread)


def test_the_bound_is_above_every_draw_and_close_to_it():
    normals, bounds = table(F64, 10**6), table(F64, 10**6)
    draw_with_bounds(normals, bounds)
    excess = np.sqrt(bounds) - np.maximum(normals, 0)
    assert excess.min() > 0 and excess.mean() < 0.01


@pytest.mark.parametrize("members", [2, 8, 13, 64])
def test_a_cohort_takes_its_slowest_members_time(members):
    config = scenario({"op": "compute", "time": "1ms"}, gpus=64, steps=200).engine_config
    gpus = np.arange(members)
    program = Program([Compute(gpus, MS, 0.1)], [Role(gpus, [0], [[]], cohort=members)])
    shard = FlowShard(config, program)
    shard.run_until(NEVER, 10**6)
    times_ps = [[jittered_ps(config.seed, g, step, MS, 0.1) for g in gpus] for step in range(200)]
    assert shard.model.now_ps == sum(map(max, times_ps))
    assert shard.model.cohorts["slowest"][0] == np.argmax(times_ps[-1])


def pipeline(steps):
    """Two stages of 32 GPUs in cohorts of 4, which exchange between their computes."""
    workload = {"model": "llama3-8b", "parallel": {"tp": 4, "pp": 2}, "global_batch": 32}
    fabric = {"gpus": 64, "gpus_per_node": 4}
    setting = twin.load({"fabric": fabric, "workload": workload | {"steps": steps}})
    return FlowShard(setting.engine_config, plan.program_of(setting))


def endings(shard, between):
    found = []
    while shard.run_until(shard.now_ps + 20 * MS, 10**6).unfinished:
        found += shard.report().endings.tolist()
        between(shard)
    return found + shard.report().endings.tolist()


def wait_for_draws(shard):
    if shard._jitter._pending:
        shard._jitter._pending[1].result()


def test_draws_from_the_second_thread_change_no_result(monkeypatch):
    expected = endings(alone := pipeline(5), wait_for_draws)
    monkeypatch.setattr(jitter, "LEAST_DRAWS", 1)
    assert endings(helped := pipeline(5), wait_for_draws) == expected
    assert len(alone.model.draws) == 0 and sorted(helped.model.drawn_steps) == [3, 4]

    def spoil(shard):
        wait_for_draws(shard)
        shard.model.draws["deviation"] = 3.0

    assert endings(pipeline(5), spoil) != expected


@pytest.mark.parametrize("is_drawing", [False, True])
def test_a_snapshot_holds_no_draws_and_goes_on_alike(monkeypatch, is_drawing):
    monkeypatch.setattr(jitter, "LEAST_DRAWS", 1)
    shard = pipeline(5)
    while max(shard.model.drawn_steps) < 2 or bool(shard._jitter._pending) != is_drawing:
        wait_for_draws(shard)
        assert shard.run_until(shard.now_ps + 20 * MS, 10**6).unfinished
    restored = snapshots.restore(shard.snapshot(), pipeline(5))
    assert len(restored.model.draws) == 0
    assert endings(restored, wait_for_draws) == endings(shard, wait_for_draws)
    assert max(restored.model.drawn_steps) == 4
