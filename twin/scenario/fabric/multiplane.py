"""The settings of a multiplane."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from twin.scenario.fabric.hardware import SWITCHES
from twin.scenario.fabric.section import MAX_GPUS, divide_up
from twin.scenario.fabric.tiered import Sizes, TieredFabric
from twin.scenario.model import DERIVED
from twin.scenario.notation import integer
from twin.scenario.problems import Problems
from twin.topology.clos import Stage, count_t0s
from twin.topology.multiplane import Multiplane, usid_index_bits
from twin.units import format_rate

_PORTS_DOWN = 256  # half of a 512-port switch


class MultiplaneFabric(TieredFabric):
    """Separate planes of two tiers, with one port of every NIC in each."""

    usual_planes, deeper = 8, ({"kind": "clos3"}, {"kind": "clos4"})

    kind: Literal["multiplane"] = "multiplane"
    t1_per_plane: Annotated[int, integer(0, MAX_GPUS)] = DERIVED
    """T1 switches in one plane. By default enough not to block, and none for a single T0."""

    @property
    def t0_per_plane(self) -> int:
        return count_t0s(self.gpus, self.gpus_per_t0, self.rails)

    @property
    def uplinks(self) -> int:
        return self.t1_per_plane * self.links_per_pair

    def _topology(self, **common: Any) -> Multiplane:
        up = Stage(self.t0_per_plane, self.t1_per_plane, self.links_per_pair, self.uplink_rate_bps)
        return Multiplane(**common, stages=(up,))

    def _with_rails(self, has_hosts: bool) -> Self:
        return super()._with_rails(has_hosts and self.t1_per_plane != 0)

    def _shaped(self, problems: Problems) -> Self:
        fabric = self._split_nic(problems)._with_uplinks()
        fabric = fabric.with_defaults(gpus_per_t0=fabric._default_gpus_per_t0())
        down_bps = fabric.gpus_per_t0 * fabric.link_rate_bps
        needed = math.ceil(down_bps / (fabric.ratio(0) * fabric.uplink_rate_bps))
        key = ("fabric", "oversubscription")
        if len(fabric.ratios or ()) > 1:
            problems.add(key, "takes one ratio, since there are two tiers")
        elif fabric.ratios and fabric.given("t1_per_plane"):
            problems.add(key, "give either this or t1_per_plane, not both")
        elif fabric.ratios and fabric.t0_per_plane == 1:
            problems.add(key, "has no effect with one T0; leave it out")
        needed *= fabric.t0_per_plane > 1
        if fabric.given("links_per_pair"):
            fabric = fabric.with_defaults(t1_per_plane=divide_up(needed, fabric.links_per_pair))
        else:
            fabric = fabric.with_defaults(t1_per_plane=needed)
            links = divide_up(needed, fabric.t1_per_plane) if fabric.t1_per_plane else 1
            fabric = fabric.with_defaults(links_per_pair=max(links, 1))

        if fabric.t1_per_plane == 0 and fabric.t0_per_plane > 1:
            message = f"must be at least 1, to join the {fabric.t0_per_plane} T0s of a plane"
            problems.add(("fabric", "t1_per_plane"), message)
        elif fabric.t1_per_plane == 0 and fabric.links_per_pair > 1:
            problems.add(("fabric", "links_per_pair"), "has no effect without T1s; leave it out")
        fabric._check_nodes(problems)
        fabric._check_usids(problems)
        fabric._check_radix(problems)
        fabric._check_hops(problems)
        return fabric.model_copy(update={"ratios": None})

    def _default_gpus_per_t0(self) -> int:
        gpus, on_rail = self.gpus, divide_up(self.gpus, self.rails)
        if gpus <= 2 or self.t1_per_plane == 0:
            return on_rail
        # A small cluster keeps two T0s or more, so that it has paths to spray over.
        small = min(_power_of_two_from(2 * math.sqrt(gpus)), divide_up(gpus, 2), _PORTS_DOWN)
        # Two tiers of switches with 2k ports hold 2k^2 NICs.
        fitting = _power_of_two_from(
            max(math.sqrt(gpus / 2), gpus / 2 ** usid_index_bits(self.planes))
        )
        ports = min(max(small, fitting), on_rail)
        if self.switch:
            ports = max(1, min(ports, SWITCHES[self.switch].radix(self.link_rate_bps) // 2))
        if self.given("t1_per_plane") and self.given("links_per_pair"):
            ports = min(ports, self.uplinks)
        return self._in_whole_nodes(ports)

    def _in_whole_nodes(self, ports: int) -> int:
        """Rounds a T0's NICs down to whole nodes, unless a T1 could not reach so many T0s."""
        whole, most_t0s = ports - ports % self._node_ports, 2 ** usid_index_bits(self.planes)
        if self.switch:
            most_t0s = min(most_t0s, SWITCHES[self.switch].radix(self.uplink_rate_bps))
        return whole if whole and count_t0s(self.gpus, whole, self.rails) <= most_t0s else ports

    def _check_radix(self, problems: Problems) -> None:
        if self.switch is None:
            return
        model, rate_bps = SWITCHES[self.switch], max(self.link_rate_bps, self.uplink_rate_bps)
        t1_ports = self.t0_per_plane * self.links_per_pair * (self.t1_per_plane > 0)
        for tier, down, up in (("T0", self.gpus_per_t0, self.uplinks), ("T1", 0, t1_ports)):
            needed_bps = down * self.link_rate_bps + up * self.uplink_rate_bps
            is_too_fast = rate_bps > model.fastest_port_bps or needed_bps > model.capacity_bps
            if is_too_fast or down + up > model.most_ports:
                problems.add(
                    ("fabric", "switch"),
                    f"a {tier} needs {down + up} ports of {format_rate(rate_bps)}, and a "
                    f"{self.switch} has {model.radix(rate_bps)}; use a larger switch, slower links "
                    "or fewer of them",
                )

    def _check_usids(self, problems: Problems) -> None:
        most, uplinks = 2 ** usid_index_bits(self.planes), self.uplinks
        t1_ports = self.t0_per_plane * self.links_per_pair
        for key, ports, what, remedy in (
            ("gpus_per_t0", self.gpus_per_t0, "NICs on a T0", "lower gpus_per_t0"),
            ("t1_per_plane", uplinks, "uplinks on a T0", "lower t1_per_plane or links_per_pair"),
            ("gpus_per_t0", t1_ports, "ports on a T1", "raise gpus_per_t0 or lower links_per_pair"),
        ):
            if ports > most:
                problems.add(
                    ("fabric", key),
                    f"{ports} {what} are more than the {most} that a uSID can number "
                    f"with {self.planes} planes; {remedy}",
                )

    def other_sizes(self, asked: Self, most_ports: int) -> Iterator[Sizes]:
        """Gives the fewest T1s for each size of T0. A plane keeps two T0s and two T1s, so that it
        has paths to spray over, and so that no one T1 is all of them."""
        model = SWITCHES[self.switch or ""]
        down_bps, up_bps = self.link_rate_bps, self.uplink_rate_bps
        largest = min(most_ports, divide_up(self.gpus, max(2, self.rails)))
        for down in [asked.gpus_per_t0] if asked.given("gpus_per_t0") else range(largest, 0, -1):
            needed = math.ceil(down * down_bps / (asked.ratio(0) * up_bps))
            spare = min(most_ports - down, (model.capacity_bps - down * down_bps) // up_bps)
            t0s = count_t0s(self.gpus, down, self.rails)
            most_links = min(most_ports, model.radix(up_bps)) // t0s
            if needed > spare or not most_links:
                continue
            # Every T1 has as many links to a T0, so the uplinks are rounded up.
            for t1s in range(max(2, divide_up(needed, most_links)), max(2, needed) + 1):
                links = divide_up(needed, t1s)
                if links * divide_up(needed, links) <= spare:
                    yield {"gpus_per_t0": down, "links_per_pair": links}
                    break


def _power_of_two_from(least: float) -> int:
    return 1 << (math.ceil(least) - 1).bit_length()
