"""NCCL's plans in both engines, against NumPy, closed forms and its published rules."""

from collections import Counter

import numpy as np
import pytest

from tests.engine.flow.bare import flow
from tests.sim import MS, US, run, scenario, simulate
from twin.engine import plan
from twin.engine.estimate import estimate
from workloads.graphs import ROOT, parents_of

KIB, MIB = 2**10, 2**20
NODES = {"gpus_per_node": 4, "planes": 2, "gpus_per_t0": 8}
MOE = {"op": "moe", "tokens": 40, "hidden": 3000, "experts": 24, "top_k": 2, "skew": 2}
LOSS = [{"kind": "loss", "target": "nic*", "rate": "1%"}]


def nccl(*step, **settings):
    return run(*step, library="nccl", **settings)


def nodes_of(*step, **settings):
    return plan.program_of(scenario(*step, library="nccl", **settings)).nodes


def reduce(size, **keys):
    return {"op": "all_reduce", "size": size, **keys}


EVERY_OP = [
    *(
        reduce(size, algorithm=algorithm, protocol=protocol, **keys)
        for algorithm in ("ring", "tree")
        for protocol, size, keys in (
            ("ll", "7B", {}),
            ("ll128", "100003B", {}),
            ("simple", "700001B", {"chunk": "9kB"}),
        )
    ),
    reduce("300007B", algorithm="nvls", chunk="3kB"),
    reduce("5B", algorithm="nvls"),
    reduce("100kB", algorithm="hierarchical"),
    {"op": "reduce_scatter", "size": "200003B", "chunk": "2kB"},
    {"op": "all_gather", "size": "200003B", "protocol": "ll"},
    {"op": "all_to_all", "size": "900001B"},
    MOE,
]


@pytest.mark.parametrize(
    ("ranks", "transport"),
    [
        ("0-3", {}),
        ("0-11", {"kind": "uet", "qps_per_peer": 3}),
        ("2-11,14", {"kind": "roce", "ib_timeout": 5, "adaptive_retransmission": False}),
        ([9, 0, 5, 8, 1, 4], {}),
    ],
    ids=["one node", "equal nodes", "unequal nodes", "shuffled"],
)
def test_real_bytes_come_out_as_numpy_has_them_despite_loss(ranks, transport):
    step = [op | {"ranks": ranks} for op in EVERY_OP]
    result = nccl(*step, fabric=NODES, transport=transport, payload=True, steps=3, faults=LOSS)
    assert result.outcome.status == "completed"
    assert result.totals.checked_bytes > 3 * 4 * 2_000_000
    assert bool(result.packets["lost"]) == (ranks != "0-3")


@pytest.mark.parametrize(("protocol", "flags"), [("simple", 1), ("ll128", 16 / 15), ("ll", 2)])
def test_each_piece_has_its_flags_and_a_clear_to_send_of_64_bytes(protocol, flags):
    """Four channels each send a share of 30 kB in 14 rounds, in pieces of 15 kB."""
    totals = nccl(reduce("960kB", algorithm="ring", protocol=protocol, chunk="15kB"), gpus=8).totals
    assert totals.delivered_bytes == 8 * 4 * 14 * 2 * (15_000 * flags + 64)


def test_a_sender_waits_for_its_receiver():
    late = {"op": "compute", "time": "1ms", "ranks": 1}
    step = late, {"op": "all_to_all", "size": "128MB"}
    faults = [{"kind": "blackhole", "target": "nic1", "at": "200us", "for": "700us"}]
    assert nccl(*step, gpus=2, faults=faults).packets["lost"] == 0
    assert run(*step, gpus=2, faults=faults, library="ideal").packets["lost"] > 0


def test_the_receivers_slots_bound_a_long_links_rate():
    """Four channels have 8 slots of 32 KiB each, and get them back once a round trip."""
    fabric = {"link_latency": "250us", "gpus_per_t0": 2}
    took_ps = nccl(reduce("20MiB", algorithm="tree", protocol="ll"), gpus=2, fabric=fabric).end_ps
    assert took_ps == pytest.approx(20 * MIB / (4 * 8 * 32 * KIB) * MS, rel=0.1)


@pytest.mark.parametrize("nodes", range(2, 34))
def test_no_node_but_a_root_forwards_in_both_trees(nodes):
    trees = parents_of("node_tree", np.arange(nodes)[None])[:, 0]
    forwarding = Counter()
    for parents in trees:
        assert np.count_nonzero(parents == ROOT) == 1
        assert max(Counter(parents.tolist()).values()) <= 2
        above = np.arange(nodes)
        for _ in range((nodes - 1).bit_length() + 1):
            above = np.where(above == ROOT, ROOT, parents[above])
        assert (above == ROOT).all()
        forwarding.update(set(parents[parents != ROOT].tolist()))
    assert {node for node, count in forwarding.items() if count > 1} <= {0}


def test_the_trees_are_those_that_nccls_source_draws_for_14_and_12_nodes():
    first = parents_of("node_tree", np.arange(14)[None])[0, 0]
    assert first.tolist() == [ROOT, 2, 4, 2, 8, 6, 4, 6, 0, 10, 12, 10, 8, 12]
    mirror = parents_of("node_tree", np.arange(12)[None])[1, 0]
    assert mirror.tolist() == [1, 3, 1, 11, 5, 7, 5, 3, 9, 7, 9, ROOT]


