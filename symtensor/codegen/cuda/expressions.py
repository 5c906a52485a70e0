"""Values and sizes as C++."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symtensor.codegen import ir
from symtensor.codegen.cuda.steps import Builtin
from symtensor.codegen.lower import views
from symtensor.codegen.naming import Names
from symtensor.expr.dtypes import INT64, DType
from symtensor.expr.primitives.elementwise import TABLE
from symtensor.expr.printing import ATOM, Text, enclosed, infix, negated, number
from symtensor.expr.size import Atom, Computed, Dim, Symbol, spell

_TYPES = {"float32": "float", "float64": "double"}
_SIZE_FUNCTIONS = {"max": "larger", "min": "smaller", "floor_divide": "quotient", "wrap": "wrap"}
#: Rows of the elementwise table whose own name means something else in C.
RENAMED = {
    "remainder": "floor_remainder",
    "fmod": "truncated_remainder",
    "isnan": "is_nan",
    "isinf": "is_inf",
    "isfinite": "is_finite",
    "signbit": "sign_bit",
}
_ON_BOOLS = {"bitwise_and": "&&", "bitwise_or": "||", "bitwise_xor": "!="}
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")
#: Functions whose last argument, a shape, goes in angle brackets.
_SHAPED = ("reshape", "broadcast_to")
_LOGICAL, _COMPARISON, _SUM, _PRODUCT, _UNARY = 0, 1, 6, 7, 8


def type_name(dtype: DType, shape: ir.TileShape = ()) -> str:
    """The C++ type of a scalar or a tile."""
    name = _TYPES.get(dtype.name, dtype.name)
    return _template("Tile", (name, *shape)) if shape else name


def _template(name: str, parameters: Any) -> str:
    return f"{name}<{', '.join(map(str, parameters))}>"


def literal_text(value: np.generic) -> Text:
    """C++ for exactly this number, in its own type."""
    dtype, text = value.dtype, str(value)
    if dtype.kind == "b":
        return text.lower(), ATOM
    if dtype.kind == "f" and text[-1].isdigit():
        return number(text + ("f" if dtype.itemsize == 4 else ""))
    if dtype.kind == "f":
        sign = "-" if np.signbit(value) else ""  # type: ignore[call-overload]
        text = sign + ("quiet_nan()" if text == "nan" else "infinity()")
        return number(text) if dtype.itemsize == 8 else (f"float({text})", ATOM)
    if dtype.itemsize < 8:
        return f"{dtype.name}({text})", ATOM
    if text == str(-(2**63)):
        return "int64(1ULL << 63)", ATOM
    return number(text + ("LL" if dtype.kind == "i" else "ULL"))


class Expressions:
    """Spells the values of one kernel."""

    def __init__(self, names: Names, lifted: dict[str, None]) -> None:
        self.names = names
        #: The lines that make functions of scalars work on tiles, for the whole file.
        self.lifted = lifted
        #: The named sizes that it has printed.
        self.symbols: dict[Symbol, None] = {}

    def name(self, x: ir.Local | ir.Buffer | Symbol) -> str:
        return x.name if isinstance(x, Builtin) else self.names(x, x.name)

    def dim(self, dim: Dim, is_wide: bool = False) -> str:
        """With `is_wide`, the arithmetic has 64 bits even where the locals have 32."""

        def spelled(atom: Atom) -> str:
            if isinstance(atom, Symbol):
                self.symbols[atom] = None
                return self.name(atom)
            if isinstance(atom, Computed):
                local = ir.local_of(atom)
                needs_cast = is_wide and (local.dtype != INT64 or isinstance(local, Builtin))
                return f"int64({self.name(local)})" if needs_cast else self.name(local)
            sides = ", ".join(self.dim(side, is_wide) for side in (atom.left, atom.right))
            return f"{_SIZE_FUNCTIONS[atom.function]}({sides})"

        return spell(dim, spelled)

    def size(self, dim: Dim, is_wide: bool = False) -> Text:
        if isinstance(dim, int):
            return number(str(dim))
        is_product = len(dim.terms) == 1 and dim.terms[0][1] > 0
        return self.dim(dim, is_wide), ATOM if dim.atom else _PRODUCT if is_product else _SUM

    def address(self, view: ir.View) -> str:
        name = self.name(view.buffer)
        return name if view.offset == 0 else infix("+", (name, ATOM), self.size(view.offset))[0]

    def element(self, view: ir.View) -> str:
        return f"{self.name(view.buffer)}[{self.dim(view.offset)}]"

    def strides(self, view: ir.View) -> tuple[Dim, ...]:
        return () if views.is_contiguous(view) else view.strides

    def call(self, function: str, *arguments: Any) -> str:
        return f"{function}({', '.join(map(self.argument, arguments))})"

    def argument(self, item: Any) -> str:
        """A value or a static setting. A string is code already."""
        if isinstance(item, ir.Value):
            return self.value(item)[0]
        if isinstance(item, ir.Address):
            return self.address(item.view)
        if isinstance(item, tuple):
            return ", ".join(map(self.argument, item))
        if isinstance(item, bool):
            return str(item).lower()
        return item if isinstance(item, str) else self.dim(item)

    def value(self, value: ir.Value) -> Text:
        if isinstance(value, ir.Local):
            return self.name(value), ATOM
        if isinstance(value, ir.Literal):
            return literal_text(value.value)
        if isinstance(value, ir.Index):
            is_fixed = isinstance(value.dim, int)
            return literal_text(np.int64(value.dim)) if is_fixed else self.size(value.dim, True)
        if isinstance(value, ir.Load):
            view = value.view
            if value.guards:
                tests = " && ".join(f"{self.dim(guard, True)} >= 0" for guard in value.guards)
                return f"({tests} ? {self.element(view)} : {type_name(value.dtype)}(0))", ATOM
            if not view.shape:
                return self.element(view), ATOM
            function = _template("load", view.shape)
            return self.call(function, ir.Address(view), *self.strides(view)), ATOM
        if value.function == "rounded":
            (product,) = value.arguments
            is_plain = isinstance(product, ir.Call) and product.function == "multiply"
            return self._binary("rounded_product", product) if is_plain else self.value(product)
        if value.function in ("small_power", "times", "times_either"):
            return self._binary(value.function, value)
        if value.function in TABLE:
            return self._elementwise(value)
        return self._coordinate(value) if value.function == "coordinate" else self._on_tiles(value)

    def _coordinate(self, call: ir.Call) -> Text:
        counter, inner, extent = call.arguments
        text = self.size(counter)
        if inner != 1:
            text = infix("/", text, self.size(inner))
        return text if extent is None else infix("%", text, self.size(extent))

    def _elementwise(self, call: ir.Call) -> Text:
        row, kind = TABLE[call.function], call.arguments[0].dtype.kind
        if kind != "f" and row.name in _ROUNDINGS:
            return self.value(call.arguments[0])
        symbol = row.symbol if kind == "f" or row.is_predicate else None
        if kind == "b":
            symbol = "!" if row.name == "invert" else _ON_BOOLS.get(row.name, symbol)
        if row.is_predicate and not call.shape and symbol:
            operands = [self._compared(x) for x in call.arguments]
        else:
            operands = [self.value(self._stretched(x, call.shape)) for x in call.arguments]
        function = row.libm or RENAMED.get(row.name, row.name)
        if call.shape:
            self._lift(function, symbol, len(operands))
        if symbol is None:
            return f"{function}({', '.join(text for text, _ in operands)})", ATOM
        if symbol == "!":
            return "!" + enclosed(operands[0], ATOM), _UNARY
        if symbol in ("&&", "||"):
            return f" {symbol} ".join(enclosed(x, _COMPARISON) for x in operands), _LOGICAL
        return infix(symbol, *operands) if len(operands) == 2 else negated(*operands)

    def _binary(self, function: str, call: ir.Call) -> Text:
        """A function of the support code, applied to the operands of `call`."""
        if call.shape:
            self._lift(function, None, 2)
        return self.call(function, *(self._stretched(x, call.shape) for x in call.arguments)), ATOM

    def _compared(self, value: ir.Value) -> Text:
        """A comparison gives its integers one type by itself."""
        if isinstance(value, ir.Index) and (isinstance(value.dim, int) or value.dim.atom):
            return self.size(value.dim)
        return self.value(value)

    def _lift(self, function: str, symbol: str | None, arity: int) -> None:
        if symbol is None:
            body = f"{function}(a)" if arity == 1 else f"{function}(a, b)"
        else:
            function, body = f"operator{symbol}", f"{symbol}a" if arity == 1 else f"a {symbol} b"
        self.lifted[f"{'UNARY' if arity == 1 else 'BINARY'}_ON_TILES({function}, {body})"] = None

    def _stretched(self, value: ir.Value, shape: ir.TileShape) -> ir.Value:
        """An operand as a scalar, or as a tile of the whole shape."""
        if value.shape in ((), shape):
            return value
        return ir.Call("broadcast_to", (value, shape), value.dtype, shape)

    def _on_tiles(self, call: ir.Call) -> Text:
        function, arguments, shape = call.function, call.arguments, call.shape
        first = arguments[0]
        if function == "eye":
            return _template("eye", (type_name(call.dtype), first)) + "()", ATOM
        if function == "subscript":
            return self._subscript(first, arguments[1], shape)
        if function == "matmul_times":
            sizes = math.prod(first.shape[:-1]), first.shape[-1], math.prod(arguments[1].shape[1:])
            kind = type_name(call.dtype, shape or (1,))
            product = self.call(_template(function, (*sizes, kind)), *arguments)
            return product if shape else f"{product}[0]", ATOM
        if function == "reshape" and not shape:
            return self._subscript(first, (), ())
        if function.startswith("reduce_") and shape:
            kept = [1 if axis in arguments[1] else n for axis, n in enumerate(first.shape)]
            totals = self.call(_template(function, kept), first)
            return self.call(_template("reshape", shape), totals), ATOM
        return self.call(*self._spelling(call)), ATOM

    def _spelling(self, call: ir.Call) -> tuple[Any, ...]:
        """A C++ function for an operation on tiles, and its arguments."""
        function, arguments, shape = call.function, call.arguments, call.shape
        first, dtype = arguments[0], type_name(call.dtype)
        if function == "astype":
            if shape:
                return f"astype<{dtype}>", first
            may_not_fit = first.dtype.kind == "f" and call.dtype.kind in "iu"
            return f"convert<{dtype}>" if may_not_fit else dtype, first
        if function == "where" and shape:
            return _template("choose", shape), *(self._stretched(x, shape) for x in arguments)
        if function == "full":
            return _template(function, shape), arguments[1]
        if function == "broadcast_to" and len(first.shape) < len(shape):
            padded = (1,) * (len(shape) - len(first.shape)) + first.shape
            first = ir.Call("reshape", (first, padded), first.dtype, padded)
        if function in (*_SHAPED, "stack"):
            return _template(function, shape), first
        if function.startswith("reduce_") or (function == "transpose" and len(shape) == 2):
            return function, first
        if function == "transpose":
            strides = views.contiguous_strides(first.shape)
            return _template("slice", shape), first, 0, *(strides[a] for a in arguments[1])
        if function == "concatenate":
            rows = math.prod(shape[: arguments[1]])  # type: ignore[arg-type]
            return _template(function, (rows, type_name(call.dtype, shape))), first
        if function == "updated":
            _, starts, steps, part = arguments
            place = views.sliced(_layout(first), starts, steps, part.shape)
            return function, first, part, place.offset, *place.strides
        return function, *arguments

    def _subscript(self, tile: ir.Value, index: tuple[Any, ...], shape: ir.TileShape) -> Text:
        if all(item in (None, slice(None)) for item in index) and shape:
            return self.call(_template("reshape", shape), tile), ATOM
        start: Dim = 0
        strides: list[Dim] = []
        axes = zip(tile.shape, _layout(tile).strides, strict=True)
        for item in index:
            extent, stride = (1, 0) if item is None else next(axes)
            picked = range(int(extent))[slice(None) if item is None else item]
            start += stride * (picked.start if isinstance(picked, range) else picked)
            strides += [stride * picked.step] if isinstance(picked, range) else []
        strides += [stride for _, stride in axes]
        if not shape:
            return f"{enclosed(self.value(tile), ATOM)}[{start}]", ATOM
        return self.call(_template("slice", shape), tile, start, *strides), ATOM


def _layout(tile: Any) -> ir.View:
    return views.whole(ir.Buffer("tile", tile.dtype, tile.shape))
