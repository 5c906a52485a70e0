"""eigh, svd and qr of large matrices by cuSOLVER, with their parts laid out as on the CPU."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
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


def _write_converged(
    cupy: Any, out: Any, a: Any, is_finite: Any, decompose: Callable[[Any], list[Any]]
) -> None:
    """Write the parts of each matrix. As on the CPU, NaN tells the kernels of a failure."""
    count = a.shape[0]
    try:
        # By default CuPy does not read cuSOLVER's verdict.
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            # Its methods for stacks are slower for one large matrix.
            parts = decompose(a[0] if count == 1 else a)
    except np.linalg.LinAlgError:
        if count == 1:
            out.fill(np.nan)
            return
        for one in (slice(i, i + 1) for i in range(count)):
            _write_converged(cupy, out[one], a[one], is_finite[one], decompose)
    else:
        _write(cupy, out, is_finite, parts)


def eigh_stack(cupy: Any, out: Any, x: Any, paired: bool, n: int, vectors: bool) -> None:
    """Write ascending eigenvalues and the adjoint of the eigenvectors, from lower triangles."""
    entries = x.copy().view(np.result_type(x.dtype, np.complex64)) if paired else x
    lower = cupy.ascontiguousarray(cupy.tril(entries.reshape(-1, n, n)))
    a, is_finite = _finite_matrices(cupy, lower.view(x.dtype).reshape(x.shape), paired, n, n)

    def decompose(matrices: Any) -> list[Any]:
        if not vectors:
            return [cupy.linalg.eigvalsh(matrices)]
        w, v = cupy.linalg.eigh(matrices)
        return [w, cupy.conj(v.swapaxes(-2, -1))]

    _write_converged(cupy, out, a, is_finite, decompose)


def svd_stack(cupy: Any, out: Any, x: Any, paired: bool, m: int, n: int, vectors: bool) -> None:
    """Write descending singular values, the thin U and the thin Vh."""
    a, is_finite = _finite_matrices(cupy, x, paired, m, n)

    def decompose(matrices: Any) -> list[Any]:
        found = cupy.linalg.svd(matrices, full_matrices=False, compute_uv=vectors)
        return [found[1], found[0], found[2]] if vectors else [found]

    _write_converged(cupy, out, a, is_finite, decompose)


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
