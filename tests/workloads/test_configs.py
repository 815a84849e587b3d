"""Configs of every kind of decoder, against the weights that transformers 5.27 builds for them."""

import json

import pytest

from tests.scenario.examples import refusal, scenario
from twin.engine.plan import program_of
from twin.scenario import load, save
from workloads.training.hugging_face import read_config

SMALL = {
    "num_hidden_layers": 4,
    "hidden_size": 256,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "intermediate_size": 512,
    "vocab_size": 1000,
    "tie_word_embeddings": False,
}
MOE = {"num_experts_per_tok": 2, "moe_intermediate_size": 96}
LATENT = {
    "kv_lora_rank": 64,
    "q_lora_rank": 96,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 32,
    "v_head_dim": 32,
    "num_key_value_heads": 8,
}
ROUTED = MOE | {"n_routed_experts": 8, "n_shared_experts": 1, "n_group": 1, "topk_group": 1}
INDEXER = {"index_topk": 64, "index_n_heads": 4, "index_head_dim": 32}
CASES = {
    "phi3": {},
    "starcoder2": {"hidden_act": "gelu_pytorch_tanh"},
    "gemma2": {"hidden_activation": "gelu_pytorch_tanh"},
    "qwen2_moe": MOE
    | {"num_experts": 8, "shared_expert_intermediate_size": 200, "mlp_only_layers": [1]},
    "deepseek_v32": LATENT | ROUTED | INDEXER | {"first_k_dense_replace": 1},
    "deepseek_v4": ROUTED
    | INDEXER
    | {
        "num_key_value_heads": 1,
        "head_dim": 64,
        "q_lora_rank": 96,
        "o_lora_rank": 64,
        "o_groups": 2,
        "sliding_window": 16,
        "compress_ratios": [0, 4, 128, 4],
        "intermediate_size": 96,
        "hc_mult": 1,
        "num_hash_layers": 0,
    },
    "qwen3_next": MOE
    | {
        "num_experts": 8,
        "shared_expert_intermediate_size": 96,
        "head_dim": 64,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 64,
    },
    "nemotron_h": ROUTED
    | {
        "hybrid_override_pattern": "M*E-",
        "mlp_hidden_act": "relu2",
        "head_dim": 32,
        "mamba_num_heads": 8,
        "mamba_head_dim": 64,
        "ssm_state_size": 16,
        "n_groups": 2,
        "moe_latent_size": 64,
        "moe_shared_expert_intermediate_size": 192,
    },
    "jamba": {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "attn_layer_period": 4,
        "attn_layer_offset": 2,
        "expert_layer_period": 2,
        "expert_layer_offset": 1,
        "mamba_d_state": 16,
        "mamba_dt_rank": 16,
    },
    "gemma4_text": {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 16,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 32,
        "vocab_size_per_layer_input": 1000,
    },
}
OLD = {
    "gpt2": {"n_layer": 12, "n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50257},
    "falcon": {
        "num_hidden_layers": 32,
        "hidden_size": 4544,
        "num_attention_heads": 71,
        "vocab_size": 65024,
    },
    "bloom": {"n_layer": 70, "n_embed": 14336, "n_head": 112, "vocab_size": 250880},
}
BUILT = {
    "phi3": 2_742_528,
    "starcoder2": 2_226_176,
    "gemma2": 7_332_096,
    "qwen2_moe": 3_801_600,
    "deepseek_v32": 3_712_128,
    "deepseek_v4": 4_072_402,
    "qwen3_next": 4_335_704,
    "nemotron_h": 1_585_752,
    "jamba": 5_925_776,
    "gemma4_text": 10_183_200,
    "gpt2": 124_439_808,
    "falcon": 6_921_720_704,
    "bloom": 176_247_271_424,
}


def shape(kind="unheard_of", **fields):
    return read_config(json.dumps(SMALL | {"model_type": kind} | CASES.get(kind, {}) | fields))


@pytest.mark.parametrize("kind", CASES)
def test_a_small_model_has_the_weights_of_its_class(kind):
    assert shape(kind).parameters == pytest.approx(BUILT[kind], rel=0.005)


@pytest.mark.parametrize("kind", OLD)
def test_older_spellings(kind):
    model = read_config(json.dumps(OLD[kind] | {"model_type": kind}))
    assert model.parameters == pytest.approx(BUILT[kind], rel=0.001)


def test_an_unknown_class_is_read_by_its_fields_also_when_nested():
    text = SMALL | CASES["deepseek_v32"]
    config = {
        "architectures": ["Novel"],
        "vision_config": SMALL,
        "hidden_size": 8,
        "text_config": text,
    }
    assert read_config(json.dumps(config)) == shape("deepseek_v32")


def test_olmos_own_spellings_give_the_shape_of_its_port_to_transformers():
    own = {"model_type": "hf_olmo", "activation_type": "swiglu", "weight_tying": False}
    own |= {"d_model": 256, "n_layers": 4, "n_heads": 8, "n_kv_heads": 2, "vocab_size": 1000}
    for width in ({"mlp_hidden_size": 1024, "mlp_ratio": 8}, {"mlp_ratio": 4}):
        assert read_config(json.dumps(own | width | {"embedding_size": 1024})) == shape("olmo")


def test_llama_has_a_gate_whatever_its_activation():
    assert shape("llama", hidden_act="relu") == shape("llama", hidden_act="silu")
    assert not shape(hidden_act="relu").is_gated


def test_only_full_attention_costs_more_in_a_longer_sequence():
    def growth(model):
        return model.flops(range(4), 8192).other - model.flops(range(4), 4096).other

    for_each_key = 2 * 8 * (32 + 32)
    assert growth(shape()) == 4 * 2048 * for_each_key
    assert growth(shape(sliding_window=128, sliding_window_pattern=2)) == 2 * 2048 * for_each_key
    assert growth(shape("nemotron_h")) == 2048 * for_each_key
    assert growth(shape("deepseek_v32")) == 4 * 2048 * 2 * 4 * 32


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"intermediate_size": None}, "lacks intermediate_size"),
        ({"num_experts": 8}, "lacks num_experts_per_tok"),
        ({"num_experts_per_tok": 2}, "lacks num_experts"),
        ({"kv_lora_rank": 64}, "lacks qk_rope_head_dim"),
        ({"engram_table_size": 10**6}, "has engram_table_size, which sizes a part"),
        ({"layer_types": ["full_attention"]}, "layer_types has 1 entries for 4 layers"),
        ({"layer_types": ["hyena"] * 4}, "layer_types has a layer of the unknown kind 'hyena'"),
        ({"layer_types": ["linear_attention"] * 4}, "lacks linear_num_value_heads"),
        ({"hidden_act": "tanh"}, "needs gated_mlp"),
        ({"tie_word_embeddings": "yes"}, "tie_word_embeddings must be true or false"),
        ({"tie_word_embeddings": None, "transformers_version": "4.1"}, "lacks tie_word_embeddings"),
        ({"is_encoder_decoder": True}, "not a decoder-only model"),
    ],
)
def test_a_shape_that_cannot_be_derived_is_refused_by_its_field(fields, message):
    with pytest.raises(ValueError, match=message):
        shape(**fields)


