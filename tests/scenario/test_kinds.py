"""A section with kinds is read, saved and described by the model of the kind that it names."""

from typing import Annotated, Literal

import pytest
from jsonschema import Draft202012Validator

from twin.errors import ScenarioError
from twin.scenario import load
from twin.scenario.kinds import Kinds
from twin.scenario.model import SettingsModel
from twin.scenario.notation import integer, text, time
from twin.scenario.problems import Problems
from twin.scenario.saving import entries_of


class Link(SettingsModel):
    kind: str
    delay_ps: Annotated[int, time()] = 0


class Copper(Link):
    kind: Literal["copper"] = "copper"
    gauge: Annotated[int, integer(20, 34)] = 26


class Optical(Link):
    kind: Literal["aoc", "fibre"]
    lanes: Annotated[int, integer(1, 8)]
    """The wavelengths."""
    gauges: Annotated[int, integer(0, 1)] = 0


class Measured(Link):
    kind: Literal["measured"] = "measured"
    file: Annotated[str, text()]


LINKS = Kinds[Link](Copper, Optical, Measured, default="copper", implied_by="file")


class Rack(SettingsModel):
    link: Annotated[Link, LINKS]


VALIDATOR = Draft202012Validator(Rack.model_json_schema())


def read(entries):
    problems = Problems()
    link = LINKS.read(entries, ("link",), problems)
    problems.raise_any()
    return link


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({}, Copper()),
        ({"kind": None, "gauge": 30, "delay": "5ns"}, Copper(gauge=30, delay_ps=5000)),
        ({"kind": "fibre", "lanes": 4}, Optical(kind="fibre", lanes=4)),
    ],
)
def test_a_kind_is_read_by_its_own_model_and_saved_whole(entries, expected):
    assert read(entries) == read(entries_of(expected)) == Rack(link=expected).link == expected
    VALIDATOR.validate({"link": entries})
    VALIDATOR.validate({"link": entries_of(expected)})


@pytest.mark.parametrize(
    ("entries", "lines"),
    [
        ({"lanes": 4}, ["lanes: is a key of aoc and fibre, not of copper; leave it out"]),
        (
            {"kind": "aoc", "lanes": 1, "gauge": 30},
            ["gauge: is a key of copper, not of aoc; did you mean gauges?"],
        ),
        ({"kind": "aoc"}, ["lanes: is missing, and aoc needs it. The wavelengths."]),
        ({"kind": "aoc", "lane": 4}, ["lane: unknown key; did you mean lanes?"]),
        ({"kind": "Copper"}, ["kind: 'Copper' is unknown; did you mean copper?"]),
        ({"kind": ""}, ["kind: has no value; give one, or leave the key out"]),
        ({"kind": ["aoc"]}, ["kind: a list is unknown; did you mean aoc?"]),
        (
            {"kind": "fiber", "lanes": 9, "gauge": 30, "dely": "1ns"},
            [
                "dely: unknown key; did you mean delay?",
                "kind: 'fiber' is unknown; did you mean fibre?",
                "lanes: must be a whole number from 1 to 8, not 9",
            ],
        ),
    ],
)
def test_the_reader_and_the_schema_refuse(entries, lines):
    with pytest.raises(ScenarioError) as refusal:
        read(entries)
    assert str(refusal.value).splitlines() == [f"link.{line}" for line in lines]
    assert not VALIDATOR.is_valid({"link": entries})


def test_the_schema_lets_a_key_imply_the_kind():
    VALIDATOR.validate({"link": {"file": "a.csv"}})


def test_a_model_of_no_kind_is_refused():
    with pytest.raises(ValueError, match="does not match any of the expected tags"):
        Rack(link=Link(kind="wireless"))


def test_a_shipped_scenario_takes_another_transport_without_its_own_keys():
    assert load("t1-reboot").transport.given("remap_time_ps")
    assert load("t1-reboot", {"transport.kind": "roce"}).transport.kind == "roce"
    with pytest.raises(ScenarioError, match="is a key of mrc"):
        load("t1-reboot", {"transport.kind": "roce", "transport.remap_time": "1s"})
