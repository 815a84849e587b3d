"""What is to be compared, from the command's arguments."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from twin.errors import OptionError
from twin.scenario import Fabric, Scenario, ScenarioError
from twin.scenario.document import Document
from twin.scenario.fabric.hardware import SWITCHES
from twin.scenario.loader import Source
from twin.study.assumptions.moves import Movable
from twin.study.compare.variants import SIZES, Keys, Original

_MOST_MOVES_SHOWN = 12


class Entrant(NamedTuple):
    source: Source
    settings: Mapping[str, object]
    label: str
    """Stands in for the scenario's name, if two have the same."""


class Variant(NamedTuple):
    label: str
    movable: Movable
    moved: Mapping[str, Sequence[str]] = {}
    left_out: Sequence[str] = ()
    sized: Mapping[str, Any] = {}
    """The keys of `fabric` that were chosen for it."""
    priced_with: Mapping[str, Any] = {}
    """The keys that were chosen for its price, where the scenario names no switch."""
    bought: Fabric | None = None
    """The fabric that `priced_with` makes."""

    @property
    def scenario(self) -> Scenario:
        return self.movable.scenario

    @property
    def has_more_tiers(self) -> bool:
        return "kind" in self.sized or "tiers" in self.sized

    def notes(self) -> list[str]:
        moves = [f"{old} is {' and '.join(new)}" for old, new in self.moved.items()]
        if (more := len(moves) - _MOST_MOVES_SHOWN) > 0:
            moves[-more:] = [f"{more:,} more are in compare.json"]
        notes = self._sizing_notes()
        notes += [f"In {self.label}, {'; '.join(moves)}."] if moves else []
        left_out = f"{self.label} does not take the scenario's {', '.join(self.left_out)}."
        return notes + [left_out] * bool(self.left_out)

    def _sizing_notes(self) -> list[str]:
        fabric, notes = self.scenario.fabric, []
        if self.has_more_tiers:
            notes.append(
                f"{self.label} has {fabric.tier_count} tiers, since its switches have too few "
                f"ports to join {fabric.gpus:,} GPUs in {fabric.tier_count - 1}."
            )
        sizes = ", ".join(f"{k} {v}" for k, v in self.sized.items() if k in SIZES and k != "tiers")
        if sizes and not self.bought:
            fewest = f"the fewest switches that will do, {fabric.topology.switches:,}"
            notes.append(f"{self.label} is run and priced with {fewest}: {sizes}.")
        if self.bought:
            model = SWITCHES[self.priced_with["switch"]]
            notes.append(
                f"{self.label} is priced with the fewest switches of {model.capacity_bps / 1e12:g} "
                f"Tb/s that will do, {self.bought.topology.switches:,}; fabric.switch "
                "chooses another model."
            )
        return notes


def keys_of(flag: str, text: str | None) -> dict[str, Any]:
    """The keys that `KIND` or `KIND:KEY=VALUE:KEY=VALUE` sets."""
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


def refuse_repeats(*lists: Sequence[object]) -> None:
    if repeated := [item for items in lists for item in items if items.count(item) > 1]:
        raise OptionError(f"{repeated[0]} is given twice")


def variants_of(
    sources: Sequence[str],
    settings: Mapping[str, object],
    transports: Sequence[str],
    fabrics: Sequence[str],
) -> list[Variant]:
    return variants_among([Entrant(each, settings, each) for each in sources], transports, fabrics)


def variants_among(
    sources: Sequence[Entrant], transports: Sequence[str], fabrics: Sequence[str]
) -> list[Variant]:
    if len(sources) * max(len(transports), 1) * max(len(fabrics), 1) < 2:
        raise OptionError(
            "there is nothing to compare: name several scenarios, "
            "or several --transports or --fabrics, as in --transports mrc,roce"
        )
    if len(sources) > 1 and (transports or fabrics):
        raise OptionError("--transports and --fabrics take one scenario, not several")
    refuse_repeats([each.label for each in sources], transports, fabrics)
    originals = [Original(each.source, each.settings) for each in sources]
    if len(sources) == 1:
        return _variants(originals[0], transports, fabrics)
    names = [each.scenario.name for each in originals]
    labels = names if len(set(names)) == len(names) else [each.label for each in sources]
    return [
        _variant(label, each, {}, {}, as_written=True)
        for label, each in zip(labels, originals, strict=True)
    ]


def _variant(
    label: str, original: Original, fabric: Keys, transport: Keys, as_written: bool = False
) -> Variant:
    def chosen(keys: Keys) -> dict[str, Any]:
        return {key: value for key, value in keys.items() if value not in (None, fabric.get(key))}

    keys, priced_with, bought = original.sized(fabric, transport), {}, None
    if usual := original.on_usual_switches(fabric, transport):
        priced_with, bought = chosen(usual), original.network(usual, transport, "hybrid")
        # A switch that is only assumed moves no fault, unless it takes another tier.
        if bought.tier_count > original.network(keys, transport, "hybrid").tier_count:
            keys = usual
    if as_written and not keys:
        movable = Movable(original.scenario, original.written, original.changed)
        return Variant(label, movable, priced_with=priced_with, bought=bought)
    scenario, moved, left_out = original.variant(keys, transport)
    movable = Movable(
        scenario,
        original.written_with(keys, transport),
        lambda changes: original.variant(keys, transport, changes).scenario,
    )
    return Variant(label, movable, moved, left_out, chosen(keys), priced_with, bought)


def _variants(
    original: Original, transports: Sequence[str], fabrics: Sequence[str]
) -> list[Variant]:
    variants, refusals = list[Variant](), list[str]()
    as_written: Sequence[str | None] = [None]
    for transport, fabric in itertools.product(transports or as_written, fabrics or as_written):
        label = " on ".join(filter(None, (transport, fabric)))
        keys = keys_of("--fabrics", fabric), keys_of("--transports", transport)
        try:
            variants.append(_variant(label, original, *keys))
        except ScenarioError as refusal:
            refusals += [f"{label}: {line}" for line in str(refusal).splitlines()]
    if refusals:
        raise ScenarioError("\n".join(refusals))
    return variants
