"""A collective library, which turns a job's calls into the nodes that the engines run."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

from workloads.channels import Protocol
from workloads.collectives import Collective, CollectiveName
from workloads.moe import Moe
from workloads.program import Groups
from workloads.rings import inside_and_between, rings_by_nic

DEFAULT_CHUNK_BYTES = 128 * 1024
"""Of the ideal library."""

Stages = list[list[Collective]]
"""Each stage follows the one before, and the collectives of one stage overlap."""


class Call(NamedTuple):
    """A collective as a job asks for it. The library chooses what is left open."""

    name: CollectiveName
    groups: Groups
    size_bytes: int
    algorithm: str | None = None
    chunk_bytes: int | None = None
    protocol: Protocol | None = None
    repeats: int = 1
    """It stands for so many calls in a row, which have `size_bytes` between them."""


def shares(size_bytes: int, parts: int) -> list[int]:
    least, longer = divmod(size_bytes, parts)
    return [least + (part < longer) for part in range(parts)]


class Library(ABC):
    """Calls on one `Groups` object come out with the same objects in turn, so that an engine lays
    their connections out once."""

    def __init__(self, gpus_per_node: int) -> None:
        self.gpus_per_node = gpus_per_node
        self._levels: dict[Groups, list[Groups]] = {}

    @abstractmethod
    def _side_by_side(self, call: Call) -> list[Collective]: ...

    @abstractmethod
    def routed(self, layer: Moe, repeats: int = 1) -> Moe:
        """An all-to-all of experts, which stands for so many in a row, as this library sends it."""

    def levels(self, groups: Groups) -> list[Groups]:
        if groups not in self._levels:
            self._levels[groups] = inside_and_between(groups, self.gpus_per_node)
        return self._levels[groups]

    def stages(self, call: Call) -> Stages:
        """A hierarchical call is a ring inside each node, and then one between nodes for each
        place. Unless its groups fill several nodes evenly, it is one ring."""
        calls = [call]
        if call.algorithm == "hierarchical":
            ring = call._replace(algorithm="ring")
            calls = [ring]
            if levels := self.levels(call.groups):
                inside, between = levels
                calls = [
                    *[ring._replace(name="reduce_scatter", groups=inside)]
                    * (call.name != "all_gather"),
                    ring._replace(groups=between, size_bytes=-(-call.size_bytes // inside.size)),
                    *[ring._replace(name="all_gather", groups=inside)]
                    * (call.name != "reduce_scatter"),
                ]
        return [self._side_by_side(each) for each in calls]


def textbook(call: Call) -> Collective:
    if call.name == "all_to_all":
        return Collective(call.name, call.groups, call.size_bytes, "direct")
    whole = Collective(
        call.name, call.groups, call.size_bytes, "ring", call.chunk_bytes or DEFAULT_CHUNK_BYTES
    )
    if call.algorithm == "tree":
        return replace(whole, algorithm="tree")
    return replace(whole, algorithm="direct") if call.algorithm == "direct" else whole


class Ideal(Library):
    """The textbook's algorithms, with no launch, no flags and no wait for the receiver. A ring over
    evenly filled nodes becomes one ring for each NIC of a node."""

    def __init__(self, gpus_per_node: int) -> None:
        super().__init__(gpus_per_node)
        self._rings: dict[Groups, list[Groups]] = {}

    def _side_by_side(self, call: Call) -> list[Collective]:
        whole, groups = textbook(call), call.groups
        if whole.algorithm != "ring" or not (levels := self.levels(groups)):
            return [whole]
        if groups not in self._rings:
            self._rings[groups] = rings_by_nic(groups, self.gpus_per_node, levels[0].size)
        parts = zip(self._rings[groups], shares(call.size_bytes, levels[0].size), strict=True)
        return [replace(whole, groups=ring, size_bytes=size) for ring, size in parts if size]

    def routed(self, layer: Moe, repeats: int = 1) -> Moe:
        return layer
