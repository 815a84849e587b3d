"""Overlap, sharding, recomputation, schedules, experts and stragglers, against closed forms."""

import json
import math
from collections import Counter

import numpy as np
import pytest

import twin
from benchmarks import deepep
from tests.scenario.examples import refusal, written
from tests.scenario.test_models import SMALL
from tests.scenario.test_training import job, nodes_of
from twin.engine.estimate import estimate
from twin.engine.plan import program_of
from twin.scenario import save
from twin.scenario.workload.gpu_memory import gpu_memory, memory_warnings
from twin.scenario.workload.gpu_peak import peak_warnings
from workloads import Collective, Compute, Moe
from workloads.training.gpus import GPUS
from workloads.training.presets import MODELS

LLAMA = MODELS["llama3-8b"].parameters
EXACT = {"jitter": 0, "library": "ideal"}
EXPERTS = {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}


@pytest.fixture
def small(tmp_path):
    return lambda **keys: written(tmp_path, json.dumps(SMALL | keys), "config.json")


def step_s(*arguments, **keys):
    return estimate(job(*arguments, **keys)).step_s


def compute_s(scenario):
    return sum(node.time_ps for node in nodes_of(program_of(scenario), 0, Compute)) / 1e12


def sent_bytes(scenario):
    """By op and size of group: the buffers of one GPU of the first stage."""
    sizes = Counter()
    for node in nodes_of(program_of(scenario), 0, Collective):
        sizes[node.name, node.groups.size] += node.size_bytes
    return dict(sizes)


@pytest.mark.parametrize("forward_s", [1, 1e-3])
@pytest.mark.parametrize("overlap", [0, 0.3, 1])
def test_overlap_hides_its_share_as_far_as_compute_lasts(overlap, forward_s):
    keys = {"global_batch": 1, "forward_time": f"{forward_s}s", "overlap": overlap}
    traffic_s = 65 * 4096 * 4096 * 2 / 450e9  # A ring of two sends each buffer once.
    expected_s = sum(
        max(each, overlap * traffic_s) + (1 - overlap) * traffic_s
        for each in (forward_s, 2 * forward_s)
    )
    assert step_s("llama3-8b", 2, {"tp": 2}, **keys, **EXACT) == pytest.approx(expected_s, abs=5e-5)


def test_overlap_hides_the_gather_of_parameters_under_the_first_pass():
    keys = {"global_batch": 2, "forward_time": "1s"} | EXACT
    bare_s, hidden_s = (step_s("llama3-8b", 2, {}, overlap=each, **keys) for each in (0, 1))
    assert bare_s - hidden_s == pytest.approx(LLAMA / 450e9, rel=0.01)


@pytest.mark.parametrize("overlap", [0.2, 0.75, 1])
def test_overlap_changes_no_bytes(overlap):
    def of(share):
        keys = {"overlap": share, "dispatch_precision": "fp8"}
        scenario = job("mixtral-8x7b", 8, {"tp": 2, "cp": 2, "ep": 2}, **keys)
        sizes = Counter(sent_bytes(scenario))
        for node in nodes_of(program_of(scenario), 0, Moe):
            sizes[node.name] += node.copies * node.token_bytes
        return dict(sizes)

    assert of(overlap) == pytest.approx(of(0), rel=1e-4)


def test_fsdp_gathers_twice_and_scatters_once_for_each_microbatch():
    keys = {"data_parallel": "fsdp", "global_batch": 24, "gradient_precision": "fp32"} | EXACT
    each = {("all_gather", 8): 3 * 2 * 2 * LLAMA, ("reduce_scatter", 8): 3 * 4 * LLAMA}
    assert sent_bytes(job("llama3-8b", 8, {}, **keys)) == pytest.approx(each)
    # Only one layer of each of the three is bare.
    bare_s = 3 * (2 + 2 + 4) * LLAMA / 32 * 7 / 8 / 450e9
    assert step_s("llama3-8b", 8, {}, forward_time="1s", **keys) - 9 == pytest.approx(bare_s, 0.05)


@pytest.mark.parametrize(("kind", "gathers", "scatters"), [("fsdp", 4, 2), ("sharded", 1, 1)])
def test_shard_groups_reduce_their_shards_among_them(kind, gathers, scatters):
    scenario = job("llama3-8b", 16, {}, data_parallel=kind, shard_group=8, global_batch=32, **EXACT)
    within = {("all_gather", 8): gathers * 2 * LLAMA, ("reduce_scatter", 8): scatters * 2 * LLAMA}
    assert sent_bytes(scenario) == pytest.approx(within | {("all_reduce", 2): 2 * LLAMA / 8})
    across = [n for n in nodes_of(program_of(scenario), 0, Collective) if n.name == "all_reduce"]
    assert across[0].groups.rows.tolist() == [[gpu, gpu + 8] for gpu in range(8)]


