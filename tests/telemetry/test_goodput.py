"""What a failure costs, against arithmetic on a job whose steps all take the same time."""

import csv
import json
from collections import defaultdict
from itertools import groupby

import pytest
from typer.testing import CliRunner

import twin
from tests.sim import MS, US, follow, scenario, simulate
from twin.cli.app import app
from twin.engine.driver import loop, restarts
from twin.engine.layout import Layout
from twin.engine.simulation import Simulation
from twin.scenario import save

STEP = [{"op": "compute", "time": "1ms"}, {"op": "all_reduce", "size": "8kB"}]
FABRIC = {"planes": 2, "gpus_per_t0": 4, "t1_per_plane": 2}
IMPATIENT = {"timeout": 8, "linear_retries": 3, "exponential_retries": 2, "remap_time": "10us"}
RESTARTS = {"checkpoint_every": "3.5ms", "restart_takes": "50ms"}


def down(target, at, lasts=None):
    return {"kind": "down", "target": target, "at": at} | ({"for": lasts} if lasts else {})


def job(*faults, workload=RESTARTS, **settings):
    settings = {"steps": 10, "gpus": 8, "fabric": FABRIC, "transport": IMPATIENT} | settings
    return scenario(*STEP, faults=list(faults), workload=dict(workload), **settings)


def shared(*faults, workload=RESTARTS, **settings):
    others = {"a, b": {"nodes": "4-5", "step": STEP}, "c": {"nodes": "6-7", "step": STEP[:1]}}
    return job(*faults, workload=workload | {"nodes": "0-3"}, other_jobs=others, **settings)


def named(run, name):
    return [event for event in run.events if event.event == name]


def summary_of(simulated, tmp_path):
    return twin.run(simulated, tmp_path / "run", local=True).summary


def test_the_steps_since_the_checkpoint_are_run_again_on_a_spare():
    run = simulate(job(down("nic5", "7ms")))
    (failure,), (restart,), (repair,) = (named(run, e) for e in ("qp_failure", "restart", "repair"))
    assert (run.outcome.status, failure.details["lost_steps"]) == ("completed", 2)
    assert restart.time_ps == repair.time_ps == failure.time_ps + 50 * MS
    assert restart.details == {"step": 6, "kept_steps": 4, "spares": ["nic5"]}
    assert [step.number for step in run.steps] == list(range(12))
    assert run.steps[6].start_ps == restart.time_ps
    assert max(run.durations_ps) < 1.02 * min(run.durations_ps)
    assert run.outcome.qp_failures >= 1


def test_goodput_and_lost_hours_reach_the_summary_the_terminal_and_a_backfill(tmp_path):
    path, out = save(job(down("nic5", "7ms")), tmp_path), tmp_path / "run"
    said = CliRunner().invoke(app, ["run", str(path), "--local", "--out", str(out)])
    summary = json.loads((out / "summary.json").read_text())
    with (out / "steps.csv").open() as file:
        steps_s = [float(row["duration_s"]) for row in csv.DictReader(file)]
    kept_s = sum(steps_s[:4] + steps_s[6:])
    assert (said.exit_code, summary["restarts"], summary["lost_steps"]) == (0, 1, 2)
    assert summary["goodput"] == pytest.approx(kept_s / summary["simulated_s"])
    assert summary["lost_gpu_hours"] == pytest.approx(8 * (summary["simulated_s"] - kept_s) / 3600)
    for text in (said.output, (out / "report.html").read_text()):
        assert f"{summary['goodput']:.1%}, with 1 restart" in text
        assert "packet fidelity" in text

    assert CliRunner().invoke(app, ["backfill", str(out)]).exit_code == 0
    series = defaultdict(list)
    for line in (out / "metrics.om").read_text().splitlines():
        if not line.startswith("#"):
            series[line.partition("{")[0]].append(float(line.split()[-2]))
    assert series["twin_goodput_ratio"][-1] == pytest.approx(summary["goodput"])
    assert series["twin_lost_gpu_seconds_total"][-1] == pytest.approx(
        3600 * summary["lost_gpu_hours"]
    )
    assert series["twin_restarts_total"][-1] == 1
    assert [value for value, _ in groupby(series["twin_job_up"])] == [1, 0, 1]
    assert 'twin_run_info{fidelity="packet"' in (out / "metrics.om").read_text()


def test_a_healthy_job_loses_nothing_and_one_without_checkpoints_everything(tmp_path):
    healthy = summary_of(job(), tmp_path / "healthy")
    assert (healthy["goodput"], healthy["lost_gpu_hours"], healthy["restarts"]) == (1, 0, 0)
    failed = summary_of(job(down("nic5", "7ms"), workload={}), tmp_path / "failed")
    assert (failed["status"], failed["goodput"], failed["lost_steps"]) == ("job_failed", 0, 6)
    assert failed["lost_gpu_hours"] == pytest.approx(8 * failed["simulated_s"] / 3600)


