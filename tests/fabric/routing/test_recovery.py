"""What a fault costs where switches do the routing."""

import pytest

from tests import sim
from tests.sim import MS, US

RING = {"op": "all_reduce", "size": "60kB"}
TRANSPORTS = {
    "ecmp": {"routing": "ecmp", "remap_time": "0s"},  # so that only routing takes time
    "uet": {"kind": "uet"},
    "roce": {"kind": "roce"},
    "infiniband": {"kind": "infiniband"},
}


def end_ps(transport, fabric, *faults, gpus=8, **top):
    settings = {"fabric": fabric, "transport": TRANSPORTS[transport], "faults": list(faults)}
    run = sim.run(RING, gpus=gpus, steps=2, **settings, **top)
    assert run.outcome.status == "completed"
    return run.end_ps


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("target", ["nic2", "p0-t0-1", "p0-t1-*"])
def test_a_fault_known_before_the_run_costs_no_more_than_one_that_starts_with_it(transport, target):
    fabric, fault = {"planes": 1, "gpus_per_t0": 4}, {"kind": "down", "target": target}
    known = end_ps(transport, fabric, fault | {"for": "300us"})
    new = end_ps(transport, fabric, fault | {"for": "300us", "at": "0s"})
    assert 300 * US < known <= new + 50 * US


@pytest.mark.parametrize("fidelity", ["packet", "hybrid"])
def test_only_a_fault_that_outlasts_convergence_waits_for_its_routes(fidelity):
    fault = {"kind": "down", "target": "nic2"}
    brief, long = (
        end_ps("ecmp", {}, fault | {"for": time}, fidelity=fidelity) for time in ("2ms", "450ms")
    )
    assert 2 * MS < brief < 3 * MS
    assert long > (450 + 400) * MS


ZCUBE = {"kind": "zcube", "n": 3}
TRUNKS = [f"p0-t0-{near}/p0-t1-{far}" for near in range(3) for far in range(3)]


@pytest.mark.parametrize("transport", ["ecmp", "uet"])
@pytest.mark.parametrize("direction", ["both", "in", "out"])
def test_no_silent_link_or_switch_of_a_zcube_kills_a_sprayed_job(transport, direction):
    for target in (*TRUNKS, "nic4/p0", "nic4/p1", "p0-t0-2", "p0-t1-1"):
        fault = {"kind": "blackhole", "target": target, "at": "10us", "direction": direction}
        assert end_ps(transport, ZCUBE, fault, gpus=9) < 50 * MS


@pytest.mark.parametrize("transport", ["ecmp", "uet"])
def test_neighbours_in_a_zcube_receive_on_both_ports(transport):
    settings = {"fabric": ZCUBE, "transport": TRANSPORTS[transport]}
    assert sim.run(sim.flows((0, 1, "8MB")), gpus=9, **settings).gbps[0] > 600


@pytest.mark.parametrize("transport", ["ecmp", "uet"])
def test_routing_joins_two_zcube_nics_whichever_port_each_has_left(transport):
    for ports in (["nic2/p0", "nic3/p0"], ["nic2/p0", "nic3/p1"], ["nic0/p1", "nic1/p0"]):
        assert end_ps(transport, ZCUBE, {"kind": "down", "target": ports}, gpus=9) < 5 * MS
