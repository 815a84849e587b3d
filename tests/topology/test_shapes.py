"""The shapes of the other kinds of fabric, cabling tables, and the bill."""

import random

import numpy as np
import pytest

from tests.needs import sample
from tests.topology.test_graphs import SHAPES, fabric_of
from twin.scenario import ScenarioError, load, save
from twin.scenario.fabric.prices import bill, load_prices
from twin.scenario.targets.built_in import select

WORKLOAD = {"step": [{"op": "compute", "time": "1us"}]}
HEADER = "device,port,peer_device,peer_port,rate"
RACKS = [
    *(
        f"dgx-{h + 1},mlx5_{r},Leaf-{h // 2 * 2 + r},Eth1/{h},400G"
        for h in range(4)
        for r in (0, 1)
    ),
    *(f"Leaf-{i},Eth2/{j},spine-{j // 2},Eth{i}/{j},200G" for i in range(4) for j in range(4)),
]


def table(tmp_path, rows=RACKS, header=HEADER, **keys):
    (tmp_path / "c.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return {"file": str(tmp_path / "c.csv"), **keys}


@pytest.mark.parametrize(
    ("entries", "switches", "links"),
    [
        ({"kind": "clos3", "gpus": 8**3 // 4, "radix": 8}, 5 * 8**2 // 4, 3 * 8**3 // 4),
        ({"kind": "clos4", "gpus": 8**4 // 8, "radix": 8}, 7 * 8**3 // 8, 4 * 8**4 // 8),
        ({"kind": "clos3", "gpus": 192, "radix": 8, "oversubscription": "3:1"}, 56, 320),
        ({"gpus": 64, "planes": 1, "oversubscription": 4}, 8, 80),
        # Published with ZCube.
        ({"kind": "rail", "gpus": 1024, "radix": 32}, 160, 3072),
        ({"kind": "rail", "gpus": 16384, "radix": 128}, 640, 49152),
        ({"kind": "zcube", "gpus": 16384}, 256, 49152),
    ],
)
def test_switches_and_links(entries, switches, links):
    fabric = fabric_of(entries)
    assert (fabric.topology.switches, fabric.topology.links) == (switches, links)


def test_a_rail_joins_the_same_nic_of_each_node():
    fabric = fabric_of({"kind": "rail", "gpus": 16384, "radix": 128})
    assert np.flatnonzero(fabric.topology.graph.leaves[:, 0] == 3).tolist() == list(
        range(3, 512, 8)
    )
    assert fabric.topology.average_path_links == pytest.approx(5.49240, abs=5e-6)


@pytest.mark.parametrize("entries", [*SHAPES.values(), {"gpus": 64, "oversubscription": 2}, None])
def test_a_saved_scenario_loads_as_it_was(tmp_path, entries):
    scenario = load({"fabric": entries or table(tmp_path), "workload": WORKLOAD})
    saved = save(scenario, tmp_path / "run")
    (tmp_path / "c.csv").unlink(missing_ok=True)
    assert load(saved) == scenario


def test_only_source_routing_has_detours(tmp_path):
    entries = {"fabric": {"kind": "zcube", "n": 4}, "workload": WORKLOAD}
    scenario = load(entries, {"transport.kind": "roce"})
    assert load(save(scenario, tmp_path)) == scenario
    with pytest.raises(ScenarioError, match="detours: has no effect"):
        load(entries, {"transport.kind": "roce", "fabric.detours": "25%"})


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"gpus": 16, "n": 4}, "n: is a key of zcube, not of multiplane"),
        ({"kind": "zcube", "n": 4, "gpus": 15}, r"gpus: is 16 in ZCube\(4, 2\)"),
        ({"kind": "zcube"}, "n: is missing"),
        ({"kind": "zcube", "gpus": 15}, "such as 16, and cannot have 15"),
        ({"kind": "zcube", "n": 4, "detours": "33%"}, "multiple of 5%"),
        ({"kind": "clos3", "gpus": 200, "radix": 8}, "p0-t2-0 needs 13 ports, and has 8"),
        ({"kind": "clos3", "gpus": 2**17, "switch": "tomahawk-5"}, "a tomahawk-5 has 64"),
        ({"kind": "clos3", "gpus": 64, "gpus_per_pod": 64}, "leave T2 idle"),
        (
            {"kind": "clos3", "gpus": 64, "gpus_per_pod": 18, "gpus_per_t0": 4},
            "multiple of gpus_per_t0",
        ),
        ({"kind": "clos3", "gpus": 64, "oversubscription": [1, 2, 3]}, "each of the 2 lower"),
        ({"kind": "rail", "gpus": 64, "tiers": 2, "core_rate": "1Tb/s"}, "with two tiers"),
        ({"gpus": 64, "oversubscription": 2, "t1_per_plane": 4}, "not both"),
        ({"kind": "cabled"}, "file: is missing"),
    ],
)
def test_shapes_that_cannot_be_are_refused(entries, words):
    with pytest.raises(ScenarioError, match=words):
        fabric_of(entries)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("p0-t2-0", "there is no p0-t2-0; this fabric has p0-t0-0 to p0-t1-3"),
        ("p0-t0-0/p0-t0-1", "no link joins"),
        ("p0-t0-0/p0-t1-1:1", "numbered 0 to 0"),
        ("p1", "no separate planes"),
    ],
)
def test_targets_that_a_fabric_lacks_are_refused(target, words):
    with pytest.raises(ValueError, match=words):
        select(target, fabric_of(SHAPES["zcube"]).topology)


