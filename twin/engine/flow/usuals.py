"""Has the healthy close-ups taken that streams wait for, and stretches the model's ops by them."""

from typing import NamedTuple

import numpy as np

from twin.engine.closeups.findings import Stretches, Usual
from twin.engine.closeups.studio import Studio
from twin.engine.flow.build import Built
from twin.engine.flow.state import Model
from twin.jit import F64, table_of
from workloads import Program


def stretch(model: Model, stretches: Stretches) -> None:
    """Its ops are those that the stretches are for."""
    ops = np.flatnonzero(model.ops["packets"] > 0)
    by_op = np.broadcast_to(stretches.by_op, (len(model.ops), 2))
    for name, column in zip(("first_stretch", "stretch"), by_op[ops].T, strict=True):
        model.shapes[name][model.ops["shape"][ops]] = column
    model.step_factors = table_of(F64, stretches.by_step)


class Chain(NamedTuple):
    """A rehearsed job in which every rank goes through several ops on the fabric, in turn."""

    ops: list[int]
    stretches: Stretches


def _is_chain(program: Program) -> bool:
    role, *others = program.roles
    return not others and all(place - 1 in after for place, after in enumerate(role.after) if place)


class Usuals:
    def __init__(self, built: Built, program: Program, studio: Studio) -> None:
        self._built, self._model, self._studio = built, built.model, studio
        self._nodes, self._is_rehearsed = program.nodes, False
        self.by_shape: dict[int, Usual] = {}
        self.chain: Chain | None = None

    def supply(self) -> None:
        """Take the close-up that the model wants."""
        model = self._model
        if not self._is_rehearsed:
            self._is_rehearsed = True
            self._rehearse()
        self._take(int(model.flows["op"][model.streams["flow"][model.wanted_stream]]))

    def _take(self, op: int) -> Usual:
        shapes, shape = self._model.shapes, int(self._model.ops["shape"][op])
        if shape not in self.by_shape:
            (key, setting), seats = self._built.shapes[shape], self._built.wiring_of_op[op].seats
            self.by_shape[shape] = usual = self._studio.usual(key, self._nodes[op], seats, setting)
            shapes["first_stretch"][shape], shapes["stretch"][shape] = usual.stretches
        return self.by_shape[shape]

    def _rehearse(self) -> None:
        """Job 0's ops come first in the program."""
        if (take := self._studio.rehearsal()) is None:
            return
        by_op, wirings = np.ones((len(take.program.nodes), 2)), self._built.wiring_of_op
        ops = [op for op in range(len(by_op)) if op in wirings and wirings[op].connections]
        for op in ops:
            by_op[op] = self._take(op).stretches
        if ops and (found := self._studio.rehearse(take, by_op)):
            factors, usual = found
            self._model.step_factors = table_of(F64, factors)
            if len(ops) > 1 and _is_chain(take.program):
                self.chain = Chain(ops, Stretches(by_op[:, 1:] * factors.mean()))
            self.by_shape |= dict.fromkeys(self._model.ops["shape"][ops].tolist(), usual)
