"""Which hosts a restart replaces, by which spares, and which faults leave with them.

A job with `gpus_used_per_node` has the idle hosts of the fabric as its spares: those of the same
node first, since its ranks need their NVLink domain, and else a whole idle node. Any other job gets
spares from outside the fabric, which never run out.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engine.driver.seating import Seating
from twin.faults.timeline import Transition, TransitionKey
from twin.jit import NEVER
from twin.scenario import Scenario
from twin.scenario.targets.own_names import OwnNames
from workloads.program import Numbers

Mask = NDArray[np.bool_]
_MOST_NAMED = 3


class Replacement(NamedTuple):
    ended: set[TransitionKey]
    """The first stages of the effects that the job is rid of."""
    spares: dict[int, int | None]
    """The spare of each host that leaves, or None for one from outside the fabric."""
    stranded: list[int]
    """The dead hosts of the nodes that have too few spares. If there are any, nothing is done."""


class Shortage(NamedTuple):
    words: str
    until_ps: int


class Spares:
    """Its methods take the transitions that are in effect, and the GPUs that have ranks."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.seating = scenario, Seating(scenario.fabric.topology)
        self._back_ps = np.full(scenario.fabric.topology.hosts, -1)
        """When each host that was replaced is repaired."""

    def placed(self, change: Transition) -> Transition:
        return self.seating.placed(change, self.scenario.fabric.topology)

    def bring(self, in_effect: Collection[Transition], gpus: Numbers, now_ps: int) -> Replacement:
        replacement = self.plan(in_effect, gpus, now_ps)
        if own := {host: spare for host, spare in replacement.spares.items() if spare is not None}:
            self.seating.move_in(own)
            for change in (each for each in in_effect if each.key in replacement.ended):
                hosts = self._hosts(change)
                self._back_ps[hosts] = np.maximum(self._back_ps[hosts], self._end_ps(change))
        return replacement

    def ready_ps(self, in_effect: Collection[Transition], gpus: Numbers, now_ps: int) -> int:
        """When repairs leave no host stranded, if no other fault comes. It may be NEVER."""
        changes = _at_hosts(in_effect)
        repairs = {*map(self._end_ps, changes), *self._back_ps[self._back_ps >= now_ps].tolist()}
        for time_ps in sorted(repairs - {NEVER}):
            left = [change for change in changes if self._end_ps(change) > time_ps]
            if not self.plan(left, gpus, time_ps + 1).stranded:
                return time_ps + 1
        return NEVER

    def plan(self, in_effect: Collection[Transition], gpus: Numbers, now_ps: int) -> Replacement:
        job, size = self.scenario.workload, self.scenario.fabric.gpus_per_host
        changes, has_rank = _at_hosts(in_effect), np.zeros(self.scenario.fabric.gpus, bool)
        has_rank[gpus] = True
        has_rank = has_rank.reshape(-1, size)[self.seating.places].ravel()
        is_dead, fatal = np.zeros_like(has_rank), set[TransitionKey]()
        for change, killed in self._deaths(changes):
            is_dead[_gpus(change)] |= killed
            if (has_rank[_gpus(change)] & killed).any():
                fatal.add(change.key)
        if job.spare == "part" or not fatal:
            return Replacement(fatal, {}, [])
        is_lost = np.asarray((is_dead & has_rank).reshape(-1, size).any(axis=1))
        if job.gpus_used_per_node:
            is_unfit = is_dead.reshape(-1, size).any(axis=1) | (self._back_ps >= now_ps)
            return self._from_fabric(changes, is_lost, is_unfit)
        with_hosts = {each.key for each in changes if is_lost[self._hosts(each)].all()}
        return Replacement(fatal | with_hosts, dict.fromkeys(np.flatnonzero(is_lost).tolist()), [])

    def _from_fabric(self, changes: list[Transition], is_lost: Mask, is_unfit: Mask) -> Replacement:
        fabric = self.scenario.fabric
        hosts = np.arange(len(is_lost)).reshape(fabric.nodes, -1)
        is_own, *others = (self._hosts_of(job.gpus(fabric)) for job in self.scenario.jobs)
        is_others = np.any([np.zeros_like(is_own), *others], axis=0)
        is_free = ~(is_own | is_others | is_unfit)
        if wiring := fabric.wiring:
            is_free &= ~self._hosts_of(np.array(wiring.vacant_gpus, np.int64))
        is_idle = ~(is_own | is_others)[hosts].any(axis=1)
        for span in map(self._hosts, changes):  # A spare must pass its health check.
            if span.stop - span.start == 1:
                is_free[span] = False
            elif (node := span.start // hosts.shape[1]) == (span.stop - 1) // hosts.shape[1]:
                is_idle[node] = False
        spares, stranded = dict[int, int | None](), list[int]()
        for node in hosts[is_lost[hosts].any(axis=1)]:
            leaving, coming = node[is_lost[node]], node[is_free[node]]
            if len(coming) < len(leaving):
                leaving = node[is_own[node]]
                fitting = np.flatnonzero(is_idle & (is_free[hosts].sum(axis=1) >= len(leaving)))
                if not len(fitting) or is_others[node].any():
                    stranded += node[is_lost[node]].tolist()
                    continue
                is_idle[fitting[0]], coming = False, hosts[fitting[0]][is_free[hosts[fitting[0]]]]
            spares.update(zip(leaving.tolist(), coming.tolist(), strict=False))
        if stranded:
            return Replacement(set(), {}, stranded)
        stays = is_own.copy()
        stays[list(spares)], stays[np.array(list(spares.values()))] = False, True
        spans = {change.key: self._hosts(change) for change in changes}
        ended = {key for key, span in spans.items() if is_own[span].any() and not stays[span].any()}
        return Replacement(ended, spares, [])

    def _deaths(self, changes: list[Transition]) -> Iterator[tuple[Transition, Mask]]:
        """Which of its GPUs each effect kills. Dead links kill those that have no other."""
        fabric, deadly = self.scenario.fabric, [each for each in changes if each.is_dead]
        is_down = np.zeros((fabric.gpus, fabric.planes), bool)
        for change in (each for each in deadly if each.selection.kind == "nic_link"):
            is_down[_gpus(change), change.selection.axes[1]] = True
        for change in deadly:
            is_whole = change.selection.kind != "nic_link"
            yield change, np.asarray(is_down[_gpus(change)].all(axis=1) | is_whole)

    def _hosts_of(self, gpus: Numbers) -> Mask:
        """The hosts that sit at the places of those GPUs."""
        return np.isin(self.seating.places, gpus // self.scenario.fabric.gpus_per_host)

    def _hosts(self, change: Transition) -> slice:
        gpus, size = change.selection.gpus, self.scenario.fabric.gpus_per_host
        return slice(gpus[0] // size, gpus[-1] // size + 1)

    def _end_ps(self, change: Transition) -> int:
        for_ps = self.scenario.faults[change.fault].for_ps
        return NEVER if for_ps is None else change.time_ps + for_ps


def _at_hosts(in_effect: Iterable[Transition]) -> list[Transition]:
    return [change for change in in_effect if change.selection.gpus and not change.key.stage]


def _gpus(change: Transition) -> slice:
    return slice(change.selection.gpus.start, change.selection.gpus.stop)


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(names[:_MOST_NAMED]) + more


def none_left(replacement: Replacement, own: OwnNames) -> str:
    hosts = some_of([own.of(f"host{host}") for host in replacement.stranded])
    return f"too few spares are left for {hosts}, in the same node or in an idle one"
