"""PFC, credits and DCQCN under congestion."""

import pytest

from tests.sim import MS, flows, follow, simulate
from tests.transport.roce.cases import INCAST, loss, run, setting
from twin.engine.layout import Layout
from twin.engine.simulation import Simulation


@pytest.mark.parametrize("kind", ["pfc", "static", "adaptive"])
@pytest.mark.parametrize("latency", ["125ns", "5us"])
def test_an_incast_loses_nothing_and_keeps_the_link_busy(kind, latency):
    queue = {"queue": "900kB"} if kind == "pfc" else {}
    result = run(kind, INCAST, fabric={"uplink_latency": latency} | queue)
    assert result.packets["lost"] == result.packets["control_lost"] == 0
    assert result.recovery["pauses" if kind == "pfc" else "credit_packets"] > 0
    assert 8000 * 28e6 / result.end_ps > 360


def test_pauses_hold_a_victim_to_the_rate_of_the_flow_beside_it():
    """Both cross one link into a T0, where the flow from 4 gets a third of a port."""
    step = flows((8, 2, "400MB"), (4, 0, "400MB"), (1, 0, "400MB"), (3, 0, "400MB"))
    fabric = {"t1_per_plane": 1, "links_per_pair": 1}
    victim, *_ = sorted(run("pfc", step, fabric=fabric).flows, key=lambda flow: -flow.source)
    assert 8000 * victim.size_bytes / victim.finish_ps == pytest.approx(392 / 3, rel=0.1)


def test_the_default_headroom_is_needed():
    fabric = {"queue": "100kB"}
    assert run("pfc", INCAST, fabric=fabric).packets["lost"] == 0
    headroom = setting("pfc", INCAST).transport.pfc_headroom_bytes
    keys = {"pfc_headroom": f"{headroom * 2 // 3}B", "early_timeout": "100us"}
    assert run("pfc", INCAST, fabric=fabric, keys=keys).packets["lost"] > 0


def test_without_pfc_a_full_queue_drops():
    keys = {"congestion_control": "none", "early_timeout": "100us"}
    result = run("lossy", INCAST, fabric={"queue": "4MB"}, keys=keys)
    assert result.packets["lost"] > 0
    assert result.packets["trimmed"] == 0
    assert "pauses" not in result.recovery


def test_credits_hold_a_link_to_a_buffer_in_each_round_trip():
    fabric = {"uplink_latency": "20us", "queue": "500kB"}
    (gbps,) = run("static", flows((0, 5, "40MB")), fabric=fabric).gbps
    most_gbps = 8 * 500e3 / (2 * 20_600)
    assert 0.8 * most_gbps < gbps < most_gbps


@pytest.mark.parametrize("kind", ["pfc", "static"])
def test_flow_control_recovers_from_lost_frames_and_packets(kind):
    faults = [loss(["p0-t0-1", "nic4"], "30%", at="10us", **{"for": "300us"})]
    keys, fabric = {"early_timeout": "50us"}, {"queue": "600kB"}
    hurt = run(kind, INCAST, fabric=fabric, keys=keys, faults=faults, steps=3)
    healthy = run(kind, INCAST, fabric=fabric)
    assert hurt.packets["control_lost"] > 0
    assert hurt.outcome.status == "completed"
    assert hurt.durations_ps[-1] < 3 * healthy.end_ps


def test_dcqcn_keeps_the_queue_short_of_a_pause():
    step = flows(*((source, 0, "30MB") for source in (1, 2, 3)))
    alone, with_dcqcn = run("pfc", step), run("dcqcn", step)
    assert alone.recovery["pauses"] > 0 == with_dcqcn.recovery["pauses"]
    assert with_dcqcn.recovery["cnps"] >= with_dcqcn.recovery["rate_cuts"] > 0


def _cost_of_one_cut_ps(**keys):
    """A brief slow link marks a few packets, and only one CNP is allowed."""
    fault = {"kind": "slow", "target": "nic1/p0", "factor": 0.5, "at": "20us", "for": "2us"}
    fabric = {"ecn_min": "1kB", "ecn_max": "2kB"}
    settings = {"fabric": fabric, "faults": [fault], "keys": {"cnp_gap": "1s"} | keys}
    cut, uncut = (run("dcqcn", flows((0, 1, "200MB")), **each) for each in (settings, {}))
    assert cut.recovery["rate_cuts"] == 1
    return cut.end_ps - uncut.end_ps


@pytest.mark.parametrize("alpha", [1, 0.5])
def test_a_cut_takes_half_of_alpha_and_each_rise_halves_what_is_missing(alpha):
    cost_ps = _cost_of_one_cut_ps(dcqcn_byte_counter=0, dcqcn_first_alpha=alpha)
    assert cost_ps == pytest.approx(0.3 * MS * (alpha / 2) / (1 - 1 / 2), rel=0.015)


def test_a_qp_at_the_least_rate_does_not_sleep_through_its_rises():
    """A slow link's queue takes it down to 1 Mb/s, at which a packet's gap would be 33 ms."""
    fault = {"kind": "slow", "target": "nic1/p0", "factor": 0.01, "at": "20us", "for": "250us"}
    settings = {"fabric": {"ecn_min": "1kB", "ecn_max": "2kB"}, "faults": [fault]}
    result = run(
        "dcqcn", flows((0, 1, "8MB")), keys={"dcqcn_cut_period": 0, "cnp_gap": 0}, **settings
    )
    assert 2.0 ** -result.recovery["rate_cuts"] < 1e6 / 400e9
    assert result.end_ps < 2 * MS


def test_the_byte_counter_raises_the_rate_too():
    """The nth 2 MB after the cut go at 1 - 2^-n of the rate, where they would take 40 us."""
    cost_ps = _cost_of_one_cut_ps(dcqcn_byte_counter="2MB", dcqcn_rise_period="1s")
    assert cost_ps == pytest.approx(sum(0.04 * MS / (2**n - 1) for n in range(1, 20)), rel=0.03)


@pytest.mark.parametrize("kind", ["dcqcn", "adaptive"])
def test_a_snapshot_goes_on_to_the_same_end(kind):
    scenario = setting(kind, INCAST, fabric={"queue": "300kB"})
    with Simulation(scenario, Layout(local=True)) as simulation:
        simulation.hold_at(MS // 10)
        next(update for update in simulation.updates() if update.now_ps == MS // 10)
        simulation.hold_at(2**62)
        snapshot = simulation.snapshot()
    with Simulation(scenario, Layout(local=True), snapshot=snapshot) as simulation:
        resumed = follow(simulation)
    whole = simulate(scenario)
    assert (resumed.end_ps, resumed.totals) == (whole.end_ps, whole.totals)
