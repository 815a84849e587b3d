"""The programs of training jobs, against closed forms and against the packet engine."""

import json
from collections import defaultdict
from graphlib import TopologicalSorter
from itertools import product

import numpy as np
import pytest

import twin
from tests.scenario.examples import scenario, written
from tests.scenario.test_models import SMALL
from twin.engine.estimate import estimate
from twin.engine.plan import program_of
from workloads import Collective, Compute, Moe
from workloads.training.presets import MODELS
from workloads.training.rank_order import stage_grids


def job(model, gpus, parallel, fabric=None, **keys):
    fabric = {"gpus": gpus, "gpus_per_node": min(gpus, 8)} | (fabric or {})
    return scenario(fabric=fabric, workload={"model": model, "parallel": parallel} | keys)


def nodes_of(program, stage, kind):
    nodes = (program.nodes[place] for place in program.roles[stage].nodes)
    return [node for node in nodes if isinstance(node, kind)]


@pytest.mark.parametrize(
    ("model", "parallel", "keys"),
    [
        ("llama3-8b", {"tp": 2, "cp": 2, "pp": 4}, {}),
        ("llama3-8b", {"pp": 2, "vp": 3}, {}),
        ("mixtral-8x7b", {"tp": 2, "pp": 4, "ep": 4, "vp": 2}, {}),
        ("deepseek-v3", {"pp": 4, "ep": 16}, {}),
        ("llama3-8b", {"tp": 2, "pp": 8}, {"schedule": "dualpipe", "global_batch": 64}),
        ("mixtral-8x7b", {"pp": 4, "ep": 4}, {"schedule": "dualpipev", "global_batch": 128}),
        ("llama3-8b", {"pp": 2, "vp": 2}, {"data_parallel": "fsdp", "shard_group": 8}),
    ],
)
def test_roles_have_just_their_nodes_and_cannot_deadlock(model, parallel, keys):
    program = program_of(job(model, 64, parallel, placement="random", **keys))
    assert sorted(np.concatenate([role.members for role in program.roles])) == list(range(64))
    order = TopologicalSorter()
    for role in program.roles:
        touching = [np.isin(role.members, node.ranks()) for node in program.nodes]
        assert sorted(role.nodes) == [place for place, each in enumerate(touching) if each.all()]
        assert all(each.all() or not each.any() for each in touching)
        for task, (place, after) in enumerate(zip(role.nodes, role.after, strict=True)):
            assert all(earlier < task for earlier in after)
            order.add(place, *(role.nodes[earlier] for earlier in after))
    order.prepare()


@pytest.mark.parametrize(("microbatches", "vp"), [(1, 1), (3, 1), (16, 1), (8, 2), (16, 4)])
def test_the_pipelines_bubble(tmp_path, microbatches, vp):
    config = SMALL | {"num_hidden_layers": 16, "vocab_size": 1}
    pipeline = job(
        written(tmp_path, json.dumps(config), "config.json"),
        4,
        {"pp": 4, "vp": vp},
        global_batch=microbatches,
        forward_time="1s",
        jitter=0,
    )
    assert estimate(pipeline).step_s == pytest.approx(3 * (microbatches + 3 / vp), rel=1e-3)


def test_compute_follows_from_flops_and_efficiency():
    keys = {"sequence": 64, "efficiency": 0.5, "micro_batch": 4096, "optimizer_time": 0}
    alone = job("llama3-8b", 1, {}, global_batch=4096, **keys)
    weights = MODELS["llama3-8b"].parameters - 128_256 * 4096  # The embedding is only looked up.
    assert estimate(alone).step_s == pytest.approx(6 * weights * 2**18 / (0.5 * 989e12), rel=0.005)


@pytest.mark.parametrize("all_reduce", ["ring", "hierarchical"])
@pytest.mark.parametrize("data_parallel", ["plain", "sharded"])
def test_a_node_sends_each_gradient_twice_however_they_are_reduced(data_parallel, all_reduce):
    keys = {"data_parallel": data_parallel, "all_reduce": all_reduce, "library": "ideal"}
    sent_bytes = 0
    for ring in nodes_of(program_of(job("llama3-8b", 32, {}, **keys)), 0, Collective):
        first, second, _ = ring.pairs()
        hop_bytes = ring.phases * ring.size_bytes * (1 - 1 / ring.groups.size)
        sent_bytes += hop_bytes * np.count_nonzero((first < 8) & (second >= 8))
    model_bytes = 2 * MODELS["llama3-8b"].parameters
    nodes_or_gpus = 4 if all_reduce == "hierarchical" else 32
    assert sent_bytes == pytest.approx(2 * model_bytes * (1 - 1 / nodes_or_gpus))


def test_buckets_hide_behind_the_last_backward_pass():
    def exposed_s(**bucket):
        keys = {"forward_time": "1s", "global_batch": 2, "jitter": 0, "data_parallel": "plain"}
        return estimate(job("llama3-8b", 2, {}, library="ideal", **keys, **bucket)).step_s - 3

    assert exposed_s(bucket="20GB") == pytest.approx(2 * 8.03e9 / 450e9, rel=0.01)
    assert exposed_s() == pytest.approx(exposed_s(bucket="20GB") / 8, rel=0.01)


