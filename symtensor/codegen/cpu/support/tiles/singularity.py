"""An exact test for singular matrices, for when elimination leaves a pivot of rounding errors.

Whether such a pivot is exactly 0 is luck, and differs from one LAPACK to another. But floats are
integers times powers of two, so elimination modulo a prime makes no errors. It takes a matrix
for singular by mistake once in 2**31 times, and is asked only about nearly singular ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from .formula import DType, Term, declare, llvm_type, select

_PRIME = 2**31 - 19
_UINT64 = np.dtype(np.uint64)
_WORD = ir.IntType(64)
#: By item size, how much smaller than an entry above it a pivot must be to be in doubt.
_DOUBTFUL = {4: 2.0**-15, 8: 2.0**-36}


def is_doubtful(pivot: Term, above: Term) -> Term:
    """Say whether a pivot may be just what rounding left of an entry above it."""
    return abs(pivot) < abs(above) * _DOUBTFUL[pivot.dtype.itemsize]


def is_exactly_singular(
    builder: ir.IRBuilder, dtype: DType, matrix: ir.Value, n: ir.Value
) -> ir.Value:
    """Test a small contiguous matrix, through a function that is emitted once for each module."""
    pointer = llvm_type(dtype, None).as_pointer()
    name = f"symtensor.is_exactly_singular.{dtype.name}"
    function = declare(builder.module, name, ir.IntType(1), pointer, _WORD)
    if function.is_declaration:
        function.linkage = "internal"
        # The loop around a call can then keep its values in registers.
        function.calling_convention = "coldcc"
        # Optimising it would add to the compile time of every kernel that solves.
        for attribute in ("noinline", "optnone", "cold"):
            function.attributes.add(attribute)
        _build(ir.IRBuilder(function.append_basic_block()), dtype, *function.args)
    return builder.call(function, [matrix, n])


def _residue(x: Term) -> Term:
    """Return x modulo the prime, after scaling by the power of two that makes all floats whole."""
    kind = np.finfo(x.dtype)
    bits = abs(x).bits()
    bits = bits if bits.dtype == _UINT64 else bits.cast("zext", _UINT64)
    shift = select((bits >> kind.nmant).equals(0), 0, (bits >> kind.nmant) - 1)
    result = _reduced(bits - (shift << kind.nmant))
    for bit in range(kind.nexp):
        factor = select((shift & 1 << bit).equals(0), 1, bits.like(pow(2, 2**bit, _PRIME)))
        result = _reduced(result * factor)
    return _reduced(select(x < 0, _PRIME - result, result))


def _reduced(x: Term) -> Term:
    return x.instruction("urem", _PRIME)


def _build(builder: ir.IRBuilder, dtype: DType, matrix: ir.Value, order: ir.Value) -> None:
    n = Term(builder, _UINT64, order)
    residues = builder.alloca(_WORD, (n * n).value)

    @contextmanager
    def loop(stop: Term, start: Term | int = 0) -> Iterator[Term]:
        with cgutils.for_range(builder, stop.value, n.like(start).value) as state:
            yield n.holding(state.index)

    def place(row: Term, column: Term) -> ir.Value:
        return builder.gep(residues, [(row * n + column).value])

    def entry(row: Term, column: Term) -> Term:
        return n.holding(builder.load(place(row, column)))

    with loop(n) as row, loop(n) as column:
        x = builder.load(builder.gep(matrix, [(row * n + column).value]))
        builder.store(_residue(Term(builder, dtype, x)).value, place(row, column))
    with loop(n) as k:
        with loop(n, k + 1) as row:
            # Adding a row mends a pivot of 0 as well as a swap would.
            with builder.if_then(entry(k, k).equals(0).value), loop(n, k) as column:
                total = _reduced(entry(k, column) + entry(row, column))
                builder.store(total.value, place(k, column))
            pivot, opposite = entry(k, k), _PRIME - entry(row, k)
            with builder.if_then(pivot.differs(0).value), loop(n, k) as column:
                rest = _reduced(entry(row, column) * pivot + entry(k, column) * opposite)
                builder.store(rest.value, place(row, column))
        with builder.if_then(entry(k, k).equals(0).value):
            builder.ret(cgutils.true_bit)
    builder.ret(cgutils.false_bit)