def test_full_recomputation_runs_the_layers_and_their_traffic_again(small):
    model = small(vocab_size=1, num_hidden_layers=4)
    none, some, full = (
        job(model, 2, {"tp": 2}, global_batch=1, forward_time="1s", recompute=each, **EXACT)
        for each in ("none", "selective", "full")
    )
    assert (compute_s(none), compute_s(full)) == pytest.approx((3, 4), rel=1e-3)
    assert 3.01 < compute_s(some) < 3.99
    assert sent_bytes(some) == sent_bytes(none)
    (before,), (after,) = sent_bytes(none).values(), sent_bytes(full).values()
    assert after / before == pytest.approx((3 * 8 + 2) / (2 * 8 + 2))


@pytest.mark.parametrize(("kind", "shards"), [("plain", 1), ("sharded", 8)])
def test_the_optimizer_moves_its_shard_through_memory(kind, shards):
    usual_s, none_s, given_s = (
        step_s("llama3-8b", 8, {}, data_parallel=kind, optimizer_time=each, **EXACT)
        for each in (None, 0, "1s")
    )
    assert usual_s - none_s == pytest.approx(34 * LLAMA / shards / 3350e9, rel=1e-3)
    assert given_s - none_s == pytest.approx(1)


@pytest.mark.parametrize(("parts", "microbatches"), [(4, 8), (8, 16), (8, 20), (16, 32)])
def test_dualpipes_bubble(small, parts, microbatches):
    """DualPipe's README: (PP / 2 - 1)(F&B + B - 3W), here with F = W = 1 s and B = 2 s."""
    model, bubble_s = small(num_hidden_layers=16, vocab_size=1), (parts / 2 - 1) * (3 + 2 - 3)
    keys = {"global_batch": microbatches, "jitter": 0}
    both_ends = step_s(model, parts, {"pp": parts}, schedule="dualpipe", forward_time="1s", **keys)
    assert both_ends == pytest.approx(3 * microbatches + bubble_s, rel=1e-3)
    half = parts // 2
    folded = step_s(model, half, {"pp": half}, schedule="dualpipev", forward_time="2s", **keys)
    assert folded == pytest.approx(6 * microbatches + bubble_s, rel=1e-3)


def test_dualpipes_pairs_hide_their_traffic(small):
    model = small(vocab_size=1, **EXPERTS)
    keys = {"schedule": "dualpipe", "overlap": 0, "forward_time": "10ms", "skew": 1} | EXACT
    layout = model, 4, {"pp": 2, "ep": 2}, {"gpus_per_node": 1}
    added_s = step_s(*layout, global_batch=24, **keys) - step_s(*layout, global_batch=16, **keys)
    keys["schedule"] = "1f1b"
    bare_s = step_s(*layout, global_batch=24, **keys) - step_s(*layout, global_batch=16, **keys)
    assert 0 < added_s - 4 * 0.03 < (bare_s - 4 * 0.03) / 2


def test_the_embedding_and_the_head_may_be_parts_of_their_own():
    training = job("llama3-405b", 128, {"tp": 8, "pp": 16, "vp": 8}).workload.job()
    assert list(map(len, training.parts)) == [0, *[1] * 126, 0]
    held = sum(sum(training.weights(part)) for part in range(128))
    assert 8 * held == MODELS["llama3-405b"].parameters


def test_the_busiest_experts_set_the_compute():
    even, some, more = (
        compute_s(job("mixtral-8x7b", 8, {"ep": 8}, skew=skew, optimizer_time=0, micro_batch=8))
        for skew in (1, 1.5, 2)
    )
    assert more - even == pytest.approx(2 * (some - even))
    # A skew of 2 adds all the experts' products once more, at a little under the dense speed.
    flops = 6 * 32 * 2 * 3 * 4096 * 14_336 * (4 * 8 * 4096)
    assert 1 < (more - even) / (flops / 989e12 / GPUS["h100"].product_share) < 1.25


