"""Each kind of file, with figures whose right reading is known."""

import json
import re
from pathlib import Path

import pytest

from tests import needs
from tests.study.calibrate.made_up import nccl_tests, written
from twin.scenario import ScenarioError
from twin.study.calibrate.readers import formats

TIMES_US = {1024: 31.5, 2**20: 88.25, 2**32: 17400.0}
TIMES_S = pytest.approx({size: time_us / 1e6 for size, time_us in TIMES_US.items()})


def read(text, name="out.txt"):
    return formats.read_files([Path(written(name, text))])


@pytest.mark.parametrize("op", ["all_reduce", "all_gather", "reduce_scatter", "all_to_all"])
@pytest.mark.parametrize("header", [True, False])
def test_the_figures_alone_give_the_collective_and_its_ranks(op, header):
    (sweep,) = read(nccl_tests(TIMES_US, 16, op, ["a", "b"], header)).sweeps
    assert (sweep.op, list(sweep.ranks), sweep.times_s) == (op, [16], TIMES_S)
    assert sweep.hosts == (("a", "b") if header else ())


@pytest.mark.parametrize(
    "change",
    [
        lambda text: re.sub("(?m)^", "[1,0]<stdout>:", text),
        lambda text: text.replace("      -1", "      -1[1,0]<stdout>:"),
        lambda text: re.sub("(?m)^", "  0: ", text),
        lambda text: re.sub("(?m)^", "2026-03-03T02:00:05.123Z ", text),
        lambda text: text.replace("      -1", "").replace("      0  ", "  2e-07  "),
        lambda text: text.replace("      -1", "      -1a:7:7 [0] NCCL INFO Launch mode\n"),
        lambda text: re.sub(r"#  Rank +([2-9]|1[0-3]) .*\n", "", text),
        lambda text: text.replace("   31.50    0.03    0.06", "   90.00    0.01    0.02", 1),
    ],
    ids=["tags", "tags within", "srun", "kubectl", "old", "interleaved", "cut", "disturbed"],
)
def test_nccl_tests_as_launchers_and_versions_print_them(change):
    clean = nccl_tests(TIMES_US, 16, hosts=["a", "b"])
    assert change(clean) != clean
    (sweep,) = read(change(clean)).sweeps
    assert (sweep.op, list(sweep.ranks), sweep.times_s) == ("all_reduce", [16], TIMES_S)


def test_a_collective_that_is_not_fitted_is_named_and_not_taken_for_another():
    pair = nccl_tests(TIMES_US, 2)
    found = read(pair + pair.replace("all_reduce", "sendrecv"))
    assert len(found.sweeps) == len(found.left_out) == 1
    with pytest.raises(ScenarioError, match="nothing to fit"):
        read(pair.replace("all_reduce", "sendrecv"))


def test_a_table_of_results():
    text = "Collective;GPUs;Size;Time (ms)\nAllReduce;8;1GiB;4,5\nall_reduce;8;2147483648;8,25\n"
    (sweep,) = read(text).sweeps
    assert sweep.times_s == pytest.approx({2**30: 0.0045, 2**31: 0.00825})


def test_megatron():
    line = (
        " [2026-03-03 02:00:05] iteration {:8}/  500 | consumed samples: 64 | elapsed time per "
        "iteration (ms): {} | global batch size: {} | lm loss: 9.7E+00 |\n"
    )
    text = "  seq_length ........ 8192\n  encoder_seq_length ...... 512\n  world_size ...... 64\n"
    text += line.format(10, 900.0, 32) + line.format(20, 1500.5, 64) + line.format(30, 1499.5, 64)
    (log,) = read(text).step_logs
    assert log.durations_s.tolist() == [1.5005, 1.4995]
    assert (log.averaged, log.gpus, log.job) == (10, 64, {"sequence": 8192, "global_batch": 64})


def test_torchtitan():
    line = "[rank0]:[titan] 2026-03-03 {} - root - INFO - \x1b[31mstep: {}  loss: 7.1  tps: {}  \n"
    text = line.format("23:59:50,000", 10, "4,096") + line.format("00:00:10,000", 20, "4,096")
    (log,) = read(text + line.format("00:00:35,000", 30, "3,277")).step_logs
    assert log.durations_s == pytest.approx([2, 2, 2.5], rel=1e-3)
    assert log.tokens_per_gpu == pytest.approx(8192, rel=1e-3)


def test_a_profile_gives_the_time_under_compute():
    def event(category, name, start, length, stream=7):
        times = {"ts": 1000 + start, "dur": length, "args": {"stream": stream}}
        return {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": stream} | times

    events = [
        event("user_annotation", "ProfilerStep#3", 0, 1000),
        event("kernel", "gemm", 100, 300),
        event("kernel", "gemm", 200, 300, stream=8),
        event("kernel", "ncclDevKernel_AllGather_RING_LL", 400, 400, stream=9),
    ]
    (profile,) = read(json.dumps({"traceEvents": events}), "trace.json").profiles
    (step,) = profile.steps
    assert (step.duration_s, step.compute_s) == pytest.approx((1000e-6, 400e-6))
    assert step.calls["all_gather", None] == pytest.approx((400e-6, 100e-6))


def test_public_samples():
    found = formats.read_file(needs.sample("nccl/aws_p4d_allreduce_with_nccl_info.log"))
    (sweep,), (log,) = found.sweeps, found.nccl_logs
    assert (len(sweep.times_s), sweep.times_s[2**32], log.channels) == (30, 0.183834, {16: 8})
    (sweep,) = formats.read_file(needs.sample("nccl/oci_gb300_128gpu_alltoall.txt")).sweeps
    assert (sweep.op, list(sweep.ranks)) == ("all_to_all", [128])


def test_other_files_and_large_ones_are_refused(monkeypatch):
    with pytest.raises(ScenarioError, match="holds no measurements"):
        read("Mar  3 02:00:05 leaf1 link down\n")
    monkeypatch.setattr(formats, "MOST_LOG_BYTES", 100)
    with pytest.raises(ScenarioError, match="limit of 100 B"):
        read(nccl_tests(TIMES_US, 16))


def test_nccl_tests_json_lists_one_gpu_of_each_process():
    results = [
        {"size": size, "out_of_place": {"time": time_us}, "in_place": {"time": 1.01 * time_us}}
        for size, time_us in ({0: 0.1} | TIMES_US).items()
    ]
    config = {"nthreads": 1, "ngpus": 4, "devices": [{"hostname": host} for host in "aabb"]}
    test = {"start_time": "", "args": ["/opt/all_gather_perf_mpi"], "config": config}
    (sweep,) = read(json.dumps(test | {"results": results})).sweeps
    assert (sweep.op, list(sweep.ranks), sweep.times_s) == ("all_gather", [16], TIMES_S)
    assert (sweep.hosts, sweep.ranks_per_host) == (("a", "b"), 8)
    with pytest.raises(ScenarioError, match=r"results\.0\.in_place\.time"):
        read(json.dumps(test | {"results": [{"size": 8, "in_place": {"cpu_time": 1}}]}))
