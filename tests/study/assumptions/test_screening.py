from pathlib import Path

import pytest

from twin.scenario import load
from twin.scenario.constants import CONSTANTS, Assumed, Need
from twin.study.assumptions.dependence import AssumptionCheck, Change
from twin.study.assumptions.moves import Move, Use
from twin.study.assumptions.needs import OF_FAULTS, needs_met
from twin.study.batch.runs import FinishedRun

MOVES = tuple(
    Move(Use(each, "mrc"), "high")
    for each in CONSTANTS
    if isinstance(each, Assumed) and each.need in OF_FAULTS
)


@pytest.mark.parametrize("culprits", [(), *((each,) for each in MOVES), MOVES[::5]])
def test_screening_finds_what_trying_each_would(culprits):
    asked = []

    def judge(sets):
        asked.extend(sets)
        return [[Change("q", "it flips", ())] * any(m in culprits for m in each) for each in sets]

    check = AssumptionCheck(1)
    check.search([MOVES], judge)
    assert {each.moves for each in check.dependences} == {(each,) for each in culprits}
    assert culprits or len(asked) == 1


def test_constants_that_decide_only_together_are_named_together():
    pair = MOVES[0], next(m for m in MOVES if m.use.constant.need != MOVES[0].use.constant.need)
    check = AssumptionCheck(1)
    check.search([pair], lambda sets: [[Change("q", "flips", ())] * (s == pair) for s in sets])
    assert [each.moves for each in check.dependences] == [pair]


@pytest.mark.parametrize(
    ("fault", "needs"),
    [
        ({"kind": "slow", "target": "nic1", "factor": 0.5}, set()),
        ({"kind": "blackhole", "target": "nic1/p0"}, {Need.LOSS}),
        ({"kind": "down", "target": "nic1/p0", "at": None}, {Need.LOSS}),
        ({"kind": "reboot", "target": "p0-t1-1"}, {Need.LOSS, Need.CARRIER}),
        ({"kind": "down", "target": "p0-t0-1/p0-t1-*"}, {Need.LOSS, Need.CARRIER}),
        ({"kind": "down", "target": "nic1/p0"}, {Need.LOSS, Need.CARRIER, Need.NIC_PORT}),
        ({"kind": "reboot", "target": "leaf"}, {Need.LOSS, Need.CARRIER, Need.NIC_PORT}),
    ],
)
def test_a_fault_wakes_only_the_constants_that_it_reaches(fault, needs):
    scenario = load(
        {
            "names": {"leaf": "p0-t0-1"},
            "fabric": {"gpus": 8, "gpus_per_t0": 4},
            "workload": {"step": [{"op": "all_reduce", "size": "1MB"}]},
            "faults": [{"at": "1us"} | fault],
        }
    )
    quiet = {"packets": dict.fromkeys(("lost", "control_lost", "trimmed"), 0), "recovery": {}}
    run = FinishedRun(quiet | {"qp_failures": 0, "bytes": {"posted": 1}}, Path())
    assert needs_met(scenario, [run]) & OF_FAULTS == needs
