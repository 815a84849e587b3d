"""Chakra traces, against the same ops written out and against sums of their times."""

import gzip
import pickle
import random
import sys

import pytest

from tests import needs
from tests.sim import US, flows, run, simulate
from tests.workloads.files import (
    chakra,
    collective,
    compute,
    job,
    peerless,
    process_groups,
    receive,
    send,
)
from twin.engine.plan import program_of
from twin.scenario import ScenarioError, load, save


def took_us(trace, **settings):
    return simulate(job(trace, **settings)).durations_ps[0] / US


@pytest.mark.parametrize(
    ("op", "size"), [("all_reduce", "1MiB"), ("all_to_all", "1MiB"), ("all_gather", "4MiB")]
)
@pytest.mark.parametrize("library", ["nccl", "ideal"])
def test_astra_sims_collectives_run_as_the_op_does(op, size, library):
    traced = simulate(job(needs.sample(f"chakra/astra_{op}_4npus_1MB") / op, library=library))
    assert traced.digest == run({"op": op, "size": size}, gpus=4, library=library).digest


def test_a_ring_of_sends_takes_its_hops_and_its_compute():
    ring = simulate(job(needs.sample("chakra/astra_custom_ring_allreduce_8npus_1MB"), gpus=8))
    hop = run(flows(*[(rank, (rank + 1) % 8, "128KiB") for rank in range(8)]), gpus=8)
    assert (ring.totals.delivered_bytes, ring.flows) == (8 * 14 * 131072, [])
    assert ring.durations_ps[0] == pytest.approx(14 * hop.durations_ps[0] + 49 * US, rel=0.05)


def test_a_capture_of_one_rank_is_folded_and_run_by_all():
    scenario = job(needs.sample("chakra/mlcommons_pytorch_chakra.0.et.gz"), gpus=2)
    result = simulate(scenario)
    assert len(program_of(scenario).nodes) < 20
    assert result.totals.delivered_bytes == 2 * 102_228_128 + (212_480 + 424) * 3 // 2
    last = result.collectives[-1]
    assert 292_828 * US <= result.durations_ps[0] <= 292_828 * US + last.duration_ps


def test_the_cpu_runs_beside_the_gpu_and_a_stream_does_one_thing_at_a_time(tmp_path):
    cpu, gpu = {"is_cpu_op": True, "tid": 1}, {"stream": 7}
    launches = [compute(30, **cpu), compute(100, **gpu), compute(30, after=[0], **cpu)]
    assert took_us(chakra(tmp_path, [*launches, compute(100, **gpu)])) == 200
    assert took_us(chakra(tmp_path, [compute(500, **cpu), compute(100, **gpu)])) == 500
    assert took_us(chakra(tmp_path, [compute(30, **cpu), compute(40, **cpu)])) == 70


@pytest.mark.parametrize("seed", range(8))
def test_folding_keeps_the_longest_path(tmp_path, seed):
    dice, nodes, ends = random.Random(seed), [], []
    for number in range(60):
        after = dice.sample(range(number)[-6:], min(number, dice.choice([0, 1, 1, 1, 2, 3])))
        us = dice.choice([0, 1, 5, 40])
        nodes.append(compute(us, after=after))
        ends.append(us + max((ends[each] for each in after), default=0))
    assert took_us(chakra(tmp_path, nodes)) == max(ends)


@pytest.mark.parametrize(
    ("name", "shares"),
    [("BROADCAST", 15), ("REDUCE", 15), ("SCATTER", 3), ("GATHER", 12), ("REDUCE_SCATTER", 12)],
)
def test_rooted_collectives_move_their_shares(tmp_path, name, shares):
    trace = chakra(tmp_path, *[[collective(name, 4000)]] * 4)
    assert simulate(job(trace)).totals.delivered_bytes == shares * 1000


def test_a_barrier_holds_all_until_the_last_is_there(tmp_path):
    early, late = [collective("BARRIER", 0), compute(900)], [compute(700), collective("BARRIER", 0)]
    assert 1600 < took_us(chakra(tmp_path, early, early, late)) < 1630


