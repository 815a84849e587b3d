"""Who is blamed, against whole runs without the faults; and what is left broken."""

import json
import re
from types import SimpleNamespace

import pytest

import twin
from tests import sim
from tests.runs.live import crawling
from tests.telemetry.made_up import scenario
from twin.study.explain import shares as shares_module
from twin.study.explain.cases import Losses

LINK = "p0-t0-0/p0-t1-1"
FABRIC = {"gpus_per_t0": 4, "t1_per_plane": 4, "planes": 2}
RESTARTS = {"checkpoint_every": "10s", "restart_takes": "5s"}
NO_REMAPS = {"transport": {"remap_time": "0s"}}
"""So that one port of several is harmless."""


def run(folder, faults, size="256kB", compute="1s", jitter="2%", **more):
    step = {"op": "compute", "time": compute, "jitter": jitter}, {"op": "all_reduce", "size": size}
    settings = {"fidelity": "hybrid", "gpus": 8, "fabric": FABRIC, "steps": 30} | more
    return twin.run(sim.scenario(*step, faults=faults, **settings), folder, local=True)


def fault(kind, target, at=None, lasting=None, **more):
    times = {key: value for key, value in (("at", at), ("for", lasting)) if value}
    return {"kind": kind, "target": target, **times, **more}


def costs(found):
    return {each["target"]: each["lost_gpu_hours"] for each in found["repairs"]}


def gpu_hours_between(slow, fast):
    return 8 * (slow.summary["simulated_s"] - fast.summary["simulated_s"]) / 3600


@pytest.mark.parametrize(
    "settings",
    [
        {"compute": "10ms"},
        {"compute": "10ms", "steps": 100_000, "around_faults": "100ms"},
        {"compute": "6ms", "fidelity": "packet"},
    ],
)
def test_a_drag_under_one_percent_is_the_networks(tmp_path, explain, twin_command, settings):
    faults = [fault("slow", "nic3", factor="20%"), fault("drain", LINK)]
    result = run(tmp_path / "run", faults, jitter="0%", **settings)
    healthy = run(tmp_path / "healthy", [], jitter="0%", **settings)
    found, lost = explain(result), gpu_hours_between(result, healthy)
    assert (found["steps"]["slow"], found["network_innocent"]) == (0, False)
    assert costs(found) == pytest.approx({"nic3": lost}, rel=0.1)
    drag = result.summary["simulated_s"] / healthy.summary["simulated_s"] - 1
    assert found["steps"]["drag"] == pytest.approx(drag, rel=0.1)
    assert found["harmless"] == [LINK]
    assert "longer on average" in twin_command("explain", result.folder).stdout


def test_a_slow_gpu_does_not_hide_a_small_drag(tmp_path, explain):
    gpu, nic = fault("slow", "gpu2", factor="50%"), fault("slow", "nic5", factor="20%")
    neither, only_gpu, only_nic, both = (
        run(tmp_path / str(n), some, compute="10ms")
        for n, some in enumerate(([], [gpu], [nic], [gpu, nic]))
    )
    found = explain(both)
    shapley = (gpu_hours_between(only_nic, neither) + gpu_hours_between(both, only_gpu)) / 2
    assert costs(found)["nic5"] == pytest.approx(shapley, rel=0.15)
    assert costs(found)["nic5"] < 0.01 * costs(found)["gpu2"]
    assert found["verdict"].startswith("The main cause was not the network, but gpu2 (slow).")


def test_outages_that_are_each_within_the_noise_add_up(tmp_path, explain):
    faults = [fault("slow", "nic5", f"{75 * n}ms", "50ms", factor="20%") for n in range(20)]
    settings = {"compute": "50ms", "jitter": "0%"}
    result, healthy = (
        run(tmp_path / "run", faults, **settings),
        run(tmp_path / "calm", [], **settings),
    )
    lost = gpu_hours_between(result, healthy)
    assert result.summary["steps"]["max_s"] < 1.001 * healthy.summary["steps"]["max_s"]
    assert costs(explain(result)) == pytest.approx({"nic5": lost}, rel=0.05)


@pytest.mark.parametrize("replays", [[], ["--replays", "0"]])
def test_harmless_faults_under_jitter_leave_the_network_innocent(tmp_path, explain, replays):
    faults = [
        fault("down", "p0-t0-*/p0-t1-1", lasting="1s", per_minute=30),
        fault("slow", "gpu2", "10s", "12s", factor="50%"),
    ]
    found = explain(run(tmp_path / "run", faults, jitter="5%"), *replays)
    assert (found["network_innocent"], list(costs(found))) == (True, ["gpu2"])


def test_a_node_that_loses_packets_is_the_network(tmp_path, explain):
    found = explain(run(tmp_path / "run", [fault("loss", "node3", "1s", rate="100%")]))
    assert (found["network_innocent"], list(costs(found))) == (False, ["node3"])


