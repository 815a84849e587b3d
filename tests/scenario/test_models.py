"""Model configs, the keys of a training job, and what is refused."""

import json
import random

import pytest

from tests.needs import sample
from tests.scenario.examples import refusal, scenario, written
from twin.scenario import load, save
from twin.scenario.workload.training_checks import default_efficiency
from workloads.training.gpus import GPUS
from workloads.training.hugging_face import read_config
from workloads.training.presets import MODELS

PUBLISHED = [
    ("llama3-8b", "meta-llama--Meta-Llama-3.1-8B", 8.03, 8.03),
    ("llama3-70b", "meta-llama--Meta-Llama-3.1-70B", 70.55, 70.55),
    ("llama3-405b", "meta-llama--Meta-Llama-3.1-405B", 405.85, 405.85),
    ("mixtral-8x7b", "mistralai--Mixtral-8x7B-v0.1", 46.70, 12.88),
    ("deepseek-v3", "deepseek-ai--DeepSeek-V3", 671.03, 37.55),
    ("qwen3-235b", "Qwen--Qwen3-235B-A22B", 235.09, 22.19),
    ("gpt-oss-120b", "openai--gpt-oss-120b", 116.83, 5.71),
    ("gpt-oss-20b", "openai--gpt-oss-20b", 20.91, 4.19),
]
SMALL = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 256,
    "num_attention_heads": 8,
    "intermediate_size": 512,
    "vocab_size": 1000,
}


@pytest.mark.parametrize(("preset", "file", "total", "active"), PUBLISHED)
def test_parameter_counts(preset, file, total, active):
    model = MODELS[preset]
    assert model.parameters == pytest.approx(total * 1e9, rel=0.002)
    assert model.active_parameters == pytest.approx(active * 1e9, rel=0.002)
    assert read_config(sample(f"models/{file}_config.json").read_text()) == model


def test_llama_7b_has_its_published_parameters():
    assert MODELS["llama-7b"].parameters == pytest.approx(6.738e9, rel=0.001)


def test_kimi_is_known_by_its_architectures():
    config = json.loads(sample("models/deepseek-ai--DeepSeek-V3_config.json").read_text()) | {
        "model_type": "kimi_k2",
        "num_attention_heads": 64,
        "num_key_value_heads": 64,
        "n_routed_experts": 384,
        "first_k_dense_replace": 1,
        "n_group": 1,
        "topk_group": 1,
        "vocab_size": 163840,
    }
    assert read_config(json.dumps(config)) == MODELS["kimi-k2"]


def test_llama_4_maverick_has_400b_parameters_of_which_17b_are_active():
    text = {
        "num_hidden_layers": 48,
        "hidden_size": 5120,
        "num_attention_heads": 40,
        "num_key_value_heads": 8,
        "intermediate_size": 8192,
        "intermediate_size_mlp": 16384,
        "num_local_experts": 128,
        "num_experts_per_tok": 1,
        "interleave_moe_layer_step": 2,
        "vocab_size": 202048,
    }
    config = {"architectures": ["Llama4ForConditionalGeneration"], "text_config": text}
    model = read_config(json.dumps(config))
    assert model.parameters == pytest.approx(400e9, rel=0.005)
    assert round(model.active_parameters / 1e9) == 17


def test_tied_embeddings_count_once():
    tied, untied = (
        read_config(json.dumps(SMALL | {"tie_word_embeddings": t})) for t in (True, False)
    )
    assert untied.parameters - tied.parameters == 1000 * 256


@pytest.mark.parametrize(
    ("preset", "sequence", "tflops", "tokens_per_s"),
    [
        ("llama3-405b", 8192, 822, 326),
        ("qwen3-235b", 4096, 1306, 8816),
        ("kimi-k2", 4096, 1099, 5372),
    ],
)
def test_flops_agree_with_nvidias_count(preset, sequence, tflops, tokens_per_s):
    model = MODELS[preset]
    per_token = 3 * sum(model.flops(range(model.layers), sequence))
    assert per_token == pytest.approx(tflops * 1e12 / tokens_per_s, rel=0.02)


