"""The shapes of published models."""

from dataclasses import replace

from workloads.training.architecture import Architecture, Experts, Latent


def _llama3(layers: int, hidden: int, width: int) -> Architecture:
    return Architecture(layers, hidden, hidden // 128, 8, 128, width, 128_256)


def _qwen3(layers: int, hidden: int, heads: int, width: int) -> Architecture:
    experts = Experts(128, 8, width, tuple(range(layers)))
    return Architecture(layers, hidden, heads, 4, 128, 0, 151_936, experts=experts)


def _gpt_oss(layers: int, experts: int) -> Architecture:
    return replace(
        Architecture(layers, 2880, 64, 8, 64, 0, 201_088),
        experts=Experts(experts, 4, 2880, tuple(range(layers))),
        window=128,
        windowed_layers=tuple(range(0, layers, 2)),
    )


def _deepseek(heads: int, vocabulary: int, experts: Experts) -> Architecture:
    return replace(
        Architecture(61, 7168, heads, heads, 192, 18_432, vocabulary),
        experts=experts,
        latent=Latent(query_rank=1536, kv_rank=512, rotary_dim=64, value_dim=128),
    )


MODELS = {
    "llama-7b": Architecture(32, 4096, 32, 32, 128, 11_008, 32_000),
    "llama3-8b": _llama3(layers=32, hidden=4096, width=14_336),
    "llama3-70b": _llama3(layers=80, hidden=8192, width=28_672),
    "llama3-405b": _llama3(layers=126, hidden=16_384, width=53_248),
    "mixtral-8x7b": replace(
        Architecture(32, 4096, 32, 8, 128, 0, 32_000),
        experts=Experts(8, 2, 14_336, tuple(range(32))),
    ),
    "deepseek-v3": _deepseek(
        heads=128,
        vocabulary=129_280,
        experts=Experts(256, 8, 2048, tuple(range(3, 61)), shared=1, groups=8, groups_per_token=4),
    ),
    "kimi-k2": _deepseek(
        heads=64, vocabulary=163_840, experts=Experts(384, 8, 2048, tuple(range(1, 61)), shared=1)
    ),
    "qwen3-30b": _qwen3(layers=48, hidden=2048, heads=32, width=768),
    "qwen3-235b": _qwen3(layers=94, hidden=4096, heads=64, width=1536),
    "gpt-oss-20b": _gpt_oss(layers=24, experts=32),
    "gpt-oss-120b": _gpt_oss(layers=36, experts=128),
}
