"""How the cluster is cut into shards, and what a shard does with packets that make no sense."""

import numpy as np
import pytest

from actors import Batch
from tests.sim import US, scenario
from twin.engine import plan
from twin.engine.layout import Layout
from twin.engine.packet import partition
from twin.engine.packet.shard import PacketShard

OP = {"op": "all_reduce", "size": "1MB"}


@pytest.mark.parametrize("actors", [1, 2, 3, 8, 9, 40, 64])
def test_shares_cover_every_device_once_and_balance_the_busy_nics(actors):
    job = scenario(OP | {"ranks": "8-23"}, {"op": "compute", "time": "1ms"}, gpus=64)
    layout = Layout(nic_actors=actors, switch_actors=actors)
    shares = partition.shares_of(job.fabric.topology, layout, plan.program_of(job))
    assert all(share.nics or share.switches for share in shares)
    assert [nic for share in shares for nic in share.nics] == list(range(64))
    assert [switch for share in shares for switch in share.switches] == list(range(160))
    busiest = max(len(set(share.nics) & set(range(8, 24))) for share in shares)
    assert busiest == -(-16 // actors) or actors > 16


@pytest.mark.parametrize(
    ("gpus", "cpus", "counts"),
    [
        (16, 64, (1, 1)),
        (1024, 0, (1, 1)),
        (1024, 8, (4, 4)),
        (1024, 256, (8, 8)),
        (131072, 64, (32, 32)),
    ],
)
def test_the_number_of_actors_follows_the_work_and_the_cpus(gpus, cpus, counts):
    layout = partition.layout_for(scenario(OP, gpus=gpus).fabric.topology, gpus, cpus)
    assert (layout.nic_actors, layout.switch_actors) == counts


@pytest.mark.parametrize("seed", range(30))
def test_any_values_that_the_decoder_lets_through_are_safe(seed):
    """test_project.py runs this with bounds checked too."""
    generator = np.random.default_rng(seed)
    job = scenario(OP, {"op": "all_to_all", "size": "1MB"}, gpus=8, fabric={"planes": 2})
    if seed >= 20:
        step = [{"op": "all_reduce", "size": "1MB", "algorithm": "tree"}, OP | {"op": "all_to_all"}]
        fabric = {"planes": 2, "gpus_per_node": 2}
        job = scenario(*step[:: (-1) ** seed], gpus=8, fabric=fabric, library="nccl")
    program = plan.program_of(job)
    shares = partition.shares_of(job.fabric.topology, Layout(), program)
    shards = [PacketShard(job.engine_config, program, shares, None, index) for index in range(2)]
    inboxes, forged = [[], []], 0
    for now_ps in range(2 * US, 100 * US, 2 * US):
        outboxes = [
            shard.advance(now_ps, inbox) for shard, inbox in zip(shards, inboxes, strict=True)
        ]
        for index, shard in enumerate(shards):
            batch = outboxes[1 - index][index]
            packets = batch.packets.view(np.uint8).copy().view(shard.wire.dtype)
            for name in sorted(set(packets.dtype.names) - {"time_ps", "port"}):
                hit = generator.random(len(packets)) < 0.01
                packets[name][hit] = generator.integers(0, 2**63, hit.sum()) >> generator.integers(
                    63
                )
                forged += hit.sum()
            for name, (low, high) in shard.wire.bounds.items():
                packets[name] = np.clip(packets[name], low, high)
            inboxes[index] = [Batch(packets, batch.payloads.copy())]
    assert forged > 50
    assert shards[0].report().counters.events["placed"] > 0
