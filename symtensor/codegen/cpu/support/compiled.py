"""Every name that an emitted module imports. Importing this compiles nothing."""
# ruff: noqa: F401

from numpy import bool_, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64

from symtensor.namespace import publish

from .fft.transforms import fourier_rows
from .host.calls import call_host
from .host.driver import Workspaces, empty_for
from .host.processors import thread_count
from .jit.intrinsics import position_in
from .jit.kernel import STOPPED, Read, Write, fail, kernel, own_part, reserve, stop_requested
from .linalg.absorbing import absorb_zeros
from .linalg.decompositions import eigh_stack, qr_stack, svd_stack
from .linalg.factorisations import (
    cholesky_factor,
    has_zero_diagonal,
    lu_factor,
    lu_logabsdet,
    lu_sign,
    lu_solve,
    triangular_solve,
)
from .linalg.products import product, serial_product
from .linalg.unsymmetric import eig_stack, lu_stack, lyapunov_stack
from .tiles.elementwise import (
    absolute,
    add,
    astype,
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
    times,
    times_either,
    trunc,
    where,
)
from .tiles.linalg import (
    cholesky,
    det_sign,
    is_indefinite,
    is_singular,
    logabsdet,
    solve,
    solve_triangular,
)
from .tiles.memory import (
    first_lanes,
    load,
    load_between,
    load_lanes,
    load_streamed,
    store,
    store_lanes,
    store_streamed,
)
from .tiles.products import matmul_times, times_matrix
from .tiles.reductions import reduce_max, reduce_min, reduce_prod, reduce_sum
from .tiles.registers import LANES32, LANES64
from .tiles.shapes import (
    broadcast_to,
    concatenate,
    copy,
    eye,
    full,
    iota,
    reshape,
    stack,
    transpose,
    updated,
)
from .tiles.sorting import argsort_rows

publish(globals())
