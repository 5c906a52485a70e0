"""NumPy's wider surface, composed from the primitives."""

from numpy import e, inf, nan, newaxis, pi

from symtensor.expr import arranging, maths, reductions
from symtensor.library.contractions import dot, outer, tensordot
from symtensor.library.diagonals import diag, diagonal, identity, trace, tri, tril, triu
from symtensor.library.exponentials import log_softmax, logaddexp, logaddexp2, softmax, softplus
from symtensor.library.pointwise import (
    allclose,
    clip,
    deg2rad,
    divmod,
    fabs,
    float_power,
    fmax,
    fmin,
    heaviside,
    isclose,
    isneginf,
    isposinf,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    modf,
    nan_to_num,
    positive,
    rad2deg,
    reciprocal,
    round,
    square,
)
from symtensor.library.running import (
    cumprod,
    cumsum,
    cumulative_prod,
    cumulative_sum,
    diff,
    trapezoid,
)
from symtensor.library.selecting import repeat, take
from symtensor.library.statistics import (
    average,
    count_nonzero,
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
    ptp,
    std,
    var,
)

# NumPy's other names for the same functions.
true_divide = maths.divide
mod = maths.remainder
pow = maths.power
asin = maths.arcsin
acos = maths.arccos
atan = maths.arctan
atan2 = maths.arctan2
asinh = maths.arcsinh
acosh = maths.arccosh
atanh = maths.arctanh
bitwise_not = maths.invert
bitwise_invert = maths.invert
bitwise_left_shift = maths.left_shift
bitwise_right_shift = maths.right_shift
fix = maths.trunc
amax = reductions.max
amin = reductions.min
concat = arranging.concatenate
permute_dims = arranging.transpose
around = round
radians = deg2rad
degrees = rad2deg

__all__ = [
    "acos",
    "acosh",
    "allclose",
    "amax",
    "amin",
    "around",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "average",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_right_shift",
    "clip",
    "concat",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "deg2rad",
    "degrees",
    "diag",
    "diagonal",
    "diff",
    "divmod",
    "dot",
    "e",
    "fabs",
    "fix",
    "float_power",
    "fmax",
    "fmin",
    "heaviside",
    "identity",
    "inf",
    "isclose",
    "isneginf",
    "isposinf",
    "log_softmax",
    "logaddexp",
    "logaddexp2",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "mod",
    "modf",
    "nan",
    "nan_to_num",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
    "newaxis",
    "outer",
    "permute_dims",
    "pi",
    "positive",
    "pow",
    "ptp",
    "rad2deg",
    "radians",
    "reciprocal",
    "repeat",
    "round",
    "softmax",
    "softplus",
    "square",
    "std",
    "take",
    "tensordot",
    "trace",
    "trapezoid",
    "tri",
    "tril",
    "triu",
    "true_divide",
    "var",
]
