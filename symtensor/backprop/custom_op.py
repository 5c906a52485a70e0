"""custom_op: operators of the user's own."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.backprop.custom_primitives import CustomCall, CustomFormula, Definition, Rule
from symtensor.backprop.subgraph import Subgraph
from symtensor.backprop.sweep import carries_gradient
from symtensor.expr.graph import downstream, toposort
from symtensor.expr.leaves import State, Variable, as_expr, tensor
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import current_origin, located
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import broadcast_together, promoted
from symtensor.expr.primitives.reductions import Reduce, inexact
from symtensor.expr.primitives.shapes import Slice, Transpose
from symtensor.loop.loop import Loop
from symtensor.loop.mapping import apply

_KINDS = ("formula", "numba", "numpy")
_OTHER_KINDS = 'for a function of NumPy arrays or numbers, say kind="numpy" or kind="numba"'


def custom_op(
    function: Callable[..., Any] | None = None,
    *,
    kind: str | None = None,
    elementwise: bool | None = None,
    like: Callable[..., Any] | None = None,
    derivatives: Rule | Sequence[Rule] = None,
    backward: Rule | Sequence[Rule] = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """An operator on expressions, made from a function. It also serves as a decorator.

        j0 = st.custom_op(scipy.special.j0, derivatives=lambda y, x: -j1(x))

        @st.custom_op(kind="numba", like=lambda x, k: x, backward=[d_smooth, None])
        def smooth(x, k): ...

    `kind` says what the function is. It must not have side effects.

    - "formula" (the default): a function of Scalars, which is fused with the code around it.
    - "numba" (the default for a jitted function): compiled, and called without the GIL.
    - "numpy" (the default for NumPy's and SciPy's own, and for vectorized functions): any
      Python function of arrays.

    An `elementwise` op broadcasts its arguments. A numba function then gets one element of each,
    and a NumPy function gets whole arrays, under vmap too. Formulas, ufuncs and ops that have
    `derivatives` are elementwise. Other functions get their arguments as they are.

    `like(*args)` gives an expression with the dtype and shape of the result; it is never computed.
    By default the dtype is the one that the arguments promote to, or float64 for integers, and the
    shape is that of the first argument.

    `derivatives` has a function `(y, *args) -> dy/dx` of Scalars for each argument `x`, where `y`
    is the result. `backward` has instead a function `(delta, y, *args) -> gradient of x`, where
    `delta` is the gradient of `y`. Both return expressions, and should take all that varies from
    their parameters. Differentiating for an argument whose rule is None or missing is a TypeError.
    """
    if function is None:
        return functools.partial(
            custom_op,
            kind=kind,
            elementwise=elementwise,
            like=like,
            derivatives=derivatives,
            backward=backward,
            name=name,
        )
    if not callable(function):
        raise located(TypeError, f"custom_op needs a function, not {function!r:.60}")
    is_guessed = kind is None
    kind = _kind_of(function) if kind is None else kind
    if kind not in _KINDS:
        raise located(ValueError, f'kind is "formula", "numba" or "numpy", not {kind!r}')
    if derivatives is not None and backward is not None:
        raise located(TypeError, "custom_op takes derivatives or backward, but not both")
    if kind == "formula" and like is not None:
        raise located(TypeError, "a formula has the type that it computes, so it takes no like=")
    must_be_elementwise = kind == "formula" or derivatives is not None
    if must_be_elementwise and elementwise is False:
        raise located(ValueError, "formulas, and ops that have derivatives=, are elementwise")
    if elementwise is None:
        is_ufunc = _is_vectorized(function) and getattr(function, "signature", None) is None
        elementwise = must_be_elementwise or is_ufunc
    definition = Definition(
        name=name or str(getattr(function, "__name__", type(function).__name__)),
        origin=current_origin(),
        function=function,
        is_numba=kind == "numba",
        rules=_rules(backward if derivatives is None else derivatives),
        rules_are_partials=derivatives is not None,
    )

    def operator(*args: Any) -> Expr:
        operands = _operands(definition, args)
        if kind == "formula":
            build = _guessed_formula if is_guessed else _formula
            return build(definition, broadcast_together(operands))
        if elementwise and kind == "numba":
            return apply(lambda *scalars: _call(definition, scalars, like, False), *operands)
        if elementwise:
            return _call(definition, broadcast_together(operands), like, True)
        return _call(definition, operands, like, False)

    operator.__name__ = operator.__qualname__ = definition.name
    operator.__doc__ = function.__doc__
    return operator


def _is_vectorized(function: Callable[..., Any]) -> bool:
    # numba.vectorize wraps a ufunc.
    return isinstance(function, np.ufunc | np.vectorize) or hasattr(function, "ufunc")


def _kind_of(function: Callable[..., Any]) -> str:
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    if _is_vectorized(function) or package in ("numpy", "scipy"):
        return "numpy"
    # Unless numba has been imported, nothing can have been jitted.
    extending = sys.modules.get("numba.extending")
    return "numba" if extending and extending.is_jitted(function) else "formula"


def _rules(given: Any) -> tuple[Rule, ...] | None:
    if given is None:
        return None
    rules = tuple(given) if isinstance(given, list | tuple) else (given,)
    for rule in rules:
        if rule is not None and not callable(rule):
            raise located(TypeError, f"a derivative must be a function or None, not {rule!r:.60}")
    return rules


def _operands(definition: Definition, args: Sequence[Any]) -> list[Expr]:
    if not args:
        raise located(TypeError, f"{definition} needs at least one argument")
    if definition.rules is not None and len(definition.rules) != len(args):
        raise located(
            TypeError,
            f"{definition} has rules for {len(definition.rules)} arguments, but got {len(args)}",
        )
    leading = ("y",) if definition.rules_are_partials else ("delta", "y")
    count = len(leading) + len(args)
    if not all(_takes(rule, count) for rule in definition.rules or () if rule):
        raise located(
            TypeError,
            f"each rule of {definition} must take {count} parameters, "
            f"({', '.join(leading)}, *arguments), where y is the result",
        )
    # A Python float adapts to the other arguments. An int may be a count, so it stays one.
    return [
        common if type(arg) in (float, complex) else as_expr(arg)
        for arg, common in zip(args, promoted(*args), strict=True)
    ]


def _takes(rule: Callable[..., Any], count: int) -> bool:
    if isinstance(rule, np.ufunc):
        return rule.nin == count
    try:
        inspect.signature(rule).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # some built-in functions have no signature
        pass
    return True


def _guessed_formula(definition: Definition, operands: Sequence[Expr]) -> Expr:
    """A formula, unless the function looks as if it was written for arrays."""
    try:
        result = _formula(definition, operands)
    except (TypeError, ValueError, IndexError) as error:
        error.add_note(f"{definition} was taken for a formula of Scalars; {_OTHER_KINDS}")
        raise
    shapes = [x.shape for x in operands], [()] * len(operands)
    on_arrays, on_scalars = (_mixes_elements(definition, operands, shape) for shape in shapes)
    if on_arrays and not on_scalars:
        raise located(
            TypeError,
            f"{definition} mixes the elements of an array, but a formula gets one at a time; "
            f'say kind="formula" if that is meant, or, {_OTHER_KINDS}',
        )
    return result


def _mixes_elements(definition: Definition, like: Sequence[Expr], shapes: Sequence[Any]) -> bool:
    """Whether the function, given arguments of these shapes, combines different elements."""
    arguments = [tensor("x", shape, x.dtype) for x, shape in zip(like, shapes, strict=True)]
    try:
        result = as_expr(definition.function(*arguments))
    except (TypeError, ValueError, IndexError):
        return False
    return any(map(_is_mixing, downstream(toposort([result]), arguments)))


def _is_mixing(node: Node) -> bool:
    if not isinstance(node, Expr):
        return isinstance(node, Loop)
    is_across = isinstance(node.op, Reduce | Slice | Transpose | Gather | Matmul)
    return is_across and node.inputs[0].ndim > 0


def _formula(definition: Definition, operands: Sequence[Expr]) -> Expr:
    subgraph = Subgraph()
    value = apply(definition.function, *map(stop_gradient, operands))
    if not isinstance(value, Expr) or value.ndim != operands[0].ndim:
        raise located(TypeError, f"{definition} is a formula, so it must return one Scalar")
    op = CustomFormula(definition, definition.name, len(operands))
    return op(value, *operands, *_closed_over(value, subgraph))


def _closed_over(value: Expr, subgraph: Subgraph) -> list[Expr]:
    """The variables and the older expressions that a gradient of `value` would reach."""
    inside = toposort([value], lambda node: subgraph.holds(node) and carries_gradient(node))
    reached = dict.fromkeys([value, *(dep for node in inside for dep in node.deps)])
    found = (x for x in reached if isinstance(x, Expr) and carries_gradient(x))
    return [x for x in found if not subgraph.holds(x) or isinstance(x.op, Variable | State)]


def _call(
    definition: Definition,
    operands: Sequence[Expr],
    like: Callable[..., Any] | None,
    is_elementwise: bool,
) -> Expr:
    if like is None:
        floats = [x for x in operands if x.dtype.kind in "fc"]
        dtype, shape = inexact(promoted(*floats or operands)[0]).dtype, operands[0].shape
    else:
        dtype, shape = as_expr(like(*operands)).type
    if is_elementwise:
        shape = operands[0].shape
    return CustomCall(definition, definition.name, dtype, shape, is_elementwise)(*operands)
