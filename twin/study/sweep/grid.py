"""Turns `--vary KEY=a,b,c` into checked scenarios."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from twin.errors import OptionError
from twin.scenario import Scenario, ScenarioError, load
from twin.scenario.loader import Source
from twin.scenario.workload.trace_program import fixed_sizes

Axes = Mapping[str, Sequence[str]]

_EXAMPLE = "transport.evs=32,64,128"
_TOKEN = re.compile(r""""[^"]*"|'[^']*'|.""", re.DOTALL)
_MOST_REFUSALS = 5


class GridPoint(NamedTuple):
    values: dict[str, str]
    scenario: Scenario
    title: str = ""

    @property
    def label(self) -> str:
        return self.title or label_of(self.values) or self.scenario.name


def label_of(values: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def split_values(text: str) -> list[str]:
    """Splits at the commas that are not within brackets or quotes."""
    values, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]


def read_axes(options: Sequence[str]) -> Axes:
    axes = []
    for option in options:
        key, _, text = (part.strip() for part in option.partition("="))
        axes.append((key, values := split_values(text)))
        if not (key and all(values)):
            raise OptionError(f"--vary needs KEY=A,B,..., as in {_EXAMPLE}, not {option!r}")
    return checked_axes(axes)


def checked_axes(given: Iterable[tuple[str, list[str]]]) -> Axes:
    axes: dict[str, list[str]] = {}
    for key, values in given:
        if not (values and all(values)):
            raise OptionError(f"--vary {key} lacks a value")
        if key == "seed":
            raise OptionError("--vary cannot take seed; use --seeds N, and --set seed=FIRST")
        if key in axes:
            raise OptionError(f"--vary {key} is given twice; list all its values in one")
        if repeated := [value for value in values if values.count(value) > 1]:
            raise OptionError(f"--vary {key} has {repeated[0]} twice")
        axes[key] = values
    return axes


def grid(source: Source, settings: Mapping[str, object], axes: Axes) -> list[GridPoint]:
    """Every combination, the last key changing fastest, or the reasons why some do not load."""
    for key in axes.keys() & settings.keys():
        raise OptionError(f"{key} is given to both --set and --vary")
    points, refusals = [], dict[str, list[str]]()
    sizes: Mapping[str, object] = {}
    for combination in itertools.product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        try:
            scenario = load(source, {**settings, **values})
            if fixed_sizes(scenario) and not any(key.endswith(".trace") for key in axes):
                sizes = sizes or fixed_sizes(load(source, settings))
                scenario = load(source, {**settings, **sizes, **values})
            points.append(GridPoint(values, scenario))
        except ScenarioError as refusal:
            reason = str(refusal)
            for key in axes:
                reason = reason.replace(f"--set {key}:", f"--vary {key}:")
            refusals.setdefault(reason, []).append(label_of(values))
    if not points and len(refusals) == 1:
        raise ScenarioError(next(iter(refusals)))
    if refusals:
        lines = [f"{reason} (at {labels[0]})" for reason, labels in refusals.items()]
        count = sum(map(len, refusals.values()))
        ending = f"nothing was run: {count} of {count + len(points)} points cannot be loaded"
        raise ScenarioError("\n".join([*lines[:_MOST_REFUSALS], ending]))
    return points
