"""Every numeric key has a standing, and every range is one that the loader takes."""

import json
from typing import get_args

import pytest

from docs.reference import models_of
from twin.scenario import json_schema, load
from twin.scenario.constants import CHOICES, CONSTANTS, ENDS, RATES, TABLE, Assumed
from twin.scenario.model import fields_by_key, notation_of
from twin.scenario.notation import Reading
from twin.scenario.saving import entries_of
from twin.scenario.transport.kinds import TRANSPORTS
from twin.study.goodput import load_rates

SECTIONS = ("fabric", "transport", "clustermapper", "workload")
MODEL = {"model": "mixtral-8x7b", "parallel": {"tp": 1, "pp": 2, "ep": 8}}
RING = {"step": [{"op": "all_reduce", "size": "1MB"}]}
VARIED = (
    {"fabric": {"gpus": 64}, "workload": MODEL},
    {"fabric": {"gpus": 64, "shared_buffer": "64MB"}, "transport": {"receive_rate": "100Gb/s"}},
    {"fabric": {"kind": "zcube", "n": 4}},
    {"clustermapper": {"deny": True}, "transport": {"path_choice": "ev_table"}},
    {"transport": {"routing": "ecmp"}},
)
"""Between them, they give every constant an effect. A kind runs those that it has the keys for."""


def is_numeric(field):
    return not {int, float}.isdisjoint([field.annotation, *get_args(field.annotation)])


@pytest.mark.parametrize("section", SECTIONS)
def test_every_numeric_key_has_a_row_or_is_a_choice(section):
    rows = [each for each in CONSTANTS if each.section == section]
    missing, keys = set(), set()
    for kind, model in models_of(section).items():
        for key, field in fields_by_key(model).items():
            keys.add(key)
            own = [
                e for e in rows if e.name == key and (section != "transport" or e.holds_under(kind))
            ]
            if is_numeric(field) and not own and key not in CHOICES.get(section, ()):
                missing.add(key)
    assert missing == set(), "add each to twin/scenario/constants.py"
    assert {each.name for each in rows} <= keys - set(CHOICES.get(section, ()))


@pytest.mark.parametrize("kind", TRANSPORTS)
def test_no_key_has_two_standings(kind):
    keys = [each.key for each in CONSTANTS if each.holds_under(kind)]
    assert len(keys) == len(set(keys))
    assert {name for each in CONSTANTS for name in each.under} <= set(TRANSPORTS)


def sources_under(kind):
    for sections in VARIED:
        transport = sections.get("transport", {})
        model = TRANSPORTS[kind]
        if transport.keys() <= fields_by_key(model).keys() and (
            transport.get("routing", model.routings[0]) in model.routings
            and ("path_choice" not in transport or model.has_probes)
            and not ("shared_buffer" in sections.get("fabric", {}) and model.has_link_credits)
        ):
            usual = {"fabric": {"gpus": 64}, "workload": RING}
            yield usual | sections | {"transport": transport | {"kind": kind}}


def test_every_range_loads_and_holds_its_default():
    unchecked = {each for each in CONSTANTS if isinstance(each, Assumed)}
    rows = sorted(unchecked, key=CONSTANTS.index)
    for kind in TRANSPORTS:
        checked = set()
        for source in sources_under(kind):
            scenario = load(source)
            for row in rows:
                settings = getattr(scenario, row.section)
                if row in checked or not (settings and row.holds_under(kind)):
                    continue
                if row.name in entries_of(settings):
                    name = row.attribute_of(type(settings))
                    moved = (load(source, {row.key: row.end_for(settings, end)}) for end in ENDS)
                    low, high = (getattr(getattr(each, row.section), name) for each in moved)
                    assert low <= getattr(settings, name) <= high and low < high, (kind, row.key)
                    checked.add(row)
        unchecked -= checked
    assert {each.key for each in unchecked} == set()


def test_every_shipped_rate_has_a_row_whose_range_holds_it():
    rates, rows = load_rates(), {each.key: each for each in TABLE[RATES]}
    keys = {f"rates.{name}.{key}" for name, rate in rates.items() for key in entries_of(rate)}
    assert rows.keys() == {key for key in keys if not key.endswith(".element")}
    for row in (each for each in rows.values() if isinstance(each, Assumed)):
        rate = rates[row.section.removeprefix("rates.")]
        notation = notation_of(fields_by_key(type(rate))[row.name])
        low, high = (notation.read(row.end_for(rate, end), Reading()) for end in ENDS)
        assert low < getattr(rate, row.attribute_of(type(rate))) < high


def test_no_key_states_its_standing_beside_the_table():
    assert "Assumed." not in json.dumps(json_schema())
