"""What is to be compared, from the command's arguments."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from twin.scenario import Scenario, ScenarioError, load
from twin.scenario.document import Document
from twin.study.compare.variants import Original, Variant
from twin.telemetry.errors import OptionError

_MOST_MOVES_SHOWN = 12


class Contender(NamedTuple):
    label: str
    scenario: Scenario
    moved: Mapping[str, Sequence[str]] = {}
    left_out: Sequence[str] = ()

    def notes(self) -> list[str]:
        moves = [f"{old} is {' and '.join(new)}" for old, new in self.moved.items()]
        if (more := len(moves) - _MOST_MOVES_SHOWN) > 0:
            moves[-more:] = [f"{more:,} more are in compare.json"]
        notes = [f"In {self.label}, {'; '.join(moves)}."] if moves else []
        left_out = f"{self.label} has its own defaults for {', '.join(self.left_out)}."
        return notes + [left_out] * bool(self.left_out)


def keys_of(flag: str, text: str | None) -> dict[str, Any]:
    """Of `KIND` or `KIND:KEY=VALUE:KEY=VALUE`."""
    if text is None:
        return {}
    kind, *settings = (part.strip() for part in text.split(":"))
    document = Document({"kind": kind})
    for key, equals, value in (setting.partition("=") for setting in settings):
        if not (key and equals and value):
            kind = ""
            break
        document.override(key, value)
    if not kind or "=" in kind:
        raise OptionError(f"{flag} takes KIND or KIND:KEY=VALUE between commas, not {text!r}")
    return document.data


def contenders(
    sources: Sequence[str],
    settings: Mapping[str, object],
    transports: Sequence[str],
    fabrics: Sequence[str],
) -> list[Contender]:
    if len(sources) * max(len(transports), 1) * max(len(fabrics), 1) < 2:
        raise OptionError(
            "there is nothing to compare: name several scenarios, "
            "or several --transports or --fabrics, as in --transports mrc,roce"
        )
    if len(sources) > 1 and (transports or fabrics):
        raise OptionError("--transports and --fabrics take one scenario, not several")
    for items in (sources, transports, fabrics):
        if repeated := [item for item in items if items.count(item) > 1]:
            raise OptionError(f"{repeated[0]} is given twice")
    if len(sources) == 1:
        return _variants(Original(sources[0], settings), transports, fabrics)
    scenarios = [load(source, settings) for source in sources]
    names = [scenario.name for scenario in scenarios]
    labels = names if len(set(names)) == len(names) else sources
    return [Contender(*pair) for pair in zip(labels, scenarios, strict=True)]


def _or_none(items: Sequence[str]) -> Sequence[str | None]:
    return items if items else (None,)


def _variants(
    original: Original, transports: Sequence[str], fabrics: Sequence[str]
) -> list[Contender]:
    variants, refusals = dict[str, Variant](), list[str]()
    for transport, fabric in itertools.product(_or_none(transports), _or_none(fabrics)):
        label = " on ".join(filter(None, (transport, fabric)))
        keys = keys_of("--fabrics", fabric), keys_of("--transports", transport)
        try:
            variants[label] = original.variant(*keys)
        except ScenarioError as refusal:
            refusals += [f"{label}: {line}" for line in str(refusal).splitlines()]
    if refusals:
        raise ScenarioError("\n".join(refusals))
    return [Contender(label, *variant) for label, variant in variants.items()]
