"""Faults as they are written, and the transitions that they unfold into."""

import pickle
import statistics
from collections import Counter
from itertools import pairwise, product

import pytest

from tests.scenario.examples import refusal, scenario
from twin.faults.timeline import Timeline
from twin.scenario import ScenarioError
from twin.scenario.fault_kinds import DownFault

MS = 10**9
TRUNKED = {"gpus": 64, "t1_per_plane": 4}  # 4 T0s and 4 T1s, with 4 links for each pair


def drain(timeline, most=10_000):
    transitions = []
    while (next_ps := timeline.next_ps) is not None and len(transitions) < most:
        transitions.append(timeline.pop())
        assert transitions[-1].time_ps == next_ps
    return transitions


def unfold(*faults, most=10_000, **sections):
    return drain(Timeline(scenario(faults=list(faults), **sections).fault_script), most)


def outline(transitions):
    return [(each.time_ps / MS, each.begins, each.effect, each.event) for each in transitions]


def strikes(transitions):
    return [(each.time_ps / MS, each.target) for each in transitions if each.event == "fault"]


@pytest.mark.parametrize(
    ("target", "kind", "name", "form", "axes"),
    [
        ("gpu7", "gpu", "gpu7", "gpu7", []),
        ("node3", "node", "node3", "node3", []),
        ("NIC*", "nic", "nic*", "nic{}", [64]),
        ("p3", "plane", "p3", "p3", []),
        ("p0-t0-3", "switch", "p0-t0-3", "p0-t0-3", []),
        ("p*-t1-3", "switch", "p*-t1-3", "p{}-t1-3", [8]),
        ("p2/nic7", "nic_link", "nic7/p2", "nic7/p2", []),
        ("nic17/p2-t0-1", "nic_link", "nic17/p2", "nic17/p2", []),
        ("nic*/p*", "nic_link", "nic*/p*", "nic{}/p{}", [64, 8]),
        ("p1-t1-2/p*-t0-3", "link", "p1-t0-3/p1-t1-2", "p1-t0-3/p1-t1-2:{}", [4]),
        ("p1-t0-*/p1-t1-2:0", "link", "p1-t0-*/p1-t1-2:0", "p1-t0-{}/p1-t1-2:0", [4]),
    ],
)
def test_selections(target, kind, name, form, axes):
    selection = unfold({"kind": "down", "target": target}, fabric=TRUNKED)[0].selection
    assert (selection.kind, selection.name) == (kind, name)
    topology = scenario(fabric=TRUNKED).fabric.topology
    elements = [topology.nth(selection, index) for index in range(selection.count)]
    assert [each.name for each in elements] == [form.format(*n) for n in product(*map(range, axes))]
    again = unfold({"kind": "down", "target": elements[-1].name}, fabric=TRUNKED)
    assert again[0].selection == elements[-1]


def test_a_reboot_can_be_silent_at_first():
    fault = {"kind": "reboot", "target": "p0-t1-3", "at": "20ms", "for": "50ms"}
    assert outline(unfold(fault)) == [(20, True, "down", "fault"), (70, False, "down", "repair")]
    assert outline(unfold(fault | {"silent_for": "5ms"})) == [
        (20, True, "blackhole", "fault"),
        (25, True, "down", "carrier_lost"),
        (70, False, "blackhole", "repair"),
        (70, False, "down", None),
    ]


@pytest.mark.parametrize(
    ("keys", "effects", "value"),
    [
        ({"kind": "down"}, ["down", "deny"], 0),
        ({"kind": "reboot"}, ["down", "deny"], 0),
        ({"kind": "blackhole"}, ["blackhole", "deny"], 0),
        ({"kind": "loss", "rate": "1%"}, ["loss"], 0.01),
        ({"kind": "slow", "factor": 0.5}, ["slow"], 0.5),
        ({"kind": "drain"}, ["deny"], 0),
    ],
)
def test_a_fault_without_at_is_already_detected(keys, effects, value):
    got = unfold(keys | {"target": "p0-t1-3", "for": "1ms"})
    assert [(each.time_ps, each.effect) for each in got] == list(product([0, MS], effects))
    assert all(each.detected and each.value == value for each in got)


