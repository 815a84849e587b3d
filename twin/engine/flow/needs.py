"""What each bundle needs of each resource, worked out once.

GPUs of one cohort that have the same connections in the same bundles are always loaded alike, so
only the slowest can matter. They share one resource, which has its capacity.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow import state
from twin.engine.flow.state import Model, Need
from twin.jit import I32, NONE, table_of
from workloads.program import Numbers

_OF_GPU = {
    state.NIC_OUT: "nic_out",
    state.NIC_IN: "nic_in",
    state.NVLINK_OUT: "nvlink_out",
    state.NVLINK_IN: "nvlink_in",
}
_OF_T0 = {state.UPLINKS_OUT: "uplink_out", state.UPLINKS_IN: "uplink_in"}
_SENDING = (state.NIC_OUT, state.NVLINK_OUT)


def _scrambled(numbers: NDArray[Any]) -> NDArray[np.uint64]:
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed: NDArray[np.uint64] = bits ^ bits >> np.uint64(29)
    return mixed


def _bundle_of_seat(model: Model) -> Numbers:
    return np.arange(len(model.bundles)).repeat(model.bundles["seats"])


def share_resources(model: Model, cohort_of: Numbers) -> None:
    leads = np.arange(model.network.first_pool).reshape(-1, state.PER_GPU)
    bundles, gpus = _bundle_of_seat(model), model.seats["gpu"]
    for way, name in _OF_GPU.items() if len(model.cohorts) < len(model.members) else ():
        used, marks = model.seats[name] > 0, _scrambled(~cohort_of)
        np.add.at(marks, gpus[used], _scrambled(bundles[used] << 24 | model.seats[name][used]))
        _, firsts, kinds = np.unique(marks, return_index=True, return_inverse=True)
        leads[:, way] = leads[firsts[kinds], way]
    model.leads = table_of(I32, leads)


def _rows(bundles: Numbers, resources: NDArray[Any], counts: Any, parties: Any) -> NDArray[Any]:
    keys, firsts, which = np.unique(
        bundles << 32 | resources, return_index=True, return_inverse=True
    )
    needs = np.zeros(len(keys), Need.dtype)
    needs["bundle"], needs["resource"] = keys >> 32, keys & 0xFFFFFFFF
    needs["connections"] = np.bincount(which, counts)
    needs["sender"] = NONE if parties is None else parties[firsts]
    return needs


def seat_needs(model: Model) -> NDArray[Any]:
    """Those of NICs, NVLinks and the T0s' uplinks."""
    bundles, seats, parts = _bundle_of_seat(model), model.seats, []
    for way, name in _OF_GPU.items():
        at = state.PER_GPU * seats["gpu"] + way
        kept = (seats[name] > 0) & (model.leads[at] == at)
        parties = seats["party"][kept] if way in _SENDING else None
        parts.append(_rows(bundles[kept], at[kept], seats[name][kept], parties))
        parts[-1]["has_headers"] = way in (state.NIC_OUT, state.NIC_IN)
        parts[-1]["is_inward"] = way not in _SENDING
    for way, name in _OF_T0.items():
        kept = seats[name] > 0
        at = model.network.first_pool + state.PER_T0 * seats["t0"][kept] + way
        parts.append(_rows(bundles[kept], at, seats[name][kept], None))
        parts[-1]["has_headers"] = True
    return np.concatenate(parts, dtype=Need.dtype)


def set_needs(model: Model, needs: NDArray[Any]) -> None:
    model.needs = table_of(Need, needs[np.argsort(needs["bundle"], kind="stable")])
    model.bundles["needs"] = counts = np.bincount(needs["bundle"], minlength=len(model.bundles))
    model.bundles["first_need"] = np.cumsum(counts) - counts
    model.use_margin = int(counts.max(initial=0))
