"""The keys for what NCCL achieves on a cluster, against what they say that they add."""

import pytest

from tests.sim import simulate
from tests.study.calibrate.made_up import steps_s
from twin.engine.estimate import estimate
from twin.scenario import ScenarioError, load

FABRIC = {"gpus": 4, "gpus_per_node": 2, "planes": 1}


def step_us(op, size, fidelity="packet", **keys):
    job = {"step": [{"op": op, "size": size}], **keys}
    return 1e6 * steps_s({"fidelity": fidelity, "fabric": FABRIC, "workload": job})[0]


@pytest.mark.parametrize("fidelity", ["packet", "hybrid"])
@pytest.mark.parametrize("op", ["all_gather", "all_to_all"])
def test_half_the_efficiency_doubles_the_time_of_the_bytes(op, fidelity):
    halved_us = step_us(op, "16MiB", fidelity, nic_efficiency="50%")
    assert halved_us == pytest.approx(2 * step_us(op, "16MiB", fidelity), rel=0.08)


def test_the_first_rule_that_matches_adds_its_time():
    rules = [
        {"ranks": 8, "delay": "1ms"},
        {"op": "all_gather", "up_to": "64kB", "delay": "1ms"},
        {"nodes": 2, "delay": "50us", "copy_rate": "10GB/s"},
        {"delay": "1ms"},
    ]
    added_us = step_us("all_gather", "1MB", tuning=rules) - step_us("all_gather", "1MB")
    assert added_us == pytest.approx(50 + 100, rel=0.01)


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ({"op": "all_gather"}, "rule 0: has no effect"),
        ({"op": "all_gather", "algorithm": "tree"}, "only all_reduce"),
        ({"op": "all_to_all", "protocol": "ll"}, "follow from its size"),
        ({"upto": "1MB"}, "did you mean up_to"),
    ],
)
def test_a_rule_that_cannot_act_is_refused(rule, complaint):
    job = {"step": [{"op": "all_gather", "size": "1MB"}], "tuning": [rule]}
    with pytest.raises(ScenarioError, match=complaint):
        load({"fabric": FABRIC, "workload": job})


def test_deepeps_low_latency_kernels_are_slowed_too():
    fabric = {"system": "hgx-h100", "gpus": 16}
    job = {"model": "mixtral-8x7b", "parallel": {"tp": 1, "pp": 1, "ep": 8}, "placement": "rail"}
    job |= {"dispatch": "deepep_low_latency", "overlap": "0%"}
    usual_s, slowed_s = (
        estimate(load({"fabric": fabric, "workload": job | keys})).step_s
        for keys in ({}, {"all_to_all_efficiency": "25%"})
    )
    assert slowed_s > 1.1 * usual_s


def test_results_stay_right_under_a_low_efficiency():
    job = {"step": [{"op": "all_reduce", "size": "64kB"}], "nic_efficiency": "5%"}
    found = simulate(load({"fabric": FABRIC, "payload": True, "workload": job}))
    assert found.outcome.status == "completed"
