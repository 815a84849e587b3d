import pytest

from tests.importers.desk import BASE, outage
from tests.scenario.wiring.files import cables_in
from twin.scenario import load

PATTERNS = """\
"oob-*": ignore
"pl{p}-leaf{n}": p{p}-t0-{n-1}
"pl{p}-leaf{n}:Ethernet{e}": p{p}-t0-{n-1}/p{p}-t1-{(e - 256) / 8}
pl1-leaf3 Eth8: nic9/p1
"""
HEADER = "device,port,peer_device,peer_port\n"


def test_a_device_has_the_same_place_on_another_night(desk):
    flaps = [outage(9 * n, 9 * n + 1, f"leaf{n:02}", "Ethernet8") for n in range(1, 8)]
    desk.log("".join(flaps))
    first = desk.names
    assert len(set(first.values())) == 14
    desk.log(flaps[5])
    assert desk.names.items() <= first.items()
    assert "leaf06            p1-t0-1  (guessed)" in desk.said


def test_patterns(desk):
    log = outage(5, 9, "PL1-leaf03.dc.example", "Ethernet272") + outage(1, 2, "oob-1", "Ethernet1")
    log += outage(20, 21, "pl1-leaf3", "Ethernet8")
    faults = desk.log(log, "--map", desk.file("map.yaml", PATTERNS), "--strict")
    assert [desk.names[name] for _, name, *_ in faults] == ["p1-t0-2/p1-t1-2", "nic9/p1"]
    assert "ignores oob-1:Ethernet1" in desk.said
    assert "guessed" not in desk.said


def test_names_in_a_table_or_in_the_scenario(desk):
    log = outage(5, 9, "leaf1", "Ethernet256")
    desk.log(log, "--map", desk.file("map.csv", "name;target\nleaf1;p1-t0-3\n"))
    assert desk.names["leaf1:Ethernet256"].startswith("p1-t0-3/")
    desk.file("base.yaml", BASE + "names: {leaf1: p1-t0-2}")
    desk.log(log)
    assert desk.names["leaf1:Ethernet256"].startswith("p1-t0-2/")


