"""A config's mixers that keep a state in place of keys: Mamba and linear attention.

A token costs two multiplications for each number of the state, one to write and one to read. The
delta rule reads it once more.
"""

from workloads.training.architecture import Mixer
from workloads.training.configs.attention import Heads
from workloads.training.configs.fields import Fields

_MAMBA_STATE = ("mamba_d_state", "ssm_state_size", "state_size", "mamba_state_dim")
MAMBA_HEADS = ("mamba_num_heads", "mamba_n_heads", "num_heads")


def recurrence(fields: Fields, hidden: int, heads: Heads | None) -> Mixer:
    if fields.find(*_MAMBA_STATE):
        return _mamba(fields, hidden)
    if fields.find("linear_num_value_heads"):
        return _gated_delta_net(fields, hidden)
    if fields.find("linear_attn_config.num_heads", "linear_num_heads"):
        return _kimi_delta(fields, hidden)
    if heads and fields.find("attn_type_list", "linear_attn_alpha_factor"):
        # MiniMax's lightning attention has queries, keys, values, a gate and an output.
        width = heads.queries * heads.head_dim
        return Mixer(5 * hidden * width, state=2 * width * heads.head_dim)
    raise ValueError(
        "has linear or Mamba layers, and lacks linear_num_value_heads or mamba_d_state"
    )


def convolution(fields: Fields, hidden: int) -> Mixer:
    """LFM2's short convolution between two gates."""
    return Mixer(hidden * (4 * hidden + fields.number("conv_L_cache")))


def _mamba(fields: Fields, hidden: int) -> Mixer:
    state = fields.number(*_MAMBA_STATE)
    taps = fields.number("mamba_d_conv", "conv_kernel", default=4)
    inner = hidden * fields.number("mamba_expand", "expand", default=2)
    if not (heads := fields.number(*MAMBA_HEADS, default=0)):
        names = ("mamba_dt_rank", "time_step_rank")
        rank = -(-hidden // 16) if fields.value(*names) == "auto" else fields.number(*names)
        return Mixer(inner * (3 * hidden + 2 * rank + 3 * state + taps), state=2 * inner * state)
    names = ("mamba_head_dim", "mamba_d_head")
    if fields.value(*names) not in (None, "auto"):
        inner = heads * fields.number(*names)
    inner = fields.number("mamba_d_ssm", default=inner)
    selective = 2 * state * fields.number("mamba_n_groups", "n_groups", "mamba_num_groups")
    weights = hidden * (3 * inner + selective + heads) + taps * (inner + selective)
    return Mixer(weights, state=2 * inner * state)


def _gated_delta_net(fields: Fields, hidden: int) -> Mixer:
    heads, key_dim = fields.number("linear_num_value_heads"), fields.number("linear_key_head_dim")
    keys = key_dim * fields.number("linear_num_key_heads")
    values = heads * fields.number("linear_value_head_dim")
    taps = fields.number("linear_conv_kernel_dim", default=4)
    weights = hidden * (2 * keys + 3 * values + 2 * heads) + taps * (2 * keys + values)
    return Mixer(weights, state=3 * key_dim * values)


def _kimi_delta(fields: Fields, hidden: int) -> Mixer:
    heads = fields.number("linear_attn_config.num_heads", "linear_num_heads")
    size = fields.number("linear_attn_config.head_dim", "linear_head_dim")
    taps = fields.number(
        "linear_attn_config.short_conv_kernel_size", "linear_conv_kernel_dim", default=4
    )
    width = heads * size
    low_rank = size * (hidden + width)
    gate = hidden * width if fields.flag("linear_attn_config.use_full_rank_gate") else low_rank
    weights = hidden * (4 * width + heads) + low_rank + gate + 3 * taps * width
    return Mixer(weights, state=3 * size * width)
