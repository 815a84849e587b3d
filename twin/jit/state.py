"""States: the tables and numbers that a kernel works on, passed as a single pointer.

A tuple of arrays would be copied, word by word, into every call. A State keeps the address and
length of each of its tables in a header instead, and kernels read them from there.
"""

import operator
from typing import Any, ClassVar, get_args, get_origin

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates
from numba.np import arrayobj

from twin.jit.records import Record, Table, aligned, dtype_of, table

_WORDS_PER_MEMBER = 2
_WORD = ir.IntType(64)


class _Member:
    """One annotated attribute of a State class, as Python sees it."""

    def __init__(self, name: str, kind: Any, word: int) -> None:
        self.name, self.kind, self.word = name, kind, word


class _Number(_Member):
    """It lives in the header, where kernels change it."""

    def __get__(self, state: "State", owner: type) -> Any:
        if self.kind is int:
            return state._integers[self.word]
        return state._floats[self.word] if self.kind is float else bool(state._integers[self.word])

    def __set__(self, state: "State", value: Any) -> None:
        if self.kind is float:
            state._floats[self.word] = value
        else:
            state._integers[self.word] = int(value)


class _Held(_Member):
    """A table or an inner State. Without a `__get__`, it is read as any attribute is."""

    def __set__(self, state: "State", value: Any) -> None:
        if isinstance(value, State):
            state._header[self.word] = value._address
        elif value.dtype == dtype_of(get_args(self.kind)[0]) and value.flags.c_contiguous:
            state._header[self.word : self.word + 2] = value.ctypes.data, len(value)
        else:
            raise TypeError(f"{self.name} must be a contiguous {self.kind}")
        vars(state)[self.name] = value


class State:
    """Members are annotated as int, float, bool, a Table or another State.

    Numbers start at zero and tables empty. Only Python can replace a table or an inner State.
    """

    _members: ClassVar[dict[str, _Member]] = {}

    def __init_subclass__(cls) -> None:
        cls._members = {
            name: (_Number if kind in (int, float, bool) else _Held)(
                name, kind, _WORDS_PER_MEMBER * place
            )
            for place, (name, kind) in enumerate(cls.__annotations__.items())
        }
        for name, member in cls._members.items():
            setattr(cls, name, member)

    def __init__(self, **values: Any) -> None:
        self._header = np.zeros(_WORDS_PER_MEMBER * len(self._members), np.int64)
        self._address = self._header.ctypes.data
        self._integers, self._floats = self._header.data, self._header.view(np.float64).data
        for name, member in self._members.items():
            if name in values:
                setattr(self, name, values.pop(name))
            elif get_origin(member.kind) is Table:
                setattr(self, name, table(get_args(member.kind)[0], 0))
            elif issubclass(member.kind, State):
                setattr(self, name, member.kind())
        if values:
            raise TypeError(f"{type(self).__name__} has no member {', '.join(values)}")

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._members}

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (type(self), self.values())


def _rebuilt(kind: type[State], values: dict[str, Any]) -> State:
    state = kind.__new__(kind)
    tables = {name: aligned(rows) for name, rows in values.items() if isinstance(rows, np.ndarray)}
    State.__init__(state, **values | tables)
    return state


class _StateType(types.Type):  # type: ignore[misc]
    def __init__(self, kind: type[State]) -> None:
        self.kind = kind
        super().__init__(f"{kind.__module__}.{kind.__name__}")


