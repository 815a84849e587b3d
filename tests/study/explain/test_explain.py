"""Explanations, against what was planted and against whole runs without the cause."""

import hashlib
import random

import pytest

import twin
from tests import sim

STEP = [{"op": "compute", "time": "1s", "jitter": "1%"}, {"op": "all_reduce", "size": "256kB"}]
SHAPE = {"gpus": 8, "fabric": {"gpus_per_t0": 4, "t1_per_plane": 4, "planes": 2}}
START = "2026-03-03T23:58:00Z"


def flaps(count, until_s):
    dice = random.Random(7)
    links = [f"p{p}-t0-{t0}/p{p}-t1-{t1}" for p in range(2) for t0 in range(2) for t1 in range(3)]
    times = [f"{dice.uniform(1, until_s):.3f}s" for _ in range(count)]
    return [{"kind": "down", "target": dice.choice(links), "at": at, "for": "1.5s"} for at in times]


def run(folder, faults, duration="60s", size="256kB", **more):
    settings = {"fidelity": "hybrid", "start": START, "faults": faults} | SHAPE | more
    return twin.run(
        sim.scenario(STEP[0], STEP[1] | {"size": size}, duration=duration, **settings),
        folder,
        local=True,
    )


def hashes(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in folder.iterdir()}


def test_one_harmful_fault_among_fifty_flaps(tmp_path, explain):
    harmful = {"kind": "slow", "target": "optic-17", "factor": "50%", "at": "20s", "for": "15s"}
    faults = flaps(50, 58)
    faults.insert(23, harmful)
    result = run(tmp_path / "run", faults, size="2GB", names={"optic-17": "nic5"})
    before = hashes(result.folder)
    found = explain(result)
    first = found["repairs"][0]
    assert (first["target"], first["faults"], found["network_innocent"]) == (
        "optic-17",
        [23],
        False,
    )
    assert first["lost_gpu_hours"] > 0.95 * found["lost_gpu_hours"]["total"]
    steps = result.summary["steps"]["count"]
    healthy = twin.load(result.folder, set={"faults": None, "workload.steps": steps})
    healthy_s = twin.run(healthy, tmp_path / "healthy", local=True).summary["simulated_s"]
    lost_gpu_hours = 8 * (result.summary["simulated_s"] - healthy_s) / 3600
    assert first["lost_gpu_hours"] == pytest.approx(lost_gpu_hours, rel=0.05)
    traces = {(s["collective"], s["rank"], s["link"], s["fault"]) for s in found["slow_steps"]}
    assert traces == {("all_reduce", 5, "nic5", "optic-17")}
    assert all(19 < step["start_s"] < 35 for step in found["slow_steps"])
    after = hashes(result.folder)
    assert after.pop("explain.html") and after == before


def test_a_folder_that_cannot_take_the_page_is_still_explained(tmp_path, monkeypatch):
    result = run(tmp_path / "run", [], duration="3s")
    (result.folder / "explain.html").mkdir()  # Unlike a mode, this stops root too.
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    page = twin.explain(result).page
    assert page.parent.parent == tmp_path and "lost no measurable time" in page.read_text("utf-8")


def test_a_slow_gpu_clears_the_network_even_among_random_flaps(tmp_path, explain, twin_command):
    storm = {"kind": "down", "target": "p0-t0-*/p0-t1-1", "per_minute": 20, "for": "1s"}
    slow = {
        "kind": "slow",
        "target": "gpu6",
        "factor": "50%",
        "at": "2026-03-04 00:00",
        "for": "20s",
    }
    result = run(tmp_path / "run", [storm | {"at": "110s"}, slow], duration="150s")
    found = explain(result)
    assert found["network_innocent"] is True
    assert [each["target"] for each in found["repairs"]] == ["gpu6"]
    assert found["repairs"][0]["lost_gpu_hours"] == pytest.approx(8 * 10 / 3600, rel=0.05)
    assert {(s["collective"], s["rank"], s["link"]) for s in found["slow_steps"]} == {
        ("compute", 6, None)
    }
    assert explain(result, "--at", "23:58")["slow_steps"] == []
    text = twin_command("explain", result.folder, "--at", "00:00:10").stdout
    assert text.startswith("At 2026-03-04 00:00:10: The network was innocent.")
    assert "gpu6" in text
    refusal = twin_command("explain", result.folder, "--at", "02:14")
    assert (refusal.exit_code, "is not in the run" in refusal.stderr) == (2, True)


def test_a_restart_and_sampled_hours_are_charged_to_their_faults(tmp_path, explain):
    faults = [
        {"kind": "down", "target": "p0-t0-0/p0-t1-1"},
        {"kind": "slow", "target": "gpu2", "factor": "80%", "at": "10min", "for": "1h"},
        {"kind": "down", "target": "nic5", "at": "2h", "for": "1h"},
    ]
    restarts = {"checkpoint_every": "25min", "restart_takes": "10min"}
    result = run(tmp_path / "run", faults, "4h", around_faults="10s", workload=restarts)
    found = explain(result)
    costs = {each["target"]: each["lost_gpu_hours"] for each in found["repairs"]}
    assert list(costs) == ["nic5", "gpu2"]
    assert costs["nic5"] == pytest.approx(result.summary["lost_gpu_hours"], rel=1e-3)
    assert costs["gpu2"] == pytest.approx(8 * 0.2, rel=0.08)
    assert (found["failures"][0]["basis"], found["harmless"]) == ("replay", ["p0-t0-0/p0-t1-1"])
    skipped = explain(result, "--at", "00:30")
    assert skipped["lost_gpu_hours"]["gpus"] == pytest.approx(8 * 0.2 / 60, rel=0.08)
    assert (skipped["network_innocent"], skipped["failures"]) == (True, [])
    assert explain(result, "--at", "02:03")["failures"][0]["fault"] == "nic5"
    blind = explain(result, "--replays", "0")
    assert (blind["network_innocent"], blind["replays"]) == (None, 0)


def test_packets_tell_two_faults_of_the_same_steps_apart(tmp_path, explain):
    when = {"at": "5ms", "for": "5ms"}
    faults = [
        {"kind": "down", "target": "p1-t0-1/p1-t1-2", **when},
        {"kind": "slow", "target": "nic2", "factor": "5%", **when},
    ]
    step = {"op": "compute", "time": "500us", "jitter": "2%"}, STEP[1]
    healthy, link, nic, both = (
        twin.run(sim.scenario(*step, steps=30, faults=some, **SHAPE), tmp_path / str(n), local=True)
        for n, some in enumerate(([], faults[:1], faults[1:], faults))
    )
    assert nic.summary["simulated_s"] > link.summary["simulated_s"]
    found = explain(both)
    assert found["repairs"][0]["target"] == "nic2"
    lost_s = both.summary["simulated_s"] - healthy.summary["simulated_s"]
    assert found["lost_gpu_hours"]["network"] == pytest.approx(8 * lost_s / 3600, rel=0.1)


def test_what_is_no_run_is_refused(tmp_path, twin_command):
    for words, complaint in (([], "has no scenario.yaml"), (["--day-first"], "--measured")):
        result = twin_command("explain", tmp_path, *words)
        assert (result.exit_code, complaint in result.stderr) == (2, True)
