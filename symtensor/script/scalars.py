"""Arithmetic as Python and numba do it, where they differ from NumPy."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from symtensor.expr.dtypes import BOOL, FLOAT64, INT64, UINT64
from symtensor.expr.leaves import Constant, SizeValue, as_expr
from symtensor.expr.node import Expr, is_weak
from symtensor.expr.primitives.elementwise import Elementwise, where
from symtensor.expr.primitives.maths import floor, isfinite, maximum, minimum
from symtensor.expr.primitives.promotion import Cast, cast
from symtensor.expr.size import Size, SizeComparison
from symtensor.script import counting
from symtensor.script.checks import require
from symtensor.script.state import tracer

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_LOGICAL = ("and", "or", "xor")
_DIVISIONS = ("truediv", "floordiv", "mod")
_TOO_LARGE = "this Python integer does not fit 64 bits; use floats, or np.int64 to let it wrap"
#: Counters and sizes are taken to have at most this many bits.
_COUNTER_BITS = 31


def is_python(value: Any) -> bool:
    """Whether a number would be one of Python's, and not one of NumPy's."""
    if isinstance(value, Expr) and value.dtype == BOOL:
        return value in tracer().bools
    return is_weak(value) or type(value) is bool


def as_python(x: Expr) -> Expr:
    """Note that the new Scalar `x` would be one of Python's numbers."""
    if x.dtype == BOOL:
        tracer().bools.add(x)
    else:
        x.weak = True
    return x


def is_number(value: Any) -> bool:
    """Whether it is a single number, known or not."""
    if isinstance(value, Expr):
        return not value.shape
    return isinstance(value, int | float | complex | np.number | np.bool_ | Size)


def kind(value: Any) -> str:
    """NumPy's letter for the kind of a number or an array."""
    if isinstance(value, Size):
        return "i"
    return value.dtype.kind if hasattr(value, "dtype") else np.dtype(type(value)).kind


def python_operator(name: str) -> Any:
    """The function behind an operator."""
    return getattr(operator, f"__{name}__")


def apply(name: str, a: Any, b: Any) -> Any:
    """An operator on two numbers or expressions, of which one at least is symbolic."""
    options = tracer().numba
    if options is not None:
        return _as_in_numba(name, a, b, options.get("error_model") != "numpy")
    if is_python(a) and is_python(b):
        return _as_in_python(name, a, b)
    return _on_symbols(name, a, b)


def _on_symbols(name: str, a: Any, b: Any) -> Any:
    if isinstance(a, Size) or isinstance(b, Size):
        are_sizes = all(isinstance(x, Size | int | np.integer) for x in (a, b))
        if are_sizes and name in COMPARISONS and (known := _compared(name, a, b)) is not None:
            return known
        if not (are_sizes and name in ("add", "sub", "mul", "floordiv", "mod")):
            a, b = (as_expr(x) if isinstance(x, Size) else x for x in (a, b))
    elif not isinstance(a, Expr) and not is_weak(a):
        a = as_expr(a)
    result = python_operator(name)(a, b)
    return as_expr(result) if isinstance(result, SizeComparison) else result


def _compared(name: str, a: Any, b: Any) -> bool | None:
    """The result of comparing two sizes, if it is the same in every call."""
    gap = a - b
    signs = [-1] * (not counting.is_at_least(gap, 0)) + [1] * (not counting.is_at_least(0, gap))
    signs += [0] * (not (counting.is_at_least(gap, 1) or counting.is_at_least(-1, gap)))
    results = {python_operator(name)(sign, 0) for sign in signs}
    return results.pop() if len(results) == 1 else None


def as_integer(value: Any) -> Any:
    """A bool as the integer that it is in arithmetic. Other numbers stay as they are."""
    if kind(value) != "b":
        return value
    return as_python(cast(value, INT64)) if isinstance(value, Expr) else int(value)


def _as_in_python(name: str, a: Any, b: Any) -> Any:
    if name not in _LOGICAL or kind(a) != kind(b):
        a, b = as_integer(a), as_integer(b)
    if name in _DIVISIONS:
        require(_on_symbols("ne", b, 0), ZeroDivisionError, "division by zero")
    are_integers = kind(a) == kind(b) == "i"
    if name == "pow":
        if are_integers and _is_never_positive(b):
            a, are_integers = as_python(cast(as_expr(a), FLOAT64)), False
        _check_power(a, b, are_integers)
    if name in ("lshift", "rshift"):
        require(_on_symbols("ge", b, 0), ValueError, "negative shift count")
    result = _on_symbols(name, a, b)
    if not isinstance(result, Expr):
        return result
    if are_integers:
        _check_overflow(name, a, b)
    elif name == "pow" and kind(result) == "f":
        require(
            isfinite(result) | ~(isfinite(a) & isfinite(b)), OverflowError, "result out of range"
        )
    return as_python(result)


def _is_never_positive(exponent: Any) -> bool:
    """Whether an integer to this power is a float, or else the 1 that equals 1.0."""
    size = counting.as_size(exponent)
    return size != 0 and counting.is_at_least(0, size)


