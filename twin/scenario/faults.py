"""The `faults` and `names` sections: targets, and the checks of each fault against the fabric."""

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from twin.io.hostlists import expand_hostlist, is_hostlist
from twin.scenario.fault_kinds import FAULT_KINDS, TARGETS, Fault, RebootFault
from twin.scenario.model import as_mapping
from twin.scenario.notation import Reading
from twin.scenario.problems import Key, Problems, listed
from twin.scenario.targets.built_in import refused_names
from twin.scenario.targets.own_names import own_names
from twin.scenario.targets.patterns import Pattern, is_pattern
from twin.scenario.targets.resolver import Names, Resolver
from twin.topology.interface import Topology
from twin.topology.selections import Part
from twin.units import MAX_TIME_PS


@dataclass(frozen=True)
class FaultTarget:
    """What one occurrence hits, and the name to report it by."""

    name: str
    parts: tuple[Part, ...]


class FaultTargets:
    """A fault's targets, as the sequence of things that one occurrence hits.

    Each target of a list or a hostlist is one of them, unless the fault takes them in turn
    (`stagger`) or at random (`per_minute`). Then a wildcard stands for each of its elements, and so
    does a user's name that is the only target for each of its items. Elements are made on demand.
    """

    def __init__(self, targets: tuple[str, ...], one_by_one: bool, resolver: Resolver) -> None:
        names, self._group = resolver.names, None
        if one_by_one and len(targets) == 1 and targets[0] in names:
            targets, self._group = names[targets[0]], targets[0]
        self._resolver, self._topology = resolver, resolver.topology
        self._entries: list[tuple[FaultTarget, int]] = []
        texts = [text for each in targets for text in resolver.listed(each)]
        if one_by_one:
            globs = (
                ("*" in text and text not in names and resolver.members(text)) for text in texts
            )
            texts = [each for text, own in zip(texts, globs, strict=True) for each in own or [text]]
        for text in texts:
            parts = resolver.parts(text)
            opened = one_by_one and "*" in text and text not in names and parts[0].wildcard
            self._entries.append(
                (FaultTarget(text, parts), parts[0].selection.count if opened else 1)
            )
        self._ends = list(accumulate(count for _, count in self._entries))
        self.count = self._ends[-1]

    def nth(self, index: int) -> FaultTarget:
        position = bisect_right(self._ends, index)
        target, count = self._entries[position]
        if self._topology and count > 1:
            part = target.parts[0]
            element = self._topology.nth(part.selection, index - self._ends[position] + count)
            name = own_names(self._resolver.names, self._topology).of(element.name)
            target = FaultTarget(name, (part._replace(selection=element),))
        if self._group is None or target.name in self._resolver.names:
            return target
        name = self._group if self.count == 1 else f"{self._group} ({target.name})"
        return FaultTarget(name, target.parts)


def _paired(name: str, targets: tuple[str, ...]) -> Names:
    """A hostlist of names goes with as many targets, in order."""
    if "[" not in name or not is_hostlist(name):
        return {name: targets}
    own, items = expand_hostlist(name), [item for each in targets for item in expand_hostlist(each)]
    if len(own) != len(items):
        raise ValueError(
            f"has {len(own):,} names, and so needs as many targets, not {len(items):,}"
        )
    return {each: (item,) for each, item in zip(own, items, strict=True)}


def read_names(
    value: object, topology: Topology | None, problems: Problems, of_file: Names
) -> Names:
    """The user's own names, and then those of the fabric's file that they do not replace."""
    names = {}
    for name, targets in (as_mapping(value, ("names",), problems) or {}).items():
        try:
            for each, own in _paired(name, TARGETS.read(targets, None)).items():
                if each != each.strip() or not each:
                    raise ValueError("is blank, or has spaces around it; choose another")
                names[each] = Pattern(each, own).targets if is_pattern(each) else own
        except ValueError as refusal:
            problems.add(("names", name), str(refusal))
    for name in sorted(refused_names(names) - of_file.keys()):
        problems.add(("names", name), "is already an element's name; choose another")
        del names[name]
    written, names = names, names | {k: v for k, v in of_file.items() if k not in names}
    resolver, seen = Resolver(names, topology), set[str]()
    for name, targets in written.items():
        if is_pattern(name):
            continue
        for index, text in enumerate(targets):
            try:
                if text not in names:
                    resolver.parts(text)
            except ValueError as refusal:
                problems.add(_item_key(("names", name), index, targets), str(refusal))
        try:
            deque(resolver.walk(name, seen), maxlen=0)
        except ValueError as refusal:
            if not problems.under("names", name):
                problems.add(("names", name), str(refusal))
    return names


