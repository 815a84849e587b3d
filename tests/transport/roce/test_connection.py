"""One QP: its rate, its ways of recovering, and its end."""

import pytest

from tests.sim import MS, US, flows, simulate
from tests.transport.roce.cases import KINDS, loss, run, setting

_TIMEOUT_PS = 4096_000 << 20
_PLAIN = {"adaptive_retransmission": False}


@pytest.mark.parametrize(
    ("kind", "overhead"), [("dcqcn", 82), ("selective", 98), ("static", 28), ("adaptive", 44)]
)
def test_a_further_packet_takes_its_time_on_the_wire(kind, overhead):
    short, long = (run(kind, flows((0, 5, f"{4096 * n}B"))).end_ps for n in (500, 1500))
    assert (long - short) / 1000 == pytest.approx((4096 + overhead) * 20, rel=1e-4)
    assert setting(kind, flows((0, 5, "1B"))).transport.overhead_bytes == overhead


def test_it_takes_a_qp_for_each_port_to_fill_a_nic():
    fabric = {"planes": 4, "link_rate": "100Gb/s"}
    for qps in (1, 4):
        result = run("dcqcn", flows((0, 5, "8MB")), fabric=fabric, keys={"qps_per_peer": qps})
        assert sum(map(bool, result.totals.plane_bytes)) == qps
        assert 88 * qps < result.gbps[0] < 98.1 * qps


def test_go_back_n_resends_a_round_trip_for_each_loss_and_selective_repeat_one_packet():
    lossy = {"faults": [loss("nic0", "0.2%", direction="out")], "keys": {"early_timeout": "100us"}}
    back, selective = (run(kind, flows((0, 5, "20MB")), **lossy) for kind in ("pfc", "selective"))
    in_flight = setting("pfc", flows((0, 5, "1B"))).plane_bdp_bytes / (4096 + 82)
    per_nak = back.packets["retransmitted"] / back.recovery["nacks"]
    assert per_nak == pytest.approx(in_flight, rel=0.15)
    assert selective.packets["retransmitted"] == selective.packets["lost"] > 3
    assert selective.packets["refused"] == selective.packets["duplicate"] == 0


def _outage(length=None):
    return [{"kind": "blackhole", "target": "nic5", "at": "1us", "for": length}]


def test_without_adaptive_retransmission_a_lost_tail_waits_for_the_timeout():
    result = run("dcqcn", flows((0, 5, "40kB")), faults=_outage("50us"), keys=_PLAIN)
    assert _TIMEOUT_PS < result.end_ps < _TIMEOUT_PS + 20 * US
    assert result.recovery["timeouts"] == 1


