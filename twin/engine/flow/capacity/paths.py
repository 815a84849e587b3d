"""Any fabric and any routing: connections are followed to the links, or pools, that they use."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow import demands
from twin.engine.flow.build import BuiltModel
from twin.engine.flow.capacity import tracing
from twin.engine.flow.capacity.model import (
    CapacityModel,
    Connections,
    Shares,
    Values,
    kills,
    sprays,
)
from twin.engine.flow.capacity.tracing import RESOURCES_PER_PORT, Load, TracedConnection, Tracer
from twin.engine.flow.patterns import edges_of
from twin.engine.flow.state import Demand
from twin.fabric import conditions
from twin.fabric.routing import srv6
from twin.fabric.routing.convergence import Routing
from twin.fabric.routing.usids import usids_of
from twin.faults.timeline import Transition
from twin.jit import I8, I32, NONE, grown, table, table_of
from twin.scenario.transport.section import TransportSettings
from twin.topology.graph import Graph, Numbers
from twin.topology.interface import Topology
from workloads import graphs
from workloads.graphs import Edges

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
def _resources(graph: Graph, is_sprayed: bool) -> Numbers:
    """Numbers each port's resources. A QP with one path meets each link alone. Spraying pools the
    links into, and out of, each subtree of a Clos, or else each switch."""
    ports, near, far = np.arange(len(graph.peers)), graph.switch_of, graph.switch_of[graph.peers]
    is_trunk = (near >= 0) & (graph.peers >= graph.nic_ports)
    keys = np.full((len(ports), RESOURCES_PER_PORT), NONE)
    if not is_sprayed:
        kept = is_trunk | ((graph.peers >= 0) & (graph.planes > 1))
        keys[kept, 0] = ports[kept]
    elif graph.is_clos:
        rises = graph.tiers[far] > graph.tiers[near]
        lower = np.where(rises, near, far)
        pools = 2 * (graph.tiers[lower] * graph.gpus + _lowest_gpus(graph)[lower]) + rises
        keys[is_trunk, 0] = pools[is_trunk]
    else:
        keys[is_trunk] = np.column_stack([2 * near, 2 * far + 1])[is_trunk]
    keys[keys != NONE] = np.unique(keys[keys != NONE], return_inverse=True)[1]
    return keys


class PathCapacity(CapacityModel):
    def __init__(self, topology: Topology, transport: TransportSettings, seed: int) -> None:
        super().__init__(topology.gpus)
        self._topology = topology
        self._routing, self._sprays = Routing(topology, transport, seed), sprays(transport)
        self._resources = _resources(topology.graph, self._sprays)
        self._dead, self._denied = (np.zeros(topology.ports, np.int32) for _ in range(2))
        self._port_rates_bps = topology.rates_bps(np.arange(topology.ports)).astype(np.float32)
        samples = 1 if topology.is_fat_tree else _PATHS_BESIDE_A_TREE
        ways = topology.planes * samples if self._sprays else transport.qps_per_peer
        self._tracer = Tracer(
            routes=self._routing.routes,
            sprays=self._sprays,
            is_bonded=transport.is_bonded,
            samples=samples,
            stripes=transport.qps_per_peer,
            planes=topology.planes,
            resources=table_of(I32, self._resources),
            route=table(I32, srv6.MOST_HOPS),
            found=table(Load, ways * srv6.MOST_HOPS * RESOURCES_PER_PORT + 1),
            rows=table(I32, self._resources.max() + 1),
        )
        if transport.is_source_routed:
            self._tracer.paths = usids_of(topology).paths(transport.address_usids)
        self._connections: NDArray[Any] | None = None
        self._cuts: Connections | None = None
        """None when the connections must be followed again."""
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
        self._routing.apply(change)
        if kills(change):
            self._cuts, step = None, 1 if change.begins else -1
            ports = self._topology.all_ports_of(change.selection)
            self._dead[ports] += step * (self._sprays or change.is_dead)
            self._denied[ports] += step * (change.effect == "deny")

    def refresh(self) -> None:
        super().refresh()
        self._routing.refresh()
        self._tracer.dead = table_of(I8, self._dead > 0)
        self._tracer.denied = table_of(I8, self._denied[: self._topology.nic_ports] > 0)
        speeds = (self._dead == 0).astype(np.float32)
        for change in self._slow_links():
            speeds[conditions.senders(self._topology, change)] *= change.value
        self.ports = speeds[: self._topology.nic_ports].reshape(self._gpus, -1)
        self.rates_bps = self._by_resource(speeds * self._port_rates_bps)

    def ports_with_resources(self) -> tuple[Numbers, Numbers]:
        ports = np.flatnonzero((self._resources[:, 0] != NONE) & (not self._sprays))
        return ports, self._resources[ports, 0]

    def shares_hit(self, change: Transition) -> Shares:
        context, nic_ports = np.zeros(self._topology.ports), self._topology.nic_ports
        if len(conditions.senders(self._topology, change)):
            context[self._topology.all_ports_of(change.selection)] = 1
        context *= self._dead == 0
        nics = context[:nic_ports].reshape(self._gpus, -1).mean(axis=1)
        has_own_resources = self._resources[0, 0] != NONE
        fabric = self._by_resource(context) / self._by_resource(np.ones(len(context)))
        return Shares(nics * (not has_own_resources), fabric)

    def _connections_of(self, ranks: NDArray[Any], algorithm: str) -> NDArray[Any]:
        """Lists the connections between nodes, each owned by its sender's place in `ranks`."""
        size, weight, gpus = ranks.shape[1], 1.0, ranks["gpu"].astype(np.int64)
        channels, relays = ranks[["channels", "relays"]][0, 0].item()
        if self._sprays:  # All of an edge's channels then take the same paths.
            channels = 0
        if edges := edges_of(algorithm, ranks):
            each = max(channels // edges.trees, 1)
            pairs = graphs.channel_pairs(gpus, edges, each * edges.trees)
        else:
            each = max(channels, 1)
            most = _PEERS_OF_A_SPRAYER if self._sprays else _MOST_PAIRS // (ranks.size * each)
            peers = min(size - 1, most if self._sprays else max(most, _FEWEST_PEERS))
            starts, weight = np.arange(size).repeat(peers), (size - 1) / peers
            ends = (starts + np.tile(1 + np.arange(peers) * (size - 1) // peers, size)) % size
            pairs = graphs.relayed_pairs(gpus, starts, ends, each, relays)
            senders = starts - starts % relays + ends % relays
            shape = len(ranks), len(ends)
            edges = Edges(np.broadcast_to(senders, shape), np.broadcast_to(ends, shape))
        is_far = np.not_equal(*edges.at_ends(ranks["node"])).repeat(each)
        owners = (np.arange(len(ranks))[:, None] * size + edges.senders).repeat(each)
        connections = np.zeros(np.count_nonzero(is_far), TracedConnection.dtype)
        connections["weight"], connections["owner"] = weight / each, owners[is_far]
        connections["source"], connections["destination"] = (
            pairs.first[is_far],
            pairs.second[is_far],
        )
        connections["lane"] = pairs.lane[is_far] * (channels > 0)
        return connections

    def _trace(self, connections: Any) -> NDArray[Any]:
        tracer, first = self._tracer, 0
        tracer.load_count = 0
        while (first := tracing.trace_from(tracer, connections, first)) != NONE:
            tracer.loads = grown(tracer.loads, tracer.load_count + 2 * len(tracer.found))
        return tracer.loads[: tracer.load_count]

    def fabric_exposures(self, ranks: NDArray[Any], algorithm: str, shares: Values) -> Values:
        loads = self._trace(self._connections_of(ranks, algorithm))
        exposures = loads["connections"] * shares[loads["resource"]]
        by_rank = np.bincount(loads["owner"], exposures, ranks.size)
        return np.asarray(by_rank, np.float64).reshape(ranks.shape)

    def _all_connections(self, built: BuiltModel) -> NDArray[Any]:
        parts = [np.zeros(0, TracedConnection.dtype)]
        for pattern in built.patterns:
            parts.append(self._connections_of(pattern.ranks, pattern.algorithm))
            rows = parts[-1]["owner"] // pattern.ranks.shape[1]
            parts[-1]["owner"] = pattern.first_bundle + pattern.bundle_of_row[rows]
        return np.concatenate(parts, dtype=TracedConnection.dtype)

    def connect(self, built: BuiltModel) -> Connections:
        model = built.model
        if self._connections is None:
            self._connections = self._all_connections(built)
        if self._cuts is None:
            loads = self._trace(self._connections)
            found = np.zeros(len(loads), Demand.dtype)
            found["bundle"], found["sender"], found["has_headers"] = loads["owner"], NONE, True
            found["resource"] = model.network.first_pool + loads["resource"]
            found["connections"] = found["most_connections"] = loads["connections"]
            demands.set_demands(model, built.gpu_demands, found)
            cut = self._connections[self._connections["is_cut"] != 0]
            self._cuts = Connections(
                *(cut[n].astype(np.int64) for n in ("owner", "source", "destination", "lane"))
            )
        model.bundles["pace"] = 1.0
        model.bundles["pace"][self._cuts.bundles] = 0.0
        return self._cuts
