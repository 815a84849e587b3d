import gc
import weakref

import numpy as np
import pytest

from tests.sim import flows, scenario, simulate
from tests.verbs.pairs import cluster_of, noise, outline, pair, pair_in
from twin.verbs import Cluster

STORM = [
    {"kind": "loss", "target": "p*-t1-*", "rate": "3%", "at": "5us", "for": "300us"},
    {"kind": "reboot", "target": "p1-t0-0", "at": "12us", "for": "40us", "silent_for": "9us"},
]


@pytest.mark.parametrize("size_bytes", [1, 4096, 4097, 3_000_001])
@pytest.mark.parametrize("faults", [[], STORM])
def test_a_write_takes_as_long_as_the_same_flow_in_a_run(size_bytes, faults):
    same = scenario(flows((0, 9, f"{size_bytes}B")), faults=faults, seed=5)
    ends = pair_in(Cluster(same), size_bytes)
    ends.inbound.post_receive()
    ends.write(imm=0)
    ends.cluster.finish()
    assert ends.has_landed
    assert ends.cluster.now == ends.left.poll()[0].time == simulate(same).flows[0].finish_ps


def test_a_write_touches_only_its_span_and_tells_only_its_sender():
    ends = pair(20_000)
    ends.write(wr_id=2**64 - 1, source_offset=7, target_offset=1001, size_bytes=9000)
    ends.cluster.finish()
    expected = np.zeros(20_000, np.uint8)
    expected[1001:10_001] = ends.source.array[7:9007]
    assert np.array_equal(ends.target.array, expected)
    (done,) = ends.left.poll()
    assert (done.kind, done.qp, done.wr_id) == ("send", ends.outbound, 2**64 - 1)
    assert (done.size_bytes, done.imm, done.error) == (9000, None, None)
    assert ends.left.poll() == ends.right.poll() == []


@pytest.mark.parametrize("imm", [0, 2**31 - 1, 2**31, 2**32 - 1])
def test_an_immediate_arrives_with_no_data(imm):
    ends = pair(0)
    ends.inbound.post_receive(wr_id=3)
    ends.write(imm=imm)
    assert ends.cluster.wait()
    (done,) = ends.right.poll()
    assert (done.kind, done.qp, done.wr_id) == ("receive", ends.inbound, 3)
    assert (done.imm, done.size_bytes) == (imm, 0)


def test_completions_keep_their_order_and_follow_their_data_through_a_storm():
    count, piece = 600, 5000
    ends = pair(count * piece, faults=STORM, transport={"first_psn": 2**24 - 100})
    for index in range(count):
        span = {"source_offset": index * piece, "target_offset": index * piece}
        ends.write(wr_id=index, imm=index if index % 3 else None, size_bytes=piece, **span)
        ends.inbound.post_receive(wr_id=index)
    received = []
    while ends.cluster.wait():
        for done in ends.right.poll():
            whole = slice((done.imm + 1) * piece)
            assert np.array_equal(ends.target.array[whole], ends.source.array[whole])
            received.append((done.wr_id, done.imm))
    assert received == list(enumerate(index for index in range(count) if index % 3))
    assert outline(ends.left.poll()) == [("send", index, None) for index in range(count)]


def test_a_ring_all_reduce_of_the_programs_own_gives_numpys_sum():
    n, length = 5, 20_000
    cluster = cluster_of(n, faults=STORM)
    inputs = np.random.default_rng(1).integers(-1000, 1000, (n, n, length))
    nics = [cluster.open(rank) for rank in range(n)]
    buffers = [nic.register(own.copy()) for nic, own in zip(nics, inputs, strict=True)]
    inboxes = [nic.register(np.zeros((2 * n - 2, length), np.int64)) for nic in nics]
    links = [nics[rank].connect(nics[(rank + 1) % n]) for rank in range(n)]

    def send(rank, turn):
        outbound, inbound = links[rank]
        inbound.post_receive()
        span = {"source_offset": (rank - turn) % n * 8 * length, "target_offset": turn * 8 * length}
        inbox = inboxes[(rank + 1) % n]
        outbound.post_write(buffers[rank], inbox, imm=turn, size_bytes=8 * length, **span)

    for rank in range(n):
        send(rank, 0)
    while cluster.wait():
        for rank, nic in enumerate(nics):
            for turn in [done.imm for done in nic.poll() if done.kind == "receive"]:
                share = buffers[rank].array[(rank - 1 - turn) % n]
                share[:] = inboxes[rank].array[turn] + share * (turn < n - 1)
                if turn + 1 < 2 * n - 2:
                    send(rank, turn + 1)
    for buffer in buffers:
        assert np.array_equal(buffer.array, inputs.sum(axis=0))


def test_regions_and_qps_can_be_added_while_data_flows():
    cluster, pairs = cluster_of(), []
    for index in range(40):
        pairs.append(pair_in(cluster, 300_000 + index, nics=(index % 3, 3 + index % 11)))
        pairs[-1].write()
        cluster.advance("1us")
    cluster.finish()
    assert all(ends.has_landed for ends in pairs)


def test_hundreds_of_completions_at_one_instant_all_arrive():
    cluster = cluster_of(600, fabric={"planes": 1, "gpus_per_t0": 2})
    pairs = [pair_in(cluster, 8, nics=(nic, nic + 1)) for nic in range(0, 600, 2)]
    for ends in pairs:
        ends.write()
    assert cluster.wait()
    assert [len(ends.left.poll()) for ends in pairs] == [1] * 300


@pytest.mark.parametrize(
    "array",
    [np.array(2.5), np.arange(24.0).reshape(2, 3, 4), np.array([(1, 2.0)], "i2,f8"), noise(9)[2:7]],
)
def test_arrays_of_any_shape_and_type_are_filled_in_place(array):
    ends, blank = pair(), np.zeros_like(array)
    ends.outbound.post_write(ends.left.register(array), ends.right.register(blank))
    ends.cluster.finish()
    assert np.array_equal(blank, array)


def test_registered_memory_outlives_the_programs_references():
    ends, array = pair(), noise(100_000)
    watched = weakref.ref(array)
    ends.outbound.post_write(ends.left.register(array), ends.target)
    del array
    gc.collect()
    assert watched() is not None
    ends.cluster.finish()
    assert ends.has_landed
