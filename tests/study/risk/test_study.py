"""`twin risk` as a whole, on clusters small enough to work out by hand."""

import json
from dataclasses import replace

import pytest

from tests.sim import flows, scenario, simulate
from twin.study.batch.intervals import Interval
from twin.study.batch.runner import Hosting
from twin.study.risk import risk

FABRIC = {"planes": 2, "gpus_per_t0": 2, "t1_per_plane": 2, "link_rate": "400Gb/s"}
QUICK = {"timeout": 6, "exponential_retries": 2, "remap_time": "10us"}


def down(*targets):
    return [{"kind": "down", "target": target} for target in targets]


def cluster(faults=(), fabric=FABRIC, size="32kB", transport=QUICK, **more):
    step = flows((0, 2, size))
    return scenario(step, gpus=6, fabric=fabric, faults=list(faults), transport=transport, **more)


def assess(today, folder, **flags):
    return risk(today, Hosting(folder / "out", local=True), **flags)


def newly_fatal(answer):
    return {name: set(each.because_of) for each in answer.newly_fatal for name in each.targets}


def test_it_blames_the_faults_that_matter_and_repairs_the_worst(tmp_path):
    answer = assess(cluster(down("nic5/p1", "p1-t0-1/p1-t1-0", "nic0/p0")), tmp_path, groups=1)
    by_port, by_both = {"nic0/p0"}, {"nic0/p0", "p1-t0-1/p1-t1-0"}
    expected = dict.fromkeys(["nic0/p1", "nic2/p1", "p1-t0-0", "p1-t0-1"], by_port)
    expected |= dict.fromkeys(["p1-t0-0/p1-t1-1", "p1-t0-1/p1-t1-1", "p1-t1-1"], by_both)
    assert newly_fatal(answer) == expected
    assert [(each.target, len(each.no_longer_fatal)) for each in answer.repairs] == [
        ("nic0/p0", 7),
        ("p1-t0-1/p1-t1-0", 3),
    ]
    assert all("The QP from rank" in each.failure for each in answer.newly_fatal)
    always = {name for each in answer.fatal if each.when_healthy for name in each.targets}
    assert always == {f"{kind}{n}" for kind in ("host", "gpu", "nic") for n in (0, 2)}
    assert answer.fatal[: len(answer.newly_fatal)] == answer.newly_fatal


def test_faults_that_overlap_are_both_blamed(tmp_path):
    answer = assess(cluster(down("nic0/p0", "p0-t0-0")), tmp_path, groups=0)
    assert newly_fatal(answer)["nic0/p1"] == {"nic0/p0", "p0-t0-0"}
    assert not answer.repairs


def test_an_optic_is_fatal_where_none_of_its_links_is(tmp_path):
    names = {"optic-a": ["p1-t0-0/p1-t1-0", "p1-t0-0/p1-t1-1"], "spines": ["p*-t1-*"]}
    facts = assess(cluster(down("nic0/p0"), names=names), tmp_path, groups=0).facts()
    optics = [each["target"] for each in facts["fatal"] if each["element"] == "optic"]
    assert optics == ["optic-a"]
    assert [each["links"] for each in facts["fatal_optics"]] == [
        [["p1-t0-1/p1-t1-0", "p1-t0-1/p1-t1-1"]]
    ]


def test_a_cost_is_what_the_whole_outage_costs(tmp_path):
    keys = {"fabric": FABRIC | {"planes": 4, "link_rate": "100Gb/s"}, "size": "1MB"}
    answer = assess(cluster(**keys), tmp_path, repair_in="2ms")
    link = next(each for each in answer.costly if each.element == "nic_link")
    assert sorted(link.targets) == [f"nic{n}/p{plane}" for n in (0, 2) for plane in range(4)]
    fault = {"kind": "down", "target": link.targets[0], "at": "40us", "for": "2ms"}
    ends_ps = [simulate(cluster(each, steps=90, **keys)).steps[-1].end_ps for each in ([], [fault])]
    lost_gpu_hours = (ends_ps[1] - ends_ps[0]) / 1e12 / 3600 * answer.gpus
    assert link.lost_gpu_hours.mean == pytest.approx(lost_gpu_hours, rel=0.1)
    lost = [each.lost_gpu_hours.mean for each in answer.costly]
    assert lost == sorted(lost, reverse=True)
    assert not any("nic5" in name for each in answer.costly for name in each.targets)


def test_no_failure_is_called_the_dearest_while_intervals_overlap(tmp_path):
    answer = assess(cluster(), tmp_path, groups=0)

    def priced(*costs):
        groups = zip(answer.costly, costs, strict=False)
        return replace(answer, costly=[replace(g, lost_gpu_hours=Interval(*c)) for g, c in groups])

    close, clear = priced((34, 0, 172), (29, 28, 30)), priced((34, 33, 35), (29, 28, 30))
    assert "none surely costs most" in close.advice() and close.facts()["too_close_to_call"]
    assert "costs most: 34 GPU-hours" in clear.advice() and not clear.facts()["too_close_to_call"]


def test_the_watchdog_ends_a_job_whose_qps_never_give_up(tmp_path):
    today = cluster(down("nic0/p0"), transport=QUICK | {"exponential_retries": 25})
    assert assess(today, tmp_path, groups=0).repairs[0].kills_per_year > 0


def test_a_weakened_part_has_a_group_of_its_own(tmp_path):
    answer = assess(cluster(down("nic0/p0"), FABRIC | {"planes": 4}), tmp_path, groups=0)
    links = [sorted(each.targets) for each in answer.costly if each.element == "nic_link"]
    assert links == [
        ["nic0/p1", "nic0/p2", "nic0/p3"],
        ["nic2/p1", "nic2/p2", "nic2/p3"],
        ["nic2/p0"],
    ]
    assert answer.costly[0].because_of == ("nic0/p0",)


def test_a_run_finds_what_kills_though_a_path_is_left(tmp_path):
    """The watchdog is shorter than the remap."""
    keys = {"transport": QUICK | {"remap_time": "5ms"}, "workload": {"timeout": "1ms"}}
    answer = assess(cluster(**keys), tmp_path, groups=1)
    (killer,) = (each for each in answer.fatal if each.element == "nic_link")
    assert killer.when_healthy and "stalled" in killer.failure
    assert answer.costly[0].failure and killer.targets[0] not in answer.costly[0].targets


@pytest.mark.parametrize("targets", [["host2"], ["nic0/p0", "nic2/p1"]])
def test_a_job_that_cannot_run_today_gets_its_reasons(targets, tmp_path):
    answer = assess(cluster(down("nic4/p0", *targets)), tmp_path)
    assert [each.target for each in answer.repairs if each.is_blocking] == targets
    assert "cannot run" in answer.headline() and not answer.costly


def test_the_command(small, twin_command):
    fault = "faults=[{kind: down, target: nic1/p0}]"
    flags = "risk", str(small), "--local", "--groups", "0", "--set", fault
    told = twin_command(*flags)
    assert told.exit_code == 0 and "Repair nic1/p0 first" in told.stdout
    facts = json.loads(twin_command(*flags, "--json").stdout)
    assert facts["fatal"][0]["because_of"] == ["nic1/p0"] and facts["costly"]
    for flag, value in (("--groups", "-1"), ("--repair-in", "soon"), ("--seeds", "1")):
        refused = twin_command(*flags, flag, value)
        assert refused.exit_code == 2 and flag in refused.stderr
