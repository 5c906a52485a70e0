"""Labels: positions that, unlike indices, never count from the end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.arguments.dtypes import as_int64
from symtensor.arguments.preconditions import known_value
from symtensor.expr.dtypes import INT64, UINT64
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.checks import CheckedIndex
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.size import Dim, literal_text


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


def labels_below(value: Any, size: Dim, name: str) -> Expr:
    """The argument `name` as int64 positions. One outside `range(size)` is an IndexError."""
    labels = as_int64(value, name)
    check = CheckedLabel(size, name)
    checked = check(cast(labels, UINT64))
    if isinstance(size, int) and (known := known_value(labels)) is not None:
        check.evaluate(checked, known)
    return checked
