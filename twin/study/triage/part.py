"""The part that is triaged, and which of the scenario's faults are its own."""

from collections.abc import Iterator
from functools import cache
from typing import Literal

import numpy as np

from twin.errors import OptionError
from twin.scenario import Fault, Scenario
from twin.scenario.targets.resolver import Resolver
from twin.topology.selections import Selection

_MOST_OPENED = 4096
"""The elements of a wildcard that is split into the part's and the others."""
_Share = Literal["all", "some", "none"]


class Part:
    """A fault is the part's if it lies within it, as a port's does within its host or switch."""

    def __init__(self, name: str, scenario: Scenario) -> None:
        self.name, self._topology = name, scenario.fabric.topology
        self._resolver = Resolver(scenario.names, self._topology)
        try:
            self.selections = self.selected(name)
        except ValueError as refusal:
            raise OptionError(f"--target: {refusal}") from None
        ports = map(self._topology.all_ports_of, self.selections)
        self._ports = np.unique(np.concatenate([*ports]))
        self._gpus = {gpu for each in self.selections if each.computes for gpu in each.gpus}
        self._share_of = cache(self._share)
        self.faults: list[Fault] = []
        self.wider: list[Fault] = []
        """The faults of something that holds the part, such as its switch."""
        self.hosts: list[str] = []
        """Those of their targets that hold it and compute, with a fault that was not repaired."""
        others = [rest for fault in scenario.faults if (rest := self._split(fault))]
        self.rest = scenario.model_copy(update={"faults": tuple(others)})
        """The scenario in which nothing is wrong with the part."""

    def selected(self, *targets: str) -> list[Selection]:
        return [part.selection for each in targets for part in self._resolver.parts(each)]

    def _split(self, fault: Fault) -> Fault | None:
        """Takes what is the part's, and returns what is left."""
        if fault.per_minute:  # On more than the part, these are the cluster's failure rate.
            is_own = all(self._share_of(target) == "all" for target in fault.target)
            self.faults += [fault] * is_own
            return None if is_own else fault
        items = [item for target in fault.target for item in self._opened(target)]
        own = tuple(item for item in items if self._share_of(item) == "all")
        rest = tuple(item for item in items if self._share_of(item) != "all")
        if holders := [item for item in rest if self._holds_part(item)]:
            self.wider.append(fault)
            lasting = holders * (fault.for_ps is None)
            self.hosts += [each for each in lasting if all(s.computes for s in self.selected(each))]
        if not own:
            return fault
        self.faults.append(fault.model_copy(update={"target": own, "stagger_ps": None}))
        stagger_ps = fault.stagger_ps if len(rest) > 1 else None
        return fault.model_copy(update={"target": rest, "stagger_ps": stagger_ps}) if rest else None

    def _opened(self, target: str) -> Iterator[str]:
        """The target, or its items if only some of them are the part's."""
        if self._share_of(target) != "some":
            yield target
        elif members := self._resolver.members(target):
            yield from (item for member in members for item in self._opened(member))
        else:
            (part,) = self._resolver.parts(target)
            count = part.selection.count
            if 1 < count <= _MOST_OPENED and not part.upper_end_first:
                elements = (self._topology.nth(part.selection, index) for index in range(count))
                yield from (self._resolver.unshadowed(each.name) for each in elements)
            else:
                yield target

    def _share(self, target: str) -> _Share:
        selections = self.selected(target)
        met = [np.isin(self._topology.all_ports_of(each), self._ports) for each in selections]
        has_gpus = all(self._gpus.issuperset(each.gpus) for each in selections if each.computes)
        if has_gpus and all(each.all() for each in met):
            return "all"
        return "some" if any(each.any() for each in met) else "none"

    def _holds_part(self, target: str) -> bool:
        if self._share_of(target) == "none":
            return False
        ports = np.concatenate([*map(self._topology.all_ports_of, self.selected(target))])
        return bool(np.isin(self._ports, ports).all())
