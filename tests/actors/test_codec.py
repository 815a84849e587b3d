"""The codec against the msgpack library."""

import os
import random
import subprocess
import sys

import msgpack
import numpy as np
import pytest

from actors import NEVER, Batch, LowerBound, Wire
from actors.codec import Decoder, Encoder
from actors.errors import FrameError
from actors.rows import RowFormat
from tests.actors.toy import TOKEN
from tests.needs import ROOT

WIDTHS = [8, 1, 4, 2, 2, 8, 1, 1, 4] * 3
WIDE = np.dtype([(f"w{index}", f"u{width}") for index, width in enumerate(WIDTHS)], align=True)
BYTES = np.dtype([(f"b{index}", "u1") for index in range(16)])
OUTLOOK = LowerBound(NEVER, 7, True)


def codec(wire):
    rows = RowFormat(wire)
    return Encoder(wire, rows, 1), Decoder(wire, rows, 2)


def decode(decoder, frame):
    header = decoder.header(frame)
    return header, decoder.batch(frame, header[0], header[-1]) if header[-1] else None


def random_batch(wire, count, seed=0):
    rng = np.random.default_rng(seed)
    packets = np.zeros(count, wire.dtype)
    for name in wire.dtype.names:
        lowest, highest = wire.bounds.get(name, (0, np.iinfo(wire.dtype[name]).max))
        packets[name] = rng.integers(lowest, highest, count, np.uint64, endpoint=True)
    return Batch(packets, rng.integers(0, 256, (count, wire.payload_bytes), np.uint8))


def alike_batch(wire, count, seed):
    """Each field varies in a few of its bits, or in none."""
    rng = np.random.default_rng(seed)
    batch = random_batch(wire, count, seed)
    for name in wire.dtype.names:
        column = batch.packets[name]
        width = 8 * column.itemsize
        varying = column.dtype.type(2 ** rng.choice([0, 0, *range(width + 1)]).item() - 1)
        column[:] = column[:1] & ~varying | column & varying
    return batch


def read(frame):
    """The library's reading of a frame, as the manual describes it."""
    header, sections, payload = msgpack.unpackb(frame)
    packets = []
    for base, bits, rows in sections:
        sent = [index for index, width in enumerate(bits) if width]
        for row in rows:
            own = dict(zip(sent, row, strict=True))
            assert all(value < 2 ** bits[index] for index, value in own.items())
            packets.append([value + own.get(index, 0) for index, value in enumerate(base)])
    assert header["packets"] == len(packets)
    return header, packets, payload


def assert_holds(frame, batch):
    """The library reads this batch from the frame. Returns the header that it reads."""
    header, rows, payload = read(frame)
    assert len(rows) == len(batch.packets)
    for column, field in enumerate(header["fields"]):
        for name in field.split("|"):
            assert [row[column] for row in rows] == batch.packets[name].tolist()
    assert payload == batch.payloads.tobytes()
    return header


def by_kind(batch, second_kind):
    name, least = second_kind
    order = np.argsort(batch.packets[name] >= least, kind="stable")
    records = batch.packets.view(f"V{batch.packets.itemsize}")[order]
    return Batch(records.view(batch.packets.dtype), batch.payloads[order])


@pytest.mark.parametrize("make", [random_batch, alike_batch])
@pytest.mark.parametrize("payload_bytes", [0, 5])
@pytest.mark.parametrize(
    ("dtype", "kind"),
    [(TOKEN, "kind"), (WIDE, "w1"), (BYTES, "b9")],
    ids=["aliased", "wide", "bytes"],
)
def test_the_library_and_the_decoder_read_what_was_encoded(dtype, kind, payload_bytes, make):
    wire = Wire(dtype, {}, payload_bytes, (kind, 100))
    encoder, decoder = codec(wire)
    for round_, count in enumerate([0, 1, 3, 63, 64, 65, 1000, 2, 0, 129, *range(2, 40)]):
        batch = make(wire, count, round_)
        frame = encoder.encode(round_, OUTLOOK, batch)
        batch = by_kind(batch, wire.second_kind)
        header = assert_holds(frame, batch)
        assert sorted("|".join(header.pop("fields")).split("|")) == sorted(dtype.names)
        assert header == {"sender": 1, "round": round_, "packets": count, **OUTLOOK._asdict()}
        values, decoded = decode(decoder, frame)
        assert values == (1, round_, *OUTLOOK, count)
        if count:
            assert decoded.packets.tobytes() == batch.packets.tobytes()
            assert np.array_equal(decoded.payloads, batch.payloads)


