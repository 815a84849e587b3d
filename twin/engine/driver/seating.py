"""Where hosts sit once spares have moved in.

A job keeps its GPUs' numbers for the whole run. So a spare changes *places* with the host that it
replaces, and a later fault on either of them strikes where that one now sits.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from twin.faults.timeline import Transition
from twin.topology.interface import Topology


class Seating:
    def __init__(self, topology: Topology) -> None:
        self._per_node = topology.gpus_per_node // topology.gpus_per_host
        self.places = np.arange(topology.hosts)
        """The place of each host."""

    def move_in(self, spares: Mapping[int, int]) -> None:
        """Takes the spare of each host. One from another node brings its whole node with it."""
        size = self._per_node
        for spare, place in [(spare, self.places[host]) for host, spare in spares.items()]:
            nodes = self.places // size
            if apart := place // size - nodes[spare]:
                self.places[nodes == nodes[spare]] += apart * size
                self.places[nodes == place // size] -= apart * size
            self.places[self.places == place] = self.places[spare]
            self.places[spare] = place

    def placed(self, change: Transition, topology: Topology) -> Transition:
        """The transition at the place of its host or node. Anything wider stays where it is."""
        selection, size = change.selection, topology.gpus_per_host
        if not (gpus := selection.gpus):
            return change
        first, last = gpus[0] // size, gpus[-1] // size
        unit = 1 if first == last else self._per_node
        shift = (int(self.places[first]) // unit - first // unit) * unit * size
        if not shift or first // unit != last // unit:
            return change
        start, stop, each = gpus.start + shift, gpus.stop + shift, topology.gpus_in(selection.kind)
        if selection.kind == "nic_link":
            planes = range(selection.axes[1][0], selection.axes[1][-1] + 1)
            return replace(change, selection=topology.nic_links(range(start, stop), planes))
        moved = topology.numbered(selection.kind, range(start // each, stop // each))
        return replace(change, selection=moved)