def test_a_whole_cabling_table_is_laid_on_the_fabric(desk):
    """Its names say nothing, so only the cables can tell which switch is which."""
    t0s = {(p, t): f"sw-{'qwerasdf'[2 * t + p]}" for p in range(2) for t in range(4)}
    rows = [
        (f"box-{7 * g % 16}", f"ens{p}", t0s[p, g // 4], f"swp{g % 4}")
        for g in range(16)
        for p in range(2)
    ]
    rows += [
        (name, f"swp{9 + s}", f"up-{'zxcvbnml'[4 * p + s]}", f"swp{t}")
        for (p, t), name in t0s.items()
        for s in range(4)
    ]
    table = desk.file("cables.csv", HEADER + "\n".join(map(",".join, rows)))
    log = "".join(outage(9 * n, 9 * n + 1, *row[:2]) for n, row in enumerate(rows))
    links = [desk.names[name] for _, name, *_ in desk.log(log, "--map", table, "--strict")]
    assert len(set(links)) == load(desk.base).fabric.topology.links == 64
    for (near, _, far, _), link in zip(rows, links, strict=True):
        ends = desk.names[near], desk.names[far]
        if link.startswith("nic"):
            gpu = int(ends[0].removeprefix("node"))
            assert (link, ends[1][2:]) == (f"nic{gpu}/{ends[1][:2]}", f"-t0-{gpu // 4}")
        else:
            assert link == "/".join(ends)


def test_a_cabling_table_may_count_from_0(desk):
    table = desk.file("m.csv", HEADER + "leaf0,swp9,spine1,swp0\nleaf2,swp9,spine1,swp2")
    desk.log(outage(5, 9, "leaf2", "swp9"), "--map", table)
    assert desk.names["leaf2:swp9 to spine1:swp2"] == "p0-t0-2/p0-t1-0"


def test_a_cabling_table_in_the_twins_names(desk):
    table = HEADER + "leaf1,Ethernet8,nic13,p1\nleaf1,Ethernet256,p1-t1-2,\n"
    log = outage(5, 9, "leaf1", "Ethernet8") + outage(15, 19, "leaf1", "Ethernet256")
    faults = desk.log(log, "--map", desk.file("m.csv", table), "--strict")
    assert [desk.names[name] for _, name, *_ in faults] == ["nic13/p1", "p1-t0-3/p1-t1-2"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("leaf1: p0-t0-0", "--strict: no --map places leaf1:Ethernet8"),
        ("leaf1: p0-t0-9", "map:1: leaf1: there is no p0-t0-9"),
        ("a: b\nleaf{n}: p0-t0-{m}", "map:2: leaf{n}: {m} must be made of"),
        ("leaf1: p0", "not one switch or one host"),
        ("leaf1 Ethernet8: p0-t0-0", "is not a link"),
        ("leaf1: t0\nleaf1: t1", "given twice"),
        (HEADER, "adds no name and no cable"),
        ("just words", "is of an unknown format"),
        (HEADER + "leaf1,Et8,leaf2,Et8", "map:2: joins leaf1 (t0) and leaf2 (t0)"),
        (HEADER + "leaf1,Et8,spine1,Et8\nleaf1,Et8,spine2,Et8", "already cabled"),
        (HEADER + "leaf1,Et8,spine1,Et8\nleaf1,Et9,spine1,Et9", "links_per_pair: 1"),
    ],
)
def test_a_map_that_falls_short(desk, content, words):
    log = desk.file("log", outage(5, 9, "leaf1", "Ethernet8"))
    assert words in desk.refusal(log, "--map", desk.file("map", content), "--strict")


@pytest.mark.parametrize(("device", "port"), [("leaf{}", "Ethernet8"), ("leaf1", "Ethernet{}")])
def test_more_than_the_fabric_has_is_refused(desk, device, port):
    flaps = [outage(9 * n, 9 * n + 1, device.format(n), port.format(n)) for n in range(9)]
    assert len(desk.log("".join(flaps[:8]))) == 8
    assert "does not fit the fabric" in desk.refusal(desk.file("log", "".join(flaps)))


@pytest.mark.parametrize(
    "header",
    [
        "Node A,Port A,Node Z,Port Z",
        "Switch,Intf,Neighbor,Neighbor Intf",
        "System Name,Port ID,Destination Host,Destination Port",
        "a_switch,a_interface,b_switch,b_interface",
    ],
)
def test_a_map_and_a_fabric_read_the_same_table(desk, header):
    table = desk.file("m.csv", f"{header}\nleaf1,swp40,spine3,swp1\nleaf1,swp41,-,-\n")
    faults = desk.log(outage(5, 9, "leaf1", "swp40"), "--map", table, "--strict")
    assert faults == [("down", "leaf1:swp40 to spine3:swp1", 5, 4)]
    (cable,) = cables_in(table)
    assert (*cable.near, *cable.far) == ("leaf1", "swp40", "spine3", "swp1")


@pytest.mark.parametrize(
    ("line", "numbers", "are_uplinks"),
    [
        ("Set operation status {1} to host interface Ethernet{0}", (36, 38, 41), False),
        ("Set operation status {1} to host interface Ethernet{0}", (256, 258, 261), True),
        ("%LINK-3-UPDOWN: Interface Ethernet{0}, changed state to {1}", (35, 36, 40), True),
        ("%LINK-3-UPDOWN: Interface Ethernet{0}, changed state to {1}", (36,), True),
        (",Ethernet{0},{1}", (130, 132, 135), False),
        (",Ethernet{0},{1}", (35, 36, 37), True),
    ],
)
def test_neighbouring_ports_have_one_role(desk, line, numbers, are_uplinks):
    rows = (
        f"2026-03-03T10:0{minute}:0{second}Z,leaf1 {line.format(number, state)}\n"
        for minute, number in enumerate(numbers)
        for second, state in ((1, "down"), (3, "up"))
    )
    faults = desk.log("time,host,port,state\n" * line.startswith(",") + "".join(rows))
    assert ["-t1-" in desk.names[name] for _, name, *_ in faults] == [are_uplinks] * len(numbers)
