"""Records: classes whose annotations are a NumPy dtype. Tables: flat arrays of them."""

from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Signed wherever arithmetic is done: numba turns a mix of signed and unsigned into a float.
I8 = Annotated[int, "i1"]
I16 = Annotated[int, "i2"]
I32 = Annotated[int, "i4"]
I64 = Annotated[int, "i8"]
U8 = Annotated[int, "u1"]
F64 = Annotated[float, "f8"]

_CACHE_LINE_BYTES = 64
_HUGE_PAGE_BYTES = 2**21
_MOST_SPARE_BYTES = 2**32

T = TypeVar("T")


class _Alias(str):
    pass


def same_as(field: str) -> Any:
    """Declare a second name for an earlier field's bytes, as in a C union."""
    return _Alias(field)


class Record:
    """One entity in a table. Fields are laid out in order, each at its natural alignment."""

    dtype: ClassVar[np.dtype[Any]]

    def __init_subclass__(cls) -> None:
        formats = {name: dtype_of(kind) for name, kind in cls.__annotations__.items()}
        aliases = {name: to for name, to in vars(cls).items() if isinstance(to, _Alias)}
        plain = np.dtype([item for item in formats.items() if item[0] not in aliases], align=True)
        assert plain.fields is not None
        layout: Any = {
            "names": list(formats),
            "formats": list(formats.values()),
            "offsets": [plain.fields[str(aliases.get(name, name))][1] for name in formats],
            "itemsize": plain.itemsize,
        }
        cls.dtype = np.dtype(layout, align=True)


class Table(Generic[T]):
    """How mypy sees a flat NumPy array of T: kernels take rows, Python takes columns."""

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: str | slice | NDArray[Any]) -> NDArray[Any]: ...
    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError

    def __setitem__(self, index: Any, value: Any) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError


def dtype_of(kind: Any) -> np.dtype[Any]:
    """The dtype of a Record class or of a width such as I32."""
    if isinstance(kind, type) and issubclass(kind, Record):
        return kind.dtype
    dtype: np.dtype[Any] = np.dtype(get_args(kind)[1])
    return dtype


def _zeros(dtype: np.dtype[Any], length: int, spare_bytes: int = 0) -> Any:
    """Zeroed rows that start on a cache line. Pages cost no memory until they are touched.

    Kernels jump about in their tables, so all but small ones are laid out for the huge pages that
    NumPy asks Linux for on blocks of two or more.
    """
    size = length * dtype.itemsize
    alignment = _HUGE_PAGE_BYTES if size >= _HUGE_PAGE_BYTES // 4 else _CACHE_LINE_BYTES
    raw = np.zeros(size + spare_bytes + 2 * alignment, np.uint8)
    start = -raw.ctypes.data % alignment
    return raw[start : start + size].view(dtype)


def table(kind: Any, length: int) -> Table[Any]:
    """A table of zeros."""
    rows: Table[Any] = _zeros(dtype_of(kind), length)
    return rows


def table_of(kind: Any, values: ArrayLike) -> Table[Any]:
    rows: Any = np.array(values, dtype_of(kind)).ravel()
    return rows  # type: ignore[no-any-return]


def aligned(rows: NDArray[Any], length: int = 0, spare_bytes: int = 0) -> Any:
    """A copy that is laid out as a table is, with zeros up to that length."""
    copy = _zeros(rows.dtype, max(length, len(rows)), spare_bytes)
    copy.view(np.uint8)[: rows.nbytes] = rows.view(np.uint8)
    return copy


def grown(rows: Table[T], length: int) -> Table[T]:
    """The table itself if it has that many rows, or else one with at least twice the room.

    A large one keeps untouched address space behind it, so that it can grow again without a copy.
    """
    if len(rows) >= length:
        return rows
    old, length = rows[:], max(length, 2 * len(rows))
    block, size = old.base, length * old.itemsize
    larger: Any = None
    if isinstance(block, np.ndarray) and block.dtype == np.uint8 and len(old):
        larger = block[old.ctypes.data - block.ctypes.data :][:size]
    if larger is not None and len(larger) == size:
        larger = larger.view(old.dtype)
    else:
        spare_bytes = min(63 * size, _MOST_SPARE_BYTES) if size > _HUGE_PAGE_BYTES else 0
        try:
            larger = aligned(old, length, spare_bytes)
        except MemoryError:  # Address space can be limited too, as by `ulimit -v`.
            larger = aligned(old, length)
    return larger  # type: ignore[no-any-return]
