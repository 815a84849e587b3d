"""numba kernels that turn records into a frame's sections of msgpack rows, and back.

A section is `[base, bits, packets]`. For each word of the record, `base` has the bits that all of
its packets share, and `bits` how many a packet needs for the rest: a word that needs none is left
out. So all rows of a section have the same length and markers, and one byte shuffle moves eight
bytes of a record. The places come as tables, and one compilation serves every dtype.

The kernels trust the lengths of their arrays, which `actors.codec` checks, but nothing in a frame.
Importing this module compiles them or loads them from numba's cache. They call nothing in another
file, because the cache would miss an edit there.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

SECTIONS = 2
SLACK_BYTES = 16
"""A shuffle is this wide. The encoder writes so far past a row, and the decoder reads before."""
MALFORMED, OUT_OF_BOUNDS = -1, -2
_BLOCK_PACKETS = 64
"""So many stay in the first-level cache."""
_AHEAD = 24
_FIXARRAY, _ARRAY_16, _ARRAY_32, _UINT_8, _UINT_64 = 0x90, 0xDC, 0xDD, 0xCC, 0xCF

WORD = np.dtype(
    [
        ("record_at", "i8"),
        ("width_bytes", "i8"),
        ("lowest", "u8"),
        ("highest", "u8"),
        ("bits", "i8"),
    ]
)
"""A field of the record, with its bounds. The kernels keep the section's `bits` here."""
LANE = np.dtype(
    [
        ("order", "u1", 16),
        ("markers", "u1", 16),
        ("marked", "u1", 16),
        ("base", "u8"),
        ("varying", "u8"),
        ("record_at", "i8"),
        ("row_at", "i8"),
    ]
)
"""How eight bytes of a record lie in a row. The first lane has only the row's array marker."""

Bytes = NDArray[np.uint8]
Table = NDArray[np.void]
Indexes = NDArray[np.int32]
Function = TypeVar("Function", bound=Callable[..., Any])

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic
_SOURCE = types.Array(types.uint8, 1, "C", readonly=True)
_TARGET = types.uint8[::1]
_TABLES = numba.from_dtype(WORD)[::1], numba.from_dtype(LANE)[::1]
_INT = types.intp
_I32, _I64, _I128 = ir.IntType(32), ir.IntType(64), ir.IntType(128)
_VECTOR, _HALVES = ir.VectorType(ir.IntType(8), 16), ir.VectorType(_I64, 2)
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def _kernel(*arguments: Any) -> Callable[[Function], Function]:
    """The machine code itself, with no dispatch on the arguments' types."""

    def compiled(function: Function) -> Function:
        dispatcher: Any = numba.njit(function, cache=True, **_OPTIONS)
        # numba would first import all that it can compile, of which loading needs nothing.
        dispatcher._cache.load_overload = dispatcher._cache._load_overload
        return cast(Function, dispatcher.compile(_INT(*arguments)))

    return compiled


def _helper(function: Function) -> Function:
    return cast(Function, numba.njit(function, forceinline=True, **_OPTIONS))


