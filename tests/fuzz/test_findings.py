"""Small cases of what seeds have found, which stay when the way of drawing changes."""

from tests.sim import MS, flows, run


def test_probes_of_retired_evs_leave_room_for_data():
    """A round of probes takes 16 times as long on the wire as the period asked for."""
    probing = {"probe_period": "1us", "probe_period_max": "1us", "timeout": 5}
    probing["exponential_retries"] = 12
    result = run(
        flows((0, 1, "1MB")),
        gpus=2,
        fabric={"planes": 1, "link_rate": "10Gb/s"},
        transport={"mtu": 256, "congestion_control": "none"} | probing,
        faults=[{"kind": "loss", "target": "nic1", "rate": "30%", "at": 0, "for": "2ms"}],
        workload={"timeout": "4ms"},
    )
    assert result.outcome.status == "completed"
    assert result.recovery["evs_retired"] > 100
    # The data alone needs 1.3 ms, which it has to itself once the loss has ended.
    assert result.end_ps < 4 * MS


def test_a_probe_has_not_failed_before_its_answer_can_be_back():
    """The fault is over before the first probe, and the round trip is several probe periods."""
    result = run(
        flows((0, 1, "40MB")),
        gpus=2,
        fabric={"planes": 2, "link_latency": "50us"},
        transport={"retire_after_failed_probes": 2, "timeout": 10},
        faults=[{"kind": "blackhole", "target": "nic1/p0", "at": "120us", "for": "2us"}],
    )
    assert result.recovery["evs_retired"] > 0
    assert result.recovery["evs_retired_for_good"] == 0
    assert result.recovery["evs_revived"] == result.recovery["evs_retired"]


def test_the_probes_of_many_qps_leave_room_for_data():
    """After the outage, each port has seven QPs with over a hundred retired EVs each."""
    result = run(
        {"op": "all_to_all", "size": "400kB"},
        gpus=8,
        fabric={"kind": "clos3", "link_rate": "10Gb/s"},
        transport={"mtu": 1024, "timeout": 8, "exponential_retries": 12},
        faults=[{"kind": "blackhole", "target": "p0", "at": "50us", "for": "1ms"}],
        workload={"timeout": "5ms"},
    )
    assert result.outcome.status == "completed"
    assert result.recovery["evs_retired"] > 1000
    assert result.end_ps < 4 * MS


def test_the_answers_to_many_peers_probes_leave_room_for_data():
    """Fifteen peers retire their EVs to one NIC, which then has its own data to send."""
    result = run(
        {"op": "all_to_all", "size": "400kB"},
        steps=2,
        fabric={"kind": "clos3", "link_rate": "10Gb/s"},
        transport={"mtu": 1024},
        faults=[{"kind": "loss", "rate": "80%", "target": "nic3", "at": "50us", "for": "1ms"}],
        workload={"timeout": "5ms"},
    )
    assert result.outcome.status == "completed"


def test_a_hybrid_outage_ends_the_job_where_even_healthy_qps_run_out_of_retries():
    hasty = {"timeout": 0, "linear_retries": 0, "exponential_retries": 1}
    result = run(
        {"op": "all_to_all", "size": "40kB"},
        gpus=4,
        steps=5,
        fidelity="hybrid",
        fabric={"kind": "clos3", "link_rate": "10Gb/s"},
        transport=hasty,
        faults=[{"kind": "blackhole", "target": "nic1", "at": "10us", "for": "50us"}],
    )
    assert result.outcome.status == "job_failed"
