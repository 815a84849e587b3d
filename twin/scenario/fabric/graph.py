"""The defaults and limits of fabrics whose routes come from a graph: all but the multiplane."""

from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np

from twin.scenario.fabric.hardware import NICS, SWITCHES
from twin.scenario.fabric.section import Fabric
from twin.scenario.notation import fraction, integer
from twin.scenario.problems import Problems
from twin.units import format_rate

_NIC_BPS = 800 * 10**9
MOST_PORTS = 2**14
"""A uSID can number this many ports of a switch."""
_MOST_LINKS = 2**24
_MOST_ROUTES = 2**28
"""A plane has a route from each switch to each switch that has NICs."""
_DETOUR_STEP = 0.05


class GraphFabric(Fabric):
    radix: Annotated[int | None, integer(2, 2**14)] = None
    """The ports of a switch. By default the switch model's, or as few as will do."""

    def _shaped(self, problems: Problems) -> Self | None:
        before, fabric = problems.count, self
        if not (fabric.nic and fabric.given("link_rate_bps")):
            fabric = fabric.with_defaults(planes=self.usual_planes)
        fabric = fabric._split_nic(problems)
        ports, rate_bps = NICS[fabric.nic].splits[0] if fabric.nic else (1, _NIC_BPS)
        fabric = fabric.with_defaults(link_rate_bps=ports * rate_bps // fabric.planes)
        fabric = fabric._with_uplinks()
        fabric._check_nodes(problems)
        fabric._check_hops(problems)
        if problems.count == before:
            fabric = fabric._sized(problems)
        return fabric if problems.count == before else None

    def _sized(self, problems: Problems) -> Self:
        """Fills in and checks the kind's own keys, once the links are known."""
        return self

    def resolve(self, problems: Problems, usual_node: int | None) -> Self | None:
        before, fabric = problems.count, self.outline(problems, usual_node)
        if fabric:
            fabric._check_size(problems)
        if fabric and problems.count == before:
            fabric._check_ports(problems)
        return fabric if problems.count == before else None

    def _check_size(self, problems: Problems) -> None:
        topology = self.topology
        if topology.links > _MOST_LINKS or topology.route_count > _MOST_ROUTES:
            message = (
                f"{topology.switches:,} switches and {topology.links:,} links are too "
                "many to keep routes for; use fewer GPUs or larger switches"
            )
            problems.add(("fabric", "gpus"), message)

    def _check_ports(self, problems: Problems) -> None:
        topology, remedy = self.topology, "use larger switches, more tiers or fewer GPUs"
        ports = np.diff(topology.graph.first_ports)
        name, most = topology.switch_name(int(ports.argmax())), int(ports.max())
        if most > (limit := self.radix or MOST_PORTS):
            problems.add(
                ("fabric", "radix"), f"{name} needs {most} ports, and has {limit}; {remedy}"
            )
        if self.switch:
            model, loads_bps = SWITCHES[self.switch], topology.switch_capacities_bps()
            fastest_bps = int(topology.rates_bps(np.arange(topology.ports)).max())
            if loads_bps[busiest := int(loads_bps.argmax())] > model.capacity_bps:
                name, most = topology.switch_name(busiest), ports[busiest]
            elif most <= model.most_ports and fastest_bps <= model.fastest_port_bps:
                return
            problems.add(
                ("fabric", "switch"),
                f"{name} needs {most} ports of up to {format_rate(fastest_bps)}, and a "
                f"{self.switch} has {model.radix(fastest_bps)}; {remedy}",
            )


class DetouringFabric(GraphFabric):
    """A fabric in which a path may lead from one port of a NIC to another port of its peer."""

    detours: Annotated[float | None, fraction()] = None
    """Where the shortest path arrives on another port than it left by: the share of a QP's EVs that
    go the longer way, to the same port. It is a multiple of 5%, and needs SRv6. By default 50%."""

    def _sized(self, problems: Problems) -> Self:
        steps = (self.detours or 0) / _DETOUR_STEP
        if abs(steps - round(steps)) > 1e-9:
            problems.add(("fabric", "detours"), f"must be a multiple of {_DETOUR_STEP:.0%}")
        return self.with_defaults(detours=0.5)

    def without_source_routes(self, written: Mapping[str, object], problems: Problems) -> Self:
        if written.get("detours") is not None:
            message = "has no effect without MRC's `routing: srv6`, as switches take shortest paths"
            problems.add(("fabric", "detours"), f"{message}; leave it out")
        return self.model_copy(update={"detours": None})
