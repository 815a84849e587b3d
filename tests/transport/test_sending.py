"""How Writes become packets, and how those share planes, EVs and the NIC."""

from collections import Counter

import pytest

from tests.transport.bench import CUT, MTU, NOMINAL, US, A, B, Bench, psns
from twin.fabric import packet as pk


@pytest.mark.parametrize(
    ("size", "imm", "opcodes", "payloads"),
    [
        (0, None, [0xCA], [0]),
        (1, 7, [0xCB], [1]),
        (MTU, None, [0xCA], [MTU]),
        (MTU + 1, None, [0xC6, 0xC8], [MTU, 1]),
        (2 * MTU, 7, [0xC6, 0xC9], [MTU, MTU]),
        (3 * MTU + 6, 7, [0xC6, 0xC7, 0xC7, 0xC9], [MTU, MTU, MTU, 6]),
    ],
)
def test_a_write_is_cut_at_the_mtu(size, imm, opcodes, payloads):
    packets = Bench().write(size, imm, va=5000).finish().sent()
    assert [(p.opcode, p.payload_bytes) for p in packets] == list(
        zip(opcodes, payloads, strict=True)
    )
    for psn, packet in enumerate(packets):
        assert (packet.psn, packet.va, packet.dmalen) == (psn, 5000 + psn * MTU, size)
        padding, immediate = -packet.payload_bytes % 4, 4 * (packet.opcode in (0xC9, 0xCB))
        assert packet.frame_bytes == 142 + packet.payload_bytes + padding + immediate


def test_msn_counts_messages_and_rqmsn_counts_immediates():
    bench = Bench().write(2 * MTU, imm=1).write(1).write(1, imm=2).finish()
    assert [packet.msn for packet in bench.sent()] == [1, 1, 2, 3]
    assert [packet.rqmsn for packet in bench.sent() if packet.msn != 2] == [1, 1, 2]


@pytest.mark.parametrize(
    ("trimming", "dscps"),
    [(True, [pk.TRIMMABLE, pk.TRIMMABLE_RETX]), (False, [pk.NO_TRIM, pk.NO_TRIM])],
)
def test_a_resend_differs_only_in_rtx_class_and_path(trimming, dscps):
    bench = Bench(CUT, fabric={"trimming": trimming}).write(100, imm=9, va=64).run(US)
    (first,) = bench.sent()
    (second,) = bench.nack(first, 0x0A)
    assert [first.dscp, second.dscp] == dscps
    assert (first.resent, second.resent) == (False, True)
    for field in ("opcode", "psn", "va", "dmalen", "imm", "msn", "rqmsn", "frame_bytes"):
        assert getattr(first, field) == getattr(second, field)


def test_one_packet_takes_exactly_the_base_rtt():
    bench = Bench().write(MTU).finish()
    assert bench.sent("sack")[0].arrival_ps == bench.rtt_ps


def test_every_ev_takes_a_turn_before_any_takes_another():
    packets = Bench().write(128 * 20 * MTU).finish().sent()
    orders = set()
    for plane in range(8):
        evs = [packet.ev for packet in packets if packet.plane == plane]
        assert len(evs) == 16 * 20
        assert len(set(evs)) == 16
        for start in range(0, len(evs), 16):
            assert len(set(evs[start : start + 16])) == 16
            orders.add(tuple(evs[start : start + 16]))
    assert len(orders) > 8, "the order is shuffled now and then"
    assert len({p.path for p in packets}) == len({(p.ev, p.path) for p in packets}) == 128


def test_evs_share_paths_evenly_where_paths_are_few():
    packets = Bench(fabric={"t1_per_plane": 4}).write(256 * MTU).finish().sent()
    assert Counter(p.path for p in packets) == {(p, u): 8 for p in range(8) for u in range(4)}


def test_the_seed_chooses_the_paths():
    def paths(seed):
        return [p.path for p in Bench(seed=seed).write(128 * MTU).finish().sent()]

    assert paths(1) == paths(1)
    assert set(paths(1)) != set(paths(2))


def test_lone_packets_rotate_over_the_planes():
    bench = Bench()
    for _ in range(8):
        bench.write(1).finish()
    assert sorted(packet.plane for packet in bench.sent()) == list(range(8))


def test_a_stream_keeps_every_port_busy():
    bench = Bench().write(2000 * MTU).finish()
    free_ps = [0] * 8
    for packet in bench.log[: bench.log.index(bench.sent()[-1]) + 1]:
        if packet.source == A:
            assert packet.sent_ps == free_ps[packet.plane]
            free_ps[packet.plane] += (packet.frame_bytes + 20) * 80


def test_only_the_last_packet_before_going_idle_asks_for_a_sack():
    bench = Bench().write(20 * MTU).write(20 * MTU).finish()
    assert psns(bench.sent(asks=True)) == [39]


def test_the_first_window_is_one_and_a_half_bdps_and_ends_with_a_request():
    bench = Bench(CUT).write(1000 * MTU).run(100 * US)
    window_bytes = 1.5 * 800e9 / 8e12 * bench.rtt_ps
    assert len(bench.sent()) == -(-window_bytes // NOMINAL)
    assert bench.sent(asks=True) == bench.sent()[-1:]


def test_every_packet_asks_when_the_window_is_under_the_sack_threshold():
    bench = Bench(sack_threshold="100MB").write(30 * MTU).finish()
    assert len(bench.sent(asks=True)) == 30


def test_qps_take_turns_packet_by_packet():
    bench = Bench(pairs=[(A, peer) for peer in (1, 2, 3)])
    for peer, packets in ((1, 300), (2, 100), (3, 200)):
        bench.write(packets * MTU, to=peer)
    order = [packet.destination for packet in bench.finish().sent()]
    assert order == [1, 2, 3] * 100 + [1, 3] * 100 + [1] * 100
    assert bench.recovery.tail_probes == 0


def test_a_qp_that_is_stuck_leaves_the_nic_to_the_others():
    bench = Bench(lambda p: p.destination == 2 and p.drop(), pairs=[(A, 1), (A, 2)], mpr=4)
    bench.write(5000 * MTU, to=2).write(2000 * MTU, to=1).run(150 * US)
    assert len(bench.sent(destination=1)) == 2000
    sent = bench.sent()
    assert sent[-1].sent_ps < (len(sent) // 8 + 1) * (MTU + 162) * 80


def _cached(qps):
    pairs = [(A, peer) for peer in (1, 2, 3)]
    return Bench(pairs=pairs, qp_state="16kB", qp_memory=f"{16 * qps}kB", qp_miss="3us")


def _wait_ps(bench, peer):
    posted_ps = bench.now_ps
    return bench.write(1, to=peer).finish().sent()[-1].sent_ps - posted_ps


def test_qps_that_fit_fast_memory_never_wait():
    bench = _cached(3)
    assert [_wait_ps(bench, peer) for peer in (1, 2, 3, 1)] == [0] * 4
    assert bench.recovery.qp_misses == 0


def test_fast_memory_evicts_the_qp_that_was_fetched_first():
    bench, held = _cached(2), []
    for peer in (B, 2, B, 3, 2, B, 3, 2, 2, B):
        assert _wait_ps(bench, peer) == (0 if peer in held else 3 * US)
        held = held if peer in held else [*held[-1:], peer]
    assert bench.recovery.qp_misses == 5
