"""The faults that are in force when a run ends."""

from collections.abc import Iterator, Sequence
from typing import Any

from twin.faults.timeline import Occurrence
from twin.scenario.faults import FaultTargets
from twin.scenario.targets.resolver import Resolver
from twin.study.explain.times import format_run_time
from twin.telemetry.folder.reader import RecordedRun
from twin.units import seconds


def still_down(run: RecordedRun, occurrences: Sequence[Occurrence]) -> list[dict[str, Any]]:
    """One entry for each target and kind, the oldest first."""
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    for since_ps, occurrence in sorted(_in_force(run, occurrences), key=lambda each: each[0]):
        first = occurrence.begins[0]
        fresh = {
            "target": first.target,
            "kind": first.kind,
            "since": format_run_time(since_ps, run.scenario.start),
            "since_s": seconds(since_ps),
            "before_run": first.detected,
            "elements": {},
        }
        entry = entries.setdefault((first.target, first.kind), fresh)
        entry["elements"] |= dict.fromkeys(change.selection.name for change in occurrence.begins)
    own = run.scenario.wired_names
    return [entry | {"elements": [*map(own.of, entry["elements"])]} for entry in entries.values()]


def _in_force(
    run: RecordedRun, occurrences: Sequence[Occurrence]
) -> Iterator[tuple[int, Occurrence]]:
    """The occurrences in force at the end, each with the time since when.

    A link that keeps failing is broken between its outages too. Random occurrences on many targets
    are the cluster's failure rate, and not one broken part.
    """
    scenario = run.scenario
    resolver = Resolver(scenario.names, scenario.fabric.topology)
    recurring = {
        index
        for index, fault in enumerate(scenario.faults)
        if fault.per_minute and FaultTargets(fault.target, True, resolver).count == 1
    }
    for occurrence in occurrences:
        fault = occurrence.fault
        since_ps = occurrence.start_ps - occurrence.key.flap * fault.period_ps
        last_flap_ps = since_ps + (fault.repeats - 1) * fault.period_ps
        if max(occurrence.end_ps, last_flap_ps) >= run.end_ps or occurrence.key.fault in recurring:
            yield since_ps, occurrence
