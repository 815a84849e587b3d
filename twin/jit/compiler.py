"""Decorators that compile a function for the signature in its annotations, when first needed."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar, cast

from numba.core.registry import CPUDispatcher

from twin.jit import cache
from twin.jit.linking import KernelCompiler, ProgramCompiler
from twin.jit.state import numba_type

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _signature(function: Callable[..., Any]) -> Any:
    kinds = {name: numba_type(kind) for name, kind in function.__annotations__.items()}
    return kinds.pop("return")(*kinds.values())


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """Compiled once, whatever widths and literals its callers pass."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        if self._can_compile:
            self.compile(_signature(self.py_func))
            self.disable_compile()
        return super().get_call_template(args, kws)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result
        self.targetctx.insert_user_function(self, result.fndesc, [result.library])

    def get_overload(self, signature: Any) -> Any:
        return self

    def __call__(self, *args: Any) -> None:
        raise TypeError(f"only kernels can call {self.py_func.__name__}")


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A function that only other kernels call."""
    # Left unsaid, this is inherited from the first caller, and all becomes one huge function.
    options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": False}
    return cast("Callable[P, R]", _Kernel(function, None, options, KernelCompiler))


def apart(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel that is never merged into its callers, whose loops would take long to optimise."""
    vars(function)["is_apart"] = True
    return kernel(function)


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel on the path of every packet, always merged into its callers."""
    options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
    return cast("Callable[P, R]", _Kernel(function, None, options, KernelCompiler))


class Entry(Generic[P, R]):
    """A kernel that only Python calls. Its machine code, with its callees', is cached on disk.

    Arguments are not checked against the annotations.
    """

    declared: ClassVar[list["Entry[Any, Any]"]] = []

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self.__doc__ = function.__doc__
        self.declared.append(self)

    @cached_property
    def _dispatcher(self) -> Any:
        dispatcher = CPUDispatcher(self._function, None, dict(_OPTIONS), ProgramCompiler)
        cache.enable(dispatcher)
        return dispatcher

    @cached_property
    def _compiled(self) -> Callable[P, R]:
        return cast("Callable[P, R]", self._dispatcher.compile(_signature(self._function)))

    def is_cached(self) -> bool:
        return cache.holds(self._dispatcher)

    def load(self) -> None:
        """Compile now, or read from the cache."""
        self._compiled  # noqa: B018

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._compiled(*args, **kwargs)


def entry(function: Callable[P, R]) -> Entry[P, R]:
    return Entry(function)
