"""How much work a scenario's faults come to, without unfolding its timeline."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache

from twin.scenario.fault_kinds import Fault
from twin.scenario.faults import FaultScript
from twin.scenario.targets.resolver import Resolver
from twin.units import MINUTE

MOST_BACKGROUND = 3
"""Of the other faults in force, a close-up has so many: an optic has four ports."""


def transitions_before(script: FaultScript, end_ps: float) -> float:
    """Counts the transitions before a time, repairs included; for random faults, their mean."""
    return sum(_transitions(script, end_ps))


def _transitions(script: FaultScript, end_ps: float) -> Iterator[float]:
    rerouting, context = script.rerouting, script.context()
    resolver = Resolver(script.names, script.topology)

    @cache
    def parts(targets: tuple[str, ...]) -> int:
        return sum(len(resolver.parts(each)) for each in targets)

    for fault in script.faults:
        span_ps, hit = end_ps - (fault.at_ps or 0), float(parts(fault.target))
        if span_ps <= 0:
            continue
        if fault.per_minute or fault.stagger_ps:
            targets = context.targets(fault).count
            turns = _turns(fault, targets, span_ps)
            hit = turns * max(1, hit / targets)
        if fault.period_ps:
            hit *= min(fault.repeats, -(-span_ps // fault.period_ps))
        effect, stages = fault.effect, 1
        if fault.silence_ps or (fault.at_ps is None and effect in ("down", "blackhole")):
            stages += 1
        if effect == "down" and rerouting:
            stages += 1 + (rerouting.local_ps is not None and fault.at_ps is not None)
        yield hit * stages * (1 if fault.for_ps is None else 2)


def _turns(fault: Fault, targets: int, span_ps: float) -> float:
    if fault.stagger_ps:
        return min(targets, -(-span_ps // fault.stagger_ps))
    return span_ps / MINUTE * (fault.per_minute or 0)


def situations_before(script: FaultScript, end_ps: float) -> int:
    """About how many sets of close-ups a hybrid run takes of the faults before that time.

    Faults share a set if they are alike, and so are the earlier ones in force: all while there are
    few, and else those on their NIC.
    """
    topology = script.topology
    resolver, situations = Resolver(script.names, topology), set[Hashable]()
    on_nic: dict[range, list[tuple[float, Hashable]]] = defaultdict(list)
    anywhere: list[tuple[float, Hashable]] = []
    for fault in sorted(script.faults, key=lambda each: each.at_ps or 0):
        if (at_ps := fault.at_ps or 0) >= end_ps:
            break
        for target in fault.target:
            selection = resolver.parts(target)[0].selection
            if fault.effect == "slow" and selection.computes:
                continue  # It changes only compute.
            kind = fault.kind, fault.value, fault.affected_direction
            own = *kind, topology.extent(selection)[0], selection.count
            near = on_nic[selection.gpus] if selection.kind in ("nic", "nic_link") else []
            near[:] = [each for each in near if each[0] > at_ps][-MOST_BACKGROUND:]
            anywhere = [each for each in anywhere if each[0] > at_ps][-MOST_BACKGROUND - 1 :]
            earlier = anywhere if len(anywhere) <= MOST_BACKGROUND else near
            situations.add((own, frozenset(each for _, each in earlier)))
            for some in (near, anywhere):
                some.append((at_ps + (fault.for_ps or math.inf), own))
    return len(situations)
