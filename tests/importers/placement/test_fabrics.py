"""Every kind of fabric takes an import. Links are checked against the topology's own cables."""

import random

import numpy as np
import pytest

from tests import needs
from tests.importers.desk import outage
from twin.scenario import load
from twin.scenario.targets.resolver import Resolver

HEADER = "device,port,peer_device,peer_port\n"
WORKLOAD = "workload: {step: [{op: compute, time: 1s}]}\n"
CLOS3 = "{kind: clos3, gpus: 32, planes: 1, gpus_per_t0: 4, gpus_per_pod: 16}"
FABRICS = [
    "{gpus: 16, planes: 2, gpus_per_t0: 4, t1_per_plane: 2, links_per_pair: 2}",
    CLOS3,
    "{kind: clos4, gpus: 16, planes: 1, gpus_per_t0: 2, gpus_per_pod: 4, gpus_per_group: 8}",
    "{kind: rail, gpus: 32, planes: 1, gpus_per_node: 4, gpus_per_t0: 4}",
    "{kind: rail, tiers: 3, gpus: 32, gpus_per_node: 2, gpus_per_t0: 4, gpus_per_pod: 16}",
    "{kind: zcube, n: 4, k: 2}",
    "{kind: zcube, n: 3, k: 3}",
]


def use(desk, fabric):
    desk.file("base.yaml", f"fabric: {fabric}\n{WORKLOAD}")
    return load(desk.base).fabric.topology


def cables_of(topology, seed=0):
    """A row for each link, with names whose numbers and words say nothing of a switch's place."""
    rng, graph = random.Random(seed), topology.graph
    hosts, switches = (rng.sample(range(1, 9999), n) for n in (topology.hosts, topology.switches))

    def end(port):
        if port < topology.nic_ports:
            host, number = divmod(port, topology.gpus_per_host * topology.planes)
            return f"dgx{hosts[host]:03}", f"ens{number}"
        switch = int(graph.switch_at(port))
        return f"sw{switches[switch]}", f"swp{port - graph.first_ports[switch] + 1}"

    return [(*end(port), *end(peer)) for port, peer in enumerate(graph.peers) if port < peer]


def selection(desk, name):
    scenario = desk.scenario
    (part,) = Resolver(scenario.names, scenario.fabric.topology).parts(name)
    return part.selection


def ports(desk, name):
    return set(desk.scenario.fabric.topology.ports_of(selection(desk, name)).tolist())


def both_ends(desk, name):
    return set(desk.scenario.fabric.topology.all_ports_of(selection(desk, name)).tolist())


def table(desk, rows):
    return desk.file("cables.csv", HEADER + "\n".join(map(",".join, rows)))


@pytest.mark.parametrize("fabric", FABRICS)
def test_a_cabling_table_is_laid_on_the_fabric(desk, fabric):
    rows = cables_of(topology := use(desk, fabric))
    log = "".join(outage(9 * n, 9 * n + 1, *row[:2]) for n, row in enumerate(rows))
    faults = desk.log(log, "--map", table(desk, rows), "--strict")
    links = [both_ends(desk, name) for _, name, *_ in faults]
    assert len(set().union(*links)) == 2 * topology.links == 2 * len(rows)
    for (near, _, far, _), link in zip(rows, links, strict=True):
        assert len(link & ports(desk, near)) == len(link & ports(desk, far)) == 1
    at_hosts = [min(link) for link in links if min(link) < topology.nic_ports]
    each = topology.gpus_per_host * topology.planes
    assert [f"ens{port % each}" for port in at_hosts] == [row[1] for row in rows[: len(at_hosts)]]


@pytest.mark.parametrize("fabric", FABRICS)
def test_guesses_keep_a_port_on_its_device(desk, fabric):
    use(desk, fabric)
    ends = [("leaf2", "swp1"), ("leaf2", "swp40"), ("spine1", "swp3"), ("dgx002", "ens0")]
    faults = desk.log("".join(outage(9 * n, 9 * n + 1, *end) for n, end in enumerate(ends)))
    links = [both_ends(desk, name) for _, name, *_ in faults]
    assert [len(link & ports(desk, end[0])) for link, end in zip(links, ends, strict=True)] == [
        1
    ] * 4
    assert [desk.names[name].startswith("nic") for _, name, *_ in faults[:2]] == [True, False]


@pytest.mark.parametrize(
    ("devices", "tiers"),
    [(("leaf1", "spine1", "core1"), "012"), (("tor1", "agg1", "spine1"), "012"), (("t2-1",), "2")],
)
def test_names_tell_three_tiers(desk, devices, tiers):
    use(desk, CLOS3)
    desk.log("".join(outage(9 * n, 9 * n + 1, each, "swp1") for n, each in enumerate(devices)))
    assert [desk.names[each] for each in devices] == [f"p0-t{tier}-0" for tier in tiers]


def test_a_core_that_only_its_neighbours_see_die(desk):
    topology = use(desk, CLOS3)
    log = outage(5, 95, "spine1", "swp33") + outage(5, 95, "spine5", "swp33")
    ((kind, name, *times),) = desk.log(log)
    assert (kind, *times) == ("reboot", 5, 90)
    far = topology.peers(np.array([*ports(desk, name)]))
    assert all(ports(desk, each) & set(far) for each in ("p0-t1-0", "p0-t1-4"))


