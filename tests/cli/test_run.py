import json
import socket
from itertools import pairwise

import numpy as np
import pytest

from tests.telemetry.made_up import rows, scenario_file, summary_in
from twin.engine.simulation import Simulation
from twin.scenario import format_time

REBOOT = "faults: [{kind: reboot, target: p0-t1-1, at: 300us, for: 400us}]\n"
SLOW_GPU = "faults: [{kind: slow, target: gpu3, factor: 0.5}]\n"
DEAD_NIC = "faults: [{kind: down, target: nic3, at: 0s}]\n"


@pytest.fixture
def run(twin_command, tmp_path):
    def run(more="", *flags, out="out"):
        path = scenario_file(tmp_path, more)
        ran = twin_command("run", path, "--local", "--no-metrics", "--out", out, *flags)
        return ran, summary_in(tmp_path / out)

    return run


def events_in(folder):
    return [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]


def test_the_screen_the_summary_and_the_tables_agree(run, tmp_path):
    ran, summary = run(REBOOT, "--set", "workload.library=ideal")
    out = tmp_path / "out"
    assert (ran.exit_code, ran.stderr, summary["status"]) == (0, "", "completed")
    assert {path.name for path in out.iterdir()} == {
        *("scenario.yaml", "steps.csv", "flows.csv", "events.jsonl", "report.html", "summary.json"),
        *("samples.jsonl", "faults.csv", "links.csv"),
    }

    steps = rows(out / "steps.csv")
    assert [int(step["step"]) for step in steps] == list(range(12))
    for step, following in pairwise(steps):
        end_s = float(step["start_s"]) + float(step["duration_s"])
        assert float(following["start_s"]) == pytest.approx(end_s, abs=1e-13)
    assert all(80e-6 < float(s["compute_s"]) < float(s["duration_s"]) for s in steps)
    assert {int(step["slowest_rank"]) for step in steps} <= set(range(8))
    durations = [float(step["duration_s"]) for step in steps]
    p50, p99, most = np.percentile(durations, [50, 99, 100], method="inverted_cdf")
    assert summary["steps"] == {
        "count": 12,
        "mean_s": pytest.approx(np.mean(durations)),
        "p50_s": p50,
        "p99_s": p99,
        "max_s": most,
    }
    assert len(rows(out / "flows.csv")) == 12 * 8
    payload = 12 * (2 * 7 * 64_000 + 8 * 32_000)
    assert summary["bytes"]["delivered"] == sum(summary["bytes"]["planes"]) == payload

    assert "Does a tiny job run?" in ran.stdout
    assert f"p99 {format_time(round(p99 * 1e12))}" in ran.stdout
    assert "over 12 steps" in ran.stdout
    assert f"Results: {out}\n" in ran.stdout
    events = events_in(out)
    assert (events[0]["event"], events[0]["time_s"]) == ("fault", 300e-6)
    assert all(event["message"] in ran.stdout for event in events)


def test_the_saved_scenario_repeats_the_run_in_its_own_folder(run, twin_command, tmp_path):
    _, first = run(REBOOT, "--set", "seed=7")
    flags = ("--local", "--no-metrics", "--out", "out", "--overwrite")
    assert twin_command("run", "out/scenario.yaml", *flags).exit_code == 0
    again = summary_in(tmp_path / "out")
    assert again["wall_s"] != first["wall_s"]
    assert again["digest"] == first["digest"] != run(REBOOT, out="other")[1]["digest"]


def test_a_missed_limit_is_exit_1_though_the_run_completed(run):
    ran, summary = run("expect: {step_p99: 1s, step_max: 1us, qp_failures: 0}\n")
    assert (ran.exit_code, summary["status"]) == (1, "completed")
    assert summary["expect"] == [
        {"name": "step_p99", "limit": 1, "actual": summary["steps"]["p99_s"], "met": True},
        {"name": "step_max", "limit": 1e-6, "actual": summary["steps"]["max_s"], "met": False},
        {"name": "qp_failures", "limit": 0, "actual": 0, "met": True},
    ]
    assert ran.stdout.count("MISSED") == 1


def test_slowdown_is_against_the_same_scenario_without_faults(run):
    ran, healthy = run("expect: {slowdown: 0%}\n", out="healthy")
    assert (ran.exit_code, healthy["expect"][0]["actual"]) == (0, 0)
    ran, slowed = run(SLOW_GPU + "expect: {slowdown: 5%}\n")
    actual = pytest.approx(slowed["steps"]["mean_s"] / healthy["steps"]["mean_s"] - 1)
    assert slowed["expect"] == [{"name": "slowdown", "limit": 0.05, "actual": actual, "met": False}]
    assert ran.exit_code == 1
    assert slowed["digest"] == run(SLOW_GPU, out="unjudged")[1]["digest"]


