"""The MPR window, Dynamic MPR, and the fields that wrap."""

import pytest

from tests.transport.bench import CUT, MTU, PSNS, US, A, B, Bench, delay, drop, psns, trim


@pytest.mark.parametrize("mpr", [1, 3])
def test_the_sender_stops_at_the_mpr_until_the_gap_closes(mpr):
    bench = Bench(
        delay(100 * US, psn=10), mpr=mpr, loss_margin="1ms", evs=512, fabric={"t1_per_plane": 64}
    )
    bench.write(1000 * MTU).run(100 * US)
    assert psns(bench.sent()) == list(range(10 + 128 * mpr))
    assert bench.sent()[-1].asks
    assert bench.recovery.mpr_stalls > 0
    bench.finish()
    assert (bench.traffic.placed, bench.traffic.refused) == (1000, 0)


def test_a_new_mpr_is_taken_only_from_a_sack_that_advances():
    bench = Bench(CUT, mpr=2, dynamic_mpr_pool=2).write(1000 * MTU).run(12 * US)
    packets = bench.sent()

    def highest_after(cack, mpr):
        bench.sack(packets[cack], cack, mpr=mpr)
        return bench.run(8 * US).sent()[-1].psn

    assert packets[-1].psn == 255
    assert highest_after(9, mpr=1) == 255
    assert highest_after(9, mpr=2) == 255
    assert highest_after(139, mpr=0) == 139 + 128
    assert highest_after(140, mpr=2) == 140 + 256
    assert bench.recovery.mpr_changes == 2


def test_a_shrunken_mpr_holds_back_a_resend_that_is_out_of_range():
    bench = Bench(CUT, mpr=2, dynamic_mpr_pool=2).write(256 * MTU).run(12 * US)
    packets = bench.sent()
    bench.sack(packets[9], 9, mpr=1)
    assert bench.nack(packets[200], 0x06) == []
    assert bench.sack(packets[71], 71) == []
    assert psns(bench.sack(packets[72], 72)) == [200]


def test_senders_come_down_to_their_share_of_the_pool():
    senders = (A, 2, 3)
    bench = Bench(pairs=[(nic, B) for nic in senders], dynamic_mpr_pool=3)
    for nic in senders:
        bench.write(1500 * MTU, source=nic)
    bench.run(60 * US)
    for nic in senders:
        qp = bench.qp(nic, B)
        assert qp["next_psn"] - 1 - qp["cack_psn"] <= qp["mpr_packets"] == 128
    assert bench.finish().traffic.placed == 4500


@pytest.mark.parametrize("first", [PSNS - 1, PSNS - 200])
def test_psns_wrap_at_24_bits_through_loss_trimming_and_reordering(first):
    script = drop(psn=PSNS - 1, times=1), trim(psn=0, times=1), delay(2 * US, psn=1)
    bench = Bench(*script, first_psn=first).write(300 * MTU, imm=1).write(300 * MTU, imm=2).finish()
    assert psns(bench.sent(resent=False)) == [(first + n) % PSNS for n in range(600)]
    assert sorted(psns(bench.sent(resent=True))) == [0, PSNS - 1]
    assert [each.imm for each in bench.completed(B)] == [1, 2]
    assert (bench.traffic.placed, bench.recovery.timeouts) == (600, 0)


def test_the_byte_count_and_the_message_number_wrap_unnoticed():
    def times_ps(old_bytes, old_messages):
        bench = Bench()
        bench.qp()["acked_rcvd_bytes"] = bench.qp(B, A)["rcvd_bytes"] = old_bytes
        bench.qp()["posted_msn"] = bench.qp(B, A)["received_msn"] = old_messages
        for _ in range(4):
            bench.write(250 * MTU)
        bench.finish()
        return [p.sent_ps for p in bench.log], [each.time_ps for each in bench.completions]

    assert times_ps(2**32 - 256 * 1000, 2**24 - 2) == times_ps(0, 0)
