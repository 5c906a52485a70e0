"""Matrix products in memory: the choice between BLAS and our own kernels.

A matrix is the tuple (buffer, offset, row stride, column stride). The choice depends on sizes and
strides alone. A product whose literal sizes can shape a kernel gets one of its own, and all others
call the routines of `product_routines.py`.
"""

from typing import Any

from numba.core import types
from numba.extending import intrinsic

from ..jit.ir_builder import Code, Int, Matrix, are_integers, float_dtype
from . import blas, product_routines
from .product_kernels import fill_with_zeros, inner_product_kernel, outer_product_kernel

# Our kernels are shaped for a vector only if they know of it while compiling.
_BLAS_UNFORESEEN_VECTOR_MULTIPLICATIONS = 2**11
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


def _suits_inner_products(a: Matrix, b: Matrix, m: Int, n: Int, k: Int) -> bool:
    contiguous_along_k = a.column_stride.known == 1 and b.row_stride.known == 1
    is_deep = (k < _SHORTEST_INNER_PRODUCT).known is not True
    return contiguous_along_k and is_deep and (_is_thin(m) or _is_thin(n))


def _own_product(code: Code, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int) -> None:
    direct = out, a, b, m, n, k
    flipped = out.transposed(), b.transposed(), a.transposed(), n, m, k
    if _suits_inner_products(a, b, m, n, k):
        code.call(inner_product_kernel, *(direct if _is_thin(m) else flipped))
    elif n.known == 1 and out.row_stride.known == 1 and a.row_stride.known == 1:
        code.call(outer_product_kernel, *flipped)
    elif m.known is None and _suits_inner_products(a, b, code.integer(1), n, k):
        # For a single row, transposing b would cost more than the product.
        code.branch(
            m.equals(1),
            lambda: code.call(inner_product_kernel, out, a, b, code.integer(1), n, k),
            lambda: code.call(outer_product_kernel, *direct),
        )
    else:
        code.call(outer_product_kernel, *direct)


def _suits_blas(m: Int, n: Int, k: Int) -> Int:
    if 1 in (m.known, n.known):
        return blas.is_worthwhile(m, n, k)
    return (m.equals(1) | n.equals(1)).choose(
        m * n * k >= _BLAS_UNFORESEEN_VECTOR_MULTIPLICATIONS, blas.is_worthwhile(m, n, k)
    )


def _shaped_product(
    code: Code, serial: bool, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int
) -> None:
    """Build a product with a kernel for its literal sizes and strides."""
    operands = out, a, b, m, n, k
    code.first_of(
        (m.equals(0) | n.equals(0) | k.equals(0), lambda: fill_with_zeros(code, out, m, n)),
        (
            False if serial else _suits_blas(m, n, k) & blas.accepts(*operands),
            lambda: blas.blas_product(code, *operands),
        ),
        (True, lambda: _own_product(code, *operands)),
    )


def _build_product(
    code: Code, serial: bool, out: Matrix, a: Matrix, b: Matrix, m: Int, n: Int, k: Int
) -> None:
    if m.known == 1 and n.known is None:
        product_routines.call_for_row(code, serial, out, a, b, n, k)
    elif n.known == 1 and m.known is None and k.known is None and out.row_stride.known == 1:
        flipped = out.transposed(), b.transposed(), a.transposed()
        product_routines.call_for_row(code, serial, *flipped, m, k)
    elif n.known is None and not _suits_inner_products(a, b, m, n, k):
        product_routines.call_for_matrix(code, serial, out, a, b, m, n, k)
    else:
        _shaped_product(code, serial, out, a, b, m, n, k)


def _typed(serial: bool, *argument_types: Any) -> Any:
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
        _build_product(code, serial, out, matrices[1], matrices[2], m, n, k)
        return context.get_dummy_value()

    return types.none(*argument_types), generate


@intrinsic(prefer_literal=True)
def product(typing_context: Any, out: Any, a: Any, b: Any, m: Any, n: Any, k: Any) -> Any:
    """Write a[m, k] @ b[k, n] to `out`, whose rows are contiguous and overlap neither operand."""
    return _typed(False, out, a, b, m, n, k)


@intrinsic(prefer_literal=True)
def serial_product(typing_context: Any, out: Any, a: Any, b: Any, m: Any, n: Any, k: Any) -> Any:
    """Do what `product` does, on the calling thread alone."""
    return _typed(True, out, a, b, m, n, k)
