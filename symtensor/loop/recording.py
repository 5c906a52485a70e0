"""A while loop that keeps a record of some of its steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from functools import cached_property
from typing import Any

import numpy as np

from symtensor.expr import tree
from symtensor.expr.dtypes import INT64
from symtensor.expr.graph import Body, Evaluator, Result
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, Scalar, Tensor
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.rewrite import size_of_scalar
from symtensor.loop.confine import confine_traced
from symtensor.loop.control import While
from symtensor.loop.loop import Step
from symtensor.loop.tracing import trace_carries


class Recording(While):
    """A While whose step also gives a bool and some values, which are stacked where that holds.

    After the results of a While come the number of records and then the stacks, which have that
    many rows. It has no derivative.
    """

    @property
    def is_kept(self) -> Expr:
        """Whether a step is recorded."""
        return self.step.results[len(self.inits)]

    @property
    def records(self) -> tuple[Expr, ...]:
        """The values of one step."""
        return self.step.results[len(self.inits) + 1 :]

    @cached_property
    def results(self) -> tuple[Expr, ...]:
        made = list(super().results)

        def add(kind: type[Expr], dtype: Any, shape: Any) -> Expr:
            result = kind(Result(self, len(made)), (), dtype, shape)
            result.deps, result.scope, result.origin = (self,), self.scope, self.origin
            made.append(result)
            return result

        rows = size_of_scalar(add(Scalar, INT64, ()))
        for x in self.records:
            add(Tensor, x.dtype, (rows, *x.shape))
        return tuple(made)

    def others_for(self, used: Set[int]) -> dict[int, Expr]:
        count = len(self.inits)
        later = {i for i in used if i > count}
        return {i: self.step.results[i - 1] for i in sorted({count + 1, *later}) if later}

    def evaluate(self, evaluator: Evaluator) -> Sequence[Any]:
        count, steps = len(self.inits), np.int64(0)
        state, rows = [evaluator.value(init) for init in self.inits], []
        while evaluator.run(self.test, [steps, *state])[0]:
            results, steps = evaluator.run(self.step, [steps, *state]), steps + 1
            state = results[:count]
            if results[count]:
                rows.append(results[count + 1 :])
        stacks = (
            np.array([row[i] for row in rows], x.dtype).reshape(
                len(rows), *map(evaluator.size, x.shape)
            )
            for i, x in enumerate(self.records)
        )
        return [*state, steps, np.int64(len(rows)), *stacks]


def recorded_while(
    name: str, cond: Callable[[Any], Expr], body: Callable[[Any], tuple[Any, Any]], init: Any
) -> tuple[Any, Any]:
    """Run `carry, (is_kept, record) = body(carry)` while `cond(carry)` holds.

    This returns the last carry and the stacked records that were kept. No gradient passes them.
    """
    step, carries, structure, (is_kept, record) = trace_carries(
        name, init, "carry", lambda _, carry: body(carry)
    )
    records, layout = tree.flatten(record)
    results = [*(carry.next for carry in carries), as_expr(is_kept), *records]
    test = Step(name)
    params = [test.like(carry.init, carry.param.name) for carry in carries]
    loop = Recording(
        name,
        [carry.init for carry in carries],
        Body([test.index, *params], confine_traced([cond(structure.fill(params))], test.index)),
        Body([step.index, *(c.param for c in carries)], confine_traced(results, step.index)),
        None,
    )
    found = list(map(stop_gradient, loop.results))
    return structure.fill(found), layout.fill(found[len(carries) + 2 :])
