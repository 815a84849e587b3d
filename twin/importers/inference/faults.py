"""Turns the readers' evidence into faults on the fabric, each under the user's name for it."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from twin.errors import ScenarioError
from twin.importers.evidence import BEFORE, NEVER, Evidence, Outage, is_in_host
from twin.importers.inference.bursts import NEAR_US
from twin.importers.inference.changes import Changes
from twin.importers.inference.gray import GrayFailures
from twin.importers.inference.link_states import downs_in_snapshots
from twin.importers.inference.merging import merge, pair_ends
from twin.importers.inference.reboots import Reboots
from twin.importers.inference.repeats import under_one_name
from twin.importers.inference.silent_reboots import infer_silent
from twin.importers.placement.inventory import Inventory
from twin.importers.placement.maps import BETWEEN_ENDS, NameMap
from twin.importers.placement.positions import Layout, tier_of
from twin.importers.placement.wiring import LinkAssignment
from twin.importers.window import Window
from twin.importers.wording import listed
from twin.io import limits
from twin.io.device_names import WHOLE_NIC, PortId, natural
from twin.io.times import SECOND_US


@dataclass(frozen=True)
class PlacedName:
    name: str
    targets: tuple[str, ...]
    is_guess: bool

    @property
    def is_own_target(self) -> bool:
        return [self.name.lower()] == [target.lower() for target in self.targets]


class Inference:
    def __init__(
        self, evidence: Evidence, layout: Layout, name_map: NameMap, strict: bool, packet_bytes: int
    ) -> None:
        self._evidence, self._strict = evidence, strict
        ports = {port for port, _ in evidence.tracks} | evidence.sampled
        ports |= {each.port for each in (*evidence.outages, *evidence.gaps)}
        devices = {*evidence.last_heard_us, *(event.device for event in evidence.events)}
        ports |= {PortId(device, "") for device in devices} | evidence.gpus
        ports |= {port for port, *_ in evidence.link_states}
        ports |= {each.port for each in evidence.readings.values()}
        ports |= {each.port for each in evidence.gpu_events}
        ports |= {evidence.far_ends[port] for port in ports & evidence.far_ends.keys()}
        self._inventory = inventory = Inventory(layout, name_map, ports, evidence)
        self._shorten()
        self._changes = Changes(evidence, inventory.shortened)
        self._ignored: set[PortId] = set()
        reports = [each for each in self._reports() if self._counts(each)]
        reboots = Reboots(reports, evidence, inventory, self._changes)
        reboots.read_reports()
        infer_silent(reboots, may_guess=not strict)
        links = reboots.unexplained()
        gray = GrayFailures(evidence, inventory, reports + reboots.found, packet_bytes).outages
        gray = list(filter(self._counts, gray))
        # Both ends of a link show its speed, but each has its own errors.
        slow = [each for each in gray if each.kind == "slow" and not is_in_host(each.port)]
        self._guessed_peers = (
            {} if strict else reboots.peers | pair_ends(links + slow, inventory, reboots.peers)
        )
        self._guessed_peers |= {} if strict else self._far_ends({each.port for each in gray})
        wholes = [
            self._as_whole(each) for each in reboots.found if not inventory.ignores(each.port)
        ]
        self.outages = merge(wholes + links + gray, self._element)
        """The outages of the whole input, as far as it bears on --from and --to."""
        unwired = set(filter(inventory.is_unwired, self._ignored))
        if self._ignored - unwired:
            evidence.note(f"The map ignores {listed(self._ignored - unwired)}.")
        if unwired:
            self._report_unwired(unwired)

    def _far_ends(self, ports: set[PortId]) -> dict[PortId, PortId]:
        """The cables that a snapshot gave for these ports, where no map has either end."""
        inventory, far_ends = self._inventory, self._evidence.far_ends
        cables = (tuple(map(inventory.shortened, ends)) for ends in far_ends.items())
        return {
            near: far
            for near, far in cables
            if (near in ports or far in ports)
            and not any(end in inventory.peers or inventory.ignores(end) for end in (near, far))
        }

    def _report_unwired(self, ports: set[PortId]) -> None:
        inventory = self._inventory
        names = listed(inventory.unwired & {*ports, *(PortId(each.device, "") for each in ports)})
        remedy = "If they are there under other names, say which in a --map"
        if self._strict or not inventory.spots:
            raise ScenarioError(
                f"the wiring of --into does not have {names}. {remedy}, as in "
                f"`{min(ports).device}: {inventory.layout.topology.switch_name(0)}`, or else map "
                "them to `ignore`."
            )
        self._evidence.note(
            f"The fabric's wiring does not have {names}, so their faults are left out. {remedy}."
        )

    def place(self, outages: list[Outage]) -> tuple[list[Outage], dict[PortId, PlacedName]]:
        """The outages, merged where they meet on one element, and what each name stands for."""
        if len(outages) > limits.FAULTS:
            raise limits.too_many("faults", limits.FAULTS)
        inventory = self._inventory
        ports = sorted({each.port for each in outages}, key=natural)
        peers = {port: self._guessed_peers[port] for port in ports if port in self._guessed_peers}
        devices = {port.device for port in ports}
        peers |= {near: far for near, far in self._guessed_peers.items() if far.device in devices}
        if self._strict and (unknown := [port for port in ports if self._is_guess(port)]):
            raise ScenarioError(
                f"--strict: no --map places {listed(set(unknown))}. Add a pattern or a row of "
                "cabling for each, or leave --strict out to have them placed by guess."
            )
        wiring = LinkAssignment(inventory, devices, peers)
        cabled = sorted(
            {end.device for cable in inventory.cables for end in cable[:2]}, key=natural
        )
        self.cabled = {device: wiring.targets(PortId(device, "")) for device in cabled}
        """Where the devices of the maps' cables are."""
        placed: dict[PortId, PlacedName] = {}
        by_targets: dict[tuple[str, ...], PlacedName] = {}
        for port in ports:
            ends = self._ends(port, wiring)
            for each in (*(PortId(end.device, "") for end in ends), port):
                targets = wiring.targets(each)
                name = BETWEEN_ENDS.join(map(str, ends)) if each.name else each.device
                placed[each] = PlacedName(name, targets, self._is_guess(each))
            placed[port] = by_targets.setdefault(placed[port].targets, placed[port])
        outages = [
            each._replace(side=None, direction=wiring.direction(each.port, each.side))
            for each in outages
        ]
        outages = merge(outages, lambda port: placed[port].targets)
        return under_one_name(outages, lambda port: placed[port].targets), placed

    def _ends(self, port: PortId, wiring: LinkAssignment) -> list[PortId]:
        far = self._inventory.peers.get(port) or self._guessed_peers.get(port)
        if far is None or (far.name and wiring.targets(far) != wiring.targets(port)):
            return [port]
        # The lower switch comes first, and a host last.
        tiers = {end: tier_of(self._inventory.role(end.device)) for end in (port, far)}
        return sorted([port, far], key=lambda end: (tiers[end] < 0, tiers[end], end))

    def _element(self, port: PortId) -> object:
        if port in self._inventory.links:
            return tuple(self._inventory.links[port])
        far = self._inventory.peers.get(port) or self._guessed_peers.get(port)
        devices = {port.device, far.device} if far else set()
        # Whether two mapped devices can share a guessed cable shows only once they are placed.
        in_doubt = port not in self._inventory.peers and devices <= self._inventory.spots.keys()
        return frozenset([port, far]) if far and not in_doubt else port

    def _is_guess(self, port: PortId) -> bool:
        inventory = self._inventory
        if is_in_host(port):
            is_open = inventory.parts.is_guess(port) or self._is_guess(PortId(port.device, ""))
            return is_open and port not in inventory.parts.mapped
        if port.name and port.name != WHOLE_NIC:
            return port not in inventory.links and port not in inventory.peers
        return port.device not in inventory.spots and port.device not in inventory.cables_of

    def _shorten(self) -> None:
        evidence, inventory = self._evidence, self._inventory
        heard = sorted(evidence.last_heard_us.items(), key=lambda item: item[1])
        evidence.last_heard_us = {inventory.short(device): time_us for device, time_us in heard}
        evidence.events = [
            each._replace(device=inventory.short(each.device)) for each in evidence.events
        ]
        evidence.gaps = [
            each._replace(port=inventory.shortened(each.port)) for each in evidence.gaps
        ]
        evidence.sampled = set(map(inventory.shortened, evidence.sampled))

    def _reports(self) -> Iterator[Outage]:
        evidence, inventory = self._evidence, self._inventory
        events_us = [BEFORE - NEAR_US - 1, *sorted(event.time_us for event in evidence.events)]
        window = Window(evidence.from_us - NEAR_US, evidence.to_us + NEAR_US)
        for outage in self._changes.outages():
            event_us = events_us[bisect_left(events_us, outage.end_us + NEAR_US) - 1]
            if window.holds(outage) or event_us >= outage.start_us - NEAR_US:
                yield outage
        for outage in evidence.outages:
            yield outage._replace(port=inventory.shortened(outage.port))
        yield from downs_in_snapshots(evidence, inventory)
        for port in sorted(set(map(inventory.shortened, evidence.always_down))):
            if port in inventory.peers or port in inventory.links:
                yield Outage(port, BEFORE, NEVER, remark="down throughout")

    def _counts(self, outage: Outage) -> bool:
        if self._inventory.ignores(outage.port):
            self._ignored.add(outage.port)
        return outage.port not in self._ignored

    def _as_whole(self, outage: Outage) -> Outage:
        """Turns a host's reboot into a server that is down, which is no fault of the network."""
        if self._inventory.role(outage.port.device) != "host" or outage.kind not in (
            "reboot",
            "down",
        ):
            return outage
        return outage._replace(kind="down", network=False)


def lengthen_instants(outages: list[Outage], evidence: Evidence) -> list[Outage]:
    """A fault that starts and ends on one tick of its clock is given half a tick."""

    def lengthened(outage: Outage) -> Outage:
        tick_us = outage.margin_us if outage.start_us % SECOND_US else SECOND_US
        remark = ", ".join(filter(None, (outage.remark, "length assumed")))
        return outage._replace(end_us=outage.start_us + (tick_us or 1000) // 2, remark=remark)

    if instants := sum(each.start_us == each.end_us for each in outages):
        evidence.note(
            f"Faults that end on the tick of the clock on which they start ({instants:,}) are "
            "given half a tick."
        )
    return [lengthened(each) if each.start_us == each.end_us else each for each in outages]
