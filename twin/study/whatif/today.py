"""The cluster as a scenario's faults have left it, and the switches that are to be rebooted."""

from collections.abc import Sequence
from typing import NamedTuple

from twin.engine.driver.spares import Spares
from twin.errors import OptionError, ScenarioError
from twin.faults.timeline import Timeline, Transition, TransitionKey
from twin.scenario import Expect, Fault, Scenario
from twin.scenario.fault_kinds import DownFault, SlowFault
from twin.scenario.faults import FaultContext, read_fault
from twin.scenario.problems import Problems
from twin.scenario.targets.built_in import select
from twin.scenario.targets.resolver import expand
from twin.telemetry.wording import counted
from twin.topology.selections import Selection

_MOST_NAMED = 6


class Today(NamedTuple):
    scenario: Scenario
    """In this scenario the job does not restart, since a failure is the answer."""
    in_force: list[Fault]
    recurring: list[Fault]
    past: list[Fault]

    def facts(self) -> list[dict[str, object]]:
        return [{"kind": fault.kind, "target": list(fault.target)} for fault in self.in_force]

    def describe(self) -> str:
        parts = [f"in force: {_named(self.in_force)}" if self.in_force else "no fault in force"]
        if self.recurring:
            parts.append(f"recurring at random: {_named(self.recurring)}")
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


def _after_restarts(scenario: Scenario) -> list[Fault | None]:
    """What is left of each fault, if the job has restarted after each that killed a host."""
    spares, gpus = Spares(scenario), scenario.workload.gpus(scenario.fabric)
    at_once = tuple(fault.model_copy(update={"stagger_ps": None}) for fault in scenario.faults)
    timeline = Timeline(scenario.fault_script._replace(faults=at_once))
    hit, replaced = dict[TransitionKey, Transition](), set[int]()
    while timeline.next_ps is not None:
        change = timeline.pop()
        if change.begins and change.selection.gpus and not change.key.stage:
            hit[change.key] = change
            if change.is_dead:
                for key in spares.bring(hit.values(), gpus, change.time_ps + 1).ended:
                    replaced.add(hit.pop(key).fault)
    left: list[Fault | None] = [*scenario.faults]
    own_names = scenario.own_names
    for index, fault in enumerate(scenario.faults):
        own = [change for change in hit.values() if change.fault == index]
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
    return Today(scenario.model_copy(update=changes), in_force, recurring, past)


def _left_of(scenario: Scenario, added: Sequence[Fault]) -> Sequence[Fault | None]:
    """What the job's restarts leave of some more faults."""
    if scenario.workload.restart_takes_ps is None:
        return added
    lasting = [f for f in scenario.faults if not (f.per_minute or is_repaired(f, scenario))]
    left = _after_restarts(scenario.model_copy(update={"faults": (*lasting, *added)}))
    return left[len(lasting) :]


def relocated(scenario: Scenario, faults: Sequence[Fault]) -> list[Fault | None]:
    """Some more faults, each where its host sits today, or None if that host was replaced."""
    latest_ps = {f.target: f.at_ps for f in sorted(faults, key=lambda fault: fault.at_ps or 0)}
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
    if _has_any(_left_of(scenario, [outage])[0], gpus, scenario):
        return None
    return today(scenario.model_copy(update={"faults": (*scenario.faults, outage)})).scenario


def switches_of(targets: Sequence[str], scenario: Scenario) -> list[str]:
    """The targets as single switches, each by the user's own name where it has one."""
    if not targets or not all(targets):
        raise OptionError("--reboot needs switches between its commas, as in p0-t1-3,p1-t1-3")
    problems, context = Problems(), FaultContext(scenario.fabric.topology, scenario.names, None)
    for target in targets:
        read_fault({"kind": "reboot", "target": target}, (), context, problems)
    try:
        problems.raise_any()
    except ScenarioError as refusal:
        lines = (line.partition(": ")[2] for line in str(refusal).splitlines())
        raise OptionError(f"--reboot: {'; '.join(lines)}") from None
    own: dict[str, str] = {}
    for name in (target for target in targets if target in scenario.names):
        first, *more = _selections(name, scenario)
        if not more and first.count == 1:
            own.setdefault(first.name, name)
    nth, others = scenario.fabric.topology.nth, scenario.own_names
    selections = (each for target in targets for each in _selections(target, scenario))
    names = (nth(each, index).name for each in selections for index in range(each.count))
    return [own.get(name) or others.of(name) for name in dict.fromkeys(names)]
