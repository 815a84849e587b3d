"""Results are the same bit for bit, however the cluster is cut up and hosted."""

import pytest

from actors import embedded_ray
from tests.actors.taps import tap, tapped
from tests.actors.test_codec import assert_holds, by_kind
from tests.sim import US, flows, follow, scenario, simulate
from tests.topology.test_graphs import SHAPES
from twin.engine.driver import loop
from twin.engine.layout import Layout
from twin.engine.packet import lookahead
from twin.engine.simulation import Simulation
from twin.fabric.packet import SACK, TRIMMED, WRITE_MIDDLE


def stormy(gpus_per_node=1, **changes):
    return scenario(
        {"op": "compute", "time": "20us", "jitter": "10%"},
        flows(*[(source, 0, "600kB") for source in range(4, 16)]),
        {"op": "moe", "tokens": 16, "hidden": 2048, "experts": 16, "top_k": 2, "skew": 2},
        {"op": "all_reduce", "size": "300kB", "algorithm": "tree"},
        fabric={"planes": 2, "gpus_per_t0": 4, "t1_per_plane": 3, "gpus_per_node": gpus_per_node},
        steps=3,
        faults=[
            {
                "kind": "reboot",
                "target": "p0-t1-1",
                "at": "30us",
                "silent_for": "9us",
                "for": "1ms",
            },
            {
                "kind": "flap",
                "target": "nic5/p1",
                "at": "50us",
                "for": "70us",
                "every": "0.2ms",
                "times": 4,
            },
            {"kind": "loss", "target": "p1-t0-*", "rate": "0.5%", "at": "100us"},
            {"kind": "slow", "target": ["gpu3", "p1-t1-0"], "factor": 0.5, "at": "10us"},
            {"kind": "drain", "target": "p1-t1-2", "at": "400us", "for": "300us"},
        ],
        **changes,
    )


@pytest.fixture(scope="module")
def alone():
    run = simulate(stormy())
    assert run.outcome.status == "completed"
    assert min(run.packets[name] for name in ("trimmed", "lost", "marked")) > 0
    return run


@pytest.fixture(scope="module")
def ray():
    with embedded_ray():
        yield


@pytest.mark.parametrize(("nics", "switches"), [(1, 1), (2, 3)])
def test_ray_actors_give_the_digest_of_one_process(alone, ray, nics, switches):
    run = simulate(stormy(), local=False, nic_actors=nics, switch_actors=switches)
    assert run.digest == alone.digest


@pytest.mark.parametrize(
    ("shape", "transport", "counted"),
    [
        ("zcube", {"kind": "infiniband", "early_timeout": "50us"}, "credit_packets"),
        ("rail", {"kind": "uet", "congestion_control": "both"}, "nacks"),
        ("clos4", {"usids_per_address": 2}, "evs_retired"),
    ],
)
def test_the_headers_of_other_transports_and_fabrics_cross_between_actors(
    ray, shape, transport, counted
):
    job = scenario(
        flows(*[(source, 0, "600kB") for source in range(9, 16)]),
        fabric=SHAPES[shape] | {"queue": "200kB"},
        transport=transport,
        faults=[{"kind": "loss", "target": "nic15", "rate": "5%"}],
    )
    run = simulate(job, local=False, mixed_actors=2)
    assert run.outcome.status == "completed"
    assert min(run.packets["lost"], run.recovery[counted]) > 0
    assert run.digest == simulate(job).digest


@pytest.mark.parametrize("layout", [{"mixed_actors": 3}, {"nic_actors": 16, "switch_actors": 14}])
def test_so_does_any_sharding_down_to_one_device_each(alone, layout):
    assert simulate(stormy(), **layout).digest == alone.digest


@pytest.mark.parametrize("own", ["0,9", "1,8"])
def test_two_jobs_that_fail_at_one_instant_are_both_counted_on_any_shards(own):
    step = {"op": "all_to_all", "size": "8kB"}
    theirs = "1,8" if own == "0,9" else "0,9"
    job = scenario(
        step,
        fabric={"planes": 1, "gpus_per_t0": 4},
        workload={"nodes": own},
        other_jobs={"other": {"nodes": theirs, "step": [step], "library": "ideal"}},
        transport={"timeout": 8},
        faults=[{"kind": "blackhole", "target": "p0-t1-*", "at": "0us"}],
    )
    whole, cut = simulate(job), simulate(job, mixed_actors=2)
    assert whole.digest == cut.digest
    first, second = (event.time_ps for event in cut.events if event.event == "qp_failure")
    assert (first, cut.outcome.qp_failures) == (second, 4)


def test_neither_rounds_nor_pauses_show(alone, monkeypatch):
    monkeypatch.setattr(lookahead, "lookahead_ps", lambda *_: US // 3 + 1)
    monkeypatch.setattr(loop, "_PAUSE_EVERY_S", 0.001)
    assert simulate(stormy()).digest == alone.digest


@pytest.mark.parametrize("layout", [{"nic_actors": 2, "switch_actors": 3}, {"mixed_actors": 4}])
def test_nccl_gives_one_result_on_any_shards(layout):
    job = stormy(library="nccl", gpus_per_node=2)
    assert simulate(job, **layout).digest == simulate(job).digest


def test_another_seed_gives_another_digest(alone):
    assert simulate(stormy(seed=2)).digest != alone.digest


def test_frames_between_actors_are_plain_msgpack_of_the_packets_sent(ray):
    with Simulation(stormy(), Layout(mixed_actors=2)) as simulation:
        tap(simulation.group, 40)
        follow(simulation)
        taps = tapped(simulation.group)
    opcodes = set()
    for sender, receiver in (taps, taps[::-1]):
        assert len(sender.sent) == len(receiver.received) == 40
        for sent, received in zip(sender.sent, receiver.received, strict=True):
            assert_holds(received.frame, by_kind(sent.batch, ("dscp", TRIMMED)))
            opcodes.update(sent.batch.packets["opcode"].tolist())
    assert {WRITE_MIDDLE, SACK} <= opcodes


def test_real_bytes_cross_ray_actors_through_faults(ray):
    """The expected results are worked out here, from the inputs alone."""
    job = stormy(payload=True)
    job = scenario(
        flows(*[(source, 0, "300kB") for source in range(4, 16)]),
        {"op": "all_reduce", "size": "400001B"},
        {"op": "all_to_all", "size": "320kB"},
        fabric={"planes": 2, "gpus_per_t0": 4, "t1_per_plane": 3},
        payload=True,
        steps=2,
    ).model_copy(update={"faults": job.faults})
    run = simulate(job, local=False, nic_actors=2, switch_actors=1)
    assert min(run.packets[name] for name in ("trimmed", "lost")) > 0
    buffers = run.outcome.buffers
    total = sum(buffers[f"op1_rank{rank}_input"].astype(int) for rank in range(16)) % 256
    assert len(set(total.tolist())) == 256
    for rank in range(16):
        assert (buffers[f"op1_rank{rank}_output"] == total).all()
        for sender, got in enumerate(buffers[f"op2_rank{rank}_output"].reshape(16, -1)):
            assert (got == buffers[f"op2_rank{sender}_input"].reshape(16, -1)[rank]).all()
