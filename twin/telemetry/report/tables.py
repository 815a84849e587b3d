"""faults.csv and links.csv."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from twin.engine.results import OF_QUEUES, PortStats
from twin.io.csv_writer import csv_text
from twin.scenario.targets.own_names import OwnNames
from twin.telemetry.report.fault_costs import OccurrenceCost
from twin.topology.interface import Topology
from twin.units import exact_seconds

FAULT_COLUMNS = (
    *("fault", "kind", "target", "start_s", "carrier_lost_s", "end_s"),
    *("lost", "last_lost_s", "recovery_s", "steps", "mean_step_s", "max_step_s"),
)


class LinkEnd(NamedTuple):
    """A row of links.csv: one port, and what it sent along its link. None is unknown."""

    link: str
    device: str
    port: int | str
    lost: int
    trimmed: int | None
    marked: int | None
    peak_queue_bytes: int | None
    queue_bytes: int | None
    sent_bytes: int | None


def worst_links(
    topology: Topology, own: OwnNames, port_stats: PortStats | None, is_hybrid: bool
) -> list[LinkEnd]:
    """The ends of links, the worst first: by losses, then by trims, and so on along the row."""
    ends = []
    for load in port_stats.ports if port_stats else ():
        port = int(load["port"])
        counts = (int(load[name]) for name in LinkEnd._fields[3:])
        name = topology.labels.ports[port] if topology.labels else topology.place_of(port).port
        ends.append(LinkEnd(own.link(port), own.device(port), name, *counts))
    ends.sort(key=lambda end: end[3:], reverse=True)
    if not is_hybrid:
        return ends
    unknown: dict[str, Any] = dict.fromkeys(OF_QUEUES)
    return [end._replace(sent_bytes=end.sent_bytes or None, **unknown) for end in ends]


def links_csv(ends: Iterable[LinkEnd]) -> str:
    return csv_text([LinkEnd._fields, *ends])


def faults_csv(occurrences: Iterable[OccurrenceCost]) -> str:
    return csv_text([FAULT_COLUMNS, *map(_fault_row, occurrences)])


def _fault_row(cost: OccurrenceCost) -> tuple[object, ...]:
    return (
        cost.fault,
        cost.kind,
        " ".join(cost.target.splitlines()),
        *map(_seconds, (cost.start_ps, cost.carrier_lost_ps, cost.end_ps)),
        cost.lost,
        *map(_seconds, (cost.last_lost_ps, cost.recovery_ps)),
        cost.steps,
        *map(_seconds, (cost.mean_step_ps, cost.slowest_step_ps if cost.steps else None)),
    )


def _seconds(time_ps: int | None) -> str:
    return "" if time_ps is None else exact_seconds(time_ps)
