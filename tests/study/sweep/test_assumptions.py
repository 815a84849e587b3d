import csv
import json
from pathlib import Path

import pytest

import twin
from twin.scenario import constants
from twin.study.assumptions import moves

JOB = """\
fabric: {gpus: 4, planes: 2, gpus_per_t0: 2, t1_per_plane: 2, gpus_per_node: 2}
transport: {kind: uet, timeout: 8, mpr: 8}
workload:
  steps: 2
  library: ideal
  step: [{op: compute, time: 5us, jitter: 2%}, {op: flows, list: [{from: 0, to: 1, size: 1kB},
         {from: 0, to: 2, size: 8kB}]}]
"""


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job.yaml").write_text(JOB)
    return tmp_path / "job.yaml"


def with_only(monkeypatch, *names):
    """A table of few rows makes for few runs."""
    monkeypatch.setattr(moves, "CONSTANTS", [c for c in constants.CONSTANTS if c.name in names])


def rows(name):
    return list(csv.DictReader(Path("out", name).read_text().splitlines()))


def swept(twin_command, job, *words):
    result = twin_command(
        "sweep", job, "--assumptions", "--local", "--json", "--out", "out", *words
    )
    facts = json.loads(result.stdout)
    return result.exit_code, facts, {each["key"]: each for each in facts["constants"]}


def test_an_end_is_a_plain_run_and_only_a_real_change_counts(twin_command, job, monkeypatch):
    with_only(monkeypatch, "nvlink_latency", "header", "mpr", "reroute_after", "max_write_imm")
    settings = {"workload.step.1.list.0.size": "8MB"}
    words = [f"--set={key}={value}" for key, value in settings.items()]
    code, facts, found = swept(twin_command, job, *words)
    assert (code, facts["verdict_holds"], facts["given"]) == (0, True, ["transport.mpr"])
    assert facts["moves_answer"] == ["fabric.nvlink_latency"]
    assert found["transport.reroute_after"]["status"] == "idle"
    assert found["transport.header"]["moves_answer"] is False
    # NVLink is the longer way, so each step takes what its latency gains.
    usual_s, (low, high) = facts["defaults"]["step_mean_s"], found["fabric.nvlink_latency"]["ends"]
    assert low["step_mean_change"] < 0
    assert high["step_mean_change"] * usual_s == pytest.approx(2e-6, rel=0.01)
    plain = twin.run(twin.load(job, settings | {"fabric.nvlink_latency": "4us"}), local=True)
    ran = {(row["value"], row["seed"]): row["digest"] for row in rows("runs.csv")}
    assert ran["4us", "1"] == plain.summary["digest"]
    assert [row["key"] for row in rows("assumptions.csv") if row["moves_answer"] == "True"] == [
        "fabric.nvlink_latency"
    ]
    page = Path("out/report.html").read_text(encoding="utf-8")
    chart = json.loads(page.partition('type="application/json">')[2].partition("</script>")[0])[0]
    assert (chart["style"], chart["series"][1]["x"][0]) == ("tornado", "fabric.nvlink_latency")
    assert chart["series"][1]["y"][0] == pytest.approx(100 * high["step_mean_change"])


def test_a_verdict_that_turns_on_a_constant_names_it(twin_command, job, monkeypatch):
    with_only(monkeypatch, "exponential_retries", "nvlink_latency")
    outage = "faults=[{kind: blackhole, target: nic2, at: 1us, for: 12s}]"
    words = ("--set", outage, "--seeds", 1)
    code, facts, found = swept(twin_command, job, *words)
    assert (code, facts["verdict_depends_on"]) == (1, ["transport.exponential_retries"])
    assert [end["survived"] for end in found["transport.exponential_retries"]["ends"]] == [0, 1]
    said = twin_command("sweep", job, "--assumptions", "--local", "--out", "out", *words).stdout
    assert "the job dies" in said and "does not hold" in said


def test_a_limit_that_an_end_misses_changes_the_verdict(twin_command, job, monkeypatch):
    with_only(monkeypatch, "nvlink_latency")
    large = {"workload.step.1.list.0.size": "8MB"}
    usual_s = twin.run(twin.load(job, large), local=True).summary["steps"]["max_s"]
    limit = f"--set=expect.step_max={round(usual_s * 1e9) + 1000}ns"
    words = [limit, *(f"--set={key}={value}" for key, value in large.items())]
    _, facts, found = swept(twin_command, job, "--seeds", 1, *words)
    assert facts["verdict_depends_on"] == ["fabric.nvlink_latency"]
    assert [end["expect_met"] for end in found["fabric.nvlink_latency"]["ends"]] == [1, 0]


def test_an_end_that_other_keys_refuse_is_reported(twin_command, small, monkeypatch):
    with_only(monkeypatch, "ev_min_active", "misses")
    loss = "faults=[{kind: loss, target: spine-a, rate: 1%}]"
    words = ("--set", loss, "--set", "transport.evs=4", "--set", "clustermapper=true")
    _, _, found = swept(twin_command, small, *words, "--seeds", 1)
    assert "must be at most evs" in found["transport.ev_min_active"]["refused"]
    assert len(found["clustermapper.misses"]["ends"]) == 2


def test_it_does_not_go_with_a_grid(twin_command, job):
    result = twin_command("sweep", job, "--assumptions", "--vary", "transport.evs=8,16")
    assert result.exit_code == 2 and "cannot go with --vary" in result.stderr
