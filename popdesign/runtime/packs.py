"""A pack of eight doubles as a Numba type.

Kernels are written as if on single numbers, and each operation runs on eight subjects, nodes or
candidates at once. Numbers mix with packs freely. A lane never affects another.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, imputils, types
from numba.core.typeconv import Conversion
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from popdesign.runtime.jit import inlined
from popdesign.runtime.vector_math import LANES, OPERATIONS, PACK, Vector

Pack = Any  # inside a kernel: a pack, or a number that stands for one
Packs = Any  # inside a kernel: an array of packs
PACK_BYTES = 8 * LANES
_NUMBERS = (types.Float, types.Integer, types.Boolean)


class _PackType(types.Type):
    def can_convert_from(self, _context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, _NUMBERS) else None

    def unify(self, _context: Any, other: Any) -> Any:
        return self if isinstance(other, _NUMBERS) else None


_pack = _PackType("pack")
register_model(_PackType)(lambda manager, kind: models.PrimitiveModel(manager, kind, PACK))


def _broadcast(context: Any, builder: Any, source: Any, _target: Any, value: Any) -> Any:
    number = context.cast(builder, value, source, types.float64)
    first = builder.insert_element(PACK(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


for _number in _NUMBERS:
    lower_cast(_number, _PackType)(_broadcast)


def _define(function: Any, name: str, arity: int, on_numbers: bool = False) -> Any:
    """Make `function` of packs mean the operation `name`."""

    class Template(templates.AbstractTemplate):
        key = function

        def generic(self, kinds: Any, _keywords: Any) -> Any:
            usable = all(isinstance(kind, (_PackType, *_NUMBERS)) for kind in kinds)
            if usable and len(kinds) == arity and (on_numbers or _pack in kinds):
                return _pack(*[_pack] * arity)
            return None

    templates.infer_global(function, types.Function(Template))

    @lower_builtin(function, *[_PackType] * arity)
    def lower(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return OPERATIONS[name](*[Vector(builder, value) for value in values]).value

    return function


def _function(name: str, arity: int) -> Callable[..., Any]:
    def compiled_only(*_packs: Any) -> Any:
        raise TypeError(f"{name} of packs exists only inside kernels")

    compiled_only.__name__ = compiled_only.__qualname__ = f"pack_{name}"
    return _define(compiled_only, name, arity, on_numbers=True)


for _name, _words in {
    **{"+": "add iadd", "-": "sub isub", "*": "mul imul", "/": "truediv itruediv"},
    **{"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"},
    **{"and": "and_ iand", "or": "or_ ior"},
}.items():
    for _word in _words.split():
        _define(getattr(operator, _word), _name, 2)
_define(operator.neg, "neg", 1)
_define(operator.invert, "not", 1)
_define(abs, "abs", 1)

where = _function("where", 3)
maximum, minimum = _function("max", 2), _function("min", 2)
exp, log, sqrt = _function("exp", 1), _function("log", 1), _function("sqrt", 1)
floor, normal_quantile = _function("floor", 1), _function("normal_quantile", 1)
rough_power, splat = _function("rough_power", 2), _function("hold", 1)


def _lowered(result: Any, *kinds: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that writes instructions into one that kernels can call."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def typer(_typing: Any, *_given: Any) -> Any:
            return result(*kinds), lambda _context, builder, _sig, values: emit(builder, *values)

        typer.__name__ = emit.__name__
        typer.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
        return intrinsic(typer)

    return decorate


@_lowered(types.boolean, _pack)
def any_lane(builder: Any, pack: Any) -> Any:
    return Vector(builder, pack).any()


@_lowered(types.float64, _pack, types.int64)
def lane(builder: Any, pack: Any, index: Any) -> Any:
    return builder.extract_element(pack, index)


@_lowered(_pack)
def lane_numbers(_builder: Any) -> Any:
    return PACK([float(index) for index in range(LANES)])


def _fold(builder: Any, pack: Any, name: str) -> Any:
    folded, shift = Vector(builder, pack), LANES // 2
    while shift:
        order = ir.VectorType(ir.IntType(32), LANES)([index ^ shift for index in range(LANES)])
        turned = builder.shuffle_vector(folded.value, folded.value, order)
        folded, shift = OPERATIONS[name](folded, folded.like(turned)), shift // 2
    return builder.extract_element(folded.value, ir.IntType(32)(0))


@_lowered(types.float64, _pack)
def lane_sum(builder: Any, pack: Any) -> Any:
    return _fold(builder, pack, "+")


@_lowered(types.float64, _pack)
def lane_max(builder: Any, pack: Any) -> Any:
    return _fold(builder, pack, "max")


def _view(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """An array that does not own its memory."""
    view = context.make_array(kind)(context, builder)
    size = context.get_constant(types.intp, context.get_abi_sizeof(view.data.type.pointee))
    strides = [size]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    start = builder.inttoptr(data, view.data.type)
    context.populate_array(
        view, data=start, shape=shape, strides=strides, itemsize=size, meminfo=None
    )
    return view


@intrinsic
def as_packs(_typing: Any, array: Any) -> Any:
    """A C-contiguous float array whose last axis has length LANES, seen as packs."""
    if array.layout != "C" or array.dtype != types.float64:
        return None
    kind = types.Array(_pack, array.ndim - 1, "C", aligned=False)

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        address = builder.ptrtoint(source.data, cgutils.intp_t)
        shape = cgutils.unpack_tuple(builder, source.shape)[:-1]
        view = _view(context, builder, kind, address, shape)
        view.meminfo = source.meminfo
        return imputils.impl_ret_borrowed(context, builder, kind, view._getvalue())

    return kind(array), generate


def viewer(element: Any, dimensions: int = 1) -> Any:
    """A kernel function that sees (address, shape) as an array of this Numba type."""
    kind = types.Array(element, dimensions, "C", aligned=False)

    @intrinsic
    def view_at(_typing: Any, address: Any, shape: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            lengths = cgutils.unpack_tuple(builder, values[1]) if dimensions > 1 else [values[1]]
            return _view(context, builder, kind, values[0], lengths)._getvalue()

        lengths = types.UniTuple(types.int64, dimensions) if dimensions > 1 else types.int64
        return kind(types.int64, lengths), generate

    return view_at


packs_at, pack_rows_at = viewer(_pack), viewer(_pack, 2)
integers_at = viewer(types.int64)


@inlined
def is_finite(pack: Pack) -> Pack:
    return abs(pack) < np.inf


@inlined
def with_lane(pack: Pack, index: int, value: Pack) -> Pack:
    return where(lane_numbers() == index, value, pack)


@inlined
def fill(packs: Packs, value: Pack) -> None:
    for index in range(len(packs)):
        packs[index] = value


@inlined
def copy(source: Packs, target: Packs) -> None:
    """Numbers in `source` go to every lane."""
    for index in range(len(target)):
        target[index] = source[index]
