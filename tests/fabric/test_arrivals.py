"""A window's arrivals come out in the order that a plain sort gives."""

import numpy as np
import pytest

from twin.fabric.switch import arrivals
from twin.jit import entry


@entry
def collect(held: arrivals.Arrivals, end_ps: int) -> None:
    arrivals.collect(held, end_ps)


@pytest.mark.parametrize("count", [1, 40, 300, 15_000])
@pytest.mark.parametrize("span_ps", [2, 1000, 10**15])
def test_groups_of_any_size_and_spread_are_sorted(count, span_ps):
    generator, held = np.random.default_rng(count), arrivals.Arrivals.empty(2, 0)
    held.reserve(count)
    rows, held.pending_count, held.earliest_ps = held.pending[:count], count, 0
    rows["time_ps"] = generator.integers(0, span_ps, count)
    rows["ingress"], rows["group"] = generator.permutation(count), generator.integers(0, 2, count)
    given, end_ps = rows.copy(), span_ps * 3 // 4
    collect(held, end_ps)
    due = np.sort(given[given["time_ps"] < end_ps], order=["group", "time_ps", "ingress"])
    assert held.due[: held.due_count].tolist() == due.tolist()
    assert held.pending[: held.pending_count].tolist() == given[given["time_ps"] >= end_ps].tolist()
