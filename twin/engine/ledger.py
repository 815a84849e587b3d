"""Puts together what the ranks have ended, into the steps, collectives and flows of the job."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.ranks.build import participants
from twin.engine.ranks.state import COMPUTED, OP_ENDED, STEP_ENDED, TRANSFER_ENDED, Ending
from twin.engine.results import Collective, Flow, Step
from workloads import Program, Transfers

_KEY = ("step", "kind", "op", "item")


def merged(endings: NDArray[Any]) -> NDArray[Any]:
    """One row for each thing ended, in order: the latest start, the latest end and its rank."""
    if len(endings) == 0:
        return endings.copy()
    keys = [endings[name] for name in reversed(_KEY)]
    endings = endings[np.lexsort((endings["rank"], -endings["end_ps"], *keys))]
    differs = np.any([np.diff(endings[name], prepend=-1) != 0 for name in _KEY], axis=0)
    firsts = np.flatnonzero(differs)
    rows: NDArray[Any] = endings[firsts]
    rows["start_ps"] = np.maximum.reduceat(endings["start_ps"], firsts)
    rows["count"] = np.add.reduceat(endings["count"], firsts)
    return rows


def _columns(rows: NDArray[Any], kind: int, *names: str) -> Iterable[tuple[int, ...]]:
    chosen = rows[rows["kind"] == kind]
    return zip(*(chosen[name].tolist() for name in names), strict=True)


class Ledger:
    def __init__(self, program: Program) -> None:
        self._nodes = program.nodes
        self._ranks = len(participants(program))
        self._open = [np.zeros(0, Ending.dtype)]
        self._ranks_ended: Counter[int] = Counter()
        """By step."""
        self.steps = 0
        self.end_ps = 0
        """Of the last whole step."""

    def add(self, endings: Iterable[NDArray[Any]]) -> None:
        for rows in filter(len, endings):
            self._open.append(rows)
            for step, count in _columns(rows, STEP_ENDED, "step", "count"):
                self._ranks_ended[step] += count

    def close_steps(self, by_ps: int) -> tuple[list[Step], list[Collective], list[Flow]]:
        """Take out the steps that every rank had ended by then, with what they were made of."""
        if self._ranks_ended[self.steps] < self._ranks:
            return [], [], []
        steps, rows = [], merged(np.concatenate(self._open, dtype=Ending.dtype))
        ends = _columns(rows, STEP_ENDED, "step", "count", "end_ps", "rank")
        computes = _columns(rows, COMPUTED, "end_ps", "rank")
        for (number, count, end_ps, rank), compute in zip(ends, computes, strict=True):
            if count < self._ranks or end_ps > by_ps:
                break
            steps.append(Step(number, self.end_ps, end_ps, rank, *compute))
            self.steps, self.end_ps = number + 1, end_ps
            del self._ranks_ended[number]
        closed, *self._open = np.split(rows, [np.searchsorted(rows["step"], self.steps)])
        ops = _columns(closed, OP_ENDED, "step", "op", "start_ps", "end_ps")
        collectives = [
            Collective(s, op, self._nodes[op].name, end - start) for s, op, start, end in ops
        ]
        return steps, collectives, self._flows(closed)

    def _flows(self, closed: NDArray[Any]) -> list[Flow]:
        flows = []
        for step, op, item, start_ps, end_ps in _columns(
            closed, TRANSFER_ENDED, "step", "op", "item", "start_ps", "end_ps"
        ):
            node = self._nodes[op]
            assert isinstance(node, Transfers)
            ends = int(node.sources[item]), int(node.destinations[item])
            flows.append(Flow(step, *ends, int(node.sizes_bytes[item]), start_ps, end_ps))
        return flows
