"""Turns the states that snapshots show into the times for which links were down."""

from collections import defaultdict
from collections.abc import Iterator

from twin.importers.evidence import BEFORE, NEVER, UNDATED, Evidence, Outage
from twin.importers.placement.inventory import Inventory
from twin.importers.wording import listed
from twin.io.device_names import PortId


def downs_in_snapshots(evidence: Evidence, inventory: Inventory) -> Iterator[Outage]:
    """Only a map or the wiring tells a failed link from an unused port. Logs and metrics of a port
    tell more than snapshots, and so come first."""

    firsts: dict[PortId, PortId] = {}

    def link(port: PortId) -> PortId:
        """The end that was heard of first."""
        port = inventory.shortened(port)
        return firsts.setdefault(min(port, inventory.peers.get(port, port)), port)

    downs_us, ups_us = defaultdict[PortId, set[int]](set), defaultdict[PortId, set[int]](set)
    for port, time_us, is_up in (*evidence.link_states, *_undiscovered(evidence, inventory)):
        (ups_us if is_up else downs_us)[link(port)].add(time_us)
    if not downs_us:
        return
    for each in evidence.readings.values():
        if each.counter.quantity.is_gauge and link(each.port) in downs_us:
            ups_us[link(each.port)].update(each.times_us)
    told = set(map(link, (*evidence.sampled, *(port for port, _ in evidence.tracks))))
    unordered = set()
    for port in sorted(downs_us.keys() - told):
        if port not in inventory.peers and port not in inventory.links:
            continue
        down_us, up_us = downs_us[port], ups_us[port]
        if not up_us:
            yield Outage(port, BEFORE, NEVER, remark="down throughout")
        elif UNDATED in down_us | up_us or down_us <= up_us:
            unordered.add(port)
        else:
            evidence.covers_samples(down_us | up_us)
            yield from _between(port, down_us, up_us)
    if unordered:
        evidence.note(
            f"Snapshots show {listed(unordered)} both up and down, which gives no fault. Put the "
            "output of `date` above each."
        )


def _undiscovered(evidence: Evidence, inventory: Inventory) -> Iterator[tuple[PortId, int, bool]]:
    """A discovery lists only live links, so a cable of the wiring that it lacks is down."""
    for switch, time_us, live in evidence.live_ports:
        for end, _ in inventory.cables_of.get(inventory.short(switch), ()):
            if end.name.isdigit() and end.name not in live:
                yield end, time_us, False


def _between(port: PortId, down_us: set[int], up_us: set[int]) -> Iterator[Outage]:
    """From the first snapshot that has the link down to the next that has it up."""
    times_us, start_us = sorted(down_us | up_us), None
    for time_us in (*times_us, NEVER):
        is_up = time_us in up_us or time_us == NEVER
        if start_us is None and not is_up:
            start_us = BEFORE if time_us == times_us[0] else time_us
        elif start_us is not None and is_up:
            yield Outage(port, start_us, time_us, remark="as snapshots show it")
            start_us = None
