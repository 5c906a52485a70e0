"""The elementwise functions as LLVM IR, with NumPy's results in every corner.

Each is called as `function(builder, dtype, *values)`. The values are LLVM scalars, or vectors of
one length, of the operands' dtype; a bool is one bit.
"""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np
from llvmlite import ir

from .. import threefry
from . import instructions, powers, transcendental
from .formula import BOOL, DType, Term, libm, outlined, rounded, select

PREDICATES = {"isfinite", "isinf", "isnan", "logical_not", "signbit"}


def call_libm(name: str, builder: ir.IRBuilder, dtype: DType, *values: ir.Value) -> ir.Value:
    """Call the C maths function `name`, or its float32 version, on each lane."""
    return _emitter(name, partial(libm, name), "f")(builder, dtype, *values)


def convert(
    builder: ir.IRBuilder, value: ir.Value, source_dtype: DType, target_dtype: DType
) -> ir.Value:
    """Cast as NumPy does. A float that does not fit an integer gives what it does on x86-64."""
    return _convert(Term(builder, np.dtype(source_dtype), value), np.dtype(target_dtype)).value


def _convert(x: Term, target: DType) -> Term:
    if x.dtype == target:
        return x
    if target == BOOL:
        return x.differs(0)
    widens = x.dtype == BOOL or target.itemsize > x.dtype.itemsize
    if x.is_float and target.kind == "f":
        return x.cast("fpext" if widens else "fptrunc", target)
    if x.is_float:
        return _float_to_integer(x, target)
    if target.kind == "f":
        return x.cast("sitofp" if x.is_signed else "uitofp", target)
    if widens:
        return x.cast("sext" if x.is_signed else "zext", target)
    return x.cast("trunc" if target.itemsize < x.dtype.itemsize else "bitcast", target)


def _float_to_integer(x: Term, target: DType) -> Term:
    bits = 8 * target.itemsize
    if target.kind == "i" and bits >= 32:
        # LLVM promises nothing out of range, and its saturating forms do not vectorise on x86.
        return select(abs(x) < 2 ** (bits - 1), x.cast("fptosi", target), -(2 ** (bits - 1)))
    if bits < 64:
        return _float_to_integer(x, np.dtype(np.int32 if bits < 32 else np.int64)).cast(
            "trunc", target
        )
    is_high = (x > 2**63) | x.equals(2**63)
    low = _float_to_integer(select(is_high, x - 2**63, x), np.dtype(np.int64))
    return _convert(select(is_high, low ^ -(2**63), low), target)


def _add(a: Term, b: Term) -> Term:
    return a | b if a.dtype == BOOL else a + b


def _multiply(a: Term, b: Term) -> Term:
    return a & b if a.dtype == BOOL else a * b


def _extremum(name: str, beats: Callable[[Term, Term], Term], a: Term, b: Term) -> Term:
    if a.is_float and instructions.is_arm():
        return a.intrinsic(name, b)
    # This is one instruction on x86, and already passes on a NaN in b.
    winner = select(beats(a, b), a, b)
    if not a.is_float:
        return winner
    # A NaN in a is brought in by `or`, since any bits added to a NaN leave a NaN.
    bits = winner.bits()
    if instructions.has_avx512() and a.lanes is not None:
        # Mask registers are slow. Swapped, the operands give the same winner, or that NaN.
        nan_or_harmless = select(beats(b, a), b, a).bits() & ~a.like(-0.0).bits()
    else:
        nan_or_harmless = _isnan(a).cast("sext", bits.dtype)
    return (bits | nan_or_harmless).as_float()


def _sign(x: Term) -> Term:
    zero_or_nan = select(x.equals(0), 0, x)
    return select(x > 0, 1, select(x < 0, -1, zero_or_nan))


def _rounded(name: str, x: Term) -> Term:
    return x.intrinsic(name) if x.is_float else x


def _safe_divisor(b: Term) -> Term:
    """Replace by 1 the divisors that can trap: 0, and -1 under the smallest integer."""
    traps = b.equals(0) | b.equals(-1) if b.is_signed else b.equals(0)
    return select(traps, 1, b)


def _fmod(a: Term, b: Term) -> Term:
    if a.is_float:
        return libm("fmod", a, b)
    return a.instruction("srem" if a.is_signed else "urem", _safe_divisor(b))


def _rounded_up(rest: Term, b: Term) -> Term:
    """Say where a truncated division by b, which left `rest`, came out above the floor."""
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Term, b: Term) -> Term:
    rest = _fmod(a, b)
    floored = select(_rounded_up(rest, b), rest + b, rest)
    return floored.intrinsic("copysign", b) if a.is_float else floored


def _floor_divide(a: Term, b: Term) -> Term:
    if a.is_float:
        return _floor_divide_floats(a, b)
    quotient = a.instruction("sdiv" if a.is_signed else "udiv", _safe_divisor(b))
    if a.is_signed:
        quotient = select(_rounded_up(_fmod(a, b), b), quotient - 1, quotient)
        quotient = select(b.equals(-1), -a, quotient)
    return select(b.equals(0), 0, quotient)


def _floor_divide_floats(a: Term, b: Term) -> Term:
    # floor(a / b) would disagree with the remainder where a / b rounds up to a whole number.
    rest = _fmod(a, b)
    near = (a - rest) / b
    near = select(_rounded_up(rest, b), near - 1, near)
    whole = near.intrinsic("floor")
    whole = select(near - whole > 0.5, whole + 1, whole)
    ratio = a / b
    return select(b.equals(0), ratio, whole.intrinsic("copysign", ratio))


