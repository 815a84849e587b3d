"""Which mixer each layer has, in the many ways that configs say it."""

from collections.abc import Callable

from workloads.training.configs.fields import Fields

FULL, WINDOWED, RECURRENT, CONVOLUTION, BOTH = "full", "windowed", "recurrent", "conv", "both"
DENSE, EXPERTS = "mlp", "moe"
"""A layer of these two kinds has no mixer. In a model that has them, a layer is a single block."""
_SPARSE = (
    "indexed_attention",
    "deepseek_sparse_attention",
    "compressed_sparse_attention",
    "heavily_compressed_attention",
)
"""Other fields say which keys such a layer attends to."""
_NAMES = {
    FULL: ("full_attention", "attention", "global", "*", *_SPARSE),
    WINDOWED: ("sliding_attention", "chunked_attention", "local"),
    RECURRENT: ("linear_attention", "mamba", "M"),
    CONVOLUTION: ("conv",),
    DENSE: ("mlp", "-"),
    EXPERTS: ("moe", "E"),
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names}
_LISTS = ("layer_types", "layers_block_type", "attention_layers")
_PERIODS = ("sliding_window_pattern", "_sliding_window_pattern", "global_attn_every_n_layers")


def listed_kinds(fields: Fields) -> list[object]:
    pattern = fields.value("hybrid_override_pattern")
    return [*pattern] if isinstance(pattern, str) else fields.listed(*_LISTS)


def window_of(fields: Fields) -> int:
    """A token that attends within a chunk sees half of one on average."""
    window = fields.number("sliding_window", "sliding_window_size", "window_size", default=0)
    window *= fields.flag("use_sliding_window", default=True)
    return window or fields.number("attention_chunk_size", default=0) // 2


def layer_kinds(fields: Fields, layers: int) -> list[str]:
    """A list decides. The rules are read all the same, since a config may have both."""
    ruled = [*filter(None, (rule(fields, range(layers)) for rule in _RULES))]
    if not (listed := listed_kinds(fields)):
        return ruled[0]
    name = fields.find("hybrid_override_pattern", *_LISTS)
    if len(listed) < layers:
        raise ValueError(f"{name} has {len(listed)} entries for {layers} layers")
    for each in listed[:layers]:
        if not isinstance(each, str) or each not in _KINDS:
            raise ValueError(f"{name} has a layer of the unknown kind {str(each)[:40]!r}")
    return [_KINDS[str(each)] for each in listed[:layers]]


def _by_flags(fields: Fields, layers: range) -> list[str]:
    windowed = fields.by_layer(len(layers), "hybrid_layer_pattern")
    softmax = fields.by_layer(len(layers), "attn_type_list")
    return [WINDOWED if each else FULL for each in windowed] or [
        FULL if each else RECURRENT for each in softmax
    ]


def _by_indices(fields: Fields, layers: range) -> list[str]:
    for name, first, other in (
        ("linear_attn_config.full_attn_layers", 1, RECURRENT),
        ("attn_layer_indices", 0, RECURRENT),
        ("full_attn_idxs", 0, CONVOLUTION),
    ):
        if full := fields.listed(name):
            fields.find("linear_attn_config.kda_layers")
            return [FULL if layer + first in full else other for layer in layers]
    return []


def _by_period(fields: Fields, layers: range) -> list[str]:
    period = fields.number("full_attention_interval", "attn_layer_period", default=0)
    offset = (
        fields.number("attn_layer_offset", default=0) if fields.find("attn_layer_offset") else -1
    )
    return [RECURRENT if (layer - offset) % period else FULL for layer in layers if period]


def _by_mamba(fields: Fields, layers: range) -> list[str]:
    if fields.find("mamba_d_ssm"):
        return [BOTH for _ in layers]
    return [RECURRENT for _ in layers if fields.find("state_size")]


def _by_window(fields: Fields, layers: range) -> list[str]:
    pattern, first = fields.value(*_PERIODS), fields.number("max_window_layers", default=0)
    if not window_of(fields):
        return [FULL for _ in layers]
    if isinstance(pattern, str) and pattern:
        return [WINDOWED if pattern[layer % len(pattern)] == "L" else FULL for layer in layers]
    period = fields.number(*_PERIODS, default=4 if fields.find("attention_chunk_size") else 0)
    return [
        FULL if layer < first or (period and (layer + 1) % period == 0) else WINDOWED
        for layer in layers
    ]


_RULES: tuple[Callable[[Fields, range], list[str]], ...] = (
    _by_flags,
    _by_indices,
    _by_period,
    _by_mamba,
    _by_window,
)
"""The first that gives any kinds holds."""
