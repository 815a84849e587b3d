"""How often each kind of element fails, and which elements a fabric has."""

import os
from pathlib import Path
from typing import Annotated

import numpy as np

from twin.scenario import Scenario
from twin.scenario.document import Document
from twin.scenario.model import SettingsModel, read_model
from twin.scenario.notation import choice, number, time
from twin.topology.graph import Numbers
from twin.topology.selections import ElementKind

SHIPPED = Path(__file__).with_name("rates.yaml")
OF_HOSTS = ("gpu", "host", "nic")
"""A restart replaces these by spares. All other elements are the network's."""
_KINDS: dict[str, ElementKind] = {
    "gpu": "gpu",
    "host": "host",
    "nic": "nic",
    "nic_link": "nic_link",
    "switch_link": "link",
    "t0": "switch",
    "upper_switch": "switch",
}


class Rate(SettingsModel):
    element: Annotated[str, choice(*_KINDS)]
    """What goes down: gpu, host, nic, nic_link, switch_link, t0 or upper_switch."""
    mtbf_hours: Annotated[float, number(0.001, 1e12)]
    """The mean time between the failures of one element."""
    lasts_ps: Annotated[int | None, time(1)] = None
    """The time until the repair. Without it, the element is down until a restart replaces it."""


def load_rates(path: str | os.PathLike[str] | None = None) -> dict[str, Rate]:
    """The rates, by the user's name for each kind of fault. Raises ScenarioError."""
    noun = (
        "a list of rates, which is a YAML mapping such as `host: {element: gpu, mtbf_hours: 5e4}`"
    )
    document = Document.read(SHIPPED if path is None else Path(path), noun)
    rates, problems = {}, document.problems
    for name, entry in document.data.items():
        if rate := read_model(Rate, entry, (name,), problems):
            rates[name] = rate
            if not (rate.lasts_ps or rate.element in OF_HOSTS or problems.under(name)):
                problems.add((name, "lasts"), f"is missing; no spare replaces a {rate.element}")
    if not document.data:
        problems.add((), f"is empty; it must be {noun}")
    problems.raise_any()
    return rates


def elements(scenario: Scenario, element: str) -> Numbers:
    """The numbers of those GPUs, hosts, ports or switches. Idle spares do not count."""
    topology = scenario.fabric.topology
    graph, gpus = topology.graph, scenario.workload.gpus(scenario.fabric)
    if element in OF_HOSTS:
        return np.unique(gpus // topology.gpus_in(_KINDS[element]))
    if element == "nic_link":
        return np.add.outer(np.sort(gpus) * graph.planes, np.arange(graph.planes)).ravel()
    if element == "switch_link":
        ports = np.arange(graph.nic_ports, len(graph.peers))
        return ports[graph.peers[ports] > ports]
    has_nics = np.isin(np.arange(graph.switches), graph.leaves)
    return np.flatnonzero(has_nics == (element == "t0"))


def target(scenario: Scenario, element: str, number: int) -> str:
    return scenario.own_names.of(scenario.fabric.topology.element(_KINDS[element], number).name)
