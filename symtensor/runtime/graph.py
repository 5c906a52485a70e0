"""What a function computes, checked and made ready for any back end."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from symtensor.backprop.stabilising import stabilise
from symtensor.expr import tree
from symtensor.expr.collective_order import order_collectives
from symtensor.expr.failures import with_nan_for_failures
from symtensor.expr.graph import all_nodes, requirements_of, toposort
from symtensor.expr.leaves import Parameter, Shared, Variable, as_expr, tensor
from symtensor.expr.node import Expr, describe, is_weak
from symtensor.expr.origin import located
from symtensor.expr.patch import Patch
from symtensor.expr.pickling import reduce_holder
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import adopt_dtype
from symtensor.expr.recomputed_prints import without_repeated_prints
from symtensor.expr.size import Requirement, Size, Symbol, leaves_of
from symtensor.loop.deferring import defer_failures


class FunctionGraph:
    """The graph of a function, with its inputs checked and its formulas stabilised.

    `roots` holds the outputs, followed by the new values of the `updated` shared variables. They
    depend on nothing but `inputs` and `shared`.
    """

    #: Whether every call is known to have so few steps that loops can keep more of their values.
    has_short_loops = False
    #: About what the named sizes are, if calls may be so large that their loops need checkpoints.
    likely_sizes: dict[Symbol, int] | None = None

    def __init__(
        self,
        inputs: Any,
        outputs: Any,
        updates: Any = None,
        givens: Any = None,
        on_singular: str = "raise",
    ) -> None:
        if on_singular not in ("raise", "nan"):
            raise located(ValueError, f'on_singular is "raise" or "nan", not {on_singular!r}')
        given = _checked_inputs(inputs)
        leaves, self.structure = tree.flatten(outputs)
        assigned = _checked_updates(updates)
        self.updated = list(assigned)
        roots = [*map(as_expr, leaves), *assigned.values()]
        for root in roots:
            root.learn_alias()
        if givens:
            roots = Patch(dict(givens)).apply(roots)
        # An intermediate among the inputs cuts the graph there.
        cuts = {x: _stand_in(x, i) for i, x in enumerate(given) if not isinstance(x.op, Variable)}
        self.inputs = [cuts.get(x, x) for x in given]
        roots = Patch(cuts).apply(roots) if cuts else roots
        self.shared = self._check_leaves(roots)
        #: The sizes that arguments give, each with the first input and axis that has it.
        self.sizes: dict[Symbol, tuple[Expr, int]] = {}
        for x in self.inputs:
            for axis, dim in enumerate(x.shape):
                if isinstance(dim, Size) and isinstance(dim.atom, Symbol):
                    self.sizes.setdefault(dim.atom, (x, axis))
        self._check_sizes(roots)
        self.requirements = self.checkable(requirements_of(roots))
        roots = stabilise(order_collectives(roots))
        if on_singular == "nan":
            roots = with_nan_for_failures(roots)
        self.roots = defer_failures(without_repeated_prints(roots))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_holder(self, [*self.inputs, *self.updated, *self.roots])

    def checkable(self, needs: list[Requirement]) -> list[Requirement]:
        """The requirements that the shapes of the arguments decide."""

        def is_bound(need: Requirement) -> bool:
            sides = (need.left, need.right)
            return all(leaf in self.sizes for side in sides for leaf in leaves_of(side))

        return list(filter(is_bound, needs))

    def _check_leaves(self, roots: list[Expr]) -> list[Shared]:
        leaves = [x for x in toposort(roots) if isinstance(x, Expr) and not x.deps]
        for x in leaves:
            if isinstance(x.op, Parameter):
                (binder,) = x.scope
                raise located(
                    ValueError,
                    f"{describe(x)} exists only inside {binder.description}, from {x.origin}, "
                    "but is used outside it; return it from there instead",
                )
        known = set(self.inputs)
        missing = [x for x in leaves if isinstance(x.op, Variable) and x not in known]
        if missing:
            names = {x.name for x in self.inputs}
            twin = any(x.name in names for x in missing)
            raise located(
                ValueError,
                "the outputs need "
                + " and ".join(f"the variable {describe(x)} from {x.origin}" for x in missing)
                + ", missing from the inputs"
                + ("; an input has that name, but it is another variable" if twin else ""),
            )
        return [x for x in leaves if isinstance(x, Shared)]

    def _check_sizes(self, roots: list[Expr]) -> None:
        for node in [*self.inputs, *all_nodes(roots)]:
            if isinstance(node, Expr):
                dims = node.shape if node.op.name == "checked" else (*node.shape, *node.op.sizes())
            else:
                dims = (getattr(node, "length", 0),)
            for leaf in (leaf for dim in dims if isinstance(dim, Size) for leaf in leaves_of(dim)):
                if isinstance(leaf, Symbol) and leaf not in self.sizes:
                    raise located(
                        ValueError,
                        f"the size {leaf}, used at {node.origin}, is missing from the inputs: "
                        "no input has it as an axis",
                    )


def _checked_inputs(inputs: Any) -> list[Expr]:
    given = [inputs] if isinstance(inputs, Expr) else list(inputs)
    seen: set[Expr] = set()
    for x in given:
        if not isinstance(x, Expr):
            raise located(TypeError, f"an input must be a variable, not {x!r:.60}")
        if isinstance(x, Shared):
            raise located(TypeError, f"{describe(x)} is shared, so it is not an input; see givens")
        if x in seen:
            raise located(ValueError, f"{describe(x)} is listed twice among the inputs")
        seen.add(x)
    return given


def _stand_in(x: Expr, position: int) -> Expr:
    return tensor(x.name or f"input_{position}", x.shape, x.dtype)


def _checked_updates(updates: Any) -> dict[Shared, Expr]:
    assigned: dict[Shared, Expr] = {}
    for target, value in updates.items() if isinstance(updates, Mapping) else updates or ():
        if not isinstance(target, Shared):
            raise located(TypeError, f"only shared variables can be updated, not {target!r:.60}")
        if target in assigned:
            raise located(ValueError, f"{describe(target)} is updated twice")
        new = adopt_dtype(value, target.dtype) if is_weak(value) else as_expr(value)
        context = f"cannot update {describe(target)} with {describe(new)}"
        if new.dtype != target.dtype:
            raise located(TypeError, f"{context}: the dtypes differ")
        if new.ndim != target.ndim:
            raise located(ValueError, f"{context}: the ranks differ")
        assigned[target] = resize(new, target.shape, context)
    return assigned
