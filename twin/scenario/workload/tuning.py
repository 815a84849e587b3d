"""How the rules of `workload.tuning` are written."""

from typing import Annotated

from twin.scenario.model import SettingsModel, fields_by_key, notation_of
from twin.scenario.notation import Notation, Reading, choice, integer, rate, shown, size, time
from twin.scenario.problems import advice
from twin.units import SECOND
from workloads.nccl.tuning import Rule

PROTOCOL = choice("ll", "ll128", "simple")
MOST_RULES = 200


class RuleKeys(SettingsModel):
    """One rule. The first four keys say which calls it is for, and by default it is for all."""

    op: Annotated[
        str | None, choice("all_reduce", "reduce_scatter", "all_gather", "all_to_all")
    ] = None
    """The collective. A layer of experts counts as all_to_all."""
    ranks: Annotated[int | None, integer(2, 2**22)] = None
    """The size of the group."""
    nodes: Annotated[int | None, integer(1, 2**22)] = None
    """The nodes that the group spans."""
    up_to_bytes: Annotated[int | None, size()] = None
    """The largest size."""
    algorithm: Annotated[str | None, choice("ring", "tree", "nvls")] = None
    """It is used where the collective and the GPUs have it. An op's own goes first."""
    protocol: Annotated[str | None, PROTOCOL] = None
    """Likewise."""
    channels: Annotated[int | None, integer(1, 64)] = None
    """The most channels of a ring or a tree."""
    delay_ps: Annotated[int | None, time(0, SECOND)] = None
    """A time that each call takes beside its time on the links."""
    copy_rate_bps: Annotated[int | None, rate()] = None
    """Each call also takes its size over this."""


_FIELDS = {
    key: notation
    for key, field in fields_by_key(RuleKeys).items()
    if (notation := notation_of(field))
}
"""In the order of a `Rule`'s fields."""
_CHOICES = {"algorithm", "protocol", "channels"}
_EXAMPLE = "{op: all_reduce, up_to: 1MiB, protocol: ll}"


def _read_rule(entries: object, reading: Reading | None) -> Rule:
    if isinstance(entries, Rule):
        return entries
    if not isinstance(entries, dict):
        raise ValueError(f"must be a mapping like {_EXAMPLE}, not {shown(entries)}")
    values = {}
    for key, value in entries.items():
        if key not in _FIELDS:
            raise ValueError(f"{key!r} is an unknown key; {advice(key, _FIELDS)}")
        if value is not None:
            if refusal := _FIELDS[key].refusal(value, reading):
                raise ValueError(f"{key}: {refusal}")
            values[key] = _FIELDS[key].read(value, reading)
    rule = Rule._make(map(values.get, _FIELDS))
    if not values.keys() & {*_CHOICES, "delay", "copy_rate"}:
        raise ValueError("has no effect without algorithm, protocol, channels, delay or copy_rate")
    if rule.op == "all_to_all" and values.keys() & _CHOICES:
        raise ValueError("an all-to-all's algorithm, protocol and channels follow from its size")
    if rule.algorithm in ("tree", "nvls") and rule.op not in (None, "all_reduce"):
        raise ValueError(f"only all_reduce has {rule.algorithm}")
    if rule.algorithm == "nvls" and (rule.protocol not in (None, "simple") or rule.channels):
        raise ValueError("nvls has only the simple protocol, and its own channels")
    return rule


def _read_rules(value: object, reading: Reading | None) -> tuple[Rule, ...]:
    if not isinstance(value, list | tuple) or not 0 < len(value) <= MOST_RULES:
        raise ValueError(f"must be a list of 1 to {MOST_RULES} rules like {_EXAMPLE}")
    rules = []
    for index, entries in enumerate(value):
        try:
            rules.append(_read_rule(entries, reading))
        except ValueError as refusal:
            raise ValueError(f"rule {index}: {refusal}") from None
    return tuple(rules)


def entries_of_rule(rule: Rule) -> dict[str, object]:
    pairs = zip(_FIELDS.items(), rule, strict=True)
    return {key: notation.write(value) for (key, notation), value in pairs if value is not None}


RULES = Notation(
    _read_rules,
    {
        "type": "array",
        "minItems": 1,
        "maxItems": MOST_RULES,
        "items": {
            "type": "object",
            "properties": {key: notation.schema for key, notation in _FIELDS.items()},
            "additionalProperties": False,
        },
    },
    lambda rules: [entries_of_rule(rule) for rule in rules],
    items=RuleKeys,
)
