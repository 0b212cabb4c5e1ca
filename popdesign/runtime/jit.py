"""The project's Numba decorators, and calls to compiled code by address."""

import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache as once
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import caching, compiler, serialize, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from popdesign.runtime import cache
from popdesign.runtime.cache import digest, source_digest
from popdesign.runtime.pipeline import KernelCompiler, PartCompiler

# Reassociation is left off: with it, tests for NaN are optimised away.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
log = logging.getLogger("popdesign.compile")


def _stored(result: Any) -> bytes:
    """As Numba stores it, less what is slow to load and seldom or never used.

    The callees' environments serve only object mode, and one of them would import scipy.linalg.
    """
    (name, kind, (code, bitcode)), function, environment, signature, *_ = result._reduce()
    library = name, kind, (code, binding.parse_assembly("").as_bitcode())
    parts = library, function, environment, signature, False, (), "", result.reload_init, ()
    entries = {function.llvm_cpython_wrapper_name, function.llvm_cfunc_wrapper_name}
    return serialize.dumps((parts, entries, bitcode))


def _loaded(context: Any, parts: Any, entries: set[str], bitcode: bytes) -> Any:
    """The bitcode is parsed only if another kernel is compiled that calls this one."""
    rtsys.initialize(context)  # all that loading needs; Numba's own refresh takes 0.4 s
    context.codegen()._engine._defined_symbols |= entries
    result = compiler.CompileResult._rebuild(context, *parts)
    result.library._get_module_for_linking = once(lambda: binding.parse_bitcode(bitcode))
    return result


class _DiskCache(caching.NullCache):
    """Keeps one function's machine code in the project's cache."""

    def __init__(self, function: Callable[..., Any], compile_: Callable[[Any], Any]) -> None:
        self._name, self._compile = function.__qualname__, compile_
        self._source = source_digest(function.__module__)  # now: an upgrade may replace the files
        self._turn = ExitStack()

    def _key(self, signature: Any, codegen: Any) -> str:
        platform = (sys.version, numba.__version__, codegen.magic_tuple())
        return digest(self._name, self._source, str(signature), platform)

    def compile(self, signature: Any) -> Any:
        """Stands in for the dispatcher's own, so that a turn ends even if compiling fails."""
        with global_compiler_lock, self._turn:
            return self._compile(signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        key = self._key(signature, context.codegen())
        if (stored := cache.read(key)) is None:
            log.info("compiling %s", self._name)
            self._turn.enter_context(cache.turn_to_build(key))
            if (stored := cache.read(key)) is None:
                return None
        return _loaded(context, *stored)

    def save_overload(self, signature: Any, result: Any) -> None:
        cache.write(self._key(signature, result.codegen), _stored(result))


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(**_OPTIONS, **options, pipeline_class=KernelCompiler)(function)
    dispatcher._cache = _DiskCache(function, dispatcher.compile)
    dispatcher.compile = dispatcher._cache.compile
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """A compiled function that Python calls. It may allocate, and is cached on disk."""
    return _cached(function, no_cfunc_wrapper=True, _nrt=True)


def routine(function: Callable[..., Any]) -> Any:
    """A compiled function of one record, which other kernels reach through `address_of`."""
    return _cached(function, _nrt=False)


def _part(function: Callable[..., Any], **options: Any) -> Any:
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**_OPTIONS, **wrappers, **options, pipeline_class=PartCompiler)(function)


def step(function: Callable[..., Any]) -> Any:
    """A part of a kernel. It cannot allocate, so it pays for no reference counts."""
    return _part(function, _nrt=False, forceinline=False)


def allocating(function: Callable[..., Any]) -> Any:
    """A part of a kernel that makes its arrays. It is pasted in: a return would copy records."""
    return _part(function, _nrt=True, inline="always")


def inlined(function: Callable[..., Any]) -> Any:
    """A `step` that is too hot to be a call."""
    return _part(function, _nrt=False, forceinline=True)


def accessor(function: Callable[..., Any]) -> Any:
    """Returns a view of memory that it does not own, which Numba allows only with counting on."""
    return _part(function, _nrt=True, forceinline=True)


def address_of(dispatcher: Any, record: Any) -> int:
    """Where a `routine` that takes a record of this dtype starts."""
    arguments = (numba.from_dtype(record),)
    dispatcher.compile(arguments)
    result = dispatcher.overloads[arguments]
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


def call_address(builder: Any, address: Any, arguments: list[Any], result: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)


@intrinsic
def call_routine(_typing: Any, address: Any, record: Any) -> Any:
    """Call a `routine`. Going by address keeps it out of the caller's compilation."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        call_address(builder, values[0], [values[1]], ir.VoidType())
        return context.get_dummy_value()

    return types.none(types.int64, record), generate
