"""Carries a run's faults into the replay of one of its moments."""

from dataclasses import replace
from typing import Any

from twin.engine.driver.seating import Seating
from twin.engine.flow.capacity.model import is_about_compute
from twin.engine.results import Event
from twin.faults.timeline import Occurrence, OccurrenceId, Timeline, Transition
from twin.jit import NEVER
from twin.scenario import Scenario
from twin.scenario.fault_kinds import FAULT_KINDS
from twin.scenario.saving import entries_of
from twin.scenario.targets.resolver import Resolver, expand
from twin.units import TIME

_RECURRENCE = ("at", "for", "silent_for", "every", "times", "stagger", "per_minute")


def changes_within(occurrence: Occurrence, from_ps: int, until_ps: int) -> bool:
    times_ps = [occurrence.end_ps]
    if occurrence.fault.at_ps is not None:
        times_ps += occurrence.start_ps, occurrence.carrier_lost_ps
    return any(from_ps <= time_ps < until_ps for time_ps in times_ps)


def _is_on_fabric(change: Transition) -> bool:
    return not (change.effect == "slow" and is_about_compute(change))


class FaultHistory:
    """Follows the faults on the fabric beside a run, and keeps the first stage of each."""

    def __init__(self, scenario: Scenario) -> None:
        self._timeline = Timeline(scenario.fault_script)
        self._topology = scenario.fabric.topology
        self._seating = Seating(self._topology)
        self._occurrences: dict[OccurrenceId, Occurrence] = {}

    def next_change_ps(self, now_ps: int) -> int:
        """The time of the first transition that is not before `now_ps`."""
        for each in self._timeline.pop_before(now_ps):
            if begins := [c for c in each.begins if not c.key.stage and _is_on_fabric(c)]:
                placed = [self._seating.placed(change, self._topology) for change in begins]
                target = each.target if placed == begins else placed[0].selection.name
                self._occurrences[each.key.occurrence] = replace(each, begins=placed, target=target)
        next_ps = self._timeline.next_ps
        return NEVER if next_ps is None else next_ps

    def note(self, events: list[Event]) -> None:
        """Follows what restarts do with spares, which no scenario tells."""
        for event in events:
            if moves := event.details.get("hosts"):
                self.next_change_ps(event.time_ps)
                self._seating.move_in(dict(moves))
            if event.details.get("spare"):
                self.next_change_ps(event.time_ps)
                if occurrence := self._occurrences.get(tuple(event.details["strike"])):
                    occurrence.end_ps = event.time_ps

    def within(self, from_ps: int, until_ps: int) -> list[Occurrence]:
        self.next_change_ps(until_ps)
        occurrences = self._occurrences.values()
        return [each for each in occurrences if each.start_ps < until_ps and each.end_ps > from_ps]


def faults_for(
    occurrence: Occurrence, scenario: Scenario, origin_ps: int, is_known: bool
) -> list[dict[str, Any]]:
    """An occurrence as scenario entries, for a replay whose time 0 is `origin_ps`.

    An older occurrence comes at 0, or else `is_known`: the QPs avoid its paths from the start.
    """
    start_ps, entries = max(occurrence.start_ps, origin_ps), entries_of(occurrence.fault)
    entries = {key: value for key, value in entries.items() if key not in _RECURRENCE}
    if (own := occurrence.fault).period_ps:
        alike = (kind for kind, model in FAULT_KINDS.items() if model.effect == own.effect)
        once = (kind for kind in alike if kind not in FAULT_KINDS.owners("every"))
        entries["kind"] = next(once)
    if occurrence.end_ps < NEVER:
        entries["for"] = TIME.write(occurrence.end_ps - start_ps)
    if not is_known:
        entries["at"] = TIME.write(start_ps - origin_ps)
        if start_ps < occurrence.carrier_lost_ps < occurrence.end_ps:
            entries["silent_for"] = TIME.write(occurrence.carrier_lost_ps - start_ps)
    name = occurrence.target
    if name in scenario.names and len(
        expand(name, scenario.names, scenario.fabric.topology)
    ) == len(occurrence.begins):
        return [entries | {"target": name}]
    resolver = Resolver(scenario.names, scenario.fabric.topology)
    return [
        entries
        | {"target": resolver.unshadowed(part.selection.name)}
        | ({"direction": part.direction} if "direction" in entries else {})
        for part in occurrence.begins
    ]
