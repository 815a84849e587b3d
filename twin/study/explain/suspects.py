"""The occurrences of a run's faults, and the targets that they are blamed on."""

from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from twin.engine import plan
from twin.engine.driver.spares import Spares
from twin.faults.timeline import Occurrence, Timeline, Transition, TransitionKey
from twin.jit import NEVER
from twin.scenario import Fabric, Scenario
from twin.telemetry.folder.reader import RecordedRun
from twin.topology.selections import Selection

_ON_PORTS = ("loss", "blackhole", "deny")


@dataclass(eq=False)
class Suspect:
    """A target that had a fault, as the user named it, however often it failed."""

    target: str
    since_ps: int
    occurrences: int = 0
    faults: dict[int, str] = field(default_factory=dict)
    """The kind of each of the scenario's faults that hit it, by index."""
    elements: dict[str, Selection] = field(default_factory=dict)
    """The elements that it stands for, by built-in name."""
    is_network: bool = False
    """False for a GPU, host or node that is slow or dead, and True for one that loses packets."""

    def gpus(self, fabric: Fabric) -> list[range]:
        """The GPUs whose own GPU, NIC or port it is."""
        return [each.gpus for each in self.elements.values() if each.gpus]


class SuspectIndex:
    def __init__(self, occurrences: Iterable[Occurrence]) -> None:
        self._by_target: dict[str, Suspect] = {}
        for occurrence in occurrences:
            target, fault = occurrence.target, occurrence.fault
            suspect = self._by_target.setdefault(target, Suspect(target, occurrence.start_ps))
            suspect.occurrences += 1
            suspect.faults[occurrence.key.fault] = fault.kind
            is_on_ports = fault.effect in _ON_PORTS
            for selection in (change.selection for change in occurrence.begins):
                suspect.elements.setdefault(selection.name, selection)
                suspect.is_network |= is_on_ports or not selection.computes

    def __getitem__(self, occurrence: Occurrence) -> Suspect:
        return self._by_target[occurrence.target]

    def of(self, occurrences: Iterable[Occurrence]) -> list[Suspect]:
        return list(dict.fromkeys(self[each] for each in occurrences))


def occurrences_of(run: RecordedRun) -> tuple[list[Occurrence], SuspectIndex]:
    """The occurrences in order, as far as the run saw them. Each lasts until routing has recovered.

    They come from the run's whole timeline, so leaving one out never moves another.
    """
    occurrences = Timeline(run.scenario.fault_script).pop_before(run.end_ps)
    for each in occurrences:
        each.begins = [change for change in each.begins if change.time_ps <= run.end_ps]
        each.end_ps = max((c.time_ps for c in each.ends if c.time_ps <= run.end_ps), default=NEVER)
    suspect_index = SuspectIndex(occurrences)
    restarts_ps = [event.time_ps for event in run.events if event.event == "restart"]
    return _with_spares(occurrences, restarts_ps, run.scenario), suspect_index


def _with_spares(
    occurrences: list[Occurrence], restarts_ps: list[int], scenario: Scenario
) -> list[Occurrence]:
    """The occurrences where their hosts sat, with what a restart replaced ended at that restart."""
    if not restarts_ps:
        return occurrences
    gpus, spares = plan.program_of(scenario).ranks(0), Spares(scenario)
    placed: dict[TransitionKey, Transition] = {}
    waiting, in_force = deque(occurrences), list[Occurrence]()
    for now_ps in restarts_ps:
        while waiting and waiting[0].start_ps < now_ps:
            in_force.append(waiting.popleft())
            placed |= {change.key: spares.placed(change) for change in in_force[-1].begins}
        in_force = [occurrence for occurrence in in_force if occurrence.end_ps >= now_ps]
        in_effect = [c for occurrence in in_force for c in occurrence.begins if c.time_ps < now_ps]
        dead = spares.bring(in_effect, gpus, now_ps).ended
        for occurrence in in_force:
            spared = [change for change in occurrence.begins if change.key.first_stage in dead]
            if len(spared) == len(occurrence.begins):
                occurrence.end_ps = now_ps
            elif spared:
                occurrence.begins = [c for c in occurrence.begins if c.key.first_stage not in dead]
                occurrences.append(replace(occurrence, end_ps=now_ps, begins=spared))
    for occurrence in occurrences:
        occurrence.begins = [placed.get(c.key) or spares.placed(c) for c in occurrence.begins]
    return sorted(occurrences, key=lambda each: each.start_ps)


def changes_of(
    occurrences: Iterable[Occurrence], origin_ps: int, begun: Collection[Occurrence] = ()
) -> list[Transition]:
    """The transitions in order, timed from the origin. Those that have `begun` only end."""
    changes = []
    for occurrence in occurrences:
        begins = [change for change in occurrence.begins if change.time_ps < occurrence.end_ps]
        if occurrence not in begun:
            changes += [replace(c, time_ps=max(c.time_ps - origin_ps, 0)) for c in begins]
        if occurrence.end_ps != NEVER:
            end_ps = occurrence.end_ps - origin_ps
            changes += [replace(c, time_ps=end_ps, begins=False, event=None) for c in begins]
    return sorted(changes, key=lambda change: (change.time_ps, not change.begins, change.key))