def _check_power(a: Any, b: Any, are_integers: bool) -> None:
    if "c" in (kind(a), kind(b)) or are_integers:
        return
    if not (isinstance(a, int | float) and a) and not (isinstance(b, int | float) and b >= 0):
        require((as_expr(a) != 0) | (as_expr(b) >= 0), ZeroDivisionError, "0 has no negative power")
    is_whole = kind(b) == "i" or (isinstance(b, float) and b.is_integer())
    if not is_whole and not (isinstance(a, int | float) and a >= 0):
        is_real = ~(as_expr(a) < 0) | (floor(b) == b)
        require(is_real, ValueError, "a negative number to this power would be complex")


def _bits(value: Any, depth: int = 6) -> int:
    """A bound on the bits in the magnitude of an integer."""
    if not isinstance(value, Expr):
        return _COUNTER_BITS if isinstance(value, Size) else abs(value).bit_length()
    op = value.op
    if isinstance(op, Constant):
        return _bits(int(op.value))
    if isinstance(op, SizeValue) or value in tracer().counters:
        return _COUNTER_BITS
    if isinstance(op, Cast) and value.inputs[0].dtype == BOOL:
        return 1
    if not isinstance(op, Elementwise) or not depth:
        return 63
    bits = [_bits(x, depth - 1) for x in value.inputs]
    rules = {"add": max(bits) + 1, "subtract": max(bits) + 1, "multiply": sum(bits)}
    rules |= {"remainder": bits[-1], "floor_divide": bits[0], "right_shift": bits[0]}
    return min(rules.get(op.function, 63), 63)


def _check_overflow(name: str, a: Any, b: Any) -> None:
    left, right = _bits(a), _bits(b)
    if name in ("add", "sub"):
        # Small steps would take centuries to get that far.
        is_safe = min(left, right) <= _COUNTER_BITS + 1 or max(left, right) < 63
    elif name in ("pow", "lshift") and isinstance(b, int):
        is_safe = (left * b if name == "pow" else left + b) <= 63
    else:
        is_safe = name not in ("pow", "lshift") and (name != "mul" or left + right <= 63)
    if not is_safe:
        x, y = (cast(as_expr(value), FLOAT64) for value in (a, b))
        rough = x * 2.0 ** minimum(y, 64.0) if name == "lshift" else python_operator(name)(x, y)
        require(abs(rough) < 2.0**63, OverflowError, _TOO_LARGE)


def numba_types(name: str, a: Any, b: Any) -> tuple[Any, Any]:
    """The dtypes that numba converts two operands to. It has no weak types, and widens integers."""
    types = [np.dtype(getattr(x, "dtype", int if isinstance(x, Size) else type(x))) for x in (a, b)]
    kinds = {x.kind for x in types}
    if is_number(a) and is_number(b):
        if (
            kinds <= set("iub")
            and name not in COMPARISONS
            and not (kinds == {"b"} and name in _LOGICAL)
        ):
            types = [UINT64 if kinds <= set("ub") and "u" in kinds else INT64] * 2
        elif name == "pow" and types[1].kind in "iu":
            types[1] = types[0]
    elif kinds & set("fc") and kinds & set("iu"):
        # Its ufuncs take the first loop that holds the floats.
        types = [next(x for x in types if x.kind in "fc")] * 2
    return types[0], types[1]


def _as_in_numba(name: str, a: Any, b: Any, is_checked: bool) -> Any:
    types = numba_types(name, a, b)
    are_numbers = is_number(a) and is_number(b)
    if is_checked and are_numbers and name in _DIVISIONS and types[1].kind in "iub":
        require(_on_symbols("ne", b, 0), ZeroDivisionError, "division by zero")
    if are_numbers and name == "pow" and types[0].kind == "i" and not isinstance(b, int):
        # A negative power of an integer is cut to an integer.
        a, b = (cast(as_expr(x), INT64) for x in (a, b))
        return where((b < 0) & (abs(a) != 1), 0, a ** maximum(b, b % 2))
    if all(x == INT64 for x in types) and all(is_weak(x) for x in (a, b)):
        return _on_symbols(name, a, b)
    is_narrow = any(x.itemsize < 8 for x in types)
    return _on_symbols(name, *(_typed(x, t, is_narrow) for x, t in zip((a, b), types, strict=True)))


def _typed(value: Any, dtype: np.dtype[Any], is_narrow: bool) -> Any:
    if not isinstance(value, Expr | Size):
        return np.asarray(value).astype(dtype)[()]
    x = as_expr(value)
    return Cast(dtype)(x) if x.dtype != dtype or (x.weak and is_narrow) else x


def known_as_in_numba(name: str, a: Any, b: Any) -> Any:
    """An operator on known numbers or arrays, as numba computes it."""
    x, y = (
        np.asarray(value).astype(dtype)[()]
        for value, dtype in zip((a, b), numba_types(name, a, b), strict=True)
    )
    if is_number(x) and is_number(y):
        options = tracer().numba or {}
        if name in _DIVISIONS and y == 0 and options.get("error_model") != "numpy":
            raise ZeroDivisionError("division by zero")
        if name == "pow" and x.dtype.kind == "i" and y < 0:
            return int(float(x) ** int(y))
    with np.errstate(all="ignore"):
        result = python_operator(name)(x, y)
    return result.item() if type(result) in (np.int64, np.bool_) else result
