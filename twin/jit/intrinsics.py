"""Machine operations that numba has no spelling for. Only kernels can call them."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from twin.jit.records import Record, Table

_BYTES = ir.IntType(8).as_pointer()
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)


def _copy_record(typing: Any, target: Any, source: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, origin = (builder.bitcast(value, _BYTES) for value in values)
        cgutils.raw_memmove(builder, to, origin, _INT64(target.size), 1)

    return (types.none(target, source), build) if target == source else None


def _clear_record(typing: Any, record: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cgutils.memset(builder, builder.bitcast(values[0], _BYTES), _INT64(record.size), 0)

    return types.none(record), build


def _fetch_byte(builder: Any, record: Any, offset: int) -> None:
    kind = ir.FunctionType(ir.VoidType(), [_BYTES, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    address = builder.gep(builder.bitcast(record, _BYTES), [_INT64(offset)])
    builder.call(function, [address, *map(_INT32, (1, 3, 1))])


def _prefetch(typing: Any, record: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _fetch_byte(builder, values[0], 0)

    return types.none(record), build


def _prefetch_all(typing: Any, record: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for offset in (*range(0, record.size, 64), record.size - 1):
            _fetch_byte(builder, values[0], offset)

    return types.none(record), build


def _prefetch_row(typing: Any, rows: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = context.make_array(rows)(context, builder, values[0]).data
        _fetch_byte(builder, builder.gep(start, [values[1]]), 0)

    return types.none(rows, types.int64), build


def _prefetch_address(typing: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _fetch_byte(builder, builder.inttoptr(values[0], _BYTES), 0)

    return types.none(types.int64), build


def _address_of(typing: Any, rows: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(rows)(context, builder, values[0]).data, _INT64)

    return types.int64(rows), build


def _copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, origin = (builder.inttoptr(value, _BYTES) for value in values[:2])
        cgutils.raw_memmove(builder, to, origin, values[2], 1)

    return types.none(types.int64, types.int64, types.int64), build


def _add_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        starts = [builder.inttoptr(value, _BYTES) for value in values[:2]]
        with cgutils.for_range(builder, values[2]) as loop:
            to, origin = (builder.gep(start, [loop.index]) for start in starts)
            builder.store(builder.add(builder.load(to), builder.load(origin)), to)

    return types.none(types.int64, types.int64, types.int64), build


def _shift_right(typing: Any, value: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.lshr(*values)

    return types.int64(types.int64, types.int64), build


def _remainder(typing: Any, value: Any, divisor: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.urem(*values)

    return types.int64(types.int64, types.int64), build


def _wrapping_multiply_add(typing: Any, value: Any, factor: Any, addend: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.add(builder.mul(values[0], values[1]), values[2])

    return types.int64(types.int64, types.int64, types.int64), build


def _choose(typing: Any, condition: Any, first: Any, second: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choice = builder.select(*values)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return types.int64(types.boolean, types.int64, types.int64), build


def _lowest_bit(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.int64), build


copy_record: Callable[[Record, Record], None] = extending.intrinsic(_copy_record)
"""Copy the second record over the first."""
clear_record: Callable[[Record], None] = extending.intrinsic(_clear_record)
prefetch: Callable[[Record], None] = extending.intrinsic(_prefetch)
"""Start to bring a record's first cache line in."""
prefetch_all: Callable[[Record], None] = extending.intrinsic(_prefetch_all)
prefetch_row: Callable[[Table[Any], int], None] = extending.intrinsic(_prefetch_row)
"""The same for any row of any table, which need not exist."""
prefetch_address: Callable[[int], None] = extending.intrinsic(_prefetch_address)
address_of: Callable[[Table[Any]], int] = extending.intrinsic(_address_of)
copy_bytes: Callable[[int, int, int], None] = extending.intrinsic(_copy_bytes)
"""Copy to an address, from an address, so many bytes."""
add_bytes: Callable[[int, int, int], None] = extending.intrinsic(_add_bytes)
"""The same, but add each byte to the one that is there, modulo 256."""
shift_right: Callable[[int, int], int] = extending.intrinsic(_shift_right)
"""Shift by 0 to 63 bits, filling with zeros."""
remainder: Callable[[int, int], int] = extending.intrinsic(_remainder)
"""Like %, with both numbers read as unsigned."""
lowest_bit: Callable[[int], int] = extending.intrinsic(_lowest_bit)
"""The place of the lowest set bit; 64 if there is none."""
wrapping_multiply_add: Callable[[int, int, int], int] = extending.intrinsic(_wrapping_multiply_add)
"""a x b + c, modulo 2^64. numba's own signed arithmetic may assume that nothing overflows."""
choose: Callable[[bool, int, int], int] = extending.intrinsic(_choose)
"""`first if condition else second`, for a condition that the processor could not guess."""
