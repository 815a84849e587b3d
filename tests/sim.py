"""Runs a scenario on the engine alone, with no run folder."""

from dataclasses import dataclass, field

from twin.engine.layout import Layout
from twin.engine.simulation import Simulation
from twin.scenario import load
from twin.telemetry.digest import Digest

US = 10**6
MS = 10**9


@dataclass
class Run:
    steps: list = field(default_factory=list)
    collectives: list = field(default_factory=list)
    flows: list = field(default_factory=list)
    events: list = field(default_factory=list)
    totals: object = None
    outcome: object = None
    end_ps: int = 0
    digest: str = ""

    @property
    def packets(self):
        return self.totals.packets

    @property
    def recovery(self):
        return self.totals.recovery

    @property
    def durations_ps(self):
        return [step.end_ps - step.start_ps for step in self.steps]

    @property
    def gbps(self):
        """Each flow's goodput."""
        return [8000 * flow.size_bytes / (flow.finish_ps - flow.start_ps) for flow in self.flows]


def scenario(*step, gpus=16, fabric=(), steps=1, duration=None, library="ideal", **top):
    """The library is the ideal one unless it is named, since most tests have closed forms."""
    length = {"duration": duration} if duration else {"steps": steps}
    workload = {**length, "library": library, "step": list(step), **top.pop("workload", {})}
    return load({"fabric": {"gpus": gpus, **dict(fabric)}, "workload": workload, **top})


def flows(*rows):
    return {"op": "flows", "list": [{"from": a, "to": b, "size": size} for a, b, size in rows]}


def follow(simulation):
    run, digest = Run(), Digest()
    for update in simulation.updates():
        digest.add(update)
        for name in ("steps", "collectives", "flows", "events"):
            getattr(run, name).extend(getattr(update, name))
    run.totals, run.end_ps, run.outcome = update.totals, update.now_ps, simulation.outcome
    run.digest = digest.close(run.totals, run.end_ps, run.outcome.status, run.outcome.qp_failures)
    return run


def simulate(scenario, local=True, **layout):
    with Simulation(scenario, Layout(local=local, **layout)) as simulation:
        return follow(simulation)


def run(*step, **settings):
    return simulate(scenario(*step, **settings))
