"""How the cluster is cut into shards, and what a shard does with packets that make no sense."""

import os
from itertools import chain

import numpy as np
import pytest

from actors import Batch, own_cpus
from tests.sim import US, flows, follow, scenario, simulate
from twin.engine import hosting, plan, simulation, snapshots
from twin.engine.layout import Layout
from twin.engine.packet import partition
from twin.engine.packet.parts import SwitchPart
from twin.engine.packet.shard import PacketShard
from twin.fabric.outbox import Outbox
from twin.fabric.packet import Packet
from twin.jit import U8, table

OP = {"op": "all_reduce", "size": "1MB"}


@pytest.mark.parametrize("actors", [1, 2, 3, 8, 9, 40, 64])
def test_shares_cover_every_device_once_and_balance_the_busy_nics(actors):
    job = scenario(OP | {"ranks": "8-23"}, {"op": "compute", "time": "1ms"}, gpus=64)
    layout = Layout(nic_actors=actors, switch_actors=actors)
    shares = partition.shares_of(job.fabric.topology, layout, plan.program_of(job))
    assert all(share.nics or share.switches for share in shares)
    assert [nic for share in shares for nic in share.nics] == list(range(64))
    assert [switch for share in shares for run in share.switches for switch in run] == list(
        range(160)
    )
    busiest = max(len(set(share.nics) & set(range(8, 24))) for share in shares)
    assert busiest == -(-16 // actors) or actors > 16


ONE_PLANE = {
    "two tiers": {"planes": 1, "gpus_per_t0": 8},
    "three tiers": {"kind": "clos3", "planes": 1, "radix": 8},
    "rails": {"kind": "rail", "planes": 1, "gpus_per_node": 2, "radix": 16},
}


@pytest.mark.parametrize("fabric", ONE_PLANE)
@pytest.mark.parametrize("actors", [2, 4])
def test_mixed_actors_share_one_plane_by_leaves(fabric, actors):
    topology = scenario(OP, gpus=64, fabric=ONE_PLANE[fabric]).fabric.topology
    shares = partition.shares_of(topology, Layout(mixed_actors=actors))
    owned = [[switch for run in share.switches for switch in run] for share in shares]
    assert sorted(chain(*owned)) == list(range(topology.switches))
    assert len({tuple(np.bincount(topology.graph.tiers[each])) for each in owned}) == 1
    for share, switches in zip(shares, owned, strict=True):
        assert set(topology.graph.leaves[share.nics].ravel()) <= set(switches)


def test_sharing_a_plane_changes_no_pause_and_no_ports_figures():
    """A switch dies while PFC holds its neighbours back."""
    incast = flows(*((gpu, 63, "1MB") for gpu in range(48)))
    faults = [{"kind": "down", "target": "p0-t1-3", "at": "60us", "for": "30us"}]
    fabric = ONE_PLANE["two tiers"] | {"shared_buffer": "1MB"}
    job = scenario(incast, gpus=64, fabric=fabric, transport={"kind": "roce"}, faults=faults)
    found = []
    for actors in (1, 3):
        with simulation.Simulation(job, Layout(local=True, mixed_actors=actors)) as each:
            run = follow(each)
            found.append((run.digest, each.port_stats().switches.tolist()))
    assert run.recovery["pauses"] > 0 and run.packets["lost"] > 0
    assert found[0] == found[1]


def test_actors_that_share_a_pod_share_its_rails():
    fabric = {"kind": "rail", "planes": 1, "gpus_per_node": 8, "radix": 32}
    topology = scenario(OP, gpus=128, fabric=fabric).fabric.topology
    leaves = set(topology.graph.leaves.ravel())
    shares = partition.shares_of(topology, Layout(mixed_actors=4))
    assert [len(leaves & set(chain(*each.switches))) for each in shares] == [2] * 4


def test_a_shard_refuses_packets_for_the_switches_between_its_own():
    job = scenario(OP, gpus=64, fabric=ONE_PLANE["two tiers"])
    first_ports = job.fabric.topology.graph.first_ports
    part = SwitchPart(job.engine_config, [range(2), range(8, 10)], Outbox())
    packets = table(Packet, 12)
    packets["port"] = first_ports[:12]
    assert part.admit(packets, table(U8, 0)) == 4


def test_idle_rows_are_counted_as_a_snapshot_holds_them():
    fabric = {"planes": 1, "gpus_per_t0": 32}
    job = scenario(OP, gpus=4096, fabric=fabric, transport={"kind": "roce"})
    sizes = []
    for runs in ((range(2),), (range(1), range(127, 128))):
        share = partition.Partition("switch", range(0), runs)
        saved = snapshots.save(SwitchPart(job.engine_config, runs, Outbox()))
        sizes.append((len(saved), hosting.idle_bytes(job.fabric.topology, share)))
    (near, none), (apart, counted) = sizes
    assert none == 0 and counted == pytest.approx(apart - near, rel=0.3)


def test_a_hybrid_run_keeps_long_rounds_for_its_close_ups(monkeypatch):
    monkeypatch.setattr(hosting, "own_cpus", lambda: 8)
    job = scenario(OP, gpus=4096, fabric={"planes": 1}, fidelity="hybrid")
    assert hosting.layout_here(job, plan.program_of(job)) == Layout(nic_actors=1, switch_actors=1)


@pytest.mark.parametrize("fabric", ONE_PLANE)
@pytest.mark.parametrize("kind", ["mrc", "uet", "roce", "infiniband"])
def test_sharing_a_plane_changes_no_result(fabric, kind):
    """The faults are on switches that lie between an actor's own, and so have idle rows there."""
    top = {"gpus": 64, "fabric": ONE_PLANE[fabric], "transport": {"kind": kind}}
    topology = scenario(OP, **top).fabric.topology
    leaf, spine = (topology.switch_name(np.argmax(topology.graph.tiers) + n) for n in (-1, 0))
    faults = [
        {"kind": "loss", "target": leaf, "rate": "1%", "at": "5us", "for": "20us"},
        {"kind": "down", "target": spine, "at": "10us", "for": "10us"},
    ]
    job = scenario({"op": "all_to_all", "size": "1MB"}, faults=faults, **top)
    whole = simulate(job)
    assert whole.packets["lost"] > 0
    assert simulate(job, mixed_actors=3).digest == whole.digest


@pytest.mark.parametrize(
    ("gpus", "planes", "cpus", "counts"),
    [
        (16, 8, 64, (None, None, 2)),
        (1024, 8, 0, (None, None, 2)),
        (256, 1, 2, (1, 1, None)),
        (1024, 1, 2, (1, 1, None)),
        (1024, 1, 4, (None, None, 4)),
        (1024, 8, 8, (None, None, 8)),
        (1024, 8, 12, (None, None, 8)),
        (1024, 8, 256, (8, 8, None)),
        (131072, 8, 64, (32, 32, None)),
    ],
)
def test_the_actors_follow_the_work_and_the_cpus(gpus, planes, cpus, counts):
    job = scenario(OP, gpus=gpus, fabric={"planes": planes})
    layout = partition.layout_for(job.fabric.topology, job.transport, gpus, cpus)
    assert (layout.nic_actors, layout.switch_actors, layout.mixed_actors) == counts


@pytest.mark.parametrize(
    ("gpus", "routing", "mixed"),
    [(1024, "adaptive", 2), (256, "adaptive", None), (1024, "static", None)],
)
def test_two_cpus_share_a_plane_whose_switches_route_many_packets(gpus, routing, mixed):
    transport = {"kind": "infiniband", "routing": routing}
    job = scenario(OP, gpus=gpus, fabric={"planes": 1}, transport=transport)
    assert partition.layout_for(job.fabric.topology, job.transport, gpus, 2).mixed_actors == mixed


@pytest.mark.parametrize("planes", [1, 2, 3, 8])
@pytest.mark.parametrize("gpus_per_node", [1, 8, 64])
def test_any_number_of_cpus_gives_shards_that_fit_them(planes, gpus_per_node):
    fabric = {"planes": planes, "gpus_per_node": gpus_per_node}
    job = scenario(OP, gpus=128, fabric=fabric)
    for cpus in range(40):
        layout = partition.layout_for(job.fabric.topology, job.transport, 10**6, cpus)
        shares = partition.shares_of(job.fabric.topology, layout)
        assert 2 <= len(shares) <= max(2, cpus)


@pytest.mark.parametrize(
    ("size", "gigabytes", "actors"), [("1GB", 100, 8), ("1GB", 2.35, 4), ("1kB", 100, 2)]
)
def test_many_cpus_give_no_more_actors_than_the_work_and_the_memory_allow(
    monkeypatch, size, gigabytes, actors
):
    monkeypatch.setattr(hosting, "own_cpus", lambda: 8)
    monkeypatch.setattr(hosting, "available_bytes", lambda: int(gigabytes * 1e9))
    job = scenario({"op": "all_reduce", "size": size}, gpus=256, fabric={"planes": 8})
    assert simulation.Simulation(job, Layout()).description.startswith(f"{actors} mixed actors")


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "350000 100000\n"}, 3),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
    ],
)
def test_a_containers_quota_limits_the_cpus(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert own_cpus(tmp_path) == cpus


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