def test_two_optics_of_eight_ports_share_a_failure(tmp_path, explain, twin_command):
    ports = [f"nic{nic}/p{plane}" for plane in range(8) for nic in (2, 6)]
    faults = [fault("down", "nic4/p1", "3s"), *(fault("down", port, "4s", "12s") for port in ports)]
    result = run(
        tmp_path / "run", faults, fabric={"planes": 8}, workload=RESTARTS, steps=8, **NO_REMAPS
    )
    found = explain(result)
    share = result.summary["lost_gpu_hours"] / 16
    assert costs(found) == pytest.approx(dict.fromkeys(ports, share), rel=1e-3)
    assert {each["failures"] for each in found["repairs"]} == {1}
    assert (found["harmless"], found["replays"] < 80 + 8 * 8) == (["nic4/p1"], True)
    assert "share the blame equally" in found["verdict"]
    hasty = explain(result, "--replays", "5")
    assert (hasty["harmless"], hasty["network_innocent"]) == ([], None)
    assert set(ports) < set(hasty["not_cleared"])


def test_repeats_of_a_joint_outage_need_no_replays_of_their_own(tmp_path, explain):
    ports = [f"nic7/p{plane}" for plane in range(4)]
    faults = [fault("flap", port, "2s", "1.2s", every="5s", times=6) for port in ports]
    result = run(
        tmp_path / "run",
        [*faults, fault("drain", LINK)],
        fabric=FABRIC | {"planes": 4},
        **NO_REMAPS,
    )
    found = explain(result, "--replays", "25")
    assert "replays ran out" in found["notes"][0]
    assert costs(found) == pytest.approx(dict.fromkeys(ports, found["lost_gpu_hours"]["total"] / 4))
    assert found["harmless"] == [LINK]


def test_what_is_still_broken_is_listed_by_the_users_names(tmp_path, explain, twin_command):
    faults = [
        fault("down", "leaf1:Eth49"),
        fault("slow", "gpu1", "2s", factor="99%"),
        fault("drain", "p1-t1-0", "3s", "1h"),
        fault("flap", "p0-t1-2", "4s", "100ms", every="7s", times=100),
        fault("loss", "nic6/p1", "5s", rate="0.01%"),
        fault("flap", "p0-t1-3", "1s", "100ms", every="2s", times=2),
        fault("down", "nic0/p0", "1s", "1s"),
        fault("down", "gpu7", "6s"),
        fault("down", "tray", "6s"),
        fault("down", "nic2/p0", "1h"),
        fault("drain", "p0-t1-0", lasting="1ms", per_minute=20),
        fault("drain", "p1-t1-*", lasting="1ms", per_minute=20),
    ]
    names = {"leaf1:Eth49": LINK, "tray": ["gpu3", "p1-t0-1/p1-t1-3"]}
    result = run(tmp_path / "run", faults, names=names, workload=RESTARTS, steps=10)
    found = explain(result, "--at", "1s")["still_down"]
    found.remove(next(each for each in found if each["target"] == "p0-t1-0"))
    assert [(each["target"], each["kind"], each["since"]) for each in found] == [
        ("leaf1:Eth49", "down", "0 s"),
        ("gpu1", "slow", "2 s"),
        ("p1-t1-0", "drain", "3 s"),
        ("p0-t1-2", "flap", "4 s"),
        ("nic6/p1", "loss", "5 s"),
        ("tray", "down", "6 s"),
    ]
    assert found[-1]["elements"] == ["p1-t0-1/p1-t1-3"]  # A spare took the GPU's place.
    text = twin_command("explain", result.folder, "--at", "1s").stdout
    assert re.search(r"leaf1:Eth49 +down +before the run", text)


def test_an_injected_fault_is_still_down_unless_it_was_repaired(tmp_path, explain, twin_command):
    out = tmp_path / "out"
    with crawling(scenario(tmp_path, ""), out) as live:
        live.go_to(130)
        twin_command("inject", out, "drain", LINK)
        twin_command("inject", out, "loss", "nic3/p1", "--set", "rate=0.1%")
        live.go_to(400)
        twin_command("inject", out, "repair", LINK)
    (entry,) = explain(SimpleNamespace(folder=out))["still_down"]
    assert (entry["target"], entry["kind"]) == ("nic3/p1", "loss")
    assert 130e-6 <= entry["since_s"] < 400e-6


def test_figures_that_differ_look_different(tmp_path, twin_command):
    faults = [
        fault("slow", "gpu1", "2s", "10s", factor="50%"),
        fault("slow", "gpu2", "20s", "10.002s", factor="50%"),
    ]
    result = run(tmp_path / "run", faults, jitter="0%")
    text = twin_command("explain", result.folder).stdout
    assert len(set(re.findall(r"^  \d +([\d.]+) GPU-", text, re.MULTILINE))) == 2