def test_no_value_in_any_field_gives_more_than_a_refusal():
    for kind, own in CASES.items():
        for name in (*SMALL, *own):
            for value in (0, -1, 1.5, "x", [], [None], [[1]] * 4, {}, True):
                try:
                    model = shape(kind, **{name: value})
                except ValueError:
                    continue
                assert model.parameters > 0 < sum(model.flops(range(model.layers), 64))


def test_a_shape_by_hand_is_kept_in_the_run_folder(tmp_path):
    written = scenario(workload={"model": SMALL})
    assert written.workload.model.architecture == shape()
    assert load(save(written, tmp_path)) == written
    assert "kv_heads is unknown" in refusal(workload={"model": SMALL | {"kv_heads": 2}})


def test_a_layer_of_one_block_is_reduced_once():
    def reduced_bytes(model):
        job = {"model": model, "parallel": {"tp": 8}, "library": "ideal", "sequence": 64}
        nodes = program_of(scenario(fabric={"gpus": 8}, workload=job | {"global_batch": 1})).nodes
        return sum(node.size_bytes for node in nodes if node.name == "all_reduce")

    once = 64 * 256 * 2
    assert reduced_bytes(SMALL) == 2 * (8 + 1) * once
    assert reduced_bytes(SMALL | {"hybrid_override_pattern": "*-*-"}) == 2 * (4 + 1) * once
