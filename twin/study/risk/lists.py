"""The fatal failures in groups, by the user's names, and the repairs in order of their worth."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from twin.scenario import Scenario
from twin.study.goodput.rates import Rate
from twin.study.risk.answer import Fatal, Repair
from twin.study.risk.causes import Causes
from twin.study.risk.cuts import Cuts
from twin.study.risk.fatal import Exposure
from twin.study.risk.parts import ELEMENTS, Parts
from twin.study.risk.retries import patience_ps

_HOURS_PER_YEAR = 8766
_OF_HOSTS: tuple[Literal["gpu", "host", "node", "nic"], ...] = ("gpu", "host", "node", "nic")


class Frequencies:
    """How often an element fails for longer than the job waits for it."""

    def __init__(self, today: Scenario, rates: Mapping[str, Rate]) -> None:
        self._per_year: dict[str, float] = {}
        for rate in rates.values():
            if rate.lasts_ps is None or rate.lasts_ps > patience_ps(today):
                known = self._per_year.get(rate.element, 0.0)
                self._per_year[rate.element] = known + _HOURS_PER_YEAR / rate.mtbf_hours

    def per_year(self, element: str, count: int) -> float | None:
        return self._per_year[element] * count if element in self._per_year else None


def fatal_groups(
    exposure: Exposure, cuts: Cuts, causes: Causes, frequencies: Frequencies
) -> list[Fatal]:
    parts, topology, own_names = (
        exposure.parts,
        exposure.parts.topology,
        exposure.scenario.own_names,
    )
    numbers, groups = exposure.fatal_set(cuts).numbers, {}
    for kind in _OF_HOSTS:
        if kind != "node" or topology.nodes != topology.hosts:
            names = (topology.element(kind, number).name for number in numbers[kind].tolist())
            groups[str(kind), tuple[str, ...](), False] = [*map(own_names.of, names)]
    for part in np.flatnonzero(cuts.is_fatal).tolist():
        key = ELEMENTS[parts.kinds[part]], causes.because_of.get(part, ()), parts.is_assumed(part)
        if not (key[2] and cuts.is_fatal[parts.links_of_optic(part)].any()):
            groups.setdefault(key, []).append(parts.name(part))
    found = [
        Fatal(
            element=element,
            targets=tuple(names),
            count=len(names),
            because_of=because_of,
            per_year=frequencies.per_year(element, len(names)),
            is_assumed=is_assumed,
            when_healthy=not because_of,
        )
        for (element, because_of, is_assumed), names in groups.items()
        if names
    ]
    return worst_first(found)


def worst_first(groups: Sequence[Fatal]) -> list[Fatal]:
    return sorted(groups, key=lambda group: (group.when_healthy, -(group.per_year or 0)))


def repairs_of(
    parts: Parts, causes: Causes, spared_gpu_hours: Mapping[str, float], frequencies: Frequencies
) -> list[Repair]:
    repairs = []
    for target in dict.fromkeys([*causes.spared, *spared_gpu_hours]):
        spared = causes.spared[target].tolist() if target in causes.spared else []
        elements = (ELEMENTS[parts.kinds[part]] for part in spared)
        per_year = sum(frequencies.per_year(element, 1) or 0.0 for element in elements)
        named = [part for part in spared if not parts.is_assumed(part)]
        if spared or target in spared_gpu_hours:
            names = tuple(map(parts.name, named or spared))
            repairs.append(Repair(target, names, per_year, spared_gpu_hours.get(target, 0.0)))
    return sorted(
        repairs,
        key=lambda each: (-each.kills_per_year, -len(each.no_longer_fatal), -each.spared_gpu_hours),
    )
