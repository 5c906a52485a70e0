"""The labels of pandas' rows and columns. Arrays pair by position, so labels must not disagree."""

import sys
from collections.abc import Sequence
from typing import Any

from symtensor.expr.origin import located

#: For each axis its pandas Index, or None. Data without labels has an empty tuple.
Labels = tuple[Any, ...]


def is_table(value: Any) -> bool:
    """Whether `value` is a DataFrame or a Series. There is none unless pandas has been imported."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.DataFrame, pandas.Series))


def labels_of(value: Any) -> Labels:
    """The labels of a DataFrame, a Series or a list of them."""
    if isinstance(value, list | tuple):
        rows = labels_of(value[0]) if value else ()
        return (None, *rows) if rows else ()
    return tuple(value.axes) if is_table(value) else ()


def require_aligned(axes: Sequence[tuple[str, int, Any]]) -> None:
    """Raise if axes that are paired have a label at different positions.

    Each comes as what to call its data, its number and its labels.
    """
    distinct: list[tuple[str, int, Any]] = []
    for title, axis, index in axes:
        if index is None or any(index.equals(other) for _, _, other in distinct):
            continue
        for other_title, other_axis, other in distinct:
            if len(other) == len(index) and (moved := _moved(other, index)):
                raise located(
                    ValueError,
                    f"axis {other_axis} of {other_title} and axis {axis} of {title} are paired by "
                    f"position, but have the pandas label {moved[0]!r} at different positions; "
                    "align them with .reindex or .loc, or drop the labels with .to_numpy()",
                )
        distinct.append((title, axis, index))


def require_paired(*axes: tuple[str, Any, int]) -> None:
    """`require_aligned` for axes that come as a name, the data and a number."""
    if "pandas" in sys.modules:
        labelled = ((name, labels_of(value), axis) for name, value, axis in axes)
        require_aligned([(repr(name), i, x[i]) for name, x, i in labelled if i < len(x)])


def _moved(a: Any, b: Any) -> list[Any]:
    """A label that both have, in places where they differ."""
    a, b = a.to_flat_index(), b.to_flat_index()
    shared = a.isin(b).nonzero()[0]
    if not len(shared) or (a[shared].equals(b[shared]) and b.isin(a).sum() == len(shared)):
        return []
    moved = (a[i : i + 1] for i in shared if not a[i : i + 1].equals(b[i : i + 1]))
    return list(next(moved, a[shared[:1]]).tolist())
