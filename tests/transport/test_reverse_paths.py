"""The paths that control packets take back."""

import itertools

import pytest

from tests.transport.bench import CUT, MTU, US, A, B, Bench
from twin.fabric import packet as pk

EV_PROBE = {"kind": "request", "endpoint_op": 1}


def answer_path(bench, psn, plane, uplink):
    return bench.data(psn, ev=uplink << 15 | plane, flags=pk.ACK_REQUEST)[0].path


def test_each_plane_keeps_the_path_of_its_first_packet():
    bench = Bench(CUT)
    arrivals = [(0, 5), (0, 6), (1, 7), (0, 8), (1, 9)]
    paths = [answer_path(bench, psn, *path) for psn, path in enumerate(arrivals)]
    assert paths == [(0, 5), (0, 5), (1, 7), (0, 5), (1, 7)]


def test_a_duplicate_shows_that_the_reverse_path_may_be_dead():
    bench = Bench(CUT)
    assert [answer_path(bench, 0, 0, uplink) for uplink in (5, 6)] == [(0, 5), (0, 6)]


def test_an_answered_ev_probe_or_a_clean_sack_gives_the_new_reverse_path():
    bench = Bench(CUT).write(1, source=B, to=A).run(US)
    (own,) = bench.sent()
    assert answer_path(bench, 0, own.plane, 5) == (own.plane, 5)
    bench.forge(pk.ENDPOINT_RESPONSE, A, B, ev=9 << 15 | own.plane, endpoint_op=1)
    assert answer_path(bench, 1, own.plane, 6) == (own.plane, 9)
    bench.forge(pk.SACK, A, B, echoed_ev=own.ev)
    assert answer_path(bench, 2, own.plane, 7) == own.path


def test_a_qp_that_only_receives_probes_once_each_round_trip():
    bench = Bench().write(3000 * MTU).finish()
    probes = bench.sent(**EV_PROBE)
    gaps_ps = [b.sent_ps - a.sent_ps for a, b in itertools.pairwise(probes)]
    assert len(gaps_ps) > 6
    assert all(0 <= gap_ps - bench.rtt_ps < US for gap_ps in gaps_ps)
    assert {probe.source for probe in probes} == {B}
    assert len({probe.path for probe in probes}) > 6


def test_a_qp_that_also_sends_needs_no_probes():
    bench = Bench().write(1000 * MTU).write(1000 * MTU, source=B, to=A).finish()
    assert bench.sent(**EV_PROBE) == []


@pytest.mark.parametrize("planes", [1, 2, 8])
@pytest.mark.parametrize("packets", [1, 1500])
def test_a_dead_return_path_retires_no_forward_ev(planes, packets):
    dead = {}

    def script(packet):
        """In each plane, the first path that carries a SACK is dead in that direction."""
        if packet.kind == "sack":
            dead.setdefault(packet.plane, packet.path)
        if packet.source == B and packet.path in dead.values():
            packet.drop()

    bench = Bench(script, fabric={"planes": planes}).write(packets * MTU).finish()
    assert len(dead) == min(planes, packets)
    assert (bench.recovery.evs_retired, bench.traffic.retransmitted) == (0, 0)
