"""The driver's side of faults: feeds them to the shards ahead of time, and reports them after."""

from collections import Counter, deque
from dataclasses import replace

from twin.engine.driver.spares import Replacement, Shortage, Spares, none_left
from twin.engine.results import Event
from twin.faults.timeline import Timeline, Transition, TransitionKey
from twin.jit import NEVER
from twin.scenario import Scenario, format_time
from twin.scenario.fault_kinds import FAULT_KINDS
from twin.topology.selections import Selection
from workloads.program import Numbers

_AHEAD = 256
"""Transitions that the shards hold at most."""
_MOST_NAMED = 3
_MOST_WARNINGS = 10


def _event(change: Transition, is_spared: bool) -> Event:
    assert change.event is not None
    words = {
        "fault": FAULT_KINDS[change.kind].verb.format(percent=f"{change.value * 100:g}%"),
        "carrier_lost": "loses carrier",
        "repair": "is replaced by a spare" if is_spared else "is back",
    }
    details = {
        "kind": change.kind,
        "target": change.target,
        "fault": change.fault,
        "strike": list(change.key.occurrence),
        **({"spare": True} if is_spared else {}),
    }
    return Event(change.time_ps, change.event, f"{change.target} {words[change.event]}", details)


class FaultFeed:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._timeline = Timeline(scenario.fault_script)
        self._handed: deque[Transition] = deque()
        self._unhanded: list[Transition] = []
        """Transitions that go out before the timeline's next."""
        self._in_effect: dict[TransitionKey, Transition] = {}
        self._active: dict[TransitionKey, Transition] = {}
        """One transition in effect for each occurrence."""
        self._occurred: set[int] = set()
        self._spared: set[TransitionKey] = set()
        self._repaired_ps = 0
        self._spares = Spares(scenario)
        self._moved: dict[TransitionKey, Selection] = {}
        """Where the shards have the effects that began on a host that had changed places."""

    def amend(self, scenario: Scenario, now_ps: int) -> None:
        """Go on with another scenario's faults, which must be the same before `now_ps`."""
        self._scenario, self._timeline = scenario, Timeline(scenario.fault_script)
        self._spares.scenario = scenario
        self._unhanded = [c for c in (*self._handed, *self._unhanded) if self._is_spared(c)]
        self._handed.clear()
        while self.horizon_ps < now_ps:
            self._timeline.pop()

    def _is_spared(self, change: Transition) -> bool:
        return change.key.first_stage in self._spared

    def bring_spares(self, gpus: Numbers, now_ps: int) -> tuple[list[str], Replacement]:
        """End the effects on what is replaced, and name their targets. The events before
        `now_ps` must have been taken. If any are named, the shards must forget what they hold.
        """
        replacement = self._spares.bring(self._in_effect.values(), gpus, now_ps)
        dead = replacement.ended
        ends = [c.ended(now_ps) for c in self._in_effect.values() if c.key.first_stage in dead]
        if ends:
            self._spared |= dead
            later = (*self._handed, *self._unhanded)
            self._unhanded = ends + [change for change in later if not self._is_spared(change)]
            self._handed.clear()
        return list(dict.fromkeys(change.target for change in ends)), replacement

    def shortage(self, gpus: Numbers, now_ps: int) -> Shortage | None:
        in_effect = self._in_effect.values()
        if not (replacement := self._spares.plan(in_effect, gpus, now_ps)).stranded:
            return None
        return Shortage(
            none_left(replacement, self._scenario.own_names),
            self._spares.ready_ps(in_effect, gpus, now_ps),
        )

    def may_mend(self, gpus: Numbers, since_ps: int, now_ps: int) -> bool:
        """Whether a fault that was in force after that time has ended, or will."""
        faults, in_effect = self._scenario.faults, self._in_effect.values()
        return (
            self._repaired_ps > since_ps
            or any(faults[change.fault].for_ps is not None for change in in_effect)
            or bool(self._spares.plan(in_effect, gpus, now_ps).ended)
        )

    def hand_out(self, until_ps: int = 0) -> list[Transition]:
        """Top up what the shards hold, and take the horizon at least that far."""
        changes, self._unhanded = self._unhanded, []
        self._handed += changes
        while self.horizon_ps < (NEVER if len(self._handed) < _AHEAD else until_ps):
            change = self._timeline.pop()
            until_ps = max(until_ps, change.time_ps + 1)
            if not self._is_spared(change):
                changes.append(change)
                self._handed.append(change)
        return [*map(self._placed, changes)]

    def _placed(self, change: Transition) -> Transition:
        """An effect ends where it began, wherever its host is by then."""
        if change.begins:
            self._moved.pop(change.key, None)
            if (placed := self._spares.placed(change)) is not change:
                self._moved[change.key] = placed.selection
        moved = self._moved.get(change.key)
        return replace(change, selection=moved) if moved else change

    @property
    def horizon_ps(self) -> int:
        """The shards know of every transition before this time."""
        next_ps = self._timeline.next_ps
        return NEVER if next_ps is None else next_ps

    def events_before(self, time_ps: int) -> list[Event]:
        events = []
        while self._handed and self._handed[0].time_ps < time_ps:
            change = self._handed.popleft()
            self._occurred.add(change.fault)
            if change.begins:
                self._in_effect[change.key] = change
            else:
                del self._in_effect[change.key]
                self._moved.pop(change.key, None)
                self._repaired_ps = change.time_ps
            if change.event == "fault":
                self._active[change.key] = change
            elif change.event == "repair":
                del self._active[change.key]
            if change.event:
                events.append(_event(change, self._is_spared(change)))
        return events

    def active_by_kind(self) -> dict[str, int]:
        return dict(Counter(change.kind for change in self._active.values()))

    def in_force(self, *gpus: int) -> str:
        """A sentence that names the active faults, those at these GPUs' own NICs first."""

        def is_elsewhere(change: Transition) -> bool:
            return not any(
                gpu in self._moved.get(change.key, change.selection).gpus for gpu in gpus
            )

        changes = sorted(self._active.values(), key=is_elsewhere)
        names = [f"{c.kind} on {c.target} since {format_time(c.time_ps)}" for c in changes]
        if len(names) > _MOST_NAMED:
            names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
        return f"Faults in force: {', '.join(names)}." if names else "No fault was in force."

    def warnings(self, end_ps: int) -> list[str]:
        late = [each for each in enumerate(self._scenario.faults) if each[0] not in self._occurred]
        after, warnings = f"after the run's end at {format_time(end_ps)}", []
        for index, fault in late[:_MOST_WARNINGS]:
            name = f"faults.{index} ({fault.kind} on {', '.join(fault.target)})"
            when = (
                "first strikes" if fault.per_minute else f"is at {format_time(fault.at_ps or 0)},"
            )
            warnings.append(f"{name} {when} {after}, so it never struck")
        if (more := len(late) - _MOST_WARNINGS) > 0:
            warnings.append(f"{more:,} more of the faults came {after}, and never struck")
        return warnings
