"""Timeouts that turn on one packet, and ops too large for a close-up, against the packet engine."""

import pytest

from tests.engine.flow.test_against_packets import COMPUTE, assert_alike, both
from tests.sim import MS, US, flows, scenario
from twin.engine import plan
from twin.engine.closeups import samples
from twin.engine.closeups.sites import Sites
from twin.engine.flow.shard import FlowShard

ROCE = {"kind": "roce", "congestion_control": "none"}
STATIC = {"kind": "infiniband", "routing": "static"}


def test_a_brief_flap_costs_a_timeout_only_where_it_hits_a_packet():
    step = {"op": "compute", "time": "200us"}, {"op": "all_reduce", "size": "1000B"}
    hits = []
    for at_us in range(190, 370, 9):
        fault = {"kind": "blackhole", "target": "nic3", "at": f"{at_us}us", "for": "1us"}
        packet, hybrid = both(*step, steps=1, faults=[fault], fabric={"planes": 1}, transport=ROCE)
        assert_alike(packet, hybrid)
        assert hybrid.packets["lost"] == packet.packets["lost"]
        hits.append(packet.end_ps > 2 * MS)
    assert any(hits)
    assert not all(hits)


def test_timeouts_come_as_often_as_with_packets():
    fault = {"kind": "loss", "target": "nic2/p0", "rate": "1%", "at": "1us"}
    settings = {"fabric": {"planes": 1}, "transport": ROCE, "steps": 100, "faults": [fault]}
    op = {"op": "all_to_all", "size": "64kB"}
    runs = [both(COMPUTE, op, seed=seed, **settings) for seed in range(6)]
    packet, hybrid = (
        sum(each > 2 * MS for run in some for each in run.durations_ps)
        for some in zip(*runs, strict=True)
    )
    assert 60 < packet < 300
    # A count of 150 varies by 11, and hybrid's by more, since it draws from fewer rounds.
    assert hybrid == pytest.approx(packet, rel=0.3)


@pytest.mark.parametrize("op", ["all_reduce", "all_to_all", "permutation"])
def test_a_sample_stands_for_its_op(monkeypatch, op):
    monkeypatch.setattr(samples, "ROUND_PACKETS", 5000)
    fault = {"kind": "slow", "target": "nic5", "factor": "50%", "at": "1ms", "for": "1ms"}
    packet, hybrid = both(COMPUTE, {"op": op, "size": "4MB"}, gpus=32, steps=12, faults=[fault])
    assert packet.packets["data"] > 12 * 5 * 5000
    assert_alike(packet, hybrid)


@pytest.mark.parametrize("at", ["208us", "216us"])
def test_a_fault_meets_a_short_transfer_beside_a_long_one_in_a_sample(monkeypatch, at):
    monkeypatch.setattr(samples, "ROUND_PACKETS", 2500)
    step = {"op": "compute", "time": "200us"}, flows((0, 4, "9MB"), (1, 5, "2MB"))
    fault = {"kind": "blackhole", "target": "nic1", "at": at, "for": "1ms"}
    fabric = {"planes": 1, "link_rate": "800Gb/s"}
    packet, hybrid = both(*step, steps=1, faults=[fault], fabric=fabric, transport=ROCE)
    assert packet.end_ps > 2 * MS
    assert_alike(packet, hybrid)


@pytest.mark.parametrize(("uses", "rest_us"), [(1, 300), (4, 150)])
def test_a_close_up_rests_for_the_compute_between_two_uses_of_its_connections(uses, rest_us):
    ring, other = {"op": "all_reduce", "size": "1MB"}, flows((0, 9, "1MB"))
    first, later = ({"op": "compute", "time": time} for time in ("200us", "100us"))
    job = scenario(first, other, *[later, ring] * uses)
    program = plan.program_of(job)
    sites = Sites(job, program, FlowShard(job.engine_config, program).built)
    assert sites._idle_ps(3) == rest_us * US


def test_ops_that_different_ranks_take_in_turn_share_a_close_up():
    step = flows((16, 24, "1MB")), flows((0, 16, "2MB")), flows((0, 8, "3MB"))
    assert_alike(*both(*step, gpus=32))


QUICK = {"kind": "roce", "converge_after": "100us", "reroute_after": "20us", "ib_timeout": 9}
IDLE = {"op": "compute", "time": "1ms"}, flows((0, 5, "1MB"), (1, 6, "1MB"))


@pytest.mark.parametrize("lost_at", ["2.5ms", "3.2ms"])
def test_qps_that_are_held_to_dead_ports_fail_before_and_after_a_restart(lost_at):
    faults = [
        {"kind": "down", "target": "nic1/p3", "at": "1us", "for": "1.5ms"},
        {"kind": "blackhole", "target": "nic1/p3", "at": "1.8ms"},
        {"kind": "down", "target": "nic0/p1", "at": lost_at},
    ]
    restarts = {"checkpoint_every": "1ms", "restart_takes": "5ms"}
    settings = {"fabric": {"planes": 4}, "transport": QUICK, "workload": restarts}
    packet, hybrid = (
        [each for each in run.events if each.event == "qp_failure"][:2]
        for run in both(*IDLE, duration="50ms", faults=faults, **settings)
    )
    assert [each.details["rank"] for each in hybrid] == [0, 1]
    assert [e.time_ps for e in hybrid] == pytest.approx([e.time_ps for e in packet], rel=0.02)


