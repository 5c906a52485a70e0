"""Turning what users pass as data into clean arrays, without losing anything."""

import warnings
from typing import Any

import numpy as np

from symtensor.expr.dtypes import DType
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located


def to_array(value: Any, dtype: DType, what: str) -> np.ndarray:
    """`value` as an aligned, C-contiguous array of `dtype`, copied only if it is not one.

    Python floats have no dtype of their own, so they may round to float32 as they do in NumPy.
    """
    if isinstance(value, np.ma.MaskedArray):
        raise located(TypeError, f"{what} got a masked array; fill it first, with NaN for instance")
    if isinstance(value, Expr):
        raise located(TypeError, f"{what} needs numbers, but got the expression {describe(value)}")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise located(kind, f"{what} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "biufc":
        raise located(TypeError, f"{what} needs {dtype}, but got dtype {array.dtype}")
    if array.dtype != dtype:
        array = _cast(array, dtype, what, may_round=_is_plain_python(value))
    if array.flags.c_contiguous and array.flags.aligned:
        return array
    return array.copy(order="C")


def _is_plain_python(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain_python, value))
    return type(value) in (bool, int, float, complex)


def _cast(array: np.ndarray, dtype: DType, what: str, may_round: bool) -> np.ndarray:
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        cast = array.astype(dtype)
        if may_round and array.dtype.kind == dtype.kind and dtype.kind in "fc":
            kept = np.isfinite(cast) == np.isfinite(array)
        else:
            kept = (cast.astype(array.dtype) == array) & (cast == array)
            kept |= (array != array) & (cast != cast)
    if not kept.all():
        lost = array[~kept].flat[0]
        raise located(
            TypeError,
            f"{what} needs {dtype}, but got {array.dtype} with values such as {lost} "
            "that would change; convert it with .astype if that is intended",
        )
    return cast
