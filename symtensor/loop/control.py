"""The nodes behind `cond` and `while_loop`."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from symtensor.expr.dtypes import INT64
from symtensor.expr.graph import Body, Compound, Evaluator, Mapper
from symtensor.expr.leaves import Constant, Parameter, parameter
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.op import Type
from symtensor.expr.origin import building_for, located
from symtensor.expr.primitives.markers import Pin, unpinned
from symtensor.expr.pruning import needed_in, prune
from symtensor.expr.rewrite import Rewriter, inherit
from symtensor.expr.size import computed_in
from symtensor.loop.loop import Step

_BRANCH = "a branch of cond"


def branch_token() -> Expr:
    """The one parameter of a branch. It has no value: nodes are pinned to it to stay inside."""
    return parameter(Binder(_BRANCH), INT64, ())


def is_branch_token(x: Expr) -> bool:
    """Whether `x` is the parameter of a branch."""
    return isinstance(x.op, Parameter) and all(binder.description == _BRANCH for binder in x.scope)


class Cond(Compound):
    """The results of the first body if `predicate` holds, else those of the second."""

    def __init__(self, predicate: Expr, if_true: Body, if_false: Body) -> None:
        self.predicate = predicate
        types = [x.type for x in if_true.results]
        assert types == [x.type for x in if_false.results]
        super().__init__([predicate], [if_true, if_false], types)
        self.name = "cond"

    def rebuild(self, mapper: Mapper) -> Sequence[Expr]:
        tokens = [[branch_token()] for _ in self.bodies]
        bodies = (Body(t, mapper.body(b, t)) for b, t in zip(self.bodies, tokens, strict=True))
        return Cond(mapper.operand(self.predicate), *bodies).results

    def needed_for(self, used: Set[int]) -> set[Node]:
        sides = (needed_in(body.binder, (body.results[i] for i in used)) for body in self.bodies)
        return set[Node]([self.predicate]).union(*sides)

    def pruned(self, used: set[int]) -> dict[int, Expr] | None:
        kept = sorted(used)
        results = [prune([body.results[i] for i in kept], body.binder) for body in self.bodies]
        if all(map(Body.gives, self.bodies, results)):
            return None
        bodies = map(Body, (body.params for body in self.bodies), results)
        with building_for(self.origin):
            return dict(zip(kept, Cond(self.predicate, *bodies).results, strict=True))

    def simplified(self) -> Sequence[Expr] | None:
        if isinstance(self.predicate.op, Constant) and not self.scope:
            return released(self.bodies[0 if self.predicate.op.value else 1])
        # An array that both branches pass on is not theirs to copy.
        pairs = zip(*(map(unpinned, body.results) for body in self.bodies), strict=True)
        same = {i: a for i, (a, b) in enumerate(pairs) if a is b and a.shape}
        if not same:
            return None
        others = self.pruned(set(range(len(self.types))) - set(same)) or {}
        return [x for _, x in sorted((same | others).items())]

    def parts_of(self, index: int) -> list[Sequence[Expr]]:
        return [[body.results[index]] for body in self.bodies]

    def role_of(self, index: int) -> int | None:
        return None

    def evaluate(self, evaluator: Evaluator) -> Sequence[Any]:
        return evaluator.run(self.bodies[0 if evaluator.value(self.predicate) else 1], [None])


class _Release(Rewriter):
    """Drops the pins that hold nodes in one body."""

    def __init__(self, token: Expr) -> None:
        super().__init__({})
        self.token = token

    def expr(self, node: Expr) -> Expr:
        if isinstance(node.op, Pin) and node.inputs[1] is self.token:
            return self.operand(node.inputs[0])
        return super().expr(node)

    def reaches_into(self, node: Compound) -> bool:
        return any(x is self.token for x in node.free)


def released(body: Body, roots: Sequence[Expr] | None = None) -> list[Expr]:
    """Nodes of a body, by default its results, as they are without the pins to that body."""
    return _Release(body.params[0]).run(body.results if roots is None else roots, body.holds)


class While(Compound):
    """Steps while a test holds. Its results are the last carries, then the number of steps.

    Both bodies take the number of steps so far and the carries. `limit` is an int64 Scalar.
    """

    name: str
    failure = "while_loop reached max_steps={0} and its condition still holds"

    def __init__(
        self, name: str, inits: Sequence[Expr], test: Body, step: Body, limit: Expr | None
    ) -> None:
        self.inits, self.test, self.step, self.limit = tuple(inits), test, step, limit
        types = [x.type for x in inits]
        assert types == [x.type for x in step.results[: len(inits)]]
        operands = [*inits, *([] if limit is None else [limit])]
        super().__init__(operands, [test, step], [*types, Type(INT64, ())])
        self.name = name

    def rebuild(self, mapper: Mapper) -> Sequence[Expr]:
        return self.rebuilt_on(mapper, [mapper.operand(init) for init in self.inits]).results

    def rebuilt_on(self, mapper: Mapper, inits: list[Expr]) -> While:
        """A copy with new parameters, typed by new starting values."""
        bodies = []
        for body in self.bodies:
            step = Step(self.name)
            params = [step.index, *map(step.like, inits)]
            for new, old in zip(params, body.params, strict=True):
                inherit(new, old)
            bodies.append(Body(params, mapper.body(body, params)))
        limit = None if self.limit is None else mapper.operand(self.limit)
        return type(self)(self.name, inits, bodies[0], bodies[1], limit)

    def others_for(self, used: Set[int]) -> dict[int, Expr]:
        """For those of the `used` results that follow the number of steps, what the step gives."""
        return {}

    def needed_for(self, used: Set[int]) -> set[Node]:
        tested = needed_in(self.test.binder, self.test.results)
        params = self.step.params[1:]
        ends = (x for i, x in enumerate(params) if i in used or self.test.params[i + 1] in tested)
        nexts = dict(zip(params, self.step.results, strict=False))
        needed = needed_in(self.step.binder, [*ends, *self.others_for(used).values()], nexts)
        given = [init for param, init in zip(params, self.inits, strict=True) if param in needed]
        sizes = computed_in(dim for x in given for dim in x.shape)
        return needed.union(tested, given, sizes, self.operands[len(params) :])

    def pruned(self, used: set[int]) -> dict[int, Expr] | None:
        count, needed = len(self.inits), self.needed_for(used)
        order = [i for i in range(count) if self.step.params[i + 1] in needed]

        def part(body: Body, results: Sequence[Expr]) -> Body:
            params = [body.params[0], *(body.params[i + 1] for i in order)]
            return Body(params, prune(results, body.binder))

        test = part(self.test, self.test.results)
        others = self.others_for(used)
        step = part(self.step, [*(self.step.results[i] for i in order), *others.values()])
        if self.test.gives(test.results) and self.step.gives(step.results):
            return None
        with building_for(self.origin):
            kind = type(self) if others else While
            smaller = kind(self.name, [self.inits[i] for i in order], test, step, self.limit)
        return dict(zip([*order, count, *others], smaller.results, strict=True))

    def evaluate(self, evaluator: Evaluator) -> Sequence[Any]:
        state, steps = [evaluator.value(init) for init in self.inits], np.int64(0)
        while evaluator.run(self.test, [steps, *state])[0]:
            if self.limit is not None and steps >= evaluator.value(self.limit):
                raise located(RuntimeError, self.failure.format(steps), self.origin)
            state, steps = evaluator.run(self.step, [steps, *state]), steps + 1
        return [*state, steps]

    @property
    def can_fail(self) -> bool:  # type: ignore[override]
        # It may never end, so it must not run for a loop or branch that does not.
        return True
