"""Arrays that would be Series or frames in Python, where pandas and NumPy mean different things.

They are traced as arrays. Where only pandas has an answer it is given, and where the two have
different answers the line is refused.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from symtensor.expr.axis_labels import is_table
from symtensor.expr.leaves import Changing
from symtensor.script.errors import refusal

_SKIPPING = ("sum", "prod", "mean", "std", "var", "min", "max", "argmin", "argmax")
RUNNING = ("cumsum", "cumprod")
#: NumPy's functions that leave the work to the pandas method of the same name.
_DELEGATING = (*_SKIPPING, *RUNNING, "any", "all", "clip", "round", "transpose", "squeeze", "take")


class Table(NamedTuple):
    """What a trace must know of pandas data."""

    has_gaps: bool = False
    #: Whether some of the labels that `x[i]` looks up could be positions, and whether they are not.
    has_integer_labels: bool = False
    is_misplaced: bool = False


def table_of(value: Any) -> Table | None:
    """The facts about a Series, a frame or an array that stands for one. Otherwise None."""
    if isinstance(value, Changing):
        return vars(value).get("table")
    if not is_table(value):
        return None
    labels, positions = value.axes[-1], np.arange(len(value))
    is_integer = labels.dtype.kind in "iu" and bool(((labels >= 0) & (labels < len(value))).any())
    is_misplaced = is_integer and (value.ndim > 1 or not np.array_equal(labels, positions))
    return Table(bool(np.asarray(value.isna()).any()), is_integer, is_misplaced)


def in_pandas(array: np.ndarray) -> Any:
    """A Series or a frame of these elements."""
    pandas = sys.modules["pandas"]
    return pandas.Series(array) if array.ndim == 1 else pandas.DataFrame(array)


def joined(tables: Iterable[Table | None]) -> Table | None:
    """What holds of a result that comes from all of these."""
    found = [x for x in tables if x is not None]
    return Table(*map(any, zip(*found, strict=True))) if found else None


def marked(result: Any, table: Table | None) -> Any:
    """`result`, which stands for such a table if it is an array."""
    if isinstance(result, Changing) and table_of(result) != table:
        # The same object may be an operand, as for np.asarray.
        twin = object.__new__(type(result))
        vars(twin).update(vars(result), table=table)
        return twin
    return result


def like(result: Any, operands: Iterable[Any]) -> Any:
    """`result`, which is a table if any of its operands is."""
    return marked(result, joined(map(table_of, operands)))


def indexed(owner: Any, index: Any) -> Table | None:
    """The table that `owner[index]` is part of. An index that may be a label is refused."""
    table = table_of(owner)
    if table is None or isinstance(index, tuple):
        return table
    is_mask = getattr(index, "dtype", None) == np.bool_
    if not (is_mask or isinstance(index, slice)) and table.is_misplaced:
        raise refusal(
            "this index is a label to pandas and a position to NumPy, and here they differ; "
            "write .iloc[...] or .to_numpy() for positions"
        )
    keeps_positions = isinstance(index, slice) and index.start is None and index.step is None
    return table if keeps_positions else table._replace(is_misplaced=table.has_integer_labels)


def require_plain_call(owner: Any, name: str, args: Any, kwargs: dict[str, Any]) -> None:
    """Refuse a method whose defaults are not those of NumPy."""
    if table_of(owner) is None:
        return
    if name in ("std", "var") and "ddof" not in kwargs:
        raise refusal(
            f"`.{name}()` divides by n - 1 in pandas and by n in NumPy; pass ddof=1 or ddof=0"
        )
    is_reduction = name in (*_SKIPPING, *RUNNING, "any", "all")
    if is_reduction and owner.ndim > 1 and not args and "axis" not in kwargs:
        raise refusal(
            f"`.{name}()` of a frame is for each column in pandas and for all elements in NumPy; "
            "pass axis=0 or axis=None"
        )


def skipping(name: str, first: Any) -> Callable[..., Any] | None:
    """The function that skips NaN, as pandas does, if this one is given a table with gaps."""
    table = table_of(first)
    is_needed = table is not None and table.has_gaps and name in (*_SKIPPING, *RUNNING)
    return getattr(np, f"nan{name}") if is_needed else None


def returned_by(name: str, first: Any) -> Table | None:
    """The table that one of NumPy's functions gives for its first argument."""
    return table_of(first) if name in _DELEGATING else None