def _item_key(key: Key, index: int, items: tuple[str, ...]) -> Key:
    return (*key, index) if len(items) > 1 else key


class FaultContext:
    """What faults are read against. The topology is None if the fabric is itself at fault."""

    def __init__(self, topology: Topology | None, names: Names, start: datetime | None) -> None:
        self.topology, self.start = topology, start
        self._resolver = Resolver(names, topology)
        self._targets: dict[tuple[tuple[str, ...], bool], FaultTargets] = {}
        self._checked: set[tuple[str, str]] = set()

    def targets(self, fault: Fault) -> FaultTargets:
        key = fault.target, bool(fault.stagger_ps or fault.per_minute)
        if key not in self._targets:
            self._targets[key] = FaultTargets(*key, self._resolver)
        return self._targets[key]

    def check(self, kind: str, target: str) -> None:
        """Raises ValueError unless that kind of fault takes the target."""
        if (kind, target) not in self._checked:
            for part in self._resolver.parts(target):
                _check_kind(kind, part)
            self._checked.add((kind, target))


class Rerouting(NamedTuple):
    """How long routing takes to react to a change of carrier."""

    local_ps: int | None
    """Until the switches at a link's ends avoid it, or None if they do not."""
    spread_ps: int
    """Until the whole fabric has withdrawn its routes."""
    converge_ps: int
    """From a repair until the routes are back."""


class FaultScript(NamedTuple):
    """The part of a scenario that its faults' timeline needs."""

    faults: tuple[Fault, ...]
    topology: Topology
    names: Names
    start: datetime | None
    seed: int
    rerouting: Rerouting | None
    """None under source routing, where switches never reroute."""

    def context(self) -> FaultContext:
        return FaultContext(self.topology, self.names, self.start)


def read_fault(value: object, key: Key, context: FaultContext, problems: Problems) -> Fault | None:
    fault = FAULT_KINDS.read(value, key, problems, Reading(context.start))
    if fault is None:
        return None
    if fault.period_ps or fault.per_minute:
        fault = fault.with_defaults(at_ps=0)
    if problems.under("names"):
        return None
    _check_targets(fault, key, context, problems)
    if context.topology is not None and not problems.under(*key):
        try:
            _check_timing(fault, context.targets(fault).count, key, problems)
        except ValueError as refusal:
            problems.add((*key, "target"), str(refusal))
    return fault


def _check_targets(fault: Fault, key: Key, context: FaultContext, problems: Problems) -> None:
    for index, text in enumerate(fault.target):
        try:
            context.check(fault.kind, text)
        except ValueError as refusal:
            problems.add(_item_key((*key, "target"), index, fault.target), str(refusal))


def _check_kind(kind: str, part: Part) -> None:
    selection, takes = part.selection, FAULT_KINDS[kind].takes
    if takes == "switches" and selection.kind not in ("switch", "plane"):
        raise ValueError(f"only switches and planes {kind}; for {selection.name}, use `kind: down`")
    if takes != "any" and selection.kind == "gpu":
        kinds = listed((each for each in FAULT_KINDS if FAULT_KINDS[each].takes == "any"), "or")
        nic = selection.name.replace("gpu", "nic")
        raise ValueError(f"a GPU takes {kinds}; for {kind}, name its NIC, {nic}")


def _check_timing(fault: Fault, targets: int, key: Key, problems: Problems) -> None:
    silent_for_ps = fault.silent_for_ps if isinstance(fault, RebootFault) else None
    for name, value in (("silent_for", silent_for_ps), ("stagger", fault.stagger_ps)):
        if value is not None and fault.at_ps is None:
            problems.add((*key, name), "needs `at`: without it the fault is older than the run")
    if fault.for_ps and fault.silence_ps >= fault.for_ps:
        problems.add((*key, "silent_for"), "must be shorter than `for`, of which it is the start")
    if fault.stagger_ps is not None and fault.per_minute:
        problems.add((*key, "stagger"), "give either stagger or per_minute, not both")
    elif fault.stagger_ps and targets == 1:
        problems.add((*key, "stagger"), "has no effect on a single target; leave it out")
    if fault.last_start_ps(targets) + (fault.for_ps or fault.silence_ps) > MAX_TIME_PS:
        problems.add(key, "would end beyond 26 days, the longest time that can be simulated")
