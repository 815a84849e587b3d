"""The kernel's window against a plain reading of NSCC, after every SACK and NACK."""

import itertools
import random
from collections import Counter

import pytest

from tests.transport.bench import CUT, MTU, NOMINAL, TICK, US, Bench, drop, mark, psns, trim
from tests.transport.nscc_model import Nscc
from twin.fabric import packet as pk

WEATHERS = [
    # queueing delay in us; the chances of a mark, a trim and a penalty; us between answers
    (0, 0, 0, 0, 0),
    (0, 0, 0, 0, 0),
    (4, 0.2, 0.02, 0, 0),
    (15, 0, 0, 0, 0),
    (30, 0.9, 0, 0, 0),
    (50, 0.5, 0.3, 0, 3),
    (2, 0.1, 0, 0.3, 0),
]


class Peer:
    """Answers the oldest packet in flight, and tells the model what it told the NIC."""

    def __init__(self, seed, planes):
        patient = {"loss_margin": "1s", "tail_probe_after": "1s", "mpr": 32, "min_window": "100%"}
        self.bench = Bench(CUT, fabric={"planes": planes}, **patient).write(2**30).run(1)
        rtt_ps = self.bench.rtt_ps
        self.model = Nscc(planes * 100e9, rtt_ps, rtt_ps * 3 // 4, MTU)
        self.draw = random.Random(seed)
        self.answered = self.counted = self.units = 0
        self.arrived, self.cack, self.copies = set(), -1, Counter()

    def _count_sent(self):
        self.model.inflight += NOMINAL * (len(self.bench.log) - self.counted)
        self.copies.update(psns(self.bench.log[self.counted :]))
        self.counted = len(self.bench.log)

    def answer(self, delay_us, marks, trims, penalties, gap_us):
        bench, model, draw = self.bench, self.model, self.draw
        bench.run_until(lambda: self.answered < len(bench.log))
        packet, self.answered = bench.log[self.answered], self.answered + 1
        due_ps = packet.sent_ps + bench.rtt_ps + delay_us * US - draw.randrange(US // 10)
        bench.run(max(due_ps - bench.now_ps, gap_us * US))
        self._count_sent()
        now_ps = bench.now_ps
        if draw.random() < trims:
            bench.nack(packet, draw.choice([0x01, 0x02]))
            model.trim(now_ps, NOMINAL)
            return
        self.arrived.add(packet.psn)
        while self.cack + 1 in self.arrived:
            self.cack += 1
        is_stale = draw.random() < 0.05
        units = self.units if is_stale else -(-len(self.arrived) * NOMINAL // 256)
        marked, restore = draw.random() < marks, draw.random() < 0.1
        penalty = draw.randint(1, 127) if draw.random() < penalties else 0
        rtx = packet.resent != (draw.random() < 0.05)
        flags = pk.RETRANSMITTED * rtx | pk.RESTORE_CWND * restore
        # An RTT is valid for an only copy, or for a second one if rtx is echoed.
        rtt_ps = now_ps - packet.sent_ps if self.copies[packet.psn] == 1 + rtx else None
        bench.sack(packet, self.cack, rcvd_bytes=units, m=marked, flags=flags, rcv_cwnd_pen=penalty)
        model.sack(now_ps, 256 * (units - self.units), rtt_ps, marked, penalty, restore)
        self.units = units


def test_the_window_follows_the_model_through_every_rule():
    ran = Counter()
    for seed, planes in enumerate([1, 1, 2, 8]):
        peer = Peer(seed, planes)
        for weather in peer.draw.sample(WEATHERS, len(WEATHERS)):
            for _ in range(200):
                peer.answer(*weather)
                assert peer.bench.qp()["cwnd_bytes"] == pytest.approx(peer.model.cwnd, rel=1e-9)
        assert peer.bench.recovery.quick_adapts == peer.model.ran["quick adapt"]
        ran += peer.model.ran
    assert set(ran) == {
        *("proportional", "fair", "fast", "adjust", "cut", "quick adapt", "ignore", "trim"),
        *("penalty", "restore", "new base", "no sample"),
    }


def test_an_inferred_loss_takes_one_packet_off_the_window():
    bench = Bench(drop(times=1)).write(MTU)
    window = bench.qp()["cwnd_bytes"]
    bench.run_until(lambda: bench.traffic.retransmitted)
    assert bench.qp()["cwnd_bytes"] == window - NOMINAL


def test_a_timeout_of_a_whole_window_leaves_one_packet():
    bench = Bench(CUT, timeout=8).write(1000 * MTU).run(400 * US)
    assert bench.qp()["cwnd_bytes"] == MTU
    assert [(p.psn, p.sent_ps) for p in bench.sent(resent=True)] == [(0, 256 * TICK)]


def test_trims_take_the_window_below_one_packet_and_an_empty_queue_restores_it():
    bench = Bench(trim(last_hop=True, times=6), fabric={"planes": 1})
    bench.qp()["cwnd_bytes"] = MTU
    sent = bench.write(2 * MTU).finish().sent()
    loaded_ps, round_trips = bench.rtt_ps + bench.settings.target_delay_ps, 1
    for before, after in itertools.pairwise(sent[:7]):
        round_trips += 1 / round_trips
        waited_ps = after.sent_ps - before.sent_ps - bench.rtt_ps
        assert waited_ps == pytest.approx((round_trips - 1) * loaded_ps, abs=2 * US)
    assert sent[7].sent_ps - sent[6].sent_ps == pytest.approx(bench.rtt_ps, abs=US)


@pytest.mark.parametrize("control", ["nscc", "none"])
def test_without_congestion_control_marks_and_trims_only_move_paths(control):
    script = mark(), trim(resent=False, when=lambda packet: packet.psn % 3 == 0)
    bench = Bench(*script, congestion_control=control).write(1500 * MTU)
    window = bench.qp()["cwnd_bytes"]
    assert (bench.finish().qp()["cwnd_bytes"] == window) == (control == "none")
    assert bench.recovery.evs_skipped > 100