@pytest.fixture
def cabled(desk):
    rows = [
        (f"DGX-{h}", f"mlx5_{n}", f"Leaf{n}.dc.example", f"Ethernet{4 * h}")
        for h in range(4)
        for n in range(2)
    ]
    rows += [
        (
            f"Leaf{n}.dc.example",
            f"Ethernet{16 + 8 * s + 4 * k}",
            f"Spine{s}",
            f"Ethernet{8 * n + 4 * k}",
        )
        for n in range(2)
        for s in range(2)
        for k in range(2)
    ]
    table(desk, rows)
    use(desk, "{file: cables.csv, gpus_per_node: 2}")
    return rows


def test_a_cabled_fabric_needs_no_map(desk, cabled):
    log = "".join(
        outage(9 * n, 9 * n + 1, device.split(".")[0].upper(), port)
        for n, row in enumerate(cabled)
        for device, port in (row[:2], row[2:])
    )
    faults = desk.log(log, "--strict")
    assert len(faults) == len(cabled)
    for (_, name, *_), row in zip(faults, cabled, strict=True):
        assert both_ends(desk, name) == both_ends(desk, f"{row[0]}:{row[1]}")
    desk.base = desk.file("first.yaml", desk.out.read_text())
    assert desk.log(log, "--strict") == faults


def test_a_wired_switch_that_only_its_neighbours_see_die(desk, cabled):
    log = "".join(outage(5, 95, *row[:2]) for row in cabled if row[2] == "Spine1")
    assert desk.log(log) == [("reboot", "spine1", 5, 90)]
    assert selection(desk, "spine1").name == "Spine1"


def test_what_the_wiring_lacks_is_left_out_and_named(desk, cabled):
    outside = outage(1, 2, "storage1", "swp1") + outage(3, 4, "dgx-1", "mlx5_7")
    log = desk.file("log", outside + outage(5, 9, "leaf1", "Ethernet8"))
    assert desk.imports(log) == [("down", "leaf1:Ethernet8 to dgx-2:mlx5_1", 5, 4)]
    assert "does not have dgx-1:mlx5_7, storage1," in " ".join(desk.said.split())
    assert "does not have" in desk.refusal(log, "--strict")
    assert "does not have 10.0.0.1" in desk.refusal(
        desk.file("log", outage(1, 2, "10.0.0.1", "Et8"))
    )


def test_a_map_renames_a_wired_device_and_its_ports_follow(desk, cabled):
    log = outage(5, 9, "10.0.0.1", "Ethernet12")
    ((_, name, *_),) = desk.log(log, "--map", desk.file("m.yaml", "10.0.0.1: spine1"), "--strict")
    assert both_ends(desk, name) == both_ends(desk, "spine1:Ethernet12")


def test_a_hosts_second_name_for_a_port_is_the_same_link(desk, cabled):
    log = outage(5, 9, "dgx-2", "ibp24s0") + outage(5, 9, "leaf1", "Ethernet8")
    ((_, name, *_),) = desk.log(log)
    assert both_ends(desk, name) == both_ends(desk, "dgx-2:mlx5_1")


def test_a_real_subnet_under_the_names_that_its_logs_have(desk):
    use(desk, f"{{file: {needs.sample('topology/ibnetdiscover.out')}, system: gb200-nvl72}}")
    opensm = (
        "2026-03-03T10:00:{:02}Z ufm: Switch 0x2c5eab0300b87bc0 MF0;A09-P1-IBLEAF-04-02:MQM9701/U1 "
        "port {} changed state from {} to {}\n"
    )
    log = "".join(
        opensm.format(at, port, "ACTIVE", "DOWN") + opensm.format(at + 2, port, "DOWN", "ACTIVE")
        for at, port in ((5, 1), (20, 36))
    )
    kernel = "2026-03-03T10:00:0{}Z a06-p1-dgx-02-c01 kernel: infiniband mlx5_5: Port: 1 Link {}\n"
    log += kernel.format(5, "DOWN") + kernel.format(7, "ACTIVE")
    for _ in range(2):
        links = [both_ends(desk, name) for _, name, at, _ in desk.log(log, "--strict") if at]
        ends = ("a06-p1-dgx-02-c01:HCA-6", "A10-P1-IBSPINE-02:16")
        assert links == [both_ends(desk, each) for each in ends]
        desk.base = desk.file("first.yaml", desk.out.read_text())


def test_pods_of_many_switches_are_laid_whatever_their_names(desk):
    fabric = "{kind: rail, tiers: 3, gpus: 256, gpus_per_node: 4, gpus_per_t0: 8, gpus_per_pod: 64}"
    rows = cables_of(use(desk, fabric))
    ((_, name, *_),) = desk.log(outage(1, 2, *rows[-1][:2]), "--map", table(desk, rows), "--strict")
    assert both_ends(desk, name) & ports(desk, rows[-1][2])


def test_a_leaf_of_slurms_is_guessed_among_the_switches_that_it_stands_for(desk):
    leaves = "SwitchName=west Nodes=srv[1-4]\nSwitchName=east Nodes=srv[5-8]\n"
    desk.file("topology.conf", leaves + "SwitchName=top Switches=west,east\n")
    use(desk, "{file: topology.conf, gpus_per_node: 4}")
    faults = desk.log(outage(1, 2, "east", "swp1") + outage(20, 21, "srv2", "mlx5_0"))
    (gpu,), (other,) = (selection(desk, name).gpus for _, name, *_ in faults)
    assert (gpu // 16, other // 4) == (1, 1)
    assert "srv2 (2)" not in desk.names
