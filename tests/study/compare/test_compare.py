import json
from pathlib import Path

import pytest

import twin
from twin.engine.estimate import estimate
from twin.scenario import ScenarioError
from twin.scenario.fabric.prices import bill, load_prices
from twin.study.compare import variants_of
from twin.study.compare.study import VariantResult
from twin.study.compare.target_mapping import TargetMapping
from twin.study.compare.variants import Original

SOURCE = {"gpus": 64, "planes": 8, "gpus_per_t0": 16, "t1_per_plane": 16}


def fabric_of(keys):
    return twin.load(
        {"fabric": keys, "workload": {"step": [{"op": "compute", "time": "1ms"}]}}
    ).fabric.topology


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
    assert TargetMapping(fabric_of(SOURCE), fabric_of(keys)).of(text) == [expected]


def test_a_target_without_a_counterpart_is_refused(small):
    settings = {"faults": "[{kind: reboot, target: spine-a, at: 1ms}]"}
    with pytest.raises(ScenarioError, match="p0-t1-2 has no counterpart"):
        variants_of([str(small)], settings, [], ["multiplane", "multiplane:gpus_per_t0=4"])


def test_every_fabric_gets_the_same_nics_and_faults():
    kinds = ["multiplane", "multiplane:planes=2", "clos3", "clos4", "zcube", "zcube:k=3"]
    original = twin.load("t1-reboot")
    for each in variants_of(["t1-reboot"], {}, [], kinds):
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
    words += ("--set", "workload.library=ideal")  # which sends nothing but the payload
    result = twin_command("compare", small, *words, "--local", "--json", "--out", "out")
    assert result.exit_code == 0
    two, one = json.loads(result.stdout)["rows"]
    scenario = twin.load(small, {"faults": faults, "workload.library": "ideal"})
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
    mrc, *others = variants_of(["t1-reboot"], settings, kinds, [])
    assert mrc.scenario == twin.load("t1-reboot", settings)
    for each in others:
        fabric = each.scenario.fabric
        assert (fabric.planes, fabric.link_rate_bps, fabric.gpus_per_t0) == (1, 800 * 10**9, 16)
        assert each.scenario.transport.mtu_bytes == 2048
        assert sorted(each.left_out) == ["fabric.queue", "transport.evs", "transport.remap_time"]
        assert each.moved["nic7/p2"] == ["nic7/p0"]


def test_a_rail_fabric_brings_no_nvlink_of_its_own():
    rail, _ = variants_of(["t1-reboot"], {"fabric.gpus_per_node": 4}, [], ["rail", "clos3"])
    assert rail.scenario.fabric.gpus_per_node == 4
    with pytest.raises(ScenarioError, match=r"rail: fabric\.gpus_per_node: must be above 1"):
        variants_of(["t1-reboot"], {}, [], ["rail", "clos3"])
    railed = {"fabric": {"kind": "rail", "gpus": 64}, "faults": None}
    _, clos = variants_of(["t1-reboot"], railed, [], ["rail", "clos3"])
    assert clos.scenario.fabric.gpus_per_node == 8


def test_detours_stay_behind_where_switches_do_the_routing():
    original = Original("zcube", {"fabric.n": 4, "fabric.detours": "25%"})
    assert original.variant({}, {"kind": "mrc"}).scenario.fabric.detours == 0.25
    for transport in ({"kind": "uet"}, {"routing": "ecmp"}):
        assert "fabric.detours" in original.variant({}, transport).left_out


def written(tmp_path, fabric, faults=(), **workload):
    path = tmp_path / "cluster.yaml"
    workload = workload or {"step": [{"op": "all_reduce", "size": "1MB"}]}
    scenario = {"fidelity": "hybrid", "fabric": fabric, "workload": workload}
    path.write_text(json.dumps(scenario | {"faults": list(faults)}))
    return str(path)


