"""A config's feed-forward blocks: dense ones, and routed and shared experts."""

import re

from workloads.training.architecture import Experts
from workloads.training.configs.attention import Attention
from workloads.training.configs.fields import LARGEST, Fields
from workloads.training.configs.layer_kinds import DENSE, EXPERTS

_ACTIVATIONS = (
    "mlp_hidden_act",
    "hidden_activation",
    "hidden_act",
    "activation_function",
    "activation",
    "activation_type",
)
_WIDTHS = (
    "intermediate_size",
    "ffn_hidden_size",
    "ffn_dim",
    "n_inner",
    "ff_intermediate_size",
    "block_ff_dim",
    "ffn_config.ffn_hidden_size",
)
_DENSE_WIDTHS = ("intermediate_size_mlp", "dense_intermediate_size", *_WIDTHS)
_COUNTS = (
    "num_local_experts",
    "n_routed_experts",
    "num_experts",
    "moe_num_experts",
    "ffn_config.moe_num_experts",
)
_TOP_K = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "top_k_experts",
    "moe_top_k",
    "moe_topk",
    "moe_k",
    "ffn_config.moe_top_k",
)
_EXPERT_WIDTHS = ("moe_intermediate_size", "expert_intermediate_size", "expert_ffn_hidden_size")
_SHARED_COUNTS = (
    "n_shared_experts",
    "num_shared_experts",
    "moe_num_shared_experts",
    "num_shared_expert",
)
_SHARED_WIDTHS = (
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
    "share_expert_dim",
)
_USUAL_EXPANSION = 4


def is_gated(fields: Fields) -> bool:
    """No config of a published class says so, but its activation does. Only models with RMSNorm
    gate a GELU."""
    name = fields.find(*_ACTIVATIONS)
    activation, has_rms_norm = str(fields.value(*_ACTIVATIONS)).lower(), fields.find("rms_norm_eps")
    if fields.find("gated_mlp") or name is None:
        return fields.flag("gated_mlp", default=True)
    if re.search("glu|gegelu|silu|swish|situ", activation):
        return True
    if re.search("gelu|relu|xielu", activation):
        return "gelu" in activation and bool(has_rms_norm)
    raise ValueError(f"{name} {activation[:40]!r} is unknown, so it needs gated_mlp: true or false")


def feed_forward(
    fields: Fields, hidden: int, kinds: list[str], attention: Attention | None
) -> tuple[Experts | None, list[int]]:
    """The experts, and each layer's width that every token goes through."""
    count, is_doubled = len(kinds), fields.flag("shortcut_moe")
    is_single = attention is None or DENSE in kinds or EXPERTS in kinds
    chosen = _expert_layers(fields, count)
    if is_single or is_doubled:
        chosen = tuple(n for n, kind in enumerate(kinds) if kind == EXPERTS or is_doubled * n % 2)
    experts, shared_width = _experts(fields, chosen)
    if EXPERTS in kinds and not experts:
        raise ValueError("has layers of experts, and lacks num_experts")
    sparse = set(chosen if experts else ())
    is_beside = is_doubled or fields.flag("enable_moe_block")
    is_dense = [
        kind == DENSE if is_single else is_beside or layer not in sparse
        for layer, kind in enumerate(kinds)
    ]
    widths = _dense_widths(fields, hidden, count) if any(is_dense) else [0] * count
    if attention and fields.flag("use_double_wide_mlp"):
        widths[attention.first_sharing :] = [2 * each for each in widths[attention.first_sharing :]]
    return experts, [widths[n] * is_dense[n] + shared_width * (n in sparse) for n in range(count)]


