"""The fatal set, against runs at packet fidelity."""

import pytest

from benchmarks.risk.cases import draw_case
from benchmarks.risk.every_element import compare
from tests.sim import flows, scenario
from twin.study.risk import traffic
from twin.study.risk.fatal import Exposure, fatal_set
from twin.study.risk.retries import last_retry_ps

TWO_TIERS = {"planes": 2, "gpus_per_t0": 2, "t1_per_plane": 2}
ALL_TO_ALL = {"op": "all_to_all", "size": "16kB"}


@pytest.mark.parametrize("seed", [*range(56, 68), 205])
def test_it_is_what_trying_every_element_gives(seed, tmp_path):
    tried, fatal, found = compare(draw_case(seed, tmp_path))
    assert found == fatal
    assert tried == 1 or 0 < len(fatal) < tried


@pytest.mark.parametrize(
    "transport",
    [
        {"kind": "roce", "ib_timeout": 12},
        {"kind": "infiniband", "ib_timeout": 6, "shield": False},
    ],
)
@pytest.mark.parametrize("share", [0.9, 1.1])
def test_routing_must_converge_before_the_last_retry(transport, share):
    def cluster(**keys):
        fabric, step = TWO_TIERS | {"planes": 1}, flows((0, 2, "8kB"))
        return scenario(step, gpus=4, fabric=fabric, steps=3, transport=transport | keys)

    converge_ps = round(share * last_retry_ps(cluster().transport))
    _, fatal, found = compare(cluster(converge_after=f"{converge_ps}ps"))
    assert found == fatal
    assert any("-t1-" in name and "," not in name for name in fatal) == (share > 1)


def test_a_dead_port_makes_the_other_fatal_at_both_ends():
    def cluster(*faults):
        return scenario(flows((0, 2, "8kB")), gpus=6, fabric=TWO_TIERS, faults=list(faults))

    added = fatal_set(cluster({"kind": "down", "target": "nic0/p0"})) - fatal_set(cluster())
    assert added.numbers["nic_link"].tolist() == [0 * 2 + 1, 2 * 2 + 1]
    assert added.counts()["t0"] == 2 and not added.counts()["gpu"] and not added.fails_today


def test_a_sampled_all_to_all_keeps_every_pair_of_a_damaged_rank(monkeypatch):
    faults = [{"kind": "down", "target": "nic7/p0"}]
    today = scenario(ALL_TO_ALL, gpus=64, fabric={"planes": 2, "gpus_per_t0": 8}, faults=faults)
    whole = fatal_set(today)
    monkeypatch.setattr(traffic, "MOST_PAIRS", 256)
    assert not Exposure(today).traffic.is_whole
    assert fatal_set(today).counts() == whole.counts()
    assert whole.counts()["nic_link"] == 64
