"""The faults that leave a link up: losses and low speeds. And those of GPUs."""

from collections import defaultdict
from collections.abc import Iterable

from twin.errors import ScenarioError
from twin.importers.counters import Quantity
from twin.importers.evidence import Evidence, GpuChange, Outage, Readings, Sign, is_in_host
from twin.importers.inference.gpus import counted_failures, gpu_outages
from twin.importers.inference.loss_rates import LEAST_LOST, Link
from twin.importers.inference.losses import LEAST_RATE, Losses
from twin.importers.inference.rounding import rounded
from twin.importers.inference.speeds import Speeds, slow_buses
from twin.importers.placement.inventory import Inventory
from twin.importers.wording import listed
from twin.io.device_names import PortId


class GrayFailures:
    def __init__(
        self, evidence: Evidence, inventory: Inventory, downs: list[Outage], packet_bytes: int
    ) -> None:
        """`downs` are those of ports and of whole devices."""
        self._evidence, self._inventory = evidence, inventory
        self._readings: defaultdict[PortId, list[Readings]] = defaultdict(list)
        for each in evidence.readings.values():
            self._file(each)
        self._downs: defaultdict[PortId, list[Outage]] = defaultdict(list)
        for down in downs:
            far = inventory.peers.get(down.port)
            for end in filter(None, (down.port, far)) if down.kind in ("down", "reboot") else ():
                self._downs[end].append(down)
        links = {port: own for port, own in self._readings.items() if not is_in_host(port)}
        # What is not in the fabric must not set the speed that the fabric's ports should have.
        speeds = Speeds(
            {port: own for port, own in links.items() if not inventory.ignores(port)},
            self._downs,
            inventory,
            evidence,
        )
        losses, swept = (
            Losses(evidence.interval_us, evidence.sweeps_us),
            set(map(inventory.shortened, evidence.swept)),
        )
        slow = list(speeds.outages())
        lossy = [
            outage
            for port, own in links.items()
            if port not in speeds.foreign
            for outage in losses.of(
                port,
                own,
                Link(speeds.rate_bps(port), packet_bytes),
                self._downs_of(port),
                port in swept,
            )
        ]
        self.outages = [*rounded(lossy), *slow, *self._in_hosts()]
        if speeds.foreign:
            evidence.note(
                f"These are too slow to be ports of the fabric: {listed(speeds.foreign)}."
            )
        self._say_what_gave_none(losses, has_others=bool(downs))

    def _file(self, readings: Readings) -> None:
        """A port that the wiring knows only from its far end is read as that end."""
        inventory = self._inventory
        port, far = inventory.shortened(readings.port), self._evidence.far_ends.get(readings.port)
        if (
            far
            and port not in inventory.links
            and (far := inventory.shortened(far)) in inventory.wired
        ):
            counter = readings.counter
            port, readings.counter = (
                far,
                counter._replace(side="tx" if counter.side == "rx" else "rx"),
            )
            readings.name, readings.series = f"{readings.name} at the far end", "far"
        self._readings[port].append(readings)

    def _downs_of(self, port: PortId) -> list[Outage]:
        devices = (port.device, self._inventory.peers.get(port, port).device)
        ends = {port, *(PortId(each, "") for each in devices)}
        return [down for end in ends for down in self._downs.get(end, [])]

    def _in_hosts(self) -> Iterable[Outage]:
        evidence, inventory = self._evidence, self._inventory
        boots_us: defaultdict[str, list[int]] = defaultdict(list)
        for device, time_us, sign in evidence.events:
            if sign in (Sign.KERNEL, Sign.BOOTED):
                boots_us[device].append(time_us)
        backs_us = defaultdict(list, {device: list(own) for device, own in boots_us.items()})
        for port, downs in self._downs.items():
            backs_us[port.device] += (
                each.end_us for each in downs if not port.name and each.end_us < evidence.last_us
            )
        events = list(evidence.gpu_events)
        topology = inventory.layout.topology
        for port, own in self._readings.items():
            if is_in_host(port):
                events += counted_failures(port, own)
                nic_bps = topology.planes * topology.tier(0).rate_bps
                yield from slow_buses(port, own, nic_bps, boots_us[port.device])
        events = [
            each._replace(port=inventory.parts.same(inventory.shortened(each.port)))
            for each in events
        ]
        if unclear := [each for each in events if each.change == GpuChange.UNCLEAR]:
            evidence.note(
                f"{', '.join(sorted({each.text for each in unclear})[:9])} of "
                f"{listed({each.port for each in unclear})} may or may not be fatal, and is left "
                "out. The kernel's line of a known Xid tells which."
            )
        yield from gpu_outages(events, backs_us)

    def _rising(self, *quantities: Quantity) -> set[PortId]:
        return {
            port
            for port, own in self._readings.items()
            for each in own
            if each.counter.quantity in quantities
            and max(each.values) > (min(each.values) if len(each.values) > 1 else 0)
        }

    def _say_what_gave_none(self, losses: Losses, has_others: bool) -> None:
        evidence, faulty = self._evidence, {each.port for each in self.outages}
        rateless = {port for port in losses.rateless if not self._inventory.ignores(port)}
        no_rate = (
            f"The errors of {listed(rateless)} give no rate, without a count of packets or a "
            "time. Add the packets (ibqueryerrors --data, perfquery -x, show interfaces counters), "
            "or a second snapshot with the output of `date` above each, or "
            "say with --interval how long ago the counters were cleared."
        )
        if rateless and not (self.outages or has_others):
            raise ScenarioError(no_rate)
        if rateless:
            evidence.note(no_rate)
        if evidence.interval_us and not losses.used_interval:
            evidence.note("--interval had no effect: no errors lack their times.")
        if evidence.harmless_xids:
            codes = ", ".join(map(str, sorted(evidence.harmless_xids)))
            evidence.note(f"Xid {codes}: no fault of the hardware, by NVIDIA's catalogue.")
        for ports, text in (
            (
                losses.stuck,
                "A counter of {} is full. Clear it, or read the extended counters.",
            ),
            (
                losses.slight - faulty,
                f"Losses below {LEAST_RATE:g}, or below {LEAST_LOST} packets, are left out: {{}}.",
            ),
            (
                self._rising(Quantity.CORRECTED) - faulty,
                "Errors that FEC corrected lose no packet: {}.",
            ),
            (
                self._rising(Quantity.NVLINK_REPLAYS) - faulty,
                "NVLink sends again what fails its CRC, so those errors are no fault: {}.",
            ),
            (
                self._rising(Quantity.NVLINK_FAILURES, Quantity.ECC_FAILURES) - faulty,
                "One snapshot does not tell when {} had its errors. Add its host's dmesg.",
            ),
        ):
            if ports:
                evidence.note(text.format(listed(ports)))
