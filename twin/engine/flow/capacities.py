"""Carries the fabric's health into the flow model's resources and bundles."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow import entries, state
from twin.engine.flow.build import Built
from twin.engine.flow.health import Health
from twin.engine.flow.wiring import Wiring
from twin.jit import F64, I64, NONE, table_of
from workloads.program import Numbers

_MOST_SUSPECTS = 64
"""Of one all-to-all's ranks that may be cut off, so many are tried against all the others."""


class Connections(NamedTuple):
    bundles: Numbers
    sources: Numbers
    destinations: Numbers


def set_capacities(built: Built, health: Health) -> None:
    model, network = built.model, built.model.network
    capacities = model.resources["capacity"]
    nics = health.ports.sum(axis=1, dtype=float) * network.link_rate
    members, firsts = model.members[:], model.cohorts["first_member"]
    slowest = np.minimum.reduceat(nics[members], firsts)
    nvlinks = np.minimum.reduceat(health.has_nvlink[members], firsts) * network.nvlink_rate
    capacities[: network.first_pool] = np.column_stack([slowest, slowest, nvlinks, nvlinks]).ravel()
    least = slowest[built.cohort_of]
    model.slack = table_of(
        F64, np.divide(least, nics, out=np.ones(len(nics)), where=least * nics > 0)
    )
    pools = health.uplinks.sum(axis=1) * network.uplink_rate
    capacities[network.first_pool :] = pools.repeat(state.PER_T0)
    is_apart = (health.gpu_speeds < 1) | (nics < network.planes * network.link_rate)
    uneven = built.cohort_of[is_apart]
    model.cohorts["is_uneven"] = (
        np.bincount(uneven[uneven != NONE], minlength=len(model.cohorts)) > 0
    )
    changed = np.unique(built.cohort_of[model.speeds[:] != health.gpu_speeds])
    model.speeds[:] = health.gpu_speeds
    entries.change_speeds(model, table_of(I64, changed[changed != NONE]))


def _doubted(wiring: Wiring, is_slow: NDArray[np.bool_], is_cut: NDArray[np.bool_]) -> Connections:
    """Its connections on the fabric whose pace may be below 1, or for all pairs may be 0."""
    gpus, nodes = wiring.seats["gpu"], wiring.seats["node"]
    if wiring.edges:
        starts, ends = wiring.edges
        slow = is_slow[gpus]
        rows, edges = np.nonzero(slow[:, starts] | slow[:, ends])
        first, second = starts[edges], ends[edges]
    else:
        cut = is_cut[gpus]
        rows, places = np.nonzero(cut & (cut.cumsum(axis=1) <= _MOST_SUSPECTS))
        others = np.tile(np.arange(gpus.shape[1]), len(rows))
        rows, places = np.tile(rows.repeat(gpus.shape[1]), 2), places.repeat(gpus.shape[1])
        first, second = np.append(places, others), np.append(others, places)
    on_fabric = nodes[rows, first] != nodes[rows, second]
    columns = (
        wiring.first_bundle + wiring.bundle_of_row[rows],
        gpus[rows, first],
        gpus[rows, second],
    )
    return Connections(*(column[on_fabric].astype(np.int64) for column in columns))


def set_paces(built: Built, health: Health) -> Connections:
    """Returns the connections that have no path."""
    paces = built.model.bundles["pace"]
    paces[:] = 1.0
    is_slow, is_cut = health.impaired()
    if not is_slow.any() or not built.wirings:
        return Connections(*np.zeros((3, 0), np.int64))
    parts = [_doubted(wiring, is_slow, is_cut) for wiring in built.wirings]
    doubted = Connections(*map(np.concatenate, zip(*parts, strict=True)))
    found = health.paces(doubted.sources, doubted.destinations)
    np.minimum.at(paces, doubted.bundles, found)
    return Connections(*(column[found == 0] for column in doubted))
