"""The states of an EV, its backups, and the probes that bring it back."""

import itertools
from collections import Counter

import pytest

from tests.transport.bench import CUT, MS, MTU, TICK, US, A, B, Bench, drop, mark, trim
from twin.fabric import packet as pk
from twin.transport.nic import records


class Subject:
    """One of a QP's 16 EVs, pushed around by a forged peer while the QP has nothing to send."""

    def __init__(self):
        settings = {"evs": 16, "backup_evs": 0, "probe_successes": 1, "timeout": 20}
        quiet = {"tail_probe_after": "1s", "loss_margin": "1s", "retire_after_failed_probes": 2}
        self.bench = Bench(CUT, **settings, **quiet).write(16 * MTU).run(2 * US)
        self.packet = self.bench.sent()[5]

    @property
    def state(self):
        (name,) = set(self.bench.evs) - {"good"} or {"good"}
        assert sum(self.bench.evs.values()) == 16
        return name

    def _sack(self, **fields):
        self.bench.sack(self.packet, cack=-1, ack_psn_offset=0, **fields)

    def clean(self):
        self._sack(m=0)

    def marked(self):
        self._sack(m=1)

    def always_skip(self):
        self._sack(m=2)

    def trimmed(self):
        self.bench.nack(self.packet, 0x01)

    def trimmed_last_hop(self):
        self.bench.nack(self.packet, 0x02)

    def turn(self):
        self.bench.run(self.bench.rtt_ps).write(24 * MTU).run(2 * US)

    def _answer_probe(self, m):
        self.bench.run(60 * US)
        self._sack(flags=pk.PROBE_REPLY, m=m)

    def probe_clean(self):
        self._answer_probe(0)

    def probe_marked(self):
        self._answer_probe(1)

    def probe_bad(self):
        self._answer_probe(2)

    def silence(self):
        self.bench.run(300 * US)

    def deny(self):
        self.bench.deny_uplink(A, *self.packet.path)
        self.bench.run(1)

    def deny_and_allow(self):
        self.deny()
        self.bench.deny_uplink(A, *self.packet.path, denied=False)
        self.bench.run(1)


WAYS_IN = {
    "good": [],
    "skip": [Subject.marked],
    "bad": [Subject.always_skip],
    "abandoned": [Subject.always_skip, Subject.silence],
    "denied": [Subject.deny],
}
TABLE = """
                  good    skip    bad        abandoned  denied
clean             good    skip    bad        abandoned  denied
marked            skip    skip    bad        abandoned  denied
trimmed           skip    skip    bad        abandoned  denied
trimmed_last_hop  good    skip    bad        abandoned  denied
turn              good    good    bad        abandoned  denied
always_skip       bad     bad     bad        abandoned  denied
probe_clean       good    skip    good       abandoned  denied
probe_marked      good    skip    skip       abandoned  denied
probe_bad         good    skip    bad        abandoned  denied
silence           good    skip    abandoned  abandoned  denied
deny              denied  denied  denied     denied     denied
deny_and_allow    good    good    good       good       denied
"""
# Denials nest, so in the last cell the first one still holds.
STATES, *ROWS = (line.split() for line in TABLE.strip().splitlines())


@pytest.mark.parametrize(("event", "expected"), [(row[0], row[1:]) for row in ROWS])
def test_the_state_table(event, expected):
    found = []
    for state in STATES:
        subject = Subject()
        for step in WAYS_IN[state]:
            step(subject)
        assert subject.state == state
        getattr(subject, event)()
        found.append(subject.state)
    assert found == expected


def test_a_marked_ev_misses_exactly_one_turn():
    bench = Bench(mark(psn=3), fabric={"planes": 1}, evs=8, skip_for="0s").write(8 * MTU).finish()
    order = [packet.ev for packet in bench.sent()]
    bench.write(15 * MTU).finish()
    assert [packet.ev for packet in bench.sent()[8:]] == order[:3] + order[4:] + order
    assert (bench.evs, bench.recovery.evs_skipped) == ({"good": 32}, 1)


@pytest.mark.parametrize(
    ("signal", "rest_rtts", "is_used"), [(mark, 0, False), (mark, 2, True), (trim, 2, False)]
)
def test_a_mark_goes_stale_in_a_round_trip_and_a_trim_does_not(signal, rest_rtts, is_used):
    bench = Bench(signal(psn=63, times=1), fabric={"planes": 1}, evs=64, congestion_control="none")
    bench.write(64 * MTU).run_until(lambda: bench.recovery.evs_skipped)
    bench.run(rest_rtts * bench.rtt_ps).qp()["cwnd_bytes"] = 100 * MTU
    signalled, since_ps = bench.sent(psn=63)[0], bench.now_ps
    bench.write((62 + 2 * is_used) * MTU).finish()
    assert bool(bench.sent(since_ps=since_ps, ev=signalled.ev)) == is_used


