"""Where a job's ranks sit: on given nodes in some order, or as a file lists them."""

import random
import re
from collections.abc import Iterator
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

_SEPARATOR = re.compile(r"\s*[,;:=\t]\s*|\s+")
_COLUMNS = {1: ["gpu"], 2: ["rank", "gpu"]}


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
        if self.nodes is None:
            return np.arange(fabric.gpus)
        size = fabric.gpus_per_node
        return np.concatenate([np.arange(run.start * size, run.stop * size) for run in self.nodes])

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
    count = fabric.gpus // fabric.gpus_per_node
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
    for place, given_rank, gpu in _rows(decode(content, str(path)), str(path)):
        rank = len(gpus) if given_rank is None else given_rank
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


def _rows(text: str, name: str) -> Iterator[tuple[str, int | None, int]]:
    """Each line's place, its rank if it gives one, and its GPU. A header names the columns."""
    header: list[str] = []
    for number, line in enumerate(text.split("\n"), start=1):
        bare = line.partition("#")[0].replace('"', "").strip().lower()
        cells = _SEPARATOR.split(bare)
        if not any(cells):
            continue
        if "gpu" in cells and not header and not any(map(str.isdecimal, cells)):
            header = cells
            continue
        row = dict(zip(header or _COLUMNS.get(len(cells), []), cells, strict=False))
        rank, gpu = row.get("rank"), row.get("gpu", "").removeprefix("gpu")
        if not all(re.fullmatch("[0-9]{1,9}", cell) for cell in (gpu, rank) if cell is not None):
            raise ScenarioError(
                f"{name}:{number}: {line[:40]!r} is neither `GPU` nor `RANK GPU`, as `0 17`"
            )
        yield f"{name}:{number}", None if rank is None else int(rank), int(gpu)
