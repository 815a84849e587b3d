"""Runs htsim's own files, against the finish times that htsim gives for them."""

import csv
import io
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from twin.scenario import Scenario, ScenarioError, load
from twin.scenario.text import decode, read_bytes
from twin.scenario.units import US
from twin.study.validation.rows import MICROSECONDS, Row, near
from twin.study.validation.trial import run_trial

GROUP = "uet-htsim"
_COLUMNS = ("matrix", "topology", "mean_finish_us", "last_finish_us")
_MEAN_PERCENT, _LAST_PERCENT, _UET_PERCENT = 15, 10, 5
_UET = {"kind": "uet", "mtu": "4086B", "header": "64B", "ack": "64B", "path_choice": "mixed"}
"""htsim's settings, beyond those that a .topo file brings."""


class Case(NamedTuple):
    name: str
    scenario: Scenario
    uet: Scenario
    mean_us: float
    last_us: float


def _microseconds(text: str, place: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise ScenarioError(f"{place}: {text!r} is not a number of microseconds, such as 171.5")
    return value


def read_cases(folder: Path) -> list[Case]:
    """The rows of the folder's results.csv, which name its .cm and .topo files."""
    path = folder / "results.csv"
    reader = csv.DictReader(io.StringIO(decode(read_bytes(path), str(path))), restval="")
    if not set(_COLUMNS) <= set(reader.fieldnames or ()):
        raise ScenarioError(
            f"{path}:1: needs the columns {','.join(_COLUMNS)}, with commas between"
        )
    cases = []
    for row in reader:
        matrix, topology, mean, last = (row[column].strip() for column in _COLUMNS)
        if not (matrix or topology or mean or last):
            continue
        place = f"{path}:{reader.line_num}"
        times = _microseconds(mean, place), _microseconds(last, place)
        flows = {"op": "flows", "file": str(folder / matrix)}
        mrc = {"fabric": {"file": str(folder / topology)}, "workload": {"step": [flows]}}
        scenarios = load(mrc), load(mrc | {"transport": _UET})
        cases.append(Case(f"{matrix} on {topology}", *scenarios, *times))
    if not cases:
        raise ScenarioError(f"{path}: has no rows")
    return cases


def compare(case: Case, local: bool) -> Iterator[Row]:
    finishes_us = [flow.finish_ps / US for flow in run_trial(case.scenario, local).flows]
    for quantity, twin, theirs, percent in (
        ("Mean finish", sum(finishes_us) / len(finishes_us), case.mean_us, _MEAN_PERCENT),
        ("Last finish", max(finishes_us), case.last_us, _LAST_PERCENT),
    ):
        row = near(quantity, f"{theirs:g} µs", twin, MICROSECONDS, theirs, percent)
        yield replace(row, experiment=case.name, group=GROUP, scaled_down="nothing").if_missed(
            "htsim runs UET and not MRC, with smaller headers and another choice of paths."
        )
    last_us = max(flow.finish_ps for flow in run_trial(case.uet, local).flows) / US
    published = f"{case.last_us:g} µs"
    row = near("Last finish, UET", published, last_us, MICROSECONDS, case.last_us, _UET_PERCENT)
    yield replace(row, experiment=case.name, group=GROUP, scaled_down="nothing")
