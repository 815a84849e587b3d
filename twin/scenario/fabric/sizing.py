"""The shape that builds a fabric from the fewest switches of its model."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from twin.scenario.fabric.hardware import SWITCHES
from twin.scenario.fabric.kinds import FABRICS
from twin.scenario.fabric.section import MAX_GPUS, Fabric
from twin.scenario.fabric.tiered import Sizes, TieredFabric
from twin.scenario.problems import Problems

UPPER_TIERS = (
    *("t1_per_plane", "links_per_pair", "core_links_per_pair"),
    *("gpus_per_pod", "gpus_per_group"),
)


class Bought(NamedTuple):
    fabric: Fabric
    sizes: Sizes
    """The keys in which it differs from the scenario's fabric."""


def fewest_switches(section: Mapping[str, object], most_ports: int | None = None) -> Sizes:
    """The keys to add to a `fabric` section, as it was written, so that it needs the fewest
    switches and then the fewest links, at the same oversubscription.

    There are none if its defaults do as well, if it names no switch model, or if it gives the
    shape above the T0s itself.
    """
    problems = Problems()
    asked = FABRICS.read(section, (), problems)
    if not isinstance(asked, TieredFabric) or problems.count or not asked.switch:
        return {}
    if section.get("file") or not asked.given("gpus") or any(map(asked.given, UPPER_TIERS)):
        return {}
    usual = asked.outline(problems)
    if usual is None or usual.clos.height == 0:
        return {}
    most_ports = min(SWITCHES[asked.switch].most_ports, most_ports or MAX_GPUS)
    best, least = Sizes(), (math.inf, 0)
    if not problems.count and usual.clos.radix <= most_ports:
        least = (usual.clos.switches, 0)
    for sizes in usual.other_sizes(asked, most_ports):
        problems = Problems()
        fabric = asked.with_defaults(**sizes).outline(problems)
        if fabric is None or problems.count or (fabric.clos.switches, fabric.clos.links) >= least:
            continue
        if fabric.fits(most_ports):
            best, least = sizes, (fabric.clos.switches, fabric.clos.links)
    return {key: size for key, size in best.items() if not asked.given(key)}


def as_bought(fabric: Fabric, section: Mapping[str, object]) -> Bought:
    """A loaded fabric with the fewest switches that its section allows."""
    section = {**section, "gpus_per_node": fabric.gpus_per_node}
    if not (sizes := fewest_switches(section)):
        return Bought(fabric, sizes)
    asked = FABRICS.read({**section, **sizes}, (), Problems())
    bought = asked.outline(Problems()) if asked else None
    assert bought is not None
    return Bought(bought, sizes)
