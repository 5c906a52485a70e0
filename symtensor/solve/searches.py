"""Giving a fixed number of steps to a loop that searches, as for the doses that are running.

Each of its tests is a switch, and the solver needs to know how many switches there are.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from symtensor.expr import size as sizes
from symtensor.expr.dtypes import INT64
from symtensor.expr.graph import Compound, Result, toposort
from symtensor.expr.leaves import constant, size_value
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.arranging import arange
from symtensor.expr.primitives.checks import NonNegative
from symtensor.expr.primitives.elementwise import is_call, where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import slice_axis, spread, zeros_of
from symtensor.expr.rewrite import Rewriter, instantiate
from symtensor.expr.size import Dim
from symtensor.loop.branching import cond
from symtensor.loop.control import While
from symtensor.loop.loop import Loop
from symtensor.loop.scan import scan
from symtensor.solve.equations import Traced
from symtensor.solve.variation import JUMPS, smooth_in

#: A search may take so many steps more than the longest axis of the equations' arrays.
_SPARE_STEPS = 128
TOO_LONG = (
    f"a loop in the equations compares the time or the state more than {_SPARE_STEPS} "
    "times, so its jumps cannot be followed; use %, floor or searchsorted instead; status"
)


def with_fixed_searches(equations: Traced) -> Traced:
    """The same equations, in which each loop that searches is a scan of a fixed length."""
    smooth = smooth_in(toposort(equations.results, equations.holds), {*equations.params})
    return equations.part(_Fixer(smooth, equations).run(equations.results, equations.holds))


def varies(size: Dim, equations: Traced) -> bool:
    """Whether a size within the equations may change in the course of a solution."""
    around = frozenset().union(*(x.scope for x in equations.results)) - {equations.binder}
    return any(x.scope - around for x in sizes.computed_in([size]))


def longest_search(equations: Traced) -> Dim:
    """How large a size that varies may become."""
    read = (dep for x in toposort(equations.results, equations.holds) for dep in x.deps)
    axes = (dim for x in read if isinstance(x, Expr) for dim in x.shape)
    fixed = [dim for dim in dict.fromkeys(axes) if not sizes.computed_in([dim])]
    return functools.reduce(sizes.maximum, [0, *fixed]) + _SPARE_STEPS


def _inside(node: Compound) -> list[Node]:
    nodes = [x for body in node.bodies for x in body.nodes]
    return [*nodes, *(y for x in nodes if isinstance(x, Compound) for y in _inside(x))]


class _Fixer(Rewriter):
    def __init__(self, smooth: set[Node], equations: Traced) -> None:
        super().__init__({})
        self.smooth, self.equations = smooth, equations

    def _is_search(self, node: Node) -> bool:
        """Whether `node` compares what varies, other than to see an iteration converge."""
        is_ragged = isinstance(node, Loop) and varies(node.length, self.equations)
        if not is_ragged and type(node) is not While:
            return False
        assert isinstance(node, Loop | While)
        tests = (x for x in _inside(node) if isinstance(x, Expr) and x.op.name in JUMPS)
        compared = {x for test in tests for x in test.inputs}
        if isinstance(node, Loop):
            return not compared.isdisjoint(self.smooth)
        iterates: set[Node] = set()
        for new, *params in zip(
            node.step.results, *(b.params[1:] for b in node.bodies), strict=True
        ):
            if new in self.smooth and not self._only_shifts(new, params[1]):
                iterates.update(params)
        for body in node.bodies:
            smooth_in(body.nodes, iterates)
        return not compared.isdisjoint(self.smooth) and compared.isdisjoint(iterates)

    def _only_shifts(self, new: Expr, old: Expr) -> bool:
        while new.op.name == "label":
            (new,) = new.inputs
        is_sum = is_call(new, "add") or is_call(new, "subtract")
        return new is old or (is_sum and new.inputs[0] is old and new.inputs[1] not in self.smooth)

    def reaches_into(self, node: Compound) -> bool:
        return any(map(self._is_search, _inside(node)))

    def compound(self, node: Compound) -> Sequence[Expr]:
        results = super().compound(node)
        if not self._is_search(node):
            return results
        assert isinstance(results[0].op, Result)
        loop, length = results[0].op.source, longest_search(self.equations)
        assert isinstance(loop, Loop | While)
        return _padded(loop, length) if isinstance(loop, Loop) else _as_scan(loop, length)


def _padded(loop: Loop, length: Dim) -> list[Expr]:
    """The results of a loop, from one that idles until it has taken `length` steps."""
    steps = size_value(loop.length)
    steps = length - NonNegative(TOO_LONG, RuntimeError)(cast(length - steps, INT64))

    def advance(carries: list[Expr], i: Expr) -> tuple[Any, Any]:
        def step() -> list[Expr]:
            elements = [Gather()(x, i) for x in loop.sequences]
            return instantiate(loop.body, [i, *carries, *elements], loop.body.results)

        results = cond(i < steps, step, lambda: [*carries, *map(zeros_of, loop.outputs)])
        return results[: len(carries)], results[len(carries) :]

    inits = [carry.init for carry in loop.carries]
    last, stacks = scan(advance, inits, arange(length), reverse=loop.header.reverse, name=loop.name)
    return [*last, *(slice_axis(x, 0, 0, loop.length) for x in stacks)]


def _as_scan(loop: While, length: Dim) -> list[Expr]:
    def advance(steps: Expr, carries: list[Expr]) -> tuple[Any, ...]:
        def step() -> tuple[Any, ...]:
            return True, steps + 1, instantiate(loop.step, [steps, *carries], loop.step.results)

        (holds,) = instantiate(loop.test, [steps, *carries], loop.test.results)
        return cond(holds, step, lambda: (False, steps, carries))  # type: ignore[no-any-return]

    (is_unfinished, steps, carries), _ = scan(
        lambda now, _: (cond(now[0], lambda: advance(*now[1:]), lambda: now), None),
        (constant(True), constant(0), list(loop.inits)),
        length=length,
        name=loop.name,
    )
    is_sound = NonNegative(TOO_LONG, RuntimeError)(where(is_unfinished, -1, 0)) == 0
    inits = [*loop.inits, constant(0)]
    pairs = zip([*carries, steps], inits, strict=True)
    return [where(spread(is_sound, x.shape), x, init) for x, init in pairs]
