"""Wiring files as maps, and the names that stay after an import."""

import pytest

from benchmarks.wiring import FORMATS, fat_tree
from tests.importers.desk import BASE, outage
from twin.scenario import load
from twin.scenario.targets.resolver import Resolver

CABLES = [*fat_tree(16, down=4, rails=2), ("storage1", "ib0", "leaf0", "swp20")]
RAILS = BASE.replace("planes: 2", "planes: 1, gpus_per_host: 2")


def selected(scenario, target):
    parts = Resolver(scenario.names, scenario.fabric.topology).parts(target)
    return [part.selection for part in parts]


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"slurm"}))
def test_every_format_of_cables_is_a_map_whose_devices_can_be_named_later(desk, name):
    desk.file("base.yaml", RAILS)
    port = "7" if name == "ibnetdiscover" else "swp6"
    sheet = desk.file("s.csv", f"start,device,port,duration\n2026-03-03T10:00Z,leaf1,{port},4s")
    wiring = desk.file("wiring", "".join(FORMATS[name](CABLES)))
    (fault,) = desk.imports(sheet, "--map", wiring, "--strict")
    assert selected(desk.scenario, fault[1]) == selected(desk.scenario, "leaf1/spine2")
    assert selected(desk.scenario, "gpu00005/leaf3")[0].kind == "nic_link"
    assert "storage1" not in desk.names


def test_slurms_topology_places_hosts_and_leaves(desk):
    desk.file("base.yaml", RAILS)
    wiring = desk.file("topology.conf", "".join(FORMATS["slurm"](CABLES)))
    desk.log(outage(5, 9, "leaf3", "swp1"), "--map", wiring)
    assert selected(desk.scenario, "leaf3") == selected(desk.scenario, "p0-t0-3")
    assert selected(desk.scenario, "gpu00006") == selected(desk.scenario, "host6")
    desk.file("base.yaml", RAILS.replace("gpus_per_t0: 4", "gpus_per_t0: 2"))
    assert "does not fit" in desk.refusal(desk.folder / "night.log", "--map", wiring)


def test_patterns_and_hostlists_stay_and_change_no_earlier_target(desk):
    desk.file("base.yaml", BASE + "faults: [{kind: slow, factor: 50%, target: gpu3}]\n")
    names = (
        '"leaf{n}": p0-t0-{n-1}\n"gpu{n}": nic{n-1}\n"spine[1-4]": "p0-t1-[0-3]"\n"oob*": ignore'
    )
    desk.log(outage(5, 9, "leaf02", "swp1"), "--map", desk.file("map.yaml", names))
    later = load(desk.out, {"faults.0.target": "leaf04/spine3"})
    assert selected(later, "leaf04/spine3") == selected(later, "p0-t0-3/p0-t1-2")
    assert selected(later, "gpu3")[0].kind == "gpu"
    assert selected(later, "gpu3 (host)") == selected(later, "nic2")
    assert later.own_names.of("p0-t0-2") == "leaf03"


def test_a_fabric_with_a_missing_cable_takes_one_import_after_another(desk):
    desk.file("wiring", "".join(FORMATS["netbox"](CABLES[1:])))
    desk.file("base.yaml", "fabric: {file: wiring}\n" + BASE.partition("\n")[2])
    desk.log(outage(5, 9, "leaf1", "swp6"))
    desk.file("base.yaml", desk.out.read_text())
    faults = desk.log(outage(15, 17, "leaf2", "swp6"))
    assert [fault[2:] for fault in faults] == [(5, 4), (15, 2), (None, None)]


@pytest.mark.parametrize("cells", ["leaf1,swp[5-6]", "leaf1:swp[5-6],"])
def test_a_sheet_takes_a_hostlist_of_ports(desk, cells):
    desk.file("wiring", "".join(FORMATS["netbox"](CABLES)))
    desk.file("base.yaml", "fabric: {file: wiring}\n" + BASE.partition("\n")[2])
    sheet = desk.file("s.csv", f"start,device,port,duration\n2026-03-03T10:00Z,{cells},4s")
    links = [selected(desk.scenario, name) for _, name, *_ in desk.imports(sheet, "--strict")]
    assert links == [selected(desk.scenario, f"leaf1/spine{n}") for n in (1, 2)]


def test_a_wired_name_stays_text_in_the_new_scenario(desk):
    rows = "".join(FORMATS["netbox"](CABLES)).replace("spine2", "spine2 #b")
    desk.file("wiring", rows)
    desk.file("base.yaml", "fabric: {file: wiring}\n" + BASE.partition("\n")[2])
    ((_, name, *_),) = desk.log(outage(5, 9, "leaf1", "swp6"))
    assert selected(desk.scenario, name) == selected(desk.scenario, "leaf1:swp6")
    assert "guess" not in desk.out.read_text()


def test_a_guess_is_marked_in_the_new_scenario(desk):
    desk.log(outage(5, 9, "leaf1", "swp6"))
    assert "# placed by a guess" in desk.out.read_text()
