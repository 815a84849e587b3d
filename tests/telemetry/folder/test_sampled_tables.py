"""Every table of a sampled run, against the same run in full."""

import re

import pytest
from typer.testing import CliRunner

import twin
from tests import sim
from tests.telemetry.made_up import rows
from twin.cli.app import app
from twin.engine.driver import outliers
from twin.engine.layout import Layout
from twin.engine.simulation import Simulation
from twin.telemetry.prometheus.metrics import Metrics
from twin.telemetry.stats import RunStats

STEPS = 600


def lossy(fidelity, **more):
    step = {"op": "compute", "time": "1ms", "jitter": "1%"}, {"op": "permutation", "size": "400kB"}
    guest = [{"op": "compute", "time": "1.7ms"}, {"op": "all_reduce", "size": "64kB"}]
    faults = [
        {"kind": "loss", "target": "nic1/p0", "rate": "3%", "at": "100ms"},
        {"kind": "loss", "target": "nic2/p1", "rate": "3%", "at": "200ms", "for": "200ms"},
    ]
    jobs = {"workload": {"nodes": "0-3"}, "other_jobs": {"guest": {"nodes": "4-7", "step": guest}}}
    settings = {
        "fidelity": fidelity,
        "faults": faults,
    } | jobs
    return sim.scenario(*step, gpus=8, fabric={"planes": 2}, steps=STEPS, **settings, **more)


@pytest.fixture(scope="module", params=["packet", "hybrid"])
def runs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    full = twin.run(lossy(request.param), folder / "full", local=True)
    return full, twin.run(lossy(request.param, around_faults="5ms"), folder / "sampled", local=True)


def column(run, name, key, kind=int):
    return [kind(row[key]) for row in rows(run.folder / name)]


def test_faults_have_all_the_losses_and_all_their_steps(runs):
    full, sampled = runs
    assert sampled.summary["sampled"]["simulated_steps"] < STEPS / 2
    lost = column(sampled, "faults.csv", "lost")
    assert sum(lost) == sampled.summary["packets"]["lost"]
    assert lost == pytest.approx(column(full, "faults.csv", "lost"), rel=0.25)
    for key in ("steps", "mean_step_s", "recovery_s"):
        expected = column(full, "faults.csv", key, float)
        assert column(sampled, "faults.csv", key, float) == pytest.approx(expected, rel=0.02)
    assert "lost otherwise" not in (sampled.folder / "report.html").read_text()


def test_links_have_the_whole_run_s_losses_and_bytes(runs):
    full, sampled = (
        {row["device"]: row for row in rows(run.folder / "links.csv") if row["link"] == "nic1/p0"}
        for run in runs
    )
    assert int(sampled["nic1"]["sent_bytes"]) == pytest.approx(
        int(full["nic1"]["sent_bytes"]), rel=0.1
    )
    lost = sum(column(runs[1], "links.csv", "lost"))
    assert lost == pytest.approx(runs[1].summary["packets"]["lost"], abs=16)


def test_flows_and_other_jobs_are_weighted(runs):
    full, sampled = runs
    assert sum(column(sampled, "flows.csv", "weight")) == len(rows(full.folder / "flows.csv"))
    counts = [run.summary["other_jobs"]["guest"]["steps"]["count"] for run in runs]
    assert sum(column(sampled, "other_steps.csv", "weight")) == counts[1]
    assert counts[1] == pytest.approx(counts[0], rel=0.02)
    numbers, weights = (column(sampled, "other_steps.csv", key) for key in ("step", "weight"))
    after_skip = next(row for row, number in enumerate(numbers) if number != row)
    assert numbers[after_skip] == sum(weights[:after_skip])
    assert sampled.summary["bytes"]["posted"] == pytest.approx(
        full.summary["bytes"]["posted"], 0.01
    )


def test_a_backfill_s_losses_grow_through_skipped_time(runs, tmp_path):
    run, path = runs[1], tmp_path / "run.om"
    assert CliRunner().invoke(app, ["backfill", str(run.folder), "-o", str(path)]).exit_code == 0

    def sums(name):
        by_time = {}
        for value, time in re.findall(rf"^twin_{name}{{.*}} (\S+) (\S+)$", path.read_text(), re.M):
            by_time[float(time)] = by_time.get(float(time), 0) + float(value)
        return by_time

    total = sums("lost_packets_total")
    times = sorted(total)
    assert sums("slowest_rank_steps_total")[times[-1]] == STEPS
    middle, late, end = times[len(times) // 2], times[len(times) * 5 // 6], times[-1]
    by_target = sums("target_lost_packets_total")
    for time in middle, late, end:
        assert by_target[time] == pytest.approx(total[time], rel=0.05)
    for name in ("link", "plane"):  # These lag by what was lost since the latest survey.
        parts = sums(f"{name}_lost_packets_total")
        assert parts[end] == pytest.approx(total[end], abs=16)
        assert parts[late] - parts[times[len(times) * 4 // 5]] > 0


def follow(scenario):
    stats = RunStats()
    metrics = Metrics("run", scenario, stats)
    with Simulation(scenario, Layout(local=True)) as simulation:
        for update in simulation.updates():
            stats.add(update)
            metrics.publish(update, None)
    return stats, {f.points[0].name: sum(p.value for p in f.points) for f in metrics.families()}


def test_live_metrics_are_weighted():
    stats, sums = follow(lossy("packet", around_faults="5ms"))
    assert sums["twin_target_lost_packets_total"] == stats.packets["lost"] > 0
    assert sums["twin_slowest_rank_steps_total"] == sums["twin_last_rank_steps_total"] == STEPS


def timeouts(rate, seed, **more):
    """A step that loses its one packet waits 4.3 s for a timeout."""
    step = {"op": "compute", "time": "100ms", "jitter": "1%"}, {"op": "permutation", "size": "4kB"}
    fault = {"kind": "loss", "target": "nic0", "rate": rate}
    settings = {
        "transport": {"kind": "roce", "adaptive_retransmission": False},
        "faults": [fault],
        "seed": seed,
    } | more
    return follow(sim.scenario(*step, gpus=2, fabric={"planes": 1}, steps=2500, **settings))[
        0
    ].steps


@pytest.mark.parametrize(("rate", "seed"), [("0.08%", 1), ("2%", 1)], ids=["rare", "common"])
def test_an_outlier_among_the_samples_is_the_p99_only_if_it_is_common(rate, seed):
    full, sampled = timeouts(rate, seed), timeouts(rate, seed, around_faults="3s")
    assert sampled.durations_ps[30:62].max() > 4 * 10**12  # The first batch has one.
    assert sampled.skipped > 0
    assert sampled.tail.p99_ps == pytest.approx(full.tail.p99_ps, rel=0.01)
    assert sampled.mean_ps == pytest.approx(full.mean_ps, rel=0.3)


@pytest.mark.parametrize(
    ("usual", "slow", "suspect", "are_enough"),
    [
        (8, 0, 1005, True),
        (299, 0, 5000, False),
        (300, 0, 5000, True),
        (500, 1, 1005, False),
        (995, 5, 5000, True),
        (30, 10, 5000, True),
    ],
)
def test_how_many_samples_an_outlier_calls_for(usual, slow, suspect, are_enough):
    assert outliers.are_enough([1000] * usual + [5000] * slow, suspect) == are_enough
