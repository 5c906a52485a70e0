"""SciPy's LAPACK for subroutines. SciPy is imported when some code first needs one of these."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from . import machine_code
from .kernel_intrinsics import WORD, call_c
from .routines import INT32, is_buffer
from .subroutines import address_of

_PREFIX = "symtensor_lapack_"
_LETTERS = {(32, False): "s", (64, False): "d", (32, True): "c", (64, True): "z"}


def _find(symbol: str) -> int | None:
    if not symbol.startswith(_PREFIX):
        return None
    return get_cython_function_address("scipy.linalg.cython_lapack", symbol.removeprefix(_PREFIX))


machine_code.provide_finder(_find)


def lapack(name: str, is_complex: bool = False) -> Any:
    """Return a routine such as "geqrf", in the precision of its first buffer.

    It takes LAPACK's arguments but `info`, with letters as their codes, and returns whether it
    succeeded. It fails if an integer needs more than 32 bits. Integers suit both widths of
    LAPACK, as in blas.py, so a workspace of integers must be of int64.
    """

    def typer(typing_context: Any, *kinds: types.Type) -> Any:
        precision = next(filter(is_buffer, kinds)).dtype.bitwidth

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            info = cgutils.alloca_once_value(builder, WORD(-1))
            addresses, fits = [], cgutils.true_bit
            for kind, value in zip(kinds, cgutils.unpack_tuple(builder, arguments[0]), strict=True):
                if is_buffer(kind):
                    addresses.append(address_of(context, builder, kind, value))
                    continue
                word = context.cast(builder, value, kind, types.int64)
                fits = builder.and_(fits, builder.icmp_signed("<", word, WORD(2**31)))
                addresses.append(cgutils.alloca_once_value(builder, word))
            with builder.if_then(fits):
                pointers = (builder.bitcast(x, cgutils.voidptr_t) for x in (*addresses, info))
                symbol = _PREFIX + _LETTERS[precision, is_complex] + name
                call_c(builder, symbol, ir.VoidType(), *pointers)
            return builder.icmp_signed("==", builder.trunc(builder.load(info), INT32), INT32(0))

        return types.boolean(types.StarArgTuple.from_types(kinds)), build

    return intrinsic(typer)
