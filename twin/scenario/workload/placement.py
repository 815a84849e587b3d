"""Where a job's ranks sit: on given nodes in some order, or as a file lists them."""

import random
from typing import Annotated, Literal

import numpy as np

from twin.scenario.fabric.section import Fabric
from twin.scenario.model import SettingsModel
from twin.scenario.notation import FILE, integer
from twin.scenario.problems import Key, Problems
from twin.scenario.workload.rank_map import RankMap
from twin.scenario.workload.ranks import NODES
from workloads.program import Numbers


class PlacementKeys(SettingsModel):
    nodes: Annotated[tuple[range, ...] | None, NODES] = None
    """The nodes that the job runs on, written like `ranks`. By default all."""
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
        runs = self.nodes or [range(fabric.nodes)]
        firsts = fabric.gpus_per_node * np.concatenate([np.arange(r.start, r.stop) for r in runs])
        return np.add.outer(firsts, np.arange(self.used_per_node(fabric))).ravel()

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
    if placed.nodes and (highest := max(run[-1] for run in placed.nodes)) >= count:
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
    if placed.placement == "rail" and fabric.gpus_per_node == 1:
        problems.add((*key, "placement"), "rail needs fabric.gpus_per_node above 1")
