"""Profiler traces as jobs, against a slow model of CUDA's streams and the same ops written out."""

import gzip
import random
from collections import defaultdict

import pytest

from tests import needs
from tests.sim import US, flows, run, simulate
from tests.workloads.profiles import MAIN, NCCL, Profile
from twin.engine.plan import program_of
from twin.scenario import ScenarioError, load, save
from twin.scenario.workload import kineto
from twin.scenario.workload.trace_program import trace_warnings
from twin.study.compare.variants import Original
from twin.study.sweep.grid import grid
from workloads.traces.kineto_file import read_kineto
from workloads.traces.timeline import stretches

MB = 2**20


def job(trace, gpus=4, fabric=(), **keys):
    workload = {"trace": str(trace), "library": "ideal", **keys}
    return load({"fabric": {"gpus": gpus, **dict(fabric)}, "workload": workload})


def took_us(trace, **settings):
    return simulate(job(trace, **settings)).durations_ps[0] / US


def captured(script, call_us, rank=0, world_size=4):
    """Plays a host's commands as CUDA would, where the nth call takes call_us[n]."""
    profile, host, free, ends = Profile(rank, world_size), 1.0, defaultdict(float), []
    for command, *values in script:
        if command == "host":
            host += values[0]
        elif command == "kernel":
            start = max(host, free[MAIN])
            profile.kernel(host, start, values[0])
            free[MAIN] = start + values[0]
        elif command == "call":
            start, time = max(host, free[MAIN], free[NCCL]), call_us[len(ends)]
            profile.call(*values[:2], host, start, time, *values[2:])
            ends.append(start + time)
            free[NCCL] = ends[-1]
        elif command == "wait":
            profile.api("cudaStreamWaitEvent", host, 0.1)
            free[MAIN] = max(free[MAIN], ends[-1])
        else:
            profile.api("cudaDeviceSynchronize", host, max(host, *free.values()) - host)
            host = max(host, *free.values())
        host += 1
    profile.step(1, 0, host)
    return profile, max(host, *free.values())


def replayed_us(step, call_us):
    ends, times = [], iter(call_us)
    for call, time_ps, after in stretches(step):
        start = max((ends[each] for each in after), default=0)
        ends.append(start + (next(times) if call else time_ps / US))
    return max(ends)


def random_script(draw):
    script = [("kernel", 100)]
    for _ in range(12):
        script.append(("call", "allreduce", MB))
        for _ in range(draw.randrange(4)):
            script += [("host", draw.choice([0, 0, 300])), ("kernel", draw.uniform(50, 400))]
        script += draw.choice([[], [("wait",), ("kernel", 80)], [("sync",), ("kernel", 80)]])
    return [*script, ("wait",), ("kernel", 50)]


@pytest.mark.parametrize("seed", range(20))
def test_a_step_captured_on_one_network_gives_the_step_on_another(seed):
    draw = random.Random(seed)
    script = random_script(draw)
    here, there = ([draw.uniform(5, 900) for _ in range(12)] for _ in range(2))
    (step,) = read_kineto(captured(script, here)[0].document(), "t.json").steps
    for call_us in (here, there, [1] * 12, [5000] * 12):
        assert replayed_us(step, call_us) == pytest.approx(captured(script, call_us)[1], rel=0.005)


@pytest.mark.parametrize("name", ["nccl_data", "sampled_rank-0"])
def test_the_captured_durations_give_back_a_real_step(name):
    for step in kineto.open_kineto(needs.sample(f"kineto/{name}.json.gz")).steps:
        call_us = [call.duration_ps / US for call in step.calls]
        assert replayed_us(step, call_us) == pytest.approx(step.duration_ps / US, rel=1e-4)


def blocking(op="allreduce", size_bytes=MB, group=None, compute_us=100):
    return [("kernel", compute_us), ("call", op, size_bytes, group), ("wait",), ("kernel", 50)]


