"""Steps that the twin made, or that have a known mean and spread."""

import json
from pathlib import Path

import numpy as np
import pytest

import twin
from tests.study.calibrate.made_up import steps_s, written

OPS = [{"op": "compute", "time": "1s"}, {"op": "all_reduce", "size": "64kB"}]
CLUSTER = {"fidelity": "hybrid", "fabric": {"system": "hgx-h100", "gpus": 8}}
JOB = {"model": "llama3-8b", "parallel": {"tp": 8}, "sequence": 1024}
ALL_TO_ALL = '"name": "ncclDevKernel_SendRecv", "args": {"Collective name": "all_to_all"}'


def table(durations_s):
    rows = (f"{number},{duration_s}\n" for number, duration_s in enumerate(durations_s))
    return written("steps.csv", "step,duration_s\n" + "".join(rows))


def megatron(durations_s, batch):
    line = "iteration {}/ 999 | elapsed time per iteration (ms): {:.1f} | global batch size: {} |\n"
    lines = (line.format(n, 1e3 * each, batch) for n, each in enumerate(durations_s, 1))
    return written("train.log", "".join(lines))


def test_it_recovers_compute_and_jitter_beside_warm_up_and_a_fault(calibrate):
    source = written("s.yaml", CLUSTER | {"workload": {"steps": 400, "step": OPS}})
    real = {"seed": 7, "workload.step.0.time": "1.5s", "workload.step.0.jitter": "3%"}
    durations_s = steps_s(source, **real)
    durations_s[0], durations_s[100:140] = 30, 1.3 * durations_s[100:140]
    found = calibrate(source, table(durations_s))
    op = twin.load("new.yaml").workload.step[0]
    assert op.time_ps == pytest.approx(1.5e12, rel=0.01)
    assert op.jitter == pytest.approx(0.03, rel=0.15)
    assert found["error"] < 0.005
    assert "steps 100 to 139" in found["findings"][0]["text"]


def test_a_spread_that_moves_all_gpus_is_no_huge_jitter(calibrate):
    source = written("s.yaml", CLUSTER | {"workload": JOB})
    real = {"workload.efficiency": "40%", "workload.global_batch": 16, "workload.steps": 3}
    noise = np.random.default_rng(1).normal(1, 0.01, 60)
    found = calibrate(source, megatron(steps_s(source, **real)[-1] * noise, 16))
    job = twin.load("new.yaml").workload
    assert (job.global_batch, job.jitter) == (16, 0.01)
    assert job.efficiency == pytest.approx(0.4, rel=0.01)
    assert any("moves all GPUs" in note for note in found["notes"])


def profile(name, compute_ms):
    """A gather of 100 ms, of which 40 lie under compute, and gradients that lie under none."""
    spans_ms = {
        "ProfilerStep#1": (0, 900),
        "gemm": (300 - compute_ms, compute_ms),
        "ncclDevKernel_AllGather_RING_LL": (260, 100),
        "ncclDevKernel_ReduceScatter_Sum_f32_RING_LL": (400, 200),
    }
    events = [
        {"ph": "X", "cat": "kernel" if stream else "user_annotation", "name": kernel, "pid": 0}
        | {"tid": stream, "ts": 1e3 * (1 + start), "dur": 1e3 * length}
        for stream, (kernel, (start, length)) in enumerate(spans_ms.items())
    ]
    return written(name, json.dumps({"traceEvents": events}))


def test_traces_give_the_overlap_or_a_slow_rank(calibrate):
    source = written("s.yaml", CLUSTER | {"workload": JOB})
    found = calibrate(source, profile("0.json", 200), table([0.02]))
    assert found["fitted"]["workload.overlap"]["value"] == "40%"
    found = calibrate(source, "0.json", profile("1.json", 250), out="other.yaml")
    assert found["fitted"] == {}
    assert found["findings"][0]["text"].startswith("1.json")


def test_steps_faster_than_the_gpus_bend_nothing(calibrate):
    found = calibrate(written("s.yaml", CLUSTER | {"workload": JOB}), table([0.02] * 3))
    assert (found["fitted"], found["findings"][0]["suggests"]) == ({}, "another job")


