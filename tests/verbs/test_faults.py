import pytest

from tests.verbs.pairs import cluster_of, outline, pair, pair_in
from twin.verbs import Time

FEW_RETRIES = {"timeout": 5, "linear_retries": 2, "exponential_retries": 0}


def in_state(qp, state):
    return [ev for ev in qp.evs() if ev.state == state]


def test_evs_name_every_path_to_the_peer():
    fabric = {"planes": 2, "gpus_per_t0": 4, "t1_per_plane": 3, "links_per_pair": 2}
    cluster = cluster_of(fabric=fabric, transport={"evs": 8, "backup_evs": 4})
    far, near = (pair_in(cluster, nics=(5, peer)).outbound.evs() for peer in (14, 6))
    assert sorted((ev.plane, ev.path, ev.link) for ev in far) == [
        (p, (f"p{p}-t0-1", f"p{p}-t1-{t1}", f"p{p}-t0-3"), link)
        for p in range(2)
        for t1 in range(3)
        for link in range(2)
    ]
    assert sum(ev.is_backup for ev in far) == 4
    assert {(ev.path, ev.state) for ev in near} == {((f"p{p}-t0-1",), "good") for p in range(2)}


def test_the_evs_of_a_dead_link_are_retired_and_come_back():
    ends = pair(30_000_000, fabric={"t1_per_plane": 4, "links_per_pair": 2})
    ends.write()
    ends.cluster.advance("20us")
    ends.cluster.add_fault({"kind": "blackhole", "target": "p2-t0-0/p2-t1-3:1", "for": "150us"})
    ends.cluster.advance("140us")
    retired = {(ev.path, ev.link) for ev in in_state(ends.outbound, "assumed_bad")}
    assert retired == {(("p2-t0-0", "p2-t1-3", "p2-t0-1"), 1)}
    for _ in range(3):
        ends.write()
    ends.cluster.finish()
    assert ends.has_landed
    assert in_state(ends.outbound, "assumed_bad") == []


def test_a_drain_denies_paths_from_its_time_to_its_end():
    ends = pair(names={"spine": "p4-t1-2"})
    ends.cluster.advance("1ms")
    at = ends.cluster.now + Time("5us")
    ends.cluster.add_fault({"kind": "drain", "target": "spine", "at": at, "for": Time("1us")})
    denied = []
    for span in ("4999999ps", "1ps", "1us"):
        ends.cluster.advance(span)
        denied.append({ev.path[1] for ev in in_state(ends.outbound, "denied")})
    assert denied == [set(), {"p4-t1-2"}, set()]


def test_a_new_qp_knows_what_is_already_down():
    faults = [{"kind": "down", "target": "p0-t1-1"}, {"kind": "down", "target": "nic9/p3", "at": 0}]
    cluster = cluster_of(faults=faults)
    cluster.advance("1ms")
    ends = pair_in(cluster, 2_000_000)
    assert {ev.path[1] for ev in in_state(ends.outbound, "denied")} == {"p0-t1-1"}
    ends.write()
    cluster.finish()
    assert ends.has_landed
    assert in_state(ends.outbound, "assumed_bad") == []


def test_clustermapper_denies_a_silent_link_with_no_traffic():
    ends = pair(clustermapper={"period": "100us"})
    ends.cluster.add_fault({"kind": "blackhole", "target": "nic0/p5"})
    ends.cluster.advance("1ms")
    assert in_state(ends.outbound, "denied") == [ev for ev in ends.outbound.evs() if ev.plane == 5]


@pytest.mark.parametrize(
    ("kind", "cause"), [("blackhole", "retries_exceeded"), ("down", "no_path")]
)
def test_a_failed_qp_flushes_its_requests_and_a_new_one_works(kind, cause):
    ends = pair(transport=FEW_RETRIES)
    ends.cluster.add_fault({"kind": kind, "target": "nic0", "for": "1ms"})
    ends.write(wr_id=1)
    ends.write(wr_id=2, imm=0)
    ends.outbound.post_receive(wr_id=3)
    ends.cluster.finish()
    assert outline(ends.left.poll()) == [
        ("qp_error", None, cause),
        ("send", 1, "flushed"),
        ("send", 2, "flushed"),
        ("receive", 3, "flushed"),
    ]
    assert (ends.outbound.error, ends.inbound.error) == (cause, None)
    assert ends.cluster.now == 3 * Time("1024ns") * 2**5

    ends.cluster.advance("1ms")
    ends.write(wr_id=4)
    ends.outbound.post_receive(wr_id=5)
    assert ends.cluster.wait()
    assert outline(ends.left.poll()) == [("send", 4, "flushed"), ("receive", 5, "flushed")]
    assert not ends.cluster.wait()
    assert not ends.target.array.any()

    ends.left.connect(ends.right)[0].post_write(ends.source, ends.target)
    ends.cluster.finish()
    assert ends.has_landed


def test_an_immediate_with_no_receive_fails_both_ends():
    ends = pair()
    ends.inbound.post_receive(wr_id=7)
    for wr_id in range(3):
        ends.write(wr_id=wr_id, imm=wr_id)
    ends.cluster.finish()
    assert outline(ends.right.poll()) == [("receive", 7, None), ("qp_error", None, "no_receive")]
    assert outline(ends.left.poll()) == [
        ("send", 0, None),
        ("qp_error", None, "no_receive"),
        ("send", 1, "flushed"),
        ("send", 2, "flushed"),
    ]
