"""Where a job's ranks sit: on given nodes in some order, or as a file lists them."""

import random
from typing import Annotated, Literal

import numpy as np

from twin.scenario.fabric.section import Fabric
from twin.scenario.model import SettingsModel
from twin.scenario.notation import FILE, integer
from twin.scenario.problems import Key, Problems
from twin.scenario.workload.rank_map import RankMap
from twin.scenario.workload.ranks import NODES, NamedHosts
from workloads.program import Numbers


class PlacementKeys(SettingsModel):
    nodes: Annotated[tuple[range, ...] | NamedHosts | None, NODES] = None
    """The nodes that the job runs on, written like `ranks`, or hosts and nodes by name, as in
    `srv[1101-1108]`. By default all, but for hosts with a NIC that `fabric.file` shows no cable
    for."""
    gpus_used_per_node: Annotated[int | None, integer(1, 1024)] = None
    """The job has the first so many GPUs of each of its nodes, and the other hosts are its spares.
    By default it has them all."""
    placement: Literal["in_order", "rail", "random"] = "in_order"
    """Ranks fill one node after another; or take the first GPU of every node, then the second (with
    a `model`, a tensor-parallel group at a time); or fill nodes shuffled by the seed."""
    rank_map: Annotated[RankMap | None, FILE] = None
    """In place of the three above: a file with a line for each rank, which names its
    GPU."""

    def unused(self) -> set[str]:
        return super().unused() | ({"placement"} if self.rank_map else set())

    def used_per_node(self, fabric: Fabric) -> int:
        return self.gpus_used_per_node or fabric.gpus_per_node

    def gpus(self, fabric: Fabric) -> Numbers:
        """The job's GPUs, in the order given."""
        if self.rank_map:
            return np.array(self.rank_map.gpus, np.int64)
        gpus, used = self._offered(fabric), self.gpus_used_per_node
        if used is None:
            return gpus
        nodes = gpus // fabric.gpus_per_node
        order = np.argsort(nodes, kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(gpus)) - np.searchsorted(nodes[order], nodes[order])
        return np.compress((places < used) & (np.bincount(nodes)[nodes] >= used), gpus)

    def _offered(self, fabric: Fabric) -> Numbers:
        """All the GPUs that the job may have."""
        if isinstance(self.nodes, NamedHosts):
            return np.array(self.nodes.gpus, np.int64)
        size, runs = fabric.gpus_per_node, self.nodes or [range(fabric.nodes)]
        gpus = np.concatenate([np.arange(run.start * size, run.stop * size) for run in runs])
        if (wiring := fabric.wiring) is None:
            return gpus
        unfit = wiring.vacant_gpus + (() if self.nodes else wiring.cut_off_gpus)
        return np.compress(~np.isin(gpus, unfit), gpus)

    def gpus_by_rank(self, fabric: Fabric, seed: int, together: int = 1) -> Numbers:
        """Each rank's GPU. With `rail`, `together` ranks in a row go on one node."""
        gpus = self.gpus(fabric)
        nodes, places = np.divmod(gpus, fabric.gpus_per_node)
        if self.placement == "rail":
            return gpus[np.argsort(places // together, kind="stable")]
        if self.placement == "random":
            generator = random.Random(f"{seed}/placement")
            draws = np.array([generator.random() for _ in range(nodes.max() + 1)])
            return gpus[np.argsort(draws[nodes], kind="stable")]
        return gpus


def check_placement(placed: PlacementKeys, key: Key, fabric: Fabric, problems: Problems) -> None:
    for name in ("nodes", "gpus_used_per_node", "placement"):
        if placed.rank_map and placed.given(name):
            problems.add((*key, name), "cannot go with rank_map, which places every rank")
    count = fabric.gpus // fabric.gpus_per_node
    runs = () if isinstance(placed.nodes, NamedHosts) else placed.nodes or ()
    if runs and (highest := max(run[-1] for run in runs)) >= count:
        problems.add(
            (*key, "nodes"),
            f"there is no node {highest}: {fabric.gpus} GPUs with fabric.gpus_per_node "
            f"{fabric.gpus_per_node} make nodes 0 to {count - 1}",
        )
    if placed.used_per_node(fabric) > fabric.gpus_per_node:
        problems.add(
            (*key, "gpus_used_per_node"),
            f"must be at most fabric.gpus_per_node, {fabric.gpus_per_node}; that is the NVLink "
            "domain, which fabric.system also sets",
        )
    elif not placed.rank_map and not problems.under(*key, "nodes"):
        _check_enough(placed, key, fabric, problems)
    if placed.placement == "rail" and fabric.gpus_per_node == 1:
        problems.add((*key, "placement"), "rail needs fabric.gpus_per_node above 1")


def _check_enough(placed: PlacementKeys, key: Key, fabric: Fabric, problems: Problems) -> None:
    """A node with too few GPUs is passed over, unless the job asks for it."""
    counts = np.bincount(placed._offered(fabric) // fabric.gpus_per_node)
    counts, used = counts[counts > 0], placed.gpus_used_per_node or 1
    if not len(counts):
        problems.add((*key, "nodes"), "leaves the job no host that has all its NICs")
    elif (has := counts.min() if placed.nodes else counts.max()) < used:
        which = "one of the job's nodes has only" if placed.nodes else "no node has more than"
        problems.add((*key, "gpus_used_per_node"), f"is {used}, but {which} {has} GPUs for it")
