"""The settings of a fabric whose cables a file lists."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Annotated, Any, Literal, Self

import numpy as np

from twin.scenario.fabric.graph import DetouringFabric
from twin.scenario.fabric.section import MOST_PLANES, node_size
from twin.scenario.fabric.systems import SYSTEMS, TRAY_GPUS
from twin.scenario.notation import text
from twin.scenario.problems import Problems
from twin.scenario.wiring.formats.kinds import WiringFile
from twin.scenario.wiring.gaps import Gaps
from twin.scenario.wiring.hosts import hosts_and_switches
from twin.scenario.wiring.listing import Listing
from twin.scenario.wiring.notes import Notes
from twin.scenario.wiring.oddities import note_oddities
from twin.scenario.wiring.record import Wiring
from twin.scenario.wiring.slow_links import even_out
from twin.topology.cabled import Cabled, Cabling, Devices, End, cabling_of, peers_of
from twin.units import format_rate
from workloads.training.gpus import SERVER_GPUS

_SERVER = re.compile("(?i)dgx|hgx|server|srv")
"""In the name of a device that is surely more than one GPU."""


class CabledFabric(DetouringFabric):
    """Whatever cables `file` lists. Such a file implies this kind."""

    kind: Literal["cabled"] = "cabled"
    ignore: Annotated[str | None, text()] = None
    """Devices or ports of the file that are no part of the fabric, written like `hosts`, as in
    `fe-leaf*|*:ens1*`."""

    def _topology(self, **common: Any) -> Cabled:
        assert self.wiring and self.wiring.cabling
        cabling, name, detours = self.wiring.cabling, self.wiring.name, self.detours or 0
        return Cabled(**common, cabling=cabling, file_name=name, detours=detours)

    def _counted(self, problems: Problems) -> Self:
        if self.wiring is None:
            message = "is missing. A cabled fabric is read from a file of cables, such as a .csv."
            problems.add(("fabric", "file"), message)
        return self

    def _sized(self, problems: Problems) -> Self:
        if not self.topology.has_planes:
            return super()._sized(problems)
        if self.detours is not None:
            message = "has no effect where no link joins planes; leave it out"
            problems.add(("fabric", "detours"), message)
        return self

    def with_cables(
        self, file: WiringFile, listing: Listing, usual_node: int | None, problems: Problems
    ) -> Self:
        """Raises ValueError.

        Where the job has a GPU, a host is a usual server if its wiring allows. The file shows no
        NVLink between hosts, so hosts of one GPU, and the trays of a rack, make usual nodes.
        """
        unit = (self._host_size or 1) * (self.planes if self.given("planes") else 1)
        gaps = Gaps(*hosts_and_switches(listing, self.hosts, self.ignore, unit))
        notes = listing.notes
        listing.rows.clear()  # They are as large as all that follows.
        _refuse_direct_cables(gaps.hosts)
        missing = gaps.fill_host_ports()
        note_oddities(gaps.hosts, gaps.switches, notes)
        trunks = gaps.fill_trunks() if listing.is_discovered else []
        is_open = not (self.given("gpus_per_node") or self._host_size)
        usual_node = usual_node if is_open else None
        planes = self._planes(gaps.hosts, listing.nic_ports, usual_node)
        fabric, per_host = self, len(next(iter(gaps.hosts.values()))) // planes
        rack = usual_node or (self.gpus_per_node if listing.nic_ports else 0)
        if rack > max(SERVER_GPUS, per_host) and per_host > 1 and not self._host_size:
            trays = min(rack // per_host, len(gaps.hosts))
            fabric = self.with_defaults(gpus_per_host=per_host, gpus_per_node=trays * per_host)
        installed, vacant = len(gaps.hosts) * per_host, fabric._fill_racks(gaps, per_host, notes)
        cabling = cabling_of(file.name, file.saved, gaps.hosts, gaps.switches, planes)
        slow = even_out(cabling, has_trunks=listing.is_discovered)
        read = _settings(cabling)
        self._note_assumptions(cabling, usual_node, "link_rate_bps" in read, notes)
        for name, value in read.items():
            allowed = (value, installed) if name == "gpus" else (value,)
            if self.given(name) and getattr(self, name) not in allowed:
                shown = format_rate(value) if name.endswith("_bps") else allowed[-1]
                message = f"is {shown} in {file.name}; leave it out, or change the table"
                problems.add(self.key_of(name), message)
        cut_off = _cut_off(gaps.hosts, missing, planes)
        faults = _faults(missing, trunks, slow, notes)
        if cut_off:
            notes.add("Idle", "host|hosts with a NIC cut off, unless `nodes` names them", *cut_off)
        unfit = _gpus_of(vacant, cabling), _gpus_of(cut_off, cabling)
        wiring = Wiring(
            file.name, file.saved, file.format, notes.all(), cabling, {}, faults, *unfit
        )
        if not fabric._host_size:
            is_server = usual_node is None or (per_host > 1 and usual_node == SERVER_GPUS)
            size = per_host if is_server else node_size(usual_node or 1, read["gpus"])
            fabric = fabric.with_defaults(gpus_per_node=size)
        return fabric.model_copy(update={**read, "wiring": wiring})

    def _note_assumptions(
        self, cabling: Cabling, usual_node: int | None, has_rates: bool, notes: Notes
    ) -> None:
        if not (has_rates or self.given("link_rate_bps") or self.nic or self.system):
            notes.add("Assumed", "a NIC has 800 Gb/s, since neither the file nor link_rate says")
        host, planes = cabling.labels.hosts[0], cabling.graph.planes
        gpus = cabling.graph.gpus // len(cabling.labels.hosts)
        is_usual = gpus == self._host_size or (usual_node and gpus == _usual_host(usual_node))
        is_in_doubt = usual_node or self._host_size or (gpus == 1 and _SERVER.search(host))
        if is_in_doubt and not is_usual and not host.lower().startswith("nic"):
            own = f"{gpus} GPUs, each" if gpus > 1 else "one GPU,"
            ports = f"{planes} ports" if planes > 1 else "one port"
            notes.add("Assumed", f"a host such as {host} has {own} with a NIC of {ports}")

    @property
    def _host_size(self) -> int | None:
        """The GPUs of a host, if the scenario says so."""
        if self.given("gpus_per_host"):
            return self.gpus_per_host
        return SYSTEMS[self.system].gpus_per_host if self.system else None

    def _planes(self, hosts: Devices, nic_ports: int | None, usual_node: int | None) -> int:
        """The ports of each NIC. A host has one if it is named as a NIC or has too few ports."""
        name, cables = next(iter(hosts.items()))
        ports, device = len(cables), cables[0].near.device
        gpus = self._host_size or (_usual_host(usual_node) if usual_node else self.gpus_per_node)
        is_server = not name.startswith("nic") and ports % gpus == 0
        planes = ports // gpus if is_server else ports
        if self.given("planes"):
            planes = self.planes
        elif nic_ports and not (is_server and (self._host_size or self.given("gpus_per_node"))):
            planes = nic_ports
        is_one_gpu = name.startswith("nic") or (ports == 1 and not _SERVER.search(name))
        is_uneven = not (is_one_gpu or is_server)
        if self._host_size and is_uneven and not self.given("planes"):
            raise ValueError(
                f"{device} has {ports} port{'s' * (ports > 1)} for {gpus} GPUs, and each GPU needs "
                "a NIC of its own; correct fabric.system or gpus_per_host"
                + ", or leave out the ports of other networks with fabric.ignore"
                * (ports > gpus)
            )
        if ports % planes or planes > MOST_PLANES:
            raise ValueError(
                f"the {ports} ports of {device} do not make NICs of {planes}; "
                f"give the ports of one NIC, {MOST_PLANES} at most, as fabric.planes"
            )
        return planes

    def _fill_racks(self, gaps: Gaps, per_host: int, notes: Notes) -> list[str]:
        usual = SYSTEMS[self.system].gpus_per_node if self.system else per_host
        node = self.gpus_per_node if self.given("gpus_per_node") else usual
        if self._host_size != per_host or node == per_host or node % per_host:
            return []
        vacant, rule = gaps.fill_racks(node // per_host)
        if rule:
            notes.add("Assumed", f"an NVLink domain has up to {node // per_host} hosts {rule}")
        if vacant:
            notes.add("Vacant", "place|places for hosts in NVLink domains", *vacant)
        return vacant


def _usual_host(usual_node: int) -> int:
    return TRAY_GPUS if usual_node > SERVER_GPUS else usual_node


def _refuse_direct_cables(hosts: Devices) -> None:
    if hosts.keys().isdisjoint(peers_of(chain.from_iterable(hosts.values()))):
        return
    for near, far, _ in (cable for cables in hosts.values() for cable in cables):
        if far.device.lower() in hosts:
            raise ValueError(
                f"{near.device} is cabled to {far.device}, and both are taken for hosts; "
                "name the hosts in fabric.hosts"
            )


def _cut_off(hosts: Devices, missing: list[End], planes: int) -> list[str]:
    """The hosts in which some NIC has no cable at all."""
    lost = Counter(
        (end.device, [cable.near for cable in hosts[end.device.lower()]].index(end) // planes)
        for end in missing
    )
    return list({host: None for (host, _), ports in lost.items() if ports == planes})


def _gpus_of(hosts: Iterable[str], cabling: Cabling) -> tuple[int, ...]:
    size, numbers = cabling.graph.gpus // len(cabling.labels.hosts), cabling.labels.numbers
    return tuple(numbers[host.lower()] * size + gpu for host in hosts for gpu in range(size))


def _faults(
    missing: list[End], trunks: list[str], slow: dict[float, list[str]], notes: Notes
) -> tuple[dict[str, object], ...]:
    faults: list[dict[str, object]] = []
    of_hosts = [":".join(end) for end in missing]
    for names, what in ((of_hosts, "of hosts"), (trunks, "between switches")):
        if names:
            notes.add("Missing", f"cable|cables {what}, down from before the run", *names)
            faults.append({"kind": "down", "target": names})
    for factor, names in slow.items():
        notes.add("Slow", f"link|links at {factor * 100:g}% from before the run", *names)
        faults.append({"kind": "slow", "target": names, "factor": factor})
    return tuple(faults)


def _settings(cabling: Cabling) -> dict[str, int]:
    graph = cabling.graph
    settings = {"gpus": graph.gpus, "planes": graph.planes}
    at_nics, at_switches = np.split(cabling.rates_bps, [graph.nic_ports])
    trunks = at_switches[graph.peers[graph.nic_ports :] >= graph.nic_ports]
    if at_nics.any():
        settings["link_rate_bps"] = int(at_nics.max())
    if len(trunks) and trunks.all():
        settings["uplink_rate_bps"] = int(trunks.min())
    return settings
