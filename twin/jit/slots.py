"""Lends out the rows of a table. Kernels take and give; Python adds rows between their calls."""

import numpy as np

from twin.jit import I32, State, Table, grown, inline


class Slots(State):
    free: Table[I32]
    """A stack, so that the row given back last, which is still in the cache, goes out first."""
    free_count: int

    def reserve(self, count: int) -> int:
        """Make sure that so many rows are free. Returns the length that the table must have."""
        before = len(self.free)
        if self.free_count < count:
            self.free = grown(self.free, before + count - self.free_count)
            kept, added = self.free[: self.free_count].copy(), len(self.free) - before
            self.free[:added] = np.arange(len(self.free) - 1, before - 1, -1, dtype=np.int32)
            self.free_count += added
            self.free[added : self.free_count] = kept
        return len(self.free)


@inline
def take(slots: Slots) -> int:
    if slots.free_count == 0:
        raise MemoryError("a pool overflowed")
    slots.free_count -= 1
    return slots.free[slots.free_count]


@inline
def give(slots: Slots, row: int) -> None:
    slots.free[slots.free_count] = row
    slots.free_count += 1
