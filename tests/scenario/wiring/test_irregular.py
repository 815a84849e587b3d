"""Real fabrics: other devices, missing cables, and racks that are not full."""

import csv
import json

import pytest

import twin
from benchmarks.wiring import FORMATS, fat_tree
from tests.needs import sample
from tests.scenario.wiring.files import loaded, noted, written
from twin.scenario import ScenarioError, load, save
from twin.scenario.targets.resolver import Resolver
from twin.study.compare.variants import Original

WHOLE = fat_tree(16, down=4, rails=2)
"""Hosts 0 to 3 are on leaves 0 and 1, and hosts 4 to 7 on leaves 2 and 3. It has four spines."""
LOST = {("gpu00005", "ens0", "leaf2", "swp1"), ("leaf1", "swp6", "spine2", "swp1")}
OTHERS = [
    *(("storage1", f"ib{n}", f"leaf{n}", "swp20") for n in (0, 1)),
    ("cpu7", "ib0", "leaf0", "swp21"),
    ("oob-sw1", "swp1", "spine0", "swp22"),
    ("lab1", "swp1", "lab2", "swp1"),
]
REAL = [cable for cable in WHOLE if cable not in LOST] + OTHERS


def real(tmp_path, name="ibnetdiscover", **keys):
    return loaded(written(tmp_path, FORMATS[name](REAL)), gpus_per_host=2, **keys)


@pytest.mark.parametrize(
    ("name", "missing"),
    [
        ("ibnetdiscover", {"gpu00005:ens0", "leaf1/spine2"}),
        ("lldp", {"gpu00005:ens0", "leaf1/spine2"}),
        ("netbox", {"gpu00005:ens0"}),  # A design may be uneven on purpose.
    ],
)
def test_other_devices_are_left_out_and_missing_cables_are_faults(tmp_path, name, missing):
    scenario = real(tmp_path, name)
    topology = scenario.fabric.topology
    assert (topology.gpus, topology.switches) == (16, 8)
    assert noted(scenario, "Left out") == {"storage1", "cpu7", "oob-sw1", "lab1", "lab2"}
    assert {target for fault in scenario.faults for target in fault.target} == missing
    assert all((fault.kind, fault.at_ps) == ("down", None) for fault in scenario.faults)
    assert topology.switch_name(int(topology.graph.leaves[10, 0])) == "leaf2"
    assert scenario.workload.gpus(scenario.fabric).tolist() == [*range(10), *range(12, 16)]
    assert load(save(scenario, tmp_path / "run")) == scenario


def test_a_host_whose_nic_keeps_a_port_stays_in_the_job(tmp_path):
    scenario = loaded(written(tmp_path, FORMATS["dot"](REAL)))
    assert (scenario.fabric.planes, len(scenario.workload.gpus(scenario.fabric))) == (2, 8)


def test_ports_of_another_network(tmp_path):
    front = [(f"gpu{n:05}", "ens9", "fe-leaf1", f"swp{n}") for n in range(8)]
    path = written(tmp_path, FORMATS["netbox"](WHOLE + front))
    with pytest.raises(ScenarioError, match=r"3 ports for 2 GPUs.*fabric\.ignore"):
        loaded(path, gpus_per_host=2)
    for ignore in ("fe-*", "gpu[00000-00007]:ens9"):
        assert loaded(path, gpus_per_host=2, ignore=ignore).fabric.topology.links == len(WHOLE)
    with pytest.raises(ScenarioError, match="matches no cable"):
        loaded(path, ignore="be-*")
    rows = [
        x.replace("400000", "25000") if "fe-" in x else x for x in FORMATS["sonic"](WHOLE + front)
    ]
    assert loaded(written(tmp_path, rows), gpus_per_host=2).fabric.topology.links == len(WHOLE)


def test_racks_that_lack_hosts_stay_apart(tmp_path):
    cables = [cable for cable in WHOLE if cable[0] != "gpu00001"]
    path = written(tmp_path, FORMATS["netbox"](cables))
    scenario = loaded(path, gpus_per_host=2, gpus_per_node=8)
    assert (scenario.fabric.installed_gpus, scenario.fabric.nodes) == (14, 2)
    assert scenario.workload.gpus(scenario.fabric).tolist() == [*range(6), *range(8, 16)]
    assert scenario.own_names.of("gpu9") == "gpu00004/gpu1"
    assert load(save(scenario, tmp_path / "run")) == scenario
    full = loaded(path, {"gpus_used_per_node": 8}, gpus_per_host=2, gpus_per_node=8)
    assert full.workload.gpus(full.fabric).tolist() == [*range(8, 16)]


