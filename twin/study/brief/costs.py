"""Costs as a brief writes them: in GPU-hours, and in money if a GPU-hour has a price."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from twin.errors import OptionError
from twin.io.numbers import SMALL
from twin.telemetry.wording import format_number

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩]|[A-Z]{3}"
_PRICE = re.compile(rf"({_CURRENCY})?\s*([0-9.,]+)\s*({_CURRENCY})?")
_FEWEST_HOURS = 0.01


class Price(NamedTuple):
    per_gpu_hour: float
    currency: str

    def of(self, gpu_hours: float) -> str:
        money = abs(gpu_hours * self.per_gpu_hour)
        amount = f"{money:,.2f}" if 0.1 <= money < 100 else format_number(money)
        return "-" * (gpu_hours < 0) + self.currency + " " * self.currency.isalpha() + amount

    def __str__(self) -> str:
        return f"Money is GPU-hours at your price of {self.of(1)} each."


def read_price(given: str | float | None) -> Price | None:
    """A bare number is in dollars."""
    if given is None:
        return None
    match = _PRICE.fullmatch(str(given).strip().upper())
    try:
        if match and not (match[1] and match[3]) and (amount := float(SMALL.read(match[2]))):
            return Price(amount, match[1] or match[3] or "$")
    except ValueError:
        pass
    raise OptionError(f"--gpu-hour-price: {given!r} is not a price like 2.50 or '2.10 EUR'")


def cost_writer(price: Price | None, gpu_hours: Iterable[float]) -> Callable[[float], str]:
    """Writes costs in the one unit that suits the largest of these."""
    is_small = 0 < max(map(abs, gpu_hours), default=0) < _FEWEST_HOURS
    factor, unit = (3600, "GPU-seconds") if is_small else (1, "GPU-hours")

    def write(hours: float) -> str:
        time = f"{format_number(factor * hours)} {unit}"
        return f"{price.of(hours)} ({time})" if price else time

    return write


def price_note(price: Price | None) -> dict[str, str]:
    return {"Money": str(price)} if price else {}
