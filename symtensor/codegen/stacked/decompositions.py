"""The recipes of the decompositions, and of the Lyapunov equation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symtensor import costs
from symtensor.codegen.ir import Recipe, Scratch
from symtensor.expr.dtypes import DType
from symtensor.expr.primitives.decompositions import Decomposition, Eigh, Qr, Svd
from symtensor.expr.primitives.unsymmetric import Eig, Lu, LyapunovBySchur
from symtensor.expr.size import Dim, Shape, minimum

#: The most columns that LAPACK's blocked algorithms take at once.
_BLOCK = 64


def _recipe(op: Decomposition, sides: Shape, dtype: DType, room: Dim, on_device: Dim) -> Recipe:
    """`room` is the length of each of LAPACK's workspaces; `on_device` counts CUDA's entries."""
    m, n = sides[0], sides[-1]
    k, width = minimum(m, n), 1 + op.paired
    is_fixed = isinstance(m, int) and isinstance(n, int)
    # Beside its complex workspace, a complex routine has a real one.
    work = Scratch("work", dtype, m * n * width + room * (3 if op.paired else 1))
    integers = Scratch("integers", np.dtype("int64"), 8 * k + 3)
    return Recipe(
        f"{op.name}_stack",
        settings=(op.paired, *sides, op.vectors),
        cost=(4 if isinstance(op, Qr) else 20) * width * width * m * n * k + 100,
        cpu_scratch=(work,) if isinstance(op, Qr) else (work, integers),
        cpu_settings=(room,),
        cuda_scratch=(Scratch("work", dtype, on_device * width),),
        suits_a_block=is_fixed
        and min(m, n) <= costs.GPU_SHORT_SIDE
        and max(m, n) <= costs.GPU_LONG_SIDE,
    )


def _for_eigh(op: Eigh, shape: Shape, dtype: DType) -> Recipe:
    n = shape[0]
    room = 2 * n * n * op.vectors + (_BLOCK + 6) * n + 1
    return _recipe(op, (n,), dtype, room, on_device=n * n + 2 * n + 3)


def _for_svd(op: Svd, shape: Shape, dtype: DType) -> Recipe:
    m, n, *_ = shape
    k = minimum(m, n)
    for_vectors = 5 * k * k + (2 * m * n if op.paired else 0)
    room = for_vectors * op.vectors + _BLOCK * (m + n) + 8 * k + 1
    return _recipe(op, (m, n), dtype, room, on_device=m * n + k * k + 2 * k + 1)


def _for_qr(op: Qr, shape: Shape, dtype: DType) -> Recipe:
    m, n, *_ = shape
    return _recipe(op, (m, n), dtype, _BLOCK * n + 1, on_device=m * n + 1)


def _pivots(n: Dim) -> Scratch:
    return Scratch("pivots", np.dtype("int32"), 2 * n + 2)


def _for_lu(op: Lu, shape: Shape, dtype: DType) -> Recipe:
    n, width = shape[0], 1 + op.paired
    scratch = Scratch("work", dtype, n * n * width), _pivots(n)
    return Recipe("lu_stack", (op.paired, n), width * width * n * n * n + 100, scratch)


def _for_eig(op: Eig, shape: Shape, dtype: DType) -> Recipe:
    n = shape[0]
    room = (2 * _BLOCK + 4) * n + 1
    scratch = (Scratch("work", dtype, 3 * n * n + 2 * n + 2 * room),)
    return Recipe("eig_stack", (op.paired, n, op.vectors), 50 * n * n * n + 100, scratch, (room,))


def _for_lyapunov(op: LyapunovBySchur, shape: Shape, dtype: DType) -> Recipe:
    n = shape[-1]
    room = (_BLOCK + 3) * n + 1
    scratch = Scratch("work", dtype, 5 * (n * n + n) + room), _pivots(n)
    return Recipe("lyapunov_stack", (n,), 50 * n * n * n + 100, scratch, (room,))


RECIPES: dict[type, Callable[[Any, Shape, DType], Recipe]] = {
    Eig: _for_eig,
    Eigh: _for_eigh,
    Lu: _for_lu,
    LyapunovBySchur: _for_lyapunov,
    Svd: _for_svd,
    Qr: _for_qr,
}
