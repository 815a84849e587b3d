"""Decorators that compile a function for the signature in its annotations, when first needed."""

from collections.abc import Callable, Mapping
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar, cast

from numba.core.registry import CPUDispatcher

from twin.jit import cache
from twin.jit.linking import KernelCompiler, ProgramCompiler
from twin.jit.state import numba_type

P = ParamSpec("P")
R = TypeVar("R")

Bindings = Mapping[ModuleType, ModuleType]
"""For each module of hooks, the module whose kernels of the same names take their place."""

_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _signature(function: Callable[..., Any]) -> Any:
    kinds = {name: numba_type(kind) for name, kind in function.__annotations__.items()}
    return kinds.pop("return")(*kinds.values())


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """Compiled once, whatever widths and literals its callers pass."""

    def library(self) -> Any:
        if self._can_compile:
            self.compile(_signature(self.py_func))
            self.disable_compile()
        return next(iter(self.overloads.values())).library

    def get_call_template(self, args: Any, kws: Any) -> Any:
        self.library()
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


def hook(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel that an entry point's bindings replace when it is linked, at no cost to a call.

    Its own body runs only where its module is not bound. numba takes the type of the result from
    that body, so one that has a result must return some.
    """
    vars(function)["is_hook"] = True
    return inline(function)


def _replacements(bindings: Bindings) -> dict[Any, _Kernel]:
    """Return the kernel that replaces each hook's function. Their annotations must agree."""
    found = {}
    for hooks, module in bindings.items():
        for name, each in vars(hooks).items():
            if isinstance(each, _Kernel) and hasattr(each.py_func, "is_hook"):
                given, wanted = getattr(module, name, None), _signature(each.py_func)
                if not isinstance(given, _Kernel) or _signature(given.py_func) != wanted:
                    like = f"{hooks.__name__}.{name}"
                    raise TypeError(f"{module.__name__} needs a kernel with the types of {like}")
                found[each.py_func] = given
    return found


class Entry(Generic[P, R]):
    """A kernel that only Python calls. Its machine code, with its callees', is cached on disk.

    Arguments are not checked against the annotations.
    """

    declared: ClassVar[list["Entry[Any, Any]"]] = []

    def __init__(self, function: Callable[P, R], bindings: Bindings, nogil: bool = False) -> None:
        self._function, self._replacements = function, _replacements(bindings)
        self._options = {**_OPTIONS, "nogil": nogil}
        self._modules = [function.__module__, *(each.__name__ for each in bindings.values())]
        self.__doc__ = function.__doc__
        self.declared.append(self)

    @cached_property
    def _dispatcher(self) -> Any:
        key = cache.key(*self._modules)
        function = FunctionType(self._function.__code__, self._function.__globals__)
        # Machine code is found by name, so each binding of a function needs its own.
        function.__qualname__ = f"{key}.{function.__name__}"
        vars(function)["replacements"] = self._replacements
        dispatcher = CPUDispatcher(function, None, self._options, ProgramCompiler)
        cache.enable(dispatcher, key)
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
    return Entry(function, {})


def concurrent_entry(function: Callable[P, R]) -> Entry[P, R]:
    """An entry point during which other threads run."""
    return Entry(function, {}, nogil=True)


class UnboundEntry(Generic[P, R]):
    """An entry point that only some runs need. It is declared once for each set of bindings."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._entries: dict[object, Entry[P, R]] = {}

    def bind(self, bindings: Bindings) -> Entry[P, R]:
        if (pairs := tuple(bindings.items())) not in self._entries:
            self._entries[pairs] = Entry(self._function, bindings)
        return self._entries[pairs]


def unbound_entry(function: Callable[P, R]) -> UnboundEntry[P, R]:
    return UnboundEntry(function)
