"""Turns a design into a scenario that can be scored, or gives the reason why it cannot."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from twin.engine.estimate import estimate
from twin.errors import OptionError
from twin.scenario import Scenario, ScenarioError
from twin.scenario.fabric.hardware import SWITCHES
from twin.scenario.fabric.prices import Bill, Prices, bill
from twin.scenario.model import fields_by_key, notation_of
from twin.scenario.saving import entries_of
from twin.scenario.targets.built_in import select
from twin.study.batch.folder import fingerprint
from twin.study.batch.pages import dollars
from twin.study.compare.variants import SIZES, Keys, Original
from twin.study.search.space import FABRIC_PREFIX, TIMES_DEFAULT, Design
from twin.units import NS, SECOND, TIME

STEPS = 6
_USUAL_PORTS = 512


@dataclass(frozen=True)
class Limits:
    switch_ports: int | None = None
    """The default is the most ports of the scenario's switch model."""
    nic_ports: int = 8
    budget: float | None = None

    def __post_init__(self) -> None:
        flags = {"--switch-ports": self.switch_ports, "--nic-ports": self.nic_ports}
        for flag, value in (flags | {"--budget": self.budget}).items():
            if value is not None and not value > 0:
                raise OptionError(f"{flag} must be above 0, not {value:g}")


class Candidate(NamedTuple):
    design: Design
    scenario: Scenario
    bill: Bill


def has_script(scenario: Scenario) -> bool:
    return any(fault.at_ps is not None for fault in scenario.faults)


def _usual_faults(scenario: Scenario) -> list[tuple[dict[str, Any], float, float | None]]:
    """The faults of a scenario that has no script, each with its start and length in steps.

    The NIC is the last, since in a ZCube the first has its other port on the rebooted switch.
    """
    return [
        ({"kind": "reboot", "target": "p0-t1-0"}, 2.25, None),
        ({"kind": "down", "target": "p0-t0-0/p0-t1-1:0"}, 3.25, None),
        ({"kind": "down", "target": f"nic{scenario.fabric.gpus - 1}/p0"}, 4.25, 1),
    ]


def to_nanosecond(time_ps: float) -> str:
    return TIME.write(max(1, round(time_ps / NS)) * NS)


def _usual_script(original: Original, step_s: float) -> list[dict[str, Any]]:
    script = [entries_of(fault) for fault in original.own_faults]
    for fault, *steps in _usual_faults(original.scenario):
        at, lasts = (each and to_nanosecond(each * step_s * SECOND) for each in steps)
        script.append(fault | {"at": at, "for": lasts})
    return script


def require_script(scenario: Scenario) -> None:
    try:
        for fault, _, _ in () if has_script(scenario) else _usual_faults(scenario):
            select(fault["target"], scenario.fabric.topology)
    except ValueError as reason:
        raise OptionError(
            f"the usual faults of a search do not fit {scenario.name} ({reason}); "
            "give the scenario faults of its own, with `at`"
        ) from None


def scenario_of(original: Original, design: Design, changes: Keys, faults: Any = None) -> Scenario:
    """Raises ScenarioError. Without `faults`, it has the original's script or else the usual."""
    own = {k: v for k, v in design.transport.items() if not k.startswith(FABRIC_PREFIX)}
    queues = {k.removeprefix(FABRIC_PREFIX): v for k, v in design.transport.items() if k not in own}
    sections = {"fabric": design.fabric | queues, "transport": own}
    changes = {"fidelity": "hybrid", "expect": None, **changes}
    plain = {name: _absolute(keys, None) for name, keys in sections.items()}
    needs_script = faults is None and not has_script(original.scenario)
    if needs_script or plain != sections:
        no_faults: Keys = changes | {"faults": []}
        healthy = original.variant(plain["fabric"], plain["transport"], no_faults).scenario
        sections = {n: _absolute(keys, getattr(healthy, n)) for n, keys in sections.items()}
    if needs_script:
        faults = _usual_script(original, estimate(healthy).step_s)
        changes |= {"workload.duration": None, "workload.steps": STEPS}
    changes |= {"faults": faults}
    return original.variant(sections["fabric"], sections["transport"], changes).scenario


def _absolute(keys: Keys, defaults: Any) -> dict[str, Any]:
    """`2x` is twice what a key would be without it. With no defaults, such keys are left out."""
    found = {}
    for key, value in keys.items():
        if not (times := TIMES_DEFAULT.fullmatch(str(value))):
            found[key] = value
        elif defaults is not None:
            field = fields_by_key(type(defaults))[key]
            name = next(n for n, f in type(defaults).model_fields.items() if f is field)
            usual, notation = getattr(defaults, name), notation_of(field)
            if type(usual) is not int or notation is None:
                raise ScenarioError(f"{key}: has no whole number as its default, for {value}")
            found[key] = notation.write(round(usual * float(times[1])))
    return found


class DesignFilter:
    """Lets through the designs that load, keep the limits and differ from all before them."""

    def __init__(self, original: Original, limits: Limits, prices: Prices) -> None:
        self._original, self._limits, self._prices = original, limits, prices
        model = SWITCHES.get(original.scenario.fabric.switch or "")
        self._switch_ports = limits.switch_ports or (model.most_ports if model else _USUAL_PORTS)
        self._fingerprints: set[str] = set()
        self._bad_shapes: dict[str, str] = {}
        self.refusals: dict[str, str] = {}
        """The reason for each design that was refused."""

    def admit(self, design: Design) -> Candidate | None:
        shape = repr((design.fabric, design.transport.get("kind")))
        try:
            if shape in self._bad_shapes:
                raise ScenarioError(self._bad_shapes[shape])
            design, hardware = self._hardware(design, shape)
            scenario = scenario_of(self._original, design, {})
        except ScenarioError as refusal:
            self.refusals[str(design)] = str(refusal).splitlines()[0]
            return None
        if (mark := fingerprint(scenario)) in self._fingerprints:
            return None
        self._fingerprints.add(mark)
        return Candidate(design, scenario, hardware)

    def _hardware(self, design: Design, shape: str) -> tuple[Design, Bill]:
        limits = self._limits
        try:
            transport = {key: value for key, value in design.transport.items() if key == "kind"}
            keys = _absolute(design.fabric, None)
            if (design.fabric.keys() - keys.keys()).isdisjoint(SIZES):
                # A design that names its kind has chosen its tiers.
                keys = self._original.sized(keys, transport, self._switch_ports, "kind" not in keys)
            design = design._replace(fabric=design.fabric | keys)
            fabric = self._original.network(keys, transport, "hybrid")
            if fabric.planes > limits.nic_ports:
                raise ScenarioError(f"its NICs need more ports than {limits.nic_ports}")
            if np.diff(fabric.topology.graph.first_ports).max() > self._switch_ports:
                raise ScenarioError(f"its switches need more ports than {self._switch_ports}")
            hardware = bill(fabric, self._prices)
            if limits.budget is not None and hardware.cost > limits.budget:
                raise ScenarioError(f"it costs more than {dollars(limits.budget)}")
        except ScenarioError as refusal:
            self._bad_shapes[shape] = str(refusal)
            raise
        return design, hardware

    def commonest(self, count: int) -> list[str]:
        """Reasons that differ only in their numbers are counted as one."""
        kinds = {re.sub(r"[0-9][0-9,.]*", "", each): each for each in self.refusals.values()}
        counts = Counter(re.sub(r"[0-9][0-9,.]*", "", each) for each in self.refusals.values())
        return [f'{n:,} as "{kinds[kind]}"' for kind, n in counts.most_common(count)]
