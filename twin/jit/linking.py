"""Optimises an entry point and all its kernels once, as a whole program.

Left alone, numba links each function with all that it calls, and optimises and assembles the lot
again at every level of the call tree. For the NIC kernel that takes several times as long.
"""

from typing import Any

from numba.core import codegen, compiler


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Holds one kernel's code as it was written, and never becomes machine code itself."""

    is_apart = False

    def finalize(self) -> None:
        self._finalized = True


class _ProgramLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def finalize(self) -> None:
        libraries = list(dict.fromkeys(self._linking_libraries))
        is_apart: dict[str, bool] = {}
        for library in libraries:  # it grows as kernels name their callees
            if isinstance(library, _KernelLibrary):
                is_apart |= {f.name: library.is_apart for f in library.get_defined_functions()}
                self._final_module.link_in(library._final_module, preserve=True)
                callees = dict.fromkeys(library._linking_libraries)
                libraries += [callee for callee in callees if callee not in libraries]
        for function in self._final_module.functions:
            if function.name in is_apart:
                function.linkage = "internal"
            if is_apart.get(function.name):
                function.add_function_attribute("noinline")
        self._linking_libraries: list[Any] = [
            library for library in libraries if not isinstance(library, _KernelLibrary)
        ]
        super().finalize()


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.flags.no_compile = True
        state.library = _KernelLibrary(state.targetctx.codegen(), function.__qualname__)
        state.library.is_apart = getattr(function, "is_apart", False)
        return super().compile_extra(function)


class ProgramCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.library = _ProgramLibrary(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)
