"""What a restart replaces. A node has three hosts of two GPUs, of which the job uses two."""

import random

import numpy as np
import pytest

from tests.sim import MS, follow, scenario, simulate
from twin.engine.driver.seating import Seating
from twin.engine.layout import Layout
from twin.engine.simulation import Simulation
from twin.jit import NEVER
from twin.study.whatif.today import today

STEP = [{"op": "compute", "time": "1ms"}, {"op": "all_reduce", "size": "8kB"}]
FABRIC = {"gpus_per_node": 6, "gpus_per_host": 2, "planes": 2}
JOB = {"checkpoint_every": "1ms", "restart_takes": "5ms", "timeout": "3ms", "nodes": "0-1"}
both = pytest.mark.parametrize("fidelity", ["packet", "hybrid"])


def down(target, at_ms, **keys):
    return {"kind": "down", "target": target, "at": f"{at_ms}ms"} | keys


def slow(target, at_ms):
    return down(target, at_ms, kind="slow", factor=0.5)


def job(*faults, nodes=2, fidelity="packet", **keys):
    workload = JOB | {"gpus_used_per_node": 4} | keys
    settings = {"fabric": FABRIC, "workload": workload, "fidelity": fidelity, "faults": [*faults]}
    return scenario(*STEP, gpus=6 * nodes, steps=25, **settings)


def restarts(run):
    return [event for event in run.events if event.event == "restart"]


def moves(run):
    return [event.details.get("hosts") for event in restarts(run)]


@both
def test_a_spare_of_the_same_node_replaces_the_host_with_all_that_ails_it(fidelity):
    run = simulate(job(slow("gpu8", 0), down("gpu9", 3), fidelity=fidelity))
    assert (run.outcome.status, moves(run)) == ("completed", [[[4, 5]]])
    assert "host5 replaces host4" in restarts(run)[0].message
    assert run.durations_ps[0] > 2 * MS > 1.1 * MS > run.durations_ps[-1]


@both
def test_later_faults_follow_the_hosts(fidelity):
    for target, is_felt in (("gpu3", False), ("gpu5", True)):
        run = simulate(job(down("host1", 2), slow(target, 15), fidelity=fidelity))
        assert (run.durations_ps[-1] > 2 * MS) == is_felt


@both
def test_a_job_is_given_up_when_no_spare_is_left(fidelity):
    run = simulate(job(down("host1", 2), down("host2", 15), fidelity=fidelity))
    assert (run.outcome.status, moves(run)) == ("job_failed", [[[1, 2]]])
    assert "given up, as too few spares are left for host2" in run.outcome.failure


def test_it_waits_for_a_repair_which_makes_a_spare_again():
    run = simulate(job(down("host1", 2, **{"for": "60ms"}), down("host0", 15)))
    assert (run.outcome.status, moves(run)) == ("completed", [[[1, 2]], [[0, 1]]])
    assert restarts(run)[1].time_ps == 62 * MS + 1


@both
def test_an_idle_node_takes_over_when_its_own_has_too_few(fidelity):
    faults = slow("gpu12", 0), down("node0", 2), down("node0", 13), slow("host7", 20)
    run = simulate(job(*faults, nodes=3, fidelity=fidelity))
    assert (run.outcome.status, moves(run)) == ("completed", [[[0, 7], [1, 8]]])
    assert run.durations_ps[-1] > 2 * MS > 1.1 * MS > run.durations_ps[5]


def test_another_jobs_node_is_no_spare():
    mine = job(down("node0", 2), nodes=3)
    other = scenario(STEP[0], gpus=18, fabric=FABRIC, workload={"nodes": 2}).workload
    other = other.model_copy(update={"steps": None})
    run = simulate(mine.model_copy(update={"other_jobs": {"other": other}}))
    assert "too few spares" in run.outcome.failure


@pytest.mark.parametrize(("spare", "stays_slow"), [("host", False), ("part", True)])
def test_spares_from_outside_never_run_out_and_leave_wider_faults(spare, stays_slow):
    faults = slow("gpu0", 0), down("nic*/p0", 0), down("gpu1", 3), down("gpu1", 15)
    run = simulate(job(*faults, gpus_used_per_node=None, spare=spare))
    assert (run.outcome.status, moves(run)) == ("completed", [None, None])
    assert (run.durations_ps[-1] > 2 * MS) == stays_slow
    assert not any("nic*/p0" in event.details["spares"] for event in restarts(run))


def test_todays_cluster_has_the_spares_that_there_were():
    now = today(job(slow("gpu2", 0), down("host1", 2), slow("gpu5", 20), down("host0", 30)))
    assert [fault.target for fault in now.past] == [("gpu2",), ("host1",)]
    assert [fault.target for fault in now.in_force] == [("gpu3",), ("host0",)]


def test_a_node_keeps_its_hosts_together_through_any_moves():
    dice, seating = random.Random(1), Seating(job(nodes=5).fabric.topology)
    for _ in range(200):
        old, new = dice.sample(range(15), 2)
        place = seating.places[old]
        seating.move_in({old: new})
        assert seating.places[new] == place
        assert sorted(seating.places) == list(range(15))
        assert not np.ptp(seating.places.reshape(5, 3) // 3, axis=1).any()


def test_a_snapshot_keeps_the_places_and_so_does_another_sharding():
    moved = job(down("host1", 2), slow("gpu5", 12) | {"for": "8ms"})
    whole = simulate(moved)
    assert simulate(moved, nic_actors=2, switch_actors=1).digest == whole.digest
    with Simulation(moved, Layout(local=True)) as simulation:
        simulation.hold_at(15 * MS)
        next(update for update in simulation.updates() if update.now_ps == 15 * MS)
        snapshot = simulation.snapshot()
    with Simulation(moved, Layout(local=True), snapshot=snapshot) as simulation:
        simulation.hold_at(NEVER)
        rest = follow(simulation).steps
    assert rest == whole.steps[-len(rest) :]
    assert whole.durations_ps[-len(rest)] > 2 * MS > 1.1 * MS > whole.durations_ps[-1]