class _Rows(types.Array):  # type: ignore[misc]
    """A table. Its indexes are never negative, which saves a test at every access."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype, 1, "C", name=f"rows({dtype})")

    @property
    def key(self) -> Any:
        return self.dtype


extending.register_model(_Rows)(extending.models.ArrayModel)


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    rows = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    checked = context.enable_boundscheck
    return cgutils.get_item_pointer(
        context, builder, signature.args[0], rows, [index], False, checked
    )


@extending.lower_builtin(operator.getitem, _Rows, types.Integer)  # type: ignore[untyped-decorator]
def _get_row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = _row_pointer(context, builder, signature, arguments)
    return arrayobj.load_item(context, builder, signature.args[0], pointer)


@extending.lower_builtin(operator.setitem, _Rows, types.Integer, types.Any)  # type: ignore[untyped-decorator]
def _set_row(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    rows_type, pointer = signature.args[0], _row_pointer(context, builder, signature, arguments)
    value = context.cast(builder, arguments[2], signature.args[2], rows_type.dtype)
    arrayobj.store_item(context, builder, rows_type, value, pointer)


def numba_type(kind: Any) -> Any:
    """The numba type that an annotation stands for."""
    simple = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}
    if kind in simple:
        return simple[kind]
    if get_origin(kind) is tuple:
        return types.BaseTuple.from_types([numba_type(part) for part in get_args(kind)])
    if get_origin(kind) is Table:
        return _Rows(numba.from_dtype(dtype_of(get_args(kind)[0])))
    if issubclass(kind, Record):
        return numba.from_dtype(kind.dtype)
    return _StateType(kind)


@extending.register_model(_StateType)
class _StateModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, state_type: _StateType) -> None:
        super().__init__(manager, state_type, _WORD.as_pointer())


@extending.unbox(_StateType)  # type: ignore[untyped-decorator]
def _unbox(state_type: _StateType, state: Any, context: Any) -> Any:
    number = context.pyapi.object_getattr_string(state, "_address")
    address = context.pyapi.long_as_voidptr(number)
    context.pyapi.decref(number)
    failed = cgutils.is_not_null(context.builder, context.pyapi.err_occurred())
    return extending.NativeValue(context.builder.bitcast(address, _WORD.as_pointer()), failed)


@templates.infer_getattr
class _StateAttributes(templates.AttributeTemplate):  # type: ignore[misc]
    key = _StateType

    def generic_resolve(self, state_type: _StateType, name: str) -> Any:
        member = state_type.kind._members.get(name)
        return None if member is None else numba_type(member.kind)


def _word(builder: Any, header: Any, word: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(header, [_WORD(word)], inbounds=True), kind.as_pointer())


def _load_fixed(builder: Any, header: Any, word: int, kind: Any) -> Any:
    """Load a word that no kernel changes, so that LLVM may keep it in a register."""
    value = builder.load(_word(builder, header, word, kind))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@extending.lower_getattr_generic(_StateType)  # type: ignore[untyped-decorator]
def _get(context: Any, builder: Any, state_type: _StateType, header: Any, name: str) -> Any:
    member = state_type.kind._members[name]
    kind = numba_type(member.kind)
    if isinstance(kind, _StateType):
        return _load_fixed(builder, header, member.word, _WORD.as_pointer())
    if not isinstance(kind, types.Array):
        pointer = _word(builder, header, member.word, context.get_data_type(kind))
        return context.unpack_value(builder, kind, pointer)
    rows = context.make_array(kind)(context, builder)
    row_bytes = _WORD(dtype_of(get_args(member.kind)[0]).itemsize)
    arrayobj.populate_array(
        rows,
        data=_load_fixed(builder, header, member.word, rows.data.type),
        shape=[_load_fixed(builder, header, member.word + 1, _WORD)],
        strides=[row_bytes],
        itemsize=row_bytes,
        meminfo=None,
    )
    return rows._getvalue()


@extending.lower_setattr_generic(_StateType)  # type: ignore[untyped-decorator]
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    member = signature.args[0].kind._members[name]
    if member.kind not in (int, float, bool):
        raise TypeError(f"a kernel cannot replace {name}")
    kind = numba_type(member.kind)
    value = context.cast(builder, arguments[1], signature.args[1], kind)
    pointer = _word(builder, arguments[0], member.word, context.get_data_type(kind))
    context.pack_value(builder, kind, value, pointer)
