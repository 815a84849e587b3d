"""Hostlists, name patterns, and the user's names for elements."""

import pytest

from twin.faults.timeline import Timeline
from twin.io.hostlists import expand_hostlist, fold_hostlist
from twin.scenario import ScenarioError, load, save
from twin.scenario.targets.resolver import Resolver

FABRIC = {"gpus": 64, "gpus_per_host": 4, "planes": 2, "gpus_per_t0": 8}
NAMES = {
    "leaf{n}": "p0-t0-{n-1}",
    "leaf02": "p0-t0-1",
    "spine[1-4]": "p0-t1-[0-3]",
    "gpu{n}": "host{n-1}",
    "gpu{n}:ib{i}": "nic{4*(n-1)+i}/p0",
}


def loaded(*faults, names=NAMES):
    workload = {"step": [{"op": "compute", "time": "1us"}]}
    return load({"fabric": FABRIC, "names": names, "workload": workload, "faults": list(faults)})


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("srv[9-11,2],login", ["srv9", "srv10", "srv11", "srv2", "login"]),
        ("r[1-2]n[09-10]", ["r1n09", "r1n10", "r2n09", "r2n10"]),
        ("leaf1:Ethernet[3-4]/1", ["leaf1:Ethernet3/1", "leaf1:Ethernet4/1"]),
    ],
)
def test_hostlists_keep_their_order_and_fold_back(text, names):
    assert expand_hostlist(text) == names
    assert sorted(expand_hostlist(",".join(fold_hostlist(names)))) == sorted(names)


@pytest.mark.parametrize(
    ("target", "built_in"),
    [
        ("nic[1-2]/p[0-1]", ["nic1/p0", "nic1/p1", "nic2/p0", "nic2/p1"]),
        ("LEAF[07-08]", ["p0-t0-6", "p0-t0-7"]),
        ("gpu3", ["host2"]),
        ("twin.gpu3", ["gpu3"]),
        ("gpu002:ib[1,3]", ["nic5/p0", "nic7/p0"]),
        ("gpu2/gpu1", ["gpu5"]),
        ("gpu2/nic[0-1]/p1", ["nic4/p1", "nic5/p1"]),
        ("leaf3/spine2", ["p0-t0-2/p0-t1-1"]),
        ("spine*", ["p0-t1-0", "p0-t1-1", "p0-t1-2", "p0-t1-3"]),
    ],
)
def test_targets_select_what_their_built_in_names_do(target, built_in):
    scenario = loaded({"kind": "down", "target": target})
    own, plain = (Resolver(names, scenario.fabric.topology) for names in (scenario.names, {}))
    expected = [part.selection for name in built_in for part in plain.parts(name)]
    assert [part.selection for part in own.parts(target)] == expected


def test_a_hostlist_is_staggered_as_a_list_is_and_is_saved_as_written(tmp_path):
    scenario = loaded({"kind": "reboot", "target": "leaf[03,01]", "at": "1ms", "stagger": "1ms"})
    occurrences = Timeline(scenario.fault_script).pop_before(10**12)
    assert [(o.target, o.start_ps) for o in occurrences] == [
        ("leaf03", 10**9),
        ("leaf01", 2 * 10**9),
    ]
    assert load(save(scenario, tmp_path)) == scenario


@pytest.mark.parametrize(
    ("element", "own"),
    [
        ("p0-t0-4/p0-t1-1", "leaf05/spine2"),
        ("p1-t0-4", "p1-t0-4"),
        ("host11", "gpu12"),
        ("gpu5", "gpu2/gpu1"),
        ("nic5/p1", "gpu2/nic1/p1"),
    ],
)
def test_results_get_names_that_are_targets_too(element, own):
    scenario = loaded()
    assert scenario.own_names.of(element) == own
    resolver = Resolver(scenario.names, scenario.fabric.topology)
    assert resolver.parts(own)[0].selection == resolver.parts(f"twin.{element}")[0].selection


@pytest.mark.parametrize(
    ("target", "names", "words"),
    [
        ("nic[3-1]", {}, "not a rising range"),
        ("nic[0-999999999999]", {}, "more than the limit"),
        ("a[1-9999]b[1-9999]", {}, "more than the limit"),
        ("nic[60-64]", {}, "there is no nic64"),
        ("leaf99", NAMES, "there is no p0-t0-98"),
        ("a1", {"a{n}": "a{n+1}"}, "without end"),
        ("a/b", {"a": "a/b", "b": "nic1"}, "must be one device"),
        ("nic1", {"srv[1-3]": "host[0-1]"}, "has 3 names"),
        ("nic1", {"srv{n}": "host{m}"}, "the name's own numbers"),
    ],
)
def test_bad_names_are_refused(target, names, words):
    with pytest.raises(ScenarioError, match=words):
        loaded({"kind": "down", "target": target}, names=names)
