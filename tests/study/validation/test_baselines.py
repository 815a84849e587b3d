"""The rows that set other transports beside MRC, against closed forms."""

import re

import pytest

from twin.study.validation import validate
from twin.study.validation.runner import ScenarioRunner

SMALL = {"fabric.gpus": 6}


@pytest.fixture
def rows_of(monkeypatch):
    load = ScenarioRunner.load

    def rows(name, last=()):
        monkeypatch.setattr(
            ScenarioRunner,
            "load",
            lambda it, changes=None: load(it, {**(changes or {}), **dict(last)}),
        )
        return validate([name], local=True)

    return rows


def figure(row):
    return float(re.search(r"-?[0-9.]+", row.twin)[0])


def test_a_long_outage_outlasts_roces_retries_and_costs_mrc_a_plane(rows_of):
    rows = rows_of("nic-link-40s", SMALL)
    retries_s = 7 * 4.096e-6 * 2**20
    assert [figure(row) for row in rows[::2]] == pytest.approx([retries_s] * 2, abs=0.2)
    assert [figure(row) for row in rows[1::2]] == pytest.approx([100 * 7 / 8] * 2, abs=1.5)
    assert all(row.met for row in rows)


def test_a_shorter_outage_on_four_planes_misses_both_rows(rows_of):
    changes = SMALL | {"fabric.planes": 4, "faults.0.for": "20s", "fidelity": "hybrid"}
    assert [row.met for row in rows_of("nic-link-40s", changes)] == [False] * 4


@pytest.mark.parametrize("name", ["lossless-incast", "ring-deadlock"])
def test_a_lossless_fabric_drops_nothing_and_reports_its_deadlock(rows_of, name):
    assert [row.met for row in rows_of(name)] == [True, True]


def test_the_all_to_all_claim_is_judged_by_the_larger_gain(rows_of):
    small = {"fabric.gpus": 64, "workload.step.0.size": "256kB", "workload.step.0.group_size": 16}
    near, _, spread, _, claim = rows_of("all-to-all-32k", small)
    assert figure(claim) == max(figure(near), figure(spread))
    assert claim.scaled_down.startswith("nothing, but these are assumed: groups of 64")
