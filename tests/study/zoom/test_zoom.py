import csv
import json
import re
import shutil
import struct

import pytest

import twin
from twin.units import MS, US

RING = {
    "fidelity": "hybrid",
    "start": "2026-03-01T14:00:00Z",
    "names": {"optic": ["nic9/p1"]},
    "fabric": {"gpus": 16, "planes": 2},
    "transport": {"remap_time": "0s"},  # Its flaps are far shorter than a remap.
    "workload": {
        "steps": 4,
        "step": [{"op": "compute", "time": "10ms"}, {"op": "all_reduce", "size": "64MB"}],
    },
    "faults": [
        {"kind": "blackhole", "target": "p0-t1-3", "at": "2ms"},
        {"kind": "flap", "target": "optic", "at": "27ms", "for": "1ms", "every": "9ms", "times": 2},
    ],
}
"""Its all-reduces take about 5 ms each, from 10 ms, 25 ms and so on."""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return twin.run(twin.load(RING), tmp_path_factory.mktemp("ring"), local=True).folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.fixture
def zoom(twin_command, run):
    def zoomed(at, *flags):
        ran = twin_command("zoom", run, "--at", at, "--local", *flags)
        assert ran.exit_code == 0, ran.output
        return ran.stdout, run / re.search(r"Timeline: .*/(.*)/timeline.csv", ran.stdout)[1]

    return zoomed


def timeline(folder):
    with (folder / "timeline.csv").open() as file:
        return [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)]


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def flows(folder):
    return twin.load(folder).workload.step[0].flows


def faults(folder):
    return {fault.target[0]: fault for fault in twin.load(folder).faults}


def test_a_strike_loses_packets_at_its_time_in_the_run(zoom):
    said, folder = zoom("14:00:00.027")
    rows, totals = timeline(folder), summary(folder)
    lossy = [row["time_s"] for row in rows if row["lost"]]
    assert 0.027 - 2e-6 < lossy[0] <= lossy[-1] < 0.027 + 100e-6
    assert sum(row["lost"] for row in rows) == totals["packets"]["lost"]
    assert sum(row["delivered_bytes"] for row in rows) == totals["bytes"]["delivered"]
    assert "16 of 16 connections, around nic9" in said
    assert "0.027000 s  optic goes down" in said
    assert "optic goes down" in (folder / "report.html").read_text()
    assert {(flow.source, flow.destination) for flow in flows(folder)} == {
        (rank, (rank + 1) % 16) for rank in range(16)
    }
    assert faults(folder)["p0-t1-3"].at_ps is None


def test_the_replay_is_an_ordinary_scenario_and_never_replaces_another(zoom, tmp_path):
    (_, first), (_, second) = zoom("27ms", "--for", "50us"), zoom("27ms", "--for", "50us")
    assert (first.name, second.name) == ("zoom-27ms", "zoom-27ms-2")
    again = twin.run(twin.load(first), tmp_path / "again", local=True).summary
    assert again["digest"] == summary(first)["digest"] == summary(second)["digest"]


def test_the_capture_is_timed_in_the_run(zoom):
    said, folder = zoom(
        "27ms", "--for", "120us", "--pcap", "nic3", "--pcap-from", "27.1ms", "--pcap-to", "27.11ms"
    )
    origin_s = float(re.search(r"report is ([0-9.]+) s", said)[1])
    first_ns = struct.unpack_from("<II", (folder / "capture.pcap").read_bytes(), 24)[1]
    assert origin_s + first_ns / 1e9 == pytest.approx(0.0271, abs=1e-6)


def test_a_small_budget_keeps_the_connections_that_are_hit(zoom):
    said, folder = zoom("27ms", "--packets", 9000)
    assert [(flow.source, flow.destination) for flow in flows(folder)] == [(9, 10), (8, 9)]
    assert summary(folder)["packets"]["data"] <= 9000
    assert "2 of 16 connections" in said


def test_an_idle_fabric_gives_the_next_traffic_which_has_yet_to_find_the_fault(zoom):
    said, folder = zoom("2ms", "--for", "100us")
    assert "Nothing is on the fabric at 0.002000 s. The next traffic starts at 0.010014 s" in said
    assert faults(folder)["p0-t1-3"].at_ps == 0
    assert min(row["time_s"] for row in timeline(folder) if row["lost"]) > 0.01


def test_a_repair_is_found_by_probes(zoom):
    _, folder = zoom("28ms", "--for", "200us")
    rows = timeline(folder)

    def delivered(from_us, until_us):
        return sum(row["delivered_bytes"] for row in rows if from_us < row["offset_us"] < until_us)

    # Two of the 16 connections get their second plane back.
    assert delivered(100, 150) / delivered(-50, 0) == pytest.approx(16 / 15, rel=0.03)