def test_clustermapper_is_refused():
    with pytest.raises(ScenarioError, match="clustermapper: needs"):
        load({"fabric": SHAPES["clos3"], "workload": WORKLOAD, "clustermapper": True})


def test_an_htsim_file_of_three_tiers():
    fabric = fabric_of({"file": str(sample("htsim/upstream/fat_tree_128_4os.topo"))})
    assert np.bincount(fabric.topology.graph.tiers).tolist() == [32, 32, 4]
    assert (fabric.topology.oversubscription, fabric.core_latency_ps) == (4, 10**6)


@pytest.mark.parametrize("shape", ["ragged", "zcube3"])
def test_a_table_of_a_known_fabric_is_that_fabric(tmp_path, shape):
    known = fabric_of(SHAPES[shape])
    graph = known.topology.graph

    def end(port):
        name = known.topology.place_of(port).device_name
        return f"{name},swp{port}"

    rows = [f"{end(port)},{end(peer)}" for port, peer in enumerate(graph.peers)]
    random.Random(1).shuffle(rows)
    fabric = fabric_of(table(tmp_path, rows))
    assert (fabric.topology.graph.peers == graph.peers).all()
    assert fabric.topology.graph.is_clos == graph.is_clos
    assert fabric.topology.average_path_links == pytest.approx(known.topology.average_path_links)
    assert fabric.base_rtt_ps(4096) == known.base_rtt_ps(4096)
    assert bill(fabric, load_prices()) == bill(known, load_prices())


def test_a_table_gives_rates_and_names(tmp_path):
    fabric = fabric_of(table(tmp_path, gpus_per_node=2))
    assert (fabric.gpus, fabric.planes, fabric.topology.oversubscription) == (8, 1, 1)
    assert (fabric.link_rate_bps, fabric.uplink_rate_bps) == (400e9, 200e9)

    def names(text):
        selection = select(text, fabric.topology).selection
        return [fabric.topology.nth(selection, index).name for index in range(selection.count)]

    assert names("spine-*") == ["spine-0", "spine-1"]
    assert names("spine-1/leaf-2") == ["Leaf-2/spine-1:0", "Leaf-2/spine-1:1"]
    assert names("leaf-2:Eth2/3") == ["Leaf-2/spine-1:1"]
    assert names("dgx-3/leaf-3") == ["dgx-3:mlx5_1"]
    assert select("dgx-3", fabric.topology).selection.gpus == range(4, 6)


@pytest.mark.parametrize(
    ("rows", "keys", "words"),
    [
        (RACKS[:8], {}, "no switches join dgx-3 port mlx5_0 to dgx-1 port mlx5_0"),
        ([*RACKS, "spine-0,Et0/0,leaf-3,e9"], {}, "c.csv:26: .* another cable on line 10"),
        ([*RACKS, "spine-0,9,spine-1,"], {}, "c.csv:26: peer_port is empty"),
        ([*RACKS, "spine-0,9,spine-1,9,400"], {}, "c.csv:26: .*unit"),
        (RACKS, {"hosts": "ml-*"}, r"as in `hosts: dgx-\*`"),
        ([row.replace("dgx-1", "ml-1") for row in RACKS], {}, "ml-1 has the ports of the host"),
        (RACKS, {"gpus": 5}, "gpus: is 4 in c.csv"),
        ([], {}, "lists no cable"),
    ],
)
def test_bad_tables_are_refused(tmp_path, rows, keys, words):
    with pytest.raises(ScenarioError, match=words):
        fabric_of(table(tmp_path, rows, **keys))


def test_the_bill_follows_the_price_list(tmp_path):
    fabric, path = fabric_of({"kind": "clos3", "gpus": 16, "radix": 4}), tmp_path / "prices.yaml"
    shipped = bill(fabric, load_prices())
    assert shipped.optics == 2 * fabric.topology.links
    path.write_text("optic_cost: 10\ncopper: 100%\nswitch_cost: 7\nswitch_cost_per_tbps: 1\n")
    own = bill(fabric, load_prices(path))
    assert own.cost_by_part["optics"] == 10 * 2 * (fabric.topology.links - 16)
    assert own.cost_by_part["switches"] == 20 * (7 + 4 * 0.8)
    assert shipped.power_w - own.power_w == 2 * 16 * load_prices().optic_watts
    path.write_text("optics_cost: 10\n")
    with pytest.raises(ScenarioError, match=r"prices.yaml:1: .* did you mean optic_cost"):
        load_prices(path)
