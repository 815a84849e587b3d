"""Each kind of fault, and the ways in which a job fails."""

import numpy as np
import pytest

from tests.sim import MS, US, flows, run, scenario
from twin.engine.layout import Layout
from twin.engine.packet.capture import Watch
from twin.engine.simulation import Simulation
from twin.fabric.packet import TRIMMED, WRITE_ONLY_IMM
from twin.scenario.targets.built_in import select

STREAM = flows((0, 15, "100MB"))


def fault(kind, target, at="100us", lasts=None, **more):
    keys = {"kind": kind, "target": target, "at": at, "for": lasts, **more}
    return [{key: value for key, value in keys.items() if value is not None}]


@pytest.mark.parametrize("silent_for", [None, "500us"])
def test_a_t1_reboot_loses_nothing_after_a_millisecond_and_its_paths_return(silent_for):
    faults = fault("reboot", "p0-t1-3", "1ms", "3ms", silent_for=silent_for)
    job = scenario({"op": "permutation", "size": "20MB"}, gpus=32, duration="6ms", faults=faults)
    watch = Watch((select("p0-t1-3", job.fabric.topology).selection,))
    with Simulation(job, Layout(local=True), watch) as simulation:
        updates = list(simulation.updates())
    fault_losses = [losses for update in updates for losses in update.fault_losses]
    assert sum(losses.lost for losses in fault_losses) == updates[-1].totals.packets["lost"] > 0
    assert max(losses.last_lost_ps for losses in fault_losses) < 2 * MS
    packets = np.concatenate([update.captured.packets for update in updates])
    times = packets["time_ps"][(packets["opcode"] <= WRITE_ONLY_IMM) & (packets["dscp"] < TRIMMED)]
    before, _, during, _, after = np.histogram(times, MS * np.array([0, 1, 2, 4, 5, 6]))[0]
    assert during == 0
    assert after == pytest.approx(before, rel=0.1)


def test_with_1_percent_loss_every_byte_arrives_exactly_once():
    result = run(
        {"op": "all_reduce", "size": "4MB"},
        payload=True,
        faults=fault("loss", "p*", None, rate="1%"),
    )
    packets = result.packets
    assert result.totals.delivered_bytes == 2 * 15 * 4_000_000
    assert result.totals.checked_bytes == 16 * 4_000_000
    assert packets["placed"] == packets["data"]
    assert packets["lost"] / (packets["data"] + packets["retransmitted"]) == pytest.approx(
        0.01, rel=0.2
    )


@pytest.mark.parametrize(
    ("target", "direction", "hits_data", "hits_control"),
    [("nic15", "in", True, False), ("nic15", "out", False, True), ("p*-t0-1", "both", True, True)],
)
def test_loss_has_its_rate_and_direction(target, direction, hits_data, hits_control):
    packets = run(
        STREAM, faults=fault("loss", target, None, rate="2%", direction=direction)
    ).packets
    lost = packets["lost"] / (packets["data"] + packets["retransmitted"])
    assert lost == pytest.approx(0.02 * hits_data, rel=0.15)
    assert (packets["control_lost"] > 0.01 * packets["control"]) == hits_control


def test_carrier_loss_is_announced_and_a_blackhole_is_not():
    down, silent = (run(STREAM, faults=fault(kind, "nic15/p3")) for kind in ("down", "blackhole"))
    assert (down.recovery["port_status_updates"], silent.recovery["port_status_updates"]) == (1, 0)
    assert 0 < down.packets["lost"] < silent.packets["lost"]


@pytest.mark.parametrize("target", ["p0-t1-1", "p0-t0-0", "p3", "nic15/p1"])
def test_a_drain_loses_nothing_even_if_a_reboot_follows(target):
    faults = fault("drain", target) + fault("down", target, "200us")
    result = run(STREAM, faults=faults)
    assert (result.packets["lost"], result.packets["retransmitted"]) == (0, 0)
    assert result.totals.evs["denied"] > 0


def test_a_fault_from_before_the_run_is_already_avoided():
    assert run(STREAM, faults=fault("blackhole", "p0-t1-*", None)).packets["lost"] == 0


def test_a_slow_link_and_a_slow_gpu():
    healthy, slowed = run(STREAM), run(STREAM, faults=fault("slow", "nic0", None, factor=0.25))
    assert slowed.gbps[0] == pytest.approx(healthy.gbps[0] / 4, rel=0.015)
    compute = {"op": "compute", "time": "1ms"}
    assert (
        run(compute, faults=fault("slow", "gpu3", "200us", "400us", factor=0.5)).end_ps == 1200 * US
    )
    assert run(compute, faults=fault("down", "gpu3", "200us", "2s")).end_ps == 2001 * MS


