"""Tells of a deadlock in a lossless fabric."""

from collections.abc import Sequence

from twin.engine.packet.deadlocks import ring_of
from twin.engine.reports import Blocked, Full
from twin.engine.results import Event
from twin.scenario import Scenario, format_time
from twin.units import MS

QUIET_PS = MS
"""A job that makes no progress for this long is looked at, and then ever less often."""
_MOST_NAMED = 16


def verdict(found: Sequence[Blocked | Full], scenario: Scenario, now_ps: int) -> Event | None:
    if not (ring := ring_of(found)):
        return None
    own = scenario.own_names
    ports = [own.port(each.port) for each in ring]
    shown = ports if len(ports) <= _MOST_NAMED else [*ports[:_MOST_NAMED], "..."]
    kind = "credit" if scenario.transport.has_link_credits else "PFC"
    since_ps = max(each.since_ps for each in ring)
    message = (
        f"A {kind} deadlock has stopped the fabric since {format_time(since_ps)}. Each of these "
        f"{len(ports)} ports waits for the next to send: {' -> '.join([*shown, ports[0]])}."
    )
    return Event(now_ps, "stall", message, {"cause": f"{kind.lower()}_deadlock", "ports": ports})