@pytest.mark.parametrize(
    ("sizes", "groups", "replicas"),
    [
        ({"tp": 2, "ep": 8, "etp": 1}, [range(8), range(8, 16)], [0, 8]),
        ({"tp": 4, "ep": 8, "etp": 2}, [range(0, 16, 2), range(1, 16, 2)], None),
        ({"cp": 4, "ep": 8}, [range(8), range(8, 16)], [0, 8]),
    ],
)
def test_folded_experts_count_through_etp_and_ep(sizes, groups, replicas):
    scenario = job("mixtral-8x7b", 16, sizes, **EXACT)
    program, training = program_of(scenario), scenario.workload.job()
    assert nodes_of(program, 0, Moe)[0].groups.rows.tolist() == [*map(list, groups)]
    assert training.weights(0).routed == 32 * 3 * 4096 * 14_336 // training.etp
    scatters = [n.groups for n in nodes_of(program, 0, Collective) if n.name == "reduce_scatter"]
    pairs = [each.rows[0].tolist() for each in scatters if each.size == 2]
    assert next(iter(pairs), None) == replicas


def test_whole_experts_need_no_tensor_parallel_reduction():
    split, whole = (
        sent_bytes(job("mixtral-8x7b", 8, {"tp": 2, "ep": 4, "etp": etp}, **EXACT))["all_reduce", 2]
        for etp in (2, 1)
    )
    assert whole / split == pytest.approx((32 + 1) / (64 + 1))


def test_a_measured_time_beyond_the_peak_is_warned_of(tmp_path):
    def warnings(**keys):
        scenario = job("llama3-8b", 8, {}, gpu="h100", global_batch=8, **keys)
        assert twin.load(save(scenario, tmp_path)) == scenario
        return list(peak_warnings(scenario))

    # 4,096 tokens of 48 GFLOP take 200 ms at 989 TFLOP/s.
    assert "step_time is below the 200 ms" in warnings(step_time="190ms")[0]
    assert "forward_time is below" in warnings(forward_time="60ms")[0]
    assert not warnings(step_time="210ms") + warnings(step_time="190ms", precision="fp8")


def test_no_remedy_for_memory_is_one_that_the_job_has():
    keys = {"data_parallel": "fsdp", "shard_group": 8, "recompute": "full"}
    (warning,) = memory_warnings(job("llama3-70b", 64, {}, **keys))
    assert warning.endswith("try a larger shard_group, or more pp or tp")


@pytest.mark.parametrize("fidelity", ["packet", "hybrid"])
def test_the_same_straggler_holds_up_every_step(tmp_path, small, fidelity):
    keys = {"forward_time": "100ms", "global_batch": 8, "jitter": 0, "speed_spread": "10%"}
    scenario = job(small(), 8, {}, steps=4, **keys).model_copy(update={"fidelity": fidelity})
    stretches = 1 / program_of(scenario).speeds(8)
    steps = twin.run(scenario, out=tmp_path / "run", local=True).summary["steps"]
    assert stretches.max() > 1.05
    assert [steps["mean_s"], steps["max_s"]] == pytest.approx([0.3 * stretches.max()] * 2, rel=2e-3)
    assert estimate(scenario).step_s == pytest.approx(0.3 * stretches.max(), rel=2e-3)


def test_stragglers_are_half_normal_and_belong_to_their_gpus():
    spread = {"speed_spread": "4%", "global_batch": 4096}
    one, other = (job("llama3-8b", 4096, sizes, **spread) for sizes in ({}, {"tp": 8, "pp": 2}))
    speeds = program_of(one).speeds(4096)
    assert np.array_equal(speeds, program_of(other).speeds(4096))
    assert np.mean(1 / speeds - 1) == pytest.approx(0.04 * math.sqrt(2 / math.pi), rel=0.04)


@pytest.mark.parametrize(
    "keys",
    [
        {"data_parallel": "fsdp", "shard_group": 4, "recompute": "full"},
        {"schedule": "dualpipe", "dispatch": "deepep", "dispatch_precision": "fp8"},
        {"schedule": "dualpipev", "overlap": 1, "speed_spread": "5%"},
        {"parallel": {"pp": 2, "tp": 2, "cp": 2, "ep": 4, "etp": 1}, "global_batch": 8},
    ],
)
def test_both_fidelities_take_the_step_time(tmp_path, small, keys):
    model = small(num_hidden_layers=4, **EXPERTS)
    keys = {"global_batch": 32, "sequence": 128, "step_time": "8ms", "steps": 2} | keys
    parallel = keys.pop("parallel", {"pp": 2, "ep": 4})
    scenario = job(model, 16, parallel, {"gpus_per_node": 2}, **keys)
    for fidelity in ("packet", "hybrid"):
        own = scenario.model_copy(update={"fidelity": fidelity})
        summary = twin.run(own, out=tmp_path / fidelity, local=True).summary
        assert summary["steps"]["mean_s"] == pytest.approx(8e-3, rel=0.04)
        assert twin.load(tmp_path / fidelity).workload == own.workload


