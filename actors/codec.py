"""Frames: `[header, sections, payload]` in plain msgpack. `actors.packing` has the sections.

The header's numbers have fixed widths, so one `struct` call writes or reads it, and a frame without
packets never enters numba.
"""

import struct

import msgpack
import numpy as np

from actors.errors import FrameError
from actors.packing import OUT_OF_BOUNDS, SECTIONS, Bytes, pack, unpack
from actors.rows import RowFormat
from actors.shard import Batch, LowerBound, Wire

Frame = bytes | memoryview

Header = tuple[int, int, int, int, int, int]
"""Sender, round, next_ps, unfinished, failed (0 or 1), and the number of packets."""

_FALSE, _TRUE = 0xC2, 0xC3
_BIN_32 = 0xC6
_BIN_HEADER = struct.Struct(">BI")
_NO_PACKETS: bytes = msgpack.packb([]) + _BIN_HEADER.pack(_BIN_32, 0)


class _HeaderFormat:
    """Everything before the sections: constant pieces, with a number after each."""

    def __init__(self, fields: list[str]) -> None:
        pack = msgpack.packb
        self.pieces = (
            b"\x93\x87" + pack("fields") + pack(fields) + pack("sender") + b"\xce",
            pack("round") + b"\xcf",
            pack("next_ps") + b"\xcf",
            pack("unfinished") + b"\xcf",
            pack("failed"),
            pack("packets") + b"\xce",
        )
        codes = (f"{len(piece)}s{code}" for piece, code in zip(self.pieces, "IQQQBI", strict=True))
        self.struct = struct.Struct(">" + "".join(codes))


class Encoder:
    """Writes one sender's frames for one peer."""

    def __init__(self, wire: Wire, rows: RowFormat, sender: int) -> None:
        self._wire, self._rows, self._sender = wire, rows, sender
        self._header = _HeaderFormat(rows.fields)
        self._buffers = [np.empty(0, np.uint8)] * 2
        self._members = np.empty((SECTIONS, 0), np.int32)
        self._all_rows = np.arange(0, dtype=np.int32)

    def encode(self, round_: int, lower_bound: LowerBound, batch: Batch | None) -> Frame:
        """The frame stays valid until that of the round after next is encoded.

        By then the peer has answered the next round, so it has read this one: ZeroMQ may send
        straight from the buffer.
        """
        count = 0 if batch is None else batch.size
        next_ps, unfinished, failed = lower_bound
        a, b, c, d, e, f = self._header.pieces
        flag = _TRUE if failed else _FALSE
        header = self._header.struct.pack(
            a, self._sender, b, round_, c, next_ps, d, unfinished, e, flag, f, count
        )
        if batch is None or not count:
            return header + _NO_PACKETS
        return self._fill(round_ & 1, header, batch, count)

    def _fill(self, turn: int, header: bytes, batch: Batch, count: int) -> memoryview:
        rows, dtype = self._rows, batch.packets.dtype
        if dtype is not self._wire.dtype and dtype != self._wire.dtype:
            raise ValueError("the packets of a batch must have the dtype of the wire")
        payload_bytes = count * self._wire.payload_bytes
        most = len(header) + rows.most_bytes(count) + _BIN_HEADER.size + payload_bytes
        buffer, members = self._buffers[turn], self._members
        if most > len(buffer):
            buffer = self._buffers[turn] = np.empty(2 * most, np.uint8)
        if count >= members.shape[1]:
            members = self._members = np.empty((SECTIONS, 2 * count), np.int32)
            self._all_rows = np.arange(2 * count, dtype=np.int32)
        frame, records = buffer.data, batch.packets.view(np.uint8)
        frame[: len(header)] = header
        tables = rows.kind_at, rows.second_kind, rows.words, rows.lanes
        chosen = self._all_rows[:count] if batch.rows is None else batch.rows
        bin_at = pack(records, chosen, *tables, members, buffer, len(header))
        _BIN_HEADER.pack_into(frame, bin_at, _BIN_32, payload_bytes)
        size = bin_at + _BIN_HEADER.size + payload_bytes
        if payload_bytes:
            firsts = int(np.argmax(members[0] < 0))
            order = np.concatenate([members[0, :firsts], members[1, : count - firsts]])
            buffer[size - payload_bytes : size] = batch.payloads[order].ravel()
        return frame[:size]


class Decoder:
    """Reads and checks frames, keeping one batch for each sender."""

    def __init__(self, wire: Wire, rows: RowFormat, senders: int) -> None:
        self._wire, self._rows = wire, rows
        self._header = _HeaderFormat(rows.fields)
        self._sections_at = self._header.struct.size
        self._stores = [_Store(wire, 0)] * senders

    def header(self, frame: Frame) -> Header:
        """Check a frame's header, and all of a frame that has no packets."""
        if len(frame) < self._sections_at:
            raise FrameError(f"{len(frame)} bytes are too few for a header")
        values = self._header.struct.unpack_from(frame)
        sender, round_, next_ps, unfinished, flag, count = values[1::2]
        if values[::2] != self._header.pieces or not _FALSE <= flag <= _TRUE:
            raise FrameError("its header has other keys, types or fields than expected")
        if sender >= len(self._stores):
            raise FrameError(f"there is no sender {sender}")
        is_too_short = len(frame) < count * (1 + self._wire.payload_bytes)
        if is_too_short or (not count and frame[self._sections_at :] != _NO_PACKETS):
            raise FrameError(f"{len(frame)} bytes are not the length of {count} packets")
        return sender, round_, next_ps, unfinished, flag - _FALSE, count

    def batch(self, frame: Frame, sender: int, count: int) -> Batch:
        """The packets, at least one, that `header` counted. Valid until the sender's next batch."""
        wire, rows, store = self._wire, self._rows, self._stores[sender]
        if count > len(store.packets):
            store = self._stores[sender] = _Store(wire, 2 * count)
        source, records = np.frombuffer(frame, np.uint8), store.records[:count].ravel()
        bin_at = unpack(source, self._sections_at, rows.words, rows.lanes, records)
        packets, payloads = store.packets[:count], store.payloads[:count]
        if bin_at == OUT_OF_BOUNDS:
            raise FrameError(rows.refusal_reason(packets))
        if bin_at < 0:
            raise FrameError(f"its sections have a wrong marker or length for {count} packets")
        is_whole = len(frame) == bin_at + _BIN_HEADER.size + payloads.size
        if not is_whole or _BIN_HEADER.unpack_from(frame, bin_at) != (_BIN_32, payloads.size):
            raise FrameError(f"its payload is not a bin of {payloads.size} bytes")
        if wire.payload_bytes:
            payloads[:] = source[-payloads.size :].reshape(payloads.shape)
        return Batch(packets, payloads)


class _Store:
    """Room for decoded packets. No word covers a record's padding, so that comes out as zero."""

    def __init__(self, wire: Wire, capacity: int) -> None:
        self.records: Bytes = np.empty((capacity, wire.dtype.itemsize), np.uint8)
        self.packets = self.records.ravel().view(wire.dtype)
        self.payloads: Bytes = np.empty((capacity, wire.payload_bytes), np.uint8)