def test_a_stall_restarts_too_and_the_duration_may_end_while_the_job_is_down(tmp_path):
    faults, workload = [down("gpu*", "7ms")], RESTARTS | {"timeout": "10ms"}
    run = simulate(job(*faults, workload=workload))
    assert named(run, "restart")[0].time_ps == named(run, "stall")[0].time_ps + 50 * MS
    assert (run.outcome.status, len(run.steps)) == ("completed", 12)
    summary = summary_of(job(*faults, workload=workload, duration="40ms"), tmp_path)
    assert (summary["status"], summary["restarts"], summary["simulated_s"]) == (
        "completed",
        0,
        0.04,
    )
    assert summary["goodput"] == pytest.approx(run.steps[3].end_ps / (40 * MS))


def test_a_spare_outlives_the_repair_and_takes_only_the_place_of_what_is_dead():
    faults = down("nic5/p*", "7ms", "10s"), down("nic2/p0", "1ms", "10s")
    run = simulate(job(*faults))
    (restart,) = named(run, "restart")
    assert restart.details["spares"] == ["nic5/p*"]
    run = simulate(job(down("nic5", "7ms", "90ms"), duration="100ms"))
    (repair,) = named(run, "repair")
    assert repair.details["spare"]
    assert repair.time_ps < 97 * MS < run.steps[-1].start_ps


def test_a_dead_switch_layer_ends_the_job_unless_it_comes_back():
    run = simulate(job(down("p*-t1-*", "7ms")))
    assert (run.outcome.status, len(named(run, "restart"))) == ("job_failed", restarts.MOST_FUTILE)
    assert "given up" in run.outcome.failure
    run = simulate(job(down("p*-t1-*", "7ms", "400ms")))
    assert (run.outcome.status, len(run.steps)) == ("completed", 12)
    assert len(named(run, "restart")) > restarts.MOST_FUTILE


def test_a_job_that_never_reaches_a_checkpoint_does_not_loop(monkeypatch):
    monkeypatch.setattr(restarts, "MOST_UNSAVED", 5)
    storm = {"kind": "down", "target": "gpu*", "per_minute": 30_000, "at": "1ms"}
    workload = {"checkpoint_every": "1h", "restart_takes": "1ms", "timeout": "2ms"}
    run = simulate(job(storm, workload=workload, steps=1000))
    assert (run.outcome.status, len(named(run, "restart"))) == ("job_failed", 5)


def test_another_job_has_its_own_steps_and_fails_alone(tmp_path):
    summary = summary_of(shared(down("nic5", "3.5ms"), workload={}, steps=20), tmp_path)
    with (tmp_path / "run" / "other_steps.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (summary["status"], summary["goodput"]) == ("completed", 1)
    assert summary["qp_failures"] == 2  # The two ends of one QP time out together.
    assert summary["collectives"]["all_reduce"]["count"] == 20
    failed, calm = summary["other_jobs"].values()
    assert "rank 5" in failed["failure"]
    assert [row["step"] for row in rows if row["job"] == "a, b"] == ["0", "1", "2"]
    assert calm["steps"]["count"] == int(summary["simulated_s"] * 1000) == len(rows) - 3
    assert (calm["failure"], calm["steps"]["max_s"]) == (None, 0.001)


def eventful():
    """The other job fails while the main one is down, and a spare's repair falls due later."""
    faults = down("nic1", "7ms", "130ms"), down("nic5", "30ms")
    workload = RESTARTS | {"restart_takes": "100ms"}
    return shared(*faults, workload=workload, steps=40, clustermapper={"period": "10ms"})


@pytest.fixture(scope="module")
def unbroken():
    run = simulate(eventful())
    main, other = named(run, "qp_failure")
    assert main.time_ps < other.time_ps < named(run, "restart")[0].time_ps
    assert [event.time_ps for event in run.events] == sorted(e.time_ps for e in run.events)
    return run


def test_neither_shards_nor_pauses_show(unbroken, monkeypatch):
    assert simulate(eventful(), nic_actors=3, switch_actors=4).digest == unbroken.digest
    monkeypatch.setattr("twin.engine.packet.lookahead.lookahead_ps", lambda *_: US // 3 + 1)
    monkeypatch.setattr(loop, "_PAUSE_EVERY_S", 0.001)
    assert simulate(eventful()).digest == unbroken.digest


@pytest.mark.parametrize("moment", ["qp_failure", "restart"])
def test_a_snapshot_goes_on_to_the_same_end(unbroken, moment):
    with Simulation(eventful(), Layout(local=True)) as simulation:
        events = []
        for update in simulation.updates():
            events += update.events
            if any(event.event == moment for event in update.events):
                break
        snapshot = simulation.snapshot()
    with Simulation(eventful(), Layout(local=True), snapshot=snapshot) as simulation:
        simulation.amend(eventful())
        rest = follow(simulation)
    assert events + rest.events == unbroken.events
    assert (rest.steps[-1], rest.totals) == (unbroken.steps[-1], unbroken.totals)
