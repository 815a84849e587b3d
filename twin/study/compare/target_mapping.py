"""What a fault's target in one fabric is in another: the element at the same place."""

import re
from contextlib import suppress

import numpy as np

from twin.scenario.targets.built_in import select
from twin.topology.graph import Graph, Numbers
from twin.topology.interface import Topology
from twin.topology.selections import Selection

_SWITCH = re.compile(r"p([0-9]+|\*)-t([0-9]|\*)-([0-9]+|\*)")
_HOST = re.compile(r"(gpu|host|node|nic)([0-9]+)")
_PLANE = re.compile(r"p([0-9]+)")


class TargetMapping:
    """Maps targets to another fabric. With fewer GPUs, each keeps its relative position."""

    def __init__(self, source: Topology, target: Topology) -> None:
        self._source, self._target = source, target

    def of(self, text: str) -> list[str]:
        """Raises ValueError where there is none."""
        part = select(text, self._source)
        if part.wildcard:
            names = [self._pattern(text)]
        else:
            elements = (self._source.nth(part.selection, n) for n in range(part.selection.count))
            names = list(dict.fromkeys(map(self._element, elements)))
            if part.upper_end_first:
                names = [re.sub(r"^([^/]+)/([^:]+)", r"\2/\1", name) for name in names]
        for name in names:
            select(name, self._target)
        return names

    def _gpu(self, gpu: int) -> int:
        return gpu * self._target.gpus // self._source.gpus

    def _element(self, element: Selection) -> str:
        target, number = self._target, element.number(0)
        if element.kind == "switch":
            return target.switch_name(self._switch(number))
        if element.kind == "link":
            return self._link(number)
        if element.kind == "plane":
            plane = f"p{number % target.planes}"
            return plane if target.has_planes else f"nic*/{plane}"
        gpu = self._gpu(element.gpus[0])
        if element.kind == "nic_link":
            return f"nic{gpu}/p{number % self._source.planes % target.planes}"
        return element.kind + str(gpu // target.gpus_in(element.kind))

    def _switch(self, switch: int) -> int:
        source, target = self._source.graph, self._target.graph
        if len(nics := np.argwhere(source.leaves == switch)):
            gpu, port = nics[0].tolist()
            return int(target.leaves[self._gpu(gpu), port % target.planes])
        within = target.island_of == source.island_of[switch] % len(target.islands)
        tier = min(source.tiers[switch], target.tiers[within].max())
        if tier == 0:
            raise ValueError("it has no switch above its T0s")
        peers = np.flatnonzero(within & (target.tiers == tier))
        return int(peers[source.places[switch] % len(peers)])

    def _link(self, port: int) -> str:
        source = self._source.graph
        lower = int(source.switch_at(port))
        place = _uplinks(source, lower).tolist().index(port)
        if not len(uplinks := _uplinks(self._target.graph, self._switch(lower))):
            raise ValueError("it has no links between switches")
        return self._target.link_name(int(uplinks[place % len(uplinks)]))

    def _pattern(self, text: str) -> str:
        """Wildcards stay, and the numbers beside them are carried over one by one."""
        body, colon, parallel = text.strip().lower().partition(":")
        pattern = "/".join(self._end(end.strip()) for end in body.split("/"))
        with suppress(ValueError):
            select(pattern + colon + parallel, self._target)
            return pattern + colon + parallel
        return pattern

    def _end(self, end: str) -> str:
        if _HOST.fullmatch(end) or (_SWITCH.fullmatch(end) and "*" not in end):
            return self._element(select(end, self._source).selection)
        if plane := _PLANE.fullmatch(end):
            return f"p{int(plane[1]) % self._target.planes}"
        if not (switch := _SWITCH.fullmatch(end)):
            return end
        (island, tier, place), graph = switch.groups(), self._target.graph
        if island != "*":
            island = str(int(island) % len(graph.islands))
        elif place != "*" and tier != "*":
            first = select(f"p0-t{tier}-{place}", self._source).selection
            return "p*-" + self._element(first).partition("-")[2]
        return f"p{island}-t{tier}-{place}"


def _uplinks(graph: Graph, switch: int) -> Numbers:
    """A switch's ports to higher tiers or, where it has none, to any switch."""
    ports = graph.ports_of(np.array([switch]))
    ports = ports[graph.peers_of(ports) >= graph.nic_ports]
    higher = ports[graph.tiers[graph.switch_at(graph.peers_of(ports))] > graph.tiers[switch]]
    return higher if len(higher) else ports
