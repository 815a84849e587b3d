"""The `fabric` section: the keys and the checks that every kind of fabric has."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import pairwise
from math import gcd, prod
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict, Field, InstanceOf

from twin.scenario.fabric.hardware import NICS, SWITCHES
from twin.scenario.fabric.systems import SYSTEMS
from twin.scenario.frames import DATA_OVERHEAD_BYTES, SACK_WIRE_BYTES
from twin.scenario.model import DERIVED, SettingsModel, gives
from twin.scenario.notation import (
    FILE,
    Notation,
    Reading,
    boolean,
    choice,
    integer,
    number,
    rate,
    size,
    text,
    time,
)
from twin.scenario.problems import Key, Problems
from twin.scenario.wiring.record import Wiring
from twin.topology.interface import Tier, Topology
from twin.units import NS, SECOND, US
from workloads.training.gpus import SERVER_GPUS

MAX_GPUS = 2**22
MOST_PLANES = 32
MAX_QUEUE_BYTES = 512 * 10**6
PRESET_BUFFER = 0
"""What `shared_buffer: preset` is read as, until the switch model is known."""

LATENCY = time(0, 500 * US)
_BUFFER = size(1, 64 * 10**9)


def _read_shared_buffer(value: object, reading: Reading | None) -> int:
    return PRESET_BUFFER if value == "preset" else int(_BUFFER.read(value, reading))


class Fabric(SettingsModel):
    """The switches and their wiring. Each kind is a subclass that `kinds.py` lists."""

    model_config = ConfigDict(json_schema_extra={"anyOf": [gives("gpus"), gives("file")]})

    planes_key: ClassVar[str] = "planes"
    """The key that gives the ports of a NIC."""
    usual_planes: ClassVar[int] = 1
    usual_gpus_per_node: ClassVar[int] = 1
    deeper: ClassVar[tuple[Mapping[str, object], ...]] = ()
    """The keys that add tiers, to be tried in turn if the switches have too few ports."""

    kind: str
    gpus: Annotated[int, integer(1, MAX_GPUS)] = DERIVED
    """The number of GPUs, each with its own NIC."""
    wiring: Annotated[InstanceOf[Wiring] | None, FILE, Field(alias="file")] = None
    """The cluster's own wiring, such as a cabling table, ibnetdiscover's output or Slurm's
    topology.conf, or an htsim topology. The format is told from the content."""
    hosts: Annotated[str | None, text()] = None
    """Which devices of `file` are GPU hosts: a pattern such as `dgx-*` or a hostlist, or several
    with `|` between. By default they are told by their names and their ports."""
    system: Annotated[str | None, choice(*SYSTEMS)] = None
    """A server or rack from `twin list systems`. It gives the defaults of gpus_per_node,
    gpus_per_host, nvlink_rate, nic and the jobs' `gpu`."""
    nic: Annotated[str | None, choice(*NICS)] = None
    """A NIC model, which sets or checks planes and link_rate. RoCE takes its DCQCN settings, by
    default a ConnectX's."""
    switch: Annotated[str | None, choice(*SWITCHES)] = None
    """A switch model, whose radix the T0s and T1s must fit. RoCE takes its buffer and its ECN
    thresholds, by default a Spectrum-4's."""
    planes: Annotated[int, integer(1, MOST_PLANES)] = 8
    """The number of planes, which is also the number of ports on a NIC. A Clos and a rail-optimised
    fabric have 1 by default."""
    link_rate_bps: Annotated[int, rate()] = 100 * 10**9
    """The rate of every link, in each direction. In other kinds than multiplane, by default an
    equal part of the NIC's rate, or of 800Gb/s."""
    uplink_rate_bps: Annotated[int, rate()] = DERIVED
    """The rate of the links between T0s and T1s. By default link_rate."""
    gpus_per_node: Annotated[int, integer(1, 1024)] = 1
    """GPUs in one NVLink domain. Traffic between them stays off the fabric. By default the
    system's, or the usual node of the job's GPU, or a host, or else 1 (8 for rail)."""
    gpus_per_host: Annotated[int, integer(1, 1024)] = DERIVED
    """GPUs in one server or tray, which fails and is replaced whole. It divides gpus_per_node. By
    default the system's, or else gpus_per_node."""
    nvlink_rate_bps: Annotated[int, rate()] = 3600 * 10**9
    """What one GPU can send, and receive, within its node. By default an H100's 450GB/s."""
    nvlink_latency_ps: Annotated[int, time(100 * NS, 500 * US)] = 2 * US
    """The time from one GPU to another in its node. By default 600ns if the workload's library is
    NCCL, whose protocols add their own."""
    link_latency_ps: Annotated[int, LATENCY] = 125 * NS
    """The propagation time of one link."""
    switch_latency_ps: Annotated[int, LATENCY] = 600 * NS
    """The time through a switch's pipeline."""
    uplink_latency_ps: Annotated[int, LATENCY] = DERIVED
    """The propagation time between a T0 and a T1. By default link_latency."""
    nic_latency_ps: Annotated[int, LATENCY] = 2100 * NS
    """The time through a NIC, once on the way out and once on the way in."""
    trimming: Annotated[bool, boolean()] = True
    """Whether a full data queue cuts a packet down to its headers, rather than dropping it."""
    queue_bytes: Annotated[int, size(1, MAX_QUEUE_BYTES)] = DERIVED
    """The data queue of one switch port. By default 1 plane BDP, or 5 without trimming, and at
    least 8 full packets. With a shared buffer, by default as much as that allows."""
    trim_min_bytes: Annotated[int, size(1, MAX_QUEUE_BYTES)] = DERIVED
    """The queue depth from which the chance that a packet is trimmed, or without trimming dropped,
    rises to certainty at a full queue. By default 80% of the queue."""
    shared_buffer_bytes: Annotated[
        int | None,
        Notation(
            _read_shared_buffer,
            {"type": "string", "pattern": f"^preset$|{_BUFFER.schema['pattern']}"},
            _BUFFER.write,
        ),
    ] = None
    """One buffer for all the data queues of a switch: a size up to 64GB, or `preset` for the switch
    model's. By default each port has its own."""
    shared_buffer_alpha: Annotated[float, number(0.001, 1000)] = 1.0
    """A queue may hold this many times what is free of the shared buffer."""
    control_queue_bytes: Annotated[int, size(256, 2 * MAX_QUEUE_BYTES)] = DERIVED
    """The control queue of one switch port. By default twice the data queue."""
    control_burst: Annotated[int, integer(1, 127)] = 64
    """Control packets that a port sends in a row before a waiting data packet gets a turn."""
    ecn_min_bytes: Annotated[int, size(0, MAX_QUEUE_BYTES)] = DERIVED
    """The queue depth at which ECN marking starts. By default 20% of the plane BDP or of the
    queue, whichever is smaller."""
    ecn_max_bytes: Annotated[int, size(1, MAX_QUEUE_BYTES)] = DERIVED
    """The queue depth from which every packet is marked. By default 80% of the plane BDP or of
    the queue, whichever is smaller."""
    ecn_last_hop: Annotated[bool, boolean()] = False
    """Whether a T0 also marks packets on their way down to a NIC."""

    @abstractmethod
    def _topology(self, **common: Any) -> Topology:
        """Makes the kind's topology, given the fields of `Topology` itself."""

    @abstractmethod
    def _shaped(self, problems: Problems) -> Self | None:
        """Fills in the links and the sizes, or returns None if they are unsound."""

    def _counted(self, problems: Problems) -> Self:
        """Settles the number of GPUs, which comes before all other sizes."""
        if not self.given("gpus"):
            problems.add(
                ("fabric", "gpus"), "is missing. The number of GPUs, each with its own NIC."
            )
        return self

    def outline(self, problems: Problems, usual_node: int | None = None) -> Self | None:
        """Fills in the sizes, and leaves out the checks that would build a graph."""
        before, fabric = problems.count, self._counted(problems)
        if problems.count > before:
            return None
        fabric = fabric._with_system()
        if usual_node:
            size = node_size(usual_node, fabric.gpus)
            if not fabric.given("gpus_per_host") or size % fabric.gpus_per_host == 0:
                fabric = fabric.with_defaults(gpus_per_node=size)
        if has_hosts := fabric.given("gpus_per_host"):
            fabric = fabric.with_defaults(gpus_per_node=fabric.gpus_per_host)
        fabric = fabric.with_defaults(gpus_per_node=self.usual_gpus_per_node)
        fabric = fabric.with_defaults(gpus_per_host=fabric.gpus_per_node)
        return fabric._with_rails(has_hosts)._shaped(problems)

    def _with_rails(self, has_hosts: bool) -> Self:
        """Settles over how many T0s a host is spread, in the kinds that have that choice."""
        return self

    def _with_system(self) -> Self:
        if self.system is None:
            return self
        system = SYSTEMS[self.system]
        fabric = self.with_defaults(gpus_per_node=min(system.gpus_per_node, self.gpus))
        fabric = fabric.with_defaults(gpus_per_host=gcd(system.gpus_per_host, fabric.gpus_per_node))
        if fabric.gpus_per_node > 1:
            fabric = fabric.with_defaults(nvlink_rate_bps=system.nvlink_rate_bps)
        with_nic, misfits = fabric.with_defaults(nic=system.nic), Problems()
        with_nic._split_nic(misfits)
        if self.nic or not misfits.count:
            return with_nic
        # The links that were given win. They share the rate of the system's NIC, if they can.
        nic_bps = prod(NICS[system.nic].splits[0])
        if self.given("planes"):
            return fabric.with_defaults(link_rate_bps=nic_bps // self.planes)
        return fabric.with_defaults(planes=min(max(nic_bps // self.link_rate_bps, 1), MOST_PLANES))

    def resolve(self, problems: Problems, usual_node: int | None) -> Self | None:
        """The fabric with its sizes, or None if they are too unsound to check anything against."""
        return self.outline(problems, usual_node)

    def without_source_routes(self, written: Mapping[str, object], problems: Problems) -> Self:
        """Drops the settings that only SRv6 obeys, and refuses those of them that were written."""
        return self

    def unused(self) -> set[str]:
        unused = set() if self.shared_buffer_bytes else {"shared_buffer_alpha"}
        return unused | (
            {"nvlink_rate_bps", "nvlink_latency_ps"} if self.gpus_per_node == 1 else set()
        )

    @classmethod
    def key_of(cls, attribute: str) -> Key:
        return "fabric", cls.model_fields[attribute].alias or attribute

    def gpu_counts(self, most: int) -> Iterable[int]:
        """The numbers of GPUs, up to `most`, that a smaller fabric like this one can have."""
        return range(1, most + 1)

    @property
    def installed_gpus(self) -> int:
        """The GPUs without the vacant places of a wiring file."""
        return self.gpus - len(self.wiring.vacant_gpus if self.wiring else ())

    @property
    def installed_links(self) -> int:
        return self.topology.links - (self.gpus - self.installed_gpus) * self.planes

    @property
    def nodes(self) -> int:
        return self.gpus // self.gpus_per_node

    @property
    def tier_count(self) -> int:
        """The tiers that the keys describe. Any higher ones are like the last."""
        return 2

    def tier(self, number: int) -> Tier:
        if number == 0:
            return Tier(self.link_rate_bps, self.link_latency_ps, self.switch_latency_ps)
        return Tier(self.uplink_rate_bps, self.uplink_latency_ps, self.switch_latency_ps)

    @property
    def topology(self) -> Topology:
        return _shared(self._topology(**self._common()))

    def _common(self) -> dict[str, Any]:
        names = ("gpus", "planes", "gpus_per_node", "gpus_per_host", "nic_latency_ps")
        by_tier = tuple(map(self.tier, range(self.tier_count)))
        return {name: getattr(self, name) for name in names} | {"by_tier": by_tier}

    def wire_time_ps(self, size_bytes: int, rate_bps: int | None = None) -> int:
        """The time to put this many bytes on a link, by default a NIC's, rounded up."""
        return divide_up(size_bytes * 8 * SECOND, rate_bps or self.link_rate_bps)

    def base_rtt_ps(self, mtu_bytes: int) -> int:
        """The time for a full packet out and a SACK back on the longest path, with empty queues."""
        links = self.topology.longest_path_links
        below = [min(hop, links - 1 - hop) for hop in range(links)]
        one_way = 2 * self.nic_latency_ps + sum(self.tier(tier).latency_ps for tier in below)
        one_way += sum(self.tier(min(pair)).pipeline_ps for pair in pairwise(below))
        rates = [self.tier(tier).rate_bps for tier in below]
        sizes = (mtu_bytes + DATA_OVERHEAD_BYTES, SACK_WIRE_BYTES)
        return 2 * one_way + sum(self.wire_time_ps(size, rate) for size in sizes for rate in rates)

    def plane_bdp_bytes(self, mtu_bytes: int) -> int:
        return self.link_rate_bps * self.base_rtt_ps(mtu_bytes) // (8 * SECOND)

    def _with_uplinks(self) -> Self:
        return self.with_defaults(
            uplink_rate_bps=self.link_rate_bps, uplink_latency_ps=self.link_latency_ps
        )

    def _split_nic(self, problems: Problems) -> Self:
        if self.nic is None:
            return self
        for planes, rate_bps in NICS[self.nic].splits:
            split = self.with_defaults(planes=planes, link_rate_bps=rate_bps)
            if (split.planes, split.link_rate_bps) == (planes, rate_bps):
                return split
        message = f"planes and link_rate must fit the {NICS[self.nic].describe()}"
        problems.add(("fabric", "nic"), message)
        return self

    def _check_nodes(self, problems: Problems) -> None:
        node, host = self.gpus_per_node, self.gpus_per_host
        if spare := self.gpus % node:
            message = f"{self.gpus} GPUs do not make whole nodes of {node}"
            if self.system and self.gpus > node:
                whole = self.gpus - spare
                message += f"; give {whole} or {whole + node} GPUs, or another gpus_per_node"
                message += ". To leave some of each node idle, give workload.gpus_used_per_node"
            problems.add(("fabric", "gpus_per_node"), message)
        if node % host:
            message = f"must divide gpus_per_node, {node}: an NVLink domain holds whole hosts"
            problems.add(("fabric", "gpus_per_host"), message)
        for name in ("nvlink_rate_bps", "nvlink_latency_ps"):
            if self.given(name) and name in self.unused():
                problems.add(self.key_of(name), "has no effect with one GPU per node; leave it out")

    def _check_hops(self, problems: Problems) -> None:
        rule = "cannot both be zero: a hop must take some time"
        if self.link_latency_ps + min(self.switch_latency_ps, self.nic_latency_ps) == 0:
            other = "nic_latency" if self.switch_latency_ps else "switch_latency"
            problems.add(("fabric", "link_latency"), f"this and {other} {rule}")
            return
        for tier, key in ((1, "uplink_latency"), (2, "core_latency")):
            pipeline_ps = min(self.tier(tier - 1).pipeline_ps, self.tier(tier).pipeline_ps)
            if self.tier(tier).latency_ps + pipeline_ps == 0:
                problems.add(("fabric", key), f"this and a switch's latency {rule}")
                return


@lru_cache(maxsize=8)
def _shared(topology: Topology) -> Topology:
    """The first of equal topologies, so that its graph and its routes are built only once."""
    return topology


def divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def node_size(usual: int, gpus: int) -> int:
    """The largest equal nodes, up to the usual, that the GPUs make. They hold whole groups of 8,
    4 or 2 where the GPUs do, so that tensor parallelism stays within one."""
    unit = gcd(gpus, SERVER_GPUS)
    return max(size for size in range(unit, usual + 1, unit) if gpus % size == 0)
