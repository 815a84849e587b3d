"""The keys that 0.1.0 could not write are added to its folders, and to nothing else."""

from pathlib import Path

import pytest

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