def test_calls_meet_by_group_and_by_tag(tmp_path):
    def reduced(group, size):
        return collective("ALL_REDUCE", size, pg_name=group)

    sender = [reduced("a", 600), send(2, 10, comm_tag=1), compute(500), send(2, 20, comm_tag=-1)]
    taker = [
        reduced("b", 80),
        receive(0, 20, comm_tag=-1),
        compute(300),
        receive(0, 10, comm_tag=1),
    ]
    trace = chakra(tmp_path, sender, [reduced("a", 600)], taker, [reduced("b", 80)])
    result = simulate(job(trace, gpus=16))
    assert result.totals.delivered_bytes == 2 * 600 + 2 * 80 + 30
    assert 800 * US < result.durations_ps[0] < 850 * US


def test_an_uneven_all_to_all_sends_each_ranks_own_size(tmp_path):
    trace = chakra(tmp_path, *([collective("ALL_TO_ALL", size)] for size in (0, 300, 6000)))
    assert simulate(job(trace)).totals.delivered_bytes == 2 * 100 + 2 * 2000


def test_any_way_to_name_it_gives_a_trace_that_is_saved_whole(tmp_path):
    prefix = chakra(tmp_path, [compute(5), send(1)], [receive(0)])
    plain, scenario = tmp_path / "job.1.et", job(prefix)
    assert scenario == job(tmp_path) == job(plain) == pickle.loads(pickle.dumps(scenario))
    (tmp_path / "job.1.et.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    zipped = job(prefix)
    saved = [load(save(each, tmp_path / "out")) for each in (scenario, zipped, scenario)]
    assert saved == [scenario, zipped, scenario]
    assert simulate(saved[0]).digest == simulate(saved[1]).digest


def reduced(size=8, **more):
    return collective("ALL_REDUCE", size, **more)


WORLD = '[{"pg_name": "0", "ranks": [], "group_size": 4}, {"pg_name": "1", "ranks": [0, 1]}]'
REFUSED = {
    r"job.0.et: rank 0, node 0: deadlock: it is in a dependency cycle, 0 -> 1 -> 0": [
        [compute(1, after=[1]), compute(1)]
    ],
    "rank 0, node 0: depends on node 9, which is not there": [[compute(1, after=[9])]],
    "rank 0, node 1: deadlock: this send to rank 1 with tag 0 has no receive in .*job.1.et": [
        [send(1), send(1)],
        [receive(0)],
    ],
    "rank 1, node 0: this receive of 2 bytes does not match the send": [[send(1)], [receive(0, 2)]],
    "rank 0, node 0: this send needs rank 2, whose file is missing": [[send(2)], [compute(1)]],
    "rank 1, node 0: this all_gather .* does not match the all_reduce .*rank 0, node 0": [
        [reduced()],
        [collective("ALL_GATHER", 8)],
    ],
    "rank 1, node 0: this all_reduce of 9 bytes does not match": [[reduced()], [reduced(9)]],
    "rank 0, node 1: deadlock: rank 1 never joins": [[reduced(), reduced()], [reduced()]],
    "rank 0, node 0: deadlock: this receive waits for the send in .*rank 1, node 1": [
        [receive(1), send(1)],
        [receive(0), send(0)],
    ],
    "deadlock: this all_reduce waits for the all_reduce in": [
        [reduced(pg_name="a"), reduced(pg_name="b")],
        [reduced(pg_name="b"), reduced(pg_name="a")],
    ],
    "deadlock: this all_reduce waits for the receive in .*rank 1, node 0": [
        [reduced(), send(1)],
        [receive(0), reduced()],
    ],
    "node 1: this all_reduce needs rank 2": [[process_groups(WORLD), reduced(pg_name="0")]] * 2,
    "node 1: this all_reduce is not one of all": [[process_groups(WORLD), reduced(pg_name="1")]],
    "files of rank 1 and up are missing": [[send(1)]],
    "node 0: its comm_size cannot be -1": [[reduced(-1)]],
    "has 5 ranks, and the job 4 GPUs": [[compute(1)]] * 5,
    "no compute time, and no traffic": [[compute(0)]],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_trace_that_cannot_run_is_refused(tmp_path, message):
    with pytest.raises(ScenarioError, match=message):
        job(chakra(tmp_path, *REFUSED[message]))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, pack):
    prefix = chakra(tmp_path, *[[compute(5), reduced()]] * 2)
    whole = pack((tmp_path / "job.1.et").read_bytes())
    for length in range(len(whole)):
        (tmp_path / "job.1.et").write_bytes(whole[:length])
        with pytest.raises(ScenarioError, match=r"job\.1\.et.*truncated"):
            job(prefix)


def test_missing_files_and_a_missing_package_are_named(tmp_path, monkeypatch):
    prefix = chakra(tmp_path, *[[compute(5)]] * 3)
    with pytest.raises(ScenarioError, match=r"no such file.*did you mean .*job\?"):
        job(tmp_path / "jobs")
    monkeypatch.setitem(sys.modules, "chakra.schema.protobuf", None)
    with pytest.raises(ScenarioError, match=r"pip install 'mrc-twin\[chakra\]'"):
        job(prefix)
    (tmp_path / "job.1.et").unlink()
    with pytest.raises(ScenarioError, match=r"job\.1\.et: rank 1 is missing"):
        job(prefix)


def timed(trace, **keys):
    return load({"fabric": {"gpus": 8}, "workload": {"trace": str(trace), **keys}})


@pytest.mark.parametrize(
    ("nodes", "keys", "us"),
    [
        ([compute(0, num_ops=989 * 10**9)], {}, 1000),
        ([compute(0, num_ops=312 * 10**9)], {"gpu": "a100", "efficiency": 0.5}, 2000),
        ([compute(0, num_ops=1979 * 10**9)], {"precision": "fp8"}, 1000),
        ([compute(0, num_ops=10, tensor_size=335 * 10**7)], {}, 1000),
        ([compute(70, num_ops=10**15), compute(0, num_ops=989 * 10**9)], {}, 1070),
        ([compute(0, after=[], num_ops=989 * 10**9) for _ in range(3)], {}, 3000),
    ],
)
def test_compute_without_a_duration_takes_what_the_gpu_needs(tmp_path, nodes, keys, us):
    scenario = timed(chakra(tmp_path, nodes), **{"efficiency": 1} | keys)
    assert simulate(scenario).durations_ps[0] / US == pytest.approx(us)
    assert load(save(scenario, tmp_path / "saved")) == scenario


def test_by_default_counted_compute_is_below_the_peak_rate(tmp_path):
    assert 1000 < took_us(chakra(tmp_path, [compute(0, num_ops=989 * 10**9)])) < 2000


def test_counted_compute_does_not_queue_behind_compute_that_waits_for_a_call(tmp_path):
    def work(after):
        return compute(0, after=after, num_ops=989 * 10**9)

    def rank(peer):
        return [receive(peer, after=[]), work([0]), work([]), send(peer, after=[2])]

    took_ps = simulate(timed(chakra(tmp_path, rank(1), rank(0)), efficiency=1)).durations_ps[0]
    assert took_ps / US == pytest.approx(2000, rel=0.02)


def test_the_gpus_keys_are_taken_only_where_they_count(tmp_path):
    trace = chakra(tmp_path, [compute(5)])
    named = timed(trace, gpu="b200")
    assert (timed(trace).fabric.gpus_per_node, named.fabric.gpus_per_node) == (1, 8)
    for scenario in (timed(trace), named):
        assert load(save(scenario, tmp_path / "saved")) == scenario
    for keys, message in (
        ({"efficiency": 0.5}, "has no effect"),
        ({"sequence": 8}, "needs `model`"),
        ({"precision": "fp4"}, "the h100 has only"),
    ):
        with pytest.raises(ScenarioError, match=message):
            timed(trace, **keys)


def test_compute_that_cannot_be_timed_is_refused(tmp_path):
    untimed = compute(0, name="aten::mm", inputs={"shapes": "[[64, 64], [64, 64]]"})
    with pytest.raises(ScenarioError, match="neither duration_micros nor num_ops"):
        job(chakra(tmp_path, [untimed, collective("ALL_REDUCE", 1000)]))
    with pytest.raises(ScenarioError, match="num_ops cannot be -1"):
        job(chakra(tmp_path, [compute(0, num_ops=-1)]))


def sent(trace):
    """Each send, as its source, its destination and its size."""
    tasks = (task for track in job(trace, 8).workload.trace.roles for task in track.tasks)
    ops = {op for op, _ in tasks if hasattr(op, "sources")}
    return sorted((op.sources[0], op.destinations[0], op.sizes_bytes[0]) for op in ops)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        (
            {"send": "c10d::send", "recv": "c10d::recv_"},
            "[[[9, 8, 0, 250, 4, 'cuda:0']], '<Object>', {}, 0]",
        ),
        (
            "record_param_comms",
            "[[[9, 8, 0, 250, 4, 'cuda:0']], 7, ['5', 'pp'], {}, '{}', [], [], 1, 2, 3]",
        ),
        ({"send": "nccl:send {1}->{0}", "recv": "nccl:recv {1}<-{0}"}, "[]"),
    ],
)
def test_the_hosts_op_names_a_peer_within_its_process_group(tmp_path, name, values):
    def stage(place, group):
        nodes = [
            process_groups(
                '[{"pg_name": "5", "ranks": [0, 2, 4]}, {"pg_name": "6", "ranks": [1, 3, 5]}]'
            )
        ]
        for kind, step in (("recv", -1), ("send", 1), ("recv", 1), ("send", -1)):
            if 0 <= (peer := place + step) < 3:
                label = name if isinstance(name, str) else name[kind].format(peer, place)
                inputs = {"values": values.format(peer, kind)}
                nodes.append(compute(1, is_cpu_op=True, name=label, inputs=inputs))
                nodes.append(peerless(kind, ctrl_deps=[len(nodes) - 1], pg_name=group))
        return nodes

    trace = chakra(tmp_path, *(stage(rank // 2, "56"[rank % 2]) for rank in range(6)))
    assert sent(trace) == [(a, b, 1000) for a in range(6) for b in range(6) if abs(a - b) == 2]


def test_a_peer_is_found_where_only_one_rank_can_be_it(tmp_path):
    pairs = [
        [peerless(kind, pg_name=g) for kind in kinds]
        for kinds in (("send", "recv"), ("recv", "send"))
        for g in "ab"
    ]
    assert sent(chakra(tmp_path, *pairs)) == [
        (0, 2, 1000),
        (1, 3, 1000),
        (2, 0, 1000),
        (3, 1, 1000),
    ]
    ring = [
        [peerless("send", 100 + rank), peerless("recv", 100 + (rank - 1) % 4)] for rank in range(4)
    ]
    assert sent(chakra(tmp_path, *ring)) == [
        (rank, (rank + 1) % 4, 100 + rank) for rank in range(4)
    ]
    chain = (
        [peerless("send")],
        [peerless("recv"), peerless("send")],
        [peerless("recv")],
        [compute(1)],
    )
    assert sent(chakra(tmp_path, *chain)) == [(0, 1, 1000), (1, 2, 1000)]


def test_a_peer_that_could_be_either_of_two_is_not_guessed(tmp_path):
    ring = [[peerless("send"), peerless("recv")] for _ in range(3)]
    with pytest.raises(ScenarioError, match="has no comm_dst, and it could be rank 1 or 2"):
        job(chakra(tmp_path, *ring))
    with pytest.raises(ScenarioError, match="no other rank has a receive left"):
        job(chakra(tmp_path, [peerless("send")], [compute(1)], [compute(1)]))


def test_a_run_folder_opens_although_its_capture_has_no_timing(tmp_path):
    untimed = compute(0, name="aten::mm", inputs={"shapes": "[[64, 64], [64, 64]]"})
    nodes = [untimed, collective("ALL_REDUCE", 1000)]
    (tmp_path / "trace").mkdir()
    chakra(tmp_path / "trace", nodes)
    text = "fabric: {gpus: 2}\nworkload: {trace: trace}\n"
    (tmp_path / "scenario.yaml").write_text(text)
    with pytest.raises(ScenarioError, match="neither duration_micros nor num_ops"):
        load(tmp_path)
    (tmp_path / "scenario.yaml").write_text("format: 1\n" + text)
    assert load(save(load(tmp_path), tmp_path / "again")).workload.trace.ranks == 2