def test_an_element_is_back_when_its_last_fault_ends():
    faults = fault("down", "nic0/p0", "0s", "3s") + fault("reboot", "p0-t0-0", "1s", "5s")
    job = ({"op": "compute", "time": "4s"}, flows((0, 1, "1MB")))
    assert run(*job, faults=faults).totals.plane_bytes[0] == 0
    assert run(*job, steps=2, faults=faults).totals.plane_bytes[0] > 0


def test_flaps_and_random_faults_are_reported_as_they_strike():
    faults = fault("flap", "nic1/p0", "1ms", "1ms", every="3ms", times=4)
    faults += fault("down", "p*-t0-*/p*-t1-*", "1s", "2s", per_minute=30)
    events = run({"op": "compute", "time": "9min"}, faults=faults).events
    strikes = [event for event in events if event.event == "fault"]
    assert [event.time_ps // MS for event in strikes[:4]] == [1, 4, 7, 10]
    assert len(strikes) - 4 == pytest.approx(270, rel=0.2)


def test_a_qp_that_runs_out_of_retries_fails_the_job():
    result = run(STREAM, faults=fault("blackhole", "nic15"))
    assert result.end_ps == pytest.approx(100 * US + 8 * 2**20 * 1.024 * US, abs=30 * US)
    assert (result.outcome.status, result.outcome.qp_failures) == ("job_failed", 1)
    assert result.events[-1].details == {"rank": 0, "peer": 15, "cause": "retries_exceeded"}
    for words in ("rank 0 to rank 15", "8.59 s", "7 retries", "blackhole on nic15"):
        assert words in result.outcome.failure


def test_an_outage_within_the_retry_budget_is_survived():
    assert run(STREAM, faults=fault("down", "nic15", lasts="1s")).outcome.status == "completed"


def test_a_job_that_cannot_progress_says_who_waits_for_whom():
    result = run(STREAM, faults=fault("down", "nic15"), transport={"exponential_retries": 25})
    assert (result.outcome.status, result.events[-1].event) == ("job_failed", "stall")
    assert "rank 0, in flows of step 0, waits for rank 15 to acknowledge" in result.outcome.failure
    assert "rank 15, in flows of step 0, waits for data from rank 0" in result.outcome.failure


def test_a_dead_gpu_is_named_first():
    job = ({"op": "compute", "time": "1ms", "ranks": 3}, {"op": "all_reduce", "size": "1kB"})
    result = run(*job, faults=fault("down", "gpu3"))
    assert "rank 3, in compute of step 0, waits for its GPU" in result.outcome.failure


def test_a_fault_after_the_end_gives_a_warning():
    (warning,) = run(
        STREAM, faults=fault("down", "p0") + fault("down", "p1", "1s")
    ).outcome.warnings
    assert "faults.1 (down on p1) is at 1 s, after the run's end" in warning


def test_many_faults_after_the_end_give_few_warnings():
    warnings = run(STREAM, faults=fault("down", "p1", "1s") * 500).outcome.warnings
    assert len(warnings) == 11
    assert warnings[-1].startswith("490 more of the faults")


def found(faults, **mapper):
    result = run(
        {"op": "compute", "time": "300ms"}, STREAM, faults=faults, clustermapper=mapper or True
    )
    return result, [(e.event, e.details["target"]) for e in result.events if "mapper" in e.event]


@pytest.mark.parametrize("target", ["nic15/p2", "p1-t0-1/p1-t1-4"])
def test_clustermapper_finds_a_silently_lossy_link_and_denies_it(target):
    faults = fault("loss", target, rate="5%")
    result, findings = found(faults)
    assert findings == [("mapper_found", target)]
    assert result.packets["lost"] == 0
    reported_only, findings = found(faults, deny=False)
    assert findings == [("mapper_found", target)]
    assert reported_only.packets["lost"] > 0


@pytest.mark.parametrize("target", ["p3-t1-5", "p4-t0-1"])
def test_clustermapper_names_a_dead_switch_and_clears_it_after(target):
    result, findings = found(fault("blackhole", target, "10ms", "50ms"))
    assert findings == [("mapper_found", target), ("mapper_cleared", target)]
    assert result.totals.evs["denied"] == 0


def test_clustermapper_never_denies_every_path():
    result, findings = found(fault("loss", "p*", rate="3%"))
    assert len(findings) > 100
    assert result.outcome.status == "completed"
