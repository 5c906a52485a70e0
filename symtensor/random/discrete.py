"""Draws of integers and truth values."""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.arguments.dtypes import in_dtype
from symtensor.arguments.preconditions import known_value, unless
from symtensor.arguments.settings import FRACTION, within
from symtensor.arguments.shapes import as_array
from symtensor.expr.dtypes import FLOAT64, INT64, UINT64, DType, as_dtype
from symtensor.expr.leaves import as_expr, constant
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import ceil
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.size import Shape
from symtensor.random.arguments import as_key, stretched
from symtensor.random.binomials import successes
from symtensor.random.keys import bits
from symtensor.random.poissons import events

_LOW_HALF = 2**32 - 1


def _high_product(a: Expr, b: Expr) -> Expr:
    """The upper 64 bits of `a * b`."""
    a_low, a_high, b_low, b_high = a & _LOW_HALF, a >> 32, b & _LOW_HALF, b >> 32
    first = a_low * b_high + (a_low * b_low >> 32)
    second = a_high * b_low + (first & _LOW_HALF)
    return a_high * b_high + (first >> 32) + (second >> 32)


def below(key: Expr, span: Expr, shape: Shape) -> Expr:
    """uint64 draws from 0 to `span - 1`, where a span of 0 stands for 2**64.

    Each is `floor(span * u)`. `u` has 64 bits, or 128 if the span has over 32, so that no
    probability is off by more than 2**-32 of itself.
    """
    block = bits(key, shape)
    is_narrow = span - 1 < _LOW_HALF
    if known_value(is_narrow.all()):
        return span * (block >> 32) + (span * (block & _LOW_HALF) >> 32) >> 32
    rest = span * block
    carries = ~is_narrow & (rest + _high_product(span, bits(key, shape, 1)) < rest)
    return where(span == 0, block, _high_product(span, block) + cast(carries, UINT64))


def _whole(value: Any, name: str) -> Any:
    """An integer argument. A Python int stays one, as it may fit no dtype."""
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    x = as_array(value, name)
    if x.dtype.kind not in "biu":
        raise located(TypeError, f"{name} must hold integers, unlike {describe(x)}")
    return cast(x, INT64) if x.dtype.kind == "b" else x


def _probability(p: Any) -> Expr:
    return within(in_dtype(p, "p", FLOAT64), "p", FRACTION)


def _wrapped(value: Any) -> Expr:
    return constant(value % 2**64, UINT64) if isinstance(value, int) else cast(value, UINT64)


def _limits(dtype: DType) -> tuple[int, int]:
    if dtype.kind not in "biu":
        raise located(TypeError, f"dtype must be an integer dtype, not {dtype}")
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def integers(
    key: Any, low: Any, high: Any = None, size: Any = None, *, dtype: Any = "int64"
) -> Expr:
    """Uniform integers from `low` to `high - 1`, or from 0 to `low - 1` if there is no `high`."""
    kind = as_dtype(dtype)
    least, most = _limits(kind)
    start = _whole(low, "low")
    start, stop = (0, start) if high is None else (start, _whole(high, "high"))
    offset, _ = stretched(size, low=_wrapped(start), high=_wrapped(stop))
    span = _wrapped(stop) - _wrapped(start)
    for is_wrong, reason in (
        (stop <= start, "low must be above 0" if high is None else "low must be below high"),
        (start < least, f"low is out of bounds for {kind}"),
        (stop > most + 1, f"{'low' if high is None else 'high'} is out of bounds for {kind}"),
    ):
        span = unless(as_expr(is_wrong), reason, span)
    return cast(offset + below(as_key(key), span, offset.shape), kind)


def bernoulli(key: Any, p: Any = 0.5, size: Any = None) -> Expr:
    """Bools, each of which is true with probability `p`."""
    (chance,) = stretched(size, p=_probability(p))
    # The same as comparing a float64 uniform with p, but without converting each block.
    return cast(bits(as_key(key), chance.shape) >> 11, INT64) < cast(ceil(chance * 2.0**53), INT64)


def binomial(key: Any, n: Any, p: Any, size: Any = None) -> Expr:
    """The number of successes in `n` trials of probability `p`, as int64. Any `n` costs alike."""
    trials = cast(as_expr(_whole(n, "n")), INT64)
    trials = unless(trials < 0, "n must be from 0 to 2**63 - 1", trials)
    chance = stop_gradient(_probability(p))
    return successes(as_key(key), *stretched(size, n=trials, p=chance))


def poisson(key: Any, lam: Any = 1.0, size: Any = None) -> Expr:
    """Poisson counts of mean `lam`, as int64. Any `lam` costs alike."""
    mean = stop_gradient(in_dtype(lam, "lam", FLOAT64))
    mean = unless(~((mean >= 0) & (mean <= 9e18)), "lam must be from 0 to 9e18", mean)
    return events(as_key(key), *stretched(size, lam=mean))
