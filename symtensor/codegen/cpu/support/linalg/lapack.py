"""SciPy's LAPACK for subroutines. SciPy is imported when some code first needs one of these."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..jit.intrinsics import WORD
from ..jit.ir_builder import INT32, is_buffer
from ..jit.subroutines import address_of
from .blas import call_scipy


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
            addresses, in_range = [], cgutils.true_bit
            for kind, value in zip(kinds, cgutils.unpack_tuple(builder, arguments[0]), strict=True):
                if is_buffer(kind):
                    addresses.append(address_of(context, builder, kind, value))
                    continue
                word = context.cast(builder, value, kind, types.int64)
                in_range = builder.and_(in_range, builder.icmp_signed("<", word, WORD(2**31)))
                addresses.append(cgutils.alloca_once_value(builder, word))
            with builder.if_then(in_range):
                call_scipy(builder, f"lapack.{name}", precision, is_complex, *addresses, info)
            return builder.icmp_signed("==", builder.trunc(builder.load(info), INT32), INT32(0))

        return types.boolean(types.StarArgTuple.from_types(kinds)), build

    return intrinsic(typer)
