"""A differential equation as the adaptive solver and its adjoint see it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symtensor.backprop.subgraph import Subgraph
from symtensor.backprop.with_rule import WithRule
from symtensor.expr.dtypes import FLOAT64, DType
from symtensor.expr.graph import all_nodes
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.op import Type
from symtensor.expr.origin import located
from symtensor.expr.primitives.markers import StopGradient
from symtensor.expr.primitives.maths import sign
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact
from symtensor.solve.equations import Packing, Traced, called
from symtensor.solve.probes import Probed
from symtensor.solve.switches import with_switches

Equations = Callable[[Any, Expr], Any]


class System:
    """The slope and the event as functions of a flat state and a float64 time.

    If there are switches, each function takes their modes too. The kinks of large arrays are
    switches only if it `holds_all`.
    """

    def __init__(
        self,
        f: Equations,
        packing: Packing,
        time_dtype: DType,
        event: Equations | None,
        holds_all: bool,
    ) -> None:
        def both(y: Expr, t: Expr) -> list[Expr]:
            state, time = packing.unpack(y, are_named=True), cast(t, time_dtype)
            slope = packing.pack(called(f, state, time), "a slope")
            return [slope] if event is None else [slope, _side_of(called(event, state, time))]

        self.start = packing.start
        call = Subgraph()
        equations = Traced.of(both, state=self.start.type, t=Type(FLOAT64, ()))
        #: Whether nothing in the slope hides a derivative, or gives one of its own.
        self.has_true_derivatives = not any(
            isinstance(x, Expr) and (isinstance(x.op, StopGradient | WithRule) or x.op.is_opaque)
            for x in all_nodes(equations.results)
            if x.scope and call.holds(x)
        )
        self.switches, self.has_free_kinks = with_switches(equations, holds_all)
        equations = self.switches.equations if self.switches else equations
        self.slope = equations.part(equations.results[0])
        #: The sign of the event's function.
        self.side = equations.part(equations.results[1]) if event and self.switches else None
        self.probed = Probed(self.slope, call, self.start)


def _side_of(returned: Any) -> Expr:
    value = inexact(as_expr(returned))
    if value.shape or value.dtype.kind != "f":
        raise located(TypeError, f"event must return a real Scalar, not {describe(value)}")
    return cast(sign(value), FLOAT64)
