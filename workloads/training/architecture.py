"""The shape of a transformer, and the parameters and arithmetic that follow from it."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import comb
from typing import NamedTuple


@dataclass(frozen=True)
class Experts:
    count: int
    top_k: int
    width: int
    layers: tuple[int, ...]
    """The layers that have experts in place of a dense block."""
    shared: int = 0
    groups: int = 1
    groups_per_token: int = 1
    """A token's experts come from so many of the groups at most."""
    latent: int = 0
    """If a token is projected to fewer values before it goes to its experts, how many."""

    def nodes_per_token(self, nodes: int) -> float:
        """How many nodes a token reaches on average, if its groups and experts are random."""
        in_group = self.count // self.groups
        own, on_node = max(1, self.groups // nodes), min(in_group, self.count // nodes)
        chosen, offered = self.groups_per_token, self.groups_per_token * in_group
        misses = sum(
            comb(own, hit)
            * comb(self.groups - own, chosen - hit)
            * comb(offered - hit * on_node, self.top_k)
            for hit in range(min(own, chosen) + 1)
        )
        return nodes * (1 - misses / (comb(self.groups, chosen) * comb(offered, self.top_k)))


@dataclass(frozen=True)
class Latent:
    """Attention whose queries, keys and values pass through low-rank projections."""

    query_rank: int
    """This is 0 if the queries are not projected."""
    kv_rank: int
    rotary_dim: int
    value_dim: int


class Span(NamedTuple):
    """Keys that a token attends to."""

    width: int
    """The multiplications for each key: of the scores and of the values, in all heads."""
    most: int = 0
    """This is 0 for all that came before."""
    compression: int = 1
    """So many tokens make one key."""

    def keys(self, sequence: int) -> float:
        """A token has half of the sequence before it on average."""
        return min(self.most or sequence, sequence / 2 / self.compression)


class Mixer(NamedTuple):
    """What mixes the tokens in a layer: attention, or a recurrence such as Mamba's."""

    weights: int = 0
    spans: tuple[Span, ...] = ()
    kv_width: int = 0
    """The numbers in one token's keys and values."""
    state: int = 0
    """A recurrence's multiplications for each token."""


class Layer(NamedTuple):
    mixer: Mixer
    dense_width: int
    """The feed-forward block that every token goes through. Beside experts, the shared ones."""


def attention(
    hidden: int, heads: int, kv_heads: int, head_dim: int, value_dim: int, latent: Latent | None
) -> Mixer:
    queries, kv_width = heads * head_dim, kv_heads * (head_dim + value_dim)
    weights = hidden * (queries + kv_width)
    if latent:
        weights = latent.query_rank * (hidden + queries) or hidden * queries
        weights += hidden * (latent.kv_rank + latent.rotary_dim)
        weights += latent.kv_rank * heads * (head_dim - latent.rotary_dim + value_dim)
    output = heads * value_dim * hidden
    return Mixer(weights + output, (Span(heads * (head_dim + value_dim)),), kv_width)


class Flops(NamedTuple):
    """The floating-point operations of one token's forward pass."""

    linear: float
    """The layers' weight matrices, which can run in a narrower precision."""
    other: float
    """Attention scores and the output head."""


class Weights(NamedTuple):
    dense: int
    """What every data-parallel replica holds."""
    routed: int
    """What is spread over an expert-parallel group."""


@dataclass(frozen=True)
class Architecture:
    """The shape of a transformer, without its biases, which are under 0.05% of its parameters."""

    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    dense_width: int
    vocabulary: int
    tied_embeddings: bool = False
    experts: Experts | None = None
    latent: Latent | None = None
    window: int = 0
    windowed_layers: tuple[int, ...] = ()
    """The layers in which a token attends to `window` others at most."""
    is_gated: bool = True
    """Whether a feed-forward block has three matrices, as SwiGLU has, or two."""
    other_embeddings: int = 0
    """The weights of further tables that are only looked up, such as that of the positions."""
    irregular: tuple[Layer, ...] = ()
    """Each layer, if the sizes above do not describe them all."""

    @property
    def parameters(self) -> int:
        return sum(self.weights(range(self.layers)))

    @property
    def active_parameters(self) -> int:
        """The parameters that one token uses, with both embedding tables."""
        return self._active(self.weights(range(self.layers)))

    @property
    def kv_width(self) -> int:
        """The numbers in one token's keys and values, in one layer."""
        return self.kv_heads * (self.head_dim + self._value_dim)

    @property
    def routed_width(self) -> int:
        """The numbers that a token brings to an expert."""
        return (self.experts and self.experts.latent) or self.hidden

    @cached_property
    def each_layer(self) -> tuple[Layer, ...]:
        sizes = self.hidden, self.heads, self.kv_heads, self.head_dim, self._value_dim
        full = attention(*sizes, self.latent)
        windowed = full._replace(spans=(full.spans[0]._replace(most=self.window),))
        shared = self.experts.shared * self.experts.width if self.experts else 0
        return self.irregular or tuple(
            Layer(
                windowed if layer in self.windowed_layers else full,
                shared if self.expert_layers(range(layer, layer + 1)) else self.dense_width,
            )
            for layer in range(self.layers)
        )

    def blocks(self, layers: range) -> int:
        """The mixers and feed-forward blocks of those layers. A layer may have only one of them."""
        return self._blocks[layers.stop] - self._blocks[layers.start]

    def mixers(self, layers: range) -> int:
        return sum(bool(each.mixer.weights) for each in self._of(layers))

    def kv_widths(self, layers: range) -> list[int]:
        """The `kv_width` of each of those layers that has keys and values."""
        return [each.mixer.kv_width for each in self._of(layers) if each.mixer.kv_width]

    def dense_widths(self, layers: range) -> int:
        return sum(each.dense_width for each in self._of(layers))

    def expert_layers(self, layers: range) -> int:
        return _count_in(self.experts.layers if self.experts else (), layers)

    def only_routed_layers(self, layers: range) -> int:
        """The layers with experts, and with no shared ones beside them."""
        sparse = self.experts.layers if self.experts else ()
        return sum(layer in layers and not self.each_layer[layer].dense_width for layer in sparse)

    def weights(self, layers: range) -> Weights:
        """The weights of those layers, with the embedding before the first and the head after the
        last."""
        dense, routed = self._layer_weights(layers)
        tables = (layers.start == 0) + (layers.stop == self.layers)
        tables = min(tables, 1) if self.tied_embeddings else tables
        others = self.other_embeddings * (layers.start == 0)
        return Weights(dense + tables * self.vocabulary * self.hidden + others, routed)

    def flops(self, layers: range, sequence: int) -> Flops:
        """The work for a token in those layers."""
        scores = sum(
            mixer.state + sum(span.width * span.keys(sequence) for span in mixer.spans)
            for mixer, _ in self._of(layers)
        )
        head = self.vocabulary * self.hidden * (layers.stop == self.layers)
        return Flops(2 * self._active(self._layer_weights(layers)), 2 * (scores + head))

    @property
    def _value_dim(self) -> int:
        return self.latent.value_dim if self.latent else self.head_dim

    def _active(self, weights: Weights) -> int:
        if self.experts is None:
            return weights.dense
        return weights.dense + weights.routed * self.experts.top_k // self.experts.count

    def _of(self, layers: range) -> tuple[Layer, ...]:
        return self.each_layer[layers.start : layers.stop]

    @cached_property
    def _blocks(self) -> list[int]:
        counts = (
            bool(mixer.weights) + bool(width or self.expert_layers(range(layer, layer + 1)))
            for layer, (mixer, width) in enumerate(self.each_layer)
        )
        return [*accumulate(counts, initial=0)]

    def _layer_weights(self, layers: range) -> Weights:
        """Each block has a norm."""
        sparse, matrices = self.expert_layers(layers), 2 + self.is_gated
        dense = sum(each.mixer.weights for each in self._of(layers))
        dense += (self.blocks(layers) + matrices * self.dense_widths(layers)) * self.hidden
        if (experts := self.experts) is None:
            return Weights(dense, 0)
        dense += sparse * (experts.count + 2 * experts.latent) * self.hidden
        return Weights(dense, sparse * experts.count * matrices * self.routed_width * experts.width)


def _count_in(ascending: tuple[int, ...], layers: range) -> int:
    return bisect_left(ascending, layers.stop) - bisect_left(ascending, layers.start)