def test_only_the_rows_of_a_batch_are_sent():
    wire = Wire(TOKEN, {}, 3, ("kind", 100))
    whole, rows = random_batch(wire, 200), np.arange(5, 200, 3, np.int32)
    frame = codec(wire)[0].encode(0, OUTLOOK, whole._replace(rows=rows))
    assert_holds(frame, by_kind(Batch(whole.packets[rows], whole.payloads[rows]), wire.second_kind))


def test_a_packet_holds_only_what_sets_it_apart_from_its_kind():
    packets = np.zeros(4, TOKEN)
    packets["time_ps"], packets["hops"] = 2**40 + np.array([0, 300, 1, 5]), [7, 9, 7, 9]
    packets["node"], packets["kind"] = [3, 200, 4, 0], [1, 50, 1, 50]
    encoder, _ = codec(Wire(TOKEN, {}, 0, ("kind", 50)))
    frame = encoder.encode(0, OUTLOOK, Batch(packets, np.zeros((4, 0), np.uint8)))
    assert msgpack.unpackb(frame)[1] == [
        [[2**40, 0, 0, 7, 1], [7, 0, 7, 0, 0], [[0, 3], [1, 4]]],
        [[2**40, 0, 0, 9, 50], [16, 0, 8, 0, 0], [[300, 200], [5, 0]]],
    ]


def test_a_word_with_two_names_is_sent_once():
    header, _, _ = msgpack.unpackb(codec(Wire(TOKEN, {}, 0))[0].encode(0, OUTLOOK, None))
    assert header["fields"] == ["time_ps", "token|label", "node", "hops", "kind"]


def test_a_frame_outlives_the_next_round():
    wire = Wire(WIDE, {}, 0)
    encoder, _ = codec(wire)
    batch = random_batch(wire, 9)
    frame = encoder.encode(4, OUTLOOK, batch)
    encoder.encode(5, OUTLOOK, random_batch(wire, 9, seed=1))
    assert_holds(frame, batch)


@pytest.mark.parametrize("position", [0, 63, 64, 130])
@pytest.mark.parametrize("name", ["time_ps", "label", "node", "kind"])
def test_bounds_are_inclusive_and_checked_in_every_packet(name, position):
    wire = Wire(TOKEN, {name: (10, 20)}, 0)
    encoder, decoder = codec(wire)
    batch = random_batch(wire, 131)
    batch.packets[name] = 15
    for value in (10, 20):
        batch.packets[name][position] = value
        decode(decoder, encoder.encode(0, OUTLOOK, batch))
    for value in (0, 9, 21, int(np.iinfo(TOKEN[name]).max)):
        batch.packets[name][position] = value
        with pytest.raises(FrameError, match=f"packet {position} has {name} {value}, outside 10"):
            decode(decoder, encoder.encode(0, OUTLOOK, batch))


@pytest.mark.parametrize("bound", [(0, -1), (5, 4), (256, 300)])
def test_a_bound_that_no_value_meets_refuses_every_packet(bound):
    encoder, decoder = codec(Wire(TOKEN, {"kind": bound}, 0))
    batch = random_batch(Wire(TOKEN, {}, 0), 1)
    for value in (0, 1, 4, 5, 255):
        batch.packets["kind"] = value
        with pytest.raises(FrameError, match="kind"):
            decode(decoder, encoder.encode(0, OUTLOOK, batch))


