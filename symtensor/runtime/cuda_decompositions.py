"""eigh, svd and qr of large matrices by cuSOLVER, with their parts laid out as on the CPU."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


def _finite_matrices(cupy: Any, x: Any, paired: bool, m: int, n: int) -> tuple[Any, Any]:
    """A copy with zeros for the matrices that are not finite, and a column of which ones are."""
    is_finite = cupy.isfinite(x).all(axis=1, keepdims=True)
    copy = cupy.ascontiguousarray(cupy.where(is_finite, x, 0))
    entries = copy.view(np.result_type(x.dtype, np.complex64)) if paired else copy
    return entries.reshape(-1, m, n), is_finite


def _write(cupy: Any, out: Any, is_finite: Any, parts: Iterable[Any]) -> None:
    start = 0
    for part in parts:
        reals = cupy.ascontiguousarray(part).reshape(out.shape[0], -1).view(out.dtype)
        out[:, start : start + reals.shape[1]] = cupy.where(is_finite, reals, np.nan)
        start += reals.shape[1]


def _one_or_several(a: Any) -> Any:
    """CuPy's methods for stacks are slower for one large matrix."""
    return a[0] if a.shape[0] == 1 else a


def eigh_stack(cupy: Any, out: Any, x: Any, paired: bool, n: int, vectors: bool) -> None:
    """Write ascending eigenvalues and the adjoint of the eigenvectors, from lower triangles."""
    entries = x.copy().view(np.result_type(x.dtype, np.complex64)) if paired else x
    lower = cupy.ascontiguousarray(cupy.tril(entries.reshape(-1, n, n)))
    a, is_finite = _finite_matrices(cupy, lower.view(x.dtype).reshape(x.shape), paired, n, n)
    if not vectors:
        _write(cupy, out, is_finite, [cupy.linalg.eigvalsh(_one_or_several(a))])
        return
    w, v = cupy.linalg.eigh(_one_or_several(a))
    _write(cupy, out, is_finite, [w, cupy.conj(v.swapaxes(-2, -1))])


def svd_stack(cupy: Any, out: Any, x: Any, paired: bool, m: int, n: int, vectors: bool) -> None:
    """Write descending singular values, the thin U and the thin Vh."""
    a, is_finite = _finite_matrices(cupy, x, paired, m, n)
    found = cupy.linalg.svd(_one_or_several(a), full_matrices=False, compute_uv=vectors)
    _write(cupy, out, is_finite, [found[1], found[0], found[2]] if vectors else [found])


def qr_stack(cupy: Any, out: Any, x: Any, paired: bool, m: int, n: int, vectors: bool) -> None:
    """Write R, the factors of the reflections, and the transpose of the thin Q.

    `cupy.linalg.qr` would give the factors or Q, but not both.
    """
    a, is_finite = _finite_matrices(cupy, x, paired, m, n)
    count, k = a.shape[0], min(m, n)
    columns, factors = a.swapaxes(1, 2).copy(), cupy.empty((count, k), a.dtype)

    def for_each_matrix(name: str, *sizes: int) -> None:
        routine, handle = _PREFIXES[a.dtype.name] + name, cupy.cuda.device.get_cusolver_handle()
        places = [(columns[i].data.ptr, m, factors[i].data.ptr) for i in range(count)]
        measure = getattr(cupy.cuda.cusolver, f"{routine}_bufferSize")
        room = measure(handle, *sizes, *places[0][: 2 if name == "geqrf" else 3])
        work, info = cupy.empty(room, a.dtype), cupy.empty(1, np.int32)
        for place in places:
            scratch = (work.data.ptr, room, info.data.ptr)
            getattr(cupy.cuda.cusolver, routine)(handle, *sizes, *place, *scratch)

    for_each_matrix("geqrf", m, n)
    parts = [cupy.triu(columns[:, :, :k].swapaxes(1, 2)), factors]
    if vectors:
        for_each_matrix("ungqr" if paired else "orgqr", m, k, k)
        parts.append(columns[:, :k])
    _write(cupy, out, is_finite, parts)
