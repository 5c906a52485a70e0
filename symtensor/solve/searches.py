"""Giving a while loop that searches, as for the dose that is running, a fixed number of steps.

Each of its tests is a switch, and the solver needs to know how many switches there are.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from symtensor.expr import size as sizes
from symtensor.expr.graph import Compound, Result, toposort
from symtensor.expr.leaves import constant
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives.checks import NonNegative
from symtensor.expr.primitives.elementwise import is_call, where
from symtensor.expr.primitives.shapes import spread
from symtensor.expr.rewrite import Rewriter, instantiate
from symtensor.loop.branching import cond
from symtensor.loop.control import While
from symtensor.loop.recording import Recording
from symtensor.loop.scan import scan
from symtensor.solve.equations import Traced
from symtensor.solve.variation import COMPARISONS, smooth_in

#: A search may take so many steps more than the longest axis of the arrays that it reads.
_SPARE_STEPS = 128
_TOO_LONG = (
    f"a while loop in the equations compares the time or the state more than {_SPARE_STEPS} "
    "times, so its jumps cannot be followed; use %, floor or searchsorted instead; status"
)


def with_fixed_searches(equations: Traced) -> Traced:
    """The same equations, in which each while loop that searches is a scan."""
    smooth = smooth_in(toposort(equations.results, equations.holds), {*equations.params})
    return equations.part(_Fixer(smooth).run(equations.results, equations.holds))


def _inside(node: Compound) -> list[Node]:
    nodes = [x for body in node.bodies for x in body.nodes]
    return [*nodes, *(y for x in nodes if isinstance(x, Compound) for y in _inside(x))]


class _Fixer(Rewriter):
    def __init__(self, smooth: set[Node]) -> None:
        super().__init__({})
        self.smooth = smooth

    def _is_search(self, node: Node) -> bool:
        """Whether `node` compares what varies, other than to see an iteration converge."""
        if not isinstance(node, While) or isinstance(node, Recording):
            return False
        tests = (x for x in _inside(node) if isinstance(x, Expr) and x.op.name in COMPARISONS)
        compared = {x for test in tests for x in test.inputs}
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
        assert isinstance(results[0].op, Result) and isinstance(results[0].op.source, While)
        return _as_scan(results[0].op.source)


def _as_scan(loop: While) -> list[Expr]:
    axes = (dim for x in loop.free for dim in x.shape if not sizes.computed_in([dim]))
    length = functools.reduce(sizes.maximum, [0, *axes]) + _SPARE_STEPS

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
    is_sound = NonNegative(_TOO_LONG, RuntimeError)(where(is_unfinished, -1, 0)) == 0
    inits = [*loop.inits, constant(0)]
    pairs = zip([*carries, steps], inits, strict=True)
    return [where(spread(is_sound, x.shape), x, init) for x, init in pairs]
