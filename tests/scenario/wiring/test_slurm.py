"""Slurm's topology.conf on a regular fabric."""

import csv

import pytest

import twin
from tests.scenario.wiring.files import IDLE, loaded, noted, written
from twin.scenario import ScenarioError, load, save
from twin.scenario.targets.resolver import Resolver
from twin.study.compare.variants import Original

TREE = """\
# The second leaf has lost a host.
switchname=top Switches=su[2,1]
SwitchName=su1 Nodes=node[1-3] LinkSpeed=400
SwitchName=su2 \\
    Nodes=node[4-5],node7,node8
"""
BLOCKS = "BlockName=rack1 Nodes=node[1-3]\nBlockName=rack2 Nodes=node[4-5,7-8]\nBlockSizes=4,8\n"


def gpus_of(scenario, name):
    parts = Resolver(scenario.names, scenario.fabric.topology).parts(name)
    return [gpu for part in parts for gpu in part.selection.gpus]


@pytest.mark.parametrize("keys", [{"planes": 2}, {"kind": "rail"}, {"planes": 1, "rails": 1}])
def test_a_tree_gives_each_host_its_leaves(tmp_path, keys):
    scenario = loaded(written(tmp_path, TREE), gpus_per_host=2, **keys)
    topology = scenario.fabric.topology
    assert (scenario.fabric.installed_gpus, topology.gpus_per_node) == (14, 2)
    for leaf, hosts in (("su1", "node[1-3]"), ("su2", "node[4-5,7-8]")):
        parts = Resolver(scenario.names, topology).parts(leaf)
        switches = {switch for part in parts for switch in part.selection.numbers.tolist()}
        assert switches == set(topology.graph.leaves[gpus_of(scenario, hosts)].ravel().tolist())
    assert sorted(scenario.workload.gpus(scenario.fabric)) == sorted(
        gpus_of(scenario, "node[1-5,7-8]")
    )
    assert load(save(scenario, tmp_path / "run")) == scenario


@pytest.mark.parametrize("text", [BLOCKS, TREE + BLOCKS])
def test_blocks_are_nvlink_domains(tmp_path, text):
    scenario = loaded(written(tmp_path, text), {"nodes": "rack1,node7"}, system="gb200-nvl72")
    assert (scenario.fabric.gpus_per_node, scenario.fabric.nodes) == (16, 2)
    assert set(gpus_of(scenario, "rack2")) == set(gpus_of(scenario, "node[4-5,7-8]"))
    assert scenario.workload.gpus(scenario.fabric).tolist() == gpus_of(scenario, "node[1-3,7]")
    assert load(save(scenario, tmp_path / "run")) == scenario


def test_leaves_that_share_their_hosts_are_rails(tmp_path):
    text = [f"SwitchName=su{s}r{r} Nodes=h{s}[0-3]\n" for s in (0, 1) for r in (0, 1)]
    scenario = loaded(written(tmp_path, text), gpus_per_host=2, planes=1)
    leaves = scenario.fabric.topology.graph.leaves[gpus_of(scenario, "h12"), 0]
    assert [scenario.own_names.switches()[leaf] for leaf in leaves] == ["su1r0", "su1r1"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"gpus": 99, "gpus_per_host": 2}, "gpus: is 14 in wiring"),
        ({"gpus_per_t0": 9}, "gpus_per_t0: is 4 in wiring"),
        ({"kind": "zcube"}, "needs tiers of switches"),
    ],
)
def test_keys_that_the_file_contradicts(tmp_path, keys, words):
    with pytest.raises(ScenarioError, match=words):
        loaded(written(tmp_path, TREE), **keys)


def test_results_name_slurms_hosts(tmp_path):
    data = {
        "fabric": {"file": str(written(tmp_path, TREE)), "gpus_per_host": 2, "planes": 2},
        "workload": {"step": [{"op": "all_to_all", "size": "1MB"}]},
        "faults": [{"kind": "loss", "target": "node2/nic1/p0", "rate": "20%", "at": "0s"}],
    }
    twin.run(data, out=tmp_path / "run", local=True)
    with (tmp_path / "run" / "links.csv").open() as table:
        lossy = {row["link"] for row in csv.DictReader(table) if int(row["lost"])}
    assert lossy == {"node2/nic1/p0"}


MIXED = "SwitchName=a Nodes=cn[1-4],login1,bigmem[1-2]\nSwitchName=b Nodes=cn[5-8]\n"


@pytest.mark.parametrize(
    ("text", "hosts", "gpus", "others"),
    [
        (MIXED, None, 64, {"login1", "bigmem1", "bigmem2"}),
        (MIXED, "cn*|bigmem1", 72, {"login1", "bigmem2"}),
        ("SwitchName=a Nodes=GPU[01-02],cn[1-2]", None, 16, {"cn1", "cn2"}),
    ],
)
def test_nodes_without_gpus_are_left_out(tmp_path, text, hosts, gpus, others):
    scenario = loaded(written(tmp_path, text), system="hgx-h100", hosts=hosts)
    assert (scenario.fabric.installed_gpus, noted(scenario, "Left out")) == (gpus, others)
    assert load(save(scenario, tmp_path / "run")) == scenario


def test_hosts_needs_a_file():
    with pytest.raises(ScenarioError, match=r"fabric\.hosts: needs a wiring file"):
        load({"fabric": {"gpus": 8, "hosts": "cn*"}, "workload": IDLE})


@pytest.mark.parametrize("text", [TREE, BLOCKS, TREE + BLOCKS])
@pytest.mark.parametrize(
    ("keys", "shape"),
    [
        ({"gpus_per_node": 32}, (28, 4, 32)),
        ({"gpus_per_node": 8}, (56, 8, 8)),
        ({"system": "hgx-h100"}, (56, 8, 8)),
    ],
)
def test_a_host_is_no_rack_and_a_block_gives_servers_no_nvlink(tmp_path, text, keys, shape):
    scenario = loaded(written(tmp_path, text), **keys)
    fabric = scenario.fabric
    assert (fabric.installed_gpus, fabric.gpus_per_host, fabric.gpus_per_node) == shape
    assert load(save(scenario, tmp_path / "run")) == scenario


@pytest.mark.parametrize("fabric", [{}, {"kind": "clos3"}])
def test_a_variant_has_the_same_hosts(tmp_path, fabric):
    written(tmp_path, MIXED)
    text = "fabric: {file: wiring, hosts: 'cn[1-6]'}\nworkload: {model: llama3-8b, gpu: gb200}"
    text += "\nfaults: [{kind: down, target: cn2/nic1}]"
    original = Original(str(written(tmp_path, text, "s.yaml")), {})
    other = original.variant(fabric, {"kind": "roce"}).scenario
    assert (other.fabric.installed_gpus, other.fabric.gpus_per_host) == (24, 4)
    assert other.faults[0].target == ("cn2/nic1",)


def test_the_default_of_topology_yaml_is_read(tmp_path):
    text = """\
---
- topology: other
  tree:
    switches:
      - {switch: top, children: "su[2,1]"}
      - {switch: su1, nodes: "node[1-3]"}
      - {switch: su2, nodes: "node[4-5,7-8]"}
- topology: racks
  cluster_default: true
  block:
    blocks:
      - block: rack1
        nodes: node[1-3]
      - block: rack2
        nodes: node[4-5,7-8]
"""
    for own, same in ((text, BLOCKS), (text.replace("true", "false"), TREE)):
        one, other = (loaded(written(tmp_path, each), gpus_per_host=2) for each in (own, same))
        assert one.names == other.names
