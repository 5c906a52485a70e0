"""Turning what users pass as data into clean arrays, without losing anything."""

import warnings
from collections import deque
from itertools import chain
from typing import Any

import numpy as np

from symtensor.expr.axis_labels import is_table, labels_of, require_aligned
from symtensor.expr.dtypes import DType
from symtensor.expr.foreign import SPARSE_ADVICE
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located

_NUMBERS = frozenset([bool, int, float, complex, np.float64, np.ndarray])


def as_numbers(value: Any, what: str, dtype: DType | None = None) -> np.ndarray:
    """`value` as an array of any dtype. `dtype` is the one that it is meant for, if known."""
    if is_table(value):
        return _from_table(value, what, dtype)
    if hasattr(value, "tocoo"):
        raise located(TypeError, f"{what} cannot be a sparse matrix; {SPARSE_ADVICE}")
    if isinstance(value, np.ma.MaskedArray):
        raise located(TypeError, f"{what} got a masked array; fill it first, with NaN for instance")
    if isinstance(value, list | tuple | deque) and not _NUMBERS.issuperset(map(type, value)):
        value = _rows(value, what, dtype)
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise located(kind, f"{what} is not an array of numbers: {error}") from None


def _rows(rows: Any, what: str, dtype: DType | None) -> Any:
    """The items of a list, ready for NumPy, which would drop their masks and labels."""
    kinds = set(map(type, rows))
    if kinds <= {list, tuple} and _NUMBERS.issuperset(map(type, chain.from_iterable(rows))):
        return rows
    if all(issubclass(kind, np.generic | int | float) for kind in kinds):
        return rows
    labelled = [(f"item {i} of {what}", x) for i, x in enumerate(map(labels_of, rows)) if x]
    for axis in range(max((len(x) for _, x in labelled), default=0)):
        require_aligned([(title, axis, x[axis]) for title, x in labelled if axis < len(x)])
    return [x if type(x) in _NUMBERS else as_numbers(x, what, dtype) for x in rows]


def _from_table(table: Any, what: str, dtype: DType | None) -> np.ndarray:
    """Each column converts on its own: together, bool and nullable ones would become objects."""
    if table.ndim == 1:
        return _from_column(table, what, dtype)
    dtypes = set(table.dtypes)
    if len(dtypes) < 2 and all(isinstance(x, np.dtype) and x.kind in "biufc" for x in dtypes):
        return table.to_numpy()
    columns = [(f"the column {name!r} of {what}", x) for name, x in table.items()]
    arrays = [_from_column(x, title, dtype) for title, x in columns]
    dtype = np.result_type(*arrays) if dtype is None else dtype
    pairs = zip(arrays, columns, strict=True)
    return np.stack([to_array(array, dtype, title) for array, (title, _) in pairs], axis=1)


def _from_column(column: Any, what: str, dtype: DType | None) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufc":
        return column.to_numpy()
    missing = column.isna().to_numpy()
    present = np.asarray(column[~missing].infer_objects())
    if column.dtype == object and not len(present):
        present = np.zeros(0)
    if present.dtype.kind not in "biufc":
        raise located(TypeError, f"{what} must hold numbers, but has dtype {column.dtype}")
    if not missing.any():
        return present
    if dtype is None:
        dtype = present.dtype if present.dtype.kind in "fc" else np.dtype(np.float64)
    if dtype.kind not in "fc":
        name = "" if column.name is None or "column" in what else f" in the column {column.name!r}"
        raise located(TypeError, f"{what} has missing values{name}, which {dtype} cannot hold")
    array = np.full(len(column), np.nan, dtype)
    array[~missing] = to_array(present, dtype, what)
    return array


def refuse_matrix(value: Any, what: str) -> None:
    """Raise for an np.matrix in a place where it would go on to be an operand."""
    if isinstance(value, np.matrix):
        raise located(
            TypeError,
            f"{what} is an np.matrix, whose `*` and `**` are matrix products; "
            "convert it with np.asarray, and write `@`",
        )


def to_array(value: Any, dtype: DType, what: str) -> np.ndarray:
    """`value` as an aligned, C-contiguous array of `dtype`, copied only if it is not one.

    Python floats have no dtype of their own, so they may round to float32 as they do in NumPy.
    """
    if type(value) in _NUMBERS:
        array = np.asarray(value)
    elif isinstance(value, Expr):
        raise located(TypeError, f"{what} needs numbers, but got the expression {describe(value)}")
    else:
        array = as_numbers(value, what, dtype)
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