def test_connections_have_their_bytes_left_and_later_ones_their_start(twin_command, tmp_path):
    sends = [
        {"from": 0, "to": 9, "size": "26MB"},
        {"from": 1, "to": 10, "size": "4kB", "start": "1.1ms"},
        {"from": 2, "to": 11, "size": "4kB", "start": "1.2ms"},
        {"from": 3, "to": 12, "size": "4kB", "start": "2ms"},
    ]
    changes = {"workload": {"step": [{"op": "flows", "list": sends}]}, "faults": []}
    run = twin.run(twin.load(RING | changes), tmp_path / "sends", local=True).folder
    assert twin_command("zoom", run, "--at", "1ms", "--local").exit_code == 0
    folder = run / "zoom-1ms"
    origin_ps = round(timeline(folder)[0]["time_s"] * 1e6) * US
    long, *short = sorted(flows(folder), key=lambda flow: flow.source)
    assert [(f.size_bytes, origin_ps + f.start_ps - MS) for f in short] == [
        (4000, 100 * US),
        (4000, 200 * US),
    ]
    ends_s = [
        float(next(row for row in csv.DictReader(lines) if row["from"] == "0")["finish_s"])
        for lines in ((each / "flows.csv").read_text().splitlines() for each in (run, folder))
    ]
    assert long.size_bytes < 8e6
    assert origin_ps / 1e12 + ends_s[1] == pytest.approx(ends_s[0], abs=20e-6)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--at", "1s"], "after the run's end"),
        (["--at", "13:59:00"], "before start"),
        (["--at", "5"], "--at: "),
        (["--at", "27ms", "--for", "1s"], "--for: "),
        (["--at", "27ms", "--packets", "0"], "at least 1"),
        (["--at", "27ms", "--pcap", "nic99"], "there is no nic99"),
        (["--at", "27ms", "--out", "run"], "is the run itself"),
        (["--at", "27ms", "--out", "."], "is not empty"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(twin_command, run, flags, words):
    before = sorted(run.iterdir())
    ran = twin_command("zoom", run, "--local", *flags)
    assert (ran.exit_code, ran.stdout, sorted(run.iterdir())) == (2, "", before)
    assert words in ran.stderr


def test_only_a_hybrid_run_that_repeats_can_be_zoomed_into(twin_command, run, tmp_path):
    small = {"fabric": {"gpus": 2}, "workload": {"step": [{"op": "all_reduce", "size": "8B"}]}}
    packet = twin.run(twin.load(small), tmp_path / "packet", local=True).folder
    path = run / "scenario.yaml"
    path.write_text(path.read_text().replace("time: 10ms", "time: 11ms"))
    for folder, words in (
        (packet, "is a packet run"),
        (tmp_path, "not the whole folder of a run"),
        (run, "cannot be repeated"),
    ):
        ran = twin_command("zoom", folder, "--at", "27ms", "--local")
        assert ran.exit_code == 2
        assert words in ran.stderr


def test_a_folder_of_another_model_is_run_again_and_not_compared(zoom, run, twin_command, tmp_path):
    said, expected = zoom("27ms", "--for", "50us")
    assert "Another version" not in said
    faster = twin.load(RING, set={"workload.step.0.time": "1ms"})
    theirs = twin.run(faster, tmp_path / "theirs", local=True)
    for name in ("steps.csv", "events.jsonl", "samples.jsonl"):
        shutil.copy(theirs.folder / name, run)
    del theirs.summary["sources"]
    (run / "summary.json").write_text(json.dumps(theirs.summary))
    said, folder = zoom("27ms", "--for", "50us")
    assert "Another version of the twin wrote" in said
    assert summary(folder)["digest"] == summary(expected)["digest"]
    late = twin_command("zoom", run, "--at", "1s", "--local")
    assert (late.exit_code, "after the run's end" in late.stderr) == (2, True)


def test_a_failure_in_the_replay_is_told_in_the_runs_time(twin_command, tmp_path):
    changes = {
        "transport": {"timeout": 8, "linear_retries": 2, "exponential_retries": 0},
        "faults": [{"kind": "down", "target": "nic9", "at": "27ms"}],
    }
    run = twin.run(twin.load(RING | changes), tmp_path / "dead", local=True).folder
    said = twin_command("zoom", run, "--at", "27ms", "--for", "50us", "--local").stdout
    time_s, words = re.search(r"([\d.]+) s  (The QP from .*)", said).groups()
    assert 0.027 < float(time_s) < 0.03
    assert " failed: it " in words
    assert not re.search(r"\d [mu]?s\b", words)
