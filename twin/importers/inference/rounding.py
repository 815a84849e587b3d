"""Rounds rates of loss, since hybrid fidelity pays for each different one."""

from collections.abc import Sequence
from decimal import Decimal
from math import log10

from twin.importers.evidence import NEVER, Outage

_MOST_EXACT_RATES = 8


def rounded(losses: Sequence[Outage]) -> list[Outage]:
    """Rates of two digits, or of 1, 2 and 5 if many. Neighbours that then agree are joined."""
    for rounding in (_two_digits, _one_two_five):
        rates = [rounding(each.amount or 0) for each in losses]
        if len(set(rates)) <= _MOST_EXACT_RATES:
            break
    joined: list[Outage] = []
    for each, rate in zip(losses, rates, strict=True):
        each = each._replace(amount=rate, remark=f"{each.amount:.2g} = {each.remark}")
        last = joined[-1] if joined else each._replace(end_us=NEVER)
        if (last.port, last.side, last.amount, last.end_us) == (
            each.port,
            each.side,
            rate,
            each.start_us,
        ):
            remark = last.remark.removesuffix(", and then alike") + ", and then alike"
            joined[-1] = last._replace(end_us=each.end_us, remark=remark)
        else:
            joined.append(each)
    return joined


def _two_digits(rate: float) -> float:
    return float(f"{rate:.2g}")


def _one_two_five(rate: float) -> float:
    power = Decimal(rate).adjusted()
    steps = (float(f"{digit}e{power}") for digit in (1, 2, 5, 10))
    return min(steps, key=lambda step: abs(log10(step / rate)))
