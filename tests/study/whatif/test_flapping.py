"""A port that flaps today bears on every decision about the NIC's other port."""

import pytest

import twin
from tests.sim import scenario

STEP = {"op": "compute", "time": "100ms"}, {"op": "all_reduce", "size": "4kB"}
FABRIC = {"planes": 2, "gpus_per_t0": 2, "t1_per_plane": 2}
QUICK = {"seeds": 2, "local": True}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def night(lasts, *more):
    flaps = [{"kind": "down", "target": "nic0/p0", "at": f"{n}min", "for": lasts} for n in range(4)]
    return scenario(*STEP, gpus=4, fabric=FABRIC, duration="4min", faults=[*flaps, *more])


@pytest.mark.parametrize(("lasts", "dies"), [("15s", True), ("4s", False)])
def test_a_reboot_of_the_other_port_meets_the_next_flap(lasts, dies):
    reboot = {"kind": "reboot", "target": "p1-t0-0", "at": "30s", "for": "10min"}
    whole = twin.run(night(lasts, reboot), local=True).summary
    assert bool(whole["failure"]) == dies
    answer = twin.whatif(night(lasts), "p1-t0-0", for_="10min", **QUICK)
    assert not answer.go
    if dies:
        assert "nic0/p0 flaps" in answer.failure
    else:
        assert answer.slowdown["mean"] == pytest.approx(4 / 56, rel=0.1)
    assert twin.whatif(night(lasts), "p0-t0-0", for_="10min", **QUICK).go


def test_the_other_port_is_not_drained():
    lossy = {"kind": "slow", "target": "nic0/p1", "factor": "1%"}
    answer = twin.triage(night("15s", lossy), "nic0/p1", **QUICK)
    assert answer.best == "keep"
    assert answer.options["drain"]["newly_fatal"][-1]["failure"] == "a flap of nic0/p0"


@pytest.mark.parametrize(("lasts", "repairs"), [("15s", ["nic0/p0"]), ("4s", [])])
def test_risk_counts_a_long_flap_as_down(lasts, repairs):
    answer = twin.risk(night(lasts), groups=0, **QUICK)
    assert list(answer.repairs.target) == repairs and "nic0/p0" in answer.caveats[0]
