"""The quick set of seeds, and proof that the checkers can fail."""

from collections import Counter
from dataclasses import replace
from functools import cache

import pytest

from tests.fuzz import __main__ as command
from tests.fuzz import checkers
from tests.fuzz.cases import Case, draw_case
from tests.fuzz.trial import try_case
from tests.sim import flows, follow, scenario
from twin.engine.layout import Layout
from twin.engine.simulation import Simulation
from twin.scenario import load
from twin.transport.state import Recovery

BATCH = 25
QUICK_SET = range(0, 250, BATCH)


@cache
def counts_from(first):
    counts = Counter()
    for seed in range(first, first + BATCH):
        try:
            counts.update(try_case(draw_case(seed)))
        except Exception as error:
            error.add_note(f"For its scenario: python -m tests.fuzz {seed} 1")
            raise
    return counts


@pytest.mark.parametrize("first", QUICK_SET)
def test_invariants_hold(first):
    assert counts_from(first)["completed"]


def test_the_quick_set_reaches_every_recovery_path_and_every_ending():
    counts = sum(map(counts_from, QUICK_SET), Counter())
    fates = ("trimmed", "lost", "duplicate", "refused", "marked", "control_lost")
    events = ("stall", "qp_failure", "carrier_lost", "mapper_found", "mapper_cleared")
    wanted = (*Recovery().values(), *fates, *events, "checked_bytes", "resharded", "nvlink")
    assert [name for name in wanted if counts[name] == 0] == []


def test_a_failing_seed_is_printed_as_a_scenario_file(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(command, "try_case", lambda case: 1 / 0)
    assert command.main(["7", "1"]) == 1
    printed = tmp_path / "scenario.yaml"
    printed.write_text(capsys.readouterr().out)
    assert "seed 7 failed" in printed.read_text()
    assert load(printed) == draw_case(7).scenario


def lose_a_step(run, shard):
    run.steps.pop()


def deliver_a_byte_twice(run, shard):
    run.totals = replace(run.totals, delivered_bytes=run.totals.delivered_bytes + 1)


def forget_a_packet(run, shard):
    run.packets["placed"] -= 1


def hurry_a_flow(run, shard):
    run.flows[0] = run.flows[0]._replace(finish_ps=run.flows[0].finish_ps // 2)


def hurry_a_port(run, shard):
    shard.switches.links.ports["sent_bytes"] *= 2


def leak_a_message(run, shard):
    shard.nics.transport.pools.messages.free_count -= 1


def leak_a_ring(run, shard):
    shard.nics.transport.pools.rings_end += 16


def leak_a_slot(run, shard):
    shard.switches.state.arrivals.slots.free_count -= 1


@pytest.mark.parametrize(
    ("tamper", "checker"),
    [
        (lose_a_step, checkers.ends_as_it_may),
        (deliver_a_byte_twice, checkers.every_byte_lands_once),
        (forget_a_packet, checkers.every_packet_is_accounted_for),
        (hurry_a_flow, checkers.nothing_beats_the_wire),
        (hurry_a_port, checkers.no_port_beats_its_rate),
        (leak_a_message, checkers.nothing_leaks),
        (leak_a_ring, checkers.nothing_leaks),
        (leak_a_slot, checkers.nothing_leaks),
    ],
)
def test_a_checker_notices(tamper, checker):
    case = Case({}, scenario(flows((0, 9, "8MB"))), False, False, None)
    with Simulation(case.scenario, Layout(local=True)) as simulation:
        run, shards = follow(simulation), simulation.group._shards
        checker(case, run, shards)
        tamper(run, shards[0])
        with pytest.raises(AssertionError):
            checker(case, run, shards)
