"""The settings of a Clos of three or four tiers, and of a rail-optimised one."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

from twin.scenario.fabric.graph import MOST_PORTS, GraphFabric
from twin.scenario.fabric.hardware import SWITCHES
from twin.scenario.fabric.section import LATENCY, MAX_GPUS, divide_up
from twin.scenario.fabric.tiered import Sizes, TieredFabric
from twin.scenario.notation import integer, rate
from twin.scenario.problems import Problems
from twin.topology.clos import Clos, Rail, Stage
from twin.topology.interface import Tier

_USUAL_SWITCH = "tomahawk-5"
_BLOCK_KEYS = ("gpus_per_pod", "gpus_per_group")
_ABOVE_T1 = (
    *("gpus_per_pod", "core_links_per_pair"),
    *("core_rate_bps", "core_latency_ps", "core_switch_latency_ps"),
)


class ClosFabric(TieredFabric, GraphFabric):
    shape: ClassVar[type[Clos]] = Clos

    gpus_per_pod: Annotated[int | None, integer(1, MAX_GPUS)] = None
    """GPUs whose T0s share their T1s. By default as many as the radix allows, or half of all."""
    core_links_per_pair: Annotated[int | None, integer(1, 2**14)] = None
    """Parallel links into the top tier of three or four. By default enough to fill its switches."""
    core_rate_bps: Annotated[int | None, rate()] = None
    """The rate of the links above the T1s. By default uplink_rate."""
    core_latency_ps: Annotated[int | None, LATENCY] = None
    """The propagation time of the links above the T1s. By default uplink_latency."""
    core_switch_latency_ps: Annotated[int | None, LATENCY] = None
    """The time through the pipeline of a switch above the T1s. By default t1_latency."""

    @property
    def tier_count(self) -> int:
        return 3

    @property
    def _blocks(self) -> list[int]:
        """The GPUs of a pod and of a group, for those that it has; 0 until they are known."""
        return [self.gpus_per_pod or 0]

    def tier(self, number: int) -> Tier:
        if number < 2:
            return super().tier(number)
        own = (self.core_rate_bps, self.core_latency_ps, self.core_switch_latency_ps)
        pairs = zip(own, super().tier(1), strict=True)
        return Tier(*(of_t1 if value is None else value for value, of_t1 in pairs))

    def _topology(self, **common: Any) -> Clos:
        whole = self.gpus_per_t0 * self.rails
        sizes = [self.gpus_per_t0, *filter(None, self._blocks), divide_up(self.gpus, whole) * whole]
        ports_down, stages = self.gpus_per_t0, []
        for tier, (below, above) in enumerate(pairwise(sizes)):
            is_top, rate_bps = tier == len(sizes) - 2, self.tier(tier + 1).rate_bps
            parallel = (self.core_links_per_pair or 1) if is_top else 1
            parallel = self.links_per_pair if tier == 0 else parallel
            uplinks = ports_down * self.tier(tier).rate_bps / (self.ratio(tier) * rate_bps)
            parents = math.ceil(uplinks / parallel)
            stages.append(Stage(divide_up(above, below), parents, parallel, rate_bps))
            ports_down = stages[-1].children * parallel
        return self.shape(**common, stages=tuple(stages))

    def _sized(self, problems: Problems) -> Self:
        if len(self.ratios or ()) not in (0, 1, self.tier_count - 1):
            message = f"takes one ratio, or one for each of the {self.tier_count - 1} lower tiers"
            problems.add(("fabric", "oversubscription"), message)
            return self
        fabric = self
        if self.tier_count > 2:
            fabric = self.with_defaults(
                core_rate_bps=self.uplink_rate_bps,
                core_latency_ps=self.uplink_latency_ps,
                core_switch_latency_ps=self.t1_latency_ps,
            )
        fabric = fabric._fitted(fabric._radix())
        fabric._check_blocks(problems)
        return fabric

    def _ports_down(self, tier: int, radix: int) -> int:
        """The downlinks of a switch that has its whole radix in use."""
        if tier == self.tier_count - 1:
            return radix
        ratio = self.ratio(tier) * self.tier(tier + 1).rate_bps / self.tier(tier).rate_bps
        return max(1, int(radix * ratio / (1 + ratio)))

    def _model_radix(self) -> int:
        fastest_bps = max(self.tier(tier).rate_bps for tier in range(self.tier_count))
        return SWITCHES[self.switch or ""].radix(fastest_bps)

    def _radix(self) -> int:
        """The switch's radix, or else the smallest power of two with which the shape fits."""
        if self.radix or self.switch:
            return self.radix or max(2, self._model_radix())
        radix = 4
        while radix < MOST_PORTS and self._fitted(radix).clos.radix > radix:
            radix *= 2
        return radix

    def _fitted(self, radix: int) -> Self:
        """Switches are filled from the bottom, but every tier below the top keeps two blocks."""
        fabric, rails, top = self, self.rails, self.tier_count - 1
        down = min(self._ports_down(0, radix), divide_up(fabric.gpus, max(rails, 2**top)))
        if down > self._node_ports:
            down -= down % self._node_ports
        fabric = fabric.with_defaults(gpus_per_t0=_dividing(fabric.gpus_per_pod, down))
        block, parallel = fabric.gpus_per_t0, fabric.links_per_pair
        for tier, name in enumerate(_BLOCK_KEYS[: top - 1], start=1):
            room = self._ports_down(tier, radix) // (max(parallel, 1) if tier == 1 else 1)
            children = min(room, divide_up(fabric.gpus, block * 2 ** (top - tier)))
            if tier == 1 and children > rails:
                children -= children % rails
            children = _dividing(sum(self._blocks[1:]) // block, max(children, 1))  # of a group
            fabric = fabric.with_defaults(**{name: block * children})
            block = getattr(fabric, name)
        for tier, name in ((1, "links_per_pair"), (top, "core_links_per_pair"))[: min(top, 2)]:
            if not fabric.given(name):
                stage = fabric.with_defaults(links_per_pair=1).clos.stages[tier - 1]
                room = self._ports_down(tier, radix) // stage.children
                most = max(1, min(room, stage.parents // 2))  # so that two upper switches are left
                fabric = fabric.with_defaults(**{name: _dividing(stage.parents, most)})
        return fabric

    def _check_blocks(self, problems: Problems) -> None:
        below, top = "gpus_per_t0", self.tier_count - 1
        for name in _BLOCK_KEYS[: top - 1]:
            if getattr(self, name) % (size := getattr(self, below)):
                problems.add(("fabric", name), f"must be a multiple of {below}, {size}")
            below = name
        if self.clos.height < top:
            message = (
                f"{self.gpus} GPUs fit under one {('T0', 'pod', 'group')[top - 1]}, "
                f"and leave T{top} idle; lower {below}, or use fewer tiers"
            )
            problems.add(("fabric", below if self.gpus >= 2**top else "gpus"), message)

    def _most_radix(self, most_ports: int) -> int:
        return min(self._model_radix(), self.radix or most_ports, most_ports)

    def fits(self, most_ports: int) -> bool:
        return self.clos.radix <= self._most_radix(most_ports)

    def other_sizes(self, asked: Self, most_ports: int) -> Iterator[Sizes]:
        """Tries each size of pod, with the usual T0s and with full ones. Parallel links follow."""
        radix, rails = self._most_radix(most_ports), self.rails
        if self.tier_count == 2:
            return
        ratio = self.ratio(0) * self.uplink_rate_bps / self.link_rate_bps
        full = min(int(radix * ratio / (1 + ratio)), self.gpus // max(rails, 2**self.tier_count))
        downs = {self.gpus_per_t0} | (set() if asked.given("gpus_per_t0") or full < 1 else {full})
        for down in sorted(downs):
            for t0s in reversed(range(rails, radix, rails)):
                yield {"gpus_per_t0": down, "gpus_per_pod": down * t0s}


class Clos3Fabric(ClosFabric):
    """A Clos of three tiers."""

    deeper = ({"kind": "clos4"},)

    kind: Literal["clos3"] = "clos3"


class Clos4Fabric(ClosFabric):
    """A Clos of four tiers."""

    kind: Literal["clos4"] = "clos4"
    gpus_per_group: Annotated[int | None, integer(1, MAX_GPUS)] = None
    """GPUs whose pods share their T2s."""

    @property
    def tier_count(self) -> int:
        return 4

    @property
    def _blocks(self) -> list[int]:
        return [self.gpus_per_pod or 0, self.gpus_per_group or 0]


class RailFabric(ClosFabric):
    """A rail-optimised Clos, in which the NICs of a host go to different T0s."""

    shape, usual_gpus_per_node, deeper = Rail, 8, ({"tiers": 3},)

    kind: Literal["rail"] = "rail"
    tiers: Annotated[int | None, integer(2, 3)] = None
    """The number of tiers. By default 2, if its switches reach that far."""

    @property
    def tier_count(self) -> int:
        return self.tiers or 2

    def _with_rails(self, has_hosts: bool) -> Self:
        host = self.gpus_per_host
        return self.with_defaults(rails=host if host > 1 else self.gpus_per_node)

    def _sized(self, problems: Problems) -> Self:
        radix = self.radix or SWITCHES[self.switch or _USUAL_SWITCH].radix(self.link_rate_bps)
        has_pods = any(map(self.given, _ABOVE_T1)) or len(self.ratios or ()) > 1
        fabric = self.with_defaults(tiers=3 if has_pods or self.gpus > radix**2 // 2 else 2)
        before = problems.count
        if self.rails == 1:
            message = "must be above 1: a node has one NIC on each rail"
            problems.add(
                ("fabric", "rails" if self.gpus_per_node > 1 else "gpus_per_node"), message
            )
        for name in filter(self.given, _ABOVE_T1 if fabric.tiers == 2 else ()):
            problems.add(self.key_of(name), "has no effect with two tiers; leave it out")
        return ClosFabric._sized(fabric, problems) if problems.count == before else fabric


def _dividing(whole: int | None, most: int) -> int:
    """The largest number up to `most` that divides `whole`, if that is given."""
    return next(part for part in range(most, 0, -1) if (whole or 0) % part == 0)
