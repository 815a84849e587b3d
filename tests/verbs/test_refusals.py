import numpy as np
import pytest

from tests.verbs.pairs import cluster_of, pair
from twin import ScenarioError
from twin.verbs import Cluster, Time


@pytest.mark.parametrize(
    ("array", "error", "words"),
    [
        ([1, 2], TypeError, "NumPy array"),
        (np.zeros(8)[::2], ValueError, "contiguous"),
        (np.zeros((2, 3)).T, ValueError, "contiguous"),
        (np.frombuffer(b"abc", np.uint8), ValueError, "read-only"),
        (np.zeros(3, object), ValueError, "objects"),
    ],
)
def test_memory_that_cannot_be_written_in_place(array, error, words):
    with pytest.raises(error, match=words):
        cluster_of().open(0).register(array)


@pytest.mark.parametrize(
    ("keys", "error", "words"),
    [
        ({"size_bytes": 10_001}, ValueError, "size_bytes must be from 0 to 10000"),
        ({"size_bytes": -1}, ValueError, "size_bytes"),
        ({"source_offset": 1, "size_bytes": 10_000}, ValueError, "from 0 to 9999"),
        ({"source_offset": -1}, ValueError, "source_offset"),
        ({"target_offset": 10_001, "size_bytes": 0}, ValueError, "target_offset"),
        ({"target_offset": 9000, "size_bytes": 1001}, ValueError, "overrun"),
        ({"size_bytes": 8193}, ValueError, "max_write"),
        ({"size_bytes": 1.5}, TypeError, "whole number"),
        ({"imm": 2**32}, ValueError, "imm"),
        ({"imm": True}, TypeError, "imm"),
        ({"wr_id": "a"}, TypeError, "wr_id"),
    ],
)
def test_a_bad_write_posts_nothing(keys, error, words):
    ends = pair(10_000, transport={"max_write": "8KiB"})
    with pytest.raises(error, match=words):
        ends.write(**keys)
    assert not ends.cluster.wait()


def test_regions_of_the_wrong_nic_or_cluster():
    ends, other = pair(), pair()
    for source, target in ((ends.target, ends.source), (ends.source, other.target)):
        with pytest.raises(ValueError, match="must be registered with"):
            ends.outbound.post_write(source, target)
    with pytest.raises(TypeError, match=r"Nic\.register"):
        ends.outbound.post_write(ends.source.array, ends.target)


def test_connections_that_cannot_be_made():
    cluster = cluster_of(qps_per_nic=1)
    first, second, third, fourth = map(cluster.open, range(4))
    first.connect(second)
    for peer, words in (
        (third, "itself"),
        (cluster_of().open(1), "another"),
        (first, "nic0 has no"),
    ):
        with pytest.raises(ValueError, match=words):
            third.connect(peer)
    with pytest.raises(TypeError, match=r"Cluster\.open"):
        third.connect(3)
    with pytest.raises(ValueError, match="from 0 to 15"):
        cluster.open(16)
    third.connect(fourth)


@pytest.mark.parametrize(
    ("span", "error", "words"),
    [
        (5, TypeError, "unit"),
        (1e-6, TypeError, "unit"),
        ("5", ValueError, "no unit"),
        ("-1us", ValueError, "negative"),
        (Time("27d"), ValueError, "26 days"),
    ],
)
def test_bad_spans(span, error, words):
    with pytest.raises(error, match=words):
        cluster_of().advance(span)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"kind": "down", "target": "nic16"}, "no nic16"),
        ({"kind": "loss", "target": "nic1"}, "rate"),
        ({"kind": "down", "target": "nic1", "at": "soon"}, "not a time"),
        ({"kind": "down", "target": "nic1", "at": "9us"}, "has passed"),
    ],
)
def test_bad_faults(fault, words):
    cluster = cluster_of()
    cluster.advance("10us")
    with pytest.raises(ScenarioError, match=words):
        cluster.add_fault(fault)


def test_a_file_needs_no_workload_but_is_checked(tmp_path):
    path = tmp_path / "fabric.yaml"
    path.write_text("fabric: {gpus: 4}\n")
    assert Cluster(path).open(3).number == 3
    path.write_text("fabric: {gpus: 4, plains: 2}\n")
    with pytest.raises(ScenarioError, match="planes"):
        Cluster(path)
