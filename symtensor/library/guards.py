"""Labels and numeric options, checked at once if they are known and otherwise in the call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.expr.checks import CheckedIndex
from symtensor.expr.dtypes import FLOAT64, INT64, UINT64
from symtensor.expr.elementwise import Where
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.promotion import astype, broadcast_together, cast, promoted
from symtensor.expr.size import Dim, literal_text
from symtensor.library.preconditions import known_value, unless


@dataclass(frozen=True)
class CheckedLabel(CheckedIndex):
    """Labels, given as uint64 so that negative ones are out of range too. `axis` names them."""

    @property
    def message(self) -> str:
        return f"{literal_text(self.axis)} holds {{0}}, which is not in range({{1}})"

    def evaluate(self, node: Expr, *values: Any) -> Any:
        labels = np.asarray(values[0]).astype(INT64)
        bad = (labels < 0) | (labels >= self.size)
        if bad.any():
            raise located(IndexError, self.message.format(labels[bad][0], self.size), node.origin)
        return labels


def choose(condition: Any, x: Any, y: Any) -> Expr:
    """A `where` whose zeros do not absorb NaN, so that the gradients behind it stay fast."""
    return Where(masks=False)(*broadcast_together([as_expr(condition), *promoted(x, y)]))


def integers(value: Any, name: str) -> Expr:
    """The argument `name`, which must hold integers, as int64."""
    x = as_expr(value)
    if x.dtype.kind not in "iu":
        raise located(TypeError, f"{name} must hold integers, unlike {describe(x)}")
    return cast(x, INT64)


def labels_below(value: Any, size: Dim, name: str) -> Expr:
    """The argument `name` as int64 positions. One outside `range(size)` is an IndexError."""
    labels = integers(value, name)
    check = CheckedLabel(size, name)
    checked = check(cast(labels, UINT64))
    if isinstance(size, int) and (known := known_value(labels)) is not None:
        check.evaluate(checked, known)
    return checked


def setting(value: Any, name: str, interval: str | None = None) -> Any:
    """A real option as a Python float or a weakly typed Scalar, so that it widens no dtype.

    `interval`, such as "[0, 1)", is where it must lie.
    """
    if value is None or isinstance(value, str):
        raise located(TypeError, f"{name} must be a real number or Scalar, not {value!r}")
    x = as_expr(value)
    if x.shape or x.dtype.kind == "c":
        raise located(TypeError, f"{name} must be a real number or Scalar, not {describe(x)}")
    number: Any = cast(x, FLOAT64) if isinstance(value, Expr) or x.weak else float(value)
    if interval is not None:
        low, high = map(float, interval[1:-1].split(","))
        above = number >= low if interval[0] == "[" else number > low
        below = number <= high if interval[-1] == "]" else number < high
        shown = describe(x) if isinstance(number, Expr) else value
        x = unless(~as_expr(above & below), f"{name} must be in {interval}, unlike {shown}", x)
    if isinstance(number, Expr):
        number = astype(x, FLOAT64)
        number.weak = True
    return number


def is_fixed_at(number: Any, value: float) -> bool:
    """Whether a `setting` is known to be `value`."""
    return not isinstance(number, Expr) and number == value