def test_a_folder_of_another_model_is_run_again(tmp_path, explain, twin_command):
    """Its steps are those of a slower model, which a comparison would blame on the link."""
    faults = [fault("down", LINK), fault("slow", "gpu1", "5s", "6s", factor="50%")]
    ours = run(tmp_path / "ours", faults)
    theirs = run(tmp_path / "theirs", faults, compute="1.05s")
    (theirs.folder / "scenario.yaml").write_bytes((ours.folder / "scenario.yaml").read_bytes())
    expected = explain(ours)
    assert (expected["rerun"], expected["notes"]) == (False, [])
    for sources in ({"sources": "0123456789ab"}, {}):
        summary = {key: value for key, value in theirs.summary.items() if key != "sources"}
        (theirs.folder / "summary.json").write_text(json.dumps(summary | sources))
        before = {path: path.read_bytes() for path in theirs.folder.iterdir()}
        found = explain(theirs)
        assert "run again" in found["notes"][0]
        assert found | {"rerun": False, "notes": []} == expected
        (theirs.folder / "explain.html").unlink()
        assert {path: path.read_bytes() for path in theirs.folder.iterdir()} == before


def test_a_stopped_run_of_another_version_is_run_only_as_far_as_it_got(tmp_path, explain):
    result = run(tmp_path / "run", [fault("down", LINK, "2s", "1min")], jitter="0%", steps=10)
    path = result.folder / "scenario.yaml"
    path.write_text(path.read_text().replace("steps: 10", "steps: 1000"))
    summary = result.summary | {"status": "interrupted", "sources": None}
    (result.folder / "summary.json").write_text(json.dumps(summary))
    found = explain(result)
    assert found["steps"]["count"] in (9, 10)
    assert [each["target"] for each in found["still_down"]] == [LINK]


def test_an_edited_scenario_is_refused(tmp_path, twin_command):
    result = run(tmp_path / "run", [fault("down", LINK, "5s")], steps=8)
    path = result.folder / "scenario.yaml"
    path.write_text(path.read_text().replace("time: 1s", "time: 900ms"))
    refusal = twin_command("explain", result.folder)
    assert (refusal.exit_code, "cannot be repeated" in refusal.stderr) == (2, True)


def test_a_repeated_failure_clears_nobody_that_no_replay_had(tmp_path, explain):
    """The second outage has the first one's GPU, and both ports of a NIC besides."""
    faults = [
        fault("down", "gpu1", "3s", "2s"),
        fault("down", "gpu1", "21.5s", "2s"),
        *(fault("down", f"nic6/p{plane}", "21.5s", "2s") for plane in range(2)),
    ]
    workload = {"checkpoint_every": "4s", "restart_takes": "5s", "timeout": "1.5s"}
    result = run(tmp_path / "run", faults, workload=workload, steps=16, jitter="0%")
    assert set(costs(explain(result))) == {"gpu1", "nic6/p0", "nic6/p1"}
    hasty = explain(result, "--replays", "2")
    assert (hasty["harmless"], hasty["network_innocent"]) == ([], None)


def test_bystanders_of_too_many_sets_are_not_cleared(tmp_path, explain, monkeypatch):
    monkeypatch.setattr(shares_module, "MOST_TRIALS", 3)
    ports = [f"nic{nic}/p{plane}" for plane in range(2) for nic in (2, 6)]
    faults = [fault("drain", LINK), *(fault("down", port, "2s") for port in ports)]
    found = explain(run(tmp_path / "run", faults))
    assert (set(costs(found)), found["not_cleared"], found["harmless"]) == (set(ports), [LINK], [])


def test_costs_of_one_answer_have_one_unit(tmp_path, twin_command):
    faults = [
        fault("slow", "gpu1", "2s", "20s", factor="50%"),
        fault("slow", "gpu2", "25s", "2s", factor="90%"),
    ]
    text = twin_command("explain", run(tmp_path / "run", faults).folder).stdout
    assert re.findall(r"^  \d +[\d.]+ (GPU-\w+)", text, re.MULTILINE) == ["GPU-hours"] * 2


def test_a_job_inside_one_node_is_told_that_it_never_used_the_fabric(tmp_path, explain):
    result = run(tmp_path / "run", [fault("down", "nic3")], fabric={"gpus_per_node": 8}, steps=3)
    assert "No byte crossed the fabric" in explain(result)["notes"][0]


def test_a_skipped_moment_says_that_its_steps_are_samples(tmp_path, explain):
    faults = [fault("slow", "gpu1", "2s", factor="50%")]
    result = run(tmp_path / "run", faults, steps=300, around_faults="3s")
    found = explain(result, "--at", "400s")
    assert found["slow_steps"][0]["start_s"] < 300
    assert "samples that stand for them" in found["notes"][-1]
    assert len(explain(result, "--at", "3s")["notes"]) == 1


def test_a_moment_without_steps_does_not_count_them(tmp_path, twin_command):
    result = run(tmp_path / "run", [fault("down", "nic4", "2s")])
    text = twin_command("explain", result.folder, "--at", "4s").stdout
    assert "No step finished, and the job failed 1 time." in text


def test_the_limit_for_a_slow_step_rises_with_the_noise(tmp_path, twin_command, monkeypatch):
    monkeypatch.setattr(Losses, "_deviation_ps", lambda self: 0.01e12)
    faults = [
        fault("slow", "gpu1", "2s", factor="98%"),
        fault("slow", "gpu2", "5s", "2s", factor="50%"),
    ]
    text = twin_command("explain", run(tmp_path / "run", faults, jitter="0%").folder).stdout
    assert " of 30 steps took over 4% longer" in text
