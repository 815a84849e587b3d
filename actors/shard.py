"""What an actor asks of the shard that it hosts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

NEVER = 2**62
"""A time after every event, in picoseconds."""


@dataclass(frozen=True)
class Wire:
    """The packets that a shard sends and accepts."""

    dtype: np.dtype[Any]
    """Unsigned integer fields. Those with the same offset and width are names of one word."""
    bounds: Mapping[str, tuple[int, int]]
    """Lowest and highest value that this shard accepts in a field. Other fields take any value."""
    payload_bytes: int
    """Width of a packet's row of payload; 0 when packets carry none."""
    second_kind: tuple[str, int] | None = None
    """A one-byte field, and the value from which a packet is of a second kind. The kinds are sent
    apart, since packets of one kind have more in common. So a batch may arrive in another order."""


class Batch(NamedTuple):
    """Packets on their way from one shard to another. Both arrays are contiguous."""

    packets: NDArray[Any]
    payloads: NDArray[np.uint8]
    """One row for each packet."""
    rows: NDArray[np.int32] | None = None
    """The rows of both that belong to the batch, if not all do. It spares an outbox a copy."""

    @property
    def size(self) -> int:
        return len(self.packets if self.rows is None else self.rows)


class LowerBound(NamedTuple):
    """What the other shards must know to agree on the next round."""

    next_ps: int
    """The earliest of the shard's own events and of the packets in its last outbox, or NEVER."""
    unfinished: int
    failed: bool


class Shard(Protocol):
    """A part of a simulation. It keeps no reference to an inbox, whose arrays may be reused."""

    wire: Wire

    def advance(self, until_ps: int, inbox: Sequence[Batch]) -> Sequence[Batch]:
        """Take the inbox and simulate everything before `until_ps`.

        Returns a batch for each shard of the run, in their order, valid until the next call. Its
        own is empty. Called with the time at which it already stands, it only takes the inbox.
        """

    def lower_bound(self) -> LowerBound: ...
