"""What all optimisers share: pairing parameters with gradients, and keeping state."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from symtensor.arguments.settings import NON_NEGATIVE, is_fixed_at, setting
from symtensor.expr import tree
from symtensor.expr.dtypes import is_inexact
from symtensor.expr.leaves import Shared, as_expr, shared
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import stack
from symtensor.expr.primitives.complex_parts import FromParts
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import cast

Updates = dict[Shared, Expr]


class Parameter:
    """One shared variable in a step. `value` and `gradient` are real: complex numbers are pairs."""

    def __init__(self, variable: Shared, gradient: Expr, label: str | None, updates: Updates):
        self._variable, self._label, self._updates = variable, label, updates
        self.value, self.gradient = _as_real(variable), _as_real(gradient)

    def state(self, name: str, initial: Any) -> Shared:
        """A new shared variable, named after the parameter unless that would be ambiguous."""
        return shared(initial, self._label and f"{self._label}.{name}")

    def accumulated(self, name: str, decay: Any, term: Expr, initial: float = 0.0) -> Expr:
        """The new value of a state that becomes `decay * state + term` in each step."""
        return self.advanced(state := self.slot(name, initial), decay * state + term)

    def slot(self, name: str, initial: float = 0.0) -> Shared:
        """A state with an element for each of the parameter's."""
        shape = [int(dim) for dim in self.value.shape]
        return self.state(name, np.full(shape, initial, self.value.dtype))

    def advanced(self, state: Shared, new: Expr) -> Expr:
        """`new`, which the step assigns to `state`."""
        self._updates[state] = new
        return new

    def assign(self, new: Expr) -> None:
        """Give the parameter its value after the step."""
        is_complex = self._variable.dtype.kind == "c"
        self.advanced(self._variable, FromParts()(new[..., 0], new[..., 1]) if is_complex else new)


class Step:
    """The parameters that have gradients, and the `updates` that are made for them."""

    def __init__(self, params: Any, grads: Any, weight_decay: Any, maximize: bool = False) -> None:
        self.updates: Updates = {}
        pairs = list(_pairs(params, grads))
        decay = setting(weight_decay, "weight_decay", NON_NEGATIVE)
        uses = Counter(variable.name for variable, _ in pairs)
        self.parameters = []
        for variable, gradient in pairs:
            gradient = -gradient if maximize else gradient
            gradient = gradient if is_fixed_at(decay, 0) else gradient + decay * variable
            is_distinct = uses[variable.name] == 1 and variable.name != "shared"
            label = variable.name if is_distinct else None
            self.parameters.append(Parameter(variable, gradient, label, self.updates))

    def number(self) -> Any:
        """The number of this step, from 1, as a weakly typed float64 Scalar."""
        if not self.parameters:
            return 1.0
        first = self.parameters[0]
        taken = first.state("step", np.int64(0))
        return setting(first.advanced(taken, taken + 1), "step")


def _as_real(x: Expr) -> Expr:
    return stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def _pairs(params: Any, grads: Any) -> Iterator[tuple[Shared, Expr]]:
    variables, structure = tree.flatten(params)
    gradients = structure.leaves_of(grads)
    if gradients is None or any(isinstance(leaf, dict | list | tuple) for leaf in gradients):
        given = tree.flatten(grads)[1]
        raise located(ValueError, f"grads is laid out as {given}, but params as {structure}")
    seen: set[Shared] = set()
    for variable, given_gradient in zip(variables, gradients, strict=True):
        if not isinstance(variable, Shared) or not is_inexact(variable.dtype):
            shown = describe(variable) if isinstance(variable, Expr) else f"{variable!r:.60}"
            raise located(TypeError, f"params must hold floating shared variables, not {shown}")
        if variable in seen:
            raise located(ValueError, f"params holds {describe(variable)} twice")
        seen.add(variable)
        if given_gradient is not None:
            yield variable, _fitted(as_expr(given_gradient), variable)


def _fitted(gradient: Expr, variable: Shared) -> Expr:
    context = f"grads holds {describe(gradient)} for the parameter {describe(variable)}"
    if gradient.ndim != variable.ndim:
        raise located(ValueError, context)
    if gradient.dtype.kind == "c" and variable.dtype.kind != "c":
        raise located(TypeError, context)
    return cast(resize(gradient, variable.shape, context), variable.dtype)