@pytest.mark.parametrize("marked", [1, 4])
def test_skip_lengthens_only_while_one_ev_alone_is_marked(marked):
    def is_marked(packet):
        return (packet.ev & 0xFFFF) >> 5 < marked

    bench = Bench(mark(when=is_marked), fabric={"planes": 1}, evs=4, skip_for_max="200us")
    late = bench.write(6000 * MTU).finish().sent(since_ps=MS)
    gaps_ps = [b.sent_ps - a.sent_ps for a, b in itertools.pairwise(filter(is_marked, late))]
    assert 200 * US < max(gaps_ps) < 220 * US if marked == 1 else max(gaps_ps) < 2 * bench.rtt_ps


@pytest.mark.parametrize("is_dead", [False, True])
def test_amid_congestion_only_an_ev_that_goes_on_losing_is_retired(is_dead):
    crowded = trim(last_hop=True, resent=False, when=lambda packet: packet.psn % 5 == 4)
    bench = Bench(crowded, fabric={"planes": 1}, evs=8, congestion_control="none")
    bench.write(MTU).run(US)
    bench.script.append(drop(path=bench.sent()[0].path, times=1000 if is_dead else 1))
    bench.write(1000 * MTU).finish()
    assert bool(bench.recovery.evs_retired) == is_dead


def test_one_packet_clears_one_skip_at_most():
    bench = Bench(mark(times=8), fabric={"planes": 1}, evs=8, skip_for="0s").write(8 * MTU).finish()
    for left in (8, 7, 6):
        assert bench.evs["skip"] == left
        bench.write(1).finish()


def test_a_timeout_retires_the_ev():
    bench = Bench(CUT, timeout=8).write(1).run(260 * TICK)
    assert (bench.evs, bench.recovery.timeouts) == ({"good": 191, "bad": 1}, 1)


def _retiring(*script, **settings):
    """The EV of the first packet has been retired at time 1 us, and the QP stays busy."""
    quiet = {"timeout": 20, "tail_probe_after": "1s", "loss_margin": "1s"}
    bench = Bench(drop(psn=0), *script, **quiet, **settings).write(1).run(TICK - 1)
    bench.sack(bench.sent()[0], cack=-1, ack_psn_offset=0, m=2)
    return bench


@pytest.mark.parametrize(("backup_evs", "in_plane"), [(64, 16), (0, 15)])
def test_a_retired_ev_is_replaced_from_its_own_plane(backup_evs, in_plane):
    active = {packet.path for packet in Bench().write(128 * MTU).finish().sent()}
    bench = _retiring(drop(kind="probe"), backup_evs=backup_evs).write(400 * MTU).run(30 * US)
    retired, *packets = bench.sent(resent=False)
    paths = {packet.path for packet in packets}
    assert active - paths == {retired.path}
    assert [plane for plane, _ in paths - active] == [retired.plane] * (in_plane - 15)
    assert set(Counter(packet.plane for packet in packets).values()) == {50}
    assert bench.recovery.evs_replaced == in_plane - 15


def test_a_revived_ev_takes_its_place_back():
    bench = _retiring().run(300 * US).write(128 * MTU).run(10 * US)
    active = {packet.path for packet in Bench().write(128 * MTU).finish().sent()}
    assert {packet.path for packet in bench.sent()[1:]} == active


def test_unanswered_probes_back_off_to_the_longest_period():
    periods = {"probe_period": f"{64 * TICK}ps", "probe_period_max": f"{150 * TICK}ps"}
    bench = _retiring(drop(kind="probe"), **periods).run(830 * TICK)
    probes = bench.sent("probe")
    times = [1, *(probe.sent_ps / TICK for probe in probes)]
    assert [b - a for a, b in itertools.pairwise(times)] == [64, 64, 80, 100, 125, 150, 150]
    assert {(p.path, p.dscp, p.frame_bytes) for p in probes} == {
        (bench.sent()[0].path, pk.TRIMMABLE, 138)
    }


