"""Reboots. A switch logs one edge of its own at most, so the rest comes from its neighbours."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from statistics import median_low

from twin.importers.evidence import BEFORE, NEVER, Evidence, Outage, Sign
from twin.importers.inference.boots import Boot, boots_of
from twin.importers.inference.bursts import (
    NEAR_US,
    RETURNING_US,
    SHORTEST_US,
    TOGETHER_US,
    bursts,
    by_switch,
    end_of,
    like_a_reboot,
    overlap,
    span_of,
    start_of,
)
from twin.importers.inference.changes import Changes
from twin.importers.placement.inventory import Inventory
from twin.importers.placement.positions import tier_of
from twin.importers.window import shown
from twin.io.device_names import PortId
from twin.io.times import MINUTE_US

_SHUTTING_DOWN_US = 2 * MINUTE_US
_ASSUMED_US = 3 * MINUTE_US
_LONGEST_US = 30 * MINUTE_US
_NO_RETURN = "return not logged, length assumed"


class Reboots:
    """Finds reboots, and takes the outages of their links out of the list."""

    def __init__(
        self, outages: list[Outage], evidence: Evidence, inventory: Inventory, changes: Changes
    ) -> None:
        self.inventory, self.evidence, self._changes = inventory, evidence, changes
        self._warm: list[Boot] = []
        self.found = [each for each in outages if not each.port.name]
        self.peers: dict[PortId, PortId] = {}
        """Guessed far ends: the ports that went down with a switch lead to it."""
        self._links = sorted((each for each in outages if each.port.name), key=start_of)
        self._by_end = sorted(self._links, key=end_of)
        self._of_device = defaultdict(list)
        for outage in self._links:
            self._of_device[outage.port.device].append(outage)
        self.explained: set[Outage] = set()

    def unexplained(self) -> list[Outage]:
        return [each for each in self._links if each not in self.explained]

    def starting(self, first_us: int, last_us: int) -> list[Outage]:
        links = self._links
        return links[
            bisect_left(links, first_us, key=start_of) : bisect_right(links, last_us, key=start_of)
        ]

    def is_down(self, port: PortId, time_us: int) -> bool:
        own = self._of_device.get(port.device, [])
        return any(each.port == port and each.start_us <= time_us < each.end_us for each in own)

    def read_reports(self) -> None:
        reported = list(self.found)
        for boot in boots_of(self.evidence.events):
            self._read_boot(boot)
        for boot in self._warm:  # It reports its ports anew, though they have stayed as they were.
            self.explained.update(
                each
                for each in self._of_device[boot.device]
                if each.start_us == BEFORE
                and boot.first_us <= each.end_us <= boot.last_us + NEAR_US
            )
        if self._warm:
            first = min(self._warm, key=lambda each: each.first_us)
            self.evidence.note(
                f"A warm reboot keeps forwarding, so it is no fault. The logs have "
                f"{len(self._warm):,}, the first on {first.device} near {shown(first.first_us)}."
            )
        for gap in self.evidence.gaps:
            self._read_gap(gap)
        for outage in reported:
            if outage.kind in ("reboot", "down"):
                self._explain(outage, self._neighbours_over(outage))

    def add(self, device: str, times_us: tuple[int, int], links: list[Outage], remark: str) -> None:
        is_host = self.inventory.role(device) == "host"
        margin_us = min((each.margin_us for each in links), default=0)
        if links and all(each.is_assumed for each in links) and times_us == span_of(links):
            times_us, remark = (times_us[0], times_us[0] + _ASSUMED_US), f"{remark}, length assumed"
        outage = Outage(
            PortId(device, ""), *times_us, "reboot", None, margin_us, remark, not is_host
        )
        self.found.append(outage)
        self._explain(outage, links)

    def _read_boot(self, boot: Boot) -> None:
        device, links = boot.device, self._links_of(boot)
        if boot.is_warm and not self._are_most_links(device, links):
            self._warm.append(boot)
            return
        start_us, end_us, remark = self._by_links(boot, links) if links else self._by_itself(boot)
        self.add(device, (start_us, end_us), links, remark)
        self.explained.update(self._empty_ports(boot, end_us))

    def _by_itself(self, boot: Boot) -> tuple[int, int, str]:
        end_us, remark = self._return_of(boot)
        if boot.is_fast and boot.reset_us and boot.reset_us < end_us:
            return boot.reset_us, end_us, remark or "fast reboot, from the reset of its chip"
        if boot.going_us is None:
            return boot.first_us - _ASSUMED_US, end_us, "start not logged, length assumed"
        if boot.is_fast:
            remark = remark or "fast reboot, whose ports may have gone down later"
        return boot.going_us, end_us, remark

    def _empty_ports(self, boot: Boot, end_us: int) -> list[Outage]:
        """The ports that a starting switch lists as down, and that nothing shows to be in use."""
        since_us = min(boot.first_us + _SHUTTING_DOWN_US, boot.back_us or NEVER)
        own = self._of_device[boot.device]
        counts = Counter(each.port for each in own)
        return [
            each
            for each in own
            if since_us <= each.start_us < end_us < each.end_us == NEVER
            and counts[each.port] == 1
            and each.port not in self.inventory.peers
            and each.port not in self.inventory.links
        ]

    def _by_links(self, boot: Boot, links: list[Outage]) -> tuple[int, int, str]:
        going_us, back_us = boot.going_us, boot.back_us
        (start_us, end_us), remark = span_of(links), ""
        if going_us is not None and start_us - going_us <= TOGETHER_US + links[0].margin_us:
            start_us = min(start_us, going_us)
        if all(each.is_assumed for each in links):
            end_us, remark = self._return_of(boot)
            if end_us == NEVER:  # Its neighbours would not have told of its return either.
                end_us, remark = start_us + _ASSUMED_US, _NO_RETURN
        elif end_us == NEVER and (back_us is not None or self._ports_back(boot)):
            end_us, remark = self._return_of(boot)
            if all(each.end_us == NEVER for each in links) and self._ports_back(boot):
                self.explained.update(links)  # Its own ports are up, so their ups are missing.
        return start_us, max(start_us, end_us), remark

    def _links_of(self, boot: Boot) -> list[Outage]:
        time_us = boot.first_us
        if boot.going_us is not None:
            links = self.starting(time_us - TOGETHER_US, time_us + _SHUTTING_DOWN_US)
        else:
            first = bisect_left(self._by_end, time_us - RETURNING_US, key=end_of)
            last = bisect_right(self._by_end, boot.last_us + NEAR_US, key=end_of)
            links = [each for each in self._by_end[first:last] if each.start_us < time_us]
            links += (
                each
                for each in self.starting(time_us - 2 * NEAR_US, time_us - RETURNING_US)
                if each.is_assumed and each.end_us < time_us - RETURNING_US
            )
        links = self._neighbours(boot.device, links)
        if len(links) == 1 and links[0].port not in self.inventory.peers:
            edge_us = links[0].end_us if boot.going_us is None else links[0].start_us
            return links if abs(edge_us - time_us) <= SHORTEST_US + links[0].margin_us else []
        return links

    def _are_most_links(self, device: str, links: list[Outage]) -> bool:
        fars = (far for _, far in self.inventory.cables_of.get(device, []))
        heard = sum(far.device in self.evidence.last_heard_us for far in fars)
        return len(links) > 1 and 2 * len(links) > heard

    def _ports_back(self, boot: Boot) -> int | None:
        """When half of the ports that a device reports after its boot were up."""
        first_us = boot.first_us - RETURNING_US if boot.going_us is None else boot.first_us
        last_us = min(boot.last_us + _LONGEST_US, boot.next_us)
        ups = self._changes.first_ups(boot.device, first_us, last_us)
        if boot.back_us is not None:
            # A port that went down after the boot has flapped, unless many did so early on.
            early = [each for each in ups if each.end_us <= boot.back_us + NEAR_US]
            since_us = boot.first_us + (0 if boot.going_us is None else _SHUTTING_DOWN_US)
            cut_off = [each for each in ups if each.start_us <= min(since_us, boot.back_us)]
            ups = cut_off or (early if len(early) > 1 else [])
        if not ups:
            return None
        return median_low(each.end_us for each in ups if each.end_us <= ups[0].end_us + NEAR_US)

    def _return_of(self, boot: Boot) -> tuple[int, str]:
        if (ports_us := self._ports_back(boot)) is not None:
            return ports_us, ""
        assumed_us = boot.first_us + _ASSUMED_US
        if boot.back_us is not None:
            is_only_kernel = Sign.BOOTED not in boot.signs
            is_early = is_only_kernel and boot.going_us is not None and boot.back_us < assumed_us
            if is_early and self.inventory.role(boot.device) != "host":
                return assumed_us, _NO_RETURN
            return boot.back_us, ""
        heard_us = self.evidence.last_heard_us.get(boot.device, BEFORE)
        if heard_us > boot.first_us + RETURNING_US:
            return min(heard_us, assumed_us), _NO_RETURN
        return NEVER, "never seen back"

    def _read_gap(self, gap: Outage) -> None:
        device, links = gap.port.device, self._neighbours_over(gap)
        warm = (each for each in self._warm if each.device == device)
        if any(each.first_us - NEAR_US <= gap.start_us <= each.last_us + NEAR_US for each in warm):
            return
        watched = any(
            far in self.evidence.sampled for _, far in self.inventory.cables_of.get(device, [])
        )
        length_us = min(gap.end_us, self.evidence.last_us + gap.margin_us) - gap.start_us
        if links or not (watched or gap.start_us == BEFORE or length_us < 1.5 * gap.margin_us):
            self.add(device, (gap.start_us, gap.end_us), links, "no samples")
            self.found[-1] = self.found[-1]._replace(margin_us=gap.margin_us)
        elif not any(each.port == gap.port and overlap(each, gap) for each in self.found):
            self.evidence.note(
                f"{device} lacks some samples while no neighbour's link is down. That is taken "
                "for missed scrapes, not for a reboot."
            )

    def _neighbours_over(self, outage: Outage) -> list[Outage]:
        slack_us = TOGETHER_US + outage.margin_us
        links = self.starting(
            outage.start_us - slack_us, outage.start_us + slack_us + 3 * SHORTEST_US
        )
        alike = [
            each
            for each in links
            if abs(each.end_us - outage.end_us) <= slack_us + RETURNING_US
            and (each.start_us <= outage.start_us + slack_us + each.margin_us)
        ]
        return self._neighbours(outage.port.device, alike, explained_too=True)

    def _neighbours(
        self, device: str, links: list[Outage], explained_too: bool = False
    ) -> list[Outage]:
        """Those of the outages that are the far ends of a device's links."""
        links = [
            each
            for each in links
            if each.kind == "down" and (explained_too or each not in self.explained)
        ]
        known = [each for each in links if self._leads_to(each.port, device)]
        if known:
            return max(bursts(known), key=len)
        possible = [each for each in links if self._leads_to(each.port, device) is None]
        unknown = [each for burst in bursts(possible) for each in like_a_reboot(burst)]
        unknown = [each for each in unknown if self._faces(each.port, device)] or unknown
        burst = max(bursts(unknown), key=len, default=[])
        return next(iter(by_switch(burst, self.inventory)), [])

    def _faces(self, port: PortId, device: str) -> bool:
        """Whether a switch's port is on the side, uplinks or downlinks, that the device is on."""
        inventory = self.inventory
        own, far = tier_of(inventory.role(port.device)), tier_of(inventory.role(device))
        has_sides = far >= 0 and 0 <= own < inventory.layout.top_tier
        return not has_sides or inventory.looks_like_uplink(port) == (far > own)

    def _leads_to(self, port: PortId, device: str) -> bool | None:
        """Whether the port's cable goes to the device, or None if it could but no map tells."""
        inventory = self.inventory
        if peer := inventory.peers.get(port) or self.peers.get(port):
            return peer.device == device
        if port in inventory.links and device in inventory.spots:
            return inventory.far_spot(port) == inventory.spots[device]
        if not inventory.layout.joins(inventory.role(port.device), inventory.role(device)):
            return False
        ends = [inventory.spots.get(each) for each in (port.device, device)]
        planes = {end.plane for end in ends if end and end.role != "host"}
        return False if len(planes) > 1 else None

    def _explain(self, reboot: Outage, links: list[Outage]) -> None:
        for each in links:
            if each.port not in self.inventory.peers:
                self.peers.setdefault(each.port, reboot.port)
        start_us, end_us = reboot.start_us, reboot.end_us
        own = [
            each
            for each in self._of_device[reboot.port.device]
            if (each.start_us == BEFORE and start_us <= each.end_us)
            or start_us - TOGETHER_US <= each.start_us <= end_us
        ]
        if end_us != NEVER and not self._changes.first_ups(reboot.port.device, start_us, NEVER):
            # It is back, and reports no port's return, so it does not report them at all.
            self.explained.update(
                each for each in own if each.end_us == NEVER and each.kind == "down"
            )
        # A link that stays down long after the switch is back has a fault of its own.
        for outages, grace_us in ((own, NEAR_US), (links, RETURNING_US + reboot.margin_us)):
            in_time = (each for each in outages if each.end_us <= end_us + grace_us)
            self.explained.update(each for each in in_time if each.kind == "down")