def _power(base: Term, exponent: Term) -> Term:
    if base.is_float:
        return libm("pow", base, exponent)
    return outlined(_power_by_squaring, base, exponent)


def _power_by_squaring(base: Term, exponent: Term) -> Term:
    builder = base.builder
    entry, loop, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    product, square, rest = (base.holding(builder.phi(base.value.type)) for _ in range(3))
    next_product = select((rest & 1).differs(0), product * square, product)
    # A logical shift ends the loop for a negative exponent too.
    next_rest = rest.instruction("lshr", 1)
    for variable, initial, following in (
        (product, base.like(1), next_product),
        (square, base, square * square),
        (rest, exponent, next_rest),
    ):
        variable.value.add_incoming(initial.value, entry)
        variable.value.add_incoming(following.value, loop)
    builder.cbranch(next_rest.differs(0).any(), loop, done)
    builder.position_at_end(done)
    return next_product


def _shift_fits(count: Term) -> Term:
    """Say where 0 <= count < the width of the dtype."""
    return (count & -8 * count.dtype.itemsize).equals(0)


def _left_shift(x: Term, count: Term) -> Term:
    return select(_shift_fits(count), x << count, 0)


def _right_shift(x: Term, count: Term) -> Term:
    if x.is_signed:
        return x >> select(_shift_fits(count), count, 8 * x.dtype.itemsize - 1)
    return select(_shift_fits(count), x >> count, 0)


def _threefry(key: Term, counter: Term) -> Term:
    def words(x: Term) -> tuple[Term, Term]:
        return x.cast("trunc", np.dtype(np.uint32)), (x >> 32).cast("trunc", np.dtype(np.uint32))

    low, high = threefry.encrypt(words(key), words(counter))
    return high.cast("zext", key.dtype) << 32 | low.cast("zext", key.dtype)


def _isnan(x: Term) -> Term:
    return x.differs(x)


def _isinf(x: Term) -> Term:
    return abs(x).equals(math.inf) if x.is_float else x.differs(x)


def _isfinite(x: Term) -> Term:
    return abs(x) < math.inf if x.is_float else x.equals(x)


def _signbit(x: Term) -> Term:
    return (x.cast("bitcast", np.dtype(f"i{x.dtype.itemsize}")) if x.is_float else x) < 0


def _emitter(name: str, formula: Callable[..., Term], kinds: str) -> Callable[..., ir.Value]:
    """Turn a formula over terms of the dtype kinds `kinds` into a function of LLVM values."""

    def emit(builder: ir.IRBuilder, dtype: DType, *values: ir.Value) -> ir.Value:
        dtype = np.dtype(dtype)
        if dtype.kind not in kinds:
            raise TypeError(f"{name} is not defined for {dtype}")
        return formula(*(Term(builder, dtype, value) for value in values)).value

    return emit


# Each formula, with the kinds of dtype that it takes.
_FORMULAS: dict[str, tuple[Callable[..., Term], str]] = {
    "absolute": (abs, "biuf"),
    "add": (_add, "biuf"),
    "ceil": (partial(_rounded, "ceil"), "biuf"),
    "copysign": (lambda a, b: a.intrinsic("copysign", b), "f"),
    "cos": (partial(outlined, transcendental.cos), "f"),
    "erf": (partial(outlined, transcendental.erf), "f"),
    "exp": (partial(outlined, transcendental.exp), "f"),
    "expm1": (partial(outlined, transcendental.expm1), "f"),
    "floor": (partial(_rounded, "floor"), "biuf"),
    "floor_divide": (_floor_divide, "iuf"),
    "fmod": (_fmod, "iuf"),
    "invert": (operator.invert, "biu"),
    "isfinite": (_isfinite, "biuf"),
    "isinf": (_isinf, "biuf"),
    "isnan": (_isnan, "biuf"),
    "left_shift": (_left_shift, "iu"),
    "log": (partial(outlined, transcendental.log), "f"),
    "log1p": (partial(outlined, transcendental.log1p), "f"),
    "logical_not": (lambda x: x.equals(0), "biuf"),
    "maximum": (partial(_extremum, "maximum", operator.gt), "biuf"),
    "minimum": (partial(_extremum, "minimum", operator.lt), "biuf"),
    "multiply": (_multiply, "biuf"),
    "negative": (operator.neg, "iuf"),
    "power": (_power, "iuf"),
    "remainder": (_remainder, "iuf"),
    "right_shift": (_right_shift, "iu"),
    "rint": (partial(_rounded, "rint"), "biuf"),
    "rounded": (rounded, "biuf"),
    "sigmoid": (partial(outlined, transcendental.sigmoid), "f"),
    "sign": (_sign, "iuf"),
    "signbit": (_signbit, "biuf"),
    "sin": (partial(outlined, transcendental.sin), "f"),
    "small_power": (partial(outlined, powers.small_power), "f"),
    "sqrt": (lambda x: x.intrinsic("sqrt"), "f"),
    "subtract": (operator.sub, "iuf"),
    "tanh": (partial(outlined, transcendental.tanh), "f"),
    "threefry": (partial(outlined, _threefry), "u"),
    "trunc": (partial(_rounded, "trunc"), "biuf"),
}

FUNCTIONS = {name: _emitter(name, *entry) for name, entry in _FORMULAS.items()}
