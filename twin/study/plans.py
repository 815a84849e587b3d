"""What NCCL made of the workload's collectives, for `twin check`."""

from typing import NamedTuple

from twin.engine.plan import job_programs
from twin.scenario import Scenario
from twin.telemetry.wording import counted
from workloads import Collective, Moe

_ALGORITHMS = {"node_tree": "tree", "nvls_tree": "nvls"}
"""As a scenario names them."""


class Plan(NamedTuple):
    op: str
    ranks: int
    algorithm: str
    protocol: str
    channels: int | None
    """Those that cross the fabric: of the whole op, or in an all-to-all to each peer."""
    pxn: bool

    def describe(self) -> str:
        words = [self.algorithm, self.protocol, *["PXN"] * self.pxn]
        if self.channels:
            to_each = " to each peer" * (self.algorithm == "direct")
            words.append(counted(self.channels, "channel") + to_each)
        return f"{self.op} of {self.ranks} ranks: {', '.join(words)}"


def plans_of(scenario: Scenario) -> list[Plan]:
    """Each different one, in the order of the step."""
    plans = []
    for node in job_programs(scenario)[0].nodes:
        if isinstance(node, Collective | Moe) and (channels := node.channels):
            algorithm = node.algorithm if isinstance(node, Collective) else "direct"
            count = channels.count * channels.siblings if channels.spread.nodes > 1 else None
            choice = _ALGORITHMS.get(algorithm, algorithm), channels.protocol, count
            plans.append(Plan(node.name, node.groups.size, *choice, channels.spread.relays > 1))
    return list(dict.fromkeys(plans))
