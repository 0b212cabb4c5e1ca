"""Numba's compiler, less the work that does a kernel no good."""

from types import SimpleNamespace
from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler


class _KernelLibrary(codegen.JITCodeLibrary):
    """Loops over packs are short. Unrolling them makes both compiling and running slower."""

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=3)
        options.loop_unrolling = options.slp_vectorization = False
        builder = binding.create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _PartLibrary(_KernelLibrary):
    """A part only ever runs inside a kernel, so it needs no machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda _name, _environment: None)

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(compiler.Compiler):
    library = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class PartCompiler(KernelCompiler):
    library = _PartLibrary
