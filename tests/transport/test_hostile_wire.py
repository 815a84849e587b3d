"""Everything that a wire can do, at once and in both directions."""

import random

import pytest

from tests.transport.bench import MS, MTU, PSNS, US, A, B, Bench
from twin.transport.nic import records


def _hostile(draw, rate):
    def script(packet):
        if draw.random() < 3 * rate:
            packet.delay(draw.randrange(60 * US))
        if draw.random() < rate:
            packet.duplicate(draw.randrange(1, 60 * US))
        if packet.kind == "data" and draw.random() < rate:
            packet.mark()
        if packet.kind == "data" and draw.random() < rate:
            packet.trim(last_hop=draw.random() < 0.5)
        if draw.random() < rate:
            packet.drop()

    return script


@pytest.mark.parametrize("seed", range(24))
def test_every_message_completes_once_and_in_order(seed):
    draw = random.Random(seed)
    planes = draw.choice([1, 2, 8])
    settings = {
        "fabric": {"planes": planes, "t1_per_plane": draw.choice([1, 4, 32])},
        "evs": planes * draw.choice([1, 4, 16]),
        "mpr": draw.choice([1, 3, 8]),
        "max_write_imm": draw.choice([1, 4, 128]),
        "first_psn": PSNS - draw.randint(1, 300),
        "congestion_control": draw.choice(["nscc", "none"]),
        **draw.choice([{}, {"dynamic_mpr_pool": 1}, {"receive_rate": "50Gbps"}]),
    }
    bench = Bench(_hostile(draw, draw.choice([0.005, 0.03, 0.1])), seed=seed, **settings)
    posted = {A: [], B: []}
    for number in range(30):
        source, size = draw.choice([A, B]), draw.choice([0, 1, MTU, draw.randrange(100 * MTU)])
        imm = draw.choice([None, number])
        posted[source].append((size, imm))
        bench.write(size, imm, source=source, to=1 - source).run(draw.randrange(20 * US))
    bench.finish(limit_ps=2000 * MS).script.clear()
    bench.run_until(lambda: bench.is_idle)

    for nic, messages in posted.items():
        done = [c.size_bytes for c in bench.completed(nic) if c.kind != records.RECEIVED_IMM]
        received = [c for c in bench.completed(1 - nic) if c.kind == records.RECEIVED_IMM]
        assert done == [size for size, _ in messages]
        assert [(c.size_bytes, c.imm) for c in received] == [
            m for m in messages if m[1] is not None
        ]
        bench.write(1, source=nic, to=1 - nic).finish()  # its SACK makes up for any that was lost
        assert -256 < bench.qp(nic, 1 - nic)["inflight_bytes"] <= 0
    assert bench.recovery.timeouts == 0
    assert bench.traffic.placed == bench.traffic.data
    assert bench.transport.plane_bytes.sum() == bench.traffic.posted_bytes
