import pytest

from tests.sim import MS, US
from tests.verbs.pairs import cluster_of, pair, pair_in
from twin.verbs import Time


def test_times_read_print_and_add():
    span = Time("2.5us") + Time(US) - Time("500ns")
    assert (span, span.seconds, f"{span}", repr(span)) == (3 * US, 3e-6, "3 us", "Time('3us')")


def test_time_passes_exactly_and_only_when_asked():
    ends = pair()
    assert not ends.cluster.wait()
    ends.write()
    assert ends.cluster.now == 0
    ends.cluster.advance("1234567ps")
    assert ends.cluster.now == 1234567
    assert not ends.target.array.any()
    ends.cluster.advance("1h")
    assert ends.cluster.now == 1234567 + 3600 * 1000 * MS
    assert ends.has_landed


def test_an_answer_leaves_at_the_instant_of_the_completion():
    ends = pair(8)
    turns = [(ends.outbound, ends.inbound, ends.source, ends.target, ends.right)]
    turns.append((ends.inbound, ends.outbound, ends.target, ends.source, ends.left))
    for turn in range(6):
        sender, receiver, source, target, nic = turns[turn % 2]
        receiver.post_receive()
        sender.post_write(source, target, imm=turn)
        while not any(done.kind == "receive" for done in nic.poll()):
            ends.cluster.wait()
    one_way_ps = 2 * 2_100_000 + 3 * 600_000 + 4 * (125_000 + (8 + 4 + 162) * 80)
    # An answer can queue behind the SACK and the ACK of the Write that it answers, at each hop.
    assert 6 * one_way_ps <= ends.cluster.now <= 6 * one_way_ps + 5 * 4 * (178 + 146) * 80


def _incast_history(go_on):
    loss = {"kind": "loss", "target": "p*-t0-*", "rate": "2%"}
    dead = {"kind": "blackhole", "target": "nic3", "at": "9us"}
    retries = {"timeout": 4, "linear_retries": 3, "exponential_retries": 1}
    cluster = cluster_of(fabric={"queue": "20kB"}, transport=retries, faults=[loss, dead])
    pairs = [pair_in(cluster, 60_000, nics=(nic, 15)) for nic in range(10)]
    for ends in pairs * 5:
        ends.inbound.post_receive()
        ends.write(imm=1)
    seen = go_on(cluster, [cluster.open(nic) for nic in range(16)])
    assert any(done.kind == "qp_error" for done in seen)
    return sorted((done.time, repr(done.qp), done.kind, done.error or "") for done in seen)


def test_how_time_is_cut_does_not_show_in_the_results():
    def by_spans(span, count):
        def go_on(cluster, nics):
            for _ in range(count):
                cluster.advance(span)
            return [done for nic in nics for done in nic.poll()]

        return go_on

    def by_completions(cluster, nics):
        seen = []
        while cluster.wait():
            fresh = [done for nic in nics for done in nic.poll()]
            assert {done.time for done in fresh} == {cluster.now}
            seen += fresh
        return seen

    whole = _incast_history(by_spans("1ms", 1))
    assert _incast_history(by_spans("97ns", 10_000)) == whole
    assert _incast_history(by_completions) == whole


@pytest.mark.parametrize("method", ["wait", "finish"])
def test_waiting_for_what_never_comes_times_out_and_can_go_on(method):
    fault = {"kind": "blackhole", "target": "nic9", "at": 0, "for": "11s"}
    ends = pair(transport={"exponential_retries": 25}, faults=[fault])
    ends.write()
    with pytest.raises(TimeoutError, match=r"after 10s.*nic0 to nic9"):
        getattr(ends.cluster, method)()
    assert ends.cluster.now == Time("10s")
    ends.cluster.finish("1min")
    assert ends.has_landed
