"""Checks on what callers pass, since kernels trust their arguments."""

import operator
from typing import SupportsIndex


def whole_number(value: SupportsIndex, name: str, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    number = operator.index(value)
    if not low <= number <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {number}")
    return number