@pytest.mark.parametrize(
    ("name", "op"),
    [("allreduce", "all_reduce"), ("_allgather_base", "all_gather"), ("all_to_all", "all_to_all")],
)
def test_a_call_takes_the_twins_time_and_not_its_captured_one(tmp_path, name, op):
    path = captured(blocking(name), [9000])[0].save(tmp_path / "t.json.gz")
    alone_us = run({"op": op, "size": "1MiB"}, gpus=4).durations_ps[0] / US
    assert took_us(path) == pytest.approx(151 + alone_us, rel=0.002)


def test_one_rank_stands_for_the_grid_that_its_groups_imply(tmp_path):
    script = blocking(group=[4, 5]) + blocking("_allgather_base", group=[1, 3, 5, 7])
    path = captured(script, [10, 10], 5, 8)[0].save(tmp_path / "t.json")
    nodes = program_of(job(path, gpus=16)).nodes
    assert {n.name: n.groups.rows.tolist() for n in nodes if n.name != "compute"} == {
        "all_reduce": [[0, 1], [2, 3], [4, 5], [6, 7]],
        "all_gather": [[0, 2, 4, 6], [1, 3, 5, 7]],
    }


def test_a_slow_rank_holds_up_the_others_and_a_run_folder_keeps_every_file(tmp_path):
    for rank, compute_us in enumerate([100, 100, 700, 100]):
        profile, _ = captured(blocking(compute_us=compute_us), [730 - compute_us], rank)
        profile.save(tmp_path / "ranks" / f"host_{9 - rank}.pt.trace.json")
    (tmp_path / "ranks" / "settings.json").write_text('{"lr": 1}')
    alone_us = run({"op": "all_reduce", "size": "1MiB"}, gpus=4).durations_ps[0] / US
    assert 751 < took_us(tmp_path / "ranks") <= 751 + alone_us
    (tmp_path / "run").mkdir()
    save(job(tmp_path / "ranks"), tmp_path / "run" / "scenario.yaml")
    assert load(tmp_path / "run" / "scenario.yaml").workload == job(tmp_path / "ranks").workload


def test_the_step_of_median_length_is_replayed(tmp_path):
    profile = Profile(world_size=1)
    for number, (start, time) in enumerate([(0, 900), (900, 300), (1200, 200)]):
        profile.step(number, start, time)
        profile.kernel(start + 1, start + 1, time - 1)
    assert took_us(profile.save(tmp_path / "t.json")) == 300


def stage(rank, folder):
    """A stage of two, on ranks 0-1 and 2-3, that passes one microbatch there and back."""
    profile, group = Profile(rank, 4), [rank % 2, rank % 2 + 2]
    if rank < 2:
        profile.kernel(1, 1, 100)
        profile.batch([("send", MB, 1), ("recv", MB, 1)], 3, 101, 5000, group)
        profile.kernel(4, 5101, 100)
        profile.batch([("send", 64, 1)], 6, 5201, 5, group)
    else:
        profile.batch([("recv", MB, 0)], 1, 1, 2000, group)
        profile.kernel(2, 2001, 300)
        profile.batch([("send", MB, 0)], 4, 2301, 2800, group)
        profile.batch([("recv", 64, 0)], 6, 5101, 105, group)
    profile.step(1, 0, 10)
    return profile.save(folder / f"rank{rank}.json")


def test_a_pipeline_needs_a_trace_of_each_stage(tmp_path):
    with pytest.raises(ScenarioError, match=r"pipeline of 2 stages.*the ranks 2$"):
        job(stage(1, tmp_path))
    stage(2, tmp_path)
    result = simulate(job(tmp_path))
    assert result.totals.delivered_bytes == 4 * MB + 2 * 64
    hop_us = run(flows((0, 2, "1MiB")), gpus=4).durations_ps[0] / US
    assert result.durations_ps[0] / US == pytest.approx(501 + 2 * hop_us, rel=0.01)
    stage(0, tmp_path), stage(3, tmp_path)
    assert simulate(job(tmp_path)).durations_ps == result.durations_ps


