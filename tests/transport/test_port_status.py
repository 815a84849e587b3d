"""A NIC that loses a port stops using it, and tells its peers."""

import pytest

from tests.transport.bench import CUT, MS, MTU, TICK, US, A, B, Bench, delay, drop, kinds
from twin.fabric import packet as pk
from twin.transport.nic import records

UPDATE = {"kind": "request", "endpoint_op": 0}
NO_STALL = {"stall_ticks": -1}
EVERY = set(range(8))


def planes_in_use(bench):
    since_ps = bench.now_ps
    return {
        packet.plane for packet in bench.write(32 * MTU).finish(500 * MS).sent(since_ps=since_ps)
    }


@pytest.mark.parametrize("nic", [A, B])
def test_a_port_that_is_down_at_either_end_is_not_used_until_it_is_back(nic):
    bench = Bench()
    bench.set_port(nic, 3, up=False)
    assert planes_in_use(bench.run(20 * US)) == EVERY - {3}
    bench.set_port(nic, 3, up=True)
    assert planes_in_use(bench.run(20 * US)) == EVERY
    assert [update.port_mask for update in bench.sent(**UPDATE)] == [0b11110111, 0b11111111]
    assert (len(bench.sent("response")), bench.traffic.retransmitted) == (2, 0)


def test_every_peer_is_told_once_after_the_delay():
    bench = Bench(pairs=[(A, B), (2, B)], port_status_delay="100us")
    bench.set_port(B, 0, up=False)
    bench.run(40 * US).set_port(B, 1, up=False)
    updates = bench.run(MS).sent(**UPDATE)
    assert [(u.destination, u.port_mask) for u in updates] == [(A, 0b11111100), (2, 0b11111100)]
    assert updates[0].sent_ps == 100 * US


def test_a_lost_update_is_repeated_when_the_peer_is_next_heard_from():
    bench = Bench(drop(**UPDATE, port_mask=0xFF, times=1))
    bench.set_port(B, 3, up=False)
    bench.run(20 * US).set_port(B, 3, up=True)
    assert len(bench.run(MS).sent(**UPDATE)) == 2
    assert planes_in_use(bench) == EVERY - {3}
    assert planes_in_use(bench.run(20 * US)) == EVERY
    assert len(bench.sent(**UPDATE)) == 3


def test_an_update_that_was_overtaken_is_ignored():
    bench = Bench(delay(10 * US, **UPDATE, times=1))
    bench.set_port(B, 3, up=False)
    bench.run(US).set_port(B, 3, up=True)
    assert planes_in_use(bench.run(50 * US)) == EVERY


def test_update_numbers_wrap():
    bench = Bench(CUT)
    for number, mask in ((30000, 1), (60000, 2), (5, 4), (65000, 8)):
        answers = bench.forge(pk.ENDPOINT_REQUEST, B, A, psn=number, port_mask=mask, **NO_STALL)
        assert (kinds(answers), answers[0].psn) == (["response"], number)
    assert {packet.plane for packet in bench.write(4 * MTU).run(5 * US).sent()} == {2}


def test_a_sender_probes_past_a_report_that_leaves_it_no_plane():
    bench = Bench()
    bench.forge(pk.ENDPOINT_REQUEST, B, A, psn=1, port_mask=0, **NO_STALL)
    (sent,) = bench.run(TICK - 1).write(1).finish().sent()
    (reply,) = bench.sent("probe reply")
    assert (sent.sent_ps, sent.plane) == (reply.arrival_ps, reply.plane)


def test_what_was_on_its_way_to_a_port_that_fails_is_resent():
    bench = Bench().write(3000 * MTU).run(30 * US)
    bench.set_port(B, 5, up=False)
    bench.finish(101 * MS)
    assert bench.sent(plane=5, since_ps=30 * US + bench.rtt_ps) == []
    assert bench.traffic.retransmitted == bench.transport.links.lost_data > 0
    assert (bench.traffic.placed, bench.recovery.timeouts) == (3000, 0)


def _set_ports(bench, nic, up):
    for plane in range(8):
        bench.set_port(nic, plane, up)


def test_a_nic_with_no_port_fails_for_want_of_a_path():
    bench = Bench()
    _set_ports(bench, A, up=False)
    bench.write(1).run(9000 * MS)
    assert bench.qp()["failure"] == records.NO_PATH


@pytest.mark.parametrize("nic", [A, B])
@pytest.mark.parametrize("lost", ["data", "ack"])
def test_a_qp_carries_on_after_its_remap_if_the_ports_return_during_its_last_retry(nic, lost):
    bench = Bench(drop(kind=lost, times=1))
    bench.write(1).run(20 * US)
    _set_ports(bench, nic, up=False)
    bench.run(8550 * MS)  # of 8,590
    assert bench.recovery.timeouts == 7
    _set_ports(bench, nic, up=True)
    bench.finish(limit_ps=100 * MS + 100 * US)


def _star(peers, **settings):
    """A has a QP to each peer, and loses a port at 1 us."""
    bench = Bench(pairs=[(A, peer) for peer in range(1, peers + 1)], **settings).run(US)
    bench.set_port(A, 3, up=False)
    return bench.run(50 * US)


@pytest.mark.parametrize("is_inward", [False, True])
@pytest.mark.parametrize(
    ("settings", "ends_ms"),
    [
        ({}, [100, 200, 300, 400, 500]),
        ({"remap_limit": "350ms"}, [100, 100, 200, 200, 300]),
        ({"remap_time": "0s"}, [0] * 5),
    ],
)
def test_qps_stall_at_both_ends_until_their_turn_is_over(is_inward, settings, ends_ms):
    bench = _star(5, timeout=8, **settings)  # whose retries last 2 ms
    for peer in range(1, 6):
        bench.write(1, **({"source": peer, "to": A} if is_inward else {"to": peer}))
    assert [packet.sent_ps // MS for packet in bench.finish(600 * MS).sent()] == ends_ms
    assert bench.recovery.timeouts == 0


def test_a_second_change_sends_only_the_qps_that_were_done_to_the_back():
    bench = _star(4).run(250 * MS)
    bench.set_port(A, 3, up=True)
    for peer in range(1, 5):
        bench.run(US).write(1, to=peer)
    sent = bench.finish(600 * MS).sent()
    assert {p.destination: p.sent_ps // MS for p in sent} == {3: 300, 4: 400, 1: 500, 2: 600}


def test_a_port_that_is_dead_from_the_start_costs_no_remap():
    bench = Bench()
    bench.set_port(B, 3, up=False)
    assert bench.run(20 * US).write(8 * MTU).finish(MS).recovery.qps_remapped == 0
