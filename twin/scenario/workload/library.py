"""A job's collective library: its keys, their defaults on a fabric, and the library itself."""

from collections.abc import Collection
from typing import Annotated, Literal, NamedTuple, TypeVar

from twin.scenario.fabric.section import Fabric
from twin.scenario.model import SettingsModel
from twin.scenario.notation import boolean, fraction, time
from twin.scenario.problems import Key, Problems
from twin.scenario.workload.tuning import PROTOCOL, RULES
from twin.units import MS, US
from workloads.channels import Protocol
from workloads.library import Ideal, Library
from workloads.nccl import Generation, Hardware, Nccl, Settings, generation_of
from workloads.nccl.tuning import Rule
from workloads.training.gpus import Gpu

NEEDS_NCCL = "needs `library: nccl`"
_BPS_PER_GB_PER_S = 8e9
_NVLINK_KEYS = ("nvlink_efficiency", "nvls_efficiency")
_FABRIC_KEYS = ("pxn", "host_delay_ps", "nic_efficiency", "all_to_all_efficiency")
_NCCL_KEYS = ("protocol", "launch_time_ps", "tuning", *_FABRIC_KEYS, *_NVLINK_KEYS)


class LibraryKeys(SettingsModel):
    library: Literal["nccl", "ideal"] = "nccl"
    """What turns collectives into Writes: NCCL, or the textbook's algorithms on a perfect host."""
    protocol: Annotated[Protocol | None, PROTOCOL] = None
    """NCCL_PROTO, for all but all-to-alls. By default the tuner chooses for each op."""
    pxn: Annotated[bool | None, boolean()] = None
    """Whether an all-to-all's data crosses NVLink to leave by the NIC on its receiver's rail. By
    default it does."""
    launch_time_ps: Annotated[int | None, time(0, 1000 * MS)] = None
    """What the host adds to each collective, before its kernel starts. By default 6us."""
    host_delay_ps: Annotated[int | None, time(0, MS)] = None
    """The time that a host takes to pass on a piece from the fabric, and to free its slot. Simple
    takes three times that. By default 1us."""
    nvlink_efficiency: Annotated[float | None, fraction(0.01)] = None
    """The share of `fabric.nvlink_rate` that NCCL achieves. By default 82.2%, and on Blackwell
    75.8%."""
    nvls_efficiency: Annotated[float | None, fraction()] = None
    """The same where the NVSwitch reduces for up to 8 GPUs; 0 switches NVLS off. By default 68.6%,
    and on Blackwell 59.9%."""
    nic_efficiency: Annotated[float | None, fraction(0.01)] = None
    """The share of a NIC's rate, after headers, that NCCL's collectives achieve. By default all."""
    all_to_all_efficiency: Annotated[float | None, fraction(0.01)] = None
    """The same for all-to-alls and experts. By default `nic_efficiency`."""
    tuning: Annotated[tuple[Rule, ...] | None, RULES] = None
    """Rules for some of NCCL's calls, as in a tuner plugin. The first that matches decides."""


L = TypeVar("L", bound=LibraryKeys)


class Usage(NamedTuple):
    """What a job asks of its library."""

    calls: set[str]
    nodes: int
    gpu: Gpu | None
    """Its GPU, if the job or the fabric's system names one."""
    may_use_nvls: bool = True
    leaves_protocols_open: bool = True


def _generation(gpu: Gpu | None, fabric: Fabric) -> Generation:
    return generation_of(gpu.nvlink_gb_per_s if gpu else fabric.nvlink_rate_bps / _BPS_PER_GB_PER_S)


def _idle_keys(job: LibraryKeys, fabric: Fabric, usage: Usage) -> dict[str, str]:
    if job.library != "nccl":
        return dict.fromkeys(_NCCL_KEYS, NEEDS_NCCL)
    if not usage.calls:
        return dict.fromkeys(_NCCL_KEYS, "has no effect, since the job calls NCCL for nothing")
    idle: dict[str, str] = {}
    if not usage.may_use_nvls:
        idle["nvls_efficiency"] = "has no effect without an all-reduce that may use nvls"
    if usage.gpu and not usage.gpu.has_nvls:
        idle["nvls_efficiency"] = f"has no effect, since the {usage.gpu.title} has no NVLS"
    if fabric.gpus_per_node == 1:
        idle |= dict.fromkeys(_NVLINK_KEYS, "has no effect with one GPU per node")
    if usage.nodes == 1:
        idle |= dict.fromkeys(_FABRIC_KEYS, "has no effect within one node")
    if fabric.gpus_per_host == 1:
        idle["pxn"] = "has no effect with one GPU per host"
    if "all_to_all" not in usage.calls:
        reason = "has no effect without an all-to-all or experts"
        idle |= dict.fromkeys(("pxn", "all_to_all_efficiency"), reason)
    if not usage.leaves_protocols_open:
        idle["protocol"] = "has no effect on all-to-alls, or on ops that name their own"
    return idle


def resolve_library(
    job: L, usage: Usage, fabric: Fabric, key: Key, problems: Problems, measured: Collection[str]
) -> L:
    """Fills in the keys that act on the job, and refuses the others. Those that were `measured`
    describe the cluster, so they may stay beside a job that does not use them."""
    idle, generation = _idle_keys(job, fabric, usage), _generation(usage.gpu, fabric)
    for name in filter(job.given, idle):
        if (written := LibraryKeys.model_fields[name].alias or name) not in measured:
            problems.add((*key, written), idle[name])
    defaults = {
        "pxn": True,
        "launch_time_ps": 6 * US,
        "host_delay_ps": US,
        "nvlink_efficiency": generation.nvlink_efficiency,
        "nvls_efficiency": generation.nvls_efficiency,
    }
    return job.with_defaults(**{name: defaults[name] for name in defaults if name not in idle})


def library_of(job: LibraryKeys, gpu: Gpu | None, fabric: Fabric) -> Library:
    if job.library == "ideal":
        return Ideal(fabric.gpus_per_node)
    hardware = Hardware(
        gpus_per_node=fabric.gpus_per_node,
        gpus_per_host=fabric.gpus_per_host,
        nic_gb_per_s=fabric.planes * fabric.link_rate_bps / _BPS_PER_GB_PER_S,
        nvlink_gb_per_s=fabric.nvlink_rate_bps / _BPS_PER_GB_PER_S,
        nvlink_efficiency=job.nvlink_efficiency or 1,
        nvls_efficiency=job.nvls_efficiency or 0,
        is_mesh=bool(gpu and gpu.is_meshed and fabric.gpus_per_node > 1),
        generation=_generation(gpu, fabric),
    )
    settings = Settings(
        launch_ps=job.launch_time_ps or 0,
        host_delay_ps=job.host_delay_ps or 0,
        protocol=job.protocol,
        pxn=bool(job.pxn),
        nic_efficiency=job.nic_efficiency or 1,
        all_to_all_efficiency=job.all_to_all_efficiency or job.nic_efficiency or 1,
        tuning=job.tuning or (),
    )
    return Nccl(hardware, settings)
