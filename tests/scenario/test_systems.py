"""`fabric.system` gives defaults, and any key beside it wins."""

import pytest

from twin.scenario import ScenarioError, load, save

G = 10**9
STEP = {"step": [{"op": "all_reduce", "size": "1MB"}]}


def fabric_of(**keys):
    return load({"fabric": keys, "workload": STEP}).fabric


@pytest.mark.parametrize(
    ("system", "host", "node", "nvlink_gb_per_s", "nic_gbps", "gpu"),
    [
        ("hgx-h100", 8, 8, 450, 400, "h100"),
        ("hgx-b200", 8, 8, 900, 400, "b200"),
        ("gb200-nvl72", 4, 72, 900, 800, "gb200"),
        ("gb300-nvl72", 4, 72, 900, 800, "gb300"),
        ("mi355x", 8, 8, 538, 400, "mi355x"),
    ],
)
@pytest.mark.parametrize("kind", ["multiplane", "clos3", "rail", "zcube"])
def test_a_system_is_its_data_sheet(
    system, host, node, nvlink_gb_per_s, nic_gbps, gpu, kind, tmp_path
):
    keys = {"system": system, "gpus": 576, "kind": kind}
    scenario = load({"fabric": keys, "workload": {"model": "llama3-8b"}})
    fabric = scenario.fabric
    assert (fabric.gpus_per_host, fabric.gpus_per_node) == (host, node)
    assert fabric.nvlink_rate_bps == nvlink_gb_per_s * 8 * G
    assert fabric.planes * fabric.link_rate_bps == nic_gbps * G
    assert scenario.workload.gpu == gpu
    assert load(save(scenario, tmp_path)) == scenario


@pytest.mark.parametrize(
    ("keys", "follows"),
    [
        ({"gpus_per_node": 36, "nvlink_rate": "8Gb/s"}, {"nvlink_rate_bps": 8 * G}),
        ({"gpus_per_node": 1}, {"gpus_per_host": 1}),
        ({"gpus_per_host": 2}, {"gpus_per_node": 72}),
        ({"nic": "pollara"}, {"planes": 4, "link_rate_bps": 100 * G}),
        ({"planes": 4}, {"nic": "connectx-8", "link_rate_bps": 200 * G}),
        ({"planes": 16}, {"nic": None, "link_rate_bps": 50 * G}),
        ({"planes": 2, "link_rate": "200Gb/s"}, {"nic": None, "link_rate_bps": 200 * G}),
        ({"gpus": 16}, {"gpus_per_node": 16, "gpus_per_host": 4}),
    ],
)
def test_a_key_beside_it_wins(keys, follows):
    fabric = fabric_of(**{"system": "gb200-nvl72", "gpus": 144} | keys)
    assert {name: getattr(fabric, name) for name in follows} == follows
    assert all(getattr(fabric, key, value) == value for key, value in keys.items())


def test_a_host_is_a_node_unless_both_are_given():
    assert fabric_of(gpus=32, gpus_per_node=8).gpus_per_host == 8
    assert fabric_of(gpus=32, gpus_per_host=4).gpus_per_node == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"system": "gb200-nvl72", "gpus": 1024}, "give 1008 or 1080 GPUs"),
        ({"system": "gb200-nvl27", "gpus": 72}, "gb200-nvl72"),
        ({"system": "gb200-nvl72", "gpus": 72, "gpus_per_host": 16}, "must divide gpus_per_node"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(ScenarioError, match=message):
        fabric_of(**keys)