def _dense_widths(fields: Fields, hidden: int, layers: int) -> list[int]:
    """Older models without a gate leave out a width of four times the hidden size."""
    if not fields.find(*_DENSE_WIDTHS) and fields.find("mlp_hidden_size", "mlp_ratio"):
        return [_olmo_width(fields, hidden)] * layers
    expansion = fields.number(
        "expansion_ratio", default=0 if is_gated(fields) else _USUAL_EXPANSION
    )
    if not fields.find(*_DENSE_WIDTHS) and not expansion:
        raise ValueError("lacks intermediate_size")
    widths = fields.each(layers, *_DENSE_WIDTHS, default=expansion * hidden or None)
    if fields.flag("halved_mlp"):
        return [width // 2 for width in widths]
    if fields.flag("block_auto_adjust_ff_dim"):
        multiple = fields.number("block_multiple_of")
        factor = fields.value("block_ffn_dim_multiplier") or 1
        return [swiglu_width(width, factor, multiple) for width in widths]
    return widths


def _olmo_width(fields: Fields, hidden: int) -> int:
    """OLMo's own code counts both halves of a SwiGLU in the width."""
    if not (activation := fields.value("activation_type")):
        raise ValueError("lacks intermediate_size")
    width = fields.number("mlp_hidden_size", default=0) or hidden * fields.number("mlp_ratio")
    return width // 2 if activation == "swiglu" else width


def swiglu_width(plain_width: int, factor: object, multiple: int) -> int:
    """Llama's rule for a gated block with as many weights as a plain one, times a factor."""
    if not isinstance(factor, int | float) or not 0 < factor * plain_width <= LARGEST:
        raise ValueError(f"the multiplier of a feed-forward block cannot be {str(factor)[:40]}")
    return -(-int(2 * factor * plain_width / 3) // multiple) * multiple


def _experts(fields: Fields, layers: tuple[int, ...]) -> tuple[Experts | None, int]:
    """The experts of those layers, and the width of all that are shared."""
    count = fields.number(*_COUNTS, default=None if fields.flag("has_experts") else 0, most=2**16)
    shared = fields.number(*_SHARED_COUNTS, default=0)
    shared_width = fields.number(*_SHARED_WIDTHS, default=0)
    has_routing = fields.find(*_TOP_K, *_EXPERT_WIDTHS, "num_expert_group")
    is_on = fields.flag("enable_moe_block", "is_moe", default=True)
    if has_routing and is_on and not fields.find(*_COUNTS):
        raise ValueError(f"has {has_routing}, and lacks num_experts")
    if count <= 1 or not layers or not is_on:
        return None, 0
    groups = fields.number("n_group", "num_expert_group", default=0, most=count) or 1
    groups_per_token = fields.number("topk_group", default=0, most=groups) or groups
    top_k = fields.number(*_TOP_K, most=groups_per_token * (count // groups))
    width = fields.number(*_EXPERT_WIDTHS, *_WIDTHS)
    # Some of a token's choices fall on experts that do nothing.
    idle = fields.number("zero_expert_num", default=0)
    shared_width = shared_width or shared * width
    experts = Experts(
        count=count,
        top_k=max(1, round(top_k * count / (count + idle))),
        width=width,
        layers=layers,
        shared=shared_width // width,
        groups=groups,
        groups_per_token=groups_per_token,
        latent=fields.number("moe_latent_size", "routed_expert_hidden_size", default=0),
    )
    return experts, shared_width


def _expert_layers(fields: Fields, layers: int) -> tuple[int, ...]:
    # Some families count their period from the first layer, and the others end theirs with experts.
    first = fields.number(
        "first_k_dense_replace",
        "num_dense_layers",
        "moe_layer_start_index",
        "moe_layer_num_skipped",
        default=0,
    )
    last = (
        layers
        if fields.value("moe_layer_end_index") == -1
        else fields.number("moe_layer_end_index", default=layers)
    )
    step = fields.number(
        "interleave_moe_layer_step", "decoder_sparse_step", "moe_layer_interval", default=1
    )
    offset, dense = (
        fields.number("expert_layer_offset", default=0),
        fields.listed("mlp_only_layers"),
    )
    periods = fields.each(layers, "moe_layer_freq", "expert_layer_period", default=1)
    kinds, listed = (
        fields.by_layer(layers, "mlp_layer_types"),
        fields.value("moe_layers", "moe_layers_enum"),
    )
    if kinds:
        return tuple(layer for layer, kind in enumerate(kinds) if kind != "dense")
    if listed is not None:
        named = set(re.findall(r"\d+", str(listed)))
        return tuple(layer for layer in range(layers) if str(layer) in named)
    return tuple(
        layer
        for layer in range(first, min(layers, last + 1))
        if periods[layer] and layer % periods[layer] == offset
        if (layer + 1) % step == 0 and layer not in dense
    )