@pytest.mark.parametrize(
    ("log", "complaint"),
    [
        (lambda: megatron([1, 1], 64), "has global_batch 64, and the scenario 4"),
        (lambda: written("t.csv", "step,duration\n1,1500\n"), "no unit"),
    ],
)
def test_the_log_of_another_job_is_refused(twin_command, log, complaint):
    source = written("s.yaml", CLUSTER | {"workload": JOB | {"global_batch": 4}})
    result = twin_command("calibrate", source, log(), "-o", "new.yaml")
    assert result.exit_code == 2
    assert complaint in result.output


def with_arguments(**arguments):
    steps = Path(megatron([1, 1, 1], 4)).read_text(encoding="utf-8")
    lines = (f"  {name} ........ {value}\n" for name, value in arguments.items())
    return written("train.log", "".join(lines) + steps)


def test_megatrons_choices_are_not_left_to_the_efficiency(calibrate, twin_command):
    job = JOB | {"parallel": {"tp": 2, "pp": 2}}
    source = written("s.yaml", CLUSTER | {"workload": job})
    choices = {"fp8": "hybrid", "recompute_granularity": "full", "use_distributed_optimizer": False}
    calibrate(source, with_arguments(virtual_pipeline_model_parallel_size=2, **choices))
    new = twin.load("new.yaml").workload
    assert (new.precision, new.recompute, new.data_parallel) == ("fp8", "full", "plain")
    assert new.parallel.vp == 2
    for arguments, complaint in (
        ({"fp8": None}, "has precision bf16, and the scenario fp8"),
        ({"num_layers": 28}, "has layers 28, and the scenario's 32"),
        ({"num_experts": 64}, "has experts 64"),
    ):
        result = twin_command("calibrate", "new.yaml", with_arguments(**arguments), "-o", "b.yaml")
        assert complaint in result.output


def test_megatron_states_how_its_experts_are_folded(calibrate):
    job = JOB | {"model": "mixtral-8x7b", "parallel": {"tp": 2}}
    sizes = {"expert_model_parallel_size": 8, "expert_tensor_parallel_size": 1}
    calibrate(written("s.yaml", CLUSTER | {"workload": job}), with_arguments(**sizes))
    parallel = twin.load("new.yaml").workload.parallel
    assert (parallel.tp, parallel.ep, parallel.etp) == (2, 8, 1)


@pytest.mark.parametrize(
    "mesh",
    [
        "2-D device mesh with ['dp_replicate', 'dp_shard'], [2, 4]",
        "device mesh with parallelism: pp=1, dp_replicate=2, dp_shard=4, cp=1, tp=1, ep=1, etp=1",
    ],
)
def test_torchtitan_states_its_layout(calibrate, mesh):
    lines = [
        "CUDA capacity: NVIDIA H200 with 139.83GiB memory",
        f"Building {mesh}",
        "Building llama3 8B with ModelArgs(dim=4096, n_layers=32, n_heads=32)",
        "Applied HSDP to the model",
        "Training starts at step 1, with local batch size 2, global batch size 16, "
        "sequence length 512, total steps 9",
        "step: 1  loss: 7.3  memory: 49GiB  tps: 5,000 \n",
    ]
    source = written("s.yaml", CLUSTER | {"workload": {"model": "llama3-8b"}})
    found = calibrate(source, written("log", "\n".join(lines)))
    new = twin.load("new.yaml").workload
    assert (new.parallel.dp, new.data_parallel, new.shard_group) == (8, "fsdp", 4)
    assert (new.global_batch, new.micro_batch, new.sequence) == (16, 2, 512)
    assert any("ran on NVIDIA H200" in note for note in found["notes"])


def test_the_trace_of_another_job_fits_nothing(calibrate):
    trace = Path(profile("0.json", 200)).read_text(encoding="utf-8")
    trace = trace.replace('"name": "ncclDevKernel_AllGather_RING_LL"', ALL_TO_ALL)
    found = calibrate(written("s.yaml", CLUSTER | {"workload": JOB}), written("0.json", trace))
    assert (found["fitted"], found["findings"][0]["suggests"]) == ({}, "another job")
