"""Finding where equations jump, and holding each jump on one side, so that a step sees none.

A switch is a comparison, a sign or a rounding of something that varies smoothly with the time or
the state. Its mode is the value at which it is held.
Its margin is how far the argument is inside the range of that mode, and is negative beyond it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symtensor.expr.dtypes import FLOAT64, INT64
from symtensor.expr.graph import Body, Compound, Result, toposort, users_of
from symtensor.expr.leaves import parameter, size_value
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import concatenate, flip, full, ravel
from symtensor.expr.primitives.checks import NonNegative
from symtensor.expr.primitives.elementwise import Elementwise, where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.promotion import Cast, cast
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Reshape,
    SliceUpdate,
    reshaped,
    slice_axis,
    spread,
)
from symtensor.expr.rewrite import Rewriter, inherit, size_of_scalar
from symtensor.expr.size import Dim, Shape
from symtensor.loop.control import Cond
from symtensor.loop.loop import Loop
from symtensor.solve.equations import Traced
from symtensor.solve.searches import TOO_LONG, longest_search, varies, with_fixed_searches
from symtensor.solve.variation import COMPARISONS, ROUNDINGS, is_kink, smooth_in

#: The mode of a switch that follows its argument.
FREE = np.nan
#: The mode of a switch on whose edge the solution rests. A sign then takes a mode between 0 and 1,
#: which holds it at zero while its argument is within that distance. Any other is set free.
RESTING = np.inf

_QUOTIENTS = {"floor_divide": "floor", "remainder": "floor", "fmod": "trunc"}
#: The solver does not stop at the kinks in a larger array of the state, such as a layer of a
#: network. They are too many, and the equations do not jump there.
_MOST_KINKS = 32


class Switched(NamedTuple):
    """Equations whose last parameter holds the modes of their switches, as do these vectors."""

    equations: Traced
    #: The mode that each switch has taken.
    levels: Traced
    margins: Traced
    #: Whether each depends on the state, and not on the time alone.
    on_state: Expr


class _Switch(NamedTuple):
    #: A parameter, with one axis more than the switch for each loop around it.
    modes: Expr
    level: Expr
    margin: Expr
    on_state: bool


def with_switches(equations: Traced) -> Switched | None:
    """Equations of a state and a time, with their switches held. None if they have none."""
    equations = with_fixed_searches(equations)
    y, t = equations.params
    nodes = toposort(equations.results, equations.holds)
    holder = _Holder(equations, smooth_in(nodes, {y, t}), smooth_in(nodes, {y}), users_of(nodes))
    results = holder.run(equations.results, equations.holds)
    if not holder.found:
        return None
    modes = parameter(equations.binder, FLOAT64, (sum(x.level.size for x in holder.found),))
    start: Dim = 0
    parts = {}
    for switch in holder.found:
        size = switch.level.size
        parts[switch.modes] = reshaped(slice_axis(modes, 0, start, size), switch.modes.shape)
        start += size
    levels = concatenate([ravel(x.level) for x in holder.found])
    margins = concatenate([ravel(x.margin) for x in holder.found])
    *results, levels, margins = Rewriter(parts).run([*results, levels, margins], equations.holds)
    held = Traced(equations.binder, [y, t, modes], results)
    on_state = concatenate([full(x.level.size, x.on_state) for x in holder.found])
    return Switched(held, held.part(levels), held.part(margins), on_state)


class _Holder(Rewriter):
    def __init__(
        self,
        equations: Traced,
        smooth: set[Node],
        on_state: set[Node],
        users: dict[Node, list[Node]],
    ) -> None:
        super().__init__({})
        self.equations, self.smooth, self.on_state, self.users = equations, smooth, on_state, users
        self.found: list[_Switch] = []
        #: The lengths of the loops around the present body, and the indices of their steps.
        self.lengths: Shape = ()
        self.indices: tuple[Expr, ...] = ()
        #: The switches of each body of the compound that is being rebuilt.
        self.inner: list[list[_Switch]] = []
        self.signs: dict[Expr, Expr] = {}

    def expr(self, node: Expr) -> Expr:
        if self.smooth.isdisjoint(node.inputs) or node.inputs[0].dtype.kind != "f":
            return super().expr(node)
        new = self._held(node, *map(self.operand, node.inputs))
        if new is None:
            return super().expr(node)
        new = cast(new, node.dtype)
        inherit(new, node)
        return new

    def _held(self, node: Expr, a: Expr, *rest: Expr) -> Expr | None:
        if isinstance(node.op, Cast) and node.dtype.kind in "iu":
            return self._rounded(node, "trunc", a)
        if not isinstance(node.op, Elementwise):
            return None
        name, b = node.op.function, rest[0] if rest else a
        is_many = not isinstance(node.size, int) or node.size > _MOST_KINKS
        if (
            is_many
            and not self.on_state.isdisjoint(node.inputs)
            and is_kink(node, self.users.get(node, ()))
        ):
            return None
        if name in COMPARISONS:
            return self._tested(node, node.op(a, b), a - b if COMPARISONS[name] > 0 else b - a)
        if name in ROUNDINGS:
            return self._rounded(node, name, a)
        if name in _QUOTIENTS:
            whole = cast(self._rounded(node, _QUOTIENTS[name], a / b), a.dtype)
            return whole if name == "floor_divide" else where(whole == 0, a, (a / b - whole) * b)
        if name in ("sign", "absolute"):
            side = self._sign(node, a)
            return side if name == "sign" else where(side == 0, 0, side * a)
        if name in ("maximum", "minimum"):
            side = self._sign(node, a - b if name == "maximum" else b - a)
            return where(side > 0, a, where(side < 0, b, a / 2 + b / 2))
        if name == "signbit" or (name == "copysign" and node.inputs[1] in self.smooth):
            is_negative = self._tested(node, maths.signbit(b), -b)
            return is_negative if name == "signbit" else where(is_negative, -abs(a), abs(a))
        return self._extreme(node, a, b) if name == "equal" else None

    def _level(
        self, node: Expr, fresh: Expr, margin_for: Callable[[Expr], Expr], at_rest: Any = FREE
    ) -> Expr:
        """Add a switch that would be `fresh` if it were not held, and return its value."""
        shape = fresh.shape
        room = tuple(
            longest_search(self.equations) if varies(n, self.equations) else n for n in shape
        )
        modes = parameter(self.equations.binder, FLOAT64, self.lengths + room)
        mode = Gather()(modes, *self.indices) if self.indices else modes
        for axis, (size, most) in enumerate(zip(shape, room, strict=True)):
            if size != most:
                # An axis whose size varies is cut from the far end, after a check that it fits.
                spare = NonNegative(TOO_LONG, RuntimeError)(cast(size_value(most - size), INT64))
                mode = flip(slice_axis(flip(mode, axis), axis, size_of_scalar(spare), size), axis)
        is_held = maths.isfinite(mode)
        value = where(is_held, mode, cast(fresh, FLOAT64))
        margin = where(is_held, cast(margin_for(mode), FLOAT64), 1.0)
        level = where(mode == RESTING, at_rest, value)
        if room != shape:
            write = SliceUpdate((0,) * len(room), (1,) * len(room), accumulate=False)
            level, margin = write(full(room, FREE), level), write(full(room, 1.0), margin)
        self.found.append(_Switch(modes, level, margin, not self.on_state.isdisjoint(node.inputs)))
        return value

    def _tested(self, node: Expr, holds: Expr, excess: Expr) -> Expr:
        return self._level(node, holds, lambda mode: where(mode > 0, excess, -excess)) > 0

    def _sign(self, node: Expr, x: Expr) -> Expr:
        # In sign(x) * sqrt(abs(x)), both must change together.
        if x not in self.signs:

            def margin_for(mode: Expr) -> Expr:
                return where(abs(mode) < 1, mode - abs(x), mode * x)

            value = self._level(node, maths.sign(x), margin_for, maths.minimum(4 * abs(x), 0.5))
            self.signs[x] = cast(maths.trunc(value), x.dtype)
        return self.signs[x]

    def _rounded(self, node: Expr, name: str, x: Expr) -> Expr:
        def margin_for(mode: Expr) -> Expr:
            below = {"floor": 0, "ceil": 1, "rint": 0.5, "trunc": mode <= 0}[name]
            above = {"floor": 1, "ceil": 0, "rint": 0.5, "trunc": mode >= 0}[name]
            return maths.minimum(x - (mode - below), mode + above - x)

        return self._level(node, getattr(maths, name)(x), margin_for)

    def _extreme(self, node: Expr, x: Expr, extreme: Expr) -> Expr | None:
        """The test by which argmax finds the largest elements, or argmin the smallest."""
        source = node.inputs[1]
        while isinstance(source.op, Broadcast | Reshape):
            (source,) = source.inputs
        op = source.op
        is_extreme = isinstance(op, Reduce) and op.kind in ("max", "min")
        if not is_extreme or source.inputs[0] is not node.inputs[0]:
            return None
        assert isinstance(op, Reduce)
        score = x if op.kind == "max" else -x

        def margin_for(mode: Expr) -> Expr:
            best = Reduce("max", op.axes)(where(mode > 0, score, -np.inf))
            lead = spread(best, x.shape, (i for i in range(x.ndim) if i not in op.axes)) - score
            return where(mode > 0, -lead, lead)

        return self._level(node, x == extreme, margin_for) > 0

    def compound(self, node: Compound) -> Sequence[Expr]:
        length = node.length if isinstance(node, Loop) else 0
        if not isinstance(node, Cond | Loop) or varies(length, self.equations):
            plain = Rewriter({x: self.operand(x) for x in node.deps if isinstance(x, Expr)})
            return node.rebuild(plain)
        around, self.inner = self.lengths, []
        self.lengths += (length,) if isinstance(node, Loop) else ()
        results = node.rebuild(self)
        self.lengths = around
        if not any(self.inner):
            return results
        assert isinstance(results[0].op, Result)
        new = results[0].op.source
        switches = [switch for found in self.inner for switch in found]
        if isinstance(new, Loop):
            extras = [x for switch in switches for x in (switch.level, switch.margin)]
            results = new.variant(outputs=[*new.outputs, *extras]).results
        else:
            assert isinstance(new, Cond)
            bodies = (
                Body(body.params, [*body.results, *_in_branch(switches, own)])
                for body, own in zip(new.bodies, self.inner, strict=True)
            )
            results = Cond(new.predicate, *bodies).results
        extra = iter(results[len(node.results) :])
        self.found += [x._replace(level=next(extra), margin=next(extra)) for x in switches]
        return results[: len(node.results)]

    def run_body(self, body: Body) -> list[Expr]:
        self.found, self.signs, self.users = [], {}, users_of(body.nodes)
        self.inner.append(self.found)
        if len(self.indices) < len(self.lengths):
            self.indices += (self.operand(body.params[0]),)
        return super().run_body(body)


def _in_branch(switches: list[_Switch], own: list[_Switch]) -> Iterable[Expr]:
    """The levels and margins as one branch gives them. It leaves those of the other free."""
    for switch in switches:
        if any(switch is x for x in own):
            yield from (switch.level, switch.margin)
        else:
            yield from (full(switch.level.shape, value) for value in (FREE, 1.0))
