"""NACKs, the two loss rules, tail probes and timeouts."""

import itertools

import pytest

from tests.transport.bench import (
    CUT,
    MS,
    MTU,
    NOMINAL,
    TICK,
    US,
    A,
    B,
    Bench,
    delay,
    drop,
    psns,
    trim,
)
from twin.transport.nic import records


def resent(bench):
    return psns(bench.sent(resent=True))


def counts(bench):
    recovery = bench.recovery
    return recovery.losses_by_path_order, recovery.losses_by_time, recovery.timeouts


@pytest.mark.parametrize("reason", [0x01, 0x02, 0x06, 0x07, 0x0A, 0x0B])
def test_a_nack_gets_that_packet_alone_resent_on_another_plane(reason):
    bench = Bench(CUT).write(8 * MTU).run(US)
    refused, window = bench.sent()[0], bench.qp()["cwnd_bytes"]  # its plane is next in turn
    (again,) = bench.nack(refused, reason)
    assert (again.psn, again.resent) == (0, True)
    assert again.plane != refused.plane
    assert window - bench.qp()["cwnd_bytes"] == (NOMINAL if reason in (0x01, 0x02) else 0)
    assert bench.qp()["inflight_bytes"] == 8 * NOMINAL


def test_with_one_plane_a_resend_avoids_the_ev():
    bench = Bench(CUT, fabric={"planes": 1}, evs=2).write(2 * MTU).run(US)
    refused = bench.sent()[0]  # whose EV is next in turn
    assert [again.ev != refused.ev for again in bench.nack(refused, 0x02)] == [True]


def test_unexpected_event_is_fatal():
    bench = Bench(CUT).write(MTU).run(US)
    assert bench.nack(bench.sent()[0], 0x19) == []
    assert bench.qp()["failure"] == records.UNEXPECTED_EVENT


@pytest.mark.parametrize("shape", [{}, {"fabric": {"planes": 1}, "evs": 1, "backup_evs": 0}])
def test_a_nack_for_an_earlier_copy_or_an_acknowledged_packet_is_ignored(shape):
    bench = Bench(CUT, **shape).write(3 * MTU).run(15 * US)
    first, second, third = bench.sent()
    bench.sack(third, cack=0, held=[2])
    for packet in (first, third, second, second):
        bench.nack(packet, 0x01)
        bench.run(US)
    assert resent(bench) == [1]


def test_resends_go_oldest_first_and_before_new_data_unless_cancelled():
    bench = Bench(CUT, fabric={"planes": 1}).write(100 * MTU).run(4 * US)
    packets, now_ps = bench.sent(), bench.now_ps
    for psn in (7, 2, 5, 4):  # while the port is busy
        bench.nack(packets[psn], 0x0A)
    bench.sack(packets[5], cack=0, held=[5])
    assert psns(bench.run(2 * US).sent(since_ps=now_ps))[:4] == [2, 4, 7, len(packets)]
    assert bench.recovery.cancelled_resends == 1
    assert 0 <= (bench.traffic.data - 2) * NOMINAL - bench.qp()["inflight_bytes"] < 256


def test_only_what_was_dropped_or_trimmed_is_resent():
    dropped, trimmed = {5, 6, 300, 950}, {40, 41, 999}
    bench = Bench(
        drop(resent=False, when=lambda p: p.psn in dropped),
        trim(resent=False, when=lambda p: p.psn in trimmed),
    )
    bench.write(1000 * MTU).finish()
    assert sorted(resent(bench)) == sorted(dropped | trimmed)
    assert (bench.traffic.duplicate, bench.recovery.timeouts) == (0, 0)
    assert -256 < bench.qp()["inflight_bytes"] <= 0


def test_a_later_packet_on_the_same_path_exposes_a_loss():
    bench = Bench(drop(psn=20, times=1)).write(1500 * MTU).finish()
    lost, again = bench.sent(psn=20)
    witness = bench.sent(path=lost.path, since_ps=lost.sent_ps + 1)[0]
    assert 0 <= again.sent_ps - witness.sent_ps - bench.rtt_ps < US
    assert counts(bench) == (1, 0, 0)


