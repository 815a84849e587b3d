"""The file that a calibration writes, and what later answers say of it."""

import json
from pathlib import Path

import pytest

import twin
from tests.study.calibrate.made_up import nccl_tests, written
from twin.scenario import save
from twin.scenario.calibration_status import status_of

SOURCE = """\
# Our cluster
fidelity: hybrid
fabric: {system: hgx-h100, gpus: 8}
workload:
  rank_map: ranks.txt  # from Slurm
  launch_time: 9us  # a guess
  step:
    - {op: compute, time: 1s}  # forward
    - {op: all_reduce, size: 1MB}

# What must hold
expect: {step_max: 5s}
"""
TIMES_US = {2**n: 40 + 2**n / 250e3 + 30 * (n > 19) for n in range(10, 33, 2)}


@pytest.fixture
def calibrated(calibrate):
    written("ranks.txt", "\n".join("01234567"))
    files = written("a\n#b", nccl_tests(TIMES_US, 8)), written("t.csv", "duration_s\n2\n2\n2.02\n")
    calibrate(written("s.yaml", SOURCE), *files, out="out/new.yaml")
    return "out/new.yaml"


def test_comments_and_paths_last_through_two_calibrations(calibrated, calibrate):
    calibrate(calibrated, written("c", nccl_tests(TIMES_US, 8)), "t.csv", out="again.yaml")
    for name, evidence in ((calibrated, "a#b"), ("again.yaml", "c")):
        text = Path(name).read_text(encoding="utf-8")
        assert all(line[line.index("#") :] in text for line in SOURCE.splitlines() if "#" in line)
        assert f"# a guess; calibrated: {evidence}: all-reduce on 8 GPUs" in text
        assert "\n\n# What must hold\nexpect:" in text
        assert text.count("calibration:") == text.count("tuning:") == 1
        assert twin.load(name).workload.rank_map.gpus == tuple(range(8))
    assert "a#b" not in text


def test_later_answers_state_the_error_and_what_changed(calibrated, twin_command):
    ran = twin_command("run", calibrated, "--local", "--no-metrics", "--out", "run")
    assert "1.0% on steps." in ran.stdout
    explained = json.loads(twin_command("explain", "run", "--json").stdout)["calibration"]
    assert (explained["step_error"], explained["changed"]) == (0.01, [])
    swept = twin_command("sweep", calibrated, "--vary", "workload.launch_time=1us", "--local")
    assert "Since then the fitted keys changed" in swept.stdout
    assert "Not calibrated" in twin_command("check", "s.yaml").stdout
    for keys, changed in (
        ({"seed": 2, "workload.steps": 9, "faults": [{"kind": "down", "target": "gpu1"}]}, ()),
        ({"workload.step.1.size": "2MB"}, ("the job",)),
        ({"fabric.gpus": 16}, ("the cluster",)),
    ):
        scenario = twin.load(calibrated, keys)
        assert status_of(scenario).changed == changed
        assert twin.load(save(scenario, "saved")) == scenario


def test_nothing_is_written_over(calibrated, twin_command):
    before = Path(calibrated).read_bytes()
    for flags in (["-o", calibrated], ["-o", "t.csv", "--overwrite"]):
        assert twin_command("calibrate", "s.yaml", "t.csv", *flags).exit_code == 2
    assert Path(calibrated).read_bytes() == before
