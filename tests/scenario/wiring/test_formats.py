"""Each format of wiring file gives the cables that were written into it."""

import gzip
import json

import pytest

from benchmarks.wiring import FORMATS, fat_tree
from tests.scenario.wiring.files import cables_in, ends_in, loaded, noted, written
from twin.io import limits
from twin.scenario import ScenarioError, load, save

TREE = fat_tree(32, down=4, rails=2)
ONE = {("gpu1", "ens1", "leaf1", "swp1")}


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"slurm"}))
def test_every_format_gives_the_same_fabric(tmp_path, name):
    path = written(tmp_path, FORMATS[name](TREE))
    scenario = loaded(path, gpus_per_host=2)
    topology = scenario.fabric.topology
    assert (topology.gpus, topology.planes, topology.switches, topology.links) == (32, 1, 32, 96)
    found = sorted((near.device, far.device) for near, far, _ in cables_in(path))
    assert found == sorted(tuple(sorted(cable[::2])) for cable in TREE)
    assert scenario.fabric.link_rate_bps == (400e9 if name in ("sonic", "ibnetdiscover") else 800e9)
    assert not scenario.faults
    assert load(save(scenario, tmp_path / "run")) == scenario
    path.write_bytes(gzip.compress(path.read_text().replace("\n", "\r\n").encode("utf-16")))
    assert (loaded(path, gpus_per_host=2).fabric.topology.graph.peers == topology.graph.peers).all()


def junos(**fields):
    return {f"lldp-{key.replace('_', '-')}": [{"data": value}] for key, value in fields.items()}


MAC = "02:00:00:00:00:01"
LLDP = {
    "lldpd": {
        "lldp": {
            "interface": {
                "swp1": {
                    "chassis": {"gpu1": {"id": {"value": MAC}}},
                    "port": {"id": {"type": "mac", "value": MAC}, "descr": "ens1"},
                }
            }
        }
    },
    "json0": {
        "lldp": [
            {
                "interface": [
                    {
                        "name": "swp1",
                        "chassis": [{"id": [{"value": MAC}], "name": [{"value": "gpu1"}]}],
                        "port": [{"id": [{"value": MAC}], "descr": [{"value": "ens1"}]}],
                    }
                ]
            }
        ]
    },
    "eos": {"lldpNeighbors": [{"port": "swp1", "neighborDevice": "gpu1", "neighborPort": "ens1"}]},
    "eos detail": {
        "lldpNeighbors": {
            "swp1": {
                "lldpNeighborInfo": [
                    {"systemName": "gpu1", "neighborInterfaceInfo": {"interfaceId": '"ens1"'}}
                ]
            },
            "swp2": {"lldpNeighborInfo": []},
        }
    },
    "nxos": {
        "TABLE_nbor": {"ROW_nbor": {"chassis_id": "gpu1", "l_port_id": "swp1", "port_id": "ens1"}}
    },
    "junos": {
        "lldp-neighbors-information": [
            {
                "lldp-neighbor-information": [
                    junos(
                        local_port_id="swp1.0",
                        remote_system_name="gpu1",
                        remote_port_description="ens1",
                    )
                ]
            }
        ]
    },
    "openconfig": {
        "openconfig-lldp:interfaces": {
            "interface": [
                {
                    "name": "swp1",
                    "neighbors": {
                        "neighbor": [{"state": {"system-name": "gpu1", "port-id": "ens1"}}]
                    },
                }
            ]
        }
    },
    "nvue": {"swp1": {"lldp": {"neighbor": {"gpu1": {"port": {"name": "ens1"}}}}}},
    "napalm": {"swp1": [{"hostname": "gpu1", "port": "ens1"}]},
}


@pytest.mark.parametrize("form", LLDP)
def test_lldp_in_each_form_and_under_each_kind_of_name(tmp_path, form):
    output = LLDP[form]
    for outer in ({"leaf1": output}, [{"hostname": "leaf1", "stdout": json.dumps(output)}]):
        assert ends_in(written(tmp_path, json.dumps(outer))) == ONE
    (folder := tmp_path / "lldp").mkdir()
    assert ends_in(written(folder, json.dumps(output), "leaf1-lldp.json")) == ONE
    for path in (folder, folder / "leaf1-lldp.json"):
        assert load(save(scenario := loaded(path), tmp_path / "run")) == scenario


def test_lldp_ends_that_know_each_other_by_number_are_one_cable(tmp_path):
    outputs = {
        "leaf1": {f"et-{n}": [{"hostname": "spine1.dc", "port": f"5{n}"}] for n in (1, 2)},
        "spine1": {f"xe-{n}": [{"hostname": "leaf1", "port": f"6{n}"}] for n in (1, 2)},
    }
    expected = {("leaf1", f"et-{n}", "spine1", f"xe-{n}") for n in (1, 2)}
    assert ends_in(written(tmp_path, json.dumps(outputs))) == expected


def termination(device, name, kind="dcim.interface"):
    return [{"object_type": kind, "object": {"device": {"name": device}, "name": name}}]


NETBOX = "side_a_device,side_a_type,side_a_name,side_b_device,side_b_type,side_b_name\n"
API = {
    "a_terminations": termination("gpu1", "ens1"),
    "b_terminations": termination("leaf1", "swp1"),
}


