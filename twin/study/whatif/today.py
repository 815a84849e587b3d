"""The cluster as a scenario's faults have left it, and where its hosts sit after restarts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from twin.engine.driver.spares import Spares
from twin.faults.timeline import Timeline, Transition, TransitionKey
from twin.scenario import Expect, Fault, Scenario
from twin.scenario.fault_kinds import DownFault, SlowFault
from twin.scenario.targets.built_in import select
from twin.scenario.targets.resolver import expand
from twin.study.whatif.flapping import Flapping, flapping_among
from twin.telemetry.wording import counted
from twin.topology.selections import Selection

_MOST_NAMED = 6


class Today(NamedTuple):
    scenario: Scenario
    """In this scenario the job does not restart, since a failure is the answer."""
    in_force: list[Fault]
    recurring: list[Fault]
    past: list[Fault]
    flapping: Sequence[Flapping] = ()
    """Of the past faults. They are in no run, but are taken to go on."""

    def facts(self) -> list[dict[str, object]]:
        return [{"kind": fault.kind, "target": list(fault.target)} for fault in self.in_force]

    def describe(self) -> str:
        parts = [f"in force: {_named(self.in_force)}" if self.in_force else "no fault in force"]
        if self.recurring:
            parts.append(f"recurring at random: {_named(self.recurring)}")
        if self.flapping:
            parts.append(f"flapping: {some([each.name for each in self.flapping])}")
        if self.past:
            parts.append(f"{counted(len(self.past), 'past fault')} not replayed")
        return "; ".join(parts)


def some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _named(faults: Sequence[Fault]) -> str:
    return some([f"{target} ({fault.kind})" for fault in faults for target in fault.target])


def _selections(target: str, scenario: Scenario) -> list[Selection]:
    names = expand(target, scenario.names, scenario.fabric.topology)
    return [select(each, scenario.fabric.topology).selection for each in names]


def is_repaired(fault: Fault, scenario: Scenario) -> bool:
    # In a log, a fault without `at` began before the first line, and `for` is its repair.
    return fault.for_ps is not None and (fault.at_ps is not None or scenario.start is not None)


def untimed(fault: Fault) -> Fault:
    """The fault as one that is older than the run, and outlasts it."""
    timing = {"at_ps", "for_ps", "silent_for_ps", "stagger_ps"}
    return fault.model_copy(update=dict.fromkeys(timing & dict(fault).keys()))


def _after_restarts(scenario: Scenario, is_last_whole: bool = False) -> list[Fault | None]:
    """What is left of each fault, if the job has restarted after each that killed a host.

    With `is_last_whole`, one restart replaces all the hosts of the last fault, or none.
    """
    spares, gpus = Spares(scenario), scenario.workload.gpus(scenario.fabric)
    at_once = tuple(fault.model_copy(update={"stagger_ps": None}) for fault in scenario.faults)
    timeline = Timeline(scenario.fault_script._replace(faults=at_once))
    hit, replaced = dict[TransitionKey, Transition](), set[int]()
    whole = len(scenario.faults) - 1 if is_last_whole else None

    def restart(now_ps: int) -> None:
        for key in spares.bring(hit.values(), gpus, now_ps + 1).ended:
            replaced.add(hit.pop(key).fault)

    while timeline.next_ps is not None:
        change = timeline.pop()
        if change.begins and change.selection.gpus and not change.key.stage:
            hit[change.key] = change
            if change.is_dead and change.fault != whole:
                restart(change.time_ps)
    if is_last_whole:
        restart(scenario.faults[-1].at_ps or 0)
    by_fault = defaultdict[int, list[Transition]](list)
    for change in hit.values():
        by_fault[change.fault].append(change)
    left: list[Fault | None] = [*scenario.faults]
    own_names = scenario.own_names
    for index, fault in enumerate(scenario.faults):
        own = by_fault[index]
        placed = [*map(spares.placed, own)]
        if index in replaced or placed != own:
            names = [own_names.of(change.selection.name) for change in placed]
            parts = (part for target in fault.target for part in _selections(target, scenario))
            names += [own_names.of(part.name) for part in parts if not part.gpus]
            left[index] = fault.model_copy(update={"target": tuple(names)}) if names else None
    return left


def today(scenario: Scenario) -> Today:
    in_force, recurring, past, lasting = [], [], list[Fault](), list[Fault]()
    for fault in scenario.faults:
        if fault.per_minute:
            recurring.append(fault.model_copy(update={"at_ps": 0}))
        else:
            (past if is_repaired(fault, scenario) else lasting).append(fault)
    flapping = _flapping(scenario, past)
    left: Sequence[Fault | None] = lasting
    if scenario.workload.restart_takes_ps is not None:
        left = _after_restarts(scenario.model_copy(update={"faults": tuple(lasting)}))
    for fault, rest in zip(lasting, left, strict=True):
        if rest is None:
            past.append(fault)
        else:
            in_force.append(untimed(rest))
    no_restarts = dict.fromkeys(("checkpoint_every_ps", "restart_takes_ps"))
    changes = {
        "faults": (*in_force, *recurring),
        "workload": scenario.workload.model_copy(update=no_restarts),
        "expect": Expect(),
        "around_faults_ps": None,
    }
    return Today(scenario.model_copy(update=changes), in_force, recurring, past, flapping)


def _flapping(scenario: Scenario, repaired: Sequence[Fault]) -> list[Flapping]:
    """The network's, each where its host sits today. A replaced host has taken its own along."""
    found = [
        each
        for each in flapping_among(repaired, scenario.workload.duration_ps or 0)
        if not any(s.computes for name in each.target for s in _selections(name, scenario))
    ]
    latest_ps = {name: f.at_ps for f in sorted(repaired, key=_start_ps) for name in f.target}
    last = [each.down.model_copy(update={"at_ps": latest_ps[each.target[0]]}) for each in found]
    places = zip(found, relocated(scenario, last) if last else (), strict=True)
    return [each._replace(target=place.target) for each, place in places if place]