def far_pairs(nodes, gpus_per_node):
    first, second, _ = map(np.concatenate, zip(*(node.pairs() for node in nodes), strict=True))
    is_far = first // gpus_per_node != second // gpus_per_node
    return first[is_far], second[is_far]


def test_rings_use_every_nic_of_unequal_nodes():
    rings = nodes_of(reduce("1GB", algorithm="ring", ranks="0-13"), fabric={"gpus_per_node": 8})
    senders, receivers = far_pairs(rings, 8)
    assert {*senders, *receivers} == set(range(14))
    assert set(Counter(senders.tolist()).values()) == {4}


def test_pxn_keeps_an_all_to_all_on_its_rails():
    op, fabric = (
        {"op": "all_to_all", "size": "1MB"},
        {"kind": "rail", "gpus_per_node": 4, "radix": 8},
    )
    spines = [{"kind": "blackhole", "target": "p0-t1-*", "at": "1us"}]
    settings = {"gpus": 16, "fabric": fabric, "faults": spines}
    assert nccl(op, **settings).packets["lost"] == 0
    assert nccl(op, workload={"pxn": False, "timeout": "1ms"}, **settings).packets["lost"] > 0


def test_a_wide_all_to_all_goes_in_waves():
    """At 100 Gb/s a GPU has 4 channels for sends, and 8 peers on each."""
    settings = {"gpus": 66, "fabric": {"planes": 1, "link_latency": "100us", "gpus_per_t0": 66}}
    result = nccl({"op": "all_to_all", "size": "660B"}, payload=True, **settings)
    assert result.end_ps == pytest.approx((3 * 2 + 1) * 204 * US, rel=0.05)


@pytest.mark.parametrize(
    ("gpus", "size", "choice"),
    [
        (8, "4KiB", ("ring", "ll")),
        (8, "1GiB", ("nvls", "simple")),
        (1024, "4KiB", ("node_tree", "ll")),
        (1024, "16MiB", ("node_tree", "ll128")),
        (16, "1GiB", ("nvls_tree", "simple")),
        (64, "16GiB", ("ring", "simple")),
    ],
)
def test_the_tuner_goes_from_latency_to_bandwidth(gpus, size, choice):
    node = nodes_of(reduce(size), gpus=gpus, fabric={"system": "hgx-h100"})[0]
    assert (node.algorithm, node.channels.protocol) == choice


@pytest.mark.parametrize(("algorithm", "bus_gb_per_s"), [("ring", 370), ("nvls", 480)])
def test_an_h100_node_reaches_its_published_rates(algorithm, bus_gb_per_s):
    op = reduce("8GB", algorithm=algorithm)
    took_ps = nccl(op, gpus=8, fabric={"system": "hgx-h100"}).end_ps
    assert 14 / 8 * 8e12 / took_ps == pytest.approx(bus_gb_per_s, rel=0.01)


def test_the_launch_delays_every_collective():
    times = [
        nccl(reduce("1kB"), reduce("1kB"), gpus=4, workload={"launch_time": launch}).end_ps
        for launch in ("0s", "1ms")
    ]
    assert times[1] - times[0] == pytest.approx(2 * MS, rel=0.01)


@pytest.mark.parametrize("gpus", [4, 16])
@pytest.mark.parametrize(
    "op",
    [
        *(reduce(z, algorithm=a) for a in ("ring", "tree", "nvls") for z in ("64kB", "32MB")),
        {"op": "all_gather", "size": "32MB"},
        {"op": "all_to_all", "size": "8MB"},
    ],
    ids=str,
)
def test_the_bare_flow_model_and_the_estimate_follow_the_packets(op, gpus):
    settings = {"gpus": gpus, "fabric": {"gpus_per_node": 4, "planes": 2}, "library": "nccl"}
    setting = scenario(op, **settings)
    took_ps = simulate(setting).end_ps
    assert flow(op, **settings).end_ps == pytest.approx(took_ps, rel=0.2)
    assert estimate(setting).step_s * 1e12 == pytest.approx(took_ps, rel=0.25)


@pytest.mark.parametrize(
    "op", [reduce("4MB", algorithm="tree"), {"op": "all_to_all", "size": "1MB"}]
)
def test_both_engines_put_a_qp_with_one_path_on_the_same_links(op):
    fabric = {"gpus_per_node": 2, "planes": 1, "gpus_per_t0": 2, "t1_per_plane": 24}
    transport = {"kind": "roce", "ib_timeout": 3, "adaptive_retransmission": False}
    verdicts = {"packet": [], "hybrid": []}
    for fidelity, found in verdicts.items():
        for t1 in range(0, 24, 3):
            faults = [{"kind": "blackhole", "target": f"p0-t0-0/p0-t1-{t1}", "at": "1us"}]
            settings = {"fabric": fabric, "transport": transport, "faults": faults}
            found.append(nccl(op, gpus=4, fidelity=fidelity, **settings).outcome.qp_failures > 0)
    assert verdicts["hybrid"] == verdicts["packet"]
    assert set(verdicts["packet"]) == {False, True}