@pytest.mark.parametrize(
    "text",
    [
        '/* a -- b */ strict graph "G" { rankdir=LR; node [shape=box]\n# c -- d\n'
        'subgraph rack { gpu1:ens1 -- "leaf1":"swp1" [label="a ] -- b"] } // e -- f\n}',
        'graph {\n"gpu1:ens1" -- "leaf1:swp1"\n"leaf1":"eth0" -- "oob":"swp1"}',
        "topology:\n  nodes: {gpu1: , leaf1: }\n  links:\n  - type: veth\n    endpoints:\n"
        "    - {node: gpu1, interface: ens1}\n    - {node: leaf1, interface: swp1}\n"
        "  - endpoints: [leaf1:swp9, 'host:out']\n",
        NETBOX + "pp1,dcim.frontport,7,gpu1,dcim.interface,ens1\n"
        "pp1,dcim.rearport,1,pp2,dcim.rearport,1\n"
        "pp2,dcim.frontport,6,leaf1,dcim.interface,swp2\n"
        "pp2,dcim.frontport,7,leaf1,dcim.interface,swp1\n"
        "pp1,dcim.frontport,6,pp3,dcim.frontport,1\npp3,dcim.rearport,1,,dcim.interface,\n"
        "gpu1,dcim.powerport,A,strip,dcim.poweroutlet,3\n",
        "# From NetBox\n" + json.dumps({"count": 1, "results": [API]}),
    ],
)
def test_other_ways_to_write_a_cable(tmp_path, text):
    assert ends_in(written(tmp_path, text)) == ONE


def test_a_row_may_have_hostlists_and_port_ranges(tmp_path):
    path = written(tmp_path, "device,port,peer_device,peer_port\ngpu[1-2],ib[0-1],leaf1,swp[5-8]")
    expected = {(f"gpu{n // 2 + 1}", f"ib{n % 2}", "leaf1", f"swp{n + 5}") for n in range(4)}
    assert ends_in(path) == expected


def test_infiniband_switches_without_names_go_by_guid_and_widths_give_rates(tmp_path):
    text = "".join(FORMATS["ibnetdiscover"](fat_tree(4, down=4, rails=1)[:4]))
    text = text.replace("MF0;leaf0:MQM9700/U1", "Quantum Mellanox Technologies")
    lines = text.replace("4xNDR", "4xHDR").splitlines(keepends=True)
    is_narrow = ['"H-0000000000000000"[1]' in line or '"[1]\t# "Q' in line for line in lines]
    lines = [x.replace("4x", "1x") if n else x for x, n in zip(lines, is_narrow, strict=True)]
    scenario = loaded(written(tmp_path, lines))
    assert scenario.fabric.topology.labels.switches == ("S-0000000000000001",)
    assert scenario.fabric.link_rate_bps == 200e9
    assert [(f.kind, f.target, f.value) for f in scenario.faults] == [
        ("slow", ("gpu00000:ens0",), 0.25)
    ]
    assert noted(scenario, "Slow") == {"gpu00000:ens0"}


IB = "".join(FORMATS["ibnetdiscover"](TREE))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Dear all,\nthe cables are in.\n", "unknown format.* ibnetdiscover"),
        ('{"nodes": [], "edges": []}', "unknown format"),
        ("a,b\n1,2\n", "unknown format"),
        ("", "is empty"),
        ("device,port,peer_device\na,b,c", "has no column peer_port"),
        ("SwitchName=s0 Nodes=n1\nSwichName=s1 Nodes=n2", "wiring:2: .* is not like"),
        (IB[: IB.index("\nvendid", len(IB) // 2)], "has no record of its own"),
        (IB.replace("4xNDR", "4xZDR"), r"wiring:\d+: 4xZDR is no speed"),
        ("graph {\n a:p -- b:q\n c -- d }", "wiring:3: an edge needs a device and a port"),
        ("graph {\n a:p -- b:q\n", "ends before"),
        ("topology:\n nodes: {a: }\n links:\n - endpoints: ['a:1', 'b:1']", "wiring:4: a link"),
        (json.dumps({"count": 9, "results": [API]}), "has 1 of 9 cables"),
        (2 * json.dumps(LLDP["eos"]), "not the device whose they are"),
        ('{"lldp": {"interface": [', "not valid JSON"),
        ("device,port,peer_device,peer_port\ngpu[1-3],e0,leaf1,p[1-2]", "joins 3 ports to 2"),
        ("SwitchName=s0 Nodes=n[3-1]", "wiring:1: .* not a rising range"),
        ("SwitchName=s0 Nodes=n[1-2]\nSwitchName=top Switches=s[0-1]", "wiring:2: top has s1"),
        ("BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n[2-3]", "n2 is in two blocks"),
    ],
)
def test_bad_files_are_refused(tmp_path, text, words):
    with pytest.raises(ScenarioError, match=words):
        loaded(written(tmp_path, text))


def test_a_file_over_the_limit_is_refused_packed_or_not(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WHOLE_FILE_BYTES", len(IB) - 1)
    for content in (IB.encode(), gzip.compress(IB.encode())):
        (tmp_path / "wiring").write_bytes(content)
        with pytest.raises(ScenarioError, match="more than the limit"):
            loaded(tmp_path / "wiring")
