"""Any fabric and any routing: connections are followed to the links, or pools, that they use."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow import demands
from twin.engine.flow.build import BuiltModel
from twin.engine.flow.capacity import connections, qp_planes, tracing
from twin.engine.flow.capacity.model import CapacityModel, Connections, Shares, Values, kills
from twin.engine.flow.capacity.qp_planes import QpPlanes
from twin.engine.flow.capacity.reachability import Reachability
from twin.engine.flow.capacity.suspects import leaves_an_ev, suspects
from twin.engine.flow.capacity.tracing import RESOURCES_PER_PORT, Load, Tracer
from twin.engine.flow.patterns import edges_of
from twin.engine.flow.state import Demand
from twin.fabric import conditions
from twin.faults.timeline import Transition
from twin.jit import I8, I32, NONE, grown, table, table_of
from twin.scenario.transport.section import TransportSettings
from twin.topology.graph import Graph, Numbers
from twin.topology.interface import Topology
from workloads.channels import MOST_CHANNELS

_PATHS_BESIDE_A_TREE = 8
"""The paths sampled outside a Clos. In a Clos all paths cross the same pools, so one will do."""
_PEERS_OF_A_SPRAYER, _MOST_PAIRS, _FEWEST_PEERS = 32, 8_000_000, 64
"""An all-to-all that is larger is followed for some of each rank's peers."""


def _lowest_gpus(graph: Graph) -> Numbers:
    """Finds the lowest GPU below each switch of a Clos, which identifies its subtree."""
    lowest = np.full(graph.switches, graph.gpus)
    np.minimum.at(lowest, graph.leaves, np.arange(graph.gpus)[:, None])
    ports = np.flatnonzero((graph.switch_of >= 0) & (graph.peers >= graph.nic_ports))
    near, far = graph.switch_of[ports], graph.switch_of[graph.peers[ports]]
    for tier in range(graph.tiers.max()):
        rising = (graph.tiers[near] == tier) & (graph.tiers[far] > tier)
        np.minimum.at(lowest, far[rising], lowest[near[rising]])
    return lowest


@lru_cache(maxsize=2)
def _fewest_uplinks(graph: Graph) -> int:
    ports = np.flatnonzero((graph.switch_of >= 0) & (graph.peers >= graph.nic_ports))
    near, far = graph.switch_of[ports], graph.switch_of[graph.peers[ports]]
    counts = np.unique(near[graph.tiers[far] > graph.tiers[near]], return_counts=True)[1]
    return int(counts.min()) if len(counts) else 0


@lru_cache(maxsize=2)
def _resources(graph: Graph, pools_trunks: bool, pools_planes: bool) -> Numbers:
    """Numbers each port's resources. A QP with one path meets each link alone. Spraying pools the
    links into, and out of, each subtree of a Clos, or else each switch: in all planes if NICs
    spray, and in each plane if only switches do."""
    ports, near, far = np.arange(len(graph.peers)), graph.switch_of, graph.switch_of[graph.peers]
    is_trunk = (near >= 0) & (graph.peers >= graph.nic_ports)
    keys = np.full((len(ports), RESOURCES_PER_PORT), NONE)
    if not pools_planes:
        kept = is_trunk | ((graph.peers >= 0) & (graph.planes > 1))
        keys[kept, 0] = ports[kept]
    if pools_trunks and graph.is_clos:
        rises = graph.tiers[far] > graph.tiers[near]
        lower = np.where(rises, near, far)
        pools = 2 * (graph.tiers[lower] * graph.gpus + _lowest_gpus(graph)[lower]) + rises
        pools = pools * len(graph.islands) + graph.island_of[near] * (not pools_planes)
        keys[is_trunk, 0] = len(ports) + pools[is_trunk]
    elif pools_trunks:
        keys[is_trunk] = len(ports) + np.column_stack([2 * near, 2 * far + 1])[is_trunk]
    keys[keys != NONE] = np.unique(keys[keys != NONE], return_inverse=True)[1]
    return keys


