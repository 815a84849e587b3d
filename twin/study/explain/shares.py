"""Shares a joint effect among suspects, in a number of trials that grows with their logarithm."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

Suspect = TypeVar("Suspect", bound=Hashable)


def shares_of(
    suspects: Sequence[Suspect], effect: Callable[[frozenset[Suspect]], float], noise: float
) -> dict[Suspect, float]:
    """What each adds to those before it, averaged over their order and its reverse.

    For two, that is the Shapley value: those that do harm only together, or that hide each other,
    share it. A range of suspects that adds no more than the noise is cleared as a whole.
    """
    shares: dict[Suspect, float] = {}

    def search(order: Sequence[Suspect], low: int, high: int) -> None:
        added = effect(frozenset(order[:high])) - effect(frozenset(order[:low]))
        if added > noise and high - low == 1:
            shares[order[low]] = shares.get(order[low], 0) + added / 2
        elif added > noise:
            search(order, low, (low + high) // 2)
            search(order, (low + high) // 2, high)

    for order in (suspects, suspects[::-1]) if suspects else ():
        search(order, 0, len(suspects))
    return shares
