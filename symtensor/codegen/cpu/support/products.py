"""Matrix products in memory: the choice between BLAS and our own kernels.

A matrix is the tuple (buffer, offset, row stride, column stride). The choice depends on sizes and
strides alone, and is made while compiling where those are literals.
"""

from collections.abc import Callable
from typing import Any

from numba.core import types
from numba.extending import intrinsic

from . import blas
from .product_kernels import inner_product_kernel, outer_product_kernel
from .routines import Code, Int, Matrix, are_integers, float_dtype

__all__ = ["product", "serial_product"]

# Below these sizes BLAS loses more by packing and by waking its threads than it gains.
_BLAS_MULTIPLICATIONS = 2**23
_BLAS_VECTOR_MULTIPLICATIONS = 2**19
# Our kernels are shaped for a vector only if they know of it while compiling.
_BLAS_UNFORESEEN_VECTOR_MULTIPLICATIONS = 2**11
# With two sizes this small, a product is one pass over memory, and packing would add another.
_NARROW = 32
_THIN = 4
_SHORTEST_INNER_PRODUCT = 16


def _operand(code: Code, matrix: Matrix, rows: Int, columns: Int) -> Matrix:
    """Call an axis of size 1 contiguous, whatever stride it came with."""
    return Matrix(
        matrix.pointer,
        code.integer(1) if rows.known == 1 else matrix.row_stride,
        code.integer(1) if columns.known == 1 else matrix.column_stride,
    )


def _is_thin(size: Int) -> bool:
    return size.known is not None and size.known <= _THIN


def _own_product(code: Code, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int) -> None:
    direct = out, a, b, m, n, k
    flipped = out.transposed(), b.transposed(), a.transposed(), n, m, k
    contiguous_along_k = a.column_stride.known == 1 and b.row_stride.known == 1
    is_deep = (k < _SHORTEST_INNER_PRODUCT).known is not True
    if contiguous_along_k and is_deep and (_is_thin(m) or _is_thin(n)):
        code.call(inner_product_kernel, *(direct if _is_thin(m) else flipped))
    elif n.known == 1 and out.row_stride.known == 1 and a.row_stride.known == 1:
        code.call(outer_product_kernel, *flipped)
    else:
        code.call(outer_product_kernel, *direct)


def _suits_blas(m: Int, n: Int, k: Int) -> Int:
    work = m * n * k
    if 1 in (m.known, n.known):
        return work >= _BLAS_VECTOR_MULTIPLICATIONS
    wide_m, wide_n, wide_k = (size >= _NARROW + 1 for size in (m, n, k))
    two_are_wide = wide_m.choose(wide_n | wide_k, wide_n & wide_k)
    return (m.equals(1) | n.equals(1)).choose(
        work >= _BLAS_UNFORESEEN_VECTOR_MULTIPLICATIONS,
        (work >= _BLAS_MULTIPLICATIONS) & two_are_wide,
    )


def _any_product(code: Code, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int) -> None:
    operands = out, a, b, m, n, k
    code.branch(
        _suits_blas(m, n, k) & blas.accepts(*operands),
        lambda: blas.blas_product(code, *operands),
        lambda: _own_product(code, *operands),
    )


def _fill_with_zeros(code: Code, out: Matrix, m: Int, n: Int) -> None:
    for row in code.loop(0, m):
        for column in code.loop(0, n):
            code.builder.store(code.element(0), out.at(row, column))


def _typed(multiply: Callable[..., None], *argument_types: Any) -> Any:
    """Return the signature and code generator of a product, or None for wrong argument types."""
    dtype = float_dtype(argument_types[:3], 4)
    if dtype is None or not are_integers(*argument_types[3:]):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code = Code(context, builder, dtype)
        m, n, k = map(code.argument, signature.args[3:], values[3:])
        matrices = []
        for position, shape in enumerate(((m, n), (m, k), (k, n))):
            pointer, strides = code.located(signature.args[position], values[position])
            matrices.append(_operand(code, Matrix(pointer, *strides), *shape))
        out = Matrix(matrices[0].pointer, matrices[0].row_stride, code.integer(1))
        code.branch(
            m.equals(0) | n.equals(0) | k.equals(0),
            lambda: _fill_with_zeros(code, out, m, n),
            lambda: multiply(code, out, *matrices[1:], m, n, k),
        )
        return context.get_dummy_value()

    return types.none(*argument_types), generate


@intrinsic(prefer_literal=True)
def product(typing_context: Any, out: Any, a: Any, b: Any, m: Any, n: Any, k: Any) -> Any:
    """Write a[m, k] @ b[k, n] to `out`, whose rows are contiguous and overlap neither operand."""
    return _typed(_any_product, out, a, b, m, n, k)


@intrinsic(prefer_literal=True)
def serial_product(typing_context: Any, out: Any, a: Any, b: Any, m: Any, n: Any, k: Any) -> Any:
    """Do what `product` does, on the calling thread alone."""
    return _typed(_own_product, out, a, b, m, n, k)
