"""The scenario at another size, with another transport."""

from dataclasses import dataclass

from twin.scenario import Scenario, ScenarioError
from twin.study.compare.contenders import keys_of
from twin.study.compare.variants import Keys, Original
from twin.telemetry.goodput import job_gpus

_BY_TIERS = ("multiplane", "clos3", "clos4")


@dataclass(frozen=True)
class Cluster:
    transport: str
    """As the user spelt it."""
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


def cluster(original: Original, transport: str, gpus: int) -> Cluster:
    """A multiplane gets more tiers where two of its switches do not reach. Raises ScenarioError."""
    keys, own = keys_of("--transports", transport), original.scenario.fabric.kind
    refusals = []
    for kind in _BY_TIERS if own == _BY_TIERS[0] else (own,):
        try:
            fabric = {"kind": kind, "gpus": gpus} | original.ports_under(keys)
            scenario = original.rebuilt(fabric, keys, {})
        except ScenarioError as refusal:
            refusals.append(str(refusal))
            continue
        if job_gpus(scenario) == gpus:
            return Cluster(transport, original, fabric, scenario)
        refusals.insert(0, f"the job must fill the cluster, but has {job_gpus(scenario):,} GPUs")
        break
    lines = refusals[0].splitlines()
    raise ScenarioError("\n".join(f"{transport} on {gpus:,} GPUs: {line}" for line in lines))
