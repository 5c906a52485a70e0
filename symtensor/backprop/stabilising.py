"""Rewrites of formulas that overflow or cancel as they are written, such as log(sigmoid(x)).

Values are rewritten when a function is compiled. Gradients are not taken of a rewritten graph,
which would no longer hold the user's nodes: the rule for `log` takes the short cut in the sweep.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.backprop.masks import Gradient
from symtensor.backprop.registry import own_rule, register_gradient, rule_for
from symtensor.backprop.subgraph import Subgraph
from symtensor.backprop.sweep import Backpropagation
from symtensor.expr.graph import Compound
from symtensor.expr.leaves import Constant
from symtensor.expr.node import Expr, Node
from symtensor.expr.op import Pointwise, Sweep
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import stack
from symtensor.expr.primitives.elementwise import Elementwise, Where, is_call
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Label, Pin, Resize, StopGradient
from symtensor.expr.primitives.reductions import Reduce, logsumexp
from symtensor.expr.primitives.shapes import Broadcast, Reshape, Slice, Transpose
from symtensor.expr.rewrite import Rewriter, inherit

#: Primitives that only pick elements of their first input, so that a log may go before them.
_PICKS = Label | Pin | Resize | Broadcast | Reshape | Slice | Transpose | Gather
#: How many primitives deep a match may go. Graphs can be far deeper than Python's stack.
_DEEPEST = 16
#: The same for a sum, whose terms double at each level.
_DEEPEST_SUM = 6


@dataclass(frozen=True)
class LogSigmoid(Pointwise):
    """log(sigmoid(x)). It needs a rule because each term of its stable formula has a kink at 0."""

    def evaluate(self, node: Expr, *values: Any) -> Any:
        (x,) = values
        return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        (x,) = node.inputs
        sweep.push_gradient_to(x, sweep.times(delta, maths.sigmoid(-x)), only=x != np.inf)

    def expand(self, *inputs: Expr) -> Expr:
        (x,) = inputs
        return maths.minimum(x, 0) - maths.log1p(maths.exp(-maths.absolute(x)))


class _Matcher:
    """Finds stable forms, without looking inside the nodes that `is_closed` names.

    `opened` holds each node that it has looked inside.
    """

    def __init__(self, is_closed: Callable[[Expr], bool]) -> None:
        self.is_closed = is_closed
        self.opened: set[Expr] = set()

    def stable_form(self, x: Expr) -> Expr | None:
        """An expression equal to `x` that is accurate over more of its range, if one is known."""
        if not isinstance(x.op, Elementwise) or x.dtype.kind != "f":
            return None
        found = self.stable_log(x)
        if found is not None:
            return found
        if is_call(x, "log"):
            small = self._less_one(x.inputs[0])
            return None if small is None else maths.log1p(small)
        return self._expm1(x) if is_call(x, "add") or is_call(x, "subtract") else None

    def stable_log(self, x: Expr) -> Expr | None:
        """The stable forms whose gradients are better too."""
        if x.dtype.kind != "f":
            return None
        if is_call(x, "log1p"):
            return self._log_of_one_plus(x.inputs[0], 1)
        return self._log_of(x.inputs[0], _DEEPEST) if is_call(x, "log") else None

    def _opens(self, x: Expr) -> bool:
        if self.is_closed(x):
            return False
        self.opened.add(x)
        return True

    def _operands(self, x: Expr, function: str) -> tuple[Expr, ...]:
        """The operands of `x` if it is a call of `function`, under whatever names."""
        while isinstance(x.op, Label) and self._opens(x):
            (x,) = x.inputs
        return x.inputs if is_call(x, function) and self._opens(x) else ()

    def _is_number(self, x: Expr, number: int) -> bool:
        while isinstance(x.op, Broadcast | Label | Pin) and self._opens(x):
            x = x.inputs[0]
        is_number = isinstance(x.op, Constant) and not x.shape and bool(x.op.value == number)
        return is_number and self._opens(x)

    def _one_and_term(self, x: Expr) -> tuple[Expr, int] | None:
        """The term and its sign, if `x` is 1 + term or 1 - term."""
        terms = self._operands(x, "add")
        for one, term in zip(terms, reversed(terms), strict=True):
            if self._is_number(one, 1):
                return term, 1
        terms = self._operands(x, "subtract")
        return (terms[1], -1) if terms and self._is_number(terms[0], 1) else None

    def _less_one(self, x: Expr) -> Expr | None:
        found = self._one_and_term(x)
        if found is None:
            return None
        return found[0] if found[1] > 0 else -found[0]

    def _expm1(self, x: Expr) -> Expr | None:
        is_sum = is_call(x, "add")
        for side, (term, other) in enumerate((x.inputs, x.inputs[::-1])):
            exponent = self._operands(term, "exp")
            if exponent and self._is_number(other, -1 if is_sum else 1):
                result = maths.expm1(*exponent)
                return result if is_sum or side == 0 else 0 - result
        return None

    def _log_of_one_plus(self, term: Expr, sign: int) -> Expr | None:
        if negated := self._operands(term, "negative"):
            term, sign = negated[0], -sign
        inner = self._operands(term, "exp") if sign > 0 else self._logit(term)
        if not inner:
            return None
        result = LogSigmoid()(-inner[0])
        return -result if sign > 0 else result

    def _logit(self, x: Expr) -> tuple[Expr, ...]:
        """The argument, if `x` is a sigmoid or is spelled 1 / (1 + exp(...))."""
        parts = self._operands(x, "divide")
        if not parts or not self._is_number(parts[0], 1):
            return self._operands(x, "sigmoid")
        term, sign = self._one_and_term(parts[1]) or (x, 0)
        return tuple(-z for z in self._operands(term, "exp")) if sign > 0 else ()

    def _exponents(self, x: Expr, depth: int) -> tuple[Expr, ...]:
        """The exponents, if `x` is exp(a) + exp(b) + ..."""
        terms = self._operands(x, "add") if depth else ()
        if not terms:
            return self._operands(x, "exp")
        left, right = (self._exponents(term, depth - 1) for term in terms)
        return (*left, *right) if left and right else ()

    def _log_of(self, x: Expr, depth: int, plain_exp: bool = False) -> Expr | None:
        """log(x) without computing `x`, if `x` is a sigmoid, a softmax or a sum of exponentials."""
        if depth == 0:
            return None
        if isinstance(x.op, _PICKS) and self._opens(x):
            inner = self._log_of(x.inputs[0], depth - 1, plain_exp)
            return None if inner is None else x.op(inner, *x.inputs[1:])
        if plain_exp and (exponent := self._operands(x, "exp")):
            return exponent[0]
        if logit := self._operands(x, "sigmoid"):
            return LogSigmoid()(*logit)
        if isinstance(x.op, Reduce) and x.op.kind == "sum" and self._opens(x):
            exponents = self._operands(x.inputs[0], "exp")
            if not exponents:
                return None
            is_safe = _is_less_its_peak(exponents[0], x.op.axes)
            return maths.log(x) if is_safe else logsumexp(exponents[0], x.op.axes)
        if parts := self._operands(x, "divide"):
            return self._log_of_ratio(parts[0], parts[1], depth - 1)
        if len(exponents := self._exponents(x, _DEEPEST_SUM)) > 1:
            return logsumexp(stack(exponents), 0)
        found = self._one_and_term(x)
        return None if found is None else self._log_of_one_plus(*found)

    def _log_of_ratio(self, top: Expr, bottom: Expr, depth: int) -> Expr | None:
        below = self._log_of(bottom, depth)
        if below is not None and self._is_number(top, 1):
            return -below
        above = self._log_of(top, depth, plain_exp=below is not None)
        if above is None:
            return None
        return above - (maths.log(bottom) if below is None else below)


def _is_less_its_peak(x: Expr, axes: tuple[int, ...]) -> bool:
    """Whether the maximum of `x` has been subtracted from it already, as softmax does."""
    if not is_call(x, "subtract"):
        return False
    logits, peak = x.inputs
    kept = tuple(axis for axis in range(x.ndim) if axis not in axes)
    if not isinstance(peak.op, Broadcast) or peak.op.axes != kept:
        return False
    (peak,) = peak.inputs
    while isinstance(peak.op, Reshape | Where):
        peak = peak.inputs[isinstance(peak.op, Where)]
    if peak.op != Reduce("max", axes):
        return False
    (source,) = peak.inputs
    return isinstance(source.op, StopGradient) and source.inputs[0] is logits


def stabilise(roots: Sequence[Expr], protected: Iterable[Expr] = ()) -> list[Expr]:
    """`roots` with stable forms in place of fragile ones, in bodies too.

    No rewrite looks inside a node that is `protected`, or replaces one.
    """
    return _Stabiliser(set(protected)).run(roots)


class _Stabiliser(Rewriter):
    def __init__(self, protected: set[Expr]) -> None:
        super().__init__({x: x for x in protected})
        self.protected = protected

    def _stable_form(self, node: Expr) -> Expr | None:
        return _Matcher(self.protected.__contains__).stable_form(node)

    def expr(self, node: Expr) -> Expr:
        new = super().expr(node)
        found = self._stable_form(new)
        if found is None:
            return new
        inherit(found, node)
        return found

    def reaches_into(self, node: Compound) -> bool:
        return any(self._is_fragile(inner) for body in node.bodies for inner in body.nodes)

    def _is_fragile(self, node: Node) -> bool:
        if isinstance(node, Compound):
            return self.reaches_into(node)
        return isinstance(node, Expr) and self._stable_form(node) is not None


def _through_stable_form(bp: Backpropagation, y: Expr, delta: Expr) -> None:
    """The backward rule of a log, which differentiates its stable form if it has one.

    The form never skips a node whose own gradient is wanted, or that has a user's rule.
    """
    matcher = _Matcher(lambda x: x in bp.sources or rule_for(x.op) is not own_rule)
    subgraph = Subgraph()
    found = matcher.stable_log(y)
    if found is None:
        own_rule(bp, y, delta)
    else:
        subgraph.push(bp, [found], [Gradient(delta, bp.mask)])
        bp.bypassed |= matcher.opened


register_gradient("log", _through_stable_form)
register_gradient("log1p", _through_stable_form)
