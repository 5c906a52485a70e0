"""The elementwise functions in NumPy and SciPy, for running emitted source uncompiled."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # scipy.special loads on first use, which a compiled function never makes

from ..threefry import encrypt

Elementwise = Callable[..., Any]

# The C functions that NumPy and SciPy know by another name.
_RENAMED = {
    "acos": "arccos",
    "acosh": "arccosh",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "pow": "power",
    "tgamma": "gamma",
}


def _operand_dtype(operands: tuple[Any, ...]) -> np.dtype[Any]:
    """A tile decides the dtype, then a NumPy scalar, then a Python literal."""
    tiles = [operand for operand in operands if np.ndim(operand) > 0]
    return np.result_type(*(tiles or operands))


def _elementwise(function: Elementwise, result_dtype: type | None = None) -> Elementwise:
    """Make `function` keep its operands' dtype and stay silent, as compiled code does."""

    def apply(*operands: Any) -> Any:
        dtype = _operand_dtype(operands)
        with np.errstate(all="ignore"):
            result = function(*(np.asarray(operand).astype(dtype) for operand in operands))
            return np.asarray(result).astype(result_dtype or dtype, copy=False)[()]

    return apply


def _lgamma(x: Any) -> Any:
    # SciPy differs from C at subnormals and at -inf.
    size = np.abs(x)
    extreme = (size < np.finfo(x.dtype).smallest_normal) | np.isinf(x)
    return np.where(extreme, np.abs(np.log(size)), scipy.special.gammaln(x))


def _power(base: Any, exponent: Any) -> Any:
    if exponent.dtype.kind == "i":
        # NumPy raises on a negative exponent, which an unused lane may hold.
        exponent = np.maximum(exponent, 0)
    return np.power(base, exponent)


def _rounding(function: Elementwise) -> Elementwise:
    """Leave integers alone, since NumPy may round them by way of floats."""
    return _elementwise(lambda x: function(x) if x.dtype.kind == "f" else x)


def _sigmoid(x: Any) -> Any:
    # scipy.special.expit flushes subnormal results to zero.
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _threefry(key: Any, counter: Any) -> Any:
    low, high = encrypt(*((np.uint32(x), np.uint32(x >> 32)) for x in (key, counter)))
    return np.uint64(high) << 32 | np.uint64(low)


def libm(name: str, arity: int = 1) -> Elementwise:
    """Return the twin of the C maths function `name`, which takes `arity` operands."""
    if (name, arity) == ("lgamma", 1):
        return _elementwise(_lgamma)
    twin = _RENAMED.get(name, name)
    function = getattr(np, twin, None) or getattr(scipy.special, twin, None)
    if not isinstance(function, np.ufunc) or function.nin != arity:
        raise ValueError(f"NumPy and SciPy have no twin of C's {name} with {arity} operand(s)")
    return _elementwise(function)


absolute = _elementwise(np.absolute)
add = _elementwise(np.add)
ceil = _rounding(np.ceil)
copysign = _elementwise(np.copysign)
cos = _elementwise(np.cos)
erf = _elementwise(lambda x: scipy.special.erf(x))
exp = _elementwise(np.exp)
expm1 = _elementwise(np.expm1)
floor = _rounding(np.floor)
floor_divide = _elementwise(np.floor_divide)
fmod = _elementwise(np.fmod)
invert = _elementwise(np.invert)
isfinite = _elementwise(np.isfinite, np.bool_)
isinf = _elementwise(np.isinf, np.bool_)
isnan = _elementwise(np.isnan, np.bool_)
left_shift = _elementwise(np.left_shift)
log = _elementwise(np.log)
log1p = _elementwise(np.log1p)
logical_not = _elementwise(np.logical_not, np.bool_)
maximum = _elementwise(np.maximum)
minimum = _elementwise(np.minimum)
multiply = _elementwise(np.multiply)
negative = _elementwise(np.negative)
power = _elementwise(_power)
remainder = _elementwise(np.remainder)
right_shift = _elementwise(np.right_shift)
rint = _rounding(np.rint)
rounded = _elementwise(lambda x: x)
sigmoid = _elementwise(_sigmoid)
sign = _elementwise(np.sign)
signbit = _elementwise(np.signbit, np.bool_)
sin = _elementwise(np.sin)
small_power = _elementwise(np.power)
sqrt = _elementwise(np.sqrt)
subtract = _elementwise(np.subtract)
tanh = _elementwise(np.tanh)
threefry = _elementwise(_threefry)
trunc = _rounding(np.trunc)
