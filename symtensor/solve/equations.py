"""The user's equations, traced once as a function of one flat vector of real numbers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.expr import tree
from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.leaves import as_expr, parameter
from symtensor.expr.node import Binder, Expr, Node, is_weak
from symtensor.expr.op import Type
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import concatenate, ravel, zeros
from symtensor.expr.primitives.complex_parts import FromParts, is_complex, part_dtype
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.reductions import inexact
from symtensor.expr.primitives.shapes import reshaped, slice_axis, spread
from symtensor.expr.rewrite import Rewriter
from symtensor.expr.size import Dim, count
from symtensor.script.entry import traced


class Packing:
    """How the arrays of a container lie in one vector. A complex one takes two runs of reals."""

    def __init__(self, container: Any, name: str) -> None:
        leaves, self.structure = tree.flatten(container)
        self.name, self._names = name, self.structure.names(name.removesuffix("0"))
        arrays = list(map(inexact, leaves))
        self._types = [x.type for x in arrays]
        self.dtype = np.result_type(*(part_dtype(x.dtype) for x in arrays)) if arrays else FLOAT64
        #: The container that was given, as a vector.
        self.start = self._joined(arrays)

    def _joined(self, arrays: Sequence[Expr]) -> Expr:
        parts = (part for x in arrays for part in ((x.real, x.imag) if is_complex(x) else (x,)))
        pieces = [ravel(cast(part, self.dtype)) for part in parts] or [zeros(0)]
        return concatenate(pieces) if len(pieces) > 1 else pieces[0]

    def pack(self, returned: Any, what: str, function: str = "f") -> Expr:
        """What a user's function has `returned`, which must match the container, as a vector."""
        is_vector = isinstance(returned, Expr | np.ndarray) and returned.ndim == 1
        if (
            is_vector
            and self.structure.kind in (list, tuple)
            and returned.shape == (len(self._types),)
        ):
            returned = list(returned)
        leaves = self.structure.leaves_of(returned)
        if leaves is None:
            layout = tree.flatten(returned)[1]
            raise located(
                TypeError, f"{self.name} is {self.structure} but {function} returns {layout}"
            )
        arrays = []
        for leaf, like in zip(leaves, self._types, strict=True):
            x = as_expr(leaf)
            context = f"{function} returns {what} of type {x.type} for {self.name} of type {like}"
            if is_complex(x) and like.dtype.kind != "c":
                raise located(TypeError, context)
            if x.ndim not in (0, len(like.shape)):
                raise located(ValueError, context)
            x = resize(x, like.shape, context) if x.ndim else spread(x, like.shape)
            arrays.append(cast(x, like.dtype))
        return self._joined(arrays)

    def unpack(self, vectors: Expr, are_named: bool = False) -> Any:
        """The container for a vector, or for each along the last axis."""
        start: Dim = 0
        arrays = []
        for (dtype, shape), name in zip(self._types, self._names, strict=True):
            parts = []
            for _ in range(2 if dtype.kind == "c" else 1):
                run = slice_axis(vectors, vectors.ndim - 1, start, count(shape))
                parts.append(cast(reshaped(run, vectors.shape[:-1] + shape), part_dtype(dtype)))
                start += count(shape)
            x = FromParts()(*parts) if dtype.kind == "c" else parts[0]
            arrays.append(x.named(name) if are_named else x)
        return self.structure.fill(arrays)


class Traced:
    """Expressions of some parameters, to be copied for each use.

    What they compute without the parameters is shared by all the copies.
    """

    def __init__(self, binder: Binder, params: Sequence[Expr], results: Any) -> None:
        self.binder, self.params, self.results = binder, list(params), results

    @classmethod
    def of(cls, function: Callable[..., Any], **types: Type) -> Traced:
        """Call `function` once, on parameters with these names and types."""
        binder = Binder("the equations of a solver")
        params = [parameter(binder, *kind, name) for name, kind in types.items()]
        return cls(binder, params, function(*params))

    def holds(self, node: Node) -> bool:
        """Whether `node` depends on the parameters."""
        return self.binder in node.scope

    def part(self, results: Any) -> Traced:
        """Other expressions of the same parameters."""
        return Traced(self.binder, self.params, results)

    def __call__(self, *arguments: Expr) -> Any:
        leaves, structure = tree.flatten(self.results)
        given = dict(zip(self.params, arguments, strict=True))
        return structure.fill(Rewriter(given).run(leaves, self.holds))


def called(function: Callable[..., Any], *arguments: Any) -> Any:
    """What a user's function gives for expressions, even if it is plain Python.

    One that cannot run on them as it is, for an `if` or a write, is read as `jit` would read it.
    """
    with contextlib.suppress(TypeError, ValueError, IndexError):
        return function(*arguments)
    return traced(function, *arguments)


def require_tolerance(name: str, value: Any) -> None:
    """A tolerance that is known now must be a number, and not negative."""
    if isinstance(value, Expr):
        return
    if not (is_weak(value) or isinstance(value, np.number | np.ndarray)) or not np.all(value >= 0):
        raise located(ValueError, f"{name} cannot be {value!r}")