def test_back_to_back_flaps_leave_no_gap():
    got = unfold({"kind": "flap", "target": "nic1", "for": "2ms", "every": "2ms", "times": 2})
    assert [(each.time_ps / MS, each.begins) for each in got] == [
        (0, True),
        (2, True),
        (2, False),
        (4, False),
    ]
    assert not got[0].detected


@pytest.mark.parametrize(
    ("target", "direction"),
    [
        ("nic7/p2", "in"),
        ("p2/nic7", "out"),
        ("p0-t0-1/p0-t1-5", "in"),
        ("p0-t1-5/p0-t0-1", "out"),
        ("p0-t1-5", "in"),
    ],
)
def test_in_is_towards_the_end_named_first(target, direction):
    fault = {"kind": "blackhole", "target": target, "at": 0, "direction": "in"}
    assert unfold(fault)[0].direction == direction


def test_names_and_stagger():
    names = {"a": ["nic0", "nic1"], "b": "nic2/p*", "rack": ["a", "nic9"]}

    def staggered(target):
        fault = {"kind": "down", "target": target, "at": "1ms", "stagger": "2ms"}
        return unfold(fault, names=names)

    whole = unfold({"kind": "down", "target": "rack", "at": 0}, names=names)
    assert [each.selection.name for each in whole] == ["nic0", "nic1", "nic9"]
    assert strikes(whole) == [(0, "rack")]
    assert strikes(staggered(["a", "b"])) == [(1, "a"), (3, "b")]
    assert strikes(staggered("rack")) == [(1, "a"), (3, "rack (nic9)")]
    assert strikes(staggered(["p0-t0-*", "nic5"])) == [
        *((1 + 2 * index, f"p0-t0-{index}") for index in range(4)),
        (9, "nic5"),
    ]


def test_huge_selections_are_never_listed():
    every_trunk = {"target": "p*-t0-*/p*-t1-*", "at": 0, "for": "1ns"}
    fabric = {"gpus": 131072}
    begin, _ = unfold(every_trunk | {"kind": "down"}, fabric=fabric)
    assert begin.selection.count == 2**20
    flaps = every_trunk | {"kind": "flap", "every": "1us", "times": 10**12, "stagger": "1s"}
    assert unfold(flaps, fabric=fabric, most=4)[-1].time_ps == 1_001_000


def test_random_faults_are_a_seeded_poisson_process():
    fault = {"kind": "down", "target": ["nic0/p*", "nic1"], "per_minute": 600, "at": "1s"}
    got = strikes(unfold(fault, most=4500))
    gaps_ms = [later[0] - earlier[0] for earlier, later in pairwise([(1000, ""), *got])]
    assert min(gaps_ms) > 0
    assert statistics.mean(gaps_ms) == pytest.approx(100, rel=0.05)
    assert statistics.stdev(gaps_ms) == pytest.approx(100, rel=0.07)
    hits = Counter(name for _, name in got)
    assert set(hits) == {"nic1", *(f"nic0/p{plane}" for plane in range(8))}
    assert all(count == pytest.approx(500, rel=0.2) for count in hits.values())
    assert strikes(unfold(fault, most=9)) == got[:9] != strikes(unfold(fault, most=9, seed=2))
    assert strikes(unfold(fault, {"kind": "down", "target": "p1"}, most=11))[1:] == got[:9]


def test_a_storm_is_ordered_and_every_end_has_its_begin():
    span = {"at": "1ms", "for": "2ms"}
    got = unfold(
        span | {"kind": "flap", "target": "nic*", "every": "1ms", "times": 5, "stagger": "3ms"},
        span | {"kind": "reboot", "target": ["pair", "p1"], "silent_for": "1ms"},
        names={"pair": ["p0-t0-0", "p0-t0-1"]},
    )
    order = [(each.time_ps, not each.begins) for each in got]
    assert order == sorted(order)
    active = {}
    for each in got:
        if each.begins:
            assert active.setdefault(each.key, each) is each
        else:
            begin = active.pop(each.key)
            assert (begin.effect, begin.selection) == (each.effect, each.selection)
    events = Counter(each.event for each in got)
    assert not active
    assert (events["fault"], events["repair"], events["carrier_lost"]) == (322, 322, 2)


