"""How kernels are written: annotated functions over records, tables and states.

A kernel's annotations are its one numba signature, so mypy and numba check the same thing. Kernels
never allocate and are compiled without reference counts: a call costs what it would in C.
"""

from twin.jit.compiler import (
    Bindings,
    Entry,
    apart,
    concurrent_entry,
    entry,
    hook,
    inline,
    kernel,
    unbound_entry,
)
from twin.jit.intrinsics import (
    address_of,
    clear_record,
    copy_bytes,
    copy_record,
    lowest_bit,
    prefetch,
    remainder,
    shift_right,
)
from twin.jit.records import (
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    Record,
    Table,
    dtype_of,
    grown,
    same_as,
    table,
    table_of,
)
from twin.jit.state import State

NEVER = 2**62
"""A time after every event, in picoseconds."""
NONE = -1
"""An index that points nowhere."""

__all__ = [
    "F64",
    "I8",
    "I16",
    "I32",
    "I64",
    "NEVER",
    "NONE",
    "U8",
    "Bindings",
    "Entry",
    "Record",
    "State",
    "Table",
    "address_of",
    "apart",
    "clear_record",
    "concurrent_entry",
    "copy_bytes",
    "copy_record",
    "dtype_of",
    "entry",
    "grown",
    "hook",
    "inline",
    "kernel",
    "lowest_bit",
    "prefetch",
    "remainder",
    "same_as",
    "shift_right",
    "table",
    "table_of",
    "unbound_entry",
]
