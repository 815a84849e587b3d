import csv
import json
import statistics
from pathlib import Path

import pytest

import twin
from twin.study.batch import runner
from twin.study.sweep import read_axes

VARY = ("--vary", "workload.step.1.size=100kB,1MB", "--seeds", 2, "--local", "--out", "out")


def rows(name):
    return list(csv.DictReader(Path("out", name).read_text().splitlines()))


def spy(monkeypatch, trouble=lambda run, count: None):
    made, measure = [], runner.measure

    def spying(run):
        trouble(run, len(made))
        made.append(run.label)
        return measure(run)

    monkeypatch.setattr(runner, "measure", spying)
    return made


def test_a_point_is_the_mean_of_plain_runs(twin_command, small):
    result = twin_command("sweep", small, *VARY)
    assert result.exit_code == 0 and "±" in result.stdout
    plain = [twin.run(twin.load(small, {"seed": s}), local=True).summary for s in (1, 2)]
    assert [row["digest"] for row in rows("runs.csv")[2:]] == [each["digest"] for each in plain]
    low, mean, high = (float(rows("sweep.csv")[1][f"step_p99_s{e}"]) for e in ("_low", "", "_high"))
    assert low < mean < high
    assert mean == pytest.approx(statistics.fmean(each["steps"]["p99_s"] for each in plain))
    page = Path("out/report.html").read_text(encoding="utf-8")
    charts = json.loads(page.partition('type="application/json">')[2].partition("</script>")[0])
    assert charts[0]["series"][0]["x"] == ["100kB", "1MB"]
    assert min(charts[0]["series"][0]["margin"]) > 0


def test_it_goes_on_after_ctrl_c_and_after_a_broken_run(twin_command, small, monkeypatch):
    troubles = [KeyboardInterrupt(), RuntimeError("bug")]

    def trouble(run, count):
        if count == 1 and troubles:
            raise troubles.pop(0)

    made = spy(monkeypatch, trouble)
    assert (twin_command("sweep", small, *VARY).exit_code, len(made)) == (130, 1)
    result = twin_command("sweep", small, *VARY)
    assert (result.exit_code, len(made)) == (3, 3) and "RuntimeError: bug" in result.stdout
    assert twin_command("sweep", small, *VARY).exit_code == 0
    assert len(made) == len(set(made)) == len(rows("runs.csv")) == 4


def test_a_failed_job_and_a_missed_limit_are_results(twin_command, small):
    fault = "faults=[{kind: down, target: nic0, at: 60us}]"
    words = (
        "--set",
        fault,
        "--set",
        "expect.slowdown=20%",
        "--set",
        "transport.remap_time=0",
        "--seeds",
        1,
        "--local",
        "--out",
        "out",
    )
    result = twin_command("sweep", small, "--vary", "faults.0.for=1ns,500us,1s", *words)
    assert result.exit_code == 1
    found = [(row["survived"], row["expect_met"]) for row in rows("sweep.csv")]
    assert found == [("1", "1"), ("1", "0"), ("0", "0")]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary", "transport.evs=8,7"], "1 of 2 points"),
        (["--vary", "transport.ev=8,16"], "--vary transport.ev: unknown key"),
        (["--vary", "transport.evs"], "KEY=A,B"),
        (["--vary", "seed=1,2"], "--seeds"),
        (["--vary", "name=a", "--set", "name=b"], "both"),
        (["--seeds", "0"], "--seeds"),
        (["--ray", "auto"], "--local cannot go with --ray"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(twin_command, small, words, message):
    result = twin_command("sweep", small, "--local", *words)
    assert result.exit_code == 2 and message in result.stderr
    assert not Path("runs").exists()


def test_a_folder_takes_more_points_but_not_another_sweep(twin_command, small, monkeypatch):
    made, words = spy(monkeypatch), ("sweep", small, "--seeds", 1, "--local", "--out")
    assert twin_command(*words, "out", "--vary", "transport.evs=8").exit_code == 0
    assert twin_command(*words, "out", "--vary", "transport.evs=8,16").exit_code == 0
    assert "another study" in twin_command(*words, "out", "--vary", "transport.evs=32").stderr
    assert "other files" in twin_command(*words, ".").stderr
    assert len(made) == len(rows("sweep.csv")) == 2


def test_values_may_hold_commas():
    axes = read_axes(["faults.0.target=[nic1, nic2], nic3,'a,b'"])
    assert axes == {"faults.0.target": ["[nic1, nic2]", "nic3", "'a,b'"]}


def test_a_job_that_died_has_no_goodput_however_well_it_began(twin_command, small):
    settings = ("checkpoint_every=1ps", "restart_takes=1ms")
    words = [word for each in settings for word in ("--set", f"workload.{each}")]
    words += ["--set", "faults=[{kind: down, target: nic0, at: 200us}]", "--seeds", 1, "--local"]
    # A NIC has a spare, and a switch has none.
    twin_command("sweep", small, "--vary", "faults.0.target=nic0,p*-t0-0", *words, "--out", "out")
    lived, died = rows("sweep.csv")
    assert float(rows("runs.csv")[1]["goodput"]) > 0
    assert (died["survived"], float(died["goodput"]), died["step_p50_s"]) == ("0", 0, "")
    assert float(lived["goodput"]) == float(rows("runs.csv")[0]["goodput"]) > 0