@pytest.mark.parametrize(("lost", "probes"), [((), 3), ((3,), 6), ((1, 2, 4), 7)])
def test_it_takes_three_answered_probes_in_a_row(lost, probes):
    numbers = itertools.count(1)
    bench = _retiring(drop(kind="probe", when=lambda _: next(numbers) in lost)).run(2 * MS)
    assert len(bench.sent("probe")) == probes
    assert (bench.evs, bench.recovery.evs_revived) == ({"good": 192}, 1)


def test_a_probe_has_a_round_trip_to_be_answered_however_short_the_period():
    bench = _retiring(probe_period="1us", probe_period_max="1us", retire_after_failed_probes=1)
    assert len(bench.run(MS).sent("probe")) == 3
    assert bench.evs == {"good": 192}


def test_an_ev_is_given_up_after_so_many_failed_probes():
    bench = _retiring(drop(kind="probe"), retire_after_failed_probes=4).run(5 * MS)
    assert len(bench.sent("probe")) == 4
    assert (bench.evs["abandoned"], bench.recovery.evs_retired_for_good) == (1, 1)


def test_an_idle_qp_probes_nothing_until_it_has_work_again():
    bench = Bench(drop(times=1)).write(1).finish().run(MS)
    assert (bench.evs["bad"], bench.sent("probe"), bench.is_idle) == (1, [], True)
    bench.write(1).run(MS)
    assert (bench.evs, bench.is_idle) == ({"good": 192}, True)


@pytest.mark.parametrize("floor", [1, 20])
def test_ev_min_active_keeps_some_evs_through_an_outage(floor):
    bench = Bench(CUT, evs=32, backup_evs=0, ev_min_active=floor).write(100 * MTU).run(1100 * MS)
    assert bench.evs == {"good": floor, "bad": 32 - floor}
    bench.script.clear()
    assert bench.finish().run(MS).write(1).run(MS).write(100 * MTU).finish().evs == {"good": 32}


def test_a_silently_dead_plane_is_left_and_taken_up_again():
    dead = drop(kind=None, plane=2)
    bench = Bench(dead, fabric={"t1_per_plane": 4}, evs=32).write(9000 * MTU).run(250 * US)
    assert bench.sent(plane=2, since_ps=100 * US) == []
    assert bench.evs == {"good": 28, "bad": 4}
    bench.script.clear()
    assert bench.finish().run(MS).write(1).run(MS).evs == {"good": 32}
    assert bench.write(8 * MTU).finish().sent(plane=2, since_ps=100 * US)


@pytest.mark.parametrize("nic", [A, B])
def test_nothing_crosses_a_denied_uplink_or_port_at_either_end(nic):
    bench = Bench(fabric={"t1_per_plane": 4})
    bench.write(200 * MTU).finish()
    bench.deny_uplink(nic, 1, 3), bench.deny_port(nic, 6)
    bench.log.clear()
    bench.write(1500 * MTU).finish()
    every = set(itertools.product(range(8), range(4)))
    assert every - {packet.path for packet in bench.log} == {(1, 3), *((6, n) for n in range(4))}
    assert bench.evs["denied"] == 4 + 16
    bench.deny_uplink(nic, 1, 3, denied=False), bench.deny_port(nic, 6, denied=False)
    assert {packet.path for packet in bench.write(128 * MTU).finish().log} == every


def test_a_qp_with_every_ev_denied_sends_nothing_and_fails_for_want_of_a_path():
    bench = Bench(fabric={"planes": 1})
    bench.deny_port(B, 0)
    bench.write(1).run(9000 * MS)
    assert (bench.log, bench.qp()["failure"]) == ([], records.NO_PATH)


def test_skip_lasts_the_time_that_is_set():
    bench = Bench(CUT, evs=16, backup_evs=0, timeout=20, tail_probe_after="1s", skip_for="50us")
    marked = bench.write(16 * MTU).run(2 * US).sent()[5]
    bench.sack(marked, cack=-1, ack_psn_offset=0, m=1)
    bench.write(64 * MTU).run(49 * US)
    assert marked.path not in [packet.path for packet in bench.sent()[16:]]
    bench.run(2 * US).write(64 * MTU).run(10 * US)
    assert marked.path in [packet.path for packet in bench.sent()[80:]]


def test_an_ev_that_relapses_needs_twice_the_answers():
    ev = Subject()
    for needed in (1, 2, 4):
        ev.always_skip()
        for _ in range(needed):
            assert ev.state == "bad"
            ev._sack(flags=pk.PROBE_REPLY, m=0)
        assert ev.state == "good"
