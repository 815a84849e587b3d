"""Ties faults to the bundles that they hit, and sorts them into situations that cost alike."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow import entries
from twin.engine.flow.build import BuiltModel
from twin.engine.flow.capacity.model import CapacityModel, Connections, Shares, Values, kills
from twin.engine.flow.patterns import TrafficPattern
from twin.engine.flow.state import FREE, Impact
from twin.fabric.conditions import senders
from twin.faults.counts import MOST_BACKGROUND
from twin.faults.timeline import OccurrenceId, Transition
from twin.jit import F64, I32, NEVER, NONE, table, table_of
from twin.topology.interface import Topology
from workloads.program import Numbers

_MOST_VOID = 2
"""After so many, it is the kind of fault that samples miss, and trying again only costs time."""


class Sparse(NamedTuple):
    places: Numbers
    values: Values
    length: int

    @classmethod
    def of(cls, values: Values) -> Self:
        return cls(np.flatnonzero(values), values[values != 0], values.size)

    def dense(self) -> Values:
        values = np.zeros(self.length)
        values[self.places] = self.values
        return values


@dataclass
class TrackedFault:
    """One occurrence, or what routing makes of one that was over before it heard."""

    number: int
    occurrence: OccurrenceId
    shares: Sparse
    """Of each NIC, and then of each of the fabric's resources."""
    exposures: Sparse
    """Of each bundle."""
    changes: list[Transition] = field(default_factory=list)
    """All its transitions so far."""
    places: frozenset[int] = frozenset()
    """Those of its shares."""
    near: set[int] = field(default_factory=set)
    """The faults that were in force with it on the same NICs or resources."""
    background: list[int] = field(default_factory=list)
    behind: set[int] = field(default_factory=set)
    """Those of its background that are on the same links."""
    diverting: set[int] = field(default_factory=set)
    """The faults that have moved QPs onto its links, or off them."""
    situation: int = NONE

    def in_force(self, time_ps: int = NEVER) -> list[Transition]:
        latest = {each.key: each for each in self.changes if each.time_ps <= time_ps}
        return [each for each in latest.values() if each.begins]

    def was_after(self, time_ps: int) -> bool:
        return self.changes[-1].time_ps > time_ps or bool(self.in_force())


