"""Operators and elementwise functions on scalars and tiles, with NumPy's broadcasting."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.np.numpy_support import as_dtype

from . import maths
from .formula import Term
from .registers import BOOL, INT64, SLOTS_PER_REGISTER, View, gather, mapped
from .tile import (
    Builtin,
    Plan,
    Rule,
    Tile,
    checked,
    define_operator,
    dtype_of,
    require,
    shape_of,
    type_of,
)

# Takes a builder, the operands' dtype and one register of each operand.
Operation = Callable[..., ir.Value]

_FLOATS = "f"
_INTEGERS = "iu"
_NUMBERS = "iuf"
_BITS = "biu"
_ANY = "biuf"


def common_dtype(operands: Sequence[types.Type]) -> np.dtype:
    """Return the dtype that operands share, once literals and scalars beside a tile give way."""
    dtypes = [dtype_of(operand) for operand in operands]
    deciding = {operand.element for operand in operands if isinstance(operand, Tile)}
    if not deciding:
        # numba types Python's numbers as int64 and float64, so these may be literals.
        deciding = set(dtypes)
        if len(deciding) > 1:
            deciding.discard(INT64)
        if len(deciding) > 1:
            deciding.discard(np.dtype(np.float64))
    mismatch = f"operands differ in dtype: {', '.join(map(str, dtypes))}"
    require(len(deciding) == 1, mismatch)
    (dtype,) = deciding
    accepted = {"b": "b", "i": _BITS, "u": _BITS, "f": _ANY}[dtype.kind]
    require(all(other.kind in accepted for other in dtypes), mismatch)
    return dtype


def converted(builder: ir.IRBuilder, x: View, dtype: np.dtype) -> View:
    """Cast a view."""
    if x.dtype == dtype:
        return x
    return mapped(builder, lambda value: maths.convert(builder, value, x.dtype, dtype), dtype, x)


def computed(builder: ir.IRBuilder, name: str, *operands: View) -> View:
    """Apply one of the maths functions to views of one dtype."""
    dtype = operands[0].dtype
    result = BOOL if name in maths.PREDICATES else dtype
    return mapped(builder, partial(maths.FUNCTIONS[name], builder, dtype), result, *operands)


def rounded_product(builder: ir.IRBuilder, a: View, b: View) -> View:
    """Multiply, without fusing with an addition that follows."""
    return computed(builder, "rounded", computed(builder, "multiply", a, b))


def plus_product(builder: ir.IRBuilder, total: View, a: View, b: View) -> View:
    """Add a product, fused wherever the processor can. Computed twice, it rounds alike."""
    if total.dtype.kind != "f":
        return computed(builder, "add", total, computed(builder, "multiply", a, b))

    def fused(*values: ir.Value) -> ir.Value:
        first, *others = (Term(builder, total.dtype, value) for value in values)
        return first.intrinsic("fmuladd", *others).value

    return mapped(builder, fused, total.dtype, a, b, total)


def _broadcast_type(dtype: np.dtype, operands: Sequence[types.Type]) -> types.Type:
    return type_of(dtype, checked(np.broadcast_shapes, *map(shape_of, operands)))


def _elementwise(
    name: str, operation: Operation, arity: int, kinds: str, gives_bools: bool = False
) -> Rule:
    """Make the rule of an operation that is defined for some kinds of dtype."""

    def rule(*operands: types.Type) -> Plan:
        require(len(operands) == arity, f"{name} takes {arity} operands")
        dtype = common_dtype(operands)
        require(dtype.kind in kinds, f"{name} is not defined for {dtype}")
        result = BOOL if gives_bools else dtype

        def emit(builder: ir.IRBuilder, *views: View) -> View:
            cast = [converted(builder, view, dtype) for view in views]
            return mapped(builder, partial(operation, builder, dtype), result, *cast)

        return _broadcast_type(result, operands), emit

    rule.__name__ = name
    return rule


def _function(name: str, arity: int, kinds: str) -> Builtin:
    operation = maths.FUNCTIONS[name]
    return Builtin(_elementwise(name, operation, arity, kinds, name in maths.PREDICATES))


add = _function("add", 2, _ANY)
subtract = _function("subtract", 2, _NUMBERS)
multiply = _function("multiply", 2, _ANY)
negative = _function("negative", 1, _NUMBERS)
maximum = _function("maximum", 2, _ANY)
minimum = _function("minimum", 2, _ANY)
absolute = _function("absolute", 1, _ANY)
sign = _function("sign", 1, _NUMBERS)
sqrt = _function("sqrt", 1, _FLOATS)
floor = _function("floor", 1, _ANY)
ceil = _function("ceil", 1, _ANY)
trunc = _function("trunc", 1, _ANY)
rint = _function("rint", 1, _ANY)
copysign = _function("copysign", 2, _FLOATS)
left_shift = _function("left_shift", 2, _INTEGERS)
right_shift = _function("right_shift", 2, _INTEGERS)
threefry = _function("threefry", 2, "u")
invert = _function("invert", 1, _BITS)
logical_not = _function("logical_not", 1, _ANY)
isnan = _function("isnan", 1, _ANY)
isinf = _function("isinf", 1, _ANY)
isfinite = _function("isfinite", 1, _ANY)
signbit = _function("signbit", 1, _ANY)
floor_divide = _function("floor_divide", 2, _NUMBERS)
remainder = _function("remainder", 2, _NUMBERS)
fmod = _function("fmod", 2, _NUMBERS)
power = _function("power", 2, _NUMBERS)
small_power = _function("small_power", 2, _FLOATS)
rounded = _function("rounded", 1, _ANY)
exp = _function("exp", 1, _FLOATS)
log = _function("log", 1, _FLOATS)
tanh = _function("tanh", 1, _FLOATS)
sigmoid = _function("sigmoid", 1, _FLOATS)
log1p = _function("log1p", 1, _FLOATS)
expm1 = _function("expm1", 1, _FLOATS)
erf = _function("erf", 1, _FLOATS)
sin = _function("sin", 1, _FLOATS)
cos = _function("cos", 1, _FLOATS)


@cache
def libm(name: str, arity: int = 1) -> Builtin:
    """Make an elementwise function that calls the C maths library for each element."""

    def rule(*operands: types.Type) -> Plan:
        require(len(operands) == arity, f"{name} takes {arity} operands")
        dtype = common_dtype(operands)
        require(dtype.kind == "f", f"{name} is not defined for {dtype}")

        def emit(builder: ir.IRBuilder, *views: View) -> View:
            cast = [converted(builder, view, dtype) for view in views]
            elements = np.broadcast(*(view.slots for view in cast))
            results = []
            for slots in elements:
                pairs = zip(cast, slots, strict=True)
                values = [gather(builder, view.registers, [int(slot)]) for view, slot in pairs]
                results.append(maths.call_libm(name, builder, dtype, *values))
            places = np.arange(len(results)) * SLOTS_PER_REGISTER
            return View(dtype, results, places.reshape(elements.shape))

        return _broadcast_type(dtype, operands), emit

    rule.__name__ = name
    return Builtin(rule)


@Builtin
def where(condition: types.Type, a: types.Type, b: types.Type) -> Plan:
    """Choose `a` where the condition holds and `b` elsewhere."""
    require(dtype_of(condition) == BOOL, f"the condition must be of bools, not {condition}")
    dtype = common_dtype((a, b))

    def emit(builder: ir.IRBuilder, mask: View, *choices: View) -> View:
        cast = [converted(builder, choice, dtype) for choice in choices]
        return mapped(builder, builder.select, dtype, mask, *cast)

    return _broadcast_type(dtype, (condition, a, b)), emit


@Builtin
def astype(x: types.Type, target: types.Type) -> Plan:
    """Cast a scalar or tile as NumPy does."""
    dtype_of(x)
    require(isinstance(target, types.NumberClass), f"expected a scalar type, not {target}")
    dtype = as_dtype(target.instance_type)
    return type_of(dtype, shape_of(x)), lambda builder, view, _: converted(builder, view, dtype)


def _compare(symbol: str, builder: ir.IRBuilder, dtype: np.dtype, *values: ir.Value) -> ir.Value:
    if dtype.kind == "f":
        compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
    else:
        compare = builder.icmp_signed if dtype.kind == "i" else builder.icmp_unsigned
    return compare(symbol, *values)


def _absorbing_product(
    sides: int, builder: ir.IRBuilder, dtype: np.dtype, *factors: ir.Value
) -> ir.Value:
    """Multiply, but give exactly zero where one of the first `sides` factors is zero."""
    product = maths.FUNCTIONS["multiply"](builder, dtype, *factors)
    zero = ir.Constant(product.type, None)
    tests = (builder.fcmp_unordered("!=", x, zero) for x in factors[:sides])
    return builder.select(reduce(builder.and_, tests), product, zero)


times = Builtin(_elementwise("times", partial(_absorbing_product, 1), 2, _FLOATS))
times_either = Builtin(_elementwise("times_either", partial(_absorbing_product, 2), 2, _FLOATS))


def _instruction(name: str) -> Operation:
    return lambda builder, dtype, a, b: getattr(builder, name)(a, b)


def _define_operators() -> None:
    for function, symbol, operation, kinds in (
        (operator.add, "+", maths.FUNCTIONS["add"], _ANY),
        (operator.sub, "-", maths.FUNCTIONS["subtract"], _NUMBERS),
        (operator.iadd, "+=", maths.FUNCTIONS["add"], _ANY),
        (operator.isub, "-=", maths.FUNCTIONS["subtract"], _NUMBERS),
        (operator.mul, "*", maths.FUNCTIONS["multiply"], _ANY),
        (operator.truediv, "/", _instruction("fdiv"), _FLOATS),
        (operator.and_, "&", _instruction("and_"), _BITS),
        (operator.or_, "|", _instruction("or_"), _BITS),
        (operator.xor, "^", _instruction("xor"), _BITS),
    ):
        define_operator(function, 2, _elementwise(symbol, operation, 2, kinds))
    define_operator(operator.neg, 1, _elementwise("-", maths.FUNCTIONS["negative"], 1, _NUMBERS))
    for function, symbol in (
        (operator.lt, "<"),
        (operator.le, "<="),
        (operator.gt, ">"),
        (operator.ge, ">="),
        (operator.eq, "=="),
        (operator.ne, "!="),
    ):
        rule = _elementwise(symbol, partial(_compare, symbol), 2, _ANY, gives_bools=True)
        define_operator(function, 2, rule)


_define_operators()
