"""A config's attention: grouped, latent, gated, windowed, indexed or compressed."""

from typing import NamedTuple

from workloads.training.architecture import Latent, Mixer, Span, attention
from workloads.training.configs.fields import LARGEST, Fields, whole
from workloads.training.configs.layer_kinds import window_of

HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads")
_KV_HEADS = (
    "num_key_value_heads",
    "num_kv_heads",
    "n_kv_heads",
    "n_head_kv",
    "num_attention_groups",
    "num_query_groups",
    "attn_config.kv_n_heads",
)
_GATES = ("attn_output_gate", "attention_output_gate", "mla_use_output_gate")
_OVERLAPPING_RATIO = 4
"""In DeepSeek-V4, keys of this many tokens overlap, and an indexer picks among them."""


class Heads(NamedTuple):
    queries: int
    kv_count: int
    head_dim: int
    value_dim: int
    latent: Latent | None


def read_heads(fields: Fields, hidden: int) -> Heads:
    count = fields.number(*HEADS)
    kv_count = fields.number(*_KV_HEADS, default=count, most=count)
    groups = fields.number("multi_query_group_num", default=1, most=count)
    if fields.flag("multi_query_attention") or (
        fields.flag("multi_query")
        and not fields.flag("new_decoder_architecture")
        and not fields.find("n_head_kv")
    ):
        kv_count = groups
    names = ("head_dim", "attention_head_dim", "kv_channels")
    if not fields.number("kv_lora_rank", default=0):
        head_dim = fields.number(*names, default=hidden // count or None)
        value_dim = fields.number("v_head_dim", default=0) or head_dim
        return Heads(count, kv_count, head_dim, value_dim, None)
    fields.find(*names, "qk_head_dim")
    latent = Latent(
        query_rank=fields.number("q_lora_rank", default=0),
        kv_rank=fields.number("kv_lora_rank"),
        rotary_dim=fields.number("qk_rope_head_dim"),
        value_dim=fields.number("v_head_dim", default=hidden // count or None),
    )
    head_dim = fields.number("qk_nope_head_dim") + latent.rotary_dim
    return Heads(count, kv_count, head_dim, latent.value_dim, latent)


def _of_kind(fields: Fields, usual: Heads, is_windowed: bool) -> Heads:
    """Windowed and full layers may have heads of their own."""
    swa, other = "swa_", "attention_other_setting."
    if is_windowed:
        kv_names = (f"{swa}num_key_value_heads", f"{other}num_attention_groups")
        count = fields.number(f"{swa}{HEADS[0]}", f"{other}{HEADS[0]}", default=usual.queries)
        head_dim = fields.number(
            f"{swa}head_dim", f"{other}head_dim", f"{other}true_head_dim", default=usual.head_dim
        )
    else:
        kv_names = ("num_global_key_value_heads", "global_num_key_value_heads")
        count, head_dim = usual.queries, fields.number("global_head_dim", default=usual.head_dim)
    value_dim = head_dim if usual.value_dim == usual.head_dim else usual.value_dim
    if is_windowed:
        value_dim = fields.number(f"{swa}v_head_dim", default=value_dim)
    kv_count = fields.number(*kv_names, default=usual.kv_count)
    return Heads(count, kv_count, head_dim, value_dim, usual.latent)


def _per_layer(fields: Fields) -> dict[int, Fields]:
    """The fields that single layers override, as transformers 5 saves them."""
    layers = fields.value("per_layer_config") or {}
    if not isinstance(layers, dict) or not all(
        name.isdecimal() and isinstance(own, dict) for name, own in layers.items()
    ):
        raise ValueError("per_layer_config must give fields by the number of their layer")
    return {int(name): Fields(own, {}) for name, own in layers.items()}


def _overridden(heads: Heads, own: Fields) -> Heads:
    heads = heads._replace(
        queries=own.number(*HEADS, default=heads.queries),
        kv_count=own.number(*_KV_HEADS, default=heads.kv_count),
        head_dim=own.number("head_dim", default=heads.head_dim),
        value_dim=own.number("v_head_dim", "head_dim", default=heads.value_dim),
    )
    if unread := own.unread_sizes():
        raise ValueError(f"per_layer_config has {unread[0]}, which the twin cannot vary by layer")
    return heads


class Attention:
    def __init__(self, fields: Fields, hidden: int, layers: int) -> None:
        self._fields, self._hidden = fields, hidden
        self.heads = read_heads(fields, hidden)
        self._window = window_of(fields)
        self._counts = fields.each(layers, "num_attention_heads_per_layer", default=0)
        self._indexers = fields.by_layer(layers, "indexer_types")
        self._picks_blocks = fields.by_layer(
            layers, "sparse_attention_config.sparse_attention_freq"
        )
        self._ratios = fields.each(layers, "compress_ratios", default=0)
        if isinstance(rates := fields.value("compress_rates"), dict):
            kinds = fields.by_layer(layers, "layer_types") or [None] * layers
            self._ratios = [
                whole("compress_rates", rates.get(str(k), 0), 0, LARGEST) for k in kinds
            ]
        self._own = _per_layer(fields)
        self.first_sharing = layers - fields.number("num_kv_shared_layers", default=0, most=layers)
        """The layers from this one on use the keys and values of earlier ones."""

    def mixer(self, layer: int, is_windowed: bool, kv_count: int | None = None) -> Mixer:
        fields, hidden = self._fields, self._hidden
        if fields.flag("has_attention_experts"):
            raise ValueError("its num_local_experts are also of attention, which cannot be derived")
        if fields.find("o_lora_rank"):
            return self._compressed(self._ratios[layer])
        heads = _of_kind(fields, self.heads, is_windowed)
        heads = heads._replace(
            queries=self._counts[layer] or heads.queries, kv_count=kv_count or heads.kv_count
        )
        if own := self._own.get(layer):
            heads = _overridden(heads, own)
        weights, (span,), kv_width, _ = attention(hidden, *heads)
        weights += fields.flag(*_GATES) * hidden * heads.queries * heads.value_dim
        if layer >= self.first_sharing:
            weights, kv_width = weights - hidden * kv_width, 0
        elif fields.flag("attention_k_eq_v") and not is_windowed:
            weights -= hidden * heads.kv_count * heads.value_dim
        if is_windowed:
            return Mixer(weights, (span._replace(most=self._window),), kv_width)
        picked, indexer = self._indexer(layer)
        return Mixer(
            weights + indexer.weights, (span._replace(most=picked), *indexer.spans), kv_width
        )

    def _indexer(self, layer: int) -> tuple[int, Mixer]:
        """How many keys a token attends to, and the small attention that picks them from all."""
        fields, hidden, sparse = self._fields, self._hidden, "sparse_attention_config.sparse_"
        if self._picks_blocks and self._picks_blocks[layer]:
            picked = fields.number(f"{sparse}topk_blocks") * fields.number(f"{sparse}block_size")
            heads, size = (
                fields.number(f"{sparse}num_index_heads"),
                fields.number(f"{sparse}index_dim"),
            )
            return picked, Mixer(hidden * (heads + 1) * size, (Span(heads * size),))
        picked = fields.number("index_topk", default=0)
        if not picked or (self._indexers and self._indexers[layer] == "shared"):
            return picked, Mixer()
        heads, size = fields.number("index_n_heads"), fields.number("index_head_dim")
        source = fields.number("q_lora_rank", default=hidden)
        return picked, Mixer(source * heads * size + hidden * (size + heads), (Span(heads * size),))

    def _compressed(self, ratio: int) -> Mixer:
        """DeepSeek-V4: one head that is both key and value, low-rank queries and output, a window,
        and beyond it a key for every `ratio` tokens."""
        fields, hidden, size = self._fields, self._hidden, self.heads.head_dim
        queries, rank = self.heads.queries * size, fields.number("q_lora_rank")
        weights = rank * (hidden + queries) + hidden * size
        weights += fields.number("o_lora_rank") * (queries + fields.number("o_groups") * hidden)
        spans = [Span(2 * queries, self._window)]
        if ratio == _OVERLAPPING_RATIO:
            heads, small = fields.number("index_n_heads"), fields.number("index_head_dim")
            weights += 4 * hidden * (size + small) + (rank * small + hidden) * heads
            spans += [
                Span(2 * queries, fields.number("index_topk"), ratio),
                Span(heads * small, 0, ratio),
            ]
        elif ratio:
            weights += 2 * hidden * size
            spans.append(Span(2 * queries, 0, ratio))
        return Mixer(weights, tuple(spans), size)
