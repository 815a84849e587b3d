"""Where a job's ranks sit: on given nodes in some order, or as a file lists them."""

import random
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from twin.scenario.fabric import Fabric
from twin.scenario.model import Model
from twin.scenario.notation import choice
from twin.scenario.problems import Key, Problems, ScenarioError
from twin.scenario.ranks import NODES
from twin.scenario.text import decode, read_bytes
from workloads.program import Numbers

_ROW = re.compile(r"(?:(?:rank\s*)?([0-9]{1,9})\s*[\s,;:=]\s*)?(?:gpu\s*)?([0-9]{1,9})")
_HEADER = re.compile(r"(rank[\s,;]+)?gpu")


@dataclass(frozen=True)
class RankMap:
    name: str = field(compare=False)
    content: bytes = field(repr=False)
    gpus: tuple[int, ...] = field(repr=False, compare=False)


class Placed(Model):
    nodes: Annotated[tuple[range, ...] | None, NODES] = None
    """The nodes that the job runs on, in order: 3, 0-7, 0-3,8-11 or a list. By default all."""
    placement: Annotated[
        Literal["in_order", "rail", "random"], choice("in_order", "rail", "random")
    ] = "in_order"
    """Ranks fill one node after another, go across the nodes first, or fill shuffled nodes."""
    rank_map: RankMap | None = None
    """In place of nodes and placement: a file with a line for each rank, which names its GPU."""

    def unused(self) -> set[str]:
        return super().unused() | ({"placement"} if self.rank_map else set())

    def gpus(self, fabric: Fabric) -> Numbers:
        """The job's GPUs, in the order given."""
        if self.rank_map:
            return np.array(self.rank_map.gpus, np.int64)
        size = fabric.gpus_per_node
        runs = self.nodes or (range(fabric.gpus),)
        return np.concatenate(
            [np.arange(run.start * size, min(run.stop * size, fabric.gpus)) for run in runs]
        )

    def gpus_by_rank(self, fabric: Fabric, seed: int, together: int = 1) -> Numbers:
        """A rail takes `together` consecutive ranks from a node before it moves to the next."""
        gpus = self.gpus(fabric)
        nodes, places = np.divmod(gpus, fabric.gpus_per_node)
        if self.placement == "rail":
            return gpus[np.argsort(places // together, kind="stable")]
        if self.placement == "random":
            generator = random.Random(f"{seed}/placement")
            draws = np.array([generator.random() for _ in range(nodes.max() + 1)])
            return gpus[np.argsort(draws[nodes], kind="stable")]
        return gpus


def check_placement(placed: Placed, key: Key, fabric: Fabric, problems: Problems) -> None:
    for name in ("nodes", "placement"):
        if placed.rank_map and placed.given(name):
            problems.add((*key, name), "cannot go with rank_map, which places every rank")
    count = -(-fabric.gpus // fabric.gpus_per_node)
    if placed.nodes and (highest := max(run[-1] for run in placed.nodes)) >= count:
        problems.add(
            (*key, "nodes"),
            f"there is no node {highest}: {fabric.gpus} GPUs with fabric.gpus_per_node "
            f"{fabric.gpus_per_node} make nodes 0 to {count - 1}",
        )
    if placed.placement == "rail" and fabric.gpus_per_node == 1:
        problems.add((*key, "placement"), "rail needs fabric.gpus_per_node above 1")


def read_rank_map(path: Path, fabric_gpus: int) -> RankMap:
    content = read_bytes(path)
    gpus: dict[int, int] = {}
    ranks: dict[int, int] = {}
    for number, line in enumerate(decode(content, str(path)).split("\n"), start=1):
        text = line.partition("#")[0].replace('"', "").strip().lower()
        if not text or (not gpus and _HEADER.fullmatch(text)):
            continue
        place = f"{path}:{number}"
        if (row := _ROW.fullmatch(text)) is None:
            raise ScenarioError(
                f"{place}: {line[:40]!r} is neither `GPU` nor `RANK GPU`, as `0 17`"
            )
        rank, gpu = int(row[1] or len(gpus)), int(row[2])
        if gpu >= fabric_gpus:
            raise ScenarioError(f"{place}: there is no GPU {gpu}: they are 0 to {fabric_gpus - 1}")
        if rank in gpus:
            raise ScenarioError(f"{place}: rank {rank} is already on GPU {gpus[rank]}")
        if gpu in ranks:
            raise ScenarioError(f"{place}: GPU {gpu} already has rank {ranks[gpu]}")
        gpus[rank], ranks[gpu] = gpu, rank
    lacking = next(rank for rank in range(len(gpus) + 1) if rank not in gpus)
    if not gpus or lacking < len(gpus):
        raise ScenarioError(f"{path}: has no line for rank {lacking}; ranks count from 0")
    return RankMap(path.name, content, tuple(gpus[rank] for rank in range(len(gpus))))
