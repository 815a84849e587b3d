import json
from pathlib import Path

import pytest

import twin
from twin.engine.estimate import estimate
from twin.scenario import ScenarioError
from twin.scenario.prices import bill, load_prices
from twin.study.compare import contenders
from twin.study.compare.counterparts import Counterparts
from twin.study.compare.variants import Original

SOURCE = {"gpus": 64, "planes": 8, "gpus_per_t0": 16, "t1_per_plane": 16}


def fabric_of(keys):
    return twin.load(
        {"fabric": keys, "workload": {"step": [{"op": "compute", "time": "1ms"}]}}
    ).fabric


@pytest.mark.parametrize(
    ("keys", "text", "expected"),
    [
        ({"gpus": 64, "planes": 1, "gpus_per_t0": 8}, "nic7/p2", "nic7/p0"),
        ({"gpus": 64, "planes": 2, "gpus_per_t0": 8}, "p3-t0-1", "p1-t0-2"),
        ({"gpus": 64, "planes": 2, "gpus_per_t0": 8}, "p2-t1-11/p2-t0-3", "p0-t1-3/p0-t0-6"),
        ({"gpus": 64, "planes": 2, "gpus_per_t0": 8}, "p*-t0-1/p*-t1-*", "p*-t0-2/p*-t1-*"),
        ({"gpus": 16}, "gpu63", "gpu15"),
        ({"kind": "clos3", "gpus": 64, "gpus_per_t0": 4}, "p5-t0-2", "p0-t0-8"),
        ({"kind": "zcube", "n": 8}, "p3", "nic*/p1"),
        ({"kind": "zcube", "n": 8}, "p0-t1-11", "p0-t1-3"),
    ],
)
def test_a_target_keeps_its_place(keys, text, expected):
    assert Counterparts(fabric_of(SOURCE), fabric_of(keys)).of(text) == [expected]


def test_a_target_without_a_counterpart_is_refused(small):
    settings = {"faults": "[{kind: reboot, target: spine-a, at: 1ms}]"}
    with pytest.raises(ScenarioError, match="p0-t1-2 has no counterpart"):
        contenders([str(small)], settings, [], ["multiplane", "multiplane:gpus_per_t0=4"])


def test_every_fabric_gets_the_same_nics_and_faults():
    kinds = ["multiplane", "multiplane:planes=2", "clos3", "clos4", "zcube", "zcube:k=3"]
    original = twin.load("t1-reboot")
    for each in contenders(["t1-reboot"], {}, [], kinds):
        fabric = each.scenario.fabric
        assert fabric.planes * fabric.link_rate_bps == pytest.approx(800e9, rel=1e-5)
        assert each.scenario.workload == original.workload
        assert [(f.kind, f.at_ps, f.for_ps, len(f.target)) for f in each.scenario.faults] == [
            (f.kind, f.at_ps, f.for_ps, len(f.target)) for f in original.faults
        ]
        assert bool(each.moved) == (each.label != "multiplane")


def test_a_measured_step_time_does_not_hide_a_slower_fabric(tmp_path):
    workload = {"model": "llama3-8b", "parallel": {"tp": 1}, "step_time": "3s"}
    path = tmp_path / "job.yaml"
    path.write_text(json.dumps({"fabric": {"gpus": 16}, "workload": workload}))
    same, thin = (Original(str(path), {}).variant(f, {}) for f in ({}, {"link_rate": "1Gb/s"}))
    assert estimate(same.scenario).step_s == pytest.approx(3, rel=1e-3)
    assert estimate(thin.scenario).step_s > 6


def test_the_table_is_what_plain_runs_give(twin_command, small):
    faults = "[{kind: down, target: nic0/p1, at: 60us}]"
    words = ("--fabrics", "multiplane,multiplane:planes=1", "--set", f"faults={faults}")
    result = twin_command("compare", small, *words, "--local", "--json", "--out", "out")
    assert result.exit_code == 0
    two, one = json.loads(result.stdout)["rows"]
    scenario = twin.load(small, {"faults": faults})
    run, healthy = (twin.run(s, local=True).summary for s in (scenario, scenario.without_faults()))
    lost_s = run["simulated_s"] - healthy["simulated_s"]
    assert (two["survived"], two["step_p99_s"]) == (1, run["steps"]["p99_s"])
    assert two["lost_gpu_hours"] == pytest.approx(4 * lost_s / 3600)
    assert lost_s / 4 < two["recovery_s"] <= lost_s
    assert two["link_utilisation"] == pytest.approx(3 * 750e3 * 8 / 200e9 / run["simulated_s"])
    assert two["cost"] == bill(scenario.fabric, load_prices()).cost
    assert (one["survived"], one["step_p99_s"], one["moved"]) == (0, None, {"nic0/p1": ["nic0/p0"]})
    assert one["lost_gpu_hours"] > two["lost_gpu_hours"]
    assert "nic0/p1 is nic0/p0" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "nothing to compare"),
        (["t1-down", "--fabrics", "clos3"], "one scenario"),
        (["--fabrics", "clos3,clos3"], "twice"),
        (["--fabrics", "clos3,cube"], "cube: fabric.kind"),
        (["--fabrics", "clos3,zcube:k"], "KIND:KEY=VALUE"),
        (["--transports", "mrc,mrc:ev=8"], "did you mean evs"),
    ],
)
def test_bad_input(twin_command, words, message):
    result = twin_command("compare", "t1-reboot", "--local", *words)
    assert result.exit_code == 2 and message in result.stderr


def test_single_path_transports_get_one_port_at_the_nics_whole_rate():
    kinds = ["mrc", "roce:qps_per_peer=4", "infiniband"]
    settings = {"transport.evs": 64, "transport.mtu": 2048, "fabric.queue": "100kB"}
    mrc, *others = contenders(["t1-reboot"], settings, kinds, [])
    assert mrc.scenario == twin.load("t1-reboot", settings)
    for each in others:
        fabric = each.scenario.fabric
        assert (fabric.planes, fabric.link_rate_bps, fabric.gpus_per_t0) == (1, 800 * 10**9, 16)
        assert each.scenario.transport.mtu_bytes == 2048
        assert sorted(each.left_out) == ["fabric.queue", "transport.evs"]
        assert each.moved["nic7/p2"] == ["nic7/p0"]


def test_a_rail_fabric_brings_no_nvlink_of_its_own():
    rail, _ = contenders(["t1-reboot"], {"fabric.gpus_per_node": 4}, [], ["rail", "clos3"])
    assert rail.scenario.fabric.gpus_per_node == 4
    with pytest.raises(ScenarioError, match=r"rail: fabric\.gpus_per_node: must be above 1"):
        contenders(["t1-reboot"], {}, [], ["rail", "clos3"])
    railed = {"fabric": {"kind": "rail", "gpus": 64}, "faults": None}
    _, clos = contenders(["t1-reboot"], railed, [], ["rail", "clos3"])
    assert clos.scenario.fabric.gpus_per_node == 8


def test_detours_stay_behind_where_switches_do_the_routing():
    original = Original("zcube", {"fabric.n": 4, "fabric.detours": "25%"})
    assert original.variant({}, {"kind": "mrc"}).scenario.fabric.detours == 0.25
    for transport in ({"kind": "uet"}, {"routing": "ecmp"}):
        assert "fabric.detours" in original.variant({}, transport).left_out
