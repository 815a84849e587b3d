"""The driver's side of faults: feeds them to the shards ahead of time, and reports them after."""

from collections import Counter, deque
from collections.abc import Hashable

from twin.engine.results import Event
from twin.jit import NEVER
from twin.scenario import Scenario, Timeline, Transition, format_time

_AHEAD = 256
"""Transitions that the shards hold at most."""
_MOST_NAMED = 3

_STRIKES = {
    "down": "goes down",
    "reboot": "reboots",
    "flap": "flaps",
    "blackhole": "silently stops forwarding",
    "loss": "loses {percent} of its packets",
    "slow": "slows to {percent} of its speed",
    "drain": "is drained",
}


def _event(change: Transition) -> Event:
    assert change.event is not None
    words = {
        "fault": _STRIKES[change.kind].format(percent=f"{change.value * 100:g}%"),
        "carrier_lost": "loses carrier",
        "repair": "is back",
    }
    details = {
        "kind": change.kind,
        "target": change.target,
        "fault": change.fault,
        "strike": list(change.key[:3]),
    }
    return Event(change.time_ps, change.event, f"{change.target} {words[change.event]}", details)


class FaultFeed:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._timeline = Timeline(scenario)
        self._handed: deque[Transition] = deque()
        self._active: dict[Hashable, Transition] = {}
        self._struck: set[int] = set()

    def amend(self, scenario: Scenario, now_ps: int) -> None:
        """Go on with another scenario's faults, which must be the same before `now_ps`."""
        self._scenario, self._timeline = scenario, Timeline(scenario)
        self._handed.clear()
        while self.horizon_ps < now_ps:
            self._timeline.pop()

    def hand_out(self, until_ps: int = 0) -> list[Transition]:
        """Top up what the shards hold, and take the horizon at least that far."""
        changes = []
        while self.horizon_ps < (NEVER if len(self._handed) < _AHEAD else until_ps):
            changes.append(self._timeline.pop())
            self._handed.append(changes[-1])
            until_ps = max(until_ps, changes[-1].time_ps + 1)
        return changes

    @property
    def horizon_ps(self) -> int:
        """The shards know of every transition before this time."""
        next_ps = self._timeline.next_ps
        return NEVER if next_ps is None else next_ps

    def events_before(self, time_ps: int) -> list[Event]:
        events = []
        while self._handed and self._handed[0].time_ps < time_ps:
            change = self._handed.popleft()
            self._struck.add(change.fault)
            if change.event == "fault":
                self._active[change.key] = change
            elif change.event == "repair":
                del self._active[change.key]
            if change.event:
                events.append(_event(change))
        return events

    def active_by_kind(self) -> dict[str, int]:
        return dict(Counter(change.kind for change in self._active.values()))

    def in_force(self, *gpus: int) -> str:
        """A sentence that names the active faults, those at these GPUs' own NICs first."""

        def is_elsewhere(change: Transition) -> bool:
            at_a_nic = change.selection.kind in ("gpu", "node", "nic", "nic_link")
            return not (at_a_nic and any(gpu in change.selection.axes[0] for gpu in gpus))

        changes = sorted(self._active.values(), key=is_elsewhere)
        names = [f"{c.kind} on {c.target} since {format_time(c.time_ps)}" for c in changes]
        if len(names) > _MOST_NAMED:
            names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
        return f"Faults in force: {', '.join(names)}." if names else "No fault was in force."

    def warnings(self, end_ps: int) -> list[str]:
        warnings = []
        for index, fault in enumerate(self._scenario.faults):
            name = f"faults.{index} ({fault.kind} on {', '.join(fault.target)})"
            after = f"after the run's end at {format_time(end_ps)}"
            if index not in self._struck:
                when = (
                    "first strikes"
                    if fault.per_minute
                    else f"is at {format_time(fault.at_ps or 0)},"
                )
                warnings.append(f"{name} {when} {after}, so it never struck")
        return warnings
