"""Which parts would cut a connection off for longer than its QPs go on trying."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow.capacity import qp_planes, tracing
from twin.engine.flow.capacity.qp_planes import PlaneChoice, QpPlanes
from twin.engine.flow.capacity.reachability import Reachability
from twin.fabric import conditions
from twin.fabric.routing import ecmp
from twin.faults.timeline import Timeline, Transition
from twin.jit import I8, I32, NONE, grown, table, table_of
from twin.scenario import Scenario
from twin.scenario.fault_kinds import DownFault
from twin.scenario.targets.built_in import TWINS_OWN
from twin.study.risk import suspects
from twin.study.risk.parts import Parts
from twin.study.risk.retries import patience_ps
from twin.study.risk.suspects import PARTS_PER_HOP, Search, Suspect
from twin.study.risk.tracers import bare_tracer, link_loads
from twin.topology.graph import Numbers
from twin.topology.selections import Selection

MOST_TRIED_ALONE = 4096
"""The parts of a fabric in which every one can be tried, where none can be ruled out."""


class Cuts(NamedTuple):
    is_fatal: NDArray[np.bool_]
    """By part."""
    pairs: Numbers
    """A row for each part that was to be listed and each connection that it cuts off."""
    is_exact: bool = True


def _stages_of_failure(scenario: Scenario) -> list[Transition]:
    """The effects that a part's failure has had by the time that the job would give up."""
    fault = DownFault.model_construct(target=(TWINS_OWN + "nic0",), at_ps=0)
    timeline = Timeline(scenario.fault_script._replace(faults=(fault,)))
    until_ps = patience_ps(scenario)
    return [each for each in timeline.pop_before(1)[0].begins if each.time_ps <= until_ps]