def test_hosts_by_name(tmp_path):
    scenario = real(tmp_path, workload={"nodes": "gpu[00006-00007],gpu00000"})
    assert scenario.workload.gpus(scenario.fabric).tolist() == [12, 13, 14, 15, 0, 1]
    assert load(save(scenario, tmp_path / "run")) == scenario
    parts = Resolver({}, scenario.fabric.topology).parts("leaf0:[1-2]")
    assert [part.selection.name for part in parts] == ["gpu00000:ens0", "gpu00001:ens0"]
    for nodes, words in (("leaf0", "no host"), ("gpu00001,gpu*1", "already"), ("cpu7", "not a")):
        with pytest.raises(ScenarioError, match=f"workload.nodes: .*{words}"):
            real(tmp_path, workload={"nodes": nodes})


def test_a_job_runs_at_both_fidelities_and_its_results_have_the_names(tmp_path):
    path, steps_s = written(tmp_path, FORMATS["ibnetdiscover"](REAL)), []
    for fidelity in ("packet", "hybrid"):
        data = {
            "fidelity": fidelity,
            "fabric": {"file": str(path), "gpus_per_host": 2},
            "workload": {"step": [{"op": "all_reduce", "size": "16MB"}], "library": "ideal"},
        }
        twin.run(data, out=tmp_path / fidelity, local=True)
        summary = json.loads((tmp_path / fidelity / "summary.json").read_text())
        assert (summary["status"], summary["packets"]["lost"]) == ("completed", 0)
        steps_s.append(summary["steps"]["max_s"])
    # Half of the bytes go over NVLink and back, and each half around a ring of the 7 sound hosts.
    on_the_wire_s = 2 * 8e6 / 450e9 + 2 * (6 / 7) * 8e6 * 8 / 400e9
    assert steps_s == pytest.approx([on_the_wire_s] * 2, rel=0.1)
    with (tmp_path / "packet" / "faults.csv").open() as table:
        assert {row["target"] for row in csv.DictReader(table)} == {"gpu00005:ens0", "leaf1/spine2"}
    with (tmp_path / "packet" / "links.csv").open() as table:
        ends = {(row["link"], row["device"], row["port"]) for row in csv.DictReader(table)}
    at_leaves = [end for end in ends if ":" in end[0] and end[1].startswith("leaf")]
    assert at_leaves
    for link, leaf, port in at_leaves:
        assert (*link.split(":"), leaf, f"swp{int(port) - 1}") in WHOLE
    report = (tmp_path / "packet" / "report.html").read_text()
    assert "storage1" in report and " on gpu0000" in report


def test_a_public_infiniband_fabric():
    scenario = loaded(sample("topology/ibnetdiscover.out"), system="gb200-nvl72")
    fabric = scenario.fabric
    assert (fabric.installed_gpus, fabric.nodes, fabric.topology.switches) == (119 * 4, 8, 40)
    assert len(noted(scenario, "Idle")) == 10
    assert len(scenario.workload.gpus(fabric)) == 109 * 4


def test_a_variant_on_another_fabric_has_the_same_job_and_none_of_the_missing_cables(tmp_path):
    written(tmp_path, FORMATS["ibnetdiscover"](REAL))
    text = (
        "fabric: {file: wiring, gpus_per_host: 2}\nworkload: {step: [{op: all_reduce, size: 1MB}]}"
    )
    text += "\nfaults: [{kind: slow, factor: 50%, target: 'gpu[00001-00002]'}]"
    original = Original(str(written(tmp_path, text, "s.yaml")), {})
    other = original.variant({"kind": "multiplane"}, {}).scenario
    assert other.workload.gpus(other.fabric).tolist() == [*range(10), *range(12, 16)]
    assert [fault.target for fault in other.faults] == [("node1", "node2")]
    assert original.variant({}, {"kind": "roce"}).scenario.faults == original.scenario.faults


def test_a_replay_can_have_every_place_and_does_not_repeat_a_missing_cable(tmp_path):
    path = written(tmp_path, FORMATS["lldp"]([c for c in REAL if c[0] != "gpu00001"]))
    fault = {"kind": "down", "target": "gpu00005:ens0", "at": "0s"}
    scenario = loaded(path, {"nodes": "twin.gpu*"}, [fault], gpus_per_host=2, gpus_per_node=8)
    assert scenario.workload.gpus(scenario.fabric).tolist() == [*range(16)]
    assert [each.target for each in scenario.faults] == [("gpu00005:ens0",), ("leaf1/spine2",)]


