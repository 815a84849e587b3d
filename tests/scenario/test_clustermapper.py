"""The clustermapper section."""

import pytest

from tests.scenario.examples import refusal, scenario
from twin.scenario import load, save


def test_it_is_off_unless_asked_for():
    assert scenario().clustermapper is None
    assert scenario(clustermapper=False).clustermapper is None


def test_true_takes_the_defaults():
    mapper = scenario(clustermapper=True).clustermapper
    assert (mapper.period_ps, mapper.misses, mapper.memory, mapper.deny) == (10**9, 3, 1000, True)


@pytest.mark.parametrize("section", [False, True, {"period": "200us", "misses": 5, "deny": False}])
def test_it_survives_saving(section, tmp_path):
    original = scenario(clustermapper=section)
    assert load(save(original, tmp_path)).model_dump() == original.model_dump()


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({"period": "5us"}, "so that probes can come back"),
        ({"misses": 0}, "clustermapper.misses"),
        ({"memory": 0}, "clustermapper.memory"),
        ({"perod": "1ms"}, "period"),
        ("sometimes", "clustermapper"),
    ],
)
def test_refusals(section, words):
    assert words in refusal(clustermapper=section)