def test_one_rank_stands_for_a_ring_of_sends(tmp_path):
    profile = Profile(0, 8)
    profile.batch([("send", MB, 1), ("recv", MB, 3)], 1, 1, 50, [0, 2, 4, 6])
    nodes = program_of(job(profile.save(tmp_path / "t.json"), gpus=8)).nodes
    (ring,) = (node for node in nodes if node.name == "send")
    assert dict(zip(ring.sources, ring.destinations, strict=True)) == {
        rank: (rank + 2) % 8 for rank in range(8)
    }


def unsized(folder):
    """Rank 0 waits 600 us for rank 1, and then the call takes 200."""
    for rank, compute_us in enumerate([100, 700]):
        script = blocking(size_bytes=None, compute_us=compute_us)
        captured(script, [900 - compute_us], rank, 2)[0].save(folder / f"{rank}.json")
    return folder


def test_a_call_without_a_size_moves_what_fits_its_least_time(tmp_path):
    scenario = job(unsized(tmp_path))
    assert simulate(scenario).durations_ps[0] / US == pytest.approx(951, rel=0.03)
    assert "1 of its calls have no size" in next(trace_warnings(scenario))
    given = simulate(job(tmp_path, trace_rate="80Gbps"))
    assert given.totals.delivered_bytes == 2 * 10**10 * 200 // 10**6


@pytest.fixture
def source(tmp_path):
    """Two calls without sizes, of which one takes NVLink and the other the fabric."""
    profile = captured([*blocking(group=[0, 1]), *blocking(group=[0, 2])], [200, 200])[0]
    for event in profile.events:
        event["args"].pop("In msg nelems", None)
    profile.save(tmp_path / "t.json")
    path = tmp_path / "s.yaml"
    path.write_text("fabric: {gpus: 4, gpus_per_node: 2}\nworkload: {trace: t.json}")
    return path


def sizes_of(scenario):
    return [node.size_bytes for node in program_of(scenario).nodes if node.name != "compute"]


SLOW = {"fabric.link_rate": "25Gbps"}


def test_those_sizes_are_kept_on_every_other_fabric(source, tmp_path):
    own = sizes_of(load(source))
    assert own[0] > 2 * own[-1] > MB
    folder = save(load(source), tmp_path / "run")
    assert load(folder) == load(source)
    points = grid(str(source), {}, {"fabric.link_rate": ["100Gbps", "25Gbps"]})
    variant = Original(str(source), {}).variant({"link_rate": "25Gbps"}, {}).scenario
    for other in (load(source, SLOW), load(folder, SLOW), variant, *(p.scenario for p in points)):
        assert sizes_of(other) == own
    assert "keep those of the file's fabric" in next(trace_warnings(load(source, SLOW)))


def test_an_edited_fabric_sizes_them_anew_and_says_so(source, tmp_path):
    own, anew = load(source), load(source, SLOW | {"workload.trace_sizes": None})
    save(own, tmp_path / "run")
    source.write_text(source.read_text().replace("gpus: 4", "gpus: 4, link_rate: 25Gbps"))
    assert sizes_of(load(source)) == sizes_of(anew) != sizes_of(own)
    assert "Editing the fabric changes those sizes" in next(trace_warnings(load(source)))
    assert sizes_of(load(source, {"workload.trace_sizes": "run/trace.sizes"})) == sizes_of(own)


@pytest.mark.parametrize(
    ("text", "message"),
    [("5 5\n5 5\n", "sizes of another trace"), ("5,5", ":1: needs a"), (" " * 999, "too long")],
)
def test_sizes_that_are_not_the_traces_are_refused(source, text, message):
    source.with_name("x.sizes").write_text(text)
    with pytest.raises(ScenarioError, match=message):
        load(source, {"workload.trace_sizes": "x.sizes"})


