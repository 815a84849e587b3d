"""Reboots. A switch logs one edge of its own at most, so the rest comes from its neighbours."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator

from twin.scenario.importers.bursts import (
    NEAR_US,
    RETURNING_US,
    SHORTEST_US,
    TOGETHER_US,
    bursts,
    by_turns,
    end_of,
    like_a_reboot,
    overlap,
    span_of,
    start_of,
)
from twin.scenario.importers.evidence import BEFORE, NEVER, Evidence, Mark, Outage
from twin.scenario.importers.naming import Port, looks_like_uplink
from twin.scenario.importers.site import Site
from twin.scenario.importers.times import MINUTE_US

_SHUTTING_DOWN_US = 2 * MINUTE_US
_ASSUMED_US = 3 * MINUTE_US


class Reboots:
    """Finds reboots, and takes the outages of their links out of the list."""

    def __init__(self, outages: list[Outage], evidence: Evidence, site: Site) -> None:
        self.site, self.evidence = site, evidence
        self.found = [each for each in outages if not each.port.name]
        self.peers: dict[Port, Port] = {}
        """Guesses: the ports that went down with a switch lead to it."""
        self._links = sorted((each for each in outages if each.port.name), key=start_of)
        self._by_end = sorted(self._links, key=end_of)
        self._of_device = defaultdict(list)
        for outage in self._links:
            self._of_device[outage.port.device].append(outage)
        self._explained: set[Outage] = set()

    def unexplained(self) -> list[Outage]:
        return [each for each in self._links if each not in self._explained]

    def starting(self, first_us: int, last_us: int) -> list[Outage]:
        links = self._links
        return links[
            bisect_left(links, first_us, key=start_of) : bisect_right(links, last_us, key=start_of)
        ]

    def explains(self, outage: Outage) -> bool:
        return outage in self._explained

    def is_down(self, port: Port, time_us: int) -> bool:
        own = self._of_device.get(port.device, [])
        return any(each.port == port and each.start_us <= time_us < each.end_us for each in own)

    def read_reports(self) -> None:
        reported = list(self.found)
        for going, back in _edges(self.evidence.marks):
            self._read_marks(going, back)
        for gap in self.evidence.gaps:
            self._read_gap(gap)
        for outage in reported:
            if outage.kind in ("reboot", "down"):
                self._explain(outage, self._neighbours_over(outage))

    def add(self, device: str, times_us: tuple[int, int], links: list[Outage], remark: str) -> None:
        is_host = self.site.role(device) == "host"
        blur_us = min((each.blur_us for each in links), default=0)
        outage = Outage(Port(device, ""), *times_us, "reboot", None, blur_us, remark, not is_host)
        self.found.append(outage)
        self._explain(outage, links)

    def _read_marks(self, going: Mark | None, back: Mark | None) -> None:
        mark = going or back
        assert mark is not None
        device, time_us = mark.device, mark.time_us
        if going:
            links = self.starting(time_us - TOGETHER_US, time_us + _SHUTTING_DOWN_US)
        else:
            first = bisect_left(self._by_end, time_us - RETURNING_US, key=end_of)
            last = bisect_right(self._by_end, time_us + NEAR_US, key=end_of)
            links = [each for each in self._by_end[first:last] if each.start_us < time_us]
        links = self._neighbours(device, links)
        if len(links) == 1 and links[0].port not in self.site.peers:
            edge_us = links[0].start_us if going else links[0].end_us
            links = links if abs(edge_us - time_us) <= SHORTEST_US + links[0].blur_us else []
        if links:
            start_us, end_us = span_of(links)
            if going and start_us - time_us <= TOGETHER_US + links[0].blur_us:
                start_us = min(start_us, time_us)
            self.add(
                device, (start_us, back.time_us if back and end_us == NEVER else end_us), links, ""
            )
        elif going:
            end_us, remark = (back.time_us, "") if back else self._return_of(going)
            self.add(device, (time_us, end_us), [], remark)
        else:
            self.add(
                device, (time_us - _ASSUMED_US, time_us), [], "start not logged, length assumed"
            )

    def _return_of(self, going: Mark) -> tuple[int, str]:
        ends_us = (each.end_us for each in self._of_device[going.device])
        first_up_us = min((end for end in ends_us if end > going.time_us), default=NEVER)
        if first_up_us < going.time_us + 6 * NEAR_US:
            return first_up_us, ""
        heard_us = self.evidence.last_heard_us.get(going.device, BEFORE)
        if heard_us > going.time_us + RETURNING_US:
            return min(heard_us, going.time_us + _ASSUMED_US), "return not logged, length assumed"
        return NEVER, "never seen back"

    def _read_gap(self, gap: Outage) -> None:
        device, links = gap.port.device, self._neighbours_over(gap)
        watched = any(
            far in self.evidence.sampled for _, far in self.site.cables_of.get(device, [])
        )
        length_us = min(gap.end_us, self.evidence.last_us + gap.blur_us) - gap.start_us
        if links or not (watched or gap.start_us == BEFORE or length_us < 1.5 * gap.blur_us):
            self.add(device, (gap.start_us, gap.end_us), links, "no samples")
            self.found[-1] = self.found[-1]._replace(blur_us=gap.blur_us)
        elif not any(each.port == gap.port and overlap(each, gap) for each in self.found):
            self.evidence.note(
                f"{device} lacks some samples while no neighbour's link is down. That is taken "
                "for missed scrapes, not for a reboot."
            )

    def _neighbours_over(self, outage: Outage) -> list[Outage]:
        slack_us = TOGETHER_US + outage.blur_us
        links = self.starting(
            outage.start_us - slack_us, outage.start_us + slack_us + 3 * SHORTEST_US
        )
        alike = [
            each
            for each in links
            if abs(each.end_us - outage.end_us) <= slack_us + RETURNING_US
            and (each.start_us <= outage.start_us + slack_us + each.blur_us)
        ]
        return self._neighbours(outage.port.device, alike, explained_too=True)

    def _neighbours(
        self, device: str, links: list[Outage], explained_too: bool = False
    ) -> list[Outage]:
        """Those of the outages that are the far ends of a device's links."""
        links = [
            each
            for each in links
            if each.kind == "down" and (explained_too or each not in self._explained)
        ]
        known = [each for each in links if self._leads_to(each.port, device)]
        if known:
            return max(bursts(known), key=len)
        possible = [each for each in links if self._leads_to(each.port, device) is None]
        unknown = [each for burst in bursts(possible) for each in like_a_reboot(burst)]
        if self.site.role(device) == "t1":
            unknown = [each for each in unknown if looks_like_uplink(each.port.name)] or unknown
        burst = max(bursts(unknown), key=len, default=[])
        return next(iter(by_turns(burst, self.site)), [])

    def _leads_to(self, port: Port, device: str) -> bool | None:
        """None where it could, but no map tells."""
        site = self.site
        if peer := site.peers.get(port) or self.peers.get(port):
            return peer.device == device
        if port in site.links and device in site.spots:
            return site.far_spot(port) == site.spots[device]
        if (site.role(port.device), site.role(device)).count("t0") != 1:
            return False
        ends = [site.spots.get(each) for each in (port.device, device)]
        planes = {end.plane for end in ends if end and end.role != "host"}
        return False if len(planes) > 1 else None

    def _explain(self, reboot: Outage, links: list[Outage]) -> None:
        for each in links:
            if each.port not in self.site.peers:
                self.peers.setdefault(each.port, reboot.port)
        start_us, end_us = reboot.start_us, reboot.end_us
        own = [
            each
            for each in self._of_device[reboot.port.device]
            if (each.start_us == BEFORE and start_us <= each.end_us)
            or start_us - TOGETHER_US <= each.start_us <= end_us
        ]
        # A link that stays down long after the switch is back has a fault of its own.
        for outages, grace_us in ((own, NEAR_US), (links, RETURNING_US + reboot.blur_us)):
            in_time = (each for each in outages if each.end_us <= end_us + grace_us)
            self._explained.update(each for each in in_time if each.kind == "down")


def _edges(marks: list[Mark]) -> Iterator[tuple[Mark | None, Mark | None]]:
    """The lines before and after each reboot. Several of one kind in a row tell of one."""
    by_device = defaultdict(list)
    for mark in sorted(marks, key=lambda each: each.time_us):
        by_device[mark.device].append(mark)
    for own in by_device.values():
        going = previous = None
        for mark in own:
            alike = previous is not None and previous.is_back == mark.is_back
            if previous and alike and mark.time_us - previous.time_us < RETURNING_US:
                continue
            if mark.is_back or going:
                yield going, mark if mark.is_back else None
            going, previous = None if mark.is_back else mark, mark
        if going:
            yield going, None