def groups_by_counting(order, sizes, axes):
    """Counts ranks through the order one by one, and joins those that differ only in `axes`."""
    groups = defaultdict(set)
    for rank, place in enumerate(product(*(range(sizes[axis]) for axis in reversed(order)))):
        others = (n for axis, n in zip(reversed(order), place, strict=True) if axis not in axes)
        groups[tuple(others)].add(rank)
    return set(map(frozenset, groups.values()))


@pytest.mark.parametrize(
    ("order", "dense", "expert"),
    [
        (None, "tp cp dp pp", "tp ep edp pp"),  # Megatron's two generators of ranks
        ("cp-ep-dp-tp-pp", "cp dp tp pp", "ep edp tp pp"),
        ("tp-cp-ep-pp-dp", "tp cp ep pp rest", "tp cp ep pp rest"),
    ],
)
def test_groups_follow_the_order(order, dense, expert):
    sizes = {"tp": 2, "cp": 2, "pp": 2, "dp": 8, "ep": 4}
    training = job("mixtral-8x7b", 64, sizes | {"order": order}).workload.job()
    sizes |= {"edp": 4, "rest": 2}
    stages = stage_grids(training, np.arange(64))
    for layer, names, along, axes in (
        (0, dense, (3,), {"tp"}),
        (0, dense, (2,), {"cp"}),
        (0, dense, (0, 1, 2), {"cp", "dp", "ep", "rest"}),
        (1, expert, (1,), {"ep"}),
        (1, expert, (0, 2), {"edp", "cp", "rest"}),
    ):
        grids = [np.moveaxis(stage[layer], along, range(len(along))) for stage in stages]
        rows = (grid.reshape(np.prod(grid.shape[: len(along)]), -1).T for grid in grids)
        found = {frozenset(row.tolist()) for some in rows for row in some}
        assert found == groups_by_counting(names.split(), sizes, axes)


def test_an_order_alone_keeps_the_usual_sizes_and_must_place_each():
    usual, other = (job("llama3-70b", 256, each) for each in (None, {"order": "tp-pp-dp"}))
    assert usual.workload.parallel.sizes == other.workload.parallel.sizes
    assert program_of(other).roles[1].members[0] == 8
    for order, message in (("tp-dp", "a place for pp"), ("tp-tp", "once"), (3, "not an order")):
        with pytest.raises(twin.ScenarioError, match=message):
            job("llama3-70b", 256, {"order": order})


def test_deepseeks_layout():
    program = program_of(
        job("deepseek-v3", 2048, {"pp": 16, "ep": 64}, global_batch=256, overlap=0)
    )
    dispatches = [node for node in nodes_of(program, 1, Moe) if node.name == "moe_dispatch"]
    between, inside = dispatches[:2]
    assert between.groups.members[:8].tolist() == list(range(128, 192, 8))
    assert inside.groups.members[:8].tolist() == list(range(128, 136))
    assert 7 < inside.copies / (4 * 4096) < 8  # Some GPUs have two of a token's experts.
    assert 3 < between.copies / (4 * 4096) < 4
    # Two microbatches and two hops, each with the same loads going forward and back.
    assert (len(dispatches), len({node.layer for node in dispatches})) == (8, 4)
    # Three of the first stage's four layers are dense.
    assert nodes_of(program, 0, Moe)[1].copies == pytest.approx(inside.copies / 4, abs=1)
    reductions = [n for n in nodes_of(program, 1, Collective) if n.name == "reduce_scatter"]
    experts_bytes = sum(node.size_bytes for node in reductions if node.groups.size == 2)
    assert experts_bytes == 4 * (256 // 64) * 3 * 7168 * 2048 * 2
    assert {role.cohort for role in program.roles} == {64}


def test_llamas_layout_shares_its_objects():
    program = program_of(job("llama3-405b", 1024, {"tp": 8, "pp": 16}))
    assert program.roles[1].members[:9].tolist() == list(range(64, 73))
    assert len({id(node.members) for node in nodes_of(program, 1, Compute)}) == 1
    assert len({node.groups for node in nodes_of(program, 1, Collective)}) == 2


def test_a_packet_run_takes_the_step_time_and_repeats_from_its_folder(tmp_path):
    config = SMALL | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
    training = job(
        written(tmp_path, json.dumps(config), "config.json"),
        16,
        {"tp": 2, "pp": 2, "ep": 2},
        fabric={"gpus_per_node": 2},
        global_batch=16,
        sequence=256,
        step_time="5ms",
        steps=2,
    )
    result = twin.run(training, out=tmp_path / "run", local=True)
    assert result.summary["steps"]["mean_s"] == pytest.approx(5e-3, rel=0.02)
    again = twin.run(twin.load(tmp_path / "run"), local=True)
    assert again.summary["digest"] == result.summary["digest"]
