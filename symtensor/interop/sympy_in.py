"""from_sympy: SymPy's formulas as expressions."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import symtensor.linalg as linalg
from symtensor.expr import tree
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, is_weak
from symtensor.expr.origin import located
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import reshape
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.reductions import inexact
from symtensor.interop.sympy_tables import NAMESAKES
from symtensor.loop.branching import cond
from symtensor.loop.scan import scan
from symtensor.numpy import complex_numbers, creating, diagonals, pointwise
from symtensor.numpy.composite import real_operands
from symtensor.special import exponentials, gammas, probability
from symtensor.special.gammas import Polygamma


def from_sympy(expr: Any, variables: Mapping[Any, Any] | None = None) -> Any:
    """A SymPy formula, matrix or array, or a nested container of them, as expressions.

    `variables` maps each symbol, or its name, to an expression or a number; Tensors broadcast.
    It may also map an `IndexedBase` or a `MatrixSymbol` to a Tensor, and a SymPy function to one of
    ours. A `sympy.Lambda` gives a Python function of expressions, which can be the step of a loop
    or the formula of a `custom_op`.
    """
    reader = _Reader(variables or {})

    def converted(leaf: Any) -> Any:
        if isinstance(leaf, reader.sympy.Lambda):
            return _Lambda(leaf, dict(variables or {}))
        return tree.map_leaves(as_expr, reader.value(leaf))

    return tree.map_leaves(converted, expr)


class _Lambda:
    """A `sympy.Lambda` as a function of expressions. Its arguments may be nested tuples."""

    def __init__(self, formula: Any, variables: dict[Any, Any]) -> None:
        self.formula, self.variables = formula, variables
        self.__name__ = "formula"

    @property
    def __signature__(self) -> inspect.Signature:
        # Emitted source takes its names from here.
        names = list(map(str, self.formula.signature))
        names = [name if name.isidentifier() else "_" * (i + 1) for i, name in enumerate(names)]
        kind = inspect.Parameter.POSITIONAL_ONLY
        return inspect.Signature([inspect.Parameter(name, kind) for name in names])

    def __call__(self, *args: Any) -> Any:
        bound = dict(self.variables)
        pending = [(self.formula.signature, args)]
        while pending:
            pattern, value = pending.pop()
            if pattern.is_symbol:
                bound[pattern] = value
            elif value is None or len(pattern) != len(value):
                raise located(TypeError, f"{self.formula} cannot take {value!r:.60} as {pattern}")
            else:
                pending += zip(pattern, value, strict=True)
        return tree.map_leaves(as_expr, _Reader(bound).value(self.formula.expr))


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


#: SymPy's functions by name.
_MODULES = (maths, pointwise, complex_numbers, exponentials, gammas, probability)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    theirs: next(vars(m)[ours] for m in _MODULES if ours in vars(m))
    for ours, theirs in NAMESAKES.items()
} | {
    "Max": _folded(maths.maximum),
    "Min": _folded(maths.minimum),
    "And": _folded(pointwise.logical_and),
    "Or": _folded(pointwise.logical_or),
    "Xor": _folded(pointwise.logical_xor),
    "Not": pointwise.logical_not,
    "ITE": where,
    "Heaviside": lambda x, at_zero=0.5: pointwise.heaviside(x, at_zero),
    "UnevaluatedExpr": lambda x: x,
    "arg": complex_numbers.angle,
    "cot": lambda x: 1 / maths.tan(x),
    "sec": lambda x: 1 / maths.cos(x),
    "csc": lambda x: 1 / maths.sin(x),
    "coth": lambda x: 1 / maths.tanh(x),
    "sech": lambda x: 1 / maths.cosh(x),
    "csch": lambda x: 1 / maths.sinh(x),
    "acot": lambda x: maths.arctan(1 / x),
    "sinc": lambda x: probability.sinc(x / math.pi),
    "expm1": maths.expm1,
    "log1p": maths.log1p,
    "factorial": lambda n: gammas.gamma(n + 1),
    "Determinant": linalg.det,
    "Trace": linalg.trace,
}
_MATRIX_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "MatAdd": _folded(operator.add),
    "HadamardProduct": _folded(operator.mul),
    "Transpose": linalg.matrix_transpose,
    "MatPow": linalg.matrix_power,
    "Inverse": lambda a, _=-1: linalg.inv(a),
    "Identity": diagonals.identity,
}


class _Reader:
    """Numbers stay Python numbers as long as they can, so that they adapt to float32."""

    def __init__(self, variables: Mapping[Any, Any]) -> None:
        import sympy

        self.sympy, self.variables = sympy, variables
        self.symbols = (sympy.Symbol, sympy.IndexedBase, sympy.MatrixSymbol)
        self.done: dict[Any, Any] = {}
        self.by_name: dict[str, list[Any]] = {}
        for key, value in variables.items():
            if isinstance(key, Expr):
                raise located(TypeError, "from_sympy takes {symbol: variable}, not the reverse")
            if isinstance(key, (str, *self.symbols)):
                self.by_name.setdefault(str(key), []).append(value)

    def value(self, formula: Any) -> Any:
        sympy = self.sympy
        if isinstance(formula, sympy.MatrixBase | sympy.NDimArray):
            shape = tuple(map(int, formula.shape))
            elements = sympy.flatten(formula.tolist())
            return reshape(creating.array([self.value(each) for each in elements]), shape)
        if isinstance(formula, bool | int | float | complex):
            return formula
        if not isinstance(formula, sympy.Basic):
            raise located(TypeError, f"from_sympy needs a SymPy formula, not {formula!r:.60}")
        if formula not in self.done:
            self.done[formula] = self._translate(formula)
        return self.done[formula]

    def _translate(self, formula: Any) -> Any:
        sympy, args = self.sympy, formula.args
        if formula in self.variables:
            return _operand(self.variables[formula])
        if isinstance(formula, self.symbols):
            return self._named(formula)
        if formula.func in self.variables:
            return self.variables[formula.func](*map(self.value, args))
        if isinstance(formula, sympy.Tuple):
            return tuple(map(self.value, args))
        if isinstance(formula, sympy.Indexed | sympy.matrices.expressions.matexpr.MatrixElement):
            return as_expr(self.value(args[0]))[tuple(map(self._position, args[1:]))]
        if formula in (sympy.true, sympy.false):
            return bool(formula)
        if self._is_number(formula):
            return _number(formula)
        if isinstance(formula, sympy.Sum | sympy.Product):
            return self._series(formula)
        if isinstance(formula, sympy.Piecewise):
            return self._piecewise(args)
        if formula.is_Matrix:
            return self._matrix(formula)
        if formula.is_Add:
            return self._total(formula.as_ordered_terms())
        if formula.is_Mul or formula.is_Pow:
            return self._product(sympy.Mul.make_args(formula))
        if isinstance(formula, sympy.polygamma) and args[0].is_Integer and args[0] >= 0:
            return Polygamma(int(args[0]))(*real_operands("polygamma", self.value(args[1])))
        return self._call(formula, _FUNCTIONS)

    def _call(self, formula: Any, functions: Mapping[str, Callable[..., Any]]) -> Any:
        name = type(formula).__name__
        if name not in functions or isinstance(formula, self.sympy.core.function.AppliedUndef):
            raise located(
                TypeError,
                f"symtensor has no version of {name}, in {formula}; "
                f"give one, as in from_sympy(formula, {{{name}: function}})",
            )
        return functions[name](*map(self.value, formula.args))

    def _matrix(self, formula: Any) -> Any:
        if not isinstance(formula, self.sympy.MatMul):
            return self._call(formula, _MATRIX_FUNCTIONS)
        scale, matrices = formula.as_coeff_matrices()
        product = functools.reduce(operator.matmul, map(self.value, matrices))
        return product if scale == 1 else self.value(scale) * product

    def _total(self, terms: Sequence[Any]) -> Any:
        """Negative terms are subtracted, so that emitted source reads as the formula does."""
        first, *rest = sorted(terms, key=_is_negated)
        total = self.value(first)
        for term in rest:
            total = total - self.value(-term) if _is_negated(term) else total + self.value(term)
        return total

    def _is_number(self, formula: Any) -> bool:
        if not formula.is_number:
            return False
        return not any(call.func in self.variables for call in formula.atoms(self.sympy.Function))

    def _named(self, symbol: Any) -> Any:
        """Symbols of one name that differ in their assumptions match, unless that is ambiguous."""
        found = self.by_name.get(str(symbol), [])
        if len(found) != 1:
            raise located(ValueError, f"from_sympy needs a variable for the symbol {symbol}")
        return _operand(found[0])

    def _position(self, formula: Any) -> Any:
        position = self.value(formula)
        if isinstance(position, Expr) and position.dtype.kind == "f" and formula.is_integer:
            return position.astype("int64")
        return position

    def _product(self, factors: Sequence[Any]) -> Any:
        """Negative powers divide, which rounds once and suits integers."""
        above: list[Any] = []
        below: list[Any] = []
        for factor in factors:
            if factor.is_Rational and max(abs(factor.p), factor.q) < 2**53:
                above += [factor.p] if factor.p != 1 else []
                below += [factor.q] if factor.q != 1 else []
            elif not factor.is_Pow or self._is_number(factor) or factor in self.variables:
                above.append(self.value(factor))
            elif factor.exp.is_number and factor.exp.is_negative:
                below.append(self._power(factor.base, -factor.exp))
            else:
                above.append(self._power(factor.base, factor.exp))
        product = functools.reduce(operator.mul, above or [1])
        return product / functools.reduce(operator.mul, below) if below else product

    def _power(self, base: Any, exponent: Any) -> Any:
        x = self.value(base)
        if exponent == 1:
            return x
        if exponent is self.sympy.S.Half:
            return maths.sqrt(x)
        if not exponent.is_Integer:
            # SymPy's 2**-n is a fraction, where NumPy's is an error.
            x = float(x) if isinstance(x, int) else x if is_weak(x) else inexact(x)
        power = self.value(exponent)
        is_complex = isinstance(x, float) and x < 0 and isinstance(power, float)
        return maths.power(x, power) if is_complex else x**power

    def _piecewise(self, pieces: Sequence[Any]) -> Any:
        if not pieces:
            return math.nan
        (value, test), *rest = pieces
        if test is self.sympy.true:
            return self.value(value)
        holds = as_expr(self.value(test))
        indexed = self.sympy.Tuple(*pieces).atoms(self.sympy.Indexed)
        if holds.shape or all(i.is_Integer for element in indexed for i in element.indices):
            return where(holds, self.value(value), self._piecewise(rest))
        # The piece that is not chosen may index out of range, so it must not run.
        first, second = _Reader(self.variables), _Reader(self.variables)
        return cond(holds, lambda: first.value(value), lambda: second._piecewise(rest))

    def _series(self, formula: Any) -> Expr:
        *inner, (counter, first, last) = formula.limits
        body = formula.func(formula.function, *inner) if inner else formula.function
        if first.is_infinite or last.is_infinite:
            raise located(ValueError, f"{formula} has infinitely many terms; try its .doit()")

        start, stop = self._position(first), self._position(last) + 1

        def step(i: Expr, _: None) -> tuple[Expr, Any]:
            return i + 1, _Reader({**self.variables, counter: i}).value(body)

        _, terms = scan(step, start, length=maths.maximum(stop - start, 0), name="terms")
        return terms.sum(0) if isinstance(formula, self.sympy.Sum) else terms.prod(0)


def _is_negated(term: Any) -> bool:
    return bool(term.as_coeff_Mul()[0].is_negative)


def _operand(value: Any) -> Any:
    return value if type(value) in (int, float, complex) else as_expr(value)


def _number(formula: Any) -> int | float | complex:
    if formula.is_Integer and abs(formula) < 2**63:
        return int(formula)
    value = complex(formula.evalf(30))
    return value if value.imag and not math.isnan(value.imag) else value.real
