"""Words that several of the import's messages need."""

from collections.abc import Iterable
from decimal import Decimal

from twin.io.device_names import PortId, natural

_MOST_NAMED = 8


def listed(ports: Iterable[PortId]) -> str:
    names = sorted(map(str, ports), key=natural)
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def percent(share: float) -> str:
    return f"{Decimal(f'{share * 100:g}'):f}%"
