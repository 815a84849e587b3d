"""The keys that 0.1.0 could not write are added to its folders, and to nothing else."""

from pathlib import Path

import pytest

from twin.engine.estimate import estimate
from twin.scenario import load, save, shipped, stored
from twin.scenario.loader import as_written

STORED = Path(__file__).parent / "format1"


@pytest.mark.parametrize("folder", sorted((STORED / "folders").iterdir()), ids=lambda f: f.name)
def test_a_folder_of_the_release_is_told_from_one_of_today(folder, tmp_path):
    assert stored.is_of_release(as_written(folder, {}))
    again = save(load(folder), tmp_path)
    assert not stored.is_of_release(as_written(again, {}))
    assert load(again) == load(folder)


def test_a_scenario_that_a_person_wrote_gets_the_defaults_of_today():
    for path in [*shipped().values(), *(STORED / "scenarios").glob("*.yaml")]:
        assert not stored.is_of_release(as_written(path, {}))


def test_a_row_reaches_every_section_that_takes_it_and_yields_to_set(monkeypatch):
    rows = (
        stored.Row("job", "a", 1),
        stored.Row("job", "parallel.b", 2, stored.having("model")),
        stored.Row("transport", "c", 3, stored.of_kind("mrc")),
    )
    monkeypatch.setattr(stored, "ROWS", rows)
    packet = as_written(STORED / "folders" / "packet", {"workload.a": 5})
    model = as_written(STORED / "folders" / "model", {})
    assert (packet["workload"]["a"], packet["other_jobs"]["=neighbour"]["a"]) == (5, 1)
    assert (model["workload"]["parallel"]["b"], packet["transport"]["c"]) == (2, 3)
    assert "parallel" not in packet["workload"]
    assert "c" not in model["transport"]


_EXPERTS = {"parallel": {"ep": 8, "pp": 2}, "global_batch": 32}
_MEASURED = dict.fromkeys(("gpu", "precision", "efficiency")) | {"forward_time": "20ms"}


@pytest.mark.parametrize(
    ("keys", "step_s"),
    [
        ({}, 0.165947),
        ({"gpu": "gb200", "precision": "fp4"}, 0.154761),
        ({"data_parallel": "plain"}, 0.165932),
        ({"model": "qwen3-30b", "skew": 1.5} | _EXPERTS, 0.313226),
        ({"model": "deepseek-v3"} | _EXPERTS, 1.715529),
        ({"parallel": {"tp": 2, "pp": 4}} | _MEASURED, 0.433674),
    ],
)
def test_a_models_folder_keeps_the_step_that_the_release_estimates(keys, step_s, tmp_path):
    scenario = load(STORED / "folders" / "model", {f"workload.{k}": v for k, v in keys.items()})
    assert estimate(scenario).step_s == pytest.approx(step_s, rel=1e-3)
    assert load(save(scenario, tmp_path)) == scenario
