"""Reads a decoder's shape from the fields of a Hugging Face config.json."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workloads.training.architecture import Architecture, Layer, Mixer
from workloads.training.configs import layer_kinds as kinds
from workloads.training.configs.attention import HEADS, Attention, Heads
from workloads.training.configs.classes import implied_by
from workloads.training.configs.feed_forward import feed_forward, is_gated, swiglu_width
from workloads.training.configs.fields import Fields, whole
from workloads.training.configs.recurrence import MAMBA_HEADS, convolution, recurrence

_MOST_LAYERS = 1024
_NESTS = ("thinker_config", "text_config", "llm_config", "language_config")
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model", "ffn_config.hidden_size")
_TIES = ("tie_word_embeddings", "tie_embedding", "weight_tying")
_OF_ENCODERS = ("is_encoder_decoder", "type_vocab_size", "encoder_layers", "num_decoder_layers")
_NOTICEABLE_SHARE = 0.01
_SWIGLU_MULTIPLE = 256


def read_config(text: str) -> Architecture:
    """Raises ValueError with what is wrong."""
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not valid JSON: {error}") from None
    if not isinstance(entries, dict):
        raise ValueError("is not a config.json, which holds one JSON object")
    fields, is_known = _decoder_fields(entries)
    model = _architecture(fields)
    if not is_known and (unread := fields.unread_sizes()):
        raise ValueError(
            f"has {unread[0]}, which sizes a part that the twin cannot derive; if the part is "
            "small, take that field out, or else write the nearest shape as workload.model"
        )
    # transformers 4 saved no tie_word_embeddings where it was true. People leave out a false one.
    is_saved = "transformers_version" in fields.given
    table = model.vocabulary * model.hidden
    if is_saved and not fields.find(*_TIES) and table > _NOTICEABLE_SHARE * model.parameters:
        raise ValueError("lacks tie_word_embeddings, and the default of its class is not known")
    return model


def read_shape(entries: Mapping[str, Any]) -> Architecture:
    """A shape that was written by hand, in which every field must count."""
    fields, _ = _decoder_fields(entries)
    model = _architecture(fields)
    fields.find("architectures", "model_type")
    if unread := fields.unread():
        raise ValueError(f"{unread[0]} is unknown, or has no effect on this shape")
    return model


def _decoder_fields(entries: Mapping[str, Any]) -> tuple[Fields, bool]:
    """The fields of the language model, and whether its class is known."""
    levels = [entries]
    for nest in _NESTS:
        if isinstance(inner := levels[0].get(nest), dict):
            levels.insert(0, inner)
    names = [
        name
        for level in levels
        for name in (*Fields(level, {}).listed("architectures"), level.get("model_type"))
    ]
    implied, decoder = implied_by(names, len(levels) > 1), levels[0]
    outer = {"vocab_size": entries["vocab_size"]} if entries.get("vocab_size") else {}
    tie = entries.get(_TIES[0])
    if tie is True or decoder.get(_TIES[0]) is None:
        decoder = {**decoder, _TIES[0]: tie}
    fields = Fields(decoder, (implied or {}) | outer)
    if sign := next(filter(fields.value, _OF_ENCODERS), None):
        raise ValueError(f"has {sign}, so it is not a decoder-only model")
    for name in names:
        if str(name).endswith("ForMaskedLM") or str(name).startswith("T5"):
            raise ValueError(f"the architecture {name} is not a decoder-only model")
    return fields, implied is not None


def _architecture(fields: Fields) -> Architecture:
    layer_kinds = kinds.layer_kinds(fields, _layer_count(fields))
    hidden, gated = fields.number(*_HIDDEN), is_gated(fields)
    has_attention = set(layer_kinds) != {kinds.RECURRENT} or fields.find(HEADS[0])
    attention = Attention(fields, hidden, len(layer_kinds)) if has_attention else None
    if attention and fields.find("block_configs"):
        experts, layers = None, _searched_layers(fields, hidden, attention, len(layer_kinds))
    else:
        experts, widths = feed_forward(fields, hidden, layer_kinds, attention)
        mixers = (_mixer(fields, hidden, attention, *each) for each in enumerate(layer_kinds))
        layers = [*map(Layer, mixers, widths)]
    layers, other_embeddings = _with_tables(fields, hidden, layers)
    heads = attention.heads if attention else _mamba_heads(fields, hidden)
    windowed = tuple(layer for layer, kind in enumerate(layer_kinds) if kind == kinds.WINDOWED)
    window, sparse = kinds.window_of(fields) * bool(windowed), experts.layers if experts else ()
    widths = [each.dense_width for layer, each in enumerate(layers) if layer not in sparse]
    model = Architecture(
        layers=len(layers),
        hidden=hidden,
        heads=heads.queries,
        kv_heads=heads.kv_count,
        head_dim=heads.head_dim,
        dense_width=max(widths, default=0),
        vocabulary=fields.number("vocab_size", "padded_vocab_size"),
        tied_embeddings=fields.flag(*_TIES),
        experts=experts,
        latent=heads.latent,
        window=window,
        windowed_layers=windowed if window else (),
        is_gated=gated,
        other_embeddings=other_embeddings,
    )
    model = model if model.each_layer == tuple(layers) else replace(model, irregular=tuple(layers))
    if not model.blocks(range(model.layers)):
        raise ValueError("has no layer with any weights")
    return model


def _layer_count(fields: Fields) -> int:
    """One of LongCat's layers counts as two dense ones, with experts beside the second."""
    listed = min(len(kinds.listed_kinds(fields)), _MOST_LAYERS + 1)
    count = whole(_LAYERS[0], fields.number(*_LAYERS, default=listed or None), 1, _MOST_LAYERS)
    return count * (1 + fields.flag("shortcut_moe"))