def _read(builder: Any, kind: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _write(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _fields(builder: Any, lane: Any, kind: Any, *names: str) -> list[Any]:
    start, fields = builder.ptrtoint(lane, _I64), cast(Any, LANE.fields)
    return [_read(builder, kind, builder.add(start, _I64(fields[name][1]))) for name in names]


def _shuffled(context: Any, builder: Any, source: Any, order: Any) -> Any:
    """The bytes of `source` that `order` names. LLVM does not always find x86's instruction."""
    if "+ssse3" in context.codegen().magic_tuple()[2].split(","):
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 2)
        pshufb = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.ssse3.pshuf.b.128")
        return builder.call(pshufb, [source, order])
    result = ir.Constant(_VECTOR, None)
    for place in map(_I32, range(16)):
        byte = builder.extract_element(source, builder.extract_element(order, place))
        result = builder.insert_element(result, byte, place)
    return result


@_intrinsic
def _load(_: Any, address: Any) -> Any:
    """`_load(address)` reads eight aligned bytes. Being atomic, it never becomes a slow gather."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(values[0], _I64.as_pointer()), "monotonic", 8)

    return types.uint64(_INT), generate


@_intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    """`_prefetch(address)` asks for a cache line, and is harmless at any address."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        line = builder.inttoptr(values[0], cgutils.voidptr_t)
        builder.call(function, [line, _I32(0), _I32(3), _I32(1)])  # Read, into L1, data.

    return types.void(_INT), generate


@_intrinsic
def _address(_: Any, array: Any) -> Any:
    """`_address(array)` is where an array's data starts."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, _I64)

    return _INT(array), generate


@_intrinsic
def _pack_lane(_: Any, lane: Any, record: Any, row: Any) -> Any:
    """`_pack_lane(lane, record, row)` writes one lane of a row, and spoils what follows it."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        lane, record, row = values
        order, markers = _fields(builder, lane, _VECTOR, "order", "markers")
        varying, record_at, row_at = _fields(builder, lane, _I64, "varying", "record_at", "row_at")
        value = builder.and_(_read(builder, _I64, builder.add(record, record_at)), varying)
        source = builder.insert_element(ir.Constant(_HALVES, None), value, _I32(0))
        moved = _shuffled(context, builder, builder.bitcast(source, _VECTOR), order)
        _write(builder, builder.add(row, row_at), builder.or_(moved, markers))

    return types.void(lane, _INT, _INT), generate


@_intrinsic
def _unpack_lane(_: Any, lane: Any, count: Any, rows: Any, step: Any, to: Any, size: Any) -> Any:
    """`_unpack_lane(lane, count, rows, row_bytes, records, record_bytes)` reads one lane of so many
    rows, and says whether its markers were right."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        lane, count, rows, row_bytes, records, record_bytes = values
        order, markers, marked = _fields(builder, lane, _VECTOR, "order", "markers", "marked")
        base, varying = _fields(builder, lane, _I64, "base", "varying")
        record_at, row_at = _fields(builder, lane, _I64, "record_at", "row_at")
        rows, records = builder.add(rows, row_at), builder.add(records, record_at)
        wrong = cgutils.alloca_once_value(builder, ir.Constant(_VECTOR, None))
        with cgutils.for_range(builder, count) as loop:
            source = _read(builder, _VECTOR, builder.add(rows, builder.mul(loop.index, row_bytes)))
            builder.store(builder.or_(builder.load(wrong), builder.xor(source, markers)), wrong)
            moved = builder.bitcast(_shuffled(context, builder, source, order), _HALVES)
            value = builder.or_(
                builder.and_(builder.extract_element(moved, _I32(0)), varying), base
            )
            _write(builder, builder.add(records, builder.mul(loop.index, record_bytes)), value)
        found = builder.bitcast(builder.and_(builder.load(wrong), marked), _I128)
        return builder.icmp_unsigned("==", found, _I128(0))

    return types.boolean(lane, *[_INT] * 5), generate


@_helper
def _ones(bits: int) -> Any:
    return ~np.uint64(0) >> np.uint64(64 - bits) if bits else np.uint64(0)


@_helper
def _shift(word: Any) -> Any:
    return np.uint64(8 * (word["record_at"] & 7))


@_helper
def _word_of(word: Any, lane_value: Any) -> Any:
    return (lane_value >> _shift(word)) & _ones(8 * word["width_bytes"])


@_helper
def _lane_of(word: Any, lanes: Table) -> Any:
    return lanes[1 + (word["record_at"] >> 3)]


@_helper
def _put(frame: Bytes, at: int, marker: int, size_bytes: int, value: Any) -> int:
    frame[at] = marker
    for byte in range(size_bytes):
        frame[at + size_bytes - byte] = np.uint64(value) >> np.uint64(8 * byte)
    return at + 1 + size_bytes


@_helper
def _get(frame: Bytes, at: int, size_bytes: int) -> Any:
    """The number after the marker at `at`."""
    value = np.uint64(0)
    for byte in range(size_bytes):
        value = value << np.uint64(8) | np.uint64(frame[at + 1 + byte])
    return value


@_helper
def _size_bytes(word: Any) -> int:
    return int(1 + (word["bits"] >> 3) if word["bits"] else 0)


@_helper
def _lay_out(words: Table, lanes: Table, decodes: bool) -> int:
    """Fill in the lanes from the words' `bits`, all but their bases. Returns a row's length.

    The encoder's shuffle starts where its lane does, and the decoder's ends where its lane does.
    """
    sent = 0
    for word in words:
        sent += word["bits"] > 0
    row_bytes = first = 0
    for index in range(len(lanes)):
        lane, last, size = lanes[index], first, 0 if index else 1 if sent < 16 else 3
        while last < len(words) and words[last]["record_at"] < 8 * index:
            size, last = size + _size_bytes(words[last]), last + 1
        order, markers, marked = lane["order"], lane["markers"], lane["marked"]
        for byte in range(16):
            order[byte], markers[byte], marked[byte] = 8, 0, 0  # The encoder's byte 8 is zero.
        at = 16 - size if decodes else 0
        lane["record_at"], lane["row_at"] = 8 * max(0, index - 1), row_bytes - at
        lane["varying"] = 0
        if index == 0:
            _put(markers, at, _FIXARRAY + sent if sent < 16 else _ARRAY_16, size - 1, sent)
            _put(marked, at, 0xFF, size - 1, 0xFFFF)
        for place in range(first, last):
            word = words[place]
            bits, own = word["bits"], word["record_at"] & 7
            lane["varying"] |= _ones(bits) << _shift(word)
            if bits == 7:
                marked[at] = 0x80
            elif bits:
                markers[at], marked[at] = _UINT_8 + (bits > 8) + (bits > 16) + (bits > 32), 0xFF
            at += _size_bytes(word)
            for byte in range((bits + 7) >> 3):
                if decodes:
                    order[own + byte] = at - 1 - byte
                else:
                    order[at - 1 - byte] = own + byte
        row_bytes, first = row_bytes + size, last
    return row_bytes


@_helper
def _prefetch_member(records: int, record_bytes: int, members: Indexes, place: int) -> None:
    record = records + members[np.uintp(min(place, len(members) - 1))] * record_bytes
    _prefetch(record)
    _prefetch(record + record_bytes - 1)


@_helper
def _survey(records: int, members: Indexes, words: Table, lanes: Table) -> None:
    """Find the bits that the members share, and how many each word needs for the others."""
    record_bytes = 8 * (len(lanes) - 1)
    for lane in lanes:
        lane["base"], lane["varying"] = _ones(64), 0
    for first in range(0, len(members), _BLOCK_PACKETS):
        block = members[first : first + _BLOCK_PACKETS]
        for place in range(first + _BLOCK_PACKETS, min(first + 2 * _BLOCK_PACKETS, len(members))):
            _prefetch_member(records, record_bytes, members, place)
        for index in range(1, len(lanes), 2):
            one, other = lanes[index], lanes[min(index + 1, len(lanes) - 1)]
            column, apart = records + 8 * (index - 1), 8 * (index + 1 < len(lanes))
            in_all, in_any = (one["base"], other["base"]), (one["varying"], other["varying"])
            for member in block:
                at = column + member * record_bytes
                left, right = _load(at), _load(at + apart)
                in_all = in_all[0] & left, in_all[1] & right
                in_any = in_any[0] | left, in_any[1] | right
            (one["base"], other["base"]), (one["varying"], other["varying"]) = in_all, in_any
    for word in words:
        lane, bits = _lane_of(word, lanes), 0
        while _word_of(word, lane["base"] ^ lane["varying"]) > _ones(bits):
            bits = 7 if bits == 0 else 8 if bits == 7 else 2 * bits
        word["bits"] = bits
        lane["base"] &= ~(_ones(bits) << _shift(word))


@_helper
def _pack_section(
    records: int, members: Indexes, words: Table, lanes: Table, frame: Bytes, at: int
) -> int:
    _survey(records, members, words, lanes)
    at = _put(frame, _put(frame, at, _FIXARRAY + 3, 0, 0), _ARRAY_16, 2, len(words))
    for word in words:
        at = _put(frame, at, _UINT_64, 8, _word_of(word, _lane_of(word, lanes)["base"]))
    at = _put(frame, at, _ARRAY_16, 2, len(words))
    for word in words:
        at = _put(frame, at, word["bits"], 0, 0)
    at = _put(frame, at, _ARRAY_32, 4, len(members))
    row_bytes, record_bytes, used = _lay_out(words, lanes, False), 8 * (len(lanes) - 1), 1
    for index in range(1, len(lanes)):
        if lanes[index]["varying"]:
            lanes[used], used = lanes[index], used + 1
    row = _address(frame) + at
    for place in range(len(members)):
        _prefetch_member(records, record_bytes, members, place + _AHEAD)
        record = records + members[place] * record_bytes
        for index in range(np.uintp(used)):
            _pack_lane(lanes[index], record, row)
        row += row_bytes
    return int(row - _address(frame))


@_kernel(_SOURCE, types.int32[::1], _INT, _INT, *_TABLES, types.int32[:, ::1], _TARGET, _INT)
def pack(
    records: Bytes,
    rows: Indexes,
    kind_at: int,
    second_kind: int,
    words: Table,
    lanes: Table,
    members: Indexes,
    frame: Bytes,
    at: int,
) -> int:
    """Write those rows of `records` as an array of sections at `at`, and return its end.

    A record whose byte at `kind_at` is `second_kind` or more goes in the second section. Each row
    of `members` is left with its section's records, and then -1.
    """
    record_bytes = 8 * (len(lanes) - 1)
    count, seconds = len(rows), 0
    for index in range(count):
        members[0, np.uintp(index - seconds)] = members[1, np.uintp(seconds)] = rows[index]
        seconds += records[np.uintp(rows[index] * record_bytes + kind_at)] >= second_kind
    at = _put(frame, at, _FIXARRAY + (seconds > 0) + (seconds < count), 0, 0)
    for section in range(SECTIONS):
        size = seconds if section else count - seconds
        members[section, size] = -1
        if size:
            at = _pack_section(_address(records), members[section, :size], words, lanes, frame, at)
    return at


@_helper
def _read_formats(frame: Bytes, at: int, words: Table, lanes: Table) -> int:
    """Read a section's `base` and `bits`, and return where its packets' array starts."""
    bits_at = at + 4 + 9 * len(words)
    if bits_at + 3 + len(words) + 5 > len(frame) or frame[at] != _FIXARRAY + 3:
        return MALFORMED
    for start in (at + 1, bits_at):
        if frame[start] != _ARRAY_16 or _get(frame, start, 2) != np.uint64(len(words)):
            return MALFORMED
    for lane in lanes:
        lane["base"] = 0
    for index in range(len(words)):
        word, base_at = words[index], at + 4 + 9 * index
        base, bits, most = _get(frame, base_at, 8), frame[bits_at + 3 + index], word["width_bytes"]
        if bits not in (0, 7, 8, 16, 32, 64) or bits > 8 * most or frame[base_at] != _UINT_64:
            return MALFORMED
        if base > _ones(8 * most) or base & _ones(bits):
            return MALFORMED
        word["bits"] = bits
        _lane_of(word, lanes)["base"] |= base << _shift(word)
    return bits_at + 3 + len(words)


@_helper
def _is_within(word: Any, lanes: Table, records: int, count: int) -> bool:
    """Only a word whose base and bits could make a value outside its bounds is looked at."""
    lowest, highest = word["lowest"], word["highest"]
    base = _word_of(word, _lane_of(word, lanes)["base"])
    if lowest <= base and base | _ones(word["bits"]) <= highest:
        return True
    column, step, beyond = records + (word["record_at"] & ~7), 8 * (len(lanes) - 1), False
    for index in range(count):
        beyond |= _word_of(word, _load(column + index * step)) - lowest > highest - lowest
    return bool(lowest <= highest and not beyond)


@_kernel(_SOURCE, _INT, *_TABLES, _TARGET)
def unpack(frame: Bytes, at: int, words: Table, lanes: Table, records: Bytes) -> int:
    """Fill `records` exactly from the array of sections at `at`, and return its end.

    Returns MALFORMED if it cannot, and OUT_OF_BOUNDS if it did, but a word breaks its bounds.
    """
    record_bytes, target, is_within = 8 * (len(lanes) - 1), _address(records), True
    left = len(records) // record_bytes
    if not (SLACK_BYTES <= at < len(frame) and _FIXARRAY <= frame[at] <= _FIXARRAY + SECTIONS):
        return MALFORMED
    sections, at = frame[at] - _FIXARRAY, at + 1
    for _ in range(sections):
        at = _read_formats(frame, at, words, lanes)
        if at == MALFORMED or frame[at] != _ARRAY_32:
            return MALFORMED
        count: Any = np.intp(_get(frame, at, 4))
        row_bytes, at = _lay_out(words, lanes, True), at + 5
        if count > left or at + count * row_bytes > len(frame):
            return MALFORMED
        left -= count
        for first in range(0, count, _BLOCK_PACKETS):
            block, rows = min(_BLOCK_PACKETS, count - first), _address(frame) + at
            for lane in lanes:
                if not _unpack_lane(lane, block, rows, row_bytes, target, record_bytes):
                    return MALFORMED
            for word in words:
                is_within &= _is_within(word, lanes, target, block)
            at, target = at + block * row_bytes, target + block * record_bytes
    return MALFORMED if left else at if is_within else OUT_OF_BOUNDS
