"""to_sympy: each element of an expression as a SymPy formula."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symtensor.backprop.zeroing import Zeroed
from symtensor.expr import size as sizes, tree
from symtensor.expr.graph import Result, toposort
from symtensor.expr.leaves import Constant, Iota, Placeholder, SizeValue, as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import DerivativeOrigin, located
from symtensor.expr.primitives.checks import CheckedIndex, NonNegative
from symtensor.expr.primitives.elementwise import is_call
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.host import DebugPrint
from symtensor.expr.primitives.markers import Marker, StopGradient
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import Cast, uniform_value
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Concatenate,
    Reshape,
    Slice,
    SliceUpdate,
    Transpose,
)
from symtensor.expr.primitives.slopes import Slope
from symtensor.expr.primitives.windows import Windows
from symtensor.expr.size import Dim
from symtensor.interop.sympy_tables import FORMULAS, LOGIC, NAMESAKES, SLOPES, truncated
from symtensor.special.gammas import Polygamma

Index = tuple[Any, ...]


def to_sympy(expr: Any, symbols: Mapping[Expr, Any] | None = None) -> Any:
    """An expression, or a nested container of them, in SymPy.

    A Scalar variable becomes `Symbol(name)` and any other `IndexedBase(name)`, unless `symbols`
    maps it to something else; any expression can be mapped. Matrices give a `Matrix` and other
    Tensors an `Array`, so their own shapes must be fixed; a sum over a named size gives a `Sum`.
    SymPy computes with exact, finite numbers, so it may cancel what would round or be NaN here.
    """
    writer = SympyWriter(symbols or {})
    return tree.map_leaves(lambda leaf: writer.whole(as_expr(leaf)), expr)


class NoFormulaError(TypeError):
    """SymPy has nothing that means the same as some part of an expression."""


class SympyWriter:
    """Translates elements of expressions. An index holds a SymPy integer or formula an axis."""

    #: The longest axis over which a reduction is written out term by term.
    longest_written_out: float = math.inf

    def __init__(self, symbols: Mapping[Expr, Any]) -> None:
        import sympy

        self.sympy = sympy
        self.given = {x: self._sympified(x, symbol) for x, symbol in symbols.items()}
        self.owners: dict[str, Any] = {}
        self.done: dict[tuple[Expr, Index], Any] = {}
        self.letters = itertools.cycle("ijklmn")

    def _sympified(self, x: Expr, symbol: Any) -> Any:
        if not isinstance(x, Expr):
            raise located(TypeError, f"symbols maps expressions to SymPy's, but has the key {x!r}")
        if isinstance(symbol, str | self.sympy.Symbol) and x.shape:
            return self.sympy.IndexedBase(symbol)
        if isinstance(symbol, list | tuple | self.sympy.MatrixBase):
            return self.sympy.Array(symbol).reshape(*x.shape)
        return self.sympy.Symbol(symbol) if isinstance(symbol, str) else self.sympy.sympify(symbol)

    def whole(self, x: Expr) -> Any:
        """All the elements of `x`."""
        if not all(isinstance(dim, int) for dim in x.shape):
            raise located(ValueError, f"{describe(x)} needs fixed sizes to be an array in SymPy")
        # Going up from the leaves keeps the recursion shallow along chains of Scalars.
        for node in toposort([x], lambda node: node not in self.given and not node.scope):
            if isinstance(node, Expr) and not node.shape:
                with contextlib.suppress(NoFormulaError):
                    self.element(node, ())
        ranges = (map(self.sympy.Integer, range(dim)) for dim in x.shape)
        elements = [self.element(x, index) for index in itertools.product(*ranges)]
        if x.ndim == 2 and x.dtype.kind != "b":
            return self.sympy.ImmutableMatrix(*x.shape, elements)
        return self.sympy.Array(elements, x.shape) if x.shape else elements[0]

    def element(self, x: Expr, index: Index) -> Any:
        """The formula for `x[index]`."""
        if x in self.given:
            return self.given[x][index] if index else self.given[x]
        if (x, index) not in self.done:
            self.done[x, index] = self.translate(x, index)
        return self.done[x, index]

    def translate(self, x: Expr, index: Index) -> Any:
        op = x.op
        match op:
            case Placeholder():
                return self.symbol(x, self._claimed(x.name or "x", x), index)
            case Constant():
                return self.constant(x, op.value, index)
            case SizeValue():
                return self.size(op.size)
            case Iota():
                return index[0]
            case Marker() | NonNegative() | DebugPrint():
                return self.element(x.inputs[0], index)
            case Cast():
                return self._cast(self.element(x.inputs[0], index), x.inputs[0], x)
            case CheckedIndex():
                position = self.element(x.inputs[0], index)
                return self.sympy.Mod(position, self.size(op.size))
            case Broadcast():
                return self.element(x.inputs[0], tuple(index[axis] for axis in op.axes))
            case Transpose():
                moved = tuple(index[op.axes.index(axis)] for axis in range(x.ndim))
                return self.element(x.inputs[0], moved)
            case Reshape():
                return self.element(x.inputs[0], self._reshaped(index, x.shape, x.inputs[0].shape))
            case Slice():
                parts = zip(op.starts, op.steps, index, strict=True)
                return self.element(x.inputs[0], tuple(self.size(a) + k * i for a, k, i in parts))
            case Windows():
                return self.element(x.inputs[0], op.sliding.source(index))
            case SliceUpdate():
                return self._updated(x, op, index)
            case Concatenate():
                return self._joined(x, op.axis, index)
            case Gather():
                source, *indices = x.inputs
                rank = indices[0].ndim
                positions = (self.element(each, index[:rank]) for each in indices)
                return self.element(source, (*positions, *index[rank:]))
            case Reduce():
                return self._reduced(x, op, index)
            case Matmul():
                return self._product(x, index)
        return self._pointwise(x, index)

    def symbol(self, x: Expr, name: str, index: Index) -> Any:
        """`x[index]`, where `x` goes by `name`."""
        if not index:
            return self.sympy.Symbol(name)
        element = self.sympy.IndexedBase(name)[index]
        # Unlike a Symbol, an element cannot be a condition by itself.
        return self.sympy.Ne(element, 0) if x.dtype.kind == "b" else element

    def _claimed(self, name: str, owner: Any) -> str:
        """SymPy tells symbols apart by name, and we do not."""
        first = self.owners.setdefault(name, owner)
        if first is not owner and not (isinstance(first, sizes.Symbol) and first == owner):
            self.name_is_taken(name)
        return name

    def name_is_taken(self, name: str) -> None:
        raise located(
            ValueError,
            f"different variables or sizes are called {name!r}, which SymPy would take for one; "
            "rename one, or give them symbols as in to_sympy(expr, {variable: symbol})",
        )

    def size(self, dim: Dim) -> Any:
        if isinstance(dim, int):
            return self.sympy.Integer(dim)
        terms = (k * self.sympy.Mul(*map(self._atom, atoms)) for atoms, k in dim.terms)
        return self.sympy.Add(*terms)

    def _atom(self, atom: sizes.Atom) -> Any:
        if isinstance(atom, sizes.Symbol):
            return self.sympy.Symbol(self._claimed(atom.name, atom), integer=True, nonnegative=True)
        if isinstance(atom, sizes.Computed):
            return self.element(atom.value, ())
        left, right = self.size(atom.left), self.size(atom.right)
        if atom.function == "wrap":
            return self.sympy.Piecewise((left + right, left < 0), (left, True))
        if atom.function == "floor_divide":
            return self.sympy.floor(left / right)
        return (self.sympy.Max if atom.function == "max" else self.sympy.Min)(left, right)

    def constant(self, x: Expr, value: np.ndarray, index: Index) -> Any:
        if all(i.is_Integer for i in index):
            return self._number(value[tuple(map(int, index))].item())
        return self.sympy.Array(list(map(self._number, value.ravel().tolist())), value.shape)[index]

    def _number(self, value: complex) -> Any:
        if isinstance(value, complex):
            return self._number(value.real) + self.sympy.I * self._number(value.imag)
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
        return self.sympy.sympify(int(value) if is_whole else value)

    def _cast(self, value: Any, source: Expr, x: Expr) -> Any:
        old, new = source.dtype.kind, x.dtype.kind
        if old == "b":
            return self.sympy.Piecewise((1, value), (0, True))
        if new == "b":
            return self.sympy.Ne(value, 0)
        if old == "c" and new != "c":
            value = self.sympy.re(value)
        return truncated(self.sympy, value) if old in "fc" and new in "iu" else value

    def _reshaped(self, index: Index, shape: Sequence[Dim], source: Sequence[Dim]) -> Index:
        kept = [(i, dim) for i, dim in zip(index, shape, strict=True) if dim != 1]
        if [dim for _, dim in kept] == [dim for dim in source if dim != 1]:
            positions = (i for i, _ in kept)
            return tuple(self.sympy.S.Zero if dim == 1 else next(positions) for dim in source)
        flat = self.sympy.S.Zero
        for i, dim in kept:
            flat = flat * self.size(dim) + i
        return tuple(
            self.sympy.floor(flat / self.size(sizes.count(source[axis + 1 :]))) % self.size(dim)
            for axis, dim in enumerate(source)
        )

    def _either(self, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """A choice that leaves alone a side whose index is known to be out of range."""
        if test in (self.sympy.true, self.sympy.false):
            return if_true() if test else if_false()
        return self.sympy.Piecewise((if_true(), test), (if_false(), True))

    def _joined(self, x: Expr, axis: int, index: Index) -> Any:
        def within(parts: Sequence[Expr], position: Any) -> Any:
            while len(parts) > 1 and (position >= self.size(parts[0].shape[axis])) is true:
                parts, position = parts[1:], position - self.size(parts[0].shape[axis])
            length = self.size(parts[0].shape[axis])
            return self._either(
                position < length if len(parts) > 1 else true,
                lambda: self.element(parts[0], (*index[:axis], position, *index[axis + 1 :])),
                lambda: within(parts[1:], position - length),
            )

        true = self.sympy.true
        return within(x.inputs, index[axis])

    def _updated(self, x: Expr, op: SliceUpdate, index: Index) -> Any:
        base, update = x.inputs
        tests, inner = [], []
        for i, start, step, dim in zip(index, op.starts, op.steps, update.shape, strict=True):
            inner.append((i - self.size(start)) / step)
            tests += [inner[-1] >= 0, inner[-1] < self.size(dim)]
            if abs(step) != 1:
                tests.append(self.sympy.Eq((i - self.size(start)) % step, 0))

        def written() -> Any:
            value = self.element(update, tuple(inner))
            if not op.accumulate:
                return value
            old = self.element(base, index)
            return self.sympy.Or(old, value) if x.dtype.kind == "b" else old + value

        return self._either(self.sympy.And(*tests), written, lambda: self.element(base, index))

    def _reduced(self, x: Expr, op: Reduce, index: Index) -> Any:
        (source,) = x.inputs

        def over(axes: Sequence[int], known: dict[int, Any]) -> Any:
            if not axes:
                return self.element(source, tuple(known[axis] for axis in range(source.ndim)))
            first, *rest = axes
            return self.fold(
                x, op.kind, source.shape[first], lambda i: over(rest, known | {first: i})
            )

        return over(op.axes, dict(zip(op.kept(source.ndim), index, strict=True)))

    def _product(self, x: Expr, index: Index) -> Any:
        (a, b), (*stack, row, column) = x.inputs, index

        def term(k: Any) -> Any:
            factors = self.element(a, (*stack, row, k)), self.element(b, (*stack, k, column))
            return (self.sympy.And if x.dtype.kind == "b" else self.sympy.Mul)(*factors)

        return self.fold(x, "sum", a.shape[-1], term)

    def fold(self, x: Expr, kind: str, dim: Dim, term: Callable[[Any], Any]) -> Any:
        """One of the reductions, of `term(i)` for each `i` below `dim`."""
        sympy, is_bool = self.sympy, x.dtype.kind == "b"
        if isinstance(dim, int) and dim <= self.longest_written_out:
            combine = {"sum": sympy.Add, "prod": sympy.Mul, "max": sympy.Max, "min": sympy.Min}
            logic = sympy.Or if kind in ("sum", "max") else sympy.And
            terms = (term(sympy.Integer(i)) for i in range(dim))
            return (logic if is_bool else combine[kind])(*terms)
        if is_bool or kind in ("max", "min"):
            raise self._no_formula(x, "this reduction over a size that is not fixed")
        i = self.counter()
        series = sympy.Sum if kind == "sum" else sympy.Product
        return series(term(i), (i, 0, self.size(dim) - 1))

    def counter(self) -> Any:
        """A new index."""
        return self.sympy.Dummy(next(self.letters), integer=True, nonnegative=True)

    def _pointwise(self, x: Expr, index: Index) -> Any:
        op, name = x.op, x.op.name
        if isinstance(op, Result):
            raise self._no_formula(x, "a loop or a branch")
        if is_shift(x):
            return self.element(x.inputs[1], index)
        if (verdict := _for_finite_numbers(x)) is not None:
            return self.sympy.sympify(verdict)
        if isinstance(op, Zeroed):
            value, mask = (self.element(operand, index) for operand in x.inputs[:2])
            return FORMULAS["where"](self.sympy, mask, value, 0)
        if isinstance(op, Slope) and op.function in SLOPES:
            return SLOPES[op.function](self.sympy, *(self.element(y, index) for y in x.inputs[1:]))
        operands = (self.element(operand, index) for operand in x.inputs)
        if name in LOGIC and x.inputs[0].dtype.kind == "b":
            return getattr(self.sympy, LOGIC[name])(*operands)
        if name in NAMESAKES:
            return getattr(self.sympy, NAMESAKES[name])(*operands)
        if name in FORMULAS:
            return FORMULAS[name](self.sympy, *operands)
        if isinstance(op, Polygamma):
            return self.sympy.polygamma(op.order, *operands)
        if name == "det":
            return self._determinant(x, index)
        expanded = op.expand(*x.inputs)
        if expanded is None:
            raise self._no_formula(x, name)
        return self.element(expanded, index)

    def _determinant(self, x: Expr, index: Index) -> Any:
        a, size = x.inputs[0], x.inputs[0].shape[-1]
        if not isinstance(size, int) or size > self.longest_written_out:
            raise self._no_formula(x, "a determinant whose size is not fixed")
        matrix = self.sympy.Matrix(size, size, lambda *at: self.element(a, (*index, *at)))
        return matrix.det("berkowitz")  # which never stops to simplify an element

    def _no_formula(self, x: Expr, what: str) -> NoFormulaError:
        return located(
            NoFormulaError,
            f"SymPy has no formula for {what}, in {describe(x)} from {x.origin}; "
            "give it a symbol, as in to_sympy(expr, {part: symbol})",
        )


def _for_finite_numbers(x: Expr) -> bool | None:
    """What a derivative's test for infinity gives in SymPy, or None if `x` is no such test."""
    if not isinstance(x.origin, DerivativeOrigin):
        return None
    if x.op.name in ("equal", "not_equal"):
        has_infinity = any(abs(uniform_value(y) or 0) == math.inf for y in x.inputs)
        return x.op.name == "not_equal" if has_infinity else None
    return {"isinf": False, "isfinite": True}.get(x.op.name)


def is_shift(x: Expr) -> bool:
    """Whether `x` is the largest element that softmax and logsumexp subtract where it is finite."""
    if x.op.name != "where" or not is_call(x.inputs[0], "isfinite"):
        return False
    peak = x.inputs[1]
    if peak is not x.inputs[0].inputs[0]:
        return False
    while isinstance(peak.op, Reshape | Reduce):
        (peak,) = peak.inputs
    return isinstance(peak.op, StopGradient)