class FaultTracker:
    def __init__(self, built: BuiltModel, topology: Topology) -> None:
        self._built, self._model, self._topology = built, built.model, topology
        self.faults: dict[int, TrackedFault] = {}
        """By number: those in force, those that an op under way has met, and the latest."""
        self._in_force: dict[OccurrenceId, TrackedFault] = {}
        self._changed: set[int] = set()
        self._cut_counts = np.zeros(len(built.model.bundles), np.int64)
        self._moved: set[int] = set()
        self._count = self._indexed = self._tracings = 0
        self._situations: dict[Hashable, int] = {}
        self.void: set[int] = set()
        """Situations whose sample missed its fault or was cut off. The next fault tries anew."""

    def all(self) -> Iterable[TrackedFault]:
        return self.faults.values()

    def shares_of(self, faults: Iterable[TrackedFault]) -> Shares:
        return Shares(*np.split(sum(each.shares.dense() for each in faults), [self._topology.gpus]))

    def scores(
        self, of: list[TrackedFault], pattern: TrafficPattern, capacity: CapacityModel
    ) -> Values:
        """How exposed each of a pattern's ranks is."""
        return capacity.exposures(pattern.ranks, pattern.algorithm, self.shares_of(of))

    def kind_of(self, changes: Iterable[Transition]) -> tuple[Any, ...]:
        """Equal for transitions that differ only in where and when they are."""
        extent = self._topology.extent
        return tuple(
            sorted(
                (c.effect, c.begins, c.value, c.direction, c.detected, *extent(c.selection))
                for c in changes
            )
        )

    def note(self, change: Transition, capacity: CapacityModel) -> None:
        """Call this before the transition is applied to `capacity`."""
        occurrence, model = change.key.occurrence, self._model
        if change.effect == "slow" and change.selection.computes:
            return
        if occurrence not in self._in_force:
            sizes = self._topology.gpus + len(capacity.rates_bps), len(model.bundles)
            shares, exposures = (Sparse.of(np.zeros(size)) for size in sizes)
            self._in_force[occurrence] = TrackedFault(self._count, occurrence, shares, exposures)
            self.faults[self._count], self._count = self._in_force[occurrence], self._count + 1
        fault = self._in_force[occurrence]
        if change.begins and all(each.key.part != change.key.part for each in fault.changes):
            self._expose(fault, change, capacity)
        fault.changes.append(change)
        self._changed.add(fault.number)
        if not fault.in_force():
            del self._in_force[occurrence]

    def _exposures(self, shares: Values, change: Transition, capacity: CapacityModel) -> Values:
        """An answer that meets a dead link shows as a cut."""
        model = self._model
        on_nics, gpus = table(F64, len(model.bundles)), self._topology.gpus
        entries.expose(model, table_of(F64, shares[:gpus]), on_nics)
        demands = model.demands[model.demands["resource"] >= model.network.first_pool]
        hit = demands["connections"] * shares[demands["resource"] - model.network.first_pool + gpus]
        exposures: Values = on_nics[:] + np.bincount(demands["bundle"], hit, len(on_nics))
        if change.effect == "loss":
            exposures += capacity.answer_exposures(self._built, shares[gpus:]) * (exposures == 0)
        return exposures

    def follow_routes(self, capacity: CapacityModel) -> bool:
        """Find anew what lossy links hit, if QPs have moved. Returns whether that has changed."""
        if self._tracings != capacity.tracings:
            self._tracings = capacity.tracings
            for fault in self._in_force.values():
                if (first := fault.changes[0]).effect != "loss":
                    continue
                exposures = self._exposures(fault.shares.dense(), first, capacity)
                if not np.array_equal(np.flatnonzero(exposures), fault.exposures.places):
                    fault.exposures = Sparse.of(exposures)
                    fault.diverting |= self._changed - {fault.number}
                    self._moved.add(fault.number)
        return bool(self._moved)

    def _expose(self, fault: TrackedFault, change: Transition, capacity: CapacityModel) -> None:
        """A fault behind another hits nothing yet, and is taken to hit what that one did."""
        shares = np.concatenate(capacity.shares_hit(change))
        exposures = self._exposures(shares, change, capacity)
        others = [each for each in self._in_force.values() if each is not fault]
        for other in others[-MOST_BACKGROUND:]:
            if not exposures.any() and self._overlap(change, other.changes[0]):
                shares, exposures = other.shares.dense(), other.exposures.dense()
        fault.shares = Sparse.of(fault.shares.dense() + shares)
        fault.places = frozenset(fault.shares.places.tolist())
        near = {each.number for each in others if not each.places.isdisjoint(fault.places)}
        for number in near - fault.near:
            self.faults[number].near.add(fault.number)
        fault.near |= near
        fault.exposures = Sparse.of(fault.exposures.dense() + exposures)

    def note_cuts(self, cuts: Connections) -> None:
        """A bundle is hit by the fault whose transition takes its path or gives it one, though only
        its answers may pass there, or routing may move it on or off another fault."""
        before, now_ps = self._cut_counts, self._model.now_ps
        self._cut_counts = np.bincount(cuts.bundles, minlength=len(before))
        flipped = (before + self._cut_counts) * ((before > 0) != (self._cut_counts > 0))
        changed = [each for each in self.faults.values() if each.changes[-1].time_ps >= now_ps]
        causes = [each for each in changed if any(map(kills, each.changes))]
        for each in causes:
            flipped[each.exposures.places] = 0
        if causes and flipped.any():
            causes[-1].exposures = Sparse.of(causes[-1].exposures.dense() + flipped)
            self._moved.add(causes[-1].number)

    def _overlap(self, *changes: Transition) -> bool:
        first, second = (senders(self._topology, replace(c, direction="both")) for c in changes)
        return bool(np.isin(first, second).any())

    def _hides(self, newer: TrackedFault, older: TrackedFault) -> bool:
        is_killing = newer is not older and any(map(kills, newer.in_force()))
        return is_killing and self._overlap(newer.changes[0], older.changes[0])

    def _situate(self, fault: TrackedFault, live: dict[int, TrackedFault]) -> None:
        """Its close-ups have the older faults that are near it, or all while there are few, and the
        newer ones that take its links away or move QPs."""
        fault.near &= live.keys()
        fault.diverting &= live.keys()
        others = live if len(live) <= MOST_BACKGROUND + 1 else fault.near | fault.diverting
        fault.background = [
            number
            for number in sorted(others)[-MOST_BACKGROUND - 1 :]
            if number < fault.number
            or number in fault.diverting
            or self._hides(live[number], fault)
        ][-MOST_BACKGROUND:]
        near = fault.near.intersection(fault.background)
        fault.behind = {n for n in near if self._overlap(live[n].changes[0], fault.changes[0])}
        kinds = {
            (n in near, n in fault.behind, self.kind_of(live[n].in_force()))
            for n in fault.background
        }
        key = self.kind_of(fault.in_force()), *sorted(kinds)
        while self._situations.get(key) in self.void and key.count(()) < _MOST_VOID:
            key += ((),)
        fault.situation = self._situations.setdefault(key, len(self._situations))

    def index(self) -> None:
        """Bring the model's impacts up to date after an instant's transitions."""
        model, changed = self._model, self._changed
        live = {each.number: each for each in self._in_force.values()}
        uncovered = [each.number for each in live.values() if not each.behind <= live.keys()]
        for fault in live.values():
            if changed & {fault.number, *fault.near, *fault.diverting, *fault.background}:
                self._situate(fault, live)
        unknown = len(self._situations) * len(model.shapes) - len(model.response_of)
        model.response_of = table_of(I32, np.append(model.response_of[:], [NONE] * unknown))
        new = [*self._new_impacts()]
        impacts = np.concatenate([model.impacts[:], *new], dtype=Impact.dtype)
        numbers = np.array([*self.faults], np.int64)
        situations = np.array([live[n].situation if n in live else NONE for n in self.faults], int)
        impacts["situation"] = situations[np.searchsorted(numbers, impacts["fault"])]
        impacts["changed_ps"][np.isin(impacts["fault"], [*changed])] = model.now_ps
        impacts["age_packets"][np.isin(impacts["fault"], uncovered)] = 0  # They are met anew.
        impacts = impacts[self._is_needed(impacts)]
        impacts = impacts[np.lexsort((impacts["fault"], impacts["bundle"]))]
        pairs = [each.number << 32 | n for each in live.values() for n in each.background]
        rows = np.flatnonzero(impacts["situation"] != NONE)
        own, impacts["is_background"] = impacts[["bundle", "fault"]][rows], False
        is_held = np.isin(own["fault"][1:].astype(np.int64) << 32 | own["fault"][:-1], pairs)
        impacts["is_background"][rows[:-1]] = is_held & (np.diff(own["bundle"]) == 0)
        model.impacts = table_of(Impact, impacts)
        counts = np.bincount(impacts["bundle"], minlength=len(model.bundles))
        model.bundles["impacts"], model.bundles["first_impact"] = counts, counts.cumsum() - counts
        needed = {
            *np.unique(impacts["fault"]).tolist(),
            *live,
            *numbers[-MOST_BACKGROUND - 1 :].tolist(),
        }
        self.faults = {n: each for n, each in self.faults.items() if n in needed}
        self._changed, self._moved, self._indexed = set(), set(), self._count

    def _new_impacts(self) -> Iterator[NDArray[Any]]:
        """Those of bundles that have moved are brought up to date in place."""
        known = self._model.impacts
        for number in sorted(self._moved.union(range(self._indexed, self._count))):
            bundles, exposures, _ = self.faults[number].exposures
            if number < self._indexed:
                rows = np.flatnonzero(known["fault"] == number)
                known["exposure"][rows] = self.faults[number].exposures.dense()[
                    known["bundle"][rows]
                ]
                is_new = ~np.isin(bundles, known["bundle"][rows])
                bundles, exposures = bundles[is_new], exposures[is_new]
            impacts = np.zeros(len(bundles), Impact.dtype)
            impacts["bundle"], impacts["exposure"] = bundles, exposures
            impacts["fault"], impacts["replay"] = number, NONE
            first = self.faults[number].changes[0]
            impacts["can_lose"] = first.effect == "loss" or (first.is_dead and not first.detected)
            yield impacts

    def _is_needed(self, impacts: NDArray[Any]) -> NDArray[np.bool_]:
        """A fault that is over still matters to the ops that had begun by then."""
        model, is_live = self._model, impacts["situation"] != NONE
        if not is_live.all():
            since_ps = np.full(len(model.bundles), NEVER)
            since_ps[model.flows["bundle"][model.flows["arrived"] > 0]] = 0
            streams = model.streams[model.streams["state"] != FREE]
            np.minimum.at(since_ps, model.flows["bundle"][streams["flow"]], streams["opened_ps"])
            is_live |= impacts["changed_ps"] > since_ps[impacts["bundle"]]
        needed: NDArray[np.bool_] = is_live
        return needed

    def forget(self, job: int) -> None:
        """New QPs know nothing of the faults."""
        impacts = self._model.impacts
        impacts["age_packets"][self._model.bundles["job"][impacts["bundle"]] == job] = 0

    def losses(self) -> Iterator[tuple[Transition, float, int]]:
        """Each fault that has lost packets so far, with their number and the time of the last."""
        impacts = self._model.impacts[self._model.impacts["lost"] > 0]
        for number in np.unique(impacts["fault"]).tolist():
            own = impacts[impacts["fault"] == number]
            yield self.faults[number].changes[0], own["lost"].sum(), int(own["last_lost_ps"].max())
