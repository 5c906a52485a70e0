"""posterior: a log density as samplers want it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import symtensor as st
from symtensor.expr.conversion import to_array
from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.fitting.model import IMPOSSIBLE, Model, terms
from symtensor.fitting.parameters import Layout


def _log_density(z: Expr, density: Any, layout: Layout, data: Any) -> tuple[Expr, Expr]:
    total = terms(z, density, layout, data).sum() + layout.constrain(z)[1]
    return total, st.grad(total, z)


class Posterior:
    """A log density over free coordinates. `start` is the vector of the starting values."""

    def __init__(self, model: Model) -> None:
        self._model, self.start = model, model.start.copy()
        self._evaluate = model.compiled(_log_density)
        model.require_finite(*self._evaluate(self.start))

    def __call__(self, x: Any) -> tuple[float, np.ndarray]:
        """The log density, Jacobian included, and its gradient. It is -inf where undefined."""
        z = self._coordinates(x, stacked=False)
        try:
            value, gradient = self._evaluate(z)
        except IMPOSSIBLE:
            value = math.nan
        return (value, gradient) if value > -math.inf else (-math.inf, np.zeros(len(z)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Posterior, (self._model,)

    def params(self, x: Any) -> dict[str, Any]:
        """The parameters at a vector. Leading axes, such as chains and draws, are kept."""
        z = self._coordinates(x, stacked=True)
        rows = self._constrain(z.reshape(-1, z.shape[-1]))
        return {name: y.reshape(z.shape[:-1] + y.shape[1:])[()] for name, y in rows.items()}

    @functools.cached_property
    def _constrain(self) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        z = st.matrix("z", "draws", len(self.start))
        params = st.vmap(lambda row: self._model.layout.constrain(row)[0])(z)
        return st.function([z], params, backend="numpy")

    def _coordinates(self, x: Any, stacked: bool) -> np.ndarray:
        z = to_array(x, FLOAT64, "the vector")
        if (z.shape[-1:] if stacked else z.shape) != self.start.shape:
            message = f"the vector must have the shape {self.start.shape} of .start, not {z.shape}"
            raise located(ValueError, message)
        return z if z.flags.writeable else z.copy()


def posterior(logp: Callable[..., Any], start: Any, *data: Any) -> Posterior:
    """The sum of `logp(params, *data)` as a target for samplers. The arguments are as for `fit`.

    Called on a flat vector of free coordinates, it gives the log density, with the Jacobian of the
    constraints, and its gradient. `.start` is such a vector, and `.params(x)` maps one back.
    """
    return Posterior(Model(logp, start, data))
