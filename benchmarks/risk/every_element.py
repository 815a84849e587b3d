"""The slow way to the fatal set: one run for the failure of each element."""

from typing import NamedTuple

import numpy as np

from twin.engine.layout import Layout
from twin.engine.simulation import Simulation
from twin.scenario import Scenario
from twin.scenario.fault_kinds import DownFault
from twin.study.risk.fatal import fatal_set
from twin.study.risk.parts import ELEMENTS, Parts


class Comparison(NamedTuple):
    tried: int
    fatal: set[str]
    """What killed the job in its run."""
    found: set[str]
    """What `fatal_set` gave."""


def _step_ends_ps(scenario: Scenario) -> list[int] | None:
    """None if the job dies."""
    with Simulation(scenario, Layout(local=True)) as simulation:
        ends_ps = [step.end_ps for update in simulation.updates() for step in update.steps]
    return ends_ps if simulation.outcome.status == "completed" else None


def compare(today: Scenario) -> Comparison:
    """Each element goes down after the first step. Today's state counts as one, named `today`."""
    found, ends_ps = fatal_set(today), _step_ends_ps(today)
    if ends_ps is None or found.fails_today:
        return Comparison(
            1, set() if ends_ps else {"today"}, {"today"} if found.fails_today else set()
        )
    parts, topology = Parts(today), today.fabric.topology
    verdicts = {}
    for part in np.flatnonzero(parts.kinds >= 0).tolist():
        number = part - parts.first_switch * (parts.first_switch <= part < parts.first_optic)
        verdicts[parts.name(part)] = number in found.numbers[ELEMENTS[parts.kinds[part]]]
    for kind in ("nic", "gpu", "host"):
        for number in range(topology.gpus // topology.gpus_in(kind)):
            name = today.own_names.of(topology.element(kind, number).name)
            verdicts[name] = number in found.numbers[kind]

    def kills(name: str) -> bool:
        fault = DownFault.model_construct(target=(name,), at_ps=ends_ps[0] + 1)
        return not _step_ends_ps(today.model_copy(update={"faults": (*today.faults, fault)}))

    return Comparison(len(verdicts), {*filter(kills, verdicts)}, {*filter(verdicts.get, verdicts)})