def _on_first_path(rule, *arguments):
    paths = []

    def is_on_it(packet):
        paths.append(packet.path)
        return packet.path == paths[0]

    return rule(*arguments, when=is_on_it)


def test_a_dead_path_is_found_by_time():
    bench = Bench(_on_first_path(drop), loss_margin="20us").write(2000 * MTU).finish()
    lost, again = bench.sent(psn=0)
    assert 0 <= again.sent_ps - 20 * US - bench.rtt_ps < US
    assert resent(bench) == psns(bench.sent(path=lost.path))
    assert counts(bench) == (0, len(resent(bench)), 0)
    assert bench.sent(path=lost.path)[-1].sent_ps <= again.sent_ps


def test_a_path_that_is_slow_by_less_than_the_margin_loses_nothing():
    bench = Bench(_on_first_path(delay, 19 * US), loss_margin="20us").write(2000 * MTU).finish()
    assert resent(bench) == []
    assert bench.traffic.reordered_max_psns > 400


def test_path_order_does_not_trust_a_bitmap_that_was_overtaken():
    bench = Bench(CUT, loss_margin="1ms").write(400 * MTU).run(20 * US)
    packets = bench.sent()
    held = [*range(1, 200)]
    for base in (0, 64, 128, 136):
        bench.sack(packets[199], -1, held, base)
    assert resent(bench) == [0]
    # Packet 200 arrives after one SACK and before another, which outruns the first.
    witness = bench.sent(path=packets[200].path, resent=False)[2]
    bench.sack(witness, -1, [*held, 200, 290, witness.psn], base=witness.psn - 64)
    bench.sack(packets[290], -1, [*held, 290], base=199)
    assert resent(bench.run(US)) == [0]


@pytest.mark.parametrize("mpr", [8, 32])  # found by a tail probe, or by later data
def test_a_lost_resend_is_found_after_its_margin_and_without_the_timer(mpr):
    bench = Bench(drop(psn=20, times=3), mpr=mpr, resend_margin="100us").write(6000 * MTU).finish()
    for before, after in itertools.pairwise(bench.sent(psn=20, resent=True)):
        assert abs(after.sent_ps - before.sent_ps - 100 * US - bench.rtt_ps) < 3 * US
    assert (resent(bench), counts(bench), bench.recovery.lost_resends) == ([20] * 3, (1, 0, 0), 2)


def test_silence_fails_a_qp_after_8_6_seconds_and_few_packets():
    bench = Bench(CUT).write(100 * MTU).run(10_000 * MS)
    assert [error.time_ps for error in bench.completed(A)] == [
        pytest.approx(8 * 2**20 * TICK, abs=20 * US)
    ]
    assert len(bench.sent("tail probe")) < 400
    assert len(bench.log) < 50_000


def test_a_silent_outage_is_outlasted_by_a_quarter_at_most():
    bench = Bench(CUT).write(100 * MTU).run(300 * MS)
    bench.script.clear()
    assert bench.finish(limit_ps=76 * MS).recovery.timeouts == 0


def test_tail_probes_find_a_lost_last_packet_before_the_timeout():
    bench = Bench(drop(times=1), loss_margin="40us", tail_probe_after="20us").write(1).finish()
    probes = [probe.sent_ps for probe in bench.sent("tail probe")]
    assert probes == [20 * TICK, 40 * TICK]
    assert bench.sent(resent=True)[0].sent_ps == bench.sent("probe reply")[1].arrival_ps
    assert counts(bench) == (0, 1, 0)


def test_a_resend_is_not_kept_waiting_by_lost_packets_that_fill_the_window():
    bench = Bench(trim(psn=0, times=1), drop(resent=False, when=lambda p: p.psn > 0))
    bench.qp()["cwnd_bytes"] = 4 * NOMINAL
    bench.write(4 * MTU).run(US)
    bench.qp()["cwnd_bytes"] = 2 * NOMINAL
    bench.finish()
    assert (resent(bench), counts(bench)) == ([0, 1, 2, 3], (0, 3, 0))