def test_a_timeline_can_be_pickled_midway():
    timeline = Timeline(
        scenario(faults=[{"kind": "down", "target": "nic*", "per_minute": 1}]).fault_script
    )
    drain(timeline, 5)
    assert drain(pickle.loads(pickle.dumps(timeline)), 5) == drain(timeline, 5)


def test_appending():
    timeline = Timeline(
        scenario(faults=[{"kind": "drain", "target": "p0", "at": "2ms"}]).fault_script
    )
    timeline.append(DownFault(target=("nic1",), at_ps=MS))
    first, second = drain(timeline)
    assert (first.fault, first.selection.name, second.fault) == (1, "nic1", 0)
    with pytest.raises(ScenarioError, match="at least 2ms"):
        timeline.append({"kind": "down", "target": "nic1", "at": "1ms"})
    with pytest.raises(ScenarioError, match="nic0 to nic63"):
        timeline.append({"kind": "down", "target": "nic64", "at": "3ms"})
    assert timeline.next_ps is None


@pytest.mark.parametrize(
    ("at", "at_ps"),
    [
        ("14:01", 59_500 * MS),
        ("14:00:00.500000000001", 1),
        ("2026-03-01 14:00:01", 500 * MS),
        ("2026-03-02T13:00:00.5Z", 86_400_000 * MS),
        ("3ms", 3 * MS),
    ],
)
def test_clock_times(at, at_ps):
    fault = {"kind": "down", "target": "nic1", "at": at}
    assert unfold(fault, start="2026-03-01T14:00:00.5+01:00")[0].time_ps == at_ps


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"kind": "rebot"}, "did you mean reboot?"),
        ({"target": "p0-t1-16"}, "p0-t1-0 to p0-t1-15"),
        ({"target": ["nic1", "p8"]}, "target.1: there is no p8; this fabric has p0 to p7"),
        ({"target": "p0t1-3"}, "did you mean p0-t1-3?"),
        ({"target": "rak"}, "did you mean rack?"),
        ({"target": "nic0-7"}, "in brackets: nic[0-7]"),
        ({"target": "p0-t0-1/p1-t1-1"}, "in one plane"),
        ({"target": "p0-t0-1/p0-t0-2"}, "there is no link"),
        ({"target": "p0-t0-1/p0-t1-1:1"}, "only p0-t0-1/p0-t1-1:0"),
        ({"target": "nic1/p0:0"}, "write nic1/p0"),
        ({"target": "nic17/p0-t0-0"}, "nic17/p0"),
        ({"kind": "reboot", "target": "rack"}, "only switches and planes"),
        ({"kind": "drain", "target": "gpu1"}, "name its NIC, nic1"),
        ({"rate": "1%"}, "is a key of loss, not of down; leave it out"),
        ({"direction": "in"}, "is a key of blackhole and loss"),
        ({"kind": "loss"}, "rate: is missing"),
        ({"kind": "slow", "factor": 0}, "from 0.01% to 100%"),
        ({"kind": "flap", "for": "1s", "every": "2s"}, "times: is missing"),
        ({"kind": "reboot", "for": "1s", "silent_for": "1s"}, "shorter than `for`"),
        ({"kind": "reboot", "at": None, "silent_for": "1s"}, "needs `at`"),
        ({"stagger": "1s"}, "single target"),
        ({"stagger": "1s", "per_minute": 1}, "not both"),
        ({"at": "20d", "for": "20d"}, "26 days"),
        ({"at": "13:59"}, "before start"),
        ({"at": "25:00"}, "not a real time"),
        ({"at": "14:01Z"}, "start needs one too"),
        ({"at": "01/03/2026 14:01"}, "not a clock time"),
    ],
)
def test_bad_faults(keys, expected):
    fault = {"kind": "down", "target": "p0-t1-3", "at": "1ms"} | keys
    assert expected in refusal(faults=[fault], names={"rack": "nic1"}, start="2026-03-01T14:00")


def test_bad_names_and_a_missing_start():
    assert "contains itself" in refusal(names={"a": "b", "b": ["a"]})
    assert "choose another" in refusal(names={"node3": "nic1"})
    assert "names.a: there is no nic64" in refusal(names={"a": "nic64"})
    assert "needs a top-level start" in refusal(
        faults=[{"kind": "down", "target": "p0", "at": "14:00"}]
    )
