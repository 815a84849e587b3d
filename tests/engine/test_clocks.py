"""Remaps and the job's watchdog at both fidelities, and an incast that needs pacing."""

import pytest

from tests.sim import MS, US, flows, run

FIDELITIES = ("packet", "hybrid")
REST = {"op": "compute", "time": "1ms"}


def down(target, at="1500us", lasts=None):
    keys = {"kind": "down", "target": target, "at": at, "for": lasts}
    return [{key: value for key, value in keys.items() if value}]


def stalls_ms(result):
    return [round(each / MS, -1) for each in result.durations_ps if each > 20 * MS]


@pytest.mark.parametrize("fidelity", FIDELITIES)
@pytest.mark.parametrize(
    ("op", "target", "transport", "stall_ms"),
    [
        (flows((0, 9, "1MB")), "nic9/p1", {"qps_per_peer": 4}, 400),
        (flows(*((n, 0, "100kB") for n in range(1, 8))), "nic0/p1", {}, 700),
        ({"op": "all_to_all", "size": "1MB"}, "nic3/p1", {"remap_limit": "500ms"}, 500),
        (flows((0, 1, "1MB"), (0, 2, "1MB"), (15, 0, "1MB")), "p2-t0-0", {}, 300),
        (flows((0, 15, "1MB")), "p2-t1-0", {}, None),
        (flows((0, 9, "1MB")), "nic9/p1", {"remap_time": "0s"}, None),
    ],
)
def test_a_port_stalls_the_job_as_it_goes_and_returns(fidelity, op, target, transport, stall_ms):
    faults = down(target, lasts=f"{(stall_ms or 0) + 4}ms")
    result = run(REST, op, steps=10, faults=faults, transport=transport, fidelity=fidelity)
    assert stalls_ms(result) == [stall_ms] * 2 * bool(stall_ms)


def test_hybrid_follows_the_turns_of_a_job_with_several_ops_through_a_flap():
    job = (REST, {"op": "all_reduce", "size": "1MB"}, flows((5, 3, "1MB"), (3, 12, "1MB")))
    faults = [{"kind": "flap", "target": "nic3/p1", "at": "2ms", "for": "150ms", "every": "330ms"}]
    faults[0]["times"] = 3
    packet, hybrid = (run(*job, steps=8, faults=faults, fidelity=each) for each in FIDELITIES)
    assert packet.end_ps > 1000 * MS
    assert hybrid.end_ps == pytest.approx(packet.end_ps, rel=0.01)


@pytest.mark.parametrize("fidelity", FIDELITIES)
def test_a_port_that_was_dead_before_the_run_stalls_only_its_return(fidelity):
    faults = down("nic9/p1", None, "3500us")
    result = run(REST, flows((0, 9, "1MB")), steps=6, faults=faults, fidelity=fidelity)
    assert [each > 20 * MS for each in result.durations_ps] == [False] * 3 + [True] + [False] * 2


@pytest.mark.parametrize("fidelity", FIDELITIES)
def test_the_watchdog_kills_a_crawling_collective_and_spares_long_compute(fidelity):
    job = ({"op": "compute", "time": "1s"}, {"op": "all_reduce", "size": "4MB"})
    settings = {"steps": 2, "workload": {"timeout": "1ms"}, "fidelity": fidelity}
    assert run(*job, **settings).outcome.status == "completed"
    crawl = [{"kind": "slow", "target": "nic3", "factor": "2%", "at": "1500ms"}]
    result = run(*job, faults=crawl, **settings)
    assert (result.events[-1].event, len(result.steps)) == ("stall", 1)
    assert result.end_ps - result.steps[0].end_ps == pytest.approx(1001 * MS, abs=30 * US)
    assert "all_reduce of step 1" in result.outcome.failure


@pytest.mark.parametrize("fidelity", FIDELITIES)
def test_the_watchdog_waits_for_flows_that_start_late(fidelity):
    late = {"op": "flows", "list": [{"from": 0, "to": 9, "size": "1MB", "start": "5ms"}]}
    assert run(late, workload={"timeout": "1ms"}, fidelity=fidelity).outcome.status == "completed"


def test_a_huge_incast_drains_near_the_wire_rate_and_retires_no_path():
    senders = flows(*((n, 0, "100kB") for n in range(1, 1024)))
    result = run(senders, gpus=1024, fabric={"planes": 1})
    wire_ps = 1023 * (100_000 + 25 * 162) * 80
    assert wire_ps < result.end_ps < 1.3 * wire_ps
    assert (result.recovery["evs_retired"], result.recovery["timeouts"]) == (0, 0)
