"""The primitives behind `custom_op`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symtensor.backprop.linear_parts import apply_rule
from symtensor.backprop.masks import Gradient
from symtensor.backprop.sweep import Backpropagation
from symtensor.expr.conversion import to_array
from symtensor.expr.dtypes import DType, is_inexact
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.op import Batch, Sweep, Type, WithOwnGradient
from symtensor.expr.origin import Origin, located
from symtensor.expr.primitives.host import HostCall
from symtensor.expr.primitives.markers import resize
from symtensor.expr.primitives.maths import isfinite, isinf
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.size import Requirement, Shape
from symtensor.loop.loop import Header, Loop, Step
from symtensor.loop.mapping import apply

Rule = Callable[..., Any] | None


@dataclass(frozen=True, eq=False)
class Definition:
    """What a user said of an operator. `rules` are partial derivatives, if `rules_are_partials`."""

    name: str
    origin: Origin
    function: Callable[..., Any]
    is_numba: bool
    rules: Sequence[Rule] | None
    rules_are_partials: bool

    def __str__(self) -> str:
        return f"the custom op {self.name!r} from {self.origin}"

    @functools.cached_property
    def compiled(self) -> Callable[..., Any]:
        """The function as numba compiles it."""
        import numba

        if numba.extending.is_jitted(self.function):
            return self.function
        return numba.njit(self.function, error_model="numpy")

    def push_gradients(self, y: Expr, args: Sequence[Expr], delta: Expr, sweep: Sweep) -> None:
        """Push `delta`, the gradient of the result `y`, to the arguments that need theirs."""
        for position, x in enumerate(args):
            if not sweep.wants(x):
                continue
            rule = self.rules[position] if self.rules else None
            if rule is None:
                raise located(
                    TypeError,
                    f"{self} has no derivative for argument {position + 1}, {describe(x)}; give "
                    "it derivatives= or backward=, or wrap the argument in st.stop_gradient",
                )
            if self.rules_are_partials:
                partial = _narrowed(apply(rule, y, *args), delta.dtype)
                # At an infinite argument, a function with a finite value has levelled off.
                sweep.push_gradient_to(x, sweep.times(delta, partial), ~(isinf(x) & isfinite(y)))
            else:
                assert isinstance(sweep, Backpropagation)
                pull = functools.partial(self._pulled, rule, (y, *args), x)
                sweep.push(x, *apply_rule(pull, Gradient(delta, sweep.mask)))

    def _pulled(
        self, rule: Callable[..., Any], known: Sequence[Expr], x: Expr, delta: Expr
    ) -> list[Expr]:
        gradient = as_expr(rule(delta, *known))
        context = f"a backward rule of {self} gives {gradient.type} for {describe(x)}"
        if gradient.ndim != x.ndim:
            raise located(ValueError, context)
        return [resize(gradient, x.shape, context)]


def _narrowed(partial: Expr, dtype: DType) -> Expr:
    return cast(partial, dtype) if np.can_cast(partial.dtype, dtype, "same_kind") else partial


@dataclass(frozen=True)
class CustomFormula(WithOwnGradient):
    """Its first input, a formula of the next `arity`, with the user's derivatives.

    The rest are what the formula closes over. Once a loop has saved the formula's value, the graph
    no longer tells.
    """

    definition: Definition = field(repr=False)
    label: str
    arity: int = field(repr=False)
    gradient_fields = ("definition",)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        args, closed_over = node.inputs[1 : 1 + self.arity], node.inputs[1 + self.arity :]
        if any(map(sweep.wants, closed_over)):
            raise located(
                TypeError,
                f"{self.definition} closes over an expression whose gradient is needed; "
                "make that an argument, with a derivative",
            )
        self.definition.push_gradients(node, args, delta, sweep)


@dataclass(frozen=True)
class CustomCall(HostCall):
    """A call of the user's NumPy or numba function."""

    definition: Definition = field(repr=False)
    label: str
    dtype: DType = field(repr=False)
    shape: Shape = field(repr=False)
    is_elementwise: bool = field(repr=False)
    can_fail = True
    size_fields = ("shape",)

    @property
    def native(self) -> Callable[..., Any] | None:
        return self.definition.compiled if self.definition.is_numba else None

    def infer(self, *inputs: Expr) -> Type:
        return Type(self.dtype, self.shape)

    def requirements(self, node: Expr) -> Iterator[Requirement]:
        for dim in self.shape:
            yield Requirement(dim, ">=", 0, "a size cannot be negative", node.origin)

    def call(self, *arrays: np.ndarray) -> np.ndarray:
        function = self.native or self.definition.function
        with np.errstate(all="ignore"):
            try:
                returned = function(*[array if array.ndim else array[()] for array in arrays])
            except Exception as error:
                error.add_note(f"raised by {self}")
                raise
            # Floats may round to the declared dtype. Nothing else may change.
            if isinstance(returned, np.ndarray | np.generic) and self._rounds(returned.dtype):
                returned = returned.astype(self.dtype, copy=False)
        return to_array(returned, self.dtype, self._result_name)

    def _rounds(self, dtype: DType) -> bool:
        return is_inexact(dtype) and np.can_cast(dtype, self.dtype, "same_kind")

    @functools.cached_property
    def _result_name(self) -> str:
        return f"the result of {self}"

    def evaluate(self, node: Expr, *values: Any) -> Any:
        result = super().evaluate(node, *values)
        if result.shape != self.shape:
            raise ValueError(f"{self} returned shape {result.shape}, but must return {self.shape}")
        return result.copy()  # the function may use its array again

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        self.definition.push_gradients(node, node.inputs, delta, sweep)

    def independent_axes(self, node: Expr) -> int:
        return node.ndim if self.is_elementwise else 0

    def batch(self, node: Expr, batch: Batch) -> Expr:
        if self.is_elementwise:
            return replace(self, shape=(batch.size, *self.shape))(*batch.all_batched())
        step = Step("rows")
        step.index.name = "row"
        arguments, feeds = list(batch.inputs), []
        for position, x in enumerate(batch.inputs):
            if batch.batched[position]:
                feeds.append(step.feed(x, x.name))
                arguments[position] = feeds[-1].param
        return Loop(Header("rows", batch.size), step.index, [], feeds, [self(*arguments)]).fors[0]

    def __str__(self) -> str:
        return str(self.definition)
