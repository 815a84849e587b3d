"""Ops against closed forms."""

import statistics

import numpy as np
import pytest

from tests.sim import MS, US, flows, run, scenario, simulate
from twin.engine import plan
from twin.engine.packet.payload import Payloads
from workloads import Moe, Program

LINE_RATE_GBPS = 800 * 4096 / (4096 + 162)


def test_one_flow_reaches_770_gbps_and_seven_eighths_of_it_without_a_port():
    assert run(flows((0, 17, "1GB")), gpus=64).gbps == pytest.approx([770], rel=0.015)
    for target, when in (("nic0/p2", {}), ("nic17/p5", {"at": "1us"})):
        faults = [{"kind": "down", "target": target, **when}]
        hurt = run(flows((0, 17, "1GB")), gpus=64, faults=faults, transport={"remap_time": "0s"})
        assert hurt.gbps == pytest.approx([770 * 7 / 8], rel=0.015)


def test_a_small_write_takes_the_sum_of_its_latencies():
    """Out goes a frame of 150 bytes. Back come a SACK of 158 and, behind it, an ACK of 126."""
    (flow,) = run(flows((0, 15, "2B"))).flows
    fixed_ps = 2 * (2 * 2100 + 4 * 125 + 3 * 600) * 1000
    assert flow.finish_ps == fixed_ps + 80 * (4 * 170 + 4 * 178 + 146)


@pytest.mark.parametrize("algorithm", ["ring", "tree", "direct"])
@pytest.mark.parametrize(("ranks", "size"), [(8, 1), (7, 1_000_003), (2, 4096), (13, 12)])
def test_all_reduce_moves_twice_the_buffer_for_each_rank_but_one(algorithm, ranks, size):
    op = {"op": "all_reduce", "size": f"{size}B", "algorithm": algorithm}
    totals = run(op, gpus=ranks, steps=2).totals
    assert totals.posted_bytes == totals.delivered_bytes == 2 * 2 * (ranks - 1) * size


@pytest.mark.parametrize("op", ["reduce_scatter", "all_gather", "all_to_all"])
def test_the_other_collectives_move_it_once_in_each_group(op):
    totals = run({"op": op, "size": "100003B", "ranks": "1-12", "group_size": 4}).totals
    assert totals.delivered_bytes == 3 * 3 * 100_003


def test_sizes_above_4_gib():
    size = 2**32 + 12_345
    result = run(flows((0, 1, f"{size}B")), gpus=2)
    assert result.totals.delivered_bytes == size
    assert result.gbps == pytest.approx([LINE_RATE_GBPS], rel=0.002)


def test_a_ring_waits_for_each_round_and_a_tree_for_each_level():
    one_way_ps = 5.08 * US
    ring, tree = (
        run(
            {"op": "all_reduce", "size": "32B", "algorithm": name},
            gpus=32,
            fabric={"gpus_per_t0": 32},
        )
        for name in ("ring", "tree")
    )
    assert ring.end_ps == pytest.approx((2 * 31 + 1) * one_way_ps, rel=0.01)
    assert tree.end_ps == pytest.approx((2 * 5 + 1) * one_way_ps, rel=0.02)


def test_chunks_keep_a_ring_at_line_rate():
    wire_ps = 2 * 7 / 8 * 32e6 * 8000 / LINE_RATE_GBPS
    piped = run({"op": "all_reduce", "size": "32MB"}, gpus=8).end_ps
    whole = run({"op": "all_reduce", "size": "32MB", "chunk": "4MB"}, gpus=8).end_ps
    assert wire_ps < piped < 1.05 * wire_ps
    assert whole > wire_ps + 14 * 5 * US


def test_compute_jitter_is_normal_and_ranks_wait_only_for_messages():
    op = {"op": "compute", "time": "1s", "jitter": "2%"}
    times = run(op, gpus=1, steps=2000).durations_ps
    assert statistics.mean(times) == pytest.approx(1e12, rel=0.002)
    assert statistics.stdev(times) == pytest.approx(2e10, rel=0.05)
    # A barrier would make each step the slowest of 64, which is 4.7% long.
    assert run(op, gpus=64, steps=400).end_ps < 1.01 * 400e12


def test_a_sender_may_run_many_steps_ahead_of_its_receiver():
    result = run({"op": "compute", "time": "1ms", "ranks": 1}, flows((0, 1, "8kB")), steps=50)
    assert result.flows[-1].finish_ps < MS
    assert result.durations_ps == [MS] * 50


def test_a_duration_finishes_the_step_under_way():
    result = run(
        {"op": "compute", "time": "1ms"}, {"op": "all_gather", "size": "1MB"}, duration="5ms"
    )
    assert result.steps[-1].start_ps < 5 * MS <= result.steps[-1].end_ps == result.end_ps
    assert result.totals.posted_bytes == result.totals.delivered_bytes


def test_a_permutation_is_a_derangement_and_the_same_each_step():
    pairs = [
        (f.source, f.destination) for f in run({"op": "permutation", "size": "1B"}, steps=2).flows
    ]
    assert pairs[:16] == pairs[16:]
    assert sorted(b for _, b in pairs[:16]) == [a for a, _ in pairs[:16]] == list(range(16))
    assert all(a != b for a, b in pairs)


def test_moe_loads_have_their_skew_move_each_step_and_return_every_token():
    op = {"op": "moe", "tokens": 512, "hidden": 8, "experts": 32, "top_k": 4, "skew": 2.5}
    busiest = set()
    for steps in (1, 2, 3, 4):
        buffers = run(op, steps=steps, payload=True).outcome.buffers
        loads = np.array([len(buffers[f"op0_rank{rank}_output"]) for rank in range(16)]) / 16
        assert loads.sum() == 16 * 512 * 4
        assert loads.max() / loads.mean() == pytest.approx(2.5, rel=0.01)
        assert {len(buffers[f"op1_rank{rank}_output"]) for rank in range(16)} == {512 * 4 * 16}
        busiest.add(loads.argmax())
    assert len(busiest) > 1


@pytest.mark.parametrize(("experts", "skew"), [(64, 1), (64, 1.1), (64, 16), (4, 3.5)])
def test_moe_shares(experts, skew):
    job = scenario(
        {"op": "moe", "tokens": 1, "hidden": 1, "experts": experts, "top_k": 1, "skew": skew}
    )
    dispatch = plan.program_of(job).nodes[0]
    assert isinstance(dispatch, Moe)
    assert dispatch.shares().max() * min(16, experts) == pytest.approx(skew)


def test_nodes_that_are_not_ordered_overlap(monkeypatch):
    job = scenario(
        {"op": "compute", "time": "1ms"}, flows((0, 1, "10MB")), {"op": "compute", "time": "2us"}
    )
    nodes = plan.program_of(job).nodes
    monkeypatch.setattr(plan, "program_of", lambda _: Program.in_stages([nodes[:2], nodes[2:]]))
    assert simulate(job).end_ps == MS + 2 * US


def test_wrong_bytes_would_be_noticed(monkeypatch):
    true_sum = Payloads._sum
    monkeypatch.setattr(Payloads, "_sum", lambda *arguments: true_sum(*arguments) ^ 1)
    with pytest.raises(Exception, match="all_reduce of step 0 left wrong bytes"):
        run({"op": "all_reduce", "size": "1kB"}, payload=True)