def _start_ps(fault: Fault) -> int:
    return fault.at_ps or 0


def _left_of(
    scenario: Scenario, added: Sequence[Fault], is_whole: bool = False
) -> Sequence[Fault | None]:
    """What the job's restarts leave of some more faults."""
    if scenario.workload.restart_takes_ps is None:
        return added
    lasting = [f for f in scenario.faults if not (f.per_minute or is_repaired(f, scenario))]
    left = _after_restarts(scenario.model_copy(update={"faults": (*lasting, *added)}), is_whole)
    return left[len(lasting) :]


def relocated(scenario: Scenario, faults: Sequence[Fault]) -> list[Fault | None]:
    """Some more faults, each where its host sits today, or None if that host was replaced."""
    latest_ps = {f.target: f.at_ps for f in sorted(faults, key=_start_ps)}
    harmless = [
        SlowFault.model_construct(target=target, at_ps=at_ps, factor=1.0)
        for target, at_ps in latest_ps.items()
    ]
    places = dict(zip(latest_ps, _left_of(scenario, harmless), strict=True))
    return [
        place and fault.model_copy(update={"target": place.target})
        for fault, place in ((fault, places[fault.target]) for fault in faults)
    ]


def outage_from_now(scenario: Scenario, targets: Sequence[str]) -> Fault:
    """A fault that takes the targets down after all the scenario's own have begun."""
    now_ps = 1 + max((fault.at_ps or 0 for fault in scenario.faults), default=0)
    return DownFault.model_construct(target=tuple(targets), at_ps=now_ps)


def with_ranks(scenario: Scenario, hosts: Sequence[str]) -> list[str]:
    """Those of the hosts on which the workload runs today."""
    now = outage_from_now(scenario, ())
    places = relocated(scenario, [now.model_copy(update={"target": (host,)}) for host in hosts])
    gpus = set(scenario.workload.gpus(scenario.fabric).tolist())
    return [h for h, at in zip(hosts, places, strict=True) if _has_any(at, gpus, scenario)]


def _has_any(fault: Fault | None, gpus: set[int], scenario: Scenario) -> bool:
    selections = (s for each in fault.target for s in _selections(each, scenario)) if fault else ()
    return any(not gpus.isdisjoint(each.gpus) for each in selections)


def after_eviction(scenario: Scenario, hosts: Sequence[str]) -> Scenario | None:
    """Today's scenario once spares have replaced the hosts, or None if there are too few."""
    outage = outage_from_now(scenario, hosts)
    gpus = set(scenario.workload.gpus(scenario.fabric).tolist())
    if _has_any(_left_of(scenario, [outage], is_whole=True)[0], gpus, scenario):
        return None
    return today(scenario.model_copy(update={"faults": (*scenario.faults, outage)})).scenario
