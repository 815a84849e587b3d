"""The flow model's tracer, set up to tell which QPs have a path and which links they load."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow.capacity import tracing
from twin.engine.flow.capacity.qp_planes import QpPlanes
from twin.engine.flow.capacity.reachability import Network
from twin.engine.flow.capacity.tracing import RESOURCES_PER_PORT, Load, Tracer
from twin.jit import I8, I32, NONE, table, table_of
from twin.scenario.transport.section import TransportSettings
from twin.topology.graph import Graph
from workloads.channels import MOST_CHANNELS

_MOST_PATHS, _MOST_SAMPLES = 2**23, 64


def bare_tracer(network: Network, graph: Graph) -> Tracer:
    """It has no resources, so it only sets `cut_lane`."""
    return Tracer(
        network=network,
        has_silent_trunks=True,
        is_harmed=table(I8, graph.gpus),
        samples=1,
        peers=table_of(I32, graph.peers),
        resources=table_of(I32, np.full(RESOURCES_PER_PORT * len(graph.peers), NONE, np.int32)),
        qps_by_plane=table(I32, graph.planes),
        found=table(Load, 1),
        loads=table(Load, 1),
    )


def link_loads(
    network: Network, graph: Graph, transport: TransportSettings, connections: NDArray[Any]
) -> NDArray[np.float64]:
    """The connections on each link, by its lower port. Sprayed ones are sampled."""
    tracer, ports = bare_tracer(network, graph), len(graph.peers)
    tracer.sprays = transport.sprays
    tracer.samples = int(
        np.clip(_MOST_PATHS // (len(connections) * graph.planes + 1), 1, _MOST_SAMPLES)
    )
    tracer.resources[::RESOURCES_PER_PORT] = np.minimum(np.arange(ports), graph.peers)
    ways = graph.planes * tracer.samples + MOST_CHANNELS * transport.qps_per_peer
    tracer.found, tracer.rows = table(Load, ways * len(network.route) + 1), table(I32, ports)
    tracer.loads = table(Load, ports + len(tracer.found))
    traced: Any = connections.copy()
    traced["owner"] = 0
    tracing.trace_from(tracer, QpPlanes(is_bonded=transport.is_bonded), traced, 0)
    loads = tracer.loads[: tracer.load_count]
    return np.asarray(np.bincount(loads["resource"], loads["connections"], ports), np.float64)
