"""Derivatives that follow from the equations which a value solves, not from how it was found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from symtensor.backprop.gradients import vjp
from symtensor.backprop.jacobians import jacobian
from symtensor.backprop.masks import Gradient, Mask, exact_or_zeros
from symtensor.backprop.subgraph import Subgraph
from symtensor.backprop.sweep import Backpropagation
from symtensor.backprop.with_rule import WithRule
from symtensor.expr.leaves import Variable
from symtensor.expr.node import Expr
from symtensor.expr.op import Sweep
from symtensor.expr.primitives.factorisations import Solve
from symtensor.expr.primitives.markers import known, labelled, stop_gradient

#: Given a residual, the vector `x` that it was built from, and `b`: the solution of J.T @ m == b.
Transposed = Callable[[Expr, Expr, Expr], Expr]


def dense_jacobian(y: Expr, x: Expr) -> Expr:
    """The Jacobian of one vector by another. Reverse mode asks least of a user's own rules."""
    return vjp(y, x, 1)[None] if x.shape == (1,) else jacobian(y, x, mode="reverse")


def solved(matrix: Expr, b: Expr) -> Expr:
    """The solution for a vector, which is not finite if the matrix is singular."""
    if matrix.shape == (1, 1):
        return b / matrix[0]
    return Solve(raises=False)(matrix, b[:, None])[:, 0]


def by_factorising(residual: Expr, x: Expr, b: Expr) -> Expr:
    """A `Transposed` that forms the Jacobian."""
    return solved(dense_jacobian(residual, x).T, b)


def implicit(
    solution: Expr, residual: Callable[[Expr], Expr], transposed: Transposed = by_factorising
) -> Expr:
    """The vector `solution`, with the derivatives of the point at which `residual` is zero."""
    value = stop_gradient(solution)
    subgraph = Subgraph()
    x = Variable(value.type)()
    return Implicit.around(value, [x], [residual(x)], [], subgraph, transposed=transposed)


def refined(rough: Expr, fine: Expr, subgraph: Subgraph) -> Expr:
    """The vector `rough` with its own first derivatives, and the higher ones of its equal `fine`.

    `subgraph` has built both. So `fine` is computed only for a higher derivative.
    """
    return Refined.around(stop_gradient(rough), [], [rough, fine], [], subgraph)


#: Gives the gradients of an operator's inputs from that of a result of its rule.
Pull = Callable[[Expr, Expr], list[Expr]]


class _Solution(WithRule):
    """A vector whose gradients come from its rule."""

    def gradients(self, delta: Expr, x: Expr, others: Sequence[Expr], pull: Pull) -> list[Expr]:
        """For one row `x` and its gradient `delta`, those of `others` that are wanted."""
        raise NotImplementedError

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        assert isinstance(sweep, Backpropagation)
        others, rows = node.inputs[1:], range(node.ndim - 1)
        targets = [i for i, x in enumerate(others) if sweep.wants(x)]
        if not targets:
            return
        scalars, arrays = sweep.mask.split(lambda condition: not condition.axes)
        # Under vmap, a row that does not reach the result adds nothing, even if it has no root.
        reached = arrays.any([node.ndim - 1], node.shape).marked(True)

        def one_row(own: Sequence[Expr], others: Sequence[Expr]) -> list[Expr]:
            delta, solution, *is_reached = own
            subgraph = Subgraph()
            given = [labelled(y) if i in targets else y for i, y in enumerate(others)]
            mask = Mask.of(is_reached[0]) if is_reached else Mask()
            sources = [given[i] for i in targets]

            def pull(result: Expr, seed: Expr) -> list[Expr]:
                seeds = [(result, Gradient(seed, mask))]
                inner = Backpropagation(seeds, sources, subgraph.holds, sweep.keeps_masks)
                return [exact_or_zeros(inner.gradient(y), y) for y in sources]

            return self.gradients(delta, labelled(solution), given, pull)

        own = [Gradient(delta, arrays).exact, node]
        own += [reached.array(node.shape, rows)] if reached else []
        for i, gradient in zip(targets, self.over_rows(one_row, own, others, targets), strict=True):
            is_by_row = all(flags[i] for flags in self.mapped)
            mask = reached if is_by_row else reached.any(rows, node.shape)
            sweep.push(others[i], Gradient(gradient, scalars.marked(False) & mask))


@dataclass(frozen=True, kw_only=True)
class Implicit(_Solution):
    """A vector at which its rule is zero.

    The backward rule evaluates the equations at the node itself, so it holds to any order.
    """

    transposed: Transposed
    gradient_fields = ("rule", "transposed")

    def gradients(self, delta: Expr, x: Expr, others: Sequence[Expr], pull: Pull) -> list[Expr]:
        (residual,) = self.rule_on([x], others)
        return pull(residual, self.transposed(residual, x, -delta))


class Refined(_Solution):
    """A vector whose rule gives it twice: for first derivatives, and for higher ones."""

    def gradients(self, delta: Expr, x: Expr, others: Sequence[Expr], pull: Pull) -> list[Expr]:
        return list(map(known, *(pull(y, delta) for y in self.rule_on([], others))))
