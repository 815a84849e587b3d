import csv
import json
import math
from pathlib import Path

import pytest

from twin.study.compare.winners import Score, changes_between, winners_of

JOB = """\
fidelity: hybrid
fabric: {gpus: 4, planes: 2}
workload:
  steps: 3
  step: [{op: compute, time: 3s}, {op: all_reduce, size: 2MB}]
"""


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job.yaml").write_text(JOB)
    return tmp_path / "job.yaml"


def rows(name):
    return list(csv.DictReader(Path("out", name).read_text().splitlines()))


def compared(twin_command, job, transports, *words, out="out"):
    words = ("--transports", transports, *words, "--local", "--out", out)
    return twin_command("compare", job, *words).stdout


def deciding(facts):
    found = facts["assumptions"]["depends_on"]
    return {(c["transport"], c["key"], c["value"]) for each in found for c in each["constants"]}


def test_a_death_that_turns_on_the_time_to_failure_is_named_everywhere(twin_command, job):
    outage = ("--set", "faults=[{kind: down, target: nic1/p0, at: 1s, for: 45s}]")
    facts = json.loads(compared(twin_command, job, "mrc,roce", *outage, "--json"))
    assert facts["winners"] == {"fastest": "mrc", "loses_least": "mrc"}
    assert deciding(facts) == {("roce", "transport.ib_timeout", "22")}
    assert [row["depends_on"] for row in rows("compare.csv")] == ["", "transport.ib_timeout"]
    assert [row["key"] for row in rows("assumptions.csv") if row["status"] == "decides"] == [
        "transport.ib_timeout"
    ]
    sentence = "transport.ib_timeout at 22, the job survives in roce"
    assert sentence in compared(twin_command, job, "mrc,roce", *outage)
    assert sentence in Path("out/report.html").read_text(encoding="utf-8")
    assert facts["assumptions"]["runs"] <= 4
    tried = {each["key"].removeprefix("transport.") for each in facts["assumptions"]["tried"]}
    assert tried >= {"remap_time", "early_timeout", "early_timeout_max"}

    words = ("mrc,roce,roce:ib_timeout=22", *outage, "--json", "--no-assumptions")
    facts = json.loads(compared(twin_command, job, *words))
    assert [row["survived"] for row in facts["rows"]] == [1, 0, 1]
    assert facts["assumptions"] is None and not Path("out/assumptions.csv").exists()


def test_a_win_that_turns_on_the_remap_time_names_it(twin_command, tmp_path):
    flows = {"op": "flows", "list": [{"from": 0, "to": 1, "size": "100kB"}]}
    scenario = {"fabric": {"gpus": 2, "planes": 2}, "workload": {"step": [flows]}}
    scenario["faults"] = [{"kind": "down", "target": "nic0/p0", "at": "1us"}]
    (tmp_path / "pair.yaml").write_text(json.dumps(scenario))
    words = (tmp_path / "pair.yaml", "mrc,mrc:remap_time=150ms", "--json")
    facts = json.loads(compared(twin_command, *words))
    assert facts["winners"]["fastest"] == "mrc"
    assert deciding(facts) == {("mrc", "transport.remap_time", "250ms")}


def test_a_tie_without_faults_costs_no_run(twin_command, job):
    facts = json.loads(compared(twin_command, job, "mrc,roce:ib_timeout=20", "--json"))
    assert facts["winners"] == {"fastest": None}
    assert (facts["assumptions"]["runs"], facts["assumptions"]["tried"]) == (0, [])
    why = {(e["transport"], e["key"]): e["why"] for e in facts["assumptions"]["not_tried"]}
    assert why["roce", "transport.ib_timeout"] == "set by you"
    assert why["mrc", "transport.remap_time"] == "cannot act here"


def test_a_close_race_tries_the_constants_of_a_healthy_network(twin_command, tmp_path):
    # Headers of 126 B beat those of 140 B by 2% of a small packet, and those of 146 B do not.
    flows = {"op": "flows", "list": [{"from": 0, "to": 1, "size": "2MB"}]}
    scenario = {"fabric": {"gpus": 2, "planes": 1}, "transport": {"mtu": 512}}
    (tmp_path / "pair.yaml").write_text(json.dumps(scenario | {"workload": {"step": [flows]}}))
    words = (tmp_path / "pair.yaml", "uet,uet:header=140B", "--json")
    facts = json.loads(compared(twin_command, *words))
    assert facts["winners"] == {"fastest": "uet"}
    assert ("uet", "transport.header", "146B") in deciding(facts)


def test_goodput_names_the_constant_that_its_lead_turns_on(twin_command, job, tmp_path):
    (tmp_path / "rates.yaml").write_text("host: {element: gpu, mtbf_hours: 2}")
    words = [
        "goodput",
        job,
        "--gpus",
        4,
        "--seeds",
        1,
        "--rates",
        tmp_path / "rates.yaml",
        "--local",
    ]
    words += ["--set", "workload.checkpoint_every=60s", "--set", "workload.restart_takes=30s"]
    pair = "roce:ib_timeout=20,roce"
    said = twin_command(*words, "--transports", pair, "--out", "out").stdout
    assert "does not lead" in said and "roce's transport.ib_timeout at 22" in said
    assert {row["depends_on"] for row in rows("goodput.csv")} == {"transport.ib_timeout"}
    # What it foretells is what a study at that end finds.
    twin_command(*words, "--transports", "roce:ib_timeout=22", "--out", "end")
    (direct,) = csv.DictReader(Path("end/goodput.csv").read_text().splitlines())
    assert f"against {float(direct['goodput']):.1%})" in said


def scores(**steps_s):
    return {
        label: Score(float(math.isinf(step_s)), step_s, 1.0, step_s - 1, 0.01)
        for label, step_s in steps_s.items()
    }


@pytest.mark.parametrize(
    ("usual", "moved", "winner", "said"),
    [
        (1.011, 1.009, "a", []),
        (1.5, 1.001, "a", ["a is no longer fastest"]),
        (1.5, 0.9, "a", ["b is fastest, not a"]),
        (1.009, 1.011, None, []),
        (1.0, math.inf, None, ["the job dies in b", "a is fastest"]),
    ],
)
def test_a_close_call_does_not_turn_on_the_noise(usual, moved, winner, said):
    before, after = scores(a=1.0, b=usual), scores(a=1.0, b=moved)
    assert winners_of(before, False) == {"fastest": winner}
    assert [each.words for each in changes_between(before, after, False)] == said
