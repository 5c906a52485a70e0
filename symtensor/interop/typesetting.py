"""latex: expressions as notebooks show them."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from symtensor.expr.graph import Result, toposort
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, Node
from symtensor.expr.printing import formula
from symtensor.interop.sympy_out import Index, NoFormulaError, SympyWriter, is_shift

#: The most operations that a notebook typesets unasked, counting each use of a shared one.
_MOST_OPERATIONS = 120
_LONGEST_AXIS = 4
_PLAIN_NAME = re.compile(r"[^\W_]+(_[^\W_]+)*")
_TEXT_ESCAPES = str.maketrans({char: " " for char in "\\{}$%#&^~\n"} | {"_": "-"})


def latex(expr: Any) -> str:
    """An expression as LaTeX, by way of SymPy, without the enclosing dollar signs.

    A large Tensor shows its general element. Values that are `.named` go by their names, and so
    do the parts that SymPy has no formula for, such as the results of loops.
    """
    x = as_expr(expr)
    try:
        return _Typesetter(x).page()
    except (TypeError, ValueError, ZeroDivisionError):
        # SymPy rejects some things that floating point allows, such as comparing with NaN.
        return _as_text(formula(x))


def _as_text(text: str) -> str:
    return rf"\text{{{text.translate(_TEXT_ESCAPES)}}}"


def for_notebook(x: Expr) -> str | None:
    """What `_repr_latex_` gives: None, which selects the plain text, for a large expression."""
    operations: dict[Node, int] = {}
    for node in toposort([x]):
        is_symbol = node is not x and node.name is not None
        operations[node] = 1 if is_symbol else 1 + sum(operations[dep] for dep in node.deps)
        if isinstance(node, Expr) and node.op.name in ("matmul", "sum", "prod", "max", "min"):
            summed = node.inputs[0].shape
            if any(isinstance(dim, int) and 1 < dim <= _LONGEST_AXIS for dim in summed):
                operations[node] *= 2
        operations[node] = min(operations[node], _MOST_OPERATIONS + 1)
    return None if operations[x] > _MOST_OPERATIONS else rf"$\displaystyle {latex(x)}$"


class _Typesetter(SympyWriter):
    """Writes for the eye, so a symbol may stand for anything that has no formula."""

    longest_written_out = _LONGEST_AXIS

    def __init__(self, root: Expr) -> None:
        super().__init__({})
        self.root = root

    def page(self) -> str:
        x = self.root
        if x.ndim <= 2 and all(isinstance(n, int) and 0 < n <= _LONGEST_AXIS for n in x.shape):
            return self.text(self.whole(x))
        index = tuple(self.counter() for _ in x.shape)
        subscript = ", ".join(map(self.text, index))
        return rf"\left[{self.text(self.element(x, index))}\right]_{{{subscript}}}"

    def text(self, value: Any) -> str:
        unusual = {
            symbol: _as_text(symbol.name)
            for symbol in value.atoms(self.sympy.Symbol)
            if not _PLAIN_NAME.fullmatch(symbol.name)
        }
        return str(self.sympy.latex(value, symbol_names=unusual))

    def translate(self, x: Expr, index: Index) -> Any:
        if x.name and x is not self.root:
            return self.symbol(x, x.name, index)
        if is_shift(x):
            return self.sympy.S.Zero
        try:
            return super().translate(x, index)
        except NoFormulaError:
            label = f"{x.op.source.name}_{x.op.index}" if isinstance(x.op, Result) else None
            return self.symbol(x, label or formula(x, budget=6), index)

    def constant(self, x: Expr, value: np.ndarray, index: Index) -> Any:
        if all(i.is_Integer for i in index):
            return super().constant(x, value, index)
        return self.symbol(x, "constant", index)

    def name_is_taken(self, name: str) -> None:
        """Variables of one name look alike on a page, as they do in `repr`."""