def fewest_by_trying(gpus, radix):
    """Switches in a plane that does not block, over every shape with two T0s and two T1s."""
    return min(
        t0s + t1s
        for down in range(1, radix // 2 + 1)
        if (t0s := -(-gpus // down)) > 1
        for t1s in range(2, radix)
        for links in range(1, radix // t0s + 1)
        if down <= t1s * links <= radix - down
    )


@pytest.mark.parametrize("gpus", [96, 576, 1000, 2048])
def test_every_variant_has_the_fewest_switches_that_do_not_block(twin_command, tmp_path, gpus):
    fabric = {"gpus": gpus, "nic": "thor-ultra", "planes": 4, "switch": "tomahawk-5"}
    source = written(tmp_path, fabric)
    mrc, roce = (each.scenario.fabric for each in variants_of([source], {}, ["mrc", "roce"], []))
    assert mrc.topology.switches == 4 * fewest_by_trying(gpus, 256)
    assert roce.topology.switches == fewest_by_trying(gpus, 64)
    assert max(mrc.topology.oversubscription, roce.topology.oversubscription) <= 1
    costs = [bill(each, load_prices()).cost for each in (mrc, roce)]
    assert costs[0] == pytest.approx(costs[1], rel=0.1)  # The same bandwidth, in the same tiers.
    assert json.loads(twin_command("check", source, "--json").stdout)["cost"] == costs[0]
    assert variants_of([source, "t1-reboot"], {}, [], [])[0].scenario.fabric == mrc


def test_a_shape_that_is_written_stays_and_is_priced_by_boxes_that_suit_it():
    shape = {"gpus": 96, "planes": 1, "link_rate": "400Gb/s", "gpus_per_t0": 48, "t1_per_plane": 48}
    original = Original("t1-reboot", {"fabric": shape | {"switch": "spectrum-4"}, "faults": None})
    assert original.sized({}, {}) == {}
    # T0s use 96 of 128 ports, so they are whole. T1s use 2, a 64th.
    switches = bill(original.scenario.fabric, load_prices()).cost_by_part["switches"]
    assert switches == pytest.approx(50 * 2000 + (2 * 51.2 + 48 * 0.8) * 600)


@pytest.mark.parametrize(
    ("shape", "tiers", "ratio"),
    [
        ({"gpus": 2560}, 3, 1),
        ({"gpus": 2560, "oversubscription": 3}, 2, 3),  # 64 T0s of 48 NICs reach 3,072.
        ({"gpus": 4096, "gpus_per_t0": 128, "t1_per_plane": 64, "links_per_pair": 1}, 3, 2),
        ({"gpus": 1024, "gpus_per_t0": 128, "links_per_pair": 32}, 2, 1),
        ({"gpus": 1152, "kind": "rail", "gpus_per_node": 72}, 3, 1),
    ],
)
def test_a_variant_gets_the_tiers_that_it_needs(tmp_path, shape, tiers, ratio):
    faults = [{"kind": "down", "target": each} for each in ("p3-t1-1", "p1-t0-2/p1-t1-0:0")]
    fabric = shape | {"planes": 4, "link_rate": "200Gb/s", "switch": "spectrum-4"}
    source = written(tmp_path, fabric, faults)
    mrc, roce = variants_of([source], {}, ["mrc", "roce"], [])
    fabric = roce.scenario.fabric
    assert (mrc.scenario.fabric.tier_count, fabric.tier_count) == (2, tiers)
    assert fabric.clos.radix <= 64 and fabric.planes == 1
    assert fabric.topology.oversubscription == pytest.approx(ratio, rel=0.1)
    assert ("has 3 tiers" in " ".join(roce.notes())) == (tiers == 3)
    assert roce.moved["p3-t1-1"] == ["p0-t1-1"] and len(roce.scenario.faults) == 2


def test_a_variant_that_is_wrong_is_not_mended_by_a_tier():
    with pytest.raises(ScenarioError, match="radix: is a key of"):
        variants_of(["t1-reboot"], {}, [], ["multiplane", "multiplane:radix=64"])


RESTARTS = {"checkpoint_every": "1ps", "restart_takes": "50ms"}


@pytest.mark.parametrize(
    "job",
    [{"steps": 6}, {"steps": 6, **RESTARTS}, {"duration": "9ms"}, {"duration": "9ms", **RESTARTS}],
)
def test_a_job_that_died_loses_more_than_one_that_lived(twin_command, tmp_path, job):
    scenario = {
        "fabric": {"gpus": 4, "planes": 1, "gpus_per_t0": 2},
        "transport": {"timeout": 4, "exponential_retries": 2},
        "workload": job
        | {"step": [{"op": "compute", "time": "1ms"}, {"op": "all_reduce", "size": "8kB"}]},
    }
    faults = {
        "dies": {"kind": "down", "target": "nic0/p0", "at": "5.9ms"},
        "crawls": {"kind": "slow", "target": "gpu1", "factor": "25%", "at": "0.5ms"},
    }
    for name, fault in faults.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps(scenario | {"faults": [fault]}))
    sources = (tmp_path / f"{name}.yaml" for name in faults)
    result = twin_command("compare", *sources, "--seeds", "2", "--local", "--json", "--out", "out")
    died, lived = json.loads(result.stdout)["rows"]
    assert (died["survived"], died["restarts"]) == (
        (2, 2) if RESTARTS.keys() <= job.keys() else (0, 0)
    )
    assert died["lost_gpu_hours"] > lived["lost_gpu_hours"] > 4 * 0.005 / 3600


def test_seeds_that_lived_do_not_thin_out_a_death():
    variant = variants_of(["t1-reboot", "t1-down"], {}, [], [])[0]
    samples = [{"lost_gpu_hours": hours} for hours in (0.0, 9.0, 0.0)]
    result = VariantResult(variant, None, samples, ["A QP failed."])
    assert result.over_seeds("lost_gpu_hours").mean == 9


@pytest.mark.parametrize(("gpus", "tiers"), [(576, 2), (2560, 3)])
def test_without_a_switch_every_variant_is_priced_on_the_usual_one(tmp_path, gpus, tiers):
    source = written(tmp_path, {"gpus": gpus, "planes": 4, "link_rate": "200Gb/s"})
    mrc, roce = variants_of([source], {}, ["mrc", "roce"], [])
    named = variants_of([source], {"fabric.switch": "tomahawk-5"}, ["mrc", "roce"], [])
    assert [mrc.bought, roce.bought] == [each.scenario.fabric for each in named]
    assert mrc.bought.topology.switches == 4 * fewest_by_trying(gpus, 256)
    assert mrc.scenario == twin.load(source)
    assert roce.scenario.fabric.tier_count == roce.bought.tier_count == tiers
    assert variants_of([source, "t1-reboot"], {}, [], [])[0].bought == mrc.bought
    fixed = variants_of([source], {"fabric.links_per_pair": 1}, ["mrc", "roce"], [])
    assert [each.bought for each in fixed] == [None, None]


def test_the_table_has_the_price_on_the_usual_switch(twin_command, tmp_path):
    source = written(tmp_path, {"gpus": 16}, step=[{"op": "compute", "time": "1ms"}])
    words = ("--transports", "mrc,roce", "--local", "--json", "--out", "out")
    mrc, roce = json.loads(twin_command("compare", source, *words).stdout)["rows"]
    # Two T0s and two T1s in a plane. All else is the same, so 28 more boxes are the difference.
    assert (mrc["switches"], roce["switches"], mrc["cost"] - roce["cost"]) == (32, 4, 28 * 2000)
