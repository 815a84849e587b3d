"""Switches that crash without a word, and are seen only by their neighbours."""

from collections import Counter, defaultdict
from typing import NamedTuple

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
from twin.importers.placement.positions import Position, Role
from twin.io.device_names import PortId, natural, plane_by_name
from twin.io.times import SECOND_US

_REMARK = "inferred from its neighbours"
_REPORTING = 0.9
"""The share of logging neighbours that must report. It is below 1, as syslog loses lines."""


class _Sides(NamedTuple):
    near: Role
    """The role of the devices that report."""
    far: Role
    """The role of the switch that they may have lost."""


def infer_silent(reboots: Reboots, may_guess: bool) -> None:
    inventory = reboots.inventory
    cabled: defaultdict[str, list[Outage]] = defaultdict(list)
    others: defaultdict[tuple[_Sides, Position | int | None], list[Outage]] = defaultdict(list)
    for outage in reboots.unexplained():
        port = outage.port
        if outage.kind != "down" or outage.start_us == BEFORE:
            continue
        if peer := inventory.peers.get(port) or reboots.peers.get(port):
            cabled[peer.device].append(outage)
        elif may_guess or port in inventory.links:
            sides = _Sides(inventory.role(port.device), inventory.far_switch_role(port))
            others[sides, inventory.far_spot(port) or _plane(port, inventory)].append(outage)
    for device, outages in cabled.items():
        for burst in map(_returning_together, bursts(outages)):
            if _takes_all_links(device, burst, reboots) and not _is_reported(
                burst, reboots, device
            ):
                reboots.add(device, span_of(burst), burst, _REMARK)
    heard = Counter(inventory.role(device) for device in reboots.evidence.last_heard_us)
    for (sides, far), outages in others.items():
        for burst in bursts(outages):
            for links in by_switch(_returning_together(burst), inventory):
                if _is_most_of(links, sides, heard[sides.near], inventory) and not _is_reported(
                    links, reboots
                ):
                    name = _seen_already(links, sides, reboots) or _returning(links, sides, reboots)
                    name = name or _name_unheard(links, sides.far, far, inventory)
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


def _is_most_of(burst: list[Outage], sides: _Sides, heard: int, inventory: Inventory) -> bool:
    """Whether most of a switch's possible neighbours lost a link, which must do without cabling."""
    layout, devices = inventory.layout, len({each.port.device for each in burst})
    possible = layout.count_neighbours(sides.far, sides.near)
    # A host that goes down also takes one link of several T0s.
    in_doubt = layout.joins(sides.near, "host") and not all(
        each.port in inventory.links or inventory.looks_like_uplink(each.port) for each in burst
    )
    far = inventory.far_spot(burst[0].port)
    if (far and far.role == "host") or (
        in_doubt and devices in (2, layout.topology.planes, layout.count_neighbours("host"))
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
    role = inventory.role(burst[0].port.device)
    answers = [
        each
        for each in reboots.starting(start_us - TOGETHER_US, start_us + TOGETHER_US)
        if abs(each.end_us - end_us) <= RETURNING_US
        and (
            each.port.device == device
            if device
            else inventory.layout.joins(inventory.role(each.port.device), role)
        )
    ]
    return 2 * len(answers) > len(burst)


def _seen_already(burst: list[Outage], sides: _Sides, reboots: Reboots) -> str | None:
    """The switch that was found from its other side: the tiers above and below both see it die."""
    start_us, role = span_of(burst)[0], reboots.inventory.role
    seen_by = defaultdict(set)
    for port, peer in reboots.peers.items():
        seen_by[peer].add(role(port.device))
    for reboot in reboots.found:
        half_seen = seen_by[reboot.port] and sides.near not in seen_by[reboot.port]
        is_then = abs(reboot.start_us - start_us) <= TOGETHER_US
        if half_seen and is_then and role(reboot.port.device) == sides.far:
            return reboot.port.device
    return None


def _returning(burst: list[Outage], sides: _Sides, reboots: Reboots) -> str | None:
    """A switch that logs links coming up with the burst's, but never logged them going."""
    end_us = span_of(burst)[1]
    devices = Counter(
        each.port.device
        for each in reboots.starting(BEFORE, BEFORE)
        if abs(each.end_us - end_us) <= RETURNING_US
        and reboots.inventory.role(each.port.device) == sides.far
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
        name = next(known, inventory.layout.targets(spot)[0])
    else:
        name = f"switch behind {min((each.port for each in burst), key=natural)}"
    inventory.add_device(name, role, spot)
    return name
