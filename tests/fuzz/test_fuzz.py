"""The quick set of seeds, and what it reaches."""

import time
from collections import Counter
from functools import cache

import pytest

from tests.fuzz import __main__ as command
from tests.fuzz import kinds
from tests.fuzz.cases import ROUND, draw_case
from tests.fuzz.trial import Result, try_case
from twin.scenario import load
from twin.transport.nic.state import Recovery

BATCH = 30
RARE_SEEDS = (221, 270, 541)
"""A hybrid job dies, Clustermapper clears a link, and a ring deadlocks. After a change to how
seeds are drawn, `python -m tests.fuzz` shows by its tally which ranges have them."""
ONCE_FAILED = (3754, 4673)
QUICK_SET = [
    *(range(first, first + BATCH) for first in range(0, ROUND, BATCH)),
    RARE_SEEDS + ONCE_FAILED,
]


@cache
def reached_by(seeds):
    reached = Counter()
    for seed in seeds:
        try:
            result = try_case(draw_case(seed))
        except Exception as error:
            error.add_note(f"For its scenario: python -m tests.fuzz {seed} 1")
            raise
        reached += result.kinds + result.counts
    return reached


def missed(wanted):
    reached = sum(map(reached_by, QUICK_SET), Counter())
    return sorted(name for name in wanted if not reached[name])


@pytest.mark.parametrize("seeds", QUICK_SET, ids=str)
def test_invariants_hold(seeds):
    assert reached_by(seeds)["placed"]


def test_the_quick_set_reaches_every_kind_in_the_schema():
    assert missed(kinds.in_schema()) == []


def test_a_new_kind_in_the_schema_is_missed_until_it_is_drawn(monkeypatch):
    reached_before = missed(kinds.in_schema())
    monkeypatch.setattr(kinds, "FABRICS", [*kinds.FABRICS, "dragonfly"])
    assert "packet: roce on dragonfly" in set(missed(kinds.in_schema())) - set(reached_before)


def test_the_quick_set_reaches_every_recovery_path_and_every_ending():
    fates = ("trimmed", "lost", "duplicate", "refused", "marked", "control_lost", "checked_bytes")
    of_rc = ("cnps", "rate_cuts", "pauses", "credit_packets")
    events = ("stall", "qp_failure", "carrier_lost", "mapper_found", "mapper_cleared")
    deaths = ("a deadlock", "a permanent fault", "a fault in its last tries", "a short job timeout")
    of_each = ("completed", "job_failed", "resharded", "nvlink", "rails")
    assert not missed(
        [
            *(*Recovery().values(), *fates, *of_rc, *events),
            *("tiers: 2 in rail", "tiers: 3 in rail"),
            *(f"died of: {reason}" for reason in deaths),
            *(f"{fidelity}: {name}" for fidelity in ("packet", "hybrid") for name in of_each),
        ]
    )


def fails_hangs_or_disagrees(case):
    seed = case.scenario.seed
    assert seed != 2, "a broken invariant"
    if seed == 3:
        time.sleep(3600)
    return Result(Counter(["a kind"]), Counter(), "only hybrid dies" if seed == 4 else None)


def test_the_command_tells_failures_from_disagreements(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(command, "load_all_kernels", lambda: None)
    monkeypatch.setattr(command, "try_case", fails_hangs_or_disagrees)
    assert command.main(["4", "2", "--out", str(tmp_path)]) == 0
    assert "1 disagreements, only hybrid dies: 4\n" in capsys.readouterr().out
    assert command.main(["2", "1", "--out", str(tmp_path)]) == 1
    assert "a broken invariant" in capsys.readouterr().out
    assert draw_case(2).scenario.fabric.wiring
    saved = load(tmp_path / "seed-2.yaml", set={"name": "scenario"})
    assert saved == draw_case(2).scenario
    assert command.main(["3", "1", "--limit", "0.1", "--out", str(tmp_path)]) == 1
    assert "Seed 3 failed" in capsys.readouterr().out
