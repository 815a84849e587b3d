"""What a QP meets beyond its own data's first path: another job, and loss on other links."""

from statistics import mean

import pytest

from tests.sim import flows, scenario, simulate
from twin.engine.closeups.neighbours import Neighbours

FIDELITIES = "packet", "hybrid"
SMALL = {"op": "all_reduce", "size": "64kB"}
BULK = {"op": "all_to_all", "size": "4MB"}
NARROW = {"planes": 1, "gpus_per_t0": 8, "oversubscription": 4}


def beside(fidelity, own, theirs, **settings):
    jobs = {"other": {"nodes": theirs, "step": [BULK], "library": "ideal"}} if theirs else {}
    settings = {"fabric": NARROW, "workload": {"nodes": own}, "other_jobs": jobs} | settings
    return mean(simulate(scenario(SMALL, steps=20, fidelity=fidelity, **settings)).durations_ps)


@pytest.mark.parametrize("transport", ["mrc", "infiniband"])
def test_a_small_op_waits_in_the_queues_of_another_job(transport):
    """Its fair share alone would let it through in less than half of the time."""
    setting = {"transport": {"kind": transport}}
    packet, hybrid = (beside(each, "0,8", "1-7,9-15", **setting) for each in FIDELITIES)
    assert packet > 2 * beside("packet", "0,8", None, **setting)
    assert hybrid == pytest.approx(packet, rel=0.25)


def test_a_job_on_other_links_costs_nothing():
    assert beside("hybrid", "0,8", "16-31", gpus=32) == beside("hybrid", "0,8", None, gpus=32)


def lossy_trunks(fidelity, *faults):
    """The sender's uplinks on which loss makes a step wait for a timeout."""
    settings = {
        "gpus": 8,
        "fabric": {"planes": 1, "gpus_per_t0": 4, "t1_per_plane": 4, "links_per_pair": 1},
        "transport": {"kind": "roce", "converge_after": "50us", "reroute_after": "20us"},
        "fidelity": fidelity,
        "steps": 40,
    }
    step, found = [{"op": "compute", "time": "1ms"}, flows((0, 6, "4kB"))], set()
    for t1 in range(4):
        loss = {"kind": "loss", "target": f"p0-t0-0/p0-t1-{t1}", "rate": "20%", "at": "10us"}
        steps_ps = simulate(scenario(*step, faults=[loss, *faults], **settings)).durations_ps
        if max(steps_ps) > 2 * min(steps_ps):
            found.add(t1)
    return found


def test_loss_counts_where_only_answers_pass_and_where_a_qp_moves():
    first = lossy_trunks("packet")
    assert len(first) == 2
    assert lossy_trunks("hybrid") == first
    downs = [{"kind": "down", "target": f"p0-t1-{t1}", "at": "100us"} for t1 in first]
    later = lossy_trunks("packet", *downs)
    assert later - first
    assert lossy_trunks("hybrid", *downs) == later


def test_an_op_without_a_path_is_not_run_beside_its_neighbour(monkeypatch):
    """It would wait out a whole close-up's budget of the other job's packets."""
    rounds, times_ps = [], Neighbours._times_ps

    def counted(self, scaled, experiment, script):
        found = times_ps(self, scaled, experiment, script)
        rounds.append((bool(experiment.scenario.other_jobs), len(found)))
        return found

    monkeypatch.setattr(Neighbours, "_times_ps", counted)
    beside("hybrid", "0,8", "1-7,9-15", faults=[{"kind": "down", "target": "nic3", "at": "300us"}])
    assert sum(is_beside for is_beside, _ in rounds) == len(rounds) // 2
    assert rounds.count((False, 0)) == 1
