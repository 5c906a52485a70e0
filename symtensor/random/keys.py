"""Keys, and the random bits that they stand for.

A key is a uint64. Its bits for element `i` are the counter `i` encrypted under it. The keys that
it splits into are counters encrypted under its complement, so that they repeat no draw.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.arguments.options import as_size
from symtensor.expr.dtypes import FLOAT32, INT64, UINT64, DType
from symtensor.expr.leaves import Iota, as_expr, constant
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.markers import labelled
from symtensor.expr.primitives.maths import minimum, threefry
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import reshaped
from symtensor.expr.size import Shape, count
from symtensor.random.arguments import as_key

_INT32 = np.dtype("int32")
#: The digits of pi, as the key under which a seed is encrypted.
_ROOT = 0x243F6A8885A308D3
#: A counter holds the position of an element below this bit, and the number of a stream above.
_STREAM_BIT = 56


def _absorbed(parent: Expr, data: Any, name: str) -> Expr:
    """A key that depends on `parent` and on every bit of an integer."""
    if isinstance(data, int) and not isinstance(data, bool):
        while not -(2**63) <= data < 2**64:
            data, word = divmod(data, 2**64)
            parent = threefry(parent, constant(word, UINT64))
        return threefry(parent, constant(data % 2**64, UINT64))
    if data is None or isinstance(data, str):
        raise located(TypeError, f"{name} must be an int or an integer Scalar, not {data!r}")
    x = as_expr(data)
    if x.shape or x.dtype.kind not in "iu":
        raise located(TypeError, f"{name} must be an int or an integer Scalar, not {describe(x)}")
    return threefry(parent, cast(x, UINT64))


def key(seed: Any) -> Expr:
    """The key for an int or an integer Scalar. It is a uint64 Scalar, to be used only once."""
    return _absorbed(constant(_ROOT, UINT64), seed, "seed")


def split(key: Any, num: Any = 2) -> Expr:
    """A vector of `num` independent keys, to unpack or to scan over. `num` may be a named size."""
    return threefry(~as_key(key), cast(Iota(as_size(num, "num"))(), UINT64))


def fold_in(key: Any, data: Any) -> Expr:
    """A new key for each integer `data`, such as the number of a step: `split(key, n)[data]`."""
    return _absorbed(~as_key(key), data, "data")


def bits(key: Expr, shape: Shape, stream: int = 0) -> Expr:
    """64 random bits for each element. Streams, numbered below 256, are independent."""
    first = constant(stream << _STREAM_BIT, UINT64)
    if not shape:
        return labelled(threefry(key, first), "bits")
    # A sum over axes fuses with what uses it, which a reshaped range would not.
    position = sum(
        reshaped(Iota(dim)(), (dim, *(1,) * (len(shape) - axis - 1))) * count(shape[axis + 1 :])
        for axis, dim in enumerate(shape)
    )
    return labelled(threefry(key, cast(as_expr(position), UINT64) + first), "bits")


def unit(block: Expr, dtype: DType) -> Expr:
    """The high bits of a block as a multiple of `eps / 2` in [0, 1)."""
    digits = np.finfo(dtype).nmant + 1
    whole = cast(block >> 64 - digits, _INT32 if dtype == FLOAT32 else INT64)
    return cast(whole, dtype) * 2.0**-digits


def open_unit(block: Expr, dtype: DType) -> Expr:
    """Like `unit`, but never 0, so that it has a logarithm. float32 gets more digits near 0."""
    if dtype == FLOAT32:
        return minimum(cast(cast(block >> 33, _INT32) | 1, dtype) * 2.0**-31, 1 - 2.0**-24)
    return cast(cast(block >> 11, INT64) | 1, dtype) * 2.0**-53
