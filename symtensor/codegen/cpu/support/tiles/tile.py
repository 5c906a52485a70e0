"""The numba type of tiles, and the means to define functions on it that emit IR directly.

A function is written as a *rule*: it takes the numba types of the arguments and returns the type
of the result with an emitter, or raises `TypingError`. The emitter takes a builder and the
arguments: a `View` for a scalar or tile, a pointer for a buffer, a list for a tuple, else None.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, update_wrapper
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import models, register_default
from numba.core.errors import TypingError
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.np.numpy_support import as_dtype, from_dtype

from .registers import (
    Shape,
    View,
    arranged,
    lanes_of,
    layout_of,
    register_type,
    scalar_of,
    scalar_view,
)

Emitter = Callable[..., View | None]
Plan = tuple[types.Type, Emitter]
Rule = Callable[..., Plan]


class Tile(types.Type):
    """A small array of fixed shape, held in registers."""

    def __init__(self, element: np.dtype, shape: Shape) -> None:
        self.element = element
        self.shape = shape
        self.layout = layout_of(shape, lanes_of(element))
        super().__init__(f"Tile({element}, {shape})")

    def __reduce__(self) -> tuple[Any, ...]:
        return Tile, (self.element, self.shape)


def _storage_type(tile: Tile) -> ir.Type:
    return ir.ArrayType(register_type(tile.element, tile.layout.width), len(tile.layout.elements))


@register_default(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, _storage_type(tile))


def require(condition: object, message: str) -> None:
    """Refuse a call unless a condition on its types holds."""
    if not condition:
        raise TypingError(message)


def is_scalar(kind: types.Type) -> bool:
    """Tell whether a numba type is a bool, an integer or a float."""
    return isinstance(kind, types.Boolean | types.Integer | types.Float)


def dtype_of(kind: types.Type) -> np.dtype:
    """Return the dtype of a scalar or tile type."""
    if isinstance(kind, Tile):
        return kind.element
    require(is_scalar(kind), f"expected a scalar or a tile, not {kind}")
    return as_dtype(types.unliteral(kind))


def shape_of(kind: types.Type) -> Shape:
    """Return the shape of a scalar or tile type."""
    return kind.shape if isinstance(kind, Tile) else ()


def type_of(dtype: np.dtype, shape: Shape) -> types.Type:
    """Return the type of a tile, or of a scalar if the shape is `()`."""
    require(all(size > 0 for size in shape), f"a tile cannot have the shape {shape}")
    return Tile(dtype, tuple(shape)) if shape else from_dtype(dtype)


def literal_int(kind: types.Type) -> int:
    """Return the value of an integer written in the source."""
    require(isinstance(kind, types.IntegerLiteral), f"expected a literal integer, not {kind}")
    return kind.literal_value


def literal_ints(kind: types.Type) -> Shape:
    """Return the values of a tuple of integers written in the source."""
    require(isinstance(kind, types.BaseTuple), f"expected a tuple of integers, not {kind}")
    return tuple(literal_int(item) for item in kind)


def checked(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a NumPy function on shapes or dummy arrays, refusing the call if NumPy does."""
    try:
        return function(*arguments)
    except (ValueError, IndexError) as error:
        raise TypingError(str(error)) from None


def unpacked(context: Any, builder: ir.IRBuilder, kind: types.Type, value: Any) -> Any:
    """Turn one of numba's values into what an emitter takes."""
    if isinstance(kind, Tile):
        if hasattr(value, "tile_view"):
            return value.tile_view
        return View(kind.element, cgutils.unpack_tuple(builder, value), kind.layout.slots)
    if is_scalar(kind):
        return scalar_view(dtype_of(kind), value)
    if isinstance(kind, types.Array):
        fields = context.data_model_manager[kind]
        return builder.extract_value(value, fields.get_field_position("data"))
    if isinstance(kind, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return [unpacked(context, builder, *item) for item in items]
    return None


def packed(builder: ir.IRBuilder, kind: types.Type, view: View) -> ir.Value:
    """Turn a view into numba's value of a scalar or tile type."""
    if not isinstance(kind, Tile):
        return scalar_of(builder, view)
    value = ir.Constant(_storage_type(kind), None)
    for position, register in enumerate(arranged(builder, view, kind.layout)):
        value = builder.insert_value(value, register, position)
    # Within a block numba hands this very object on, so its user can shuffle from the original
    # registers once, and LLVM drops the arrangement above.
    value.tile_view = view
    return value


def _lowering(rule: Rule) -> Callable[..., ir.Value]:
    def lower(context: Any, builder: ir.IRBuilder, call: Any, values: Any) -> ir.Value:
        result, emit = rule(*call.args)
        pairs = zip(call.args, values, strict=True)
        view = emit(builder, *(unpacked(context, builder, *pair) for pair in pairs))
        return context.get_dummy_value() if view is None else packed(builder, result, view)

    return lower


class Builtin:
    """A function that exists only in compiled code, defined by a rule."""

    def __init__(self, rule: Rule) -> None:
        update_wrapper(self, rule)
        self.name, self.rule = rule.__name__, rule
        parameters = inspect.signature(rule)
        plan = cache(rule)

        class Template(AbstractTemplate):
            key = self
            prefer_literal = True

            def generic(self, arguments: Any, keywords: Any) -> Any:
                require(not keywords, "arguments go by position")
                try:
                    parameters.bind(*arguments)
                except TypeError as error:
                    raise TypingError(str(error)) from None
                return signature(plan(*arguments)[0], *arguments)

        self._numba_type_ = types.Function(Template)
        lower_builtin(self, types.VarArg(types.Any))(_lowering(plan))

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.name} can be called only in a kernel")

    def __repr__(self) -> str:
        return self.name


def define_operator(operation: Callable[..., Any], arity: int, rule: Rule) -> None:
    """Define one of Python's operators wherever an operand is a tile."""
    plan = cache(rule)

    class Template(AbstractTemplate):
        key = operation
        # Naming the target puts this before numba's own templates, which are slow to decline.
        metadata = {"target": "cpu"}  # noqa: RUF012

        def generic(self, arguments: Any, keywords: Any) -> Any:
            if any(isinstance(argument, Tile) for argument in arguments):
                return signature(plan(*arguments)[0], *arguments)
            return None

    infer_global(operation, types.Function(Template))
    patterns: list[tuple[Any, ...]] = [(Tile,) * arity]
    if arity == 2:
        for scalar in (types.Number, types.Boolean):
            patterns += [(Tile, scalar), (scalar, Tile)]
    for pattern in patterns:
        lower_builtin(operation, *pattern)(_lowering(plan))