def test_each_qp_draws_its_first_wait_from_the_range():
    step = flows(*((source, 5, "4kB") for source in range(16) if source != 5))
    result = run("dcqcn", step, faults=_outage("50us"))
    assert {flow.finish_ps // MS for flow in result.flows} == {2, 4, 8, 16}
    assert result.recovery["timeouts"] == 15


@pytest.mark.parametrize("keys", [_PLAIN, {}])
def test_an_early_timeout_doubles_and_uses_no_retry(keys):
    keys = keys | {"early_timeout": "100us", "ib_retry_count": 0}
    result = run("dcqcn", flows((0, 5, "40kB")), faults=_outage("1ms"), keys=keys)
    assert result.end_ps == pytest.approx((100 + 200 + 400 + 800) * US, abs=25 * US)


@pytest.mark.parametrize(("keys", "wait_us"), [({}, 800), (_PLAIN, 100)])
def test_progress_halves_an_adaptive_wait_and_resets_a_plain_one(keys, wait_us):
    """Four timeouts leave 1.6 ms. One ACK follows, and then the second step's packet is lost."""
    step = {"op": "compute", "time": "1ms"}, flows((0, 5, "4kB"))
    faults = [
        {"kind": "blackhole", "target": "nic5", "at": at, "for": length}
        for at, length in (("1ms", "1ms"), ("3.5ms", "50us"))
    ]
    result = run("dcqcn", *step, faults=faults, keys=keys | {"early_timeout": "100us"}, steps=2)
    assert result.durations_ps[1] == pytest.approx(MS + wait_us * US, abs=25 * US)


def test_a_qp_that_is_slow_to_ask_for_an_ack_does_not_time_out():
    fabric = {"link_rate": "1Gb/s"}
    keys = {"early_timeout": "300us", "ack_every": 64}
    assert run("dcqcn", flows((0, 5, "1MB")), fabric=fabric, keys=keys).recovery["timeouts"] == 0


@pytest.mark.parametrize(
    ("kind", "keys", "timeouts"), [("dcqcn", {}, 7), ("dcqcn", _PLAIN, 8), ("adaptive", {}, 8)]
)
@pytest.mark.parametrize("target", ["nic0/p0", "nic5/p0"])
def test_a_qp_survives_a_dead_port_until_its_retries_are_spent(kind, keys, timeouts, target):
    def with_port_down(length):
        fault = {"kind": "down", "target": target, "at": "20us", "for": length}
        return run(kind, flows((0, 5, "4MB")), faults=[fault], keys=keys)

    assert with_port_down("19s").outcome.status == "completed"
    dead = with_port_down("40s")
    assert dead.events[-1].details["cause"] == "retries_exceeded"
    assert dead.end_ps == pytest.approx(timeouts * _TIMEOUT_PS, abs=MS)


@pytest.mark.parametrize("fidelity", ["packet", "hybrid"])
@pytest.mark.parametrize("target", ["nic0/p0", "nic5/p1"])
def test_a_bond_runs_on_its_live_port_and_returns_to_both(fidelity, target):
    keys = {"qps_per_peer": 2, "converge_after": "1ms", "early_timeout": "100us"}
    fault = {"kind": "down", "target": target, "at": "1ms", "for": "12ms"}
    settings = {"fabric": {"planes": 2, "link_rate": "100Gb/s"}, "fidelity": fidelity, "steps": 24}
    step = flows((0, 5, "10MB"))
    bond = run("dcqcn", step, keys=keys | {"bonded": True}, faults=[fault], **settings)
    on_both_ps = (4096 + 82) / 4096 * 10**7 * 8 / 200 * 1000
    assert bond.durations_ps[0] == pytest.approx(on_both_ps, rel=0.05)
    assert bond.durations_ps[8] == pytest.approx(2 * on_both_ps, rel=0.05)
    assert bond.durations_ps[-1] == pytest.approx(on_both_ps, rel=0.05)
    for_good = [fault | {"for": None}]
    assert run("dcqcn", step, keys=keys, faults=for_good, **settings).outcome.status == "job_failed"


def test_qps_avoid_a_port_that_was_dead_before_the_run():
    faults = [{"kind": "down", "target": "nic5/p1"}]
    result = run("dcqcn", flows((0, 5, "1MB")), fabric={"planes": 2}, faults=faults)
    assert result.totals.plane_bytes == (10**6, 0)
    assert result.packets["lost"] == 0


def test_adaptive_routing_reorders_packets_and_none_is_sent_again():
    result = run("adaptive", flows(*((n, 4 + n % 3, "4MB") for n in range(4))))
    assert result.totals.reordering["packets"] > 0
    assert result.packets["retransmitted"] == 0


@pytest.mark.parametrize("kind", KINDS)
def test_real_bytes_survive_a_storm_alike_on_any_shards(kind):
    storm = [
        loss("p0-t0-1", "1%"),
        {"kind": "flap", "target": "p0-t0-0/p0-t1-*", "at": "20us", "for": "15us", "stagger": "9us",
         "every": "70us", "times": 2},
        {"kind": "reboot", "target": "p1-t1-0", "at": "50us", "for": "60us", "silent_for": "20us"},
        {"kind": "slow", "target": "nic2/p0", "factor": 0.1, "at": "10us", "for": "200us"},
    ]  # fmt: skip
    fabric = {"planes": 2, "link_rate": "100Gb/s", "gpus_per_node": 2, "queue": "40kB"}
    keys = {"early_timeout": "80us", "qps_per_peer": 2, "first_psn": 2**24 - 20, "mtu": 1024}
    step = {"op": "all_reduce", "size": "400kB"}, {"op": "all_to_all", "size": "400kB"}
    scenario = setting(kind, *step, fabric=fabric, keys=keys, faults=storm, payload=True, steps=2)
    whole = simulate(scenario)
    assert whole.outcome.status == "completed"
    assert whole.totals.checked_bytes > 0
    assert whole.packets["lost"] > 0
    assert whole.totals.delivered_bytes == whole.totals.posted_bytes
    assert simulate(scenario, nic_actors=3, switch_actors=5).digest == whole.digest


@pytest.mark.parametrize("kind", ["dcqcn", "adaptive"])
def test_a_job_restarts_on_new_qps(kind):
    result = run(
        kind,
        {"op": "all_reduce", "size": "2MB"},
        keys={"ib_timeout": 6, "ib_retry_count": 1, "converge_after": "100us"},
        faults=[{"kind": "down", "target": "nic3/p0", "at": "400us", "for": "2ms"}],
        workload={"checkpoint_every": "1us", "restart_takes": "3ms"},
        steps=4,
    )
    assert [event.event for event in result.events] == ["fault", "qp_failure", "repair", "restart"]
    assert result.outcome.status == "completed"
    assert result.durations_ps[-1] == pytest.approx(result.durations_ps[0], rel=0.2)