class CutFinder:
    """Asks the flow model's own code for paths. `follow` sets the faults that are in force."""

    def __init__(self, scenario: Scenario, parts: Parts) -> None:
        topology, transport, graph = parts.topology, scenario.transport, parts.graph
        self._parts, self._transport = parts, transport
        self._reachability = Reachability(topology, transport, scenario.seed)
        self._stages, self._keys = _stages_of_failure(scenario), count(-1, -1)
        self._in_force: dict[tuple[int, ...], Transition] = {}
        network, peers = self._reachability.network, table_of(I32, graph.peers)
        effects, longest = {each.effect for each in self._stages}, len(network.route)
        switches = np.where(graph.switch_of < 0, NONE, parts.first_switch + graph.switch_of)
        self._search = Search(
            network=network,
            choices=QpPlanes(is_bonded=transport.is_bonded),
            sprays=transport.sprays,
            has_planes=graph.has_planes,
            reroutes="withdraw" in effects,
            has_fixed_paths=effects == {"down"} and not transport.is_bonded,
            nic_ports=graph.nic_ports,
            peers=peers,
            switch_of=table_of(I32, switches),
            optic_of=table_of(I32, parts.optic_of),
            **{name: table(I32, 2 * PARTS_PER_HOP * longest) for name in ("met", "common", "ends")},
        )
        self._tracer = bare_tracer(network, graph)

    def follow(self, in_force: Iterable[Transition]) -> None:
        self._in_force = {change.key: change for change in in_force}
        self._reachability.follow(self._in_force)

    def _is_cut(self, connections: Any, choices: QpPlanes) -> NDArray[np.bool_]:
        if self._transport.sprays:
            self._reachability.try_evs(connections)
        else:
            tracing.trace_from(self._tracer, choices, connections, 0)
        return np.asarray(connections["cut_lane"] != NONE)

    def is_cut(self, connections: NDArray[Any]) -> NDArray[np.bool_]:
        """Whether each has a QP with no path already."""
        return self._is_cut(connections, self._search.choices)

    def link_loads(self, connections: NDArray[Any]) -> NDArray[np.float64]:
        return link_loads(self._search.network, self._parts.graph, self._transport, connections)

    def find(self, connections: NDArray[Any], is_listed: NDArray[np.bool_]) -> Cuts:
        """The connections must all have a path. `is_listed` is by part."""
        is_fatal, found = self._suspects(connections, is_listed)
        pairs = np.column_stack([found["part"], found["connection"]]).astype(np.int64)
        is_certain, is_silent = found["is_certain"] != 0, self._may_rehash_onto_dead_links()
        doubtful = pairs[~is_certain & (is_listed | ~is_fatal)[pairs[:, 0]]]
        every = np.flatnonzero(self._parts.kinds != NONE) if is_silent else pairs[:0, 0]
        if is_tried_alone := 0 < len(every) <= MOST_TRIED_ALONE:
            rows = np.arange(len(connections))
            trials = (np.column_stack([np.full(len(rows), part), rows]) for part in every)
            cut = [*self._tried(connections, trials)]
        else:
            rows, doubtful[:, 1] = np.unique(doubtful[:, 1], return_inverse=True)
            doubtful = _distinct(doubtful)
            trials_ = [doubtful] if self._search.reroutes else _by_part(doubtful)
            cut = [*self._tried(connections[rows], trials_)]
        confirmed = np.concatenate([pairs[:0], *cut])
        confirmed[:, 1] = rows[confirmed[:, 1]]
        is_fatal[confirmed[:, 0]] = True
        pairs = np.concatenate([pairs[is_certain], confirmed])
        is_exact = is_tried_alone or not is_silent
        return Cuts(is_fatal, _distinct(pairs[is_listed[pairs[:, 0]]]), is_exact)

    def _suspects(
        self, connections: Any, is_listed: NDArray[np.bool_]
    ) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        search, first = self._search, 0
        search.is_certain, search.is_listed = table(I8, len(is_listed)), table_of(I8, is_listed)
        qps = int(connections["lanes"].max(initial=1)) * self._transport.qps_per_peer
        search.most_per_connection = most = (qps + 1) * len(search.met)
        search.found, search.found_count = table(Suspect, most), 0
        routes = search.network.transport.routes
        mode = routes.mode
        if search.reroutes and not search.sprays:  # Any port of a group may become the QP's.
            routes.mode = ecmp.ECMP
        while (first := suspects.search_from(search, connections, first)) != NONE:
            search.found = grown(search.found, search.found_count + most)
        routes.mode = mode
        return search.is_certain[:] != 0, search.found[: search.found_count]

    def _may_rehash_onto_dead_links(self) -> bool:
        """Routing may move any flow onto a link that drops everything, unless it avoids that."""
        if self._transport.is_source_routed:
            return False
        topology = self._parts.topology
        is_silent = self._search.network.dead[:] > 0
        for change in self._in_force.values():
            if change.effect in ("deny", "withdraw"):
                is_silent[conditions.senders(topology, change)] = False
        return bool(is_silent.any())

    def _tried(self, connections: NDArray[Any], trials: Iterable[Numbers]) -> Iterator[Numbers]:
        """The pairs whose part cuts its connection off. The parts of a trial fail together. What
        survives that survives each of them alone, and the rest is halved and tried again."""
        choices = QpPlanes(is_bonded=self._transport.is_bonded)
        qp_planes.remember(choices, connections, self._transport.qps_per_peer)
        self._is_cut(connections, choices)
        # A QP keeps the port that it has sent on, but in a bond it chooses anew every time.
        choices.choices["has_sent"] = not self._transport.is_bonded
        chosen = choices.choices[:]
        for trial in trials:
            pending = [trial]
            while pending:
                if not len(pairs := pending.pop()):
                    continue
                parts = np.unique(pairs[:, 0])
                self._fail(parts)
                choices.choices = table_of(PlaneChoice, chosen[pairs[:, 1]])
                pairs = pairs[self._is_cut(connections[pairs[:, 1]], choices)]
                if len(parts) == 1:
                    yield pairs
                elif len(left := np.unique(pairs[:, 0])):
                    is_early = pairs[:, 0] < left[len(left) // 2]
                    pending += [pairs[is_early], pairs[~is_early]]
        self._reachability.follow(self._in_force)

    def _fail(self, parts: Numbers) -> None:
        links, fault = (
            Selection("link", (self._parts.links_of(parts).tolist(),), ""),
            next(self._keys),
        )
        stages = (
            replace(each, selection=links, key=each.key._replace(fault=fault))
            for each in self._stages
        )
        self._reachability.follow(self._in_force | {each.key: each for each in stages})


def _distinct(pairs: Numbers) -> Numbers:
    """In order of part."""
    return np.column_stack(np.divmod(np.unique(pairs[:, 0] << 32 | pairs[:, 1]), 2**32))


def _by_part(pairs: Numbers) -> list[Numbers]:
    return np.split(pairs, np.flatnonzero(np.diff(pairs[:, 0])) + 1)
