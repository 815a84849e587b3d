"""What each bundle needs of each resource, worked out once.

A cohort's GPUs share their resources, which have the capacity of the slowest. A stream competes for
one with its mean load per GPU, and can go no faster than its busiest GPU allows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow import state
from twin.engine.flow.state import Model, Need
from twin.jit import NONE, table_of
from workloads.program import Numbers

_OF_COHORT = {
    state.NIC_OUT: "nic_out",
    state.NIC_IN: "nic_in",
    state.NVLINK_OUT: "nvlink_out",
    state.NVLINK_IN: "nvlink_in",
}
_OF_T0 = {state.UPLINKS_OUT: "uplink_out", state.UPLINKS_IN: "uplink_in"}
_SENDING = (state.NIC_OUT, state.NVLINK_OUT)


def bundle_of_seats(model: Model) -> Numbers:
    return np.arange(len(model.bundles)).repeat(model.bundles["seats"])


def summed(bundles: Numbers, resources: Any, counts: Any) -> tuple[NDArray[Any], Numbers]:
    """A need for each bundle and resource among those, and which of them each entry went into."""
    keys, which = np.unique(bundles << 32 | resources, return_inverse=True)
    needs = np.zeros(len(keys), Need.dtype)
    needs["bundle"], needs["resource"] = keys >> 32, keys & 0xFFFFFFFF
    needs["connections"] = needs["most_connections"] = np.bincount(which, counts)
    needs["sender"], needs["has_headers"] = NONE, True
    return needs, which


def _of_cohorts(model: Model, cohort_of: Numbers, way: int) -> NDArray[Any]:
    counts = model.seats[_OF_COHORT[way]]
    kept = np.flatnonzero(counts)
    by_gpu, rows = summed(bundle_of_seats(model)[kept], model.seats["gpu"][kept], counts[kept])
    at = state.PER_COHORT * cohort_of[by_gpu["resource"]] + way
    needs, which = summed(by_gpu["bundle"].astype(np.int64), at, by_gpu["connections"])
    needs["connections"] /= model.cohorts["members"][needs["resource"] // state.PER_COHORT]
    needs["most_connections"] = 0
    np.maximum.at(needs["most_connections"], which, by_gpu["connections"])
    needs["has_headers"] = way in (state.NIC_OUT, state.NIC_IN)
    needs["is_inward"] = way not in _SENDING
    if way in _SENDING:
        needs["sender"][which[rows]] = model.seats["party"][kept]
    return needs


def gpu_needs(model: Model, cohort_of: Numbers) -> NDArray[Any]:
    """Those of NICs and NVLinks."""
    parts = [_of_cohorts(model, cohort_of, way) for way in _OF_COHORT]
    return np.concatenate(parts, dtype=Need.dtype)


def uplink_needs(model: Model) -> NDArray[Any]:
    bundles, seats, parts = bundle_of_seats(model), model.seats, []
    for way, name in _OF_T0.items():
        kept = seats[name] > 0
        at = model.network.first_pool + state.PER_T0 * seats["t0"][kept] + way
        parts.append(summed(bundles[kept], at, seats[name][kept])[0])
    return np.concatenate(parts, dtype=Need.dtype)


def _marks(model: Model) -> NDArray[Any]:
    """For each bundle, a number that changes with its needs."""
    needs = model.needs
    return np.bincount(
        needs["bundle"], np.sin(needs["resource"]) * needs["connections"], len(model.bundles)
    )


def set_needs(model: Model, *parts: NDArray[Any]) -> None:
    before = _marks(model)
    needs = np.concatenate(parts, dtype=Need.dtype)
    model.needs = table_of(Need, needs[np.argsort(needs["bundle"], kind="stable")])
    model.bundles["needs"] = counts = np.bincount(needs["bundle"], minlength=len(model.bundles))
    model.bundles["first_need"] = np.cumsum(counts) - counts
    is_shared = np.bincount(needs["resource"])[needs["resource"]] > 1
    is_alone = np.bincount(needs["bundle"], is_shared, len(counts)) == 0
    is_inside = (model.bundles["parties"] == 1) & (model.bundles["reach"] == state.IN_NODE)
    model.bundles["is_private"] = is_alone & is_inside
    model.use_margin = int(counts.max(initial=0))
    model.bundles["is_rerouted"] = _marks(model) != before
