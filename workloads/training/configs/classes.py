"""What some model classes fix in their code, or default to, so that their configs leave it out.

A class that is not here is read by its fields alone.
"""

import re
from collections.abc import Iterable
from typing import Any

_TIED = {"tie_word_embeddings": True}
_UNTIED = {"tie_word_embeddings": False}
_PLAIN = {"gated_mlp": False}
_POSITIONS = {"learned_positions": True}
_GATE = {"attn_output_gate": True}
_EXPERTS = {"has_experts": True}
_GEMMA = _TIED | {"gated_mlp": True, "head_dim": 256}
_LLAMA = _UNTIED | {"gated_mlp": True}
_QWEN_HYBRID = _UNTIED | _GATE | {"full_attention_interval": 4}
_FALCON = _TIED | _PLAIN

_IMPLIED: dict[str, dict[str, Any]] = {
    "afmoe": _UNTIED | _GATE,
    "biogpt": _TIED | _POSITIONS,
    "bitnet": {"gated_mlp": True},
    "bloom": _TIED | _PLAIN,
    "codegen": _UNTIED,
    "cohere": _TIED,
    "cohere2": _TIED | {"sliding_window_pattern": 4},
    "deepseekv3": _LLAMA | _EXPERTS,
    "ernie45": _TIED,
    "ernie45moe": _TIED,
    "falcon": _FALCON | {"multi_query": True},
    "falconmamba": _TIED,
    "gemma": _GEMMA,
    "gemma2": _GEMMA | {"sliding_window_pattern": 2},
    "gemma3": _GEMMA | {"sliding_window_pattern": 6, "num_key_value_heads": 4},
    "gemma4": _GEMMA | {"global_head_dim": 512},
    "gpt2": _TIED | _PLAIN | _POSITIONS,
    "gptbigcode": _TIED | _POSITIONS | {"multi_query": True},
    "gptj": _UNTIED,
    "gptneo": _TIED | _POSITIONS,
    "gptoss": _LLAMA | _EXPERTS | {"sliding_window_pattern": 2},
    "hfolmo": _TIED,
    "jetmoe": {"has_attention_experts": True},
    "kimik2": _LLAMA | _EXPERTS,
    "lfm2": _TIED,
    "lfm2moe": _TIED,
    "llama": _LLAMA,
    "llama4": _LLAMA | _EXPERTS | {"n_shared_experts": 1},
    "longcatflash": {"shortcut_moe": True},
    "mamba": _TIED,
    "minicpm": _TIED,
    "minicpm3": _TIED,
    "minicpm5moe": _GATE,
    "mistral": _LLAMA | {"num_key_value_heads": 8},
    "mixtral": _LLAMA | _EXPERTS,
    "modernbertdecoder": _TIED | {"gated_mlp": True},
    "moshi": {"halved_mlp": True},
    "mpt": _TIED | _PLAIN,
    "opt": _TIED | _POSITIONS,
    "phi3small": _TIED,
    "qwen": {"halved_mlp": True},
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
    "qwen35": _QWEN_HYBRID,
    "qwen35moe": _QWEN_HYBRID,
    "qwen3moe": _LLAMA,
    "qwen3next": _QWEN_HYBRID,
    "refinedweb": _FALCON,
    "refinedwebmodel": _FALCON,
    "smollm3": _TIED,
    "starcoder2": _TIED,
    "xglm": _TIED,
}
_7B = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "vocab_size": 32_000,
}
_NESTED = {
    "gemma3": {"num_attention_heads": 8, "vocab_size": 262_208},
    "llama": _7B | {"intermediate_size": 11_008},
    "mistral": _7B | {"intermediate_size": 14_336},
}
"""A nested config is saved without any field that has its class's default."""
_SUFFIX = re.compile("(forcausallm|forconditionalgeneration|lmheadmodel|text)$")


def implied_by(names: Iterable[object], is_nested: bool) -> dict[str, Any] | None:
    """The fields of the first of these classes or model types that is known."""
    keys = (_SUFFIX.sub("", re.sub("[^a-z0-9]", "", str(name).lower())) for name in names)
    key = next(filter(_IMPLIED.__contains__, keys), None)
    return None if key is None else _IMPLIED[key] | (_NESTED.get(key, {}) if is_nested else {})
