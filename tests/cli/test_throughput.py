"""Tokens a second, MFU and the warning about memory, wherever results are shown."""

import csv
import json
from pathlib import Path

import pytest

# 6 FLOPs for each weight but the embedding's, and 6 x layers x hidden x sequence for attention.
TOKEN_FLOPS = 6 * (8.03e9 - 128_256 * 4096) + 6 * 32 * 4096 * 4096
TOKENS_PER_S = 8 * 4096 / 2
MFU = TOKENS_PER_S * TOKEN_FLOPS / (8 * 989e12)


@pytest.fixture
def job(tmp_path):
    workload = {"model": "llama3-8b", "parallel": {"tp": 1}, "global_batch": 8, "jitter": 0}
    workload |= {"step_time": "2s", "gpu": "h100"}
    path = tmp_path / "job.yaml"
    path.write_text(json.dumps({"fidelity": "hybrid", "fabric": {"gpus": 8}, "workload": workload}))
    return str(path)


def assert_throughput(figures):
    assert (figures["tokens_per_s"], figures["mfu"]) == pytest.approx((TOKENS_PER_S, MFU), 2e-3)


def test_a_run_shows_them_and_goes_on_without_the_memory(twin_command, job):
    plain = "--set", "workload.data_parallel=plain"
    result = twin_command("run", job, *plain, "--local", "--out", "run")
    summary = json.loads(Path("run/summary.json").read_text())
    assert_throughput(summary)
    assert summary["status"] == "completed"
    assert f"MFU {MFU:.1%}" in result.stdout
    assert "does not fit the GPU's memory" in result.stdout
    assert f"{summary['tokens_per_s']:,.0f}" in Path("run/report.html").read_text()
    assert "does not fit the GPU's memory" in twin_command("check", job, *plain).stdout


def test_check_knows_mfu_and_memory_only_of_a_named_gpu(twin_command, job):
    facts = json.loads(twin_command("check", job, "--json").stdout)
    assert_throughput(facts)
    assert facts["gpu_memory"]["fits"]
    facts = json.loads(twin_command("check", job, "--set", "workload.gpu=null", "--json").stdout)
    assert (facts["mfu"], facts["gpu_memory"]) == (None, None)


def test_sweeps_and_comparisons_have_them(twin_command, job):
    words = "--vary", "workload.overlap=0,1", "--local", "--out", "sweep"
    assert "Tokens/s" in twin_command("sweep", job, *words).stdout
    row = next(csv.DictReader(Path("sweep/sweep.csv").read_text().splitlines()))
    assert_throughput({name: float(row[name]) for name in ("tokens_per_s", "mfu")})
    words = "--transports", "mrc,uet", "--no-assumptions", "--local", "--json", "--out", "compare"
    assert_throughput(json.loads(twin_command("compare", job, *words).stdout)["rows"][0])
