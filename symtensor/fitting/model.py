"""A user's log density with its data, as compiled functions of the free coordinates."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import symtensor as st
from symtensor.expr import tree
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.fitting.parameters import Layout
from symtensor.loop.tracing import argument_names

#: What a model may raise where its parameters are impossible, as a failed factorisation does.
IMPOSSIBLE = (ValueError, ArithmeticError, RuntimeError, AssertionError)


def terms(z: Expr, density: Callable[..., Any], layout: Layout, data: dict[str, Any]) -> Expr:
    """What the user's function returns."""
    returned = st.jit(density)(layout.constrain(z)[0], *data.values())
    if isinstance(returned, tuple | dict):
        message = (
            f"the model must return one array of log densities, not {tree.flatten(returned)[1]}"
        )
        raise located(TypeError, message)
    result = st.asarray(returned)
    if result.dtype.kind != "f":
        raise located(TypeError, f"log densities must be floats, unlike {describe(result)}")
    return result


@functools.cache
def _jitted(recipe: Callable[..., Any]) -> Any:
    """One for all models, so that it remembers them and fitting one again compiles nothing."""
    return st.jit(recipe)


class Model:
    """`density(params, *data)`, and the free coordinates `start` of the first parameters."""

    def __init__(self, density: Callable[..., Any], start: Any, data: Sequence[Any]) -> None:
        if not callable(density):
            message = f"the model must be a function of (params, *data), not {density!r:.60}"
            raise located(TypeError, message)
        self.density = density
        self.layout, self.start = Layout.of(start)
        # Errors then call the data what the user's function does.
        _, *names = argument_names(density, ["params", *(f"data_{i}" for i in range(len(data)))])
        self.data = dict(zip(names, data, strict=True))

    def compiled(self, recipe: Callable[..., Any]) -> Callable[[np.ndarray], Any]:
        """`recipe(z, density, layout, data)` as a function of `z`, with the data converted once."""
        trace, (_, *arrays) = _jitted(recipe)._prepared(
            self.start, self.density, self.layout, self.data
        )
        fixed = [np.array(x, order="C", copy=None) for x in (*arrays, *trace.extra)]
        call = trace.function._caller_for([self.start, *fixed])
        return lambda z: call(z, *fixed)

    def require_paired(self, count: int) -> None:
        """Raise if a column has met a vector, which pairs each observation with every other."""
        for name, leaves in self.data.items():
            for shape in map(np.shape, tree.flatten(leaves)[0]):
                if shape[1:] == (1,) and 1 < count == shape[0] ** 2:
                    message = (
                        f"the model gives {count} terms for the {shape[0]} rows of {name!r}, whose "
                        f"shape {shape} has broadcast against a vector; pass it as a Series or a "
                        "vector, or give nobs if every pair of rows is meant to have a term"
                    )
                    raise located(ValueError, message)

    def require_finite(self, value: float, gradient: np.ndarray) -> None:
        """Raise, with the likely cause, unless these results at the start are finite."""
        if math.isfinite(value) and np.isfinite(gradient).all():
            return
        if math.isfinite(value):
            owners = np.array(self.layout.owners(), object)[~np.isfinite(gradient)]
            problem = f"the gradient for {owners[0]!r} is not finite at the start"
        else:
            found = np.asarray(self.compiled(terms)(self.start))
            is_bad = ~np.isfinite(found) | np.isfinite(found).all()
            problem = f"the log density is {found[is_bad][0]} at the start"
            if found.ndim:
                first = np.argwhere(is_bad)[0].tolist()
                problem += f", in {is_bad.sum()} of {found.size} terms from {first} on"
        for name, leaves in self.data.items():
            arrays = (np.asarray(x) for x in tree.flatten(leaves)[0])
            if any(x.dtype.kind == "f" and np.isnan(x).any() for x in arrays):
                problem += (
                    f"; {name!r} has missing values, so drop them, "
                    "or skip their terms with st.where(st.isnan(x), 0, terms)"
                )
        raise located(ValueError, problem)
