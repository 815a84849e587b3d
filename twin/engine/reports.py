"""What a shard tells the driver at each pause."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engine.results import FaultLosses, Totals
from twin.scenario import Scenario
from twin.transport.ev import evs
from twin.transport.nic.state import Recovery

_PACKETS = (
    *("data", "retransmitted", "trimmed", "lost", "control"),
    *("placed", "duplicate", "refused", "marked", "control_lost"),
)
_ENDING_KEY = ("step", "kind", "op", "item")


class QpFailure(NamedTuple):
    time_ps: int
    rank: int
    peer: int
    cause: int
    retries: int
    count_at_once: int
    """QPs of its shard and job that failed at that same instant, itself included."""
    job: int = 0

    def turn(self) -> tuple[int, int, int]:
        """At one instant all shards must tell of the same job. Job 0 is last: it ends the run."""
        return self.time_ps, -self.job, self.rank


class Waiter(NamedTuple):
    step: int
    op: int
    rank: int
    unanswered: tuple[int, ...]
    """Peers that have not acknowledged its Writes."""
    pieces_missing: int


class OpenOp(NamedTuple):
    """A collective or a transfer that a rank of job 0 has begun and not ended."""

    start_ps: int
    step: int
    op: int
    rank: int


def earliest_of_each(*columns: NDArray[Any]) -> list[OpenOp]:
    """From the fields of many, the one that began first in each op."""
    rows = np.column_stack(columns)[np.lexsort(columns[::-1])]
    return [*map(OpenOp._make, rows[np.unique(rows[:, 2], return_index=True)[1]].tolist())]


class Blocked(NamedTuple):
    """A port that has data, and may not send it."""

    port: int
    peer: int
    since_ps: int
    terms: tuple[int, int]
    """The limit, and with credits the bytes sent, as this end knows them."""


class Full(NamedTuple):
    """A port whose packets all wait at blocked ports."""

    port: int
    waits_at: frozenset[int]
    terms: tuple[int, int]


@dataclass
class Counters:
    """Sums since the start of the run, but for `evs`."""

    posted_bytes: int = 0
    checked_bytes: int = 0
    plane_bytes: Counter[int] = field(default_factory=Counter)
    """Payload delivered, by plane."""
    evs: Counter[int] = field(default_factory=Counter)
    """How many EVs are in each state at present."""
    events: Counter[str] = field(default_factory=Counter)
    """Packets, recoveries and reordering, under the names of the kernels' counters."""


@dataclass
class Report:
    counters: Counters
    endings: NDArray[Any]
    """The `Ending` records since the last report."""
    reordered_max_psns: int = 0
    progress_ps: int = 0
    settled_ps: int = 0
    """When job 0 last made progress, and when its last rank or Write ended."""
    failure: QpFailure | None = None
    """The first of any job that has not been halted since."""
    fault_losses: list[FaultLosses] = field(default_factory=list)


class DetailedReport(NamedTuple):
    rank_endings: NDArray[Any]
    """The ends of ops and transfers that the report merges, rank by rank."""
    report: Report
    blockages: list[Blocked | Full]


def merged(endings: NDArray[Any]) -> NDArray[Any]:
    """One row for each thing ended, in order: the latest start, the latest end and its rank."""
    if len(endings) == 0:
        return endings.copy()
    keys = [endings[name] for name in reversed(_ENDING_KEY)]
    endings = endings[np.lexsort((endings["rank"], -endings["end_ps"], *keys))]
    differs = np.any([np.diff(endings[name], prepend=-1) != 0 for name in _ENDING_KEY], axis=0)
    firsts = np.flatnonzero(differs)
    rows: NDArray[Any] = endings[firsts]
    rows["start_ps"] = np.maximum.reduceat(endings["start_ps"], firsts)
    rows["count"] = np.add.reduceat(endings["count"], firsts)
    return rows


def sum_counters(reports: Iterable[Report], *more: Counters) -> Counters:
    sums = Counters()
    for each in (*(report.counters for report in reports), *more):
        sums.posted_bytes += each.posted_bytes
        sums.checked_bytes += each.checked_bytes
        sums.plane_bytes.update(each.plane_bytes)
        sums.evs.update(each.evs)
        sums.events.update(each.events)
    return sums


def totals_of(reports: Sequence[Report], scenario: Scenario, *more: Counters) -> Totals:
    sums = sum_counters(reports, *more)
    counts = sums.events
    plane_bytes = tuple(sums.plane_bytes[plane] for plane in range(scenario.fabric.planes))
    # These include the counts that only some transports and fabrics have.
    others = sorted(counts.keys() - {*_PACKETS, "reordered", "reordered_total_psns"})
    return Totals(
        posted_bytes=sums.posted_bytes,
        delivered_bytes=sum(plane_bytes),
        checked_bytes=sums.checked_bytes,
        plane_bytes=plane_bytes,
        packets={name: counts[name] for name in _PACKETS},
        recovery={name: counts[name] for name in (*Recovery().values(), *others)},
        reordering={
            "packets": counts["reordered"],
            "total_psns": counts["reordered_total_psns"],
            "max_psns": max(each.reordered_max_psns for each in reports),
        },
        evs=_evs(sums.evs, scenario),
    )


def _evs(counts: Counter[int], scenario: Scenario) -> dict[str, int]:
    """The flow model follows only MRC's EVs, and not the moments for which one is skipped."""
    by_state = {
        "good": counts[evs.GOOD],
        "skip": counts[evs.SKIP],
        "assumed_bad": counts[evs.ASSUMED_BAD] + counts[evs.ABANDONED],
        "denied": counts[evs.DENIED],
    }
    if scenario.fidelity == "packet":
        return by_state
    del by_state["skip"]
    return by_state if scenario.transport.has_probes else {}
