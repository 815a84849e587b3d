"""Sets of a fabric's elements, which is what a target stands for. `Topology` makes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from twin.topology.graph import Numbers

ElementKind = Literal["gpu", "host", "node", "nic", "plane", "switch", "nic_link", "link"]


@dataclass(frozen=True)
class Selection:
    """Elements of one kind, by their numbers. A link's number is the lower of its two ports.

    A fabric has too many links to list, so the numbers are the sums of one term from each axis,
    with the last axis changing fastest. The second axis of NIC links is their planes.
    """

    kind: ElementKind
    axes: tuple[Sequence[int], ...]
    name: str = field(compare=False)
    gpus: range = range(0)
    """The GPUs whose host, node, NIC or NIC links these are. Switches and planes have none."""

    @property
    def computes(self) -> bool:
        """Whether its elements are GPUs, or hold some."""
        return self.kind in ("gpu", "host", "node")

    @property
    def count(self) -> int:
        return math.prod(map(len, self.axes))

    @property
    def numbers(self) -> Numbers:
        terms = (
            np.arange(axis.start, axis.stop, axis.step) if isinstance(axis, range) else axis
            for axis in self.axes
        )
        return np.ravel(reduce(np.add.outer, terms))

    def number(self, index: int) -> int:
        if not 0 <= index < self.count:
            raise IndexError(f"{self.name} has no element {index}")
        number = 0
        for axis in reversed(self.axes):
            index, offset = divmod(index, len(axis))
            number += axis[offset]
        return number


class Part(NamedTuple):
    """What one built-in name selects."""

    selection: Selection
    wildcard: bool
    upper_end_first: bool = False
    """For a link: whether the end further from the NIC was named first."""


def only(number: int) -> range:
    return range(number, number + 1)


def index_of(axis: range) -> str:
    """How a name writes an axis: as its one number, or as a wildcard."""
    return str(axis[0]) if len(axis) == 1 else "*"


def axis_of(index: str, count: int, form: str) -> range:
    """Reads one index of a name. `form` is the name with {} in the place of that index."""
    if index == "*":
        return range(count)
    if int(index) >= count:
        last = form.format(count - 1)
        valid = f"{form.format(0)} to {last}" if count > 1 else f"only {last}"
        raise ValueError(f"there is no {form.format(index)}; this fabric has {valid}")
    return only(int(index))
