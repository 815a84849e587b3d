"""One cabling table gives the same cables as `--map` and as `fabric.file`."""

import pytest

from tests.scenario.wiring.files import cables_in
from twin.importers.placement.maps import NameMap

HEADER = "device,port,peer_device,peer_port"
ROWS = "gpu1,eth1,leaf1,swp1,{0}\nleaf1,swp9,spine1,swp1,{0}\n"
CABLES = {("gpu1", "eth1", "leaf1", "swp1"), ("leaf1", "swp9", "spine1", "swp1")}


def both_ways(desk, text):
    path, names = desk.file("cables.csv", text), NameMap()
    names.read(path)
    return [{(*c.near, *c.far) for c in cables} for cables in (names.cables, cables_in(path))]


@pytest.mark.parametrize(
    "header",
    [
        "A-End Device,A-End Port,Z-End Device,Z-End Port",
        "side_a_device,side_a_name,side_b_device,side_b_name",
        "Device A,Termination A,Device B,Termination B",
        "Device 1,Port 1,Device 2,Port 2",
        "Hostname,Local Port,Neighbor Device ID,Neighbor Port ID",
        "From,From Port,To,To Port",
        "Switch,Switch Port,Connected To,Connected Port",
    ],
)
def test_titles(desk, header):
    assert both_ways(desk, f"{header},note\n{ROWS.format('')}") == [CABLES] * 2


@pytest.mark.parametrize(
    ("status", "other"),
    [
        ("planned", ""),
        ("connected", "leaf1,swp10,spine2,swp1,Planned"),
        ("", "leaf1,swp9,spine2,swp1,decommissioned"),
        ("", "leaf1,eth0,oob1,swp1,"),
    ],
)
def test_cables_that_are_not_in_the_fabric(desk, status, other):
    assert both_ways(desk, f"{HEADER},status\n{ROWS.format(status)}{other}") == [CABLES] * 2


def test_a_neighbour_with_its_domain_is_the_same_device(desk):
    text = f"{HEADER},note\n{ROWS.format('')}spine1,swp1,LEAF1.hall2.example,swp9,"
    cables = cables_in(desk.file("cables.csv", text))
    assert {(*cable.near, *cable.far) for cable in cables} == CABLES
