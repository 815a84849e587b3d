import pytest

from tests.needs import sample
from tests.scenario.examples import refusal, scenario, written
from twin.engine.plan import program_of
from twin.scenario import FlowSpec

MOE = {"op": "moe", "tokens": 8, "hidden": 16}
MATRIX = "# two\nNodes 16\nConnections 2\n0->13 id 1 start 0 size 2000000\n13->0 size 7 start 1.5\n"


def op(**keys):
    return scenario(workload={"step": [keys]}).workload.step[0]


def op_refusal(**keys):
    return refusal(workload={"step": [keys]})


@pytest.mark.parametrize(
    ("ranks", "members"),
    [
        (None, list(range(64))),
        (0, [0]),
        ("0-3", [0, 1, 2, 3]),
        ("8-9, 0-1", [8, 9, 0, 1]),
        ([5, 2, "62-63"], [5, 2, 62, 63]),
    ],
)
def test_members_keep_their_order(ranks, members):
    assert list(op(op="all_gather", size="1MB", ranks=ranks).members(64)) == members


def test_defaults():
    workload = scenario().workload
    assert (workload.steps, workload.duration_ps) == (1, None)
    assert workload.library == "nccl"
    assert (workload.step[0].algorithm, workload.step[0].chunk_bytes) == (None, None)
    (ring,) = program_of(
        scenario(workload={"library": "ideal", "step": [{"op": "all_reduce", "size": "1MB"}]})
    ).nodes
    assert (ring.algorithm, ring.chunk_bytes) == ("ring", 131072)


def test_the_default_skew_shrinks_to_what_is_possible():
    assert op(**MOE, experts=64, top_k=2).skew == 1.1
    assert op(**MOE, experts=4, top_k=4).skew == 1
    assert op(**MOE, experts=16, top_k=15).skew == 16 / 15
    assert op(**MOE, experts=64, top_k=2, group_size=1).skew == 1


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"op": "allreduce"}, "did you mean all_reduce?"),
        ({"size": "1MB"}, "op: is missing"),
        ({"op": "compute"}, "time: is missing"),
        ({"op": "compute", "time": "1s", "group_size": 2}, "is a key of all_reduce"),
        ({"op": "compute", "time": "1s", "ranks": "0-64"}, "ranks are 0 to 63"),
        ({"op": "compute", "time": "1s", "ranks": "0-7,7"}, "rank 7 twice"),
        ({"op": "compute", "time": "1s", "ranks": "7-0"}, "write 0-7"),
        ({"op": "compute", "time": "1s", "ranks": []}, "is empty"),
        ({"op": "compute", "time": "1s", "ranks": [True]}, "true is not like"),
        ({"op": "all_reduce", "size": "1B", "group_size": 5}, "must divide the 64 ranks"),
        ({"op": "all_gather", "size": "1B", "algorithm": "tree"}, "ring or direct"),
        ({"op": "all_to_all", "size": "1B", "chunk": "1B"}, "leave it out"),
        ({"op": "permutation", "size": "1B", "group_size": 1}, "at least 2 ranks"),
        (MOE | {"experts": 2, "top_k": 3}, "at most experts"),
        (MOE | {"experts": 8, "top_k": 2, "skew": 4.1}, "at most 4:"),
        ({"op": "flows"}, "needs `list"),
        ({"op": "flows", "list": [], "file": "x.cm"}, "not both"),
        ({"op": "flows", "list": [{"from": 1, "to": 1, "size": "1B"}]}, "to itself"),
        ({"op": "flows", "list": [{"from": 1, "to": 64, "size": "1B"}]}, "list.0.to: there is no"),
        ({"op": "flows", "file": "absent.cm"}, "absent.cm: cannot be read"),
    ],
)
def test_bad_ops(keys, expected):
    assert expected in op_refusal(**keys)


def test_the_length_of_a_run():
    idle = [{"op": "compute", "time": 0}, {"op": "all_reduce", "size": "1MB", "group_size": 1}]
    day = [{"op": "compute", "time": "1d"}]
    assert "takes no time" in refusal(workload={"duration": "1s", "step": idle})
    assert "not both" in refusal(workload={"duration": "1s", "steps": 2, "step": day})
    assert "26 days" in refusal(workload={"steps": 27, "step": day})
    assert "at least one op" in refusal(workload={"step": []})


@pytest.mark.parametrize("content", [MATRIX, MATRIX.replace("\n", " \r\n").encode("utf-16")])
def test_a_connection_matrix(tmp_path, content):
    assert op(op="flows", file=written(tmp_path, content, "m.cm")).flows == (
        FlowSpec(source=0, destination=13, size_bytes=2_000_000),
        FlowSpec(source=13, destination=0, size_bytes=7, start_ps=1_500_000),
    )


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Nodes 16", "Nodes 65", "m.cm:2: has 65 nodes, but the job has only 64"),
        ("Nodes 16", "Nodes 13", "m.cm:4: a node must be a whole number from 0 to 12"),
        ("Nodes 16\n", "", "m.cm:1: the header lacks `Nodes N`"),
        ("Connections 2", "Connections 3", "m.cm:3: declares 3 connections, but the file has 2"),
        ("# two", "Failures 1", "m.cm:1: `Failures` above 0 is not supported"),
        ("id 1", "prio 1", "m.cm:4: `prio` is not supported"),
        ("start 1.5", "trigger 1", "m.cm:5: trigger 1 is never declared"),
        ("start 1.5", "", "m.cm:5: the flow lacks `start"),
        ("start 1.5", "start -1", "m.cm:5: start must be"),
        ("size 7", "sise 7", "did you mean size?"),
        ("size 7", "size 7.000", "could be read two ways"),
        ("size 7", "size 0", "m.cm:5: size"),
        ("13->0", "0->0", "m.cm:5: node 0 cannot send to itself"),
    ],
)
def test_a_bad_connection_matrix(tmp_path, old, new, expected):
    path = written(tmp_path, MATRIX.replace(old, new), "m.cm")
    assert expected in op_refusal(op="flows", file=path)


def test_htsims_own_matrices():
    incast = sample("htsim/upstream/gen_random_incast_8192n_8c_16us_1Ms.cm")
    workload = {"step": [{"op": "flows", "file": incast}]}
    flows = scenario(fabric={"gpus": 8192}, workload=workload).workload.step[0].flows
    assert len(flows) == 8
    assert flows[0] == FlowSpec(source=5734, destination=0, size_bytes=2**20, start_ps=4 * 10**6)
    assert "declares 3600" in op_refusal(op="flows", file=sample("htsim/upstream/a2a.cm"))
