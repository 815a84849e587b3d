"""Copies the capacity model's rates and speeds into the flow model's resources and cohorts."""

import numpy as np

from twin.engine.flow import entries
from twin.engine.flow.build import BPS_PER_RATE, BuiltModel
from twin.engine.flow.capacity.model import CapacityModel
from twin.jit import F64, I64, NONE, table_of


def set_capacities(built: BuiltModel, capacity: CapacityModel) -> None:
    model, network = built.model, built.model.network
    capacities = model.solver.resources["capacity"]
    nics = capacity.ports.sum(axis=1, dtype=float) * network.link_rate
    members, firsts = model.members[:], model.cohorts["first_member"]
    slowest = np.minimum.reduceat(nics[members], firsts)
    nvlinks = np.minimum.reduceat(capacity.has_nvlink[members], firsts) * network.nvlink_rate
    capacities[: network.first_pool] = np.column_stack([slowest, slowest, nvlinks, nvlinks]).ravel()
    least = slowest[built.cohort_of]
    model.slack = table_of(
        F64, np.divide(least, nics, out=np.ones(len(nics)), where=least * nics > 0)
    )
    capacities[network.first_pool :] = capacity.rates_bps / BPS_PER_RATE
    speeds = capacity.gpu_speeds * built.lasting_speeds
    is_apart = (speeds < 1) | (nics < network.planes * network.link_rate)
    uneven = built.cohort_of[is_apart]
    model.cohorts["is_uneven"] = (
        np.bincount(uneven[uneven != NONE], minlength=len(model.cohorts)) > 0
    )
    changed = np.unique(built.cohort_of[model.speeds[:] != speeds])
    model.speeds[:] = speeds
    entries.change_speeds(model, table_of(I64, changed[changed != NONE]))
