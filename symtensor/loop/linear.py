"""Shortening the chain of a backward step whose state is a few Scalars.

The step is linear in that state, and waits for one multiplication after another. With their
factors multiplied first it waits for fewer, while the processor works ahead on the next factors.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Sequence

from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.elementwise import Elementwise, Where, is_call
from symtensor.expr.graph import downstream, region
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr, Node
from symtensor.expr.promotion import is_zero
from symtensor.expr.rewrite import Rewriter, inherit
from symtensor.loop.loop import Loop
from symtensor.loop.sinking import summed_terms

#: The factors of a carry and of selections from it, and under None what is added.
Form = dict[Expr | None, Expr]

_MOST_CARRIES = 4
#: How many independent operations take as long as one that the next must wait for.
_OVERLAP = 6
_WORTHWHILE_GAIN = 1.2


class _NotLinear(Exception):
    pass


def shorten_linear_chains(loop: Loop) -> Sequence[Expr] | None:
    """The results of a backward loop with a shorter chain, if there is one that pays."""
    # A user's own arithmetic keeps its order, which may be the point of it, as in Kahan's sum.
    if not loop.header.is_adjoint:
        return None
    sums = summed_terms(loop)
    state = {c.param: c.next for i, c in enumerate(loop.carries) if i not in sums}
    # A rounded factor repeats its error at each step, which float32 cannot afford.
    if not 0 < len(state) <= _MOST_CARRIES or any(x.type != (FLOAT64, ()) for x in state):
        return None
    nodes = region(state.values(), loop.body.binder)
    varying = downstream(nodes, state)
    chain = [x for x in nodes if x in varying and x.deps]
    candidates = [_FactorsFirst(state, chain).applied_to(loop)]
    # Between two carries, terms that cancel exactly would no longer do so.
    if len(state) == 1:
        ((param, new),) = state.items()
        with contextlib.suppress(_NotLinear):
            new = _Expander(param, chain).spelled(new)
            carries = [c._replace(next=new) if c.param is param else c for c in loop.carries]
            candidates.append(loop.variant(carries))
    best = min(candidates, key=_time)
    return best.results if _time(loop) >= _WORTHWHILE_GAIN * _time(best) else None


def _time(loop: Loop) -> int:
    """A guess at the time of a step: that of all its work, or of its longest chain."""
    depth: dict[Node, int] = {carry.param: 0 for carry in loop.carries}
    for x in loop.body.nodes:
        if before := [depth[dep] for dep in x.deps if dep in depth]:
            depth[x] = max(before) + 1
    chain = max(depth.get(carry.next, 0) for carry in loop.carries)
    return max(_OVERLAP * chain, sum(bool(x.deps) for x in loop.body.nodes))


class _FactorsFirst(Rewriter):
    """Turns `(late * a) * b` into `late * (a * b)`, where only `late` waits for the state."""

    def __init__(self, state: dict[Expr, Expr], chain: list[Node]) -> None:
        super().__init__({})
        self._late: set[Node] = {*state, *chain}
        self._scaled: dict[Expr, tuple[Expr, Expr]] = {}

    def applied_to(self, loop: Loop) -> Loop:
        results = self.run(loop.body.results, loop.body.holds)
        carries = [c._replace(next=new) for c, new in zip(loop.carries, results, strict=False)]
        return loop.variant(carries, outputs=results[len(carries) :])

    def expr(self, node: Expr) -> Expr:
        early = [x for x in node.inputs if x not in self._late]
        if node not in self._late or not is_call(node, "multiply") or len(early) != 1:
            return super().expr(node)
        (late,), factor = (x for x in node.inputs if x in self._late), self.operand(early[0])
        if late not in self._scaled:
            self._scaled[node] = self.operand(late), factor
            return super().expr(node)
        base, before = self._scaled[late]
        self._scaled[node] = base, before * factor
        product = operator.mul(*self._scaled[node])
        inherit(product, node)
        return product


class _Expander:
    """Multiplies the step of a single carry out, to `added + factor * carry`."""

    def __init__(self, param: Expr, chain: list[Node]) -> None:
        self._forms: dict[Node, Form] = {param: {param: constant(1.0)}}
        self._selected: dict[tuple[int, int, int], Expr] = {}
        for x in chain:
            self._forms[x] = self._expanded(x)

    def spelled(self, x: Expr) -> Expr:
        form = self._form(x)
        # What is added comes first, so that each product extends the sum in one instruction.
        terms = [form[None]] if None in form else []
        terms += [factor * part for part, factor in form.items() if part is not None]
        return functools.reduce(operator.add, terms)

    def _form(self, x: Expr) -> Form:
        return self._forms.get(x, {None: x})

    def _expanded(self, x: Node) -> Form:
        if not isinstance(x, Expr):
            raise _NotLinear
        function = x.op.function if isinstance(x.op, Elementwise) else None
        forms = list(map(self._form, x.inputs))
        is_fixed = [y not in self._forms for y in x.inputs]
        if isinstance(x.op, Where) and is_fixed[0] and any(map(is_zero, x.inputs[1:])):
            side = 2 if is_zero(x.inputs[1]) else 1
            return self._where(x, side, forms[side])
        if function == "negative":
            return {k: -factor for k, factor in forms[0].items()}
        if function in ("add", "subtract"):
            a, b = forms
            alone = b if function == "add" else {k: -factor for k, factor in b.items()}
            return a | alone | {k: x.op(a[k], b[k]) for k in a if k in b}
        if function in ("multiply", "divide") and is_fixed[1]:
            return {k: x.op(factor, x.inputs[1]) for k, factor in forms[0].items()}
        if function == "multiply" and is_fixed[0]:
            return {k: x.inputs[0] * factor for k, factor in forms[1].items()}
        raise _NotLinear

    def _where(self, x: Expr, side: int, form: Form) -> Form:
        """Both a factor and the carry are dropped, as either may be NaN."""

        def select(y: Expr) -> Expr:
            key = x.inputs[0].serial, side, y.serial
            if key not in self._selected:
                self._selected[key] = x.op(*x.inputs[:side], y, *x.inputs[side + 1 :])
            return self._selected[key]

        return {None if k is None else select(k): select(factor) for k, factor in form.items()}
