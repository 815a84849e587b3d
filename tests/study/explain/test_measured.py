"""Measured step times: a run of another seed and compute time stands in for the cluster."""

import csv
import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

import twin
from tests import sim
from twin.io.times import TimeReader
from twin.scenario import ScenarioError
from twin.study.explain.measured import read_measured

START = datetime(2026, 3, 3, 2, tzinfo=UTC)
LOGGED = {"kind": "slow", "target": "gpu1", "factor": "50%", "at": "02:03", "for": "1min"}
UNLOGGED = {"kind": "slow", "target": "gpu4", "factor": "80%", "at": "02:07", "for": "1min"}
DRAINED = {"kind": "drain", "target": "<b>spare"}


def run(folder, time, jitter, faults, seed):
    step = {"op": "compute", "time": time, "jitter": jitter}, {"op": "all_reduce", "size": "64kB"}
    settings = {"fidelity": "hybrid", "start": START.isoformat(), "faults": faults, "seed": seed}
    settings["names"] = {"<b>spare": "p0-t1-0"}
    return twin.run(sim.scenario(*step, gpus=8, duration="10min", **settings), folder, local=True)


def test_the_fit_finds_the_cluster_and_what_the_log_lacks(tmp_path, twin_command):
    real = run(tmp_path / "real", "1.5s", "2%", [LOGGED, UNLOGGED], seed=5)
    with (real.folder / "steps.csv").open() as file:
        steps = [(float(row["start_s"]), float(row["duration_s"])) for row in csv.DictReader(file)]
    values = [[START.timestamp() + start_s + took_s, str(took_s)] for start_s, took_s in steps]
    answer = {"status": "success", "data": {"result": [{"metric": {}, "values": values}]}}
    Path("theirs.json").write_text(json.dumps(answer))
    ours = run(tmp_path / "twin", "1s", "0%", [LOGGED, DRAINED], seed=1).folder

    result = twin_command("explain", ours, "--measured", "theirs.json", "--json")
    found = json.loads(result.stdout)["measured"]
    fitted = twin.load(ours, set=found["fit"]["settings"]).workload.step[0]
    assert fitted.time_ps == pytest.approx(1.5e12, rel=0.01)
    assert fitted.jitter == pytest.approx(0.02, rel=0.2)
    assert found["mean_absolute_error"] < 0.04
    (stretch,) = found["unexplained"]
    assert (stretch["start_s"], stretch["end_s"]) == pytest.approx((420, 480), abs=4)
    assert stretch["gpu_hours"] == pytest.approx(8 * 12 / 3600, rel=0.15)
    assert found["overstated"] == []
    assert any("times the run's healthy one" in note for note in found["notes"])
    page = (ours / "explain.html").read_text()
    assert '<path class="measured" d="M' in page
    assert "Measured steps were slower than the twin" in page
    assert json.loads(result.stdout)["verdict"] in page
    assert re.search(r">&lt;b&gt;spare</td><td[^>]*>drain</td><td[^>]*>before the run<", page)


@pytest.mark.parametrize(
    "text",
    [
        "time,step_time_s\n2026-03-03T02:00:05Z,1.5\n2026-03-03T02:00:07Z,2.25\n",
        "Night\n\nDuration (ms);Timestamp\n2.250,0;1772503207\n;\n1.500,0;1772503205\n",
        '"Time","avg(x{job=""a""})"\n2026-03-03 02:00:05,1.5 s\n2026-03-03 02:00:07,2250 ms\n',
        "Run 4,Duration\nTime (JST),duration_s\n2026-03-03 11:00:05,1.5\n2026-03-03 11:00:07,2.25",
        "Wall time,Step,Value\n1772503205,1,1.5\n1772503206,2,NaN\n1772503207,3,2.25\n",
    ],
)
def test_tables_as_people_save_them(text):
    Path("steps.csv").write_text(text)
    measured = read_measured(Path("steps.csv"), TimeReader())
    assert (measured.ends_s - START.timestamp()).tolist() == [5, 7]
    assert measured.durations_s.tolist() == [1.5, 2.25]


