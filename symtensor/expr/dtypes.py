"""The supported dtypes."""

from typing import Any

import numpy as np

from symtensor.expr.origin import located

DType = np.dtype[Any]

BOOL, INT64, UINT64 = np.dtype("bool"), np.dtype("int64"), np.dtype("uint64")
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_SUPPORTED = {
    name: np.dtype(name)
    for name in ["bool", *_INTEGERS, "float32", "float64", "complex64", "complex128"]
}
_CANONICAL = {dtype: dtype for dtype in _SUPPORTED.values()}


def as_dtype(spec: Any) -> DType:
    """The supported native dtype that `spec` names."""
    try:
        dtype = np.dtype(spec)
    except TypeError:
        raise located(TypeError, f"{spec!r} is not a dtype") from None
    found = _CANONICAL.get(dtype)
    if found is None and dtype.name not in _SUPPORTED:
        raise located(TypeError, f"dtype {dtype} is not supported; use {', '.join(_SUPPORTED)}")
    return _SUPPORTED[dtype.name] if found is None else found


def without_half(dtype: DType) -> DType:
    """Where NumPy would give float16, we give float32."""
    return FLOAT32 if dtype.char == "e" else as_dtype(dtype)


def is_inexact(dtype: DType) -> bool:
    """Whether values of this dtype carry gradients."""
    return dtype.kind in "fc"


def accumulating_dtype(dtype: DType) -> DType:
    """The dtype in which a long sum of `dtype` does not drift."""
    return np.promote_types(dtype, FLOAT64) if dtype.kind in "fc" else dtype
