import csv
import json
from pathlib import Path

import pytest

from twin.study.whatif.batches import split

LIGHT = "workload.step=[{op: compute, time: 1ms}, {op: all_reduce, size: 64kB}]"


@pytest.fixture
def plan(twin_command, small):
    def plan(*words, settings=()):
        words += tuple(word for each in (LIGHT, *settings) for word in ("--set", each))
        flags = ("--for", "10min", "--seeds", 2, "--local", "--json")
        answer = json.loads(twin_command("whatif", small, *flags, *words).stdout)
        with Path(answer["folder"], "plan.csv").open(newline="") as table:
            return answer, list(csv.DictReader(table))

    return plan


def test_every_t1_is_drained_and_rebooted_in_two_waves(plan):
    answer, rows = plan("--reboot", "p*-t1-*", "--drain", "p*-t1-*")
    assert not answer["go"] and answer["total"]["time_s"] == 1200
    assert len({row["target"] for row in rows}) == len(rows) == 8
    assert {(row["wave"], row["action"], row["start_s"]) for row in rows} == {
        ("1", "drain+reboot", "0.0"),
        ("2", "drain+reboot", "600.0"),
    }


def test_a_go_is_one_wave(plan):
    answer, rows = plan("--drain", "nic0/p0")
    assert answer["go"] and [(row["action"], row["target"]) for row in rows] == [
        ("drain", "nic0/p0")
    ]


def test_hosts_go_as_far_as_the_spares_do(plan):
    racks = ("fabric.gpus=6", "fabric.gpus_per_node=3", "fabric.gpus_per_host=1")
    racks += ("workload.gpus_used_per_node=2",)
    answer, rows = plan("--reboot", "host*", settings=racks)
    assert [row["target"] for row in rows] == ["host2", "host5"]
    assert len(answer["not_even_alone"]) == 4
    saves = ("workload.checkpoint_every=20min", "workload.restart_takes=15min")
    answer, _ = plan("--reboot", "node*", settings=racks + saves)
    waves = [[], ["host0", "host3"], ["host1", "host4"]]
    assert not answer["go"] and [wave["evict"] for wave in answer["waves"]] == waves
    assert answer["total"]["lost_gpu_hours"] == pytest.approx(2 * 4 / 4)
    assert answer["total"]["time_s"] == 60 * (10 + 2 * 35)


@pytest.mark.parametrize(
    ("passes", "fewest"),
    [(lambda batch: len(batch) <= 47, 11), (lambda b: len({int(n) // 64 for n in b}) == 1, 8)],
)
def test_a_long_list_takes_few_waves_and_few_checks(passes, fewest):
    checked = set()
    batches, never = split(tuple(map(str, range(512))), lambda b: checked.add(b) or passes(b))
    assert (len(batches), never) == (fewest, []) and len(checked) < 50


def test_something_must_be_asked(twin_command, small):
    assert "--reboot or --drain" in twin_command("whatif", small, "--for", "1s").stderr
    assert "a GPU has no" in twin_command("whatif", small, "--for", "1s", "--drain", "gpu0").stderr


def test_a_drain_that_routing_cannot_honour_is_no_go(plan):
    roce = ("transport={kind: roce}", "fabric.planes=1")
    assert "no other way" in plan("--drain", "nic0/p0", settings=roce)[0]["failure"]
