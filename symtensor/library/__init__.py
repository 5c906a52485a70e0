"""NumPy's wider surface, composed from the primitives."""

from numpy import e, inf, nan, newaxis, pi

from symtensor.expr import arranging, maths, reductions
from symtensor.library.assembling import (
    append,
    array_split,
    atleast_1d,
    atleast_2d,
    atleast_3d,
    block,
    column_stack,
    dstack,
    fliplr,
    flipud,
    hstack,
    roll,
    split,
    tile,
    unstack,
    vstack,
)
from symtensor.library.complex_numbers import angle, conj, conjugate, imag, real
from symtensor.library.contractions import (
    cross,
    dot,
    inner,
    kron,
    matvec,
    outer,
    tensordot,
    vdot,
    vecdot,
    vecmat,
)
from symtensor.library.creating import (
    array,
    asarray,
    broadcast_arrays,
    linspace,
    meshgrid,
    ndim,
    shape,
    size,
)
from symtensor.library.custom import custom_op, debug_print
from symtensor.library.diagonals import diag, diagonal, identity, trace, tri, tril, triu
from symtensor.library.einstein import einsum
from symtensor.library.exponentials import log_softmax, logaddexp, logaddexp2, softmax, softplus
from symtensor.library.gamma import digamma, gammaln
from symtensor.library.padding import pad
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
from symtensor.library.selecting import compress, nonzero, repeat, select, take, take_along_axis
from symtensor.library.signals import convolve, interp, polyval, searchsorted
from symtensor.library.sorting import argsort, sort
from symtensor.library.special import erfinv, log_ndtr, logit, ndtr, sinc, xlogy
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
    "angle",
    "append",
    "argsort",
    "around",
    "array",
    "array_split",
    "asarray",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "average",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_right_shift",
    "block",
    "broadcast_arrays",
    "clip",
    "column_stack",
    "compress",
    "concat",
    "conj",
    "conjugate",
    "convolve",
    "count_nonzero",
    "cross",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "custom_op",
    "debug_print",
    "deg2rad",
    "degrees",
    "diag",
    "diagonal",
    "diff",
    "digamma",
    "divmod",
    "dot",
    "dstack",
    "e",
    "einsum",
    "erfinv",
    "fabs",
    "fliplr",
    "flipud",
    "float_power",
    "fmax",
    "fmin",
    "gammaln",
    "heaviside",
    "hstack",
    "identity",
    "imag",
    "inf",
    "inner",
    "interp",
    "isclose",
    "isneginf",
    "isposinf",
    "kron",
    "linspace",
    "log_ndtr",
    "log_softmax",
    "logaddexp",
    "logaddexp2",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logit",
    "matvec",
    "meshgrid",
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
    "ndim",
    "ndtr",
    "newaxis",
    "nonzero",
    "outer",
    "pad",
    "permute_dims",
    "pi",
    "polyval",
    "positive",
    "pow",
    "ptp",
    "rad2deg",
    "radians",
    "real",
    "reciprocal",
    "repeat",
    "roll",
    "round",
    "searchsorted",
    "select",
    "shape",
    "sinc",
    "size",
    "softmax",
    "softplus",
    "sort",
    "split",
    "square",
    "std",
    "take",
    "take_along_axis",
    "tensordot",
    "tile",
    "trace",
    "trapezoid",
    "tri",
    "tril",
    "triu",
    "true_divide",
    "unstack",
    "var",
    "vdot",
    "vecdot",
    "vecmat",
    "vstack",
    "xlogy",
]
