"""Costs as a brief writes them: in GPU-hours, and in money if a GPU-hour has a price."""

import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from twin.errors import OptionError
from twin.io.numbers import Numbers
from twin.telemetry.wording import format_number

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩]|[A-Z]{3}"
_PRICE = re.compile(rf"({_CURRENCY})?\s*([0-9.,]+)\s*({_CURRENCY})?")
_FEWEST_HOURS = _CENT = 0.01
_DECADES = 3
"""A cost so many powers of ten below the largest is not spelt out."""


class Price(NamedTuple):
    per_gpu_hour: float
    currency: str

    def of(self, gpu_hours: float) -> str:
        money = gpu_hours * self.per_gpu_hour
        if 0 < abs(money) < _CENT:
            return f"under {self._sign}{_CENT}"
        return f"{'-' * (money < 0)}{self._sign}{abs(money):,.{2 * (0 < abs(money) < 100)}f}"

    @property
    def _sign(self) -> str:
        return self.currency + "\N{NO-BREAK SPACE}" * self.currency.isalpha()

    def __str__(self) -> str:
        amount = re.sub("0{1,4}$", "", f"{self.per_gpu_hour:,.6f}")
        return f"At your price of {self._sign}{amount} for a GPU-hour."


def read_price(given: str | float | None) -> Price | None:
    """A bare number is in dollars."""
    if given is None:
        return None
    match = _PRICE.fullmatch(str(given).strip().upper())
    try:
        if match and not (match[1] and match[3]) and (amount := float(Numbers().read(match[2]))):
            return Price(amount, match[1] or match[3] or "$")
    except ValueError:
        pass
    raise OptionError(f"--gpu-hour-price: {given!r} is not a price like 2.50 or '2.10 EUR'")


def cost_writer(price: Price | None, gpu_hours: Iterable[float]) -> Callable[[float], str]:
    """Writes costs in the one unit that suits the largest of these."""
    largest = max(map(abs, gpu_hours), default=0)
    factor, unit = (3600, "GPU-seconds") if 0 < largest < _FEWEST_HOURS else (1, "GPU-hours")
    least = 10.0 ** (math.floor(math.log10(factor * largest)) - _DECADES) if largest else 0

    def write(hours: float) -> str:
        amount = factor * hours
        number = (
            f"under {format_number(least)}" if 0 < abs(amount) < least else format_number(amount)
        )
        return f"{price.of(hours)} ({number} {unit})" if price else f"{number} {unit}"

    return write


def price_note(price: Price | None) -> dict[str, str]:
    return {"Money": str(price)} if price else {}
