"""Calls to SciPy's BLAS and LAPACK by symbol name, which keeps kernels cacheable on disk.

SciPy may be built with integers of 32 or of 64 bits. Every integer goes by reference as a 64-bit
word, whose first half is the same number in 32 bits, so one machine code suits both builds.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..jit import machine_code
from ..jit.intrinsics import call_c
from ..jit.ir_builder import Code, Int, Matrix

INT_LIMIT = 2**31  # sizes must suit either build

# Below these sizes BLAS loses more by packing and by waking its threads than it gains.
VECTOR_MULTIPLICATIONS = 2**19
_MATRIX_MULTIPLICATIONS = 2**23
# With two sizes this small, a product is one pass over memory, and packing would add another.
_NARROW = 32

_LETTERS = {(32, False): "s", (64, False): "d", (32, True): "c", (64, True): "z"}


def call_scipy(builder: Any, routine: str, bits: int, is_complex: bool, *addresses: Any) -> None:
    """Call a routine, such as "blas.gemm" or "lapack.getrf", for floats of so many bits."""
    library, name = routine.split(".")
    symbol = f"{machine_code.SCIPY_PREFIX}{library}_{_LETTERS[bits, is_complex]}{name}"
    machine_code.link(symbol)
    pointers = (builder.bitcast(address, cgutils.voidptr_t) for address in addresses)
    call_c(builder, symbol, ir.VoidType(), *pointers)


def call(code: Code, routine: str, *arguments: Any) -> None:
    """Call a routine, such as "blas.gemm". Letters, integers and floats go by reference."""
    builder = code.builder
    addresses = []
    for argument in arguments:
        if isinstance(argument, str):
            argument = ord(argument)
        if isinstance(argument, int | Int):
            # On a little-endian machine a letter is the first byte of its code.
            argument = cgutils.alloca_once_value(builder, code.integer(argument).value)
        elif isinstance(argument, float):
            argument = cgutils.alloca_once_value(builder, code.element(argument))
        addresses.append(argument)
    call_scipy(builder, routine, code.dtype.bitwidth, False, *addresses)


def _layout(matrix: Matrix, rows: Int, columns: Int) -> tuple[Int, Int]:
    """Return whether a matrix is row-major, and a leading dimension that BLAS accepts.

    The stride of an axis of size 1 may be anything, so it is never passed on.
    """
    row_major = matrix.column_stride.equals(1) | columns.equals(1)
    between_rows = rows.equals(1).choose(columns, matrix.row_stride)
    return row_major, row_major.choose(between_rows, matrix.column_stride)


def is_worthwhile(m: Int, n: Int, k: Int) -> Int:
    """Return whether a product is large enough for BLAS to beat our own kernels."""
    work = m * n * k
    if 1 in (m.known, n.known):
        return work >= VECTOR_MULTIPLICATIONS
    wide_m, wide_n, wide_k = (size >= _NARROW + 1 for size in (m, n, k))
    two_are_wide = wide_m.choose(wide_n | wide_k, wide_n & wide_k)
    suits_matrices = (work >= _MATRIX_MULTIPLICATIONS) & two_are_wide
    return (m.equals(1) | n.equals(1)).choose(work >= VECTOR_MULTIPLICATIONS, suits_matrices)


def accepts(out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int) -> Int:
    """Return whether BLAS can express a product of sizes above 0."""
    accepted = (m < INT_LIMIT) & (n < INT_LIMIT) & (k < INT_LIMIT)
    for matrix, rows, columns in ((out, m, n), (a, m, k), (b, k, n)):
        row_major, leading = _layout(matrix, rows, columns)
        accepted &= (leading >= row_major.choose(columns, rows)) & (leading < INT_LIMIT)
    return accepted


def blas_product(code: Code, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int) -> None:
    """Build out = a @ b, for operands that BLAS `accepts`."""

    def times_vector(y: Matrix, matrix: Matrix, x: Matrix, rows: Int) -> None:
        row_major, leading = _layout(matrix, rows, k)
        transpose = row_major.choose(ord("T"), ord("N"))
        shape = row_major.choose(k, rows), row_major.choose(rows, k)
        x_step, y_step = k.equals(1).choose(1, x.row_stride), rows.equals(1).choose(1, y.row_stride)
        vectors = x.pointer, x_step, 0.0, y.pointer, y_step
        call(code, "blas.gemv", transpose, *shape, 1.0, matrix.pointer, leading, *vectors)

    def times_matrix() -> None:
        # BLAS is column-major, so it is asked for out.T = b.T @ a.T.
        a_row_major, a_leading = _layout(a, m, k)
        b_row_major, b_leading = _layout(b, k, n)
        transposes = [flag.choose(ord("N"), ord("T")) for flag in (b_row_major, a_row_major)]
        factors = b.pointer, b_leading, a.pointer, a_leading
        call(
            code, "blas.gemm", *transposes, n, m, k, 1.0, *factors, 0.0, out.pointer, out.row_stride
        )

    def with_several_columns() -> None:
        flipped = out.transposed(), b.transposed(), a.transposed()
        code.branch(m.equals(1), lambda: times_vector(*flipped, n), times_matrix)

    code.branch(n.equals(1), lambda: times_vector(out, a, b, m), with_several_columns)
