"""The rules that keep the table honest."""

from dataclasses import replace

import pytest
from ruamel.yaml import YAML

from twin.scenario import ScenarioError, first_comment, shipped
from twin.study.validation import EXPERIMENTS, markdown, validate
from twin.study.validation.rows import GBPS, PERCENT, near, under
from twin.study.validation.runner import ScenarioRunner, Unmeasurable, flow_gbps

SHAPE = {"nic", "switch", "gpus", "planes", "link_rate", "gpus_per_t0", "t1_per_plane"}
SHAPE |= {"kind", "system", "n", "k"}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_a_scenario_sets_no_constant_and_says_what_it_asks(name):
    data = YAML(typ="safe").load(shipped()[name])
    assert set(data["fabric"]) <= SHAPE
    assert set(data.get("transport", ())) <= {"qps_per_peer", "evs", "max_write"}
    assert "? Scaled down: " in first_comment(shipped()[name])


def test_only_picks_experiments_and_rows_are_told_as_they_come():
    told = []
    rows = validate(["t0-down", "write-latency"], True, told.append)
    assert [row.experiment for row in rows] == ["write-latency", "write-latency", "t0-down"]
    assert told == rows


def test_an_unknown_name_is_refused_before_anything_runs():
    with pytest.raises(ScenarioError, match="did you mean incast"):
        validate(["write-latency", "incats"], True, pytest.fail)


def test_ray_actors_give_the_same_rows():
    only = ["write-latency", "t0-down"]
    assert validate(only, local=False) == validate(only, local=True)


def test_a_fault_that_misses_the_traffic_is_no_evidence():
    with pytest.raises(Unmeasurable, match="dropped no packet"):
        ScenarioRunner("t0-down", local=True).run({"faults.0.target": "p0-t0-1"})


def test_a_capture_agrees_with_the_flow_that_it_saw():
    trial = ScenarioRunner("write-bandwidth", local=True).run(watch=["nic16"])
    (flow,) = trial.flows
    assert trial.arriving_gbps(0, 0, flow.finish_ps) == pytest.approx(flow_gbps(flow))


def test_figures_are_judged_on_both_sides():
    verdicts = [near("", "", value, GBPS, 100, 2).met for value in (97, 99, 101, 103)]
    assert verdicts == [False, True, True, False]
    assert under("", "", 2.9, PERCENT, 3).met
    assert under("", "", 4.5, PERCENT, 3).error == "1.5% over"


def test_each_group_is_a_table_and_a_miss_keeps_its_explanation():
    hit = replace(near("Rate", "100", 100, GBPS, 100, 2), group="Paper").if_missed("Unused.")
    miss = replace(near("Rate", "100", 50, GBPS, 100, 2), group="Simulator").if_missed("Because.")
    paper, simulator = markdown([hit, miss]).split("## Simulator")
    assert "no comparison with hardware" in paper
    assert "Unused." not in paper
    assert "| -50.0% | ±2% | **missed** | 1 |" in simulator
    assert "1. Because." in simulator


def test_the_brief_form_counts_what_was_met_and_keeps_each_miss_with_its_cause():
    hit = replace(near("Rate", "100", 99, GBPS, 100, 2), experiment="x", source="fig. 1")
    miss = replace(hit, twin="50.0 Gb/s", met=False)
    page = markdown([hit.noting("An aside."), miss.noting("Because."), hit, hit], brief=True)
    assert "| x, fig. 1 | Rate | 100 | 99.0 Gb/s | ±2% | met, with 2 more |  |\n" in page
    assert page.count("99.0 Gb/s") == 1
    assert "|  | Rate | 100 | 50.0 Gb/s | ±2% | **missed** | 1 |\n" in page
    assert "1. Because." in page
    assert "An aside." not in page
