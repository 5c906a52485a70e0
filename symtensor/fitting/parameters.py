"""Named parameters as one vector of free coordinates."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import symtensor as st
from symtensor.constraints.starts import as_constrained
from symtensor.constraints.transforms import Transform
from symtensor.expr.node import Expr
from symtensor.expr.origin import located


def _pieces(vector: Any, shapes: Iterable[tuple[int, ...]]) -> list[Any]:
    pieces, at = [], 0
    for shape in shapes:
        size = math.prod(shape)
        pieces.append(vector[at : at + size].reshape(shape) if shape else vector[at])
        at += size
    return pieces


@dataclass(frozen=True, eq=False)
class Layout:
    """The names and constraints of the parameters."""

    names: tuple[str, ...]
    transforms: tuple[Transform, ...]

    @classmethod
    def of(cls, start: Any) -> tuple[Layout, np.ndarray]:
        """The layout of a dict of starting values, and their free coordinates."""
        if not isinstance(start, Mapping):
            message = f"start must be a dict from names to starting values, not {start!r:.60}"
            raise located(TypeError, message)
        parts = [as_constrained(value, f"start[{name!r}]") for name, value in start.items()]
        if not sum(part.free.size for part in parts):
            raise located(ValueError, "start has no free parameters")
        layout = _shared_layout(tuple(start), tuple(part.transform for part in parts))
        return layout, np.concatenate([part.free.ravel() for part in parts])

    def _split(self, z: Any) -> list[Any]:
        return _pieces(z, (transform.free_shape for transform in self.transforms))

    def constrain(self, z: Expr) -> tuple[dict[str, Expr], Any]:
        """The parameters at the free coordinates `z`, and the log of the Jacobian."""
        params, log_jacobian = {}, st.zeros(())
        for name, transform, part in zip(self.names, self.transforms, self._split(z), strict=True):
            value, terms = transform.value(part)
            params[name] = value.named(str(name))
            log_jacobian += st.sum(terms)
        return params, log_jacobian

    def as_dict(self, elements: np.ndarray) -> dict[str, Any]:
        """A row of elements as a dict like the start."""
        shapes = (transform.shape for transform in self.transforms)
        return dict(zip(self.names, _pieces(elements.copy(), shapes), strict=True))

    def labels(self) -> list[str]:
        """A name for each element."""
        return [
            f"{name}{list(index) or ''}"
            for name, transform in zip(self.names, self.transforms, strict=True)
            for index in np.ndindex(transform.shape)
        ]

    def owners(self) -> list[str]:
        """For each free coordinate, the name of its parameter."""
        pairs = zip(self.names, self.transforms, strict=True)
        return [name for name, transform in pairs for _ in range(math.prod(transform.free_shape))]

    def bounded(self) -> np.ndarray:
        """Which free coordinates lead to a boundary."""
        return np.concatenate([transform.bounded().ravel() for transform in self.transforms])

    def on_boundary(self, z: np.ndarray, is_infinite: np.ndarray) -> np.ndarray:
        """Which elements are on a boundary, if some free coordinates are as good as infinite."""
        parts = zip(self.transforms, self._split(z), self._split(is_infinite), strict=True)
        return np.concatenate([np.ravel(kind.on_boundary(*part)) for kind, *part in parts])


#: Fits with one layout object share compiled code, so equal layouts are made only once.
_shared_layout = functools.lru_cache(256)(Layout)


@functools.lru_cache(256)
def elements_function(layout: Layout) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """From free coordinates to the elements of all the parameters in a row, and their Jacobian."""

    @st.jit
    def elements(z: Expr) -> tuple[Expr, Expr]:
        row = st.concatenate([value.ravel() for value in layout.constrain(z)[0].values()])
        return row, st.jacobian(row, z)

    return elements