@pytest.mark.parametrize("run", [deepep.PUBLISHED[each] for each in (0, 1, 5)])
def test_deepeps_published_times(run):
    assert deepep.simulated_s(run, "packet") == pytest.approx(run.times_s(), rel=0.15)


@pytest.mark.parametrize(
    ("kind", "each_bytes"), [("plain", 16), ("sharded", 4 + 12 / 64), ("fsdp", 16 / 64 + 4 / 16)]
)
def test_memory_follows_zeros_formulas(kind, each_bytes):
    """Under FSDP, two of the 32 layers are gathered too."""
    scenario = job("llama3-8b", 64, {}, data_parallel=kind)
    needed = gpu_memory(scenario.workload, scenario.fabric).needed
    assert sum(needed) - needed.activations == pytest.approx(each_bytes * LLAMA)


def test_the_first_stage_keeps_the_activations_of_pp_microbatches():
    def kept_bytes(**keys):
        scenario = job("llama3-70b", 32, {"tp": 8, "pp": 4}, **keys)
        return gpu_memory(scenario.workload, scenario.fabric).needed.activations

    # It has 21 of the 80 layers, since the last stage has the head.
    layer_bytes = 2 * (6 * 8192 + 2 * 1024 + 3 * 28_672) * 4096 / 8
    assert kept_bytes() == 4 * 21 * layer_bytes
    assert kept_bytes(recompute="full") == 4 * 21 * 2 * 8192 * 4096 / 8 + layer_bytes


@pytest.mark.parametrize(
    ("parallel", "keys", "message"),
    [
        ({}, {"schedule": "dualpipe"}, "schedule: has no effect"),
        ({"pp": 3}, {"schedule": "dualpipe"}, "even numbers"),
        ({"pp": 2, "vp": 2}, {"schedule": "dualpipev"}, "no vp"),
        ({"pp": 4}, {"schedule": "dualpipe", "global_batch": 36}, "2 x pp microbatches"),
        ({"pp": 24}, {"schedule": "dualpipev"}, "48 parts"),
        ({}, {"shard_group": 5}, "must divide dp x cp, 24"),
        ({"ep": 4}, {"shard_group": 6}, "a multiple of ep"),
        ({}, {"shard_group": 8, "data_parallel": "plain"}, "shard_group: has no effect"),
        ({}, {"bucket": "1GB", "data_parallel": "fsdp"}, "bucket: has no effect"),
        ({}, {"overlap": 1, "data_parallel": "fsdp"}, "overlap: has no effect"),
        ({"tp": 2, "ep": 8}, {}, "must divide dp, 12; 8 does not; .* give etp: 1"),
        ({"tp": 4, "ep": 2, "etp": 1}, {}, "etp: must divide tp, 4, which must divide"),
        ({"tp": 2, "ep": 2, "etp": 1, "order": "ep-tp-dp"}, {}, "etp: needs the order"),
        ({}, {"step_time": "9s", "precision": "fp8"}, "unless `gpu` is given too"),
        ({}, {"dispatch": "deepep"}, "dispatch: has no effect"),
        ({"ep": 4}, {"dispatch": "deepep_low_latency", "library": "ideal"}, "needs `library: nccl"),
        ({}, {"compute": "flops", "forward_time": "1s"}, "compute: has no effect"),
        ({}, {"optimizer_time": "1s", "step_time": "9s"}, "cannot go with step_time"),
    ],
)
def test_bad_recipes(parallel, keys, message):
    with pytest.raises(twin.ScenarioError, match=message):
        job("mixtral-8x7b", 24, parallel, **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"groups_per_token": None}, "give both"),
        ({"dispatch": None}, "has no effect without"),
        ({"expert_groups": 3}, "must divide the 16 experts"),
        ({"groups_per_token": 1}, "must be from 2 to 4"),
    ],
)
def test_bad_groups_of_experts(keys, message):
    op = {"op": "moe", "tokens": 8, "hidden": 8, "experts": 16, "top_k": 6, "dispatch": "deepep"}
    op |= {"expert_groups": 4, "groups_per_token": 2}
    assert message in refusal(workload={"step": [op | keys]})
