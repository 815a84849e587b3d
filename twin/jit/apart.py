"""Kernels that stay functions of their own.

LLVM merges any kernel that has one caller into it. For code that most runs never reach, that only
swells the hot loop, whose compile time grows faster than its size.
"""

from collections.abc import Callable
from typing import Any, cast

from twin.jit.compiler import _OPTIONS, P, R, _Kernel
from twin.jit.linking import KernelCompiler


class _Compiler(KernelCompiler):
    def compile_extra(self, function: Any) -> Any:
        result = super().compile_extra(function)
        compiled = result.library.get_function(result.fndesc.llvm_func_name)
        compiled.add_function_attribute("noinline")
        return result


def apart(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel that is never merged into its callers."""
    options = {**_OPTIONS, "no_cpython_wrapper": True}
    return cast("Callable[P, R]", _Kernel(function, None, options, _Compiler))
