"""The ways in which tokens reach their experts and come back: an all-to-all, or DeepEP's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from workloads.library import Library
from workloads.moe import Moe
from workloads.nccl.protocols import PROTOCOLS
from workloads.program import Groups
from workloads.training.architecture import Experts

Direction = Literal["moe_dispatch", "moe_combine"]
DIRECTIONS: tuple[Direction, Direction] = "moe_dispatch", "moe_combine"

_SCALED_VALUES, _SCALE_BYTES = 128, 4
_LOW_LATENCY_LAUNCH_PS = 33_000_000
"""What DeepEP's low-latency dispatch and combine among 8 H800 take beyond their bytes on NVLink."""


class Hop(NamedTuple):
    groups: Groups
    copies: float
    """Of each token."""
    skew: float


def _to_each_expert(routing: "Routing", library: Library) -> list[Hop]:
    return [Hop(routing.groups, routing.experts.top_k, routing.skew)]


def _once_to_each_node(routing: "Routing", library: Library) -> list[Hop]:
    """A token crosses the fabric on its own rail, once for each node, while NVLink takes those that
    have arrived on, once for each GPU. Unless the group fills nodes evenly, it goes to each GPU."""
    experts, groups, skew = routing.experts, routing.groups, routing.skew
    gpus = experts.nodes_per_token(min(groups.size, experts.count))
    levels = library.levels(groups) if groups.size <= experts.count else []
    if not levels:
        return [Hop(groups, gpus, min(skew, groups.size / gpus))]
    inside, between = levels
    nodes = experts.nodes_per_token(between.size)
    return [
        Hop(between, nodes, min(skew, between.size / nodes)),
        Hop(inside, gpus, min(skew, inside.size)),
    ]


def _by_the_library(node: Moe, repeats: int) -> Moe:
    return node


def _through_queues(node: Moe, repeats: int) -> Moe:
    """A GPU's own tokens go through the same queues as its peers', and take as long."""
    if (channels := node.channels) is None or channels.spread.nodes > 1:
        return node
    ratio = channels.nvlink_ratio * node.groups.size / (node.groups.size - 1)
    return replace(node, channels=replace(channels, nvlink_ratio=ratio))


def _in_one_write(node: Moe, repeats: int) -> Moe:
    """The receiver has room for all that could come, no GPU sends for another, and there are
    no flags."""
    if (channels := node.channels) is None:
        return node
    direct = replace(
        channels,
        count=1,
        piece_bytes=max(node.copies * node.token_bytes, 1),
        wire_ratio=channels.wire_ratio / PROTOCOLS[channels.protocol].wire_ratio,
        launch_ps=repeats * _LOW_LATENCY_LAUNCH_PS,
        gpus_per_host=1,
        spread=channels.spread._replace(relays=1),
        rounds_at_once=node.groups.size,
    )
    return replace(node, channels=direct)


class Dispatcher(NamedTuple):
    hops: Callable[["Routing", Library], list[Hop]]
    """They run side by side."""
    sent: Callable[[Moe, int], Moe]
    """Changes the library's plan for a hop that stands for so many in a row."""


DISPATCHERS = {
    "all_to_all": Dispatcher(_to_each_expert, _by_the_library),
    "deepep": Dispatcher(_once_to_each_node, _through_queues),
    "deepep_low_latency": Dispatcher(_to_each_expert, _in_one_write),
}


@dataclass(frozen=True)
class Routing:
    """The tokens of an expert-parallel group, on their way to their experts and back."""

    groups: Groups
    experts: Experts
    hidden: int
    skew: float
    dispatcher: str
    precision: str
    """Of the dispatch. Results come back in bf16."""

    def token_bytes(self, direction: Direction) -> int:
        if direction == "moe_dispatch" and self.precision == "fp8":
            return self.hidden + _SCALE_BYTES * -(-self.hidden // _SCALED_VALUES)
        return 2 * self.hidden

    def nodes(
        self, library: Library, direction: Direction, layer: int, tokens: float, repeats: int = 1
    ) -> list[Moe]:
        """What carries so many tokens of each GPU, in so many calls. `layer` picks the loads."""
        dispatcher = DISPATCHERS[self.dispatcher]
        hops, size_bytes = dispatcher.hops(self, library), self.token_bytes(direction)
        nodes: list[Moe] = []
        for number, (groups, each, skew) in enumerate(hops, start=layer * len(hops)):
            copies = max(1, round(tokens * each))
            node = Moe(direction, number, groups, copies, size_bytes, self.experts.count, skew)
            node = replace(node, is_relay=bool(nodes))
            nodes.append(dispatcher.sent(library.routed(node, repeats), repeats))
        return nodes
