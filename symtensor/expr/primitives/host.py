"""Primitives that compiled code evaluates by calling back into Python."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, is_weak
from symtensor.expr.op import Batch, Op, Sweep, Type
from symtensor.expr.origin import located


@dataclass(frozen=True)
class HostCall(Op):
    """An op that is a Python function of arrays. Its `str` names it in errors."""

    is_opaque = True
    #: Whether the node's value is just its first input, and `call` returns None.
    passes_through: ClassVar[bool] = False

    def call(self, *arrays: np.ndarray) -> np.ndarray | None:
        """The result, in the node's dtype, for one array for each input. These are its to keep."""
        raise NotImplementedError(self.name)

    @property
    def native(self) -> Callable[..., Any] | None:
        """A numba function that does what `call` does, for kernels to call without the GIL."""
        return None

    def evaluate(self, node: Expr, *values: Any) -> Any:
        result = self.call(*(np.array(value, order="C") for value in values))
        return values[0] if self.passes_through else result


@dataclass(frozen=True)
class DebugPrint(HostCall):
    """Prints its input: one line for each position on the first `mapped` axes.

    Copies of a node share its `site`, and nothing else does, so separate prints never merge.
    It `is_recomputed` if it is a copy that differentiation made to compute the value again.
    """

    label: str
    site: int = field(repr=False)
    mapped: int = 0
    is_recomputed: bool = False
    has_effect = True
    passes_through = True

    def infer(self, *inputs: Expr) -> Type:
        return inputs[0].type

    def call(self, *arrays: np.ndarray) -> None:
        (array,) = arrays
        rows = np.ndindex(array.shape[: self.mapped])
        # One write, so that the lines of concurrent calls do not mix.
        text = "".join(f"{self.label}: {array[row]!s}\n" for row in rows)
        print(text, end="", flush=True)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[0], delta)

    def independent_axes(self, node: Expr) -> int:
        return node.ndim

    def batch(self, node: Expr, batch: Batch) -> Expr:
        return replace(self, mapped=self.mapped + 1)(*batch.inputs)

    def __str__(self) -> str:
        return f"debug_print {self.label!r}"


def debug_print(label: str, x: Any) -> Expr:
    """The same value, printed as `label: value` each time it is computed.

    Use the result: what no output needs is not computed. Under vmap each row has a line of its
    own, and a gradient adds no lines.
    """
    if not isinstance(label, str):
        raise located(TypeError, f"the label of debug_print must be a string, not {label!r:.60}")
    printed = DebugPrint(label, site=uuid.uuid4().int)(as_expr(x))
    printed.weak = is_weak(x)
    return printed
