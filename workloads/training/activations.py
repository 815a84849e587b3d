"""The values that one token's forward pass leaves in a GPU's memory."""

from typing import NamedTuple

from workloads.training.architecture import Architecture


class Activations(NamedTuple):
    """Summed over some layers, and over a tensor-parallel group."""

    products: int
    """What matrix products give: the residual stream, queries, keys, values and the wide layers."""
    derived: int
    """What follows cheaply from those: the results of norms, attention and activation functions."""
    routed: int
    """The copies of the token that its experts get."""


def activations(model: Architecture, layers: range) -> Activations:
    sparse, hidden, experts = model.expert_layers(layers), model.hidden, model.experts
    queries = model.heads * model.head_dim
    attended = model.heads * (model.kv_width // model.kv_heads - model.head_dim)
    projected, expanded = queries + model.kv_width, 0
    if latent := model.latent:
        projected, expanded = latent.query_rank + latent.kv_rank + latent.rotary_dim, projected
    width, copies = model.dense_widths(layers), 0
    if experts:
        width += sparse * experts.top_k * experts.width
        copies = sparse * experts.top_k
    stream, mixers = model.blocks(layers) * hidden, model.mixers(layers)
    return Activations(
        products=round(stream + mixers * projected + 2 * width),
        derived=round(stream + mixers * (expanded + attended) + width),
        routed=copies * model.routed_width,
    )
