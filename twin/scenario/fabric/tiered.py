"""What the multiplane and the other Clos fabrics share: T0s under tiers of switches."""

from abc import abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Any, Self

from pydantic import Field

from twin.scenario.fabric.section import LATENCY, MAX_GPUS, Fabric
from twin.scenario.model import DERIVED
from twin.scenario.notation import Notation, Reading, integer, number
from twin.scenario.problems import Problems
from twin.topology.clos import Clos
from twin.topology.interface import Tier

Sizes = dict[str, int]

_RATIO = number(1 / 64, 1024)


def _read_ratios(value: object, reading: Reading | None) -> tuple[float, ...]:
    items = value if isinstance(value, list | tuple) and value else [value]
    bare = (item.removesuffix(":1") if isinstance(item, str) else item for item in items)
    return tuple(_RATIO.read(item, reading) for item in bare)


_ONE_RATIO = _RATIO.schema | {"type": ["number", "string"]}
_RATIOS = Notation(
    _read_ratios,
    _ONE_RATIO | {"type": ["number", "string", "array"], "items": _ONE_RATIO},
    lambda ratios: ratios[0] if len(ratios) == 1 else list(ratios),
)


class TieredFabric(Fabric):
    gpus_per_t0: Annotated[int, integer(1, MAX_GPUS)] = DERIVED
    """NICs on one T0 switch. By default 256, or fewer in a small cluster, in whole nodes where
    one fits."""
    rails: Annotated[int, integer(1, 1024)] = DERIVED
    """The T0s among which consecutive NICs take turns. It divides gpus_per_node. With `system` or
    gpus_per_host, and in a `rail` fabric, by default a host's GPUs, and otherwise 1."""
    links_per_pair: Annotated[int, integer(1, MAX_GPUS)] = DERIVED
    """Parallel links from each T0 to each T1. By default enough not to block."""
    ratios: Annotated[tuple[float, ...] | None, _RATIOS, Field(alias="oversubscription")] = None
    """A T0's bandwidth down over its bandwidth up, from 1/64 to 1024 and written as 4 or 4:1, or a
    list of that for each tier below the top. Uplinks are rounded up. Not with t1_per_plane. By
    default 1."""
    t1_latency_ps: Annotated[int, LATENCY] = DERIVED
    """The time through a T1's pipeline. By default switch_latency."""

    @abstractmethod
    def _topology(self, **common: Any) -> Clos: ...

    @abstractmethod
    def other_sizes(self, asked: Self, most_ports: int) -> Iterator[Sizes]:
        """Proposes sizes that may need fewer switches. `self` is `asked` with its defaults."""

    def _with_rails(self, has_hosts: bool) -> Self:
        return self.with_defaults(rails=self.gpus_per_host if has_hosts else 1)

    def _check_nodes(self, problems: Problems) -> None:
        super()._check_nodes(problems)
        if self.gpus_per_node % self.rails and not problems.under("fabric", "gpus_per_host"):
            problems.add(("fabric", "rails"), f"must divide gpus_per_node, {self.gpus_per_node}")

    @property
    def _node_ports(self) -> int:
        """The ports that a whole node takes on each of its T0s."""
        return max(1, self.gpus_per_node // self.rails)

    def _common(self) -> dict[str, Any]:
        return super()._common() | {"gpus_per_t0": self.gpus_per_t0, "rails": self.rails}

    def fits(self, most_ports: int) -> bool:
        """Checks the ports of one of `other_sizes`, where `outline` has not done so."""
        return True

    @property
    def clos(self) -> Clos:
        """The topology outside the cache, for the many shapes that are only tried."""
        return self._topology(**self._common())

    def ratio(self, tier: int) -> Fraction:
        """The oversubscription that is asked of a tier."""
        ratios = (*(self.ratios or ()), 1, 1, 1)
        return Fraction(ratios[tier]).limit_denominator(2**14)

    def tier(self, number: int) -> Tier:
        tier = super().tier(number)
        return tier._replace(pipeline_ps=self.t1_latency_ps) if number else tier

    def _with_uplinks(self) -> Self:
        return super()._with_uplinks().with_defaults(t1_latency_ps=self.switch_latency_ps)
