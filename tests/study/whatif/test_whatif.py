import json
import random

import pytest

import twin
from twin.study.whatif.batches import split
from twin.study.whatif.today import today
from twin.study.whatif.work import Work

DEAD = "faults=[{kind: down, target: [p0-t0-0/p0-t1-0, p0-t0-0/p0-t1-1], at: 1h}]"


@pytest.fixture
def ask(twin_command, small):
    def ask(reboot, *words, outage="5min"):
        flags = ("--reboot", reboot, "--for", outage, "--seeds", 2, "--local", "--json")
        result = twin_command("whatif", small, *flags, *words)
        answer = json.loads(result.stdout)
        assert result.exit_code == (0 if answer["go"] else 1)
        return answer

    return ask


def test_one_t1_of_256_passes(ask):
    answer = ask("p0-t1-7", "--set", "fabric.t1_per_plane=256")
    assert answer["go"] and answer["slowdown"]["high"] <= answer["limit"] == 0.05
    assert answer["simulated"]["outage_s"] < 0.1


def test_a_t0_keeps_its_last_live_uplinks(ask):
    words = ("--set", "expect.slowdown=20%", "--set", "fabric.uplink_rate=400Gb/s")
    words += ("--set", "workload.step=[{op: all_to_all, size: 4MB}]")
    assert ask("pair", *words)["go"]
    answer = ask("pair", "--set", DEAD, *words)
    assert not answer["go"] and answer["slowdown"]["mean"] > answer["limit"] == 0.2
    assert [batch["reboot"] for batch in answer["batches"]] == [["spine-a"], ["spine-b"]]
    assert all(batch["slowdown"]["high"] <= 0.2 for batch in answer["batches"])


def test_a_cut_off_job_gets_the_real_outage(ask):
    words = ("--set", "fabric.planes=1", "--set", "names={}", "--max-slowdown", "1000x")
    answer = ask("p0-t0-0", *words)
    assert "retries" in answer["failure"] and answer["batches"] == []
    assert [each["reboot"] for each in answer["not_even_alone"]] == [["p0-t0-0"]]
    brief = ask("p0-t0-0", *words, outage="1500us")
    assert brief["failure"] is None and brief["simulated"]["outage_s"] == 0.0015


def test_the_shortened_outage_tells_what_the_whole_one_costs(ask, small):
    answer = ask("p0-t0-0", "--set", "transport.remap_time=0", outage="12ms")
    assert answer["simulated"]["outage_s"] < 0.008
    changes = {"workload.duration": "12ms", "expect.slowdown": "0%"}
    changes["transport.remap_time"] = 0  # The whole one has no repair to pay for.
    changes["faults"] = [{"kind": "reboot", "target": "p0-t0-0", "at": "150us"}]
    whole = twin.run(twin.load(small, changes), local=True).summary["expect"][0]["actual"]
    assert answer["slowdown"]["mean"] == pytest.approx(whole, rel=0.1)


def test_a_job_that_fails_anyway_is_no_go(ask):
    answer = ask("spine-a", "--set", "faults=[{kind: down, target: nic0}]")
    assert answer["fails_without_reboot"] and not answer["go"] and not answer["not_even_alone"]


def test_today_is_what_was_never_repaired(small):
    faults = [
        {"kind": "down", "target": "p0-t1-0"},
        {"kind": "reboot", "target": "p0-t1-1", "at": "1h", "silent_for": "1s"},
        {"kind": "down", "target": "p0-t1-2", "at": "1h", "for": "1s"},
        {"kind": "down", "target": "p0-t1-3", "for": "1s"},
    ]
    for start, dead in ((None, [0, 1, 3]), ("2026-01-01T00:00:00Z", [0, 1])):
        state = today(twin.load(small, {"faults": faults, "start": start})).scenario
        assert [fault.target for fault in state.faults] == [(f"p0-t1-{n}",) for n in dead]
        assert {(f.at_ps, f.for_ps, f.silence_ps) for f in state.faults} == {(None, None, 0)}


def test_wildcards_and_own_names_open_into_switches(small):
    found = [*Work(twin.load(small), ["pair", "p0-t1-*"], ()).targets]
    assert found == ["spine-a", "spine-b", "p0-t1-0", "p0-t1-1"]


@pytest.mark.parametrize("seed", range(20))
def test_batches_pass_and_leave_nothing_out(seed):
    draw = random.Random(seed)
    weights = {f"s{n}": draw.uniform(0, 1.2) for n in range(draw.randint(1, 12))}
    passed = []

    def passes(batch):
        passed.extend([batch] * (sum(map(weights.get, batch)) <= 1))
        return batch in passed

    batches, never = split(tuple(weights), passes)
    assert set(batches) <= set(passed)
    assert never == [name for name, weight in weights.items() if weight > 1]
    assert sorted([*never, *(name for batch in batches for name in batch)]) == sorted(weights)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--reboot", "spine-c", "--for", "1s"], "did you mean spine-"),
        (["--reboot", "nic0", "--for", "1s"], "only switches"),
        (["--reboot", "pair,", "--for", "1s"], "--reboot"),
        (["--reboot", "pair", "--for", "5"], "--for: 5 has no unit"),
        (["--reboot", "pair", "--for", "1s", "--seeds", "1"], "--seeds must be from 2"),
        (["--reboot", "pair", "--for", "1s", "--max-slowdown", "much"], "--max-slowdown"),
    ],
)
def test_bad_input(twin_command, small, words, message):
    result = twin_command("whatif", small, "--local", *words)
    assert result.exit_code == 2 and message in result.stderr
