"""Every public name. The package takes them from here when the first of them is used."""

from numpy import e as e, inf as inf, nan as nan, newaxis as newaxis, pi as pi

from symtensor.backprop.checking import check_grad as check_grad
from symtensor.backprop.custom_gradient import custom_gradient as custom_gradient
from symtensor.backprop.custom_op import custom_op as custom_op
from symtensor.backprop.gradients import vjp as vjp
from symtensor.backprop.jacobians import jvp as jvp
from symtensor.backprop.registry import (
    register_gradient as register_gradient,
    show_registry as show_registry,
)
from symtensor.backprop.sweep import Backpropagation as Backpropagation
from symtensor.expr.leaves import (
    constant as constant,
    matrix as matrix,
    scalar as scalar,
    shared as shared,
    tensor as tensor,
    vector as vector,
)
from symtensor.expr.node import Scalar as Scalar, Tensor as Tensor
from symtensor.expr.patch import Patch as Patch
from symtensor.expr.primitives.arranging import (
    arange as arange,
    broadcast_to as broadcast_to,
    concatenate as concatenate,
    expand_dims as expand_dims,
    eye as eye,
    flip as flip,
    full as full,
    full_like as full_like,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    ones as ones,
    ones_like as ones_like,
    ravel as ravel,
    reshape as reshape,
    squeeze as squeeze,
    stack as stack,
    swapaxes as swapaxes,
    transpose as transpose,
    zeros as zeros,
    zeros_like as zeros_like,
)
from symtensor.expr.primitives.elementwise import where as where
from symtensor.expr.primitives.host import debug_print as debug_print
from symtensor.expr.primitives.markers import copy as copy, stop_gradient as stop_gradient
from symtensor.expr.primitives.maths import (
    absolute as absolute,
    add as add,
    arccos as arccos,
    arccosh as arccosh,
    arcsin as arcsin,
    arcsinh as arcsinh,
    arctan as arctan,
    arctan2 as arctan2,
    arctanh as arctanh,
    bitwise_and as bitwise_and,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    cbrt as cbrt,
    ceil as ceil,
    copysign as copysign,
    cos as cos,
    cosh as cosh,
    divide as divide,
    equal as equal,
    erf as erf,
    erfc as erfc,
    exp as exp,
    exp2 as exp2,
    expm1 as expm1,
    floor as floor,
    floor_divide as floor_divide,
    fmod as fmod,
    greater as greater,
    greater_equal as greater_equal,
    hypot as hypot,
    invert as invert,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    left_shift as left_shift,
    less as less,
    less_equal as less_equal,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    nextafter as nextafter,
    not_equal as not_equal,
    power as power,
    remainder as remainder,
    right_shift as right_shift,
    rint as rint,
    sigmoid as sigmoid,
    sign as sign,
    signbit as signbit,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
)
from symtensor.expr.primitives.products import matmul as matmul
from symtensor.expr.primitives.promotion import astype as astype
from symtensor.expr.primitives.reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    logsumexp as logsumexp,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    sum as sum,
)
from symtensor.fitting.estimation import ConvergenceError as ConvergenceError, fit as fit
from symtensor.fitting.posterior import posterior as posterior
from symtensor.interop import from_sympy as from_sympy, latex as latex, to_sympy as to_sympy
from symtensor.loop.branching import cond as cond, switch as switch, while_loop as while_loop
from symtensor.loop.loop import For as For, Loop as Loop, loops as loops
from symtensor.loop.mapping import apply as apply, vmap as vmap
from symtensor.loop.scan import fori_loop as fori_loop, scan as scan
from symtensor.namespace import publish
from symtensor.numpy.assembling import (
    append as append,
    array_split as array_split,
    atleast_1d as atleast_1d,
    atleast_2d as atleast_2d,
    atleast_3d as atleast_3d,
    block as block,
    column_stack as column_stack,
    dstack as dstack,
    fliplr as fliplr,
    flipud as flipud,
    hstack as hstack,
    roll as roll,
    split as split,
    tile as tile,
    unstack as unstack,
    vstack as vstack,
)
from symtensor.numpy.complex_numbers import (
    angle as angle,
    conj as conj,
    conjugate as conjugate,
    imag as imag,
    real as real,
)
from symtensor.numpy.contractions import (
    cross as cross,
    dot as dot,
    inner as inner,
    kron as kron,
    matvec as matvec,
    outer as outer,
    tensordot as tensordot,
    vdot as vdot,
    vecdot as vecdot,
    vecmat as vecmat,
)
from symtensor.numpy.counting import (
    bincount as bincount,
    digitize as digitize,
    histogram as histogram,
    isin as isin,
)
from symtensor.numpy.covariance import corrcoef as corrcoef, cov as cov
from symtensor.numpy.creating import (
    array as array,
    asarray as asarray,
    broadcast_arrays as broadcast_arrays,
    linspace as linspace,
    meshgrid as meshgrid,
    ndim as ndim,
    shape as shape,
    size as size,
)
from symtensor.numpy.diagonals import (
    diag as diag,
    diag_indices as diag_indices,
    diagonal as diagonal,
    identity as identity,
    trace as trace,
    tri as tri,
    tril as tril,
    tril_indices as tril_indices,
    triu as triu,
    triu_indices as triu_indices,
)
from symtensor.numpy.einsum import einsum as einsum
from symtensor.numpy.padding import pad as pad
from symtensor.numpy.pointwise import (
    allclose as allclose,
    clip as clip,
    deg2rad as deg2rad,
    divmod as divmod,
    fabs as fabs,
    float_power as float_power,
    fmax as fmax,
    fmin as fmin,
    heaviside as heaviside,
    isclose as isclose,
    isneginf as isneginf,
    isposinf as isposinf,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    modf as modf,
    nan_to_num as nan_to_num,
    positive as positive,
    rad2deg as rad2deg,
    reciprocal as reciprocal,
    round as round,
    square as square,
)
from symtensor.numpy.positions import (
    argwhere as argwhere,
    flatnonzero as flatnonzero,
    indices as indices,
    ix_ as ix_,
    nanargmax as nanargmax,
    nanargmin as nanargmin,
    ravel_multi_index as ravel_multi_index,
    unravel_index as unravel_index,
)
from symtensor.numpy.quantiles import (
    argpartition as argpartition,
    lexsort as lexsort,
    median as median,
    nanmedian as nanmedian,
    nanpercentile as nanpercentile,
    nanquantile as nanquantile,
    partition as partition,
    percentile as percentile,
    quantile as quantile,
)
from symtensor.numpy.rearranging import (
    delete as delete,
    dsplit as dsplit,
    hsplit as hsplit,
    insert as insert,
    rot90 as rot90,
    sliding_window_view as sliding_window_view,
    vsplit as vsplit,
)
from symtensor.numpy.running import (
    cumprod as cumprod,
    cumsum as cumsum,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    diff as diff,
    trapezoid as trapezoid,
)
from symtensor.numpy.selecting import (
    compress as compress,
    nonzero as nonzero,
    repeat as repeat,
    select as select,
    take as take,
    take_along_axis as take_along_axis,
)
from symtensor.numpy.series import (
    correlate as correlate,
    geomspace as geomspace,
    gradient as gradient,
    logspace as logspace,
    unwrap as unwrap,
    vander as vander,
)
from symtensor.numpy.signals import (
    convolve as convolve,
    interp as interp,
    polyval as polyval,
    searchsorted as searchsorted,
)
from symtensor.numpy.sorting import argsort as argsort, sort as sort
from symtensor.numpy.statistics import (
    average as average,
    count_nonzero as count_nonzero,
    nancumprod as nancumprod,
    nancumsum as nancumsum,
    nanmax as nanmax,
    nanmean as nanmean,
    nanmin as nanmin,
    nanprod as nanprod,
    nanstd as nanstd,
    nansum as nansum,
    nanvar as nanvar,
    ptp as ptp,
    std as std,
    var as var,
)
from symtensor.runtime.derivatives import (
    grad as grad,
    hessian as hessian,
    jacobian as jacobian,
    value_and_grad as value_and_grad,
)
from symtensor.runtime.function import emit as emit, function as function
from symtensor.runtime.jit import jit as jit
from symtensor.runtime.saving import load as load, save as save
from symtensor.solve.fixed_points import fixed_point as fixed_point
from symtensor.solve.ode import odeint as odeint, odeint_event as odeint_event
from symtensor.solve.roots import root as root
from symtensor.special.exponentials import (
    log_softmax as log_softmax,
    logaddexp as logaddexp,
    logaddexp2 as logaddexp2,
    softmax as softmax,
    softplus as softplus,
)
from symtensor.special.gammas import digamma as digamma, gammaln as gammaln
from symtensor.special.probability import (
    erfinv as erfinv,
    log_ndtr as log_ndtr,
    logit as logit,
    ndtr as ndtr,
    sinc as sinc,
    xlogy as xlogy,
)

abs = absolute
true_divide = divide
mod = remainder
pow = power
asin = arcsin
acos = arccos
atan = arctan
atan2 = arctan2
asinh = arcsinh
acosh = arccosh
atanh = arctanh
bitwise_not = invert
bitwise_invert = invert
bitwise_left_shift = left_shift
bitwise_right_shift = right_shift
amax = max
amin = min
concat = concatenate
permute_dims = transpose
around = round
radians = deg2rad
degrees = rad2deg

publish(globals())
