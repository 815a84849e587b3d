"""The single failures that would kill the job, found from the topology without simulating steps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from twin.scenario import Scenario
from twin.study.risk.cuts import CutFinder, Cuts
from twin.study.risk.damage import Damage
from twin.study.risk.parts import ELEMENTS, Parts
from twin.study.risk.traffic import traffic_of
from twin.topology.graph import Numbers


@dataclass(frozen=True)
class FatalSet:
    """The elements whose failure, if it lasts, kills the workload. Other jobs are not looked at."""

    numbers: dict[str, Numbers]
    """By the elements of the failure rates, numbered as `goodput.rates.elements` does: gpu, host,
    nic, nic_link, switch_link, t0 and upper_switch. Also node, and optic as `Parts` numbers it."""
    fails_today: bool
    """The job cannot run as it is. Its connections that have no path are left out of `numbers`."""

    def counts(self) -> dict[str, int]:
        return {element: len(numbers) for element, numbers in self.numbers.items()}

    def __sub__(self, other: "FatalSet") -> "FatalSet":
        """What is fatal here and not there."""
        left = {key: np.setdiff1d(own, other.numbers[key]) for key, own in self.numbers.items()}
        return FatalSet(left, self.fails_today)


class Exposure:
    """The job's connections on today's fabric, and the parts that each depends on."""

    def __init__(self, today: Scenario) -> None:
        self.scenario, self.parts, self.damage = today, Parts(today), Damage(today)
        self.traffic = traffic_of(today, self.damage.harms)
        self.finder = CutFinder(today, self.parts)
        self.finder.follow(self.damage.changes)
        is_cut = self.finder.is_cut(self.traffic.connections)
        self.connections, self.cut_off = (self.traffic.connections[k] for k in (~is_cut, is_cut))
        self.fails_today = bool(len(self.cut_off) or self.damage.dead_among(self.traffic.gpus))

    @cached_property
    def healthy(self) -> Cuts:
        """What would be fatal with every fault repaired."""
        self.finder.follow(())
        return self.finder.find(self.traffic.connections, np.zeros(self.parts.count, bool))

    def today(self, lists_new: bool) -> Cuts:
        """With `lists_new`, its pairs are those of the parts that only the damage makes fatal."""
        if not self.damage.ports:
            return self.healthy
        is_listed = ~self.healthy.is_fatal if lists_new else np.zeros(self.parts.count, bool)
        self.finder.follow(self.damage.changes)
        return self.finder.find(self.connections, is_listed)

    def fatal_set(self, cuts: Cuts) -> FatalSet:
        topology, gpus, parts = self.parts.topology, self.traffic.gpus, self.parts
        ends = (self.traffic.connections[end] for end in ("source", "destination"))
        numbers = {
            "host": np.unique(gpus // topology.gpus_per_host),
            "node": np.unique(gpus // topology.gpus_per_node),
            "gpu": gpus,
            "nic": np.union1d(*ends).astype(np.int64),
        }
        fatal = np.flatnonzero(cuts.is_fatal)
        for index, element in enumerate(ELEMENTS):
            first = parts.first_switch if element in ("t0", "upper_switch") else 0
            numbers[element] = fatal[parts.kinds[fatal] == index] - first
        return FatalSet(numbers, self.fails_today)


def fatal_set(today: Scenario) -> FatalSet:
    """`today` has its lasting faults without `at`, as `whatif.today` leaves them. What a fault
    makes fatal is the set with it, minus the set without it."""
    exposure = Exposure(today)
    return exposure.fatal_set(exposure.today(lists_new=False))
