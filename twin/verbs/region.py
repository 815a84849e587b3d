"""Registered memory."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from twin.verbs.cards import Cards

if TYPE_CHECKING:
    from twin.verbs.nic import Nic


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view, never a copy."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"only a NumPy array can be registered, not a {type(array).__name__}")
    if array.dtype.hasobject:
        raise ValueError("the array holds references to objects, which cannot be written as bytes")
    if not array.flags.c_contiguous:
        raise ValueError("the array is not C-contiguous; register np.ascontiguousarray(array)")
    if not array.flags.writeable:
        raise ValueError("the array is read-only; register array.copy()")
    return np.asarray(array).reshape(-1).view(np.uint8)


class Region:
    """An array that a NIC reads and writes in place. `Nic.register` makes one."""

    def __init__(self, nic: "Nic", cards: Cards, array: NDArray[Any]) -> None:
        self._nic, self._array, self._bytes = nic, array, _bytes_of(array)
        self._r_key = cards.register(nic.number, self._bytes)

    @property
    def array(self) -> NDArray[Any]:
        """The very array that was registered."""
        return self._array

    def __repr__(self) -> str:
        return f"<Region of {len(self._bytes)} bytes on nic{self._nic.number}>"