def _mamba_heads(fields: Fields, hidden: int) -> Heads:
    """Without attention, these only say how far tensor parallelism can go."""
    count = fields.number(*MAMBA_HEADS, default=max(1, hidden // 64))
    size = fields.number("head_dim", default=max(1, hidden // count))
    return Heads(count, count, size, size, None)


def _mixer(
    fields: Fields, hidden: int, attention: Attention | None, layer: int, kind: str
) -> Mixer:
    if kind in (kinds.DENSE, kinds.EXPERTS):
        return Mixer()
    if kind == kinds.CONVOLUTION:
        return convolution(fields, hidden)
    if kind == kinds.RECURRENT or attention is None:
        return recurrence(fields, hidden, attention.heads if attention else None)
    mixer = attention.mixer(layer, kind == kinds.WINDOWED)
    beside = recurrence(fields, hidden, None) if kind == kinds.BOTH else Mixer()
    return mixer._replace(weights=mixer.weights + beside.weights, state=beside.state)


def _searched_layers(fields: Fields, hidden: int, attention: Attention, count: int) -> list[Layer]:
    """The layers of NVIDIA's architecture search, each with sizes of its own."""
    layers = []
    for layer, block in enumerate(fields.by_layer(count, "block_configs")):
        if not isinstance(block, dict) or not all(
            isinstance(block.get(n), dict) for n in ("attention", "ffn")
        ):
            raise ValueError("block_configs must have an attention and an ffn for each layer")
        own, mixer, width = Fields(block, {}), Mixer(), 0
        if not own.flag("attention.no_op") and not own.flag("attention.replace_with_linear"):
            group = own.number("attention.n_heads_in_group", most=attention.heads.queries)
            mixer = attention.mixer(layer, False, attention.heads.queries // group)
        if not own.flag("ffn.no_op") and not own.flag("ffn.replace_with_linear"):
            width = swiglu_width(hidden, own.value("ffn.ffn_mult"), _SWIGLU_MULTIPLE)
        linear = own.flag("attention.replace_with_linear") + own.flag("ffn.replace_with_linear")
        layers.append(Layer(mixer._replace(weights=mixer.weights + linear * hidden**2), width))
    if not layers:
        raise ValueError("block_configs is empty")
    return layers


def _with_tables(fields: Fields, hidden: int, layers: list[Layer]) -> tuple[list[Layer], int]:
    """The layers, and the weights of the tables of positions and of each layer's own embedding.
    Three matrices bring that into its layer."""
    weights = 0
    if fields.number("word_embed_proj_dim", default=hidden) != hidden:
        raise ValueError("has a word_embed_proj_dim other than its hidden size")
    if fields.flag("learned_positions"):
        weights = hidden * fields.number("max_position_embeddings", "n_positions")
    if size := fields.number("hidden_size_per_layer_input", default=0):
        weights += len(layers) * size * fields.number("vocab_size_per_layer_input")
        layers = [
            Layer(mixer._replace(weights=mixer.weights + 3 * hidden * size), width)
            for mixer, width in layers
        ]
    return layers, weights
