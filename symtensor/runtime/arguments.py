"""Checking the arguments of a call. Kernels trust whatever passes here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symtensor.expr.axis_labels import labels_of
from symtensor.expr.conversion import to_array
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.size import Requirement, Size, Symbol, substitute
from symtensor.runtime.pairing import Pairing

_REMEMBERED_SHAPES = 256
_UNLABELLED = frozenset([np.ndarray, np.float64, float, int, bool])


class Signature:
    """The inputs of a function, and what their sizes must satisfy."""

    pairing: Pairing

    def __init__(
        self,
        name: str,
        inputs: Sequence[Expr],
        sizes: dict[Symbol, tuple[Expr, int]],
        requirements: Sequence[Requirement],
    ) -> None:
        self.name, self.inputs, self.sizes, self.requirements = name, inputs, sizes, requirements
        self._dtypes = [x.dtype for x in inputs]
        self._titles = [f"the input {x.name!r}" for x in inputs]
        self._accepted: set[tuple[Any, ...]] = set()

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{x.name}: {x.type}' for x in self.inputs)})"

    def arrays(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[np.ndarray]:
        """One clean array for each input."""
        if kwargs or len(args) != len(self._dtypes):
            args = self._in_order(args, kwargs)
        arrays: list[np.ndarray] = []
        shapes = []
        has_labels = False
        for value, dtype in zip(args, self._dtypes):  # noqa: B905 (equal by now, and this is hot)
            if type(value) is not np.ndarray or value.dtype is not dtype or not value.flags.carray:
                has_labels = has_labels or type(value) not in _UNLABELLED
                value = to_array(value, dtype, self._titles[len(arrays)])
            arrays.append(value)
            shapes.append(value.shape)
        key = tuple(shapes)
        if key not in self._accepted:
            self.check_shapes(arrays)
            if len(self._accepted) > _REMEMBERED_SHAPES:
                self._accepted.clear()
            self._accepted.add(key)
        if has_labels or (self.pairing.shared and self.pairing.has_labelled_state()):
            self._check_labels(args)
        return arrays

    def _check_labels(self, args: Sequence[Any]) -> None:
        self.pairing.check(list(map(labels_of, args)))

    def _in_order(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        if len(args) > len(self.inputs):
            raise located(TypeError, f"{self} takes {len(self.inputs)} arguments, not {len(args)}")
        values = dict(enumerate(args))
        for name, value in kwargs.items():
            positions = [i for i, x in enumerate(self.inputs) if x.name == name]
            if len(positions) != 1:
                problem = "several inputs" if positions else "no input"
                raise located(TypeError, f"{self} has {problem} called {name!r}")
            if positions[0] in values:
                raise located(TypeError, f"{self} got two values for {name!r}")
            values[positions[0]] = value
        missing = [repr(x.name) for i, x in enumerate(self.inputs) if i not in values]
        if missing:
            raise located(
                TypeError,
                f"{self} takes {len(self.inputs)} arguments and is missing {', '.join(missing)}",
            )
        return [values[i] for i in range(len(self.inputs))]

    def bind(self, arrays: Sequence[np.ndarray]) -> dict[Symbol, int]:
        """The value of each size, from arrays of the right ranks."""
        shapes = {x: array.shape for x, array in zip(self.inputs, arrays, strict=False)}
        return {symbol: shapes[x][axis] for symbol, (x, axis) in self.sizes.items()}

    def check_shapes(self, arrays: Sequence[np.ndarray]) -> None:
        """Raise if the shapes do not suit the inputs, or break a requirement."""

        def mismatch(x: Expr, array: np.ndarray, reason: str) -> ValueError:
            return located(
                ValueError,
                f"the input {x.name!r} is {x.type} (from {x.origin}), "
                f"but got shape {array.shape}: {reason}",
            )

        for x, array in zip(self.inputs, arrays, strict=True):
            if array.ndim != x.ndim:
                raise mismatch(x, array, f"rank {array.ndim}, not {x.ndim}")
        bound: dict[Any, int] = self.bind(arrays)
        for x, array in zip(self.inputs, arrays, strict=True):
            for axis, (dim, size) in enumerate(zip(x.shape, array.shape, strict=True)):
                expected = substitute(dim, bound.__getitem__)
                if size != expected:
                    reason = f"axis {axis} must be {expected}"
                    if isinstance(dim, Size) and isinstance(dim.atom, Symbol):
                        reason += f", as {dim} is in {self.sizes[dim.atom][0].name!r}"
                        if 1 in (size, expected):
                            reason += "; only the literal size 1 broadcasts"
                    raise mismatch(x, array, reason)
        for need in self.requirements:
            left, right = (substitute(side, bound.__getitem__) for side in (need.left, need.right))
            if not need.holds(left, right):
                raise ValueError(need.message.format(left, right))
