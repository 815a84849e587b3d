"""The settings of a fabric that a cabling table gives."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np

from twin.errors import ScenarioError
from twin.io.text import read_bytes
from twin.scenario.fabric.cabling_table import read_cables
from twin.scenario.fabric.graph import DetouringFabric
from twin.scenario.fabric.section import MOST_PLANES, node_size
from twin.scenario.fabric.systems import SYSTEMS
from twin.scenario.notation import text
from twin.scenario.problems import Problems
from twin.topology.cabled import Cabled, Cabling, Devices, by_device, cabling_of
from twin.units import format_rate
from workloads.training.gpus import SERVER_GPUS

_HOSTS = "nic*|gpu*|host*|node*|server*|dgx*|hgx*"


class CabledFabric(DetouringFabric):
    """Whatever the cabling table in `file` gives. Such a file implies this kind."""

    kind: Literal["cabled"] = "cabled"
    hosts: Annotated[str | None, text()] = None
    """Which devices of a cabling table are hosts, such as `dgx-*`, or several with `|` between. By
    default names that start with nic, gpu, host, node, server, dgx or hgx."""

    def _topology(self, **common: Any) -> Cabled:
        assert self.cabling
        name, detours = self.cabling.name, self.detours or 0
        return Cabled(**common, cabling=self.cabling, file_name=name, detours=detours)

    def _counted(self, problems: Problems) -> Self:
        if self.cabling is None:
            problems.add(
                ("fabric", "file"), "is missing. A cabled fabric is read from a .csv table."
            )
        return self

    def _sized(self, problems: Problems) -> Self:
        if not self.topology.has_planes:
            return super()._sized(problems)
        if self.detours is not None:
            message = "has no effect where no link joins planes; leave it out"
            problems.add(("fabric", "detours"), message)
        return self

    def with_table(self, path: Path, usual_node: int | None, problems: Problems) -> Self | None:
        """Reads the cabling table.

        Where the job has a GPU, a host is a usual server if its wiring allows. The table shows no
        NVLink between hosts, so hosts of one GPU, and the trays of a rack, make usual nodes.
        """
        if usual_node is None or self.given("gpus_per_node") or self._host_size:
            return self._read(path, problems)
        fabric, doubts = self, Problems()
        servers = self.with_defaults(gpus_per_node=usual_node)._read(path, doubts)
        if servers and not doubts.count:
            fabric = self.with_defaults(planes=servers.planes)
        read = fabric._read(path, problems)
        if read is None or (read.gpus_per_node > 1 and usual_node == SERVER_GPUS):
            return read
        return read.model_copy(update={"gpus_per_node": node_size(usual_node, read.gpus)})

    def _read(self, path: Path, problems: Problems) -> Self | None:
        try:
            cabling = _cabling(self, path)
            read = _settings(cabling)
        except ValueError as refusal:
            is_placed = isinstance(refusal, ScenarioError)
            problems.add(("fabric", "file"), str(refusal) if is_placed else f"{path}: {refusal}")
            return None
        for name, value in read.items():
            if self.given(name) and getattr(self, name) != value:
                shown = format_rate(value) if name.endswith("_bps") else value
                message = f"is {shown} in {path.name}; leave it out, or change the table"
                problems.add(self.key_of(name), message)
        if not self._host_size:
            read["gpus_per_node"] = cabling.graph.gpus // len(cabling.labels.hosts)
        return self.with_defaults(**read, cabling=cabling)

    @property
    def _host_size(self) -> int | None:
        """The GPUs of a host, if the scenario says so."""
        if self.given("gpus_per_host"):
            return self.gpus_per_host
        return SYSTEMS[self.system].gpus_per_host if self.system else None


def _cabling(fabric: CabledFabric, path: Path) -> Cabling:
    devices = by_device(read_cables(path))
    patterns = [each.strip() for each in (fabric.hosts or _HOSTS).lower().split("|")]
    hosts = {n: cables for n, cables in devices.items() if any(fnmatchcase(n, p) for p in patterns)}
    if not hosts:
        fewest = min(devices.values(), key=len)[0].near.device
        raise ValueError(
            f"no device is named like a host, {fabric.hosts or _HOSTS}; say which are with "
            f"fabric.hosts, as in `hosts: {fewest.rstrip('0123456789')}*`"
        )
    switches = {name: cables for name, cables in devices.items() if name not in hosts}
    if fabric.hosts is None:
        _refuse_unnamed_hosts(hosts, switches)
    return cabling_of(path.name, read_bytes(path), hosts, switches, _planes(fabric, hosts))


def _refuse_unnamed_hosts(hosts: Devices, switches: Devices) -> None:
    """Refuses a host that was taken for a switch: it would cost a GPU, and forward packets."""
    host = next(iter(hosts.values()))
    for cables in switches.values():
        is_alike = [cable.near.port for cable in cables] == [cable.near.port for cable in host]
        if is_alike and not any(cable.far.device.lower() in hosts for cable in cables):
            raise ValueError(
                f"{cables[0].near.device} has the ports of the host {host[0].near.device}, but is "
                "not named like one; say which devices are hosts with fabric.hosts"
            )


def _planes(fabric: CabledFabric, hosts: Devices) -> int:
    """The ports of each NIC. A host has one NIC if it is named as a NIC or has too few ports."""
    name, cables = next(iter(hosts.items()))
    gpus = fabric._host_size or fabric.gpus_per_node
    is_server = not name.startswith("nic") and len(cables) % gpus == 0
    planes = len(cables) // gpus if is_server else len(cables)
    planes = fabric.planes if fabric.given("planes") else planes
    if len(cables) % planes or planes > MOST_PLANES:
        raise ValueError(
            f"the {len(cables)} ports of {cables[0].near.device} do not make NICs of {planes}; "
            f"give the ports of one NIC, {MOST_PLANES} at most, as fabric.planes"
        )
    return planes


def _settings(cabling: Cabling) -> dict[str, int]:
    graph = cabling.graph
    settings = {"gpus": graph.gpus, "planes": graph.planes}
    at_nics, at_switches = np.split(cabling.rates_bps, [graph.nic_ports])
    trunks = at_switches[graph.peers[graph.nic_ports :] >= graph.nic_ports]
    if at_nics.any():
        fastest = int(at_nics.argmax())
        settings["link_rate_bps"] = int(at_nics[fastest])
        if len(slower := np.flatnonzero((at_nics > 0) & (at_nics < at_nics[fastest]))):
            raise ValueError(
                f"{cabling.nic_link_name(int(slower[0]))} is slower than "
                f"{cabling.nic_link_name(fastest)}; "
                "give every host's links one rate, and a slow one a `slow` fault"
            )
    if len(trunks) and trunks.all():
        settings["uplink_rate_bps"] = int(trunks.min())
    return settings