def test_a_job_that_fails_in_its_first_step_still_gets_its_results(run, tmp_path):
    ran, summary = run(DEAD_NIC + "expect: {step_p99: 1s}\n")
    assert (ran.exit_code, summary["status"]) == (1, "job_failed")
    assert summary["failure"] in ran.stdout
    assert (summary["steps"]["count"], summary["steps"]["p99_s"]) == (0, None)
    assert summary["expect"] == [{"name": "step_p99", "limit": 1, "actual": None, "met": False}]
    assert "No step finished" in ran.stdout
    assert summary["failure"] in (tmp_path / "out" / "report.html").read_text()


def test_warnings_reach_the_screen(run):
    ran, summary = run("faults: [{kind: down, target: nic3/p0, at: 5s}]\n")
    (warning,) = summary["warnings"]
    assert ran.exit_code == 0
    assert warning in ran.stdout


def test_a_storm_of_faults_does_not_flood_the_screen(run, tmp_path):
    flaps = "{kind: flap, target: p0-t0-0/p0-t1-0, at: 0s, for: 1us, every: 2us, times: 500}"
    ran, _ = run(f"faults: [{flaps}]\n")
    assert len(events_in(tmp_path / "out")) == 1000
    assert len(ran.stdout.splitlines()) < 100
    assert "more events" in ran.stdout


def test_a_bug_is_exit_3_and_keeps_the_finished_steps(run, tmp_path, monkeypatch):
    real_updates = Simulation.updates

    def updates(simulation):
        yield from real_updates(simulation)
        raise KeyError("port")

    monkeypatch.setattr(Simulation, "updates", updates)
    ran, summary = run()
    assert (ran.exit_code, ran.stderr) == (3, "twin: unexpected KeyError: 'port'\n")
    assert (summary["status"], summary["steps"]["count"]) == ("error", 12)
    assert "test_run.py" in summary["traceback"]


def test_a_busy_default_port_gives_way_with_a_note(twin_command, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr("twin.telemetry.prometheus.server.DEFAULT_PORT", port)
        ran = twin_command("run", scenario_file(tmp_path), "--local")
    assert ran.exit_code == 0
    assert "Metrics: http://127.0.0.1:" in ran.stdout
    assert f"port {port} is busy" in ran.stdout
    (folder,) = (tmp_path / "runs").iterdir()
    assert summary_in(folder)["status"] == "completed"


def test_real_payload_is_kept_for_anyone_to_check(run, tmp_path):
    ran, summary = run("payload: true\n", "--set", "workload.steps=2")
    buffers = np.load(tmp_path / "out" / "payload.npz")
    total = np.sum([buffers[f"op1_rank{rank}_input"] for rank in range(8)], 0, np.uint8)
    assert total.any()
    assert all(np.array_equal(buffers[f"op1_rank{rank}_output"], total) for rank in range(8))
    assert summary["bytes"]["checked"] == 2 * 8 * (64_000 + 32_000)
    assert "1.54 MB of results matched" in ran.stdout
    assert "payload.npz" in ran.stdout

    ran, summary = run("", "--overwrite")
    assert (summary["bytes"]["checked"], "payload.npz" in ran.stdout) == (0, False)
    assert not (tmp_path / "out" / "payload.npz").exists()


def test_clustermappers_findings_are_shown_everywhere(run, tmp_path):
    fault = "faults: [{kind: blackhole, target: nic3/p1, at: 0s, for: 500us}]\n"
    ran, _ = run(fault + "clustermapper: {period: 50us}\n")
    findings = [event for event in events_in(tmp_path / "out") if "mapper" in event["event"]]
    assert [(event["event"], event["target"]) for event in findings] == [
        ("mapper_found", "nic3/p1"),
        ("mapper_cleared", "nic3/p1"),
    ]
    report = (tmp_path / "out" / "report.html").read_text()
    for event in findings:
        assert event["message"] in ran.stdout
        assert f"<td>{event['message']}</td>" in report


def test_the_last_lines_tell_of_reordering_and_of_the_capture(run, tmp_path):
    slow = "faults: [{kind: slow, target: nic0/p0, factor: 10%, at: 0s}]\n"
    ran, summary = run(slow, "--pcap", "nic0", "--pcap", "p1-t1-2", "--pcap-to", "1ms")
    reordering = summary["reordering"]
    assert f"Reordering: {reordering['packets']:,} packets" in ran.stdout
    assert f"{reordering['max_psns']} at most" in ran.stdout
    assert (
        f"{tmp_path / 'out' / 'capture.pcap'} ({summary['capture']['frames']:,} frames"
        in ran.stdout
    )