@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [
        ("u8", {}),
        ([("a", "u4")], {}),
        ([("a", "i8")], {}),
        ([("a", ">u8")], {}),
        ([("a", "u4", 2)], {}),
        ([("a", "u2"), ("b", "u4"), ("c", "u2")], {}),
        ({"names": ["a", "b"], "formats": ["u8", "u2"], "offsets": [0, 2]}, {}),
        ([("a", "u8")], {"b": (0, 1)}),
    ],
)
def test_a_wire_that_cannot_be_encoded_is_refused(dtype, bounds):
    with pytest.raises(ValueError, match=r"field|record"):
        RowFormat(Wire(np.dtype(dtype), bounds, 0))


def test_a_batch_of_another_dtype_is_refused():
    with pytest.raises(ValueError, match="dtype"):
        codec(Wire(WIDE, {}, 0))[0].encode(0, OUTLOOK, random_batch(Wire(BYTES, {}, 0), 2))


def mutated(frame, rng):
    frame = bytearray(frame)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at = rng.randrange(len(frame) + 1)
        size = rng.choice([1, 1, 1, 4, 25])
        noise = rng.choice([rng.randbytes(size), b"\xff" * size, bytes(size)])
        start, end, new = rng.choice(
            [(at, at + size, noise)] * 5 + [(at, at, noise), (at, at + size, b""), (at, None, b"")]
        )
        frame[start:end] = new
    return bytes(frame)


def test_a_damaged_frame_is_refused_or_read_as_the_library_reads_it():
    wire = Wire(
        TOKEN, {"node": (0, 11), "label": (3, 2**31), "time_ps": (0, NEVER)}, 2, ("kind", 99)
    )
    encoder, decoder = codec(wire)
    frames = [bytes(encoder.encode(3, OUTLOOK, random_batch(wire, n))) for n in (0, 1, 5, 70)]
    rng = random.Random(1)
    refused = 0
    for _ in range(20_000):
        frame = mutated(rng.choice(frames), rng)
        try:
            values, batch = decode(decoder, frame)
        except FrameError:
            refused += 1
            continue
        batch = batch or random_batch(wire, 0)
        header = assert_holds(frame, batch)
        assert values[:5] == tuple(header[key] for key in ("sender", "round", *LowerBound._fields))
        for name, (lowest, highest) in wire.bounds.items():
            assert all(lowest <= value <= highest for value in batch.packets[name].tolist())
    assert 10_000 < refused < 19_000


def test_every_marker_of_every_packet_is_checked():
    packets = np.zeros(70, TOKEN)
    for name, top in {
        "time_ps": 2**63,
        "token": 2**31,
        "node": 2**15,
        "hops": 1,
        "kind": 128,
    }.items():
        packets[name][-1] = top
    encoder, decoder = codec(Wire(TOKEN, {}, 0))
    frame = bytes(encoder.encode(0, OUTLOOK, Batch(packets, np.zeros((70, 0), np.uint8))))
    for start in range(frame.index(b"\x95\xcf"), len(frame) - 5, 21):
        markers = [start + offset for offset in (0, 1, 10, 15, 19)]
        assert bytes(frame[at] for at in markers) == b"\x95\xcf\xce\xcd\xcc"
        for at, flip in [*((at, 1) for at in markers), (start + 18, 0x80)]:
            with pytest.raises(FrameError, match="marker"):
                decode(decoder, frame[:at] + bytes([frame[at] ^ flip]) + frame[at + 1 :])


def test_a_processor_without_a_byte_shuffle_gives_the_same_frames(tmp_path):
    script = (
        "from tests.actors import test_codec as t\n"
        "t.test_the_library_and_the_decoder_read_what_was_encoded(t.WIDE, 'w1', 5, t.alike_batch)"
    )
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=os.environ | generic, check=True)