@pytest.mark.parametrize("nodes", [2, 8, 32])
def test_the_nodes_that_a_token_reaches_against_drawing_tokens(nodes):
    generator, reached = random.Random(1), 0
    for _ in range(2000):
        offered = [32 * group + n for group in generator.sample(range(8), 4) for n in range(32)]
        reached += len({expert * nodes // 256 for expert in generator.sample(offered, 8)})
    expected = MODELS["deepseek-v3"].experts.nodes_per_token(nodes)
    assert expected == pytest.approx(reached / 2000, rel=0.015)


def test_every_gpu_has_an_efficiency_for_every_model():
    models = MODELS.values()
    assert all(0.1 < default_efficiency(gpu, each, 4096) < 1 for gpu in GPUS for each in models)


def test_a_model_alone_gets_its_usual_layout_and_its_gpus_nvlink():
    fabric = {"gpus": 16384, "gpus_per_node": 8}
    job = scenario(fabric=fabric, workload={"model": "llama3-405b", "gpu": "h800"})
    assert job.workload.parallel.sizes == {"tp": 8, "cp": 1, "pp": 16, "dp": 128, "ep": 1, "vp": 1}
    assert job.fabric.nvlink_rate_bps == 200 * 8 * 10**9


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"parallel": {"tp": 8, "pp": 2, "dp": 8}}, "is 128 GPUs, but the job has 64; make dp 4"),
        ({"parallel": {"pp": 3}}, "does not divide the job's 64 GPUs"),
        ({"parallel": {"tp": 8, "dp": 8}, "nodes": "0-3"}, "the job has 32"),
        ({"parallel": {"pp": 16, "ep": 8}}, "ep: must divide dp, 4"),
        ({"parallel": {"ep": 16}}, "must divide the model's 8 experts"),
        ({"parallel": {"ep": 2}, "model": "llama3-8b"}, "has no experts"),
        ({"parallel": {"tp": 64}}, "32 attention heads"),
        ({"parallel": {"pp": 64}}, "64 stages are more than the model's 32 layers"),
        ({"parallel": {"vp": 2}}, "needs a pipeline"),
        ({"parallel": {"pt": 2}}, "parallel.pt: unknown key"),
        ({"parallel": 8}, "must be a mapping"),
        ({"parallel": {"pp": 2}, "global_batch": 48}, "dp 32 x micro_batch 1, as 64 is"),
        ({"parallel": {"pp": 2, "vp": 2}, "global_batch": 96}, "x pp 2, as 128 is"),
        ({"global_batch": 2**24}, "counts sequences, not tokens"),
        ({"parallel": {"cp": 2}, "sequence": 101}, "multiple of cp"),
        ({"bucket": "1kB"}, "make it at least"),
        ({"steps": 10**8}, "beyond 26 days"),
        ({"skew": 5}, "must be at most 4"),
        ({"parallel": {"pp": 2}, "skew": 1.2}, "unless parallel.ep is above 1"),
        ({"step_time": "1ms"}, "which communication alone takes"),
        ({"step_time": "9s", "precision": "fp8"}, "precision: cannot go with step_time"),
        ({"backward_time": "1s"}, "needs forward_time"),
        ({"gpu": "a100", "precision": "fp8"}, "the a100 has only bf16"),
        ({"model": "llama3-406b"}, "did you mean llama3-405b?"),
        ({"model": "absent.json"}, "absent.json: cannot be read"),
        ({"model": ["llama3-8b"]}, "must name a preset or a config.json"),
        ({"trace": "x"}, "cannot go with model"),
        ({"model": None, "sequence": 8}, "sequence: needs `model`"),
        (
            {"model": None, "step": [{"op": "compute", "time": "1s"}], "gpu": "h100"},
            "needs `model`",
        ),
    ],
)
def test_bad_jobs(keys, expected):
    assert expected in refusal(workload={"model": "mixtral-8x7b"} | keys)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (json.dumps(SMALL)[:40], "is not valid JSON"),
        ("[]", "one JSON object"),
        ("{}", "lacks num_hidden_layers"),
        (json.dumps(SMALL | {"architectures": ["T5Model"]}), "architecture T5Model"),
        (json.dumps(SMALL | {"hidden_size": None}), "lacks hidden_size"),
        (json.dumps(SMALL | {"vocab_size": "many"}), "vocab_size must be a whole number"),
        (json.dumps(SMALL | {"model_type": "mixtral"}), "lacks num_local_experts"),
    ],
)
def test_bad_configs(tmp_path, text, expected):
    message = refusal(workload={"model": written(tmp_path, text, "config.json")})
    assert expected in message
    assert "config.json: " in message


@pytest.mark.parametrize(
    "compute", [{"gpu": "b200", "precision": "fp4"}, {"step_time": "1s"}, {"forward_time": "1ms"}]
)
def test_a_saved_job_needs_none_of_its_files(tmp_path, compute):
    config = written(tmp_path, json.dumps(SMALL).encode("utf-16"), "config.json")
    ranks = written(tmp_path, "7\n5\n3\n1\n", "ranks.txt")
    original = scenario(
        fabric={"gpus": 16, "gpus_per_node": 4},
        workload={"model": tmp_path, "parallel": {"pp": 2}, "rank_map": ranks} | compute,
        other_jobs={"b": {"model": "gpt-oss-20b", "nodes": "2-3", "placement": "random"}},
    )
    path = save(original, tmp_path / "run")
    config.unlink()
    ranks.unlink()
    assert load(path) == original
    assert save(load(path), tmp_path / "again").read_text() == path.read_text()
