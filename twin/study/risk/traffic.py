"""The connections that the job has across the fabric, as the flow model lists them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engine import plan
from twin.engine.flow.capacity import connections
from twin.engine.flow.patterns import algorithm_of, edges_of, ranks_of, turns_of
from twin.scenario import Scenario
from twin.topology.graph import Numbers
from workloads import Compute
from workloads.traffic import layout_of

MOST_PAIRS = 2**22
"""Of one all-to-all. A larger one is followed for some peers of every rank, and for all peers of
the ranks that have lost most."""
_FEWEST_PEERS = 8


class Traffic(NamedTuple):
    gpus: Numbers
    """Those that have something to do."""
    connections: NDArray[Any]
    is_whole: bool
    """False if some pairs of a large all-to-all were left out."""


def _pairs(harms: NDArray[Any]) -> Iterator[tuple[Numbers, Numbers]]:
    """Places in the flat ranks of an all-to-all, whose `harms` have a row for each group."""
    size, places = harms.shape[1], np.arange(harms.size)
    peers = min(size - 1, max(MOST_PAIRS // harms.size, _FEWEST_PEERS))
    for offset in 1 + np.arange(peers) * (size - 1) // max(peers, 1):
        yield places, places - places % size + (places + offset) % size
    if peers < size - 1:
        worst = np.argsort(-harms.ravel(), kind="stable")[: MOST_PAIRS // (2 * size)]
        for place in worst[harms.ravel()[worst] > 0]:
            row = place - place % size + np.arange(size)
            yield np.full(size, place), row
            yield row, np.full(size, place)


def traffic_of(scenario: Scenario, harms: NDArray[Any]) -> Traffic:
    """`harms` says how much of its reach each GPU has lost."""
    program, found, is_whole = plan.job_programs(scenario)[0], [], True
    nodes = {
        (layout_of(node), turns_of(node, scenario.transport.qps_per_peer)): node
        for node in program.nodes
        if not isinstance(node, Compute)
    }
    for node in nodes.values():
        if not (ranks := ranks_of(node, scenario.fabric))["nic_out"].any():
            continue
        if edges := edges_of(algorithm_of(node), ranks):
            found.append(connections.of_edges(ranks, edges))
        else:
            starts, ends = map(np.concatenate, zip(*_pairs(harms[ranks["gpu"]]), strict=True))
            found.append(connections.of_all_to_all(ranks, starts, ends))
            is_whole &= ranks.shape[1] - 1 <= max(MOST_PAIRS // ranks.size, _FEWEST_PEERS)
    return Traffic(program.ranks(), connections.joined(found), is_whole)
