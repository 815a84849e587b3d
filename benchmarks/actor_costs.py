"""What the actors cost when their shards do nothing: `python -m benchmarks.actor_costs`."""

import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from actors import NEVER, Batch, LowerBound, Spec, Wire, open_group
from actors.codec import Decoder, Encoder
from actors.rows import RowFormat

WIDTHS = [8] * 4 + [4] * 12 + [2] * 4 + [1] * 8
RECORD = np.dtype([(f"word_{index}", f"u{width}") for index, width in enumerate(WIDTHS)])
WIRE = Wire(RECORD, {f"word_{index}": (0, 200) for index in (0, 5, 6, 7, 14, 15, 22, 23)}, 0)


def batch(count: int) -> Batch:
    """As in a run, about half of the words differ from packet to packet."""
    packets = np.ones(count, RECORD)
    for index, name in enumerate(RECORD.names or ()):
        highest = 200 if name in WIRE.bounds else min(2 ** (8 * RECORD[name].itemsize), 2**32)
        packets[name] = np.random.default_rng(index).integers(highest, size=count) * (index % 2)
    return Batch(packets, np.zeros((count, 0), np.uint8))


class Idle:
    """Sends each peer the same packets in every round."""

    def __init__(self, index: int, count: int) -> None:
        self.wire, self.index, self.count, self.now_ps = WIRE, index, count, 0
        self.silence = self.outbox = [batch(0)] * count

    def load(self, packets: int) -> None:
        self.outbox = [batch(packets * (peer != self.index)) for peer in range(self.count)]

    def advance(self, until_ps: int, inbox: Sequence[Batch]) -> Sequence[Batch]:
        moved, self.now_ps = until_ps > self.now_ps, until_ps
        return self.outbox if moved else self.silence

    def lower_bound(self) -> LowerBound:
        return LowerBound(self.now_ps, 1, False)


def best_s(work: Callable[[], object], repeat: int = 7) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeat))


def time_codec(count: int = 20_000) -> None:
    rows = RowFormat(WIRE)
    encode = partial(Encoder(WIRE, rows, 0).encode, 0, LowerBound(0, 0, False), batch(count))
    decode = partial(Decoder(WIRE, rows, 1).batch, encode(), 0, count)
    for name, work in (("encode", encode), ("decode", decode)):
        print(f"{name}: {best_s(work, 100) / count * 1e9:.1f} ns a packet")


def time_group(count: int, local: bool, loads: Sequence[tuple[int, int]]) -> None:
    specs = [Spec("mixed", partial(Idle, index, count)) for index in range(count)]
    start_s = time.monotonic()
    with open_group(specs, 1, local=local) as group:
        print(f"{count} {'local' if local else 'actors'}: ready in {group.ready_s - start_s:.1f} s")
        print(f"  a call: {best_s(partial(group.run_until, NEVER, 0)) * 1e6:.0f} µs")
        for packets, rounds in loads:
            group.call(Idle.load, packets)
            round_s = best_s(partial(group.run_until, NEVER, rounds)) / rounds
            print(f"  a round of {packets} packets to each peer: {round_s * 1e6:.1f} µs")


if __name__ == "__main__":
    time_codec()
    time_group(1, True, [(0, 10_000)])
    time_group(2, False, [(0, 3000), (5, 3000), (2000, 500), (20_000, 100)])
    time_group(5, False, [(0, 1000)])