def table(tmp_path, cables, rate=lambda cable: 400, status=lambda cable: "connected"):
    rows = (f"{','.join(cable)},{rate(cable)}G,{status(cable)}\n" for cable in cables)
    return written(tmp_path, ["device,port,peer_device,peer_port,rate,status\n", *rows])


def test_one_fast_port_does_not_put_the_others_on_another_network(tmp_path):
    path = table(tmp_path, WHOLE, lambda cable: 800 if cable == WHOLE[0] else 400)
    assert loaded(path).fabric.topology.links == len(WHOLE)


def test_a_slow_rail_that_the_gpus_need_is_a_fault(tmp_path):
    path = table(tmp_path, WHOLE, lambda cable: 200 if cable[1] == "ens1" else 400)
    (fault,) = loaded(path, gpus_per_host=2).faults
    assert (fault.kind, fault.value, len(fault.target)) == ("slow", 0.5, 8)


def test_a_slow_uplink_of_a_live_fabric_is_a_fault(tmp_path):
    lines = "".join(FORMATS["ibnetdiscover"](WHOLE)).splitlines(keepends=True)
    ends = ('"MF0;spine2:', '"MF0;leaf1:'), ('"MF0;leaf1:', '"MF0;spine2:')
    node = ""
    for index, line in enumerate(lines):
        node = line if line.startswith(("Switch", "Ca")) else node
        if any(own in node and far in line for own, far in ends):
            lines[index] = line.replace("4xNDR", "1xNDR")
    scenario = loaded(written(tmp_path, lines), gpus_per_host=2)
    assert [(each.kind, each.value, each.target) for each in scenario.faults] == [
        ("slow", 0.25, ("leaf1:7",))
    ]
    assert scenario.fabric.topology.slowest_rate_bps == 400 * 10**9
    assert load(save(scenario, tmp_path / "run")) == scenario


def test_what_is_planned_or_odd_is_said(tmp_path):
    crossed = {WHOLE[0]: (*WHOLE[0][:2], *WHOLE[1][2:]), WHOLE[1]: (*WHOLE[1][:2], *WHOLE[0][2:])}
    cables = [*(crossed.get(each, each) for each in WHOLE), ("leaf01", "swp9", "spine0", "swp9")]
    path = table(tmp_path, cables, status=lambda cable: "planned" if "spine3" in cable else "")
    with_status = path.read_text().replace(",\n", ",connected\n")
    scenario = loaded(written(tmp_path, with_status), gpus_per_host=2)
    assert noted(scenario, "Odd") == {"gpu00000", "leaf1", "leaf01"}
    assert noted(scenario, "Left out") == {f"leaf{n}:swp7" for n in range(4)}


@pytest.mark.parametrize("name", ["ibnetdiscover", "netbox"])
def test_the_hosts_of_a_racks_gpu_are_trays_in_every_variant(tmp_path, name):
    written(tmp_path, FORMATS[name](fat_tree(128, rails=4)[4:]))
    text = "fabric: {file: wiring}\nworkload: {model: llama3-8b, gpu: gb200, nodes: '0'}"
    original = Original(str(written(tmp_path, text, "s.yaml")), {})
    for scenario in (original.scenario, original.variant({}, {"kind": "roce"}).scenario):
        fabric = scenario.fabric
        assert (fabric.installed_gpus, fabric.gpus_per_host, fabric.planes) == (124, 4, 1)


def test_a_server_with_one_port_is_not_taken_for_one_of_its_gpus(tmp_path):
    path = table(tmp_path, [(f"dgx{n}", "ib0", "leaf", f"swp{n}") for n in range(8)])
    with pytest.raises(ScenarioError, match="dgx0 has 1 port for 8 GPUs"):
        loaded(path, system="hgx-h100")
    assert "dgx0 has one GPU" in str(loaded(path).fabric.wiring.notes[0])


def test_each_adapter_of_a_host_that_has_no_name_yet_is_counted(tmp_path):
    text = "".join(FORMATS["ibnetdiscover"](WHOLE))
    path = written(tmp_path, text.replace("gpu00006", "localhost").replace("gpu00007", "localhost"))
    scenario = loaded(path, gpus_per_host=2)
    assert (scenario.fabric.gpus, len(noted(scenario, "Left out"))) == (12, 4)