@pytest.mark.parametrize(
    ("silent", "down_at"),
    [
        ({"target": "p0-t0-1/p0-t1-1", "for": "4ms"}, "4ms"),
        ({"target": "p0-t0-1/p0-t1-0"}, "7ms"),
    ],
    ids=["onto", "off"],
)
def test_a_qp_that_routing_moves_onto_or_off_a_black_hole_waits_for_its_timeout(silent, down_at):
    faults = [
        {"kind": "blackhole", "at": "3.5ms"} | silent,
        {"kind": "down", "target": "p0-t0-0/p0-t1-0", "at": down_at},
    ]
    step = {"op": "compute", "time": "3ms"}, flows((0, 8, "1MB"))
    fabric = {"planes": 1, "gpus_per_t0": 8, "t1_per_plane": 2}
    transport = QUICK | {"kind": "infiniband", "routing": "static", "ib_timeout": 12}
    packet, hybrid = both(*step, steps=3, fabric=fabric, transport=transport, faults=faults)
    assert max(packet.durations_ps) > 4.096 * US * 2**12
    assert hybrid.durations_ps == pytest.approx(packet.durations_ps, rel=0.01)


def test_flows_that_a_repair_frees_are_not_hit_by_a_fault_of_the_same_instant():
    faults = [
        {"kind": "blackhole", "target": "nic1", "at": "100us", "for": "200us"},
        {"kind": "blackhole", "target": "p0-t1-0", "at": "300us"},
    ]
    within_a_t0 = (0, 1, "1MB"), (3, 1, "1MB"), (4, 1, "1MB"), (1, 5, "1MB")
    step = {"op": "compute", "time": "1ms"}, flows(*within_a_t0, (2, 9, "1MB"))
    fabric = {"planes": 1, "gpus_per_t0": 8, "t1_per_plane": 2}
    packet, hybrid = both(*step, steps=3, fabric=fabric, faults=faults)
    assert hybrid.durations_ps == pytest.approx(packet.durations_ps, rel=0.03)


def test_a_loss_on_a_dead_link_does_not_make_the_next_one_free():
    faults = [
        {"kind": "down", "target": "nic0/p0"},
        {"kind": "loss", "target": "nic0/p0", "rate": "30%", "at": "100us", "for": "2ms"},
        {"kind": "loss", "target": "nic0/p1", "rate": "30%", "at": "3.8ms"},
    ]
    step = {"op": "compute", "time": "1ms"}, {"op": "all_reduce", "size": "2MB"}
    packet, hybrid = both(*step, steps=8, faults=faults)
    assert 100 < packet.packets["lost"] / 2 < hybrid.packets["lost"] < 2 * packet.packets["lost"]


def test_two_t1s_stay_two_in_a_sample_with_fewer_uplinks(monkeypatch):
    monkeypatch.setattr(samples, "ROUND_PACKETS", 5000)
    faults = [
        {"kind": "down", "target": "p0-t1-3"},
        {"kind": "loss", "target": "p0-t1-5", "rate": "20%", "at": "1us"},
    ]
    settings = {"gpus": 512, "fabric": {"gpus_per_t0": 64}, "steps": 3, "faults": faults}
    packet, hybrid = both({"op": "permutation", "size": "4MB"}, **settings)
    assert 20 < packet.packets["lost"] / 2 < hybrid.packets["lost"] < 2 * packet.packets["lost"]


def test_an_all_to_all_with_fewer_peers_keeps_the_uplinks_that_its_nics_fill(monkeypatch):
    monkeypatch.setattr(samples, "ROUND_PACKETS", 20_000)
    op = {"op": "all_to_all", "size": "8MB"}
    packet, hybrid = both(COMPUTE, op, gpus=128, fabric={"gpus_per_t0": 32}, steps=3)
    assert hybrid.packets["trimmed"] <= packet.packets["trimmed"] + packet.packets["data"] / 100
    assert max(hybrid.durations_ps) == pytest.approx(max(packet.durations_ps), rel=0.1)


def test_a_dead_switch_is_found_when_its_drain_ends():
    faults = [
        {"kind": "drain", "target": "p0-t1-1", "at": "100us", "for": "3ms"},
        {"kind": "blackhole", "target": "p0-t1-1", "at": "500us"},
    ]
    packet, hybrid = both(COMPUTE, {"op": "all_to_all", "size": "2MB"}, steps=20, faults=faults)
    assert 20 < packet.packets["lost"] / 2 < hybrid.packets["lost"] < 2 * packet.packets["lost"]


@pytest.mark.parametrize("direction", ["in", "out"])
@pytest.mark.parametrize("t1", range(4))
def test_a_qp_waits_out_its_timeout_whether_data_or_answers_were_lost(direction, t1):
    fault = {"kind": "blackhole", "target": f"p0-t0-0/p0-t1-{t1}", "direction": direction}
    network = {"fabric": {"planes": 1, "gpus_per_t0": 4}, "transport": STATIC}
    faults = [fault | {"at": "100us", "for": "2ms"}]
    step = COMPUTE, flows(*((n, 4 + n, "100kB") for n in range(3)))
    assert_alike(*both(*step, gpus=8, faults=faults, **network))


def test_a_fault_hits_the_last_ranks_of_a_ring_after_the_first_have_ended():
    step = COMPUTE | {"jitter": "20%"}, {"op": "reduce_scatter", "size": "1MB"}
    settings = {"gpus": 32, "fabric": {"planes": 1}, "transport": STATIC}
    end_ps = both(*step, **settings)[0].end_ps
    fault = {"kind": "blackhole", "target": "p0", "at": f"{end_ps - 8 * US}ps", "for": "1ms"}
    packet, hybrid = both(*step, faults=[fault], **settings)
    assert packet.end_ps > 4000 * MS
    assert_alike(packet, hybrid)