def _hit(loads: NDArray[Any], shares: Values, owners: int) -> Values:
    exposures = loads["connections"] * shares[loads["resource"]]
    return np.asarray(np.bincount(loads["owner"], exposures, owners), np.float64)


class PathCapacity(CapacityModel):
    def __init__(self, topology: Topology, transport: TransportSettings, seed: int) -> None:
        super().__init__(topology.gpus)
        self._topology, self._transport = topology, transport
        self._pools_trunks = transport.sprays or transport.routing == "adaptive"
        self._resources = _resources(topology.graph, self._pools_trunks, transport.sprays)
        self._reachability = Reachability(topology, transport, seed)
        self._drained, self._unrouted, self._withdrawn = (
            np.zeros(topology.ports, np.int32) for _ in range(3)
        )
        self._port_rates_bps = topology.rates_bps(np.arange(topology.ports)).astype(np.float32)
        network, samples = (
            self._reachability.network,
            1 if topology.is_fat_tree else _PATHS_BESIDE_A_TREE,
        )
        ways = MOST_CHANNELS * transport.qps_per_peer
        ways = topology.planes * samples if self._pools_trunks else ways
        self._tracer = Tracer(
            network=network,
            sprays=transport.sprays,
            samples=samples,
            peers=table_of(I32, topology.graph.peers),
            resources=table_of(I32, self._resources),
            qps_by_plane=table(I32, topology.planes),
            found=table(Load, ways * len(network.route) * RESOURCES_PER_PORT + 1),
            rows=table(I32, self._resources.max() + 1),
        )
        self._qp_planes = QpPlanes(is_bonded=transport.is_bonded)
        self._connections: NDArray[Any] | None = None
        self._qp_sets: Numbers | None = None
        """A number for each connection, which is the same for those that share their QPs."""
        self._cuts: Connections | None = None
        """None when the connections must be followed again."""
        self._answers: NDArray[Any] | None = None
        """Their loads, if those have been asked for since the connections were followed."""
        self._paces = np.ones(0)
        self.refresh()

    def _by_resource(self, values: NDArray[Any]) -> Values:
        sums = np.bincount(
            self._resources.ravel() + 1,
            values.repeat(RESOURCES_PER_PORT),
            len(self._tracer.rows) + 1,
        )
        return np.asarray(sums[1:], np.float64)

    def apply(self, change: Transition) -> None:
        super().apply(change)
        if kills(change):
            self._cuts = None
        if kills(change) and not change.is_dead:
            ports, step = conditions.senders(self._topology, change), 1 if change.begins else -1
            (self._drained if change.effect == "deny" else self._unrouted)[ports] += step
            self._withdrawn[ports] += step * (change.effect == "withdraw")

    def refresh(self) -> None:
        super().refresh()
        self._reachability.follow(self.in_force)
        topology, tracer, shape = self._topology, self._tracer, (self._gpus, -1)
        is_dead, is_avoided = tracer.network.dead[:] > 0, self._drained + self._unrouted > 0
        speeds = np.ones(topology.ports, np.float32)
        for change in self._slow_links():
            speeds[conditions.senders(topology, change)] *= change.value
        self._is_whole = ~(is_dead | is_avoided)
        self._carries = self._carrying(~is_dead)
        self.rates_bps = self._by_resource(speeds * self._carries * self._port_rates_bps)
        own, far = slice(topology.nic_ports), topology.graph.peers[: topology.nic_ports]
        is_up = ~(is_dead[own] & is_dead[far]).reshape(shape)
        is_whole = (self._is_whole[own] & self._is_whole[far]).reshape(shape)
        silent = np.flatnonzero(is_dead & (self._withdrawn == 0))
        lower_ends = np.minimum(silent, topology.graph.peers[silent])
        tracer.has_silent_trunks = bool((lower_ends >= topology.nic_ports).any())
        tracer.is_harmed = table_of(I8, ~is_whole.all(axis=1))
        if self._transport.sprays:
            is_up = np.where(is_whole.any(axis=1, keepdims=True), is_whole, is_up)
        self.ports = speeds[own].reshape(shape) * is_up

    def _carrying(self, is_alive: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The whole links, and the other live ones of a resource that has none."""
        spare = np.flatnonzero(is_alive & ~self._is_whole)
        if not len(spare):
            return self._is_whole
        is_empty = np.append(self._by_resource(self._is_whole) == 0, False)
        carries = self._is_whole.copy()
        carries[spare] = is_empty[self._resources[spare]].any(axis=1)
        return carries

    def ports_with_resources(self) -> tuple[Numbers, Numbers]:
        is_own = (self._resources[:, 0] != NONE) & (not self._transport.sprays)
        if self._pools_trunks:
            peers, nic_ports = self._topology.graph.peers, self._topology.nic_ports
            is_own[nic_ports:] &= peers[nic_ports:] < nic_ports
        ports = np.flatnonzero(is_own)
        return ports, self._resources[ports, 0]

    def shares_hit(self, change: Transition) -> Shares:
        context, nic_ports = np.zeros(self._topology.ports), self._topology.nic_ports
        if len(conditions.senders(self._topology, change)):
            context[self._topology.all_ports_of(change.selection)] = 1
        nics = (context[:nic_ports].reshape(self._gpus, -1) * (self.ports > 0)).mean(axis=1)
        has_own_resources = self._resources[0, 0] != NONE
        hit = self._by_resource(context * self._carries)
        return Shares(nics * (not has_own_resources), hit / self._by_resource(0 * context + 1))

    def _connections_of(self, ranks: NDArray[Any], algorithm: str) -> NDArray[Any]:
        """Lists the connections between nodes, each owned by its sender's place in `ranks`."""
        if edges := edges_of(algorithm, ranks):
            return connections.of_edges(ranks, edges)
        size, lanes = ranks.shape[1], max(int(ranks["channels"][0, 0]), 1)
        most = max(_MOST_PAIRS // (ranks.size * lanes), _FEWEST_PEERS)
        peers = min(size - 1, _PEERS_OF_A_SPRAYER if self._pools_trunks else most)
        starts = np.arange(size).repeat(peers)
        ends = (starts + np.tile(1 + np.arange(peers) * (size - 1) // max(peers, 1), size)) % size
        firsts = np.arange(0, ranks.size, size)[:, None]
        found = connections.of_all_to_all(ranks, (firsts + starts).ravel(), (firsts + ends).ravel())
        found["weight"] = (size - 1) / max(peers, 1)
        return found

    def _trace(self, memory: QpPlanes, traced: Any, follows_answers: bool = False) -> NDArray[Any]:
        tracer, first = self._tracer, 0
        tracer.load_count, tracer.follows_answers = 0, follows_answers
        while (first := tracing.trace_from(tracer, memory, traced, first)) != NONE:
            tracer.loads = grown(tracer.loads, tracer.load_count + 2 * len(tracer.found))
        return tracer.loads[: tracer.load_count]

    def fabric_exposures(self, ranks: NDArray[Any], algorithm: str, shares: Values) -> Values:
        fresh = QpPlanes(is_bonded=self._transport.is_bonded)
        traced, by_rank = self._connections_of(ranks, algorithm), np.zeros(ranks.size)
        by_rank += _hit(self._trace(fresh, traced), shares, ranks.size)
        if not self._pools_trunks:
            by_rank += _hit(self._trace(fresh, traced, True), shares, ranks.size)
        return by_rank.reshape(ranks.shape)

    def answer_exposures(self, built: BuiltModel, shares: Values) -> Values:
        if self._pools_trunks:
            return super().answer_exposures(built, shares)
        if self._answers is None:
            traced = self._all_connections(built).copy()
            self._answers = self._trace(self._qp_planes, traced, True).copy()
        return _hit(self._answers, shares, len(built.model.bundles))

    def _all_connections(self, built: BuiltModel) -> NDArray[Any]:
        if self._connections is None:
            self._connections = connections.joined(
                [
                    connections.in_bundles(each, self._connections_of(each.ranks, each.algorithm))
                    for each in built.patterns
                ]
            )
            transport = self._transport
            if self._topology.planes > 1 and not (transport.sprays or transport.is_bonded):
                qp_planes.remember(self._qp_planes, self._connections, transport.qps_per_peer)
        return self._connections

    def _note_senders(self, built: BuiltModel, traced: NDArray[Any]) -> None:
        """Marks the connections whose QPs have sent since the last trace, for whichever op."""
        bundles, choices = built.model.bundles, self._qp_planes.choices
        has_sent = bundles["has_sent"][traced["owner"]] != 0
        if has_sent.any() and not (has_sent | (choices["is_final"] != 0)).all():
            if self._qp_sets is None:
                pairs = traced["source"].astype(np.int64) * self._gpus + traced["destination"]
                keys = pairs * (int(traced["first_lane"].max()) + 1) + traced["first_lane"]
                self._qp_sets = np.unique(keys, return_inverse=True)[1]
            has_sent = np.bincount(self._qp_sets, has_sent)[self._qp_sets] > 0
        choices["has_sent"], bundles["has_sent"] = has_sent, False

    def _sprayed_cuts(self, built: BuiltModel) -> Connections:
        """A plane is safe for a NIC if its own link is whole, and few between switches are not."""
        graph, planes = self._topology.graph, self._topology.planes
        harmed = np.flatnonzero(~self._is_whole)
        harmed = np.union1d(harmed, graph.peers[harmed])
        harmed = harmed[harmed >= 0]
        is_safe = np.ones((self._gpus, planes), bool)
        is_safe.ravel()[harmed[harmed < graph.nic_ports]] = False
        at_trunks = graph.switch_of[
            harmed[np.minimum(harmed, graph.peers[harmed]) >= graph.nic_ports]
        ]
        shares = np.bincount(at_trunks, minlength=graph.switches) / np.diff(graph.first_ports)
        harms = np.where(is_safe, shares[graph.leaves], 1).sum(axis=1)
        if graph.has_planes:
            lost = np.bincount(graph.island_of[at_trunks], minlength=planes) // 2
            uplinks = _fewest_uplinks(graph) if self._topology.is_fat_tree else 0
            is_safe &= leaves_an_ev(lost, uplinks, self._transport, planes)
        else:  # A path may end on another port than it began on.
            is_safe &= is_safe.all(axis=1, keepdims=True) & (len(at_trunks) == 0)
        found = suspects(built.patterns, is_safe, harms)
        return connections.cuts_among(self._reachability.try_evs(found) if len(found) else found)

    def reconnect(self, built: BuiltModel, job: int) -> None:
        if len(self._qp_planes.choices):
            is_halted = built.model.bundles["job"] == job
            built.model.bundles["has_sent"][is_halted], self._cuts = False, None
            qp_planes.forget(self._qp_planes, is_halted[self._all_connections(built)["owner"]])
            self.connect(built)

    def connect(self, built: BuiltModel) -> Connections:
        model, traced = built.model, self._all_connections(built)
        if self._cuts is None:
            if len(self._qp_planes.choices):
                self._note_senders(built, traced)
            loads, self._answers = self._trace(self._qp_planes, traced), None
            self.tracings += 1
            found = np.zeros(len(loads), Demand.dtype)
            found["bundle"], found["sender"], found["has_headers"] = loads["owner"], NONE, True
            found["resource"] = model.network.first_pool + loads["resource"]
            found["connections"] = found["most_connections"] = loads["connections"]
            demands.set_demands(model, built.gpu_demands, found)
            self._paces = np.ones(len(model.bundles))
            if self._transport.sprays:
                planes, self._cuts = self._topology.planes, self._sprayed_cuts(built)
                slow = traced[traced["planes"] < planes]
                np.minimum.at(self._paces, slow["owner"], np.maximum(slow["planes"], 1) / planes)
            else:
                self._cuts = connections.cuts_among(traced)
            self._paces[self._cuts.bundles] = 0.0
        model.bundles["pace"] = self._paces
        return self._cuts
