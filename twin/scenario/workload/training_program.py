"""The program of a job that trains a model, with its compute timed as the scenario asks."""

from dataclasses import replace
from functools import lru_cache
from math import gcd

from twin.errors import ScenarioError
from twin.scenario.fabric.section import Fabric
from twin.scenario.frames import DATA_OVERHEAD_BYTES
from twin.scenario.workload.section import Workload
from twin.units import SECOND, format_time
from workloads import Program
from workloads.timing import CriticalPath
from workloads.traffic import ClusterRates
from workloads.training.pipeline import training_program
from workloads.training.stragglers import lasting_speeds


def cluster_of(fabric: Fabric, mtu_bytes: int) -> ClusterRates:
    payload_share = mtu_bytes / (mtu_bytes + DATA_OVERHEAD_BYTES)
    return ClusterRates(
        gpus_per_node=fabric.gpus_per_node,
        gpus_per_t0=fabric.topology.nics_per_leaf,
        rails=fabric.topology.nics_per_block // fabric.topology.nics_per_leaf,
        nic_bytes_per_s=fabric.planes * fabric.link_rate_bps / 8 * payload_share,
        nvlink_bytes_per_s=fabric.nvlink_rate_bps / 8,
        oversubscription=fabric.topology.oversubscription,
        trip_s=fabric.base_rtt_ps(mtu_bytes) / 2 / SECOND,
        t0_trip_s=(2 * (fabric.nic_latency_ps + fabric.link_latency_ps) + fabric.switch_latency_ps)
        / SECOND,
        nvlink_trip_s=fabric.nvlink_latency_ps / SECOND,
        mtu_bytes=mtu_bytes,
    )


@lru_cache(maxsize=8)
def program_of_model(workload: Workload, fabric: Fabric, mtu_bytes: int, seed: int) -> Program:
    """A model's step as a program. Raises ScenarioError if no compute can meet step_time."""
    job = workload.job()
    gpus = workload.gpus_by_rank(fabric, seed, together=gcd(job.tp, workload.used_per_node(fabric)))
    program = training_program(job, gpus, workload.library_on(fabric), workload.compute_times())
    if workload.speed_spread:
        speeds = lasting_speeds(fabric.gpus, workload.speed_spread, seed)
        roles = [replace(role, speeds=speeds[role.members]) for role in program.roles]
        program = replace(program, roles=roles)
    if workload.step_time_ps is None:
        return program
    path = CriticalPath(program, cluster_of(fabric, mtu_bytes))
    if (least_ps := round(path.step_s(0) * SECOND)) >= workload.step_time_ps:
        hint = "; with fabric.gpus_per_node 1, none of it takes NVLink"
        raise ScenarioError(
            f"must be above {format_time(least_ps)}, which communication alone takes on this "
            f"fabric{hint if fabric.gpus_per_node == 1 else ''}"
        )
    return path.scaled_to(workload.step_time_ps / SECOND)
