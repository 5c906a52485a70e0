"""Covariances and correlation coefficients."""

from __future__ import annotations

from typing import Any

from symtensor.arguments.preconditions import unless
from symtensor.arguments.shapes import with_rank
from symtensor.expr.dtypes import DType, as_dtype
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import concatenate, squeeze
from symtensor.expr.primitives.complex_parts import FromParts
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import cast, common_dtype
from symtensor.numpy.assembling import atleast_2d
from symtensor.numpy.diagonals import diagonal
from symtensor.numpy.pointwise import clip


def _variables_by_row(m: Any, y: Any, rowvar: bool, dtype: Any) -> Expr:
    given = [with_rank(x, name, 0, 2) for name, x in (("m", m), ("y", y)) if x is not None]
    kind = common_dtype([*given, as_expr(0.0)]) if dtype is None else as_dtype(dtype)
    rows = [x.T if x.ndim == 2 and not rowvar else atleast_2d(x) for x in given]
    if len(rows) == 2 and given[1].shape[:1] == (1,):  # NumPy takes a single row as one variable.
        rows[1] = atleast_2d(given[1])
    return concatenate(rows, dtype=kind)


def _weights(value: Any, name: str, x: Expr, dtype: DType) -> Expr:
    given = with_rank(value, name, 1, 1)
    context = f"{name}, {describe(given)}, needs one for each observation"
    weights = cast(resize(given, x.shape[1:], context), dtype)
    return unless(weights < 0, f"{name} cannot be negative", weights)


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Expr:
    """The covariance matrix of the rows of `m` and `y`, or of their columns without `rowvar`.

    It divides by the number of observations less `ddof`, which is 1, or 0 with `bias`. `fweights`
    count repeated observations, and `aweights` say how reliable each is.
    """
    x = _variables_by_row(m, y, rowvar, dtype)
    real, lost = x.real.dtype, (0 if bias else 1) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = x - x.mean(1, keepdims=True)
        freedom = cast(as_expr(x.shape[1] - lost), real)
    else:
        counts = 1 if fweights is None else _weights(fweights, "fweights", x, real)
        trust = 1 if aweights is None else _weights(aweights, "aweights", x, real)
        weights = as_expr(counts * trust)
        total = weights.sum()
        centred = x - (x * weights).sum(1, keepdims=True) / total
        weighted, freedom = centred * weights, total - lost * (weights * trust).sum() / total
    return squeeze(centred @ weighted.T.conj() / maths.maximum(freedom, 0))


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Expr:
    """Pearson's coefficients between the variables that `cov` would take."""
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.shape:
        return c / c
    deviations = maths.sqrt(diagonal(c).real)
    c = c / deviations[:, None] / deviations
    if c.dtype.kind == "c":
        return FromParts()(clip(c.real, -1, 1), clip(c.imag, -1, 1))
    return clip(c, -1, 1)