def test_a_rate_is_refused_where_every_call_has_a_size(tmp_path):
    path = captured(blocking(), [10])[0].save(tmp_path / "t.json")
    with pytest.raises(ScenarioError, match="trace_rate: needs a trace with calls that have no"):
        job(path, trace_rate="80Gbps")


def test_the_traces_gpu_gives_the_fabric_its_nodes(tmp_path):
    profile = captured(blocking(), [10], world_size=16)[0]
    assert job(profile.save(tmp_path / "t.json"), gpus=16).fabric.gpus_per_node == 1
    profile.gpu = "NVIDIA A100-SXM4-80GB"
    scenario = job(profile.save(tmp_path / "t.json"), gpus=16)
    assert (scenario.workload.gpu, scenario.fabric.gpus_per_node) == ("a100", 8)


def test_files_that_disagree_are_not_mixed(tmp_path):
    captured(blocking(), [10], 0)[0].save(tmp_path / "0.json")
    captured(blocking() + blocking(), [10, 10], 1)[0].save(tmp_path / "1.json")
    assert "rank 1 stands for all, since the files disagree" in next(trace_warnings(job(tmp_path)))
    assert took_us(tmp_path) == took_us(tmp_path / "1.json")


@pytest.mark.parametrize(
    ("rank", "world_size", "message"),
    [
        (0, 4, "is of rank 0, as .* is"),
        (1, 2, "a job of 2 ranks"),
        (7, 4, "is of rank 7, in a job"),
    ],
)
def test_a_folder_holds_one_capture(tmp_path, rank, world_size, message):
    captured(blocking(), [10])[0].save(tmp_path / "a.json")
    captured(blocking(), [10], rank, world_size)[0].save(tmp_path / "b.json")
    with pytest.raises(ScenarioError, match=message):
        job(tmp_path)


def test_too_many_ranks_a_cut_file_and_a_large_one_are_refused(tmp_path, monkeypatch):
    path = captured(blocking(), [10], world_size=8)[0].save(tmp_path / "t.json")
    with pytest.raises(ScenarioError, match="the trace has 8 ranks, and the job 4 GPUs"):
        job(path)
    path.write_text(path.read_text()[:-9])
    with pytest.raises(ScenarioError, match=r"t\.json:1: is not valid JSON"):
        job(path)
    monkeypatch.setattr(kineto, "FILE_BYTES", 1000)
    (tmp_path / "t.json.gz").write_bytes(gzip.compress(b" " * 1001))
    with pytest.raises(ScenarioError, match="more than the limit of 1 kB"):
        job(tmp_path / "t.json.gz")


def table(path, *rows):
    import pyarrow.parquet

    columns = ("rank", "stage", "dp_rank", "step", "optype", "start_ts", "duration")
    entries = [dict(zip(columns, row, strict=True)) for row in rows]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(entries), path)
    return path


def test_a_table_of_operations_runs_as_a_pipeline_whose_waits_are_the_twins(tmp_path):
    path = table(
        tmp_path / "t.parquet",
        (0, 0, 0, 5, "forward-compute", 0.0, 0.001),
        (0, 0, 0, 5, "forward-send", 0.001, 0.0001),
        (2, 1, 0, 5, "forward-recv", 0.0, 0.0011),
        (2, 1, 0, 5, "forward-compute", 0.0011, 0.002),
    )
    assert took_us(path) == pytest.approx(3100, rel=0.005)
    assert simulate(job(path, trace_rate="8Gbps")).totals.delivered_bytes == 2 * 100_000
    assert took_us(path, trace_rate="8Gbps") == pytest.approx(3000, rel=0.005)
    with pytest.raises(ScenarioError, match="row 1: optype 'nap' is not one of"):
        job(table(path, (0, 0, 0, 5, "nap", 0.0, 0.001)))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ScenarioError, match="is damaged, or is not a Parquet file"):
        job(path)
