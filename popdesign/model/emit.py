"""Listings to machine code, as one Numba kernel that holds all of a model's programs.

The instructions go straight to Numba's code generator. That takes a tenth of the time of
compiling Python source, and no text of the user's is ever near it.
"""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from popdesign.model.layout import Instruction
from popdesign.runtime.jit import call_address, kernel
from popdesign.runtime.vector_math import OPERATIONS, PACK, Vector

_INTEGER = ir.IntType(64)
_PROGRAM = ir.FunctionType(_INTEGER, [PACK.as_pointer()] * 2)  # (frame, row) -> flag
_STRETCH = 400  # instructions between fences, which cost nothing and keep scheduling them linear


def _function(module: Any, name: str, instructions: list[Instruction]) -> Any:
    function = ir.Function(module, _PROGRAM, name)
    function.linkage = "internal"
    for argument in function.args:
        argument.add_attribute("noalias")
    builder = ir.IRBuilder(function.append_basic_block())
    values: list[Vector] = []
    flag = _INTEGER(0)

    def pointer(in_row: bool, slot: int) -> Any:
        return builder.gep(function.args[in_row], [_INTEGER(slot)])

    for number, (operation, *operands) in enumerate(instructions, start=1):
        if number % _STRETCH == 0:
            builder.fence("acq_rel", "singlethread")
        if operation == "store":
            builder.store(values[operands[2]].value, pointer(*operands[:2]), align=8)
        elif operation == "flag":
            flag = builder.zext(values[operands[0]].any(), _INTEGER)
        elif operation == "load":
            values.append(Vector(builder, builder.load(pointer(*operands), align=8)))
        elif operation == "constant":
            values.append(Vector(builder, operands[0]))
        else:
            values.append(OPERATIONS[operation](*(values[i] for i in operands)))
    builder.ret(flag)
    return function


def link(key: str, programs: dict[str, list[Instruction]]) -> tuple[Any, dict[str, int]]:
    """The kernel, which must be kept alive, and the address of each program."""
    kind = types.UniTuple(types.int64, len(programs))

    @intrinsic
    def addresses(_typing: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, _values: Any) -> Any:
            functions = [
                _function(builder.module, f"program_{key}_{i}", instructions)
                for i, instructions in enumerate(programs.values())
            ]
            numbers = [builder.ptrtoint(function, _INTEGER) for function in functions]
            return context.make_tuple(builder, kind, numbers)

        return kind(), generate

    def model() -> Any:
        return addresses()

    model.__qualname__ = f"model_{key}"
    compiled = kernel(model)
    return compiled, dict(zip(programs, compiled(), strict=True))


@intrinsic
def call_program(_typing: Any, program: Any, frame: Any, row: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return call_address(builder, values[0], list(values[1:]), _INTEGER)

    return types.int64(types.int64, types.int64, types.int64), generate