def test_steps_without_times_follow_each_other():
    Path("steps.csv").write_text("step\tduration_ms\n999\t1500\n1,000\t2250\n")
    assert read_measured(Path("steps.csv"), TimeReader()).ends_s.tolist() == [1.5, 3.75]


@pytest.mark.parametrize(
    ("text", "durations_s"),
    [
        ('step,duration_s\n1,2.5\n2,"2,75"\n3,2.25\nTotal,7.5\n', [2.5, 2.75, 2.25]),
        ("step;duration_s\n1;2,125\n2;2,375\n", [2.125, 2.375]),
        ('step,duration_ms\n1,980.5\n2,"1,250"\n', [0.9805, 1.25]),
        ("step;duration_ms\n1;980,5\n2;1.250\n3;1\u202f500\n", [0.9805, 1.25, 1.5]),
        ("step,duration\n-,ms\n1,1500\n", [1.5]),
    ],
)
def test_numbers_as_people_write_them(text, durations_s):
    Path("steps.csv").write_text(text, encoding="utf-8")
    assert read_measured(Path("steps.csv"), TimeReader()).durations_s == pytest.approx(durations_s)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a,b,c\n1,2,3\n", "no column of step times"),
        ("time,duration_s\n", "no step times"),
        ("time,duration_s\n1772503205,soon\n", "steps.csv:2: 'soon'"),
        ("time,duration_s\n03/04/2026 10:00,1\n", "--day-first"),
        ('step,duration_ms\n1,"1,500"\n', "thousands or decimals"),
        ("step;duration_ms\n1;1.500\n", "steps.csv:2: .* write 1500 or 1.5 .column duration_ms"),
        ('step,duration_s\n1,950\n2,"1,050"\n', "steps.csv:3: .*thousands or decimals"),
        ("step,duration_s\n1,2.5\n2,2,75\n", "steps.csv:3: has more cells"),
        ("step,duration_s\n1,2 5\n", "'2 5' is not a number"),
    ],
)
def test_unclear_tables_are_refused(text, complaint):
    Path("steps.csv").write_text(text)
    with pytest.raises(ScenarioError, match=complaint):
        read_measured(Path("steps.csv"), TimeReader())


@pytest.mark.parametrize(
    "text",
    [
        "step,ms/step\n1,2500\nMax,2500\n",
        "step,duration (msec)\n1,2500\n",
        "step,duration,step_s\n1,99,2.5\n",
        "step,duration\n1,00:00:02.500\n",
        "time,step time (ms) avg\n3,2500\n",
        "time,us-east h100 rate(x[5m])\n3,2.5\n",
    ],
)
def test_units_in_titles(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    assert read_measured(tmp_path / "m.csv", TimeReader()).durations_s.tolist() == [2.5]


def test_a_training_log_has_its_own_clock_times(tmp_path):
    line = " [2026-03-03 02:00:0{}] iteration {}/ 9 | elapsed time per iteration (ms): {} |\n"
    (tmp_path / "log").write_text(line.format(5, 1, 1500.0) + line.format(7, 2, 2250.0))
    measured = read_measured(tmp_path / "log", TimeReader())
    assert (measured.ends_s - START.timestamp()).tolist() == [5, 7]
    assert measured.durations_s.tolist() == [1.5, 2.25]


def test_an_export_of_weights_and_biases(tmp_path):
    titles = (f"run-7 - iteration-time{each}" for each in ("", "__MIN", "__MAX"))
    (tmp_path / "m.csv").write_text(f"Step,{','.join(titles)}\n0,2.5,2,3\n")
    assert read_measured(tmp_path / "m.csv", TimeReader()).durations_s.tolist() == [2.5]
