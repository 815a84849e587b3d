"""Links that go down together and come back together, as those of one switch do."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from statistics import median_low

from twin.importers.evidence import Outage
from twin.importers.placement.inventory import Inventory
from twin.io.times import MINUTE_US, SECOND_US

TOGETHER_US = 5 * SECOND_US
"""The links of a switch that goes down lose their carrier within this time of each other."""
RETURNING_US = MINUTE_US
"""The links of a switch that comes back are up within this time of each other."""
SHORTEST_US = 10 * SECOND_US
NEAR_US = 5 * MINUTE_US
"""How far a change of a link can be from the line that tells of its reboot."""

start_of, end_of = attrgetter("start_us"), attrgetter("end_us")


def span_of(links: list[Outage]) -> tuple[int, int]:
    """The time from the first link's going down to the return of half of them."""
    margin_us = min(each.margin_us for each in links)
    sharpest = [each for each in links if each.margin_us == margin_us]
    return min(map(start_of, sharpest)), median_low(map(end_of, sharpest))


def overlap(one: Outage, other: Outage) -> bool:
    return one.start_us <= other.end_us and other.start_us <= one.end_us


def bursts(outages: list[Outage]) -> Iterator[list[Outage]]:
    """Outages that start together."""
    burst: list[Outage] = []
    for outage in sorted(outages, key=start_of):
        if burst and outage.start_us - burst[0].start_us > TOGETHER_US + outage.margin_us:
            yield burst
            burst = []
        burst.append(outage)
    if burst:
        yield burst


def like_a_reboot(burst: list[Outage]) -> list[Outage]:
    """The outages that last as a reboot does or, if none does, those that agree to the second."""
    lasting = [
        each for each in burst if each.is_assumed or each.end_us - each.start_us >= SHORTEST_US
    ]
    if lasting or not burst:
        return lasting
    start_us, end_us = median_low(map(start_of, burst)), median_low(map(end_of, burst))
    alike = [
        each
        for each in burst
        if max(abs(each.start_us - start_us), abs(each.end_us - end_us)) <= SECOND_US
        and each.start_us <= end_us
        and start_us <= each.end_us
    ]
    return alike if len({each.port.device for each in alike}) > 1 else []


def by_switch(burst: list[Outage], inventory: Inventory) -> list[list[Outage]]:
    """Splits a burst by switch: a neighbour has only so many links to each."""
    groups: defaultdict[int, list[Outage]] = defaultdict(list)
    seen: defaultdict[str, set[str]] = defaultdict(set)
    for outage in sorted(burst, key=lambda each: (len(each.port.name), each.port)):
        device = outage.port.device
        links = inventory.layout.most_links(inventory.role(device))
        seen[device].add(outage.port.name)
        groups[(len(seen[device]) - 1) // links].append(outage)
    return list(groups.values())
