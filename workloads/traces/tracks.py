"""What a trace says, in the trace's own ranks and before they have GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from workloads.program import Groups, Numbers

LONGEST_PS = 24 * 3600 * 10**12
LARGEST_BYTES = 2**50

Kind = Literal[
    "all_reduce",
    "reduce_scatter",
    "all_gather",
    "all_to_all",
    "broadcast",
    "reduce",
    "gather",
    "scatter",
    "barrier",
]


class TraceError(ValueError):
    """A trace was refused. The message names the file."""


@dataclass(frozen=True, eq=False)
class Exchange:
    """A collective. Its root, if it has one, is the first of each group."""

    kind: Kind
    groups: Groups
    size_bytes: int
    """The whole buffer of one rank."""


@dataclass(frozen=True, eq=False)
class Sends:
    sources: Numbers
    destinations: Numbers
    sizes_bytes: Numbers


Op = int | Exchange | Sends
"""A number is compute, in picoseconds. Tracks that meet in an op hold the same object."""
Task = tuple[Op, tuple[int, ...]]
"""An op, and the earlier tasks that it waits for."""


@dataclass(frozen=True, eq=False)
class Track:
    """Ranks that do the same tasks."""

    ranks: Numbers
    tasks: Sequence[Task]
    cohort: int = 1

    @property
    def is_idle(self) -> bool:
        return all(
            op == 0 or (isinstance(op, Exchange) and op.groups.size == 1) for op, _ in self.tasks
        )
