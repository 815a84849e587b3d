"""Switches that crash without a word, and are seen only by their neighbours."""

from collections import Counter, defaultdict

from twin.importers.evidence import BEFORE, Outage
from twin.importers.inference.bursts import (
    RETURNING_US,
    SHORTEST_US,
    TOGETHER_US,
    bursts,
    by_switch,
    like_a_reboot,
    span_of,
)
from twin.importers.inference.reboots import Reboots
from twin.importers.placement.inventory import Inventory
from twin.importers.placement.positions import Position, host_links, per_plane
from twin.io.device_names import PortId, Role, natural, plane_by_name
from twin.io.times import SECOND_US

_REMARK = "inferred from its neighbours"
_REPORTING = 0.9
"""The share of logging neighbours that must report. It is below 1, as syslog loses lines."""


def infer_silent(reboots: Reboots, may_guess: bool) -> None:
    inventory = reboots.inventory
    cabled: defaultdict[str, list[Outage]] = defaultdict(list)
    others: defaultdict[tuple[Role, Position | int | None], list[Outage]] = defaultdict(list)
    for outage in reboots.unexplained():
        port = outage.port
        if outage.kind != "down" or outage.start_us == BEFORE:
            continue
        if peer := inventory.peers.get(port) or reboots.peers.get(port):
            cabled[peer.device].append(outage)
        elif may_guess or port in inventory.links:
            others[
                inventory.role(port.device), inventory.far_spot(port) or _plane(port, inventory)
            ].append(outage)
    for device, outages in cabled.items():
        for burst in map(_returning_together, bursts(outages)):
            if _takes_all_links(device, burst, reboots) and not _is_reported(
                burst, reboots, device
            ):
                reboots.add(device, span_of(burst), burst, _REMARK)
    heard = Counter(inventory.role(device) for device in reboots.evidence.last_heard_us)
    for (role, far), outages in others.items():
        for burst in bursts(outages):
            for links in by_switch(_returning_together(burst), inventory):
                if _is_most_of(links, role, heard[role], inventory) and not _is_reported(
                    links, reboots
                ):
                    name = _same_t0(links, role, reboots) or _returning(links, role, reboots)
                    name = name or _name_unheard(links, role, far, inventory)
                    reboots.add(name, span_of(links), links, _REMARK)


def _plane(port: PortId, inventory: Inventory) -> int | None:
    spot = inventory.spots.get(port.device)
    return spot.plane if spot else plane_by_name(port.device)


def _returning_together(burst: list[Outage]) -> list[Outage]:
    """The outages that could be a reboot's, and do not end well before the others."""
    lasting = like_a_reboot(burst)
    end_us = span_of(lasting)[1] if lasting else 0
    return [each for each in lasting if each.end_us >= end_us - RETURNING_US - each.margin_us]


def _takes_all_links(device: str, burst: list[Outage], reboots: Reboots) -> bool:
    inventory, ports = reboots.inventory, {each.port for each in burst}
    if inventory.role(device) == "host" or len({port.device for port in ports}) < 2:
        return False
    fars = [far for _, far in inventory.cables_of.get(device, [])]
    fars += [port for port, peer in reboots.peers.items() if peer.device == device]
    start_us = span_of(burst)[0]
    fars = [far for far in fars if far in ports or not reboots.is_down(far, start_us)]
    cables = Counter(inventory.role(far.device) for far in fars)
    down = Counter(inventory.role(port.device) for port in ports)
    heard = sum(far.device in reboots.evidence.last_heard_us or far in ports for far in fars)
    most = any(2 * count > cables[role] for role, count in down.items())
    return most and len(ports) >= _REPORTING * heard


def _is_most_of(burst: list[Outage], role: Role, heard: int, inventory: Inventory) -> bool:
    """Whether most of a switch's possible neighbours lost a link, which must do without cabling."""
    fabric, devices = inventory.fabric, len({each.port.device for each in burst})
    hosts = max(1, fabric.gpus_per_t0 // host_links(fabric))
    possible = hosts if role == "host" else per_plane(role, fabric)
    # A host that goes down also takes one link of several T0s.
    in_doubt = role == "t0" and not all(
        each.port in inventory.links or inventory.looks_like_uplink(each.port) for each in burst
    )
    far = inventory.far_spot(burst[0].port)
    if (far and far.role == "host") or (
        in_doubt and devices in (2, fabric.planes, fabric.planes * fabric.rails)
    ):
        return False
    start_us, end_us = span_of(burst)
    least = 2 if end_us - start_us >= SHORTEST_US else 3
    # Outages of unlike lengths share no cause, though they may have begun at about one time.
    slack_us = min(RETURNING_US, (end_us - start_us) // 2)
    alike = {
        each.port.device
        for each in burst
        if abs(each.end_us - end_us) <= slack_us + each.margin_us + SECOND_US
    }
    return len(alike) >= least and 2 * devices > min(heard, possible)


def _is_reported(burst: list[Outage], reboots: Reboots, device: str | None = None) -> bool:
    """Whether the other ends saw the links go too. Their switch was then alive."""
    inventory, (start_us, end_us) = reboots.inventory, span_of(burst)
    at_t0 = inventory.role(burst[0].port.device) == "t0"
    answers = [
        each
        for each in reboots.starting(start_us - TOGETHER_US, start_us + TOGETHER_US)
        if abs(each.end_us - end_us) <= RETURNING_US
        and (
            each.port.device == device
            if device
            else (inventory.role(each.port.device) == "t0") != at_t0
        )
    ]
    return 2 * len(answers) > len(burst)


def _same_t0(burst: list[Outage], role: Role, reboots: Reboots) -> str | None:
    """The T0 that was already found from its other side: hosts and T1s both see it die."""
    start_us = span_of(burst)[0]
    seen_by = {(peer, reboots.inventory.role(port.device)) for port, peer in reboots.peers.items()}
    other = {"host": "t1", "t1": "host"}.get(role)
    for reboot in reboots.found:
        half_seen = (reboot.port, other) in seen_by and (reboot.port, role) not in seen_by
        if half_seen and abs(reboot.start_us - start_us) <= TOGETHER_US:
            return reboot.port.device
    return None


def _returning(burst: list[Outage], role: Role, reboots: Reboots) -> str | None:
    """A switch that logs links coming up with the burst's, but never logged them going."""
    end_us = span_of(burst)[1]
    devices = Counter(
        each.port.device
        for each in reboots.starting(BEFORE, BEFORE)
        if abs(each.end_us - end_us) <= RETURNING_US
        and reboots.inventory.role(each.port.device) == ("t1" if role == "t0" else "t0")
        and each not in reboots.explained
    )
    return max(devices, key=devices.__getitem__, default=None)


def _name_unheard(
    burst: list[Outage], role: Role, far: Position | int | None, inventory: Inventory
) -> str:
    """A name for the switch, which the inputs do not have."""
    spot = far if isinstance(far, Position) else None
    if spot:
        known = (device for device, theirs in inventory.spots.items() if theirs == spot)
        name = next(known, spot.targets(inventory.fabric)[0])
    else:
        name = f"switch behind {min((each.port for each in burst), key=natural)}"
    inventory.add_device(name, "t1" if role == "t0" else "t0", spot)
    return name
