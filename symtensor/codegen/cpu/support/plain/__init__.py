"""The names of `compiled` in NumPy and SciPy alone, for running emitted source uncompiled."""
# ruff: noqa: F401

from numpy import bool_, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64

from symtensor.namespace import publish

from ..host.driver import Workspaces, empty_for
from ..host.processors import thread_count
from .decompositions import eigh_stack, qr_stack, svd_stack
from .fourier import fourier_rows
from .host_calls import call_host
from .kernels import (
    STOPPED,
    Read,
    Write,
    fail,
    kernel,
    own_part,
    position_in,
    reserve,
    stop_requested,
)
from .maths import (
    absolute,
    add,
    ceil,
    copysign,
    cos,
    erf,
    exp,
    expm1,
    floor,
    floor_divide,
    fmod,
    invert,
    isfinite,
    isinf,
    isnan,
    left_shift,
    libm,
    log,
    log1p,
    logical_not,
    maximum,
    minimum,
    multiply,
    negative,
    power,
    remainder,
    right_shift,
    rint,
    rounded,
    sigmoid,
    sign,
    signbit,
    sin,
    small_power,
    sqrt,
    subtract,
    tanh,
    threefry,
    trunc,
)
from .products import (
    absorb_zeros,
    cholesky_factor,
    has_zero_diagonal,
    lu_factor,
    lu_logabsdet,
    lu_sign,
    lu_solve,
    product,
    serial_product,
    triangular_solve,
)
from .sorting import argsort_rows
from .tiles import (
    LANES32,
    LANES64,
    astype,
    broadcast_to,
    cholesky,
    concatenate,
    copy,
    det_sign,
    eye,
    first_lanes,
    full,
    iota,
    is_indefinite,
    is_singular,
    load,
    load_between,
    load_lanes,
    load_streamed,
    logabsdet,
    matmul_times,
    reduce_max,
    reduce_min,
    reduce_prod,
    reduce_sum,
    reshape,
    solve,
    solve_triangular,
    stack,
    store,
    store_lanes,
    store_streamed,
    times,
    times_either,
    times_matrix,
    transpose,
    updated,
    where,
)
from .unsymmetric import eig_stack, lu_stack, lyapunov_stack

publish(globals())
