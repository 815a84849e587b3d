"""Losses and slowdowns that overlap add up in a run, so none may be written twice."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from twin.importers.evidence import Outage
from twin.importers.inference.speeds import SLOW, slow_factor
from twin.io.device_names import PortId
from twin.scenario.scenario import Scenario
from twin.scenario.targets.resolver import Resolver

Targets = Callable[[PortId], tuple[str, ...]]


def under_one_name(outages: list[Outage], targets: Targets) -> list[Outage]:
    """A port counts the same errors as an RDMA device and as an interface. The worse stays."""
    rivals = defaultdict(list)
    for each in outages:
        if each.direction != "both":
            rivals[targets(each.port), each.direction, each.port.device].append(each)
    repeats = {
        each
        for own in rivals.values()
        if len({each.port for each in own}) > 1
        for each in own
        for other in own
        if other.port != each.port
        and other.start_us < each.end_us
        and each.start_us < other.end_us
        and (other.amount, other.port) > (each.amount, each.port)
    }
    return [each for each in outages if each not in repeats]


def beyond_standing(outages: list[Outage], targets: Targets, base: Scenario) -> Iterator[Outage]:
    """Leaves what is new, where the scenario or its wiring has a link slow for the whole run."""
    topology = base.fabric.topology
    resolver, standing = Resolver(base.names, topology), dict[str, float]()
    for fault in base.faults if any(each.kind == "slow" for each in outages) else ():
        if fault.kind == "slow" and not (fault.at_ps or fault.for_ps or fault.per_minute):
            selections = (part.selection for text in fault.target for part in resolver.parts(text))
            for link in (
                each for each in selections if each.kind.endswith("link") and each.count == 1
            ):
                name = topology.link_name(link.number(0))
                standing[name] = standing.get(name, 1) * fault.value
    for each in outages:
        factor = standing.get(targets(each.port)[0]) if each.kind == "slow" else None
        if not (factor and each.amount):
            yield each
        elif each.amount < SLOW * factor:
            remark = f"{each.remark}, on a link that the scenario slows already"
            yield each._replace(amount=slow_factor(each.amount, factor), remark=remark)
