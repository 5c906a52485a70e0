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
from symtensor.expr.graph import Body, Compound, Result, all_nodes, toposort, users_of
from symtensor.expr.leaves import parameter, size_value
from symtensor.expr.node import Expr, Node
from symtensor.expr.primitives import maths
from symtensor.expr.primitives.arranging import concatenate, flip, full, ravel
from symtensor.expr.primitives.checks import NonNegative
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.promotion import Cast, cast
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.routines import Argsort
from symtensor.expr.primitives.shapes import (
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
from symtensor.solve.landmarks import WAVES, landmarks, shaping
from symtensor.solve.searches import TOO_LONG, longest_search, varies, with_fixed_searches
from symtensor.solve.variation import (
    COMPARISONS,
    ROUNDINGS,
    extreme_tested,
    is_kink,
    may_switch,
    smooth_in,
)

#: The mode of a switch that follows its argument.
FREE = np.nan
#: The mode of a switch on whose edge the solution rests. A sign then takes a mode between 0 and 1,
#: which holds it at zero while its argument is within that distance. Any other is set free.
RESTING = np.inf

_QUOTIENTS = {"floor_divide": "floor", "remainder": "floor", "fmod": "trunc"}
#: The kinks in a larger array of the state, such as a layer of a network, are many, and only
#: higher derivatives need the solver to stop there.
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


def with_switches(equations: Traced, holds_all: bool) -> tuple[Switched | None, bool]:
    """Equations of a state and a time with their switches held, or None if they have none.

    Unless it `holds_all`, it leaves out the kinks of large arrays. It says whether there were any.
    """
    equations = with_fixed_searches(equations)
    y, t = equations.params
    nodes = toposort(equations.results, equations.holds)
    holder = _Holder(equations, nodes, smooth_in(nodes, {y, t}), smooth_in(nodes, {y}), holds_all)
    results = holder.run(equations.results, equations.holds)
    if not holder.found:
        return None, holder.has_left_kinks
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
    return Switched(held, held.part(levels), held.part(margins), on_state), holder.has_left_kinks


class _Holder(Rewriter):
    def __init__(
        self,
        equations: Traced,
        nodes: Sequence[Node],
        smooth: set[Node],
        on_state: set[Node],
        holds_all: bool,
    ) -> None:
        super().__init__({})
        self.equations, self.smooth, self.on_state = equations, smooth, on_state
        self.holds_all, self.has_left_kinks = holds_all, False
        self.users = users_of(all_nodes(equations.results))
        #: What goes into a switch, or into a pulse in time.
        self.shaping: set[Node] = set()
        shaping(nodes, lambda x: self._is_switch(x) or self._is_pulse(x), self.shaping)
        self.found: list[_Switch] = []
        #: The lengths of the loops around the present body, and the indices of their steps.
        self.lengths: Shape = ()
        self.indices: tuple[Expr, ...] = ()
        #: The switches of each body of the compound that is being rebuilt.
        self.inner: list[list[_Switch]] = []
        self.signs: dict[Expr, Expr] = {}

    def expr(self, node: Expr) -> Expr:
        if not self._varies(node):
            return super().expr(node)
        if node in self.shaping and not self._is_one_of_many(node):
            self._stop_at_landmarks(node)
        if not self._is_switch(node):
            return super().expr(node)
        new = cast(self._held(node, *map(self.operand, node.inputs)), node.dtype)
        inherit(new, node)
        return new

    def _varies(self, node: Expr) -> bool:
        return not self.smooth.isdisjoint(node.inputs) and node.inputs[0].dtype.kind == "f"

    def _is_one_of_many(self, node: Expr) -> bool:
        is_many = not isinstance(node.size, int) or node.size > _MOST_KINKS
        return is_many and not self.on_state.isdisjoint(node.inputs)

    def _is_switch(self, node: Expr) -> bool:
        users = self.users.get(node, ())
        if not self._varies(node) or not may_switch(node, users, self.smooth):
            return False
        is_left = not self.holds_all and self._is_one_of_many(node) and is_kink(node, users)
        self.has_left_kinks |= is_left
        return not is_left

    def _is_pulse(self, node: Expr) -> bool:
        is_of_time = self._varies(node) and self.on_state.isdisjoint(node.inputs)
        return is_of_time and bool(landmarks(node, self.smooth))

    def _stop_at_landmarks(self, node: Expr) -> None:
        """Add switches that nothing reads."""
        levels = landmarks(node, self.smooth)
        for x in [self.operand(x) for x in dict.fromkeys(node.inputs) if x in self.smooth]:
            if node.op.name in WAVES:
                self._rounded(node, WAVES[node.op.name], x / np.pi)
            elif levels:
                excess = x[..., None] - np.array(levels)
                self._tested(node, excess > 0, excess)

    def _held(self, node: Expr, a: Expr, *rest: Expr) -> Expr:
        if isinstance(node.op, Cast):
            return self._rounded(node, "trunc", a)
        if isinstance(node.op, Argsort):
            return self._order(node, a)
        name, b = node.op.name, rest[0] if rest else a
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
        if name in ("signbit", "copysign"):
            is_negative = self._is_negative(node, b)
            return is_negative if name == "signbit" else where(is_negative, -abs(a), abs(a))
        if name == "arctan2":
            turns = cast(maths.signbit(a), a.dtype) - cast(self._is_negative(node, a), a.dtype)
            return node.op(a, b) + where(b < 0, 2 * np.pi * turns, 0)
        return self._through_poles(node) if name == "arctan" else self._extreme(node, a, b)

    def _is_negative(self, node: Expr, x: Expr) -> Expr:
        return self._tested(node, maths.signbit(x), -x)

    def _through_poles(self, node: Expr) -> Expr:
        """The arctan of a tangent or a quotient, which goes on smoothly where that has a pole."""
        (source,) = node.inputs
        a, *rest = map(self.operand, source.inputs)
        if not rest:
            return a - np.pi * cast(self._rounded(node, "rint", a / np.pi), a.dtype)
        side = cast(where(self._is_negative(node, rest[0]), -1, 1), a.dtype)
        return maths.arctan2(side * a, side * rest[0])

    def _order(self, node: Expr, x: Expr) -> Expr:
        """An argsort, from a held comparison of each pair."""
        ranks = node.op(cast(node.op(x), FLOAT64))
        is_above = ranks[..., None] > ranks[..., None, :]
        held = self._tested(node, is_above, x[..., None] - x[..., None, :])
        return node.op(cast(held, FLOAT64).sum(-1))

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

    def _extreme(self, node: Expr, x: Expr, extreme: Expr) -> Expr:
        """The test by which argmax finds the largest elements, or argmin the smallest."""
        op = extreme_tested(node)
        assert op is not None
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
        self.found, self.signs = [], {}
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
