"""The scenario at another size, with another transport."""

from dataclasses import dataclass
from textwrap import indent

from twin.scenario import Scenario, ScenarioError
from twin.study.assumptions.moves import Movable
from twin.study.compare.arguments import keys_of
from twin.study.compare.variants import Keys, Original
from twin.telemetry.goodput import job_gpus


@dataclass(frozen=True)
class SizedCluster:
    transport: str
    """The transport as the user spelt it."""
    original: Original
    fabric: Keys
    scenario: Scenario

    @property
    def gpus(self) -> int:
        return self.scenario.fabric.gpus

    @property
    def label(self) -> str:
        return f"{self.transport} on {self.gpus:,} GPUs"

    def changed(self, changes: Keys) -> Scenario:
        keys = keys_of("--transports", self.transport)
        return self.original.rebuilt(self.fabric, keys, changes)

    def movable(self) -> Movable:
        written = self.original.written_with(self.fabric, keys_of("--transports", self.transport))
        return Movable(self.scenario, written, self.changed)


def cluster(original: Original, transport: str, gpus: int) -> SizedCluster:
    keys = keys_of("--transports", transport)
    try:
        fabric = original.sized({"gpus": gpus}, keys)
        scenario = original.rebuilt(fabric, keys, {})
        used = scenario.workload.used_per_node(scenario.fabric)
        if job_gpus(scenario) != scenario.fabric.nodes * used:
            raise ScenarioError(
                f"the job must fill the cluster, but has {job_gpus(scenario):,} GPUs"
            )
    except ScenarioError as refusal:
        raise ScenarioError(indent(str(refusal), f"{transport} on {gpus:,} GPUs: ")) from None
    return SizedCluster(transport, original, fabric, scenario)
