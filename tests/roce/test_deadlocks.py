"""Ports that wait for each other in a ring."""

import numpy as np
import pytest

from tests.roce.cases import setting
from tests.sim import MS, flows, simulate
from twin.fabric.topology import Topology


@pytest.fixture
def swapped_cables(monkeypatch):
    """The one T1's two cables change places, so what it should send on comes back to it."""
    wired = Topology.peers

    def peers(self, ports):
        swap = np.arange(self.ports)
        swap[-2:] = swap[-1], swap[-2]
        return swap[wired(self, swap[ports])]

    monkeypatch.setattr(Topology, "peers", peers)


@pytest.mark.usefixtures("swapped_cables")
@pytest.mark.parametrize(("kind", "cause"), [("pfc", "pfc"), ("static", "credit")])
@pytest.mark.parametrize("keys", [{}, {"ib_timeout": 7, "ib_retry_count": 0}])
def test_a_routing_loop_deadlocks_and_no_qp_is_blamed(kind, cause, keys):
    fabric = {"gpus_per_t0": 2, "t1_per_plane": 1, "links_per_pair": 1, "queue": "100kB"}
    scenario = setting(kind, flows((0, 2, "9MB"), (1, 3, "9MB")), gpus=4, fabric=fabric, keys=keys)
    result = simulate(scenario)
    (event,) = result.events
    assert (result.outcome.status, result.outcome.qp_failures) == ("job_failed", 0)
    assert event.details["cause"] == f"{cause}_deadlock"
    assert event.details["ports"] == ["p0-t0-0 port 2", "p0-t1-0 port 1"]
    assert result.end_ps <= MS
    assert simulate(scenario, nic_actors=2, switch_actors=3).digest == result.digest