def test_lost_sacks_cost_a_tail_probe_and_no_resend():
    bench = Bench(drop(kind="sack"), drop(kind="ack", times=1)).write(100 * MTU).finish()
    assert (bench.recovery.tail_probes, resent(bench)) == (1, [])


def test_unanswered_tail_probes_back_off():
    bench = Bench(CUT, tail_probe_after=f"{64 * TICK}ps").write(1).run(400 * TICK)
    assert [probe.sent_ps / TICK for probe in bench.sent("tail probe")] == [64, 144, 244, 369]


def _waits(timeout, linear, exponential):
    """After the first transmission and after each retry, in ticks."""
    doubled = [min(2 ** (timeout + i + 1), 2**24) for i in range(exponential)]
    return [2**timeout] * (1 + linear) + doubled


def _timed(timeout, linear, exponential, *script):
    retries = {"linear_retries": linear, "exponential_retries": exponential}
    no_probes = {"tail_probe_after": "1000s", "evs": 8, "backup_evs": 0, "ev_min_active": 8}
    return Bench(*script, timeout=timeout, **retries, **no_probes)


@pytest.mark.parametrize("retries", [(8, 7, 12), (4, 0, 3), (5, 3, 0), (6, 0, 0), (22, 1, 4)])
def test_timeouts_are_constant_then_exponential_then_fatal(retries):
    bench = _timed(*retries, CUT).write(1).run(100_000 * MS)
    *times, end = itertools.accumulate(_waits(*retries), initial=0)
    assert [packet.sent_ps for packet in bench.sent()] == [time * TICK for time in times]
    (error,) = bench.completed(A)
    assert (error.kind, error.time_ps) == (records.QP_ERROR, end * TICK)
    assert bench.qp()["failure"] == records.RETRIES_EXCEEDED
    assert bench.is_idle


def test_twenty_five_exponential_retries_never_give_up():
    bench = _timed(8, 0, 25, drop(times=40)).write(1).finish(1_000_000 * MS)
    assert bench.sent()[-1].sent_ps == sum(_waits(8, 0, 39)) * TICK


def test_progress_restores_the_retries_and_the_base_timeout():
    bench = _timed(5, 1, 2, drop(psn=0, times=3), drop(psn=1, times=3))
    bench.write(1).finish().run(-bench.now_ps % TICK).write(1).finish()
    for psn in (0, 1):
        times_ps = [packet.sent_ps for packet in bench.sent(psn=psn)]
        assert [(b - a) / TICK for a, b in itertools.pairwise(times_ps)] == [32, 32, 64]


def test_a_transport_ack_that_never_comes_uses_up_the_retries():
    bench = Bench(drop(kind="ack"), timeout=6, linear_retries=2, exponential_retries=0)
    bench.write(1).run(MS)
    assert (bench.qp()["failure"], resent(bench)) == (records.RETRIES_EXCEEDED, [])


@pytest.mark.parametrize(
    ("count_trims", "trims", "fails"), [(False, 200, False), (True, 5, False), (True, 6, True)]
)
def test_trims_count_towards_the_retry_limit_only_if_asked(count_trims, trims, fails):
    settings = {"count_trims": count_trims, "linear_retries": 3, "exponential_retries": 2}
    bench = Bench(trim(times=trims), **settings).write(1, imm=1).run(100 * MS)
    assert bench.qp()["failure"] == (records.TOO_OFTEN_REFUSED if fails else records.HEALTHY)
    assert len(bench.completed(B)) == (not fails)
    assert (len(resent(bench)), bench.recovery.timeouts) == (trims - fails, 0)


def test_a_packet_wrongly_given_up_leaves_the_window_balanced():
    bench = Bench(delay(25 * US, psn=20, times=1)).write(1500 * MTU).finish()
    assert (resent(bench), bench.traffic.duplicate) == ([20], 1)
    assert -256 < bench.qp()["inflight_bytes"] <= 0
