"""scan and fori_loop."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from symtensor.expr import size as sizes, tree
from symtensor.expr.dtypes import INT64, is_inexact
from symtensor.expr.inequalities import counting
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import as_dim, axis_of, moveaxis
from symtensor.expr.primitives.checks import NonNegative
from symtensor.expr.primitives.elementwise import Where
from symtensor.expr.primitives.markers import resize, stop_gradient
from symtensor.expr.primitives.promotion import as_operand, cast, common_dim, common_dtype
from symtensor.expr.primitives.shapes import spread
from symtensor.expr.rewrite import size_of_scalar
from symtensor.expr.size import Dim, Size
from symtensor.loop.confine import confine_traced
from symtensor.loop.loop import Counting, Feed, Header, Loop, Step
from symtensor.loop.raising.rewrite import raised
from symtensor.loop.tracing import argument_names, require_outside, trace_carries


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: Any = None,
    axis: int = 0,
    reverse: bool = False,
    name: str | None = None,
    checkpoint: int | str | None = None,
    truncate: int | None = None,
) -> tuple[Any, Any]:
    """Run `carry, y = step(carry, x)` over the sequences `xs`; return the last carry and all ys.

    `init`, `xs` and `y` are arrays, None, or nested tuples, lists and dicts of them. `axis` is the
    time axis of `xs`; ys stack on axis 0, and `ys[t]` belongs to `xs[t]` with `reverse` too.
    `length` may be an integer Scalar. `checkpoint=k` or "sqrt" keeps every k-th carry for the
    gradient and recomputes the rest. `truncate=k` cuts the carry's gradient before every k-th step.
    """
    name = _loop_name(name)
    period = None if truncate is None else _positive(truncate, "truncate")
    leaves, structure = tree.flatten(xs)
    sequences = [_time_first(as_expr(leaf), axis) for leaf in leaves]
    header = Header(name, _steps(sequences, length, name), bool(reverse), _period(checkpoint))
    sequences = [_with_length(x, header) for x in sequences]
    carry_name, x_name = argument_names(step, ["carry", "x"])

    def call(body: Step, carry: Any) -> tuple[Any, list[Feed], Any]:
        feeds = list(map(body.feed, sequences, structure.names(x_name)))
        if period is not None:
            carry = _truncated(carry, body.index, header, period)
        returned = step(carry, structure.fill(feed.param for feed in feeds))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            layout = tree.flatten(returned)[1]
            raise located(
                TypeError,
                f"the step of {name!r} must return a pair (carry, y), with None for no y, "
                f"not {'a single array' if layout is tree.LEAF else layout}",
            )
        return returned[0], feeds, returned[1]

    return _build(header, init, carry_name, call)


def fori_loop(
    lower: Any,
    upper: Any,
    body: Callable[[Expr, Any], Any],
    init: Any,
    *,
    checkpoint: int | str | None = None,
) -> Any:
    """Run `carry = body(i, carry)` for i in range(lower, upper); the bounds may be Scalars.

    `checkpoint=k` or "sqrt" keeps every k-th carry for the gradient and recomputes the rest.
    """
    bounds = [as_operand(_integer(bound, "a bound of fori_loop")) for bound in (lower, upper)]
    first, end = (cast(as_expr(bound), INT64) for bound in bounds)
    length = sizes.maximum(size_of_scalar(end) - size_of_scalar(first), 0)
    index_name, carry_name = argument_names(body, ["i", "carry"])
    counter = Counting(index_name, lower) if type(lower) is int and index_name[0] != "_" else None
    header = Header("fori", length, checkpoint=_period(checkpoint), counting=counter)

    def call(step: Step, carry: Any) -> tuple[Any, list[Feed], Any]:
        i = cast(step.index + first, common_dtype(bounds)).named(index_name)
        i.weak = all(not isinstance(bound, Expr) or bound.weak for bound in bounds)
        return body(i, carry), [], None

    return _build(header, init, carry_name, call, is_indexed=True)[0]


def _build(
    header: Header,
    init: Any,
    carry_name: str,
    call: Callable[[Step, Any], tuple[Any, list[Feed], Any]],
    is_indexed: bool = False,
) -> tuple[Any, Any]:
    """Trace a loop. One that `is_indexed` by its counter is raised to slices where it can be."""

    def traced(step: Step, carry: Any) -> tuple[Any, tuple[list[Feed], list[Expr], Any]]:
        with counting(step.index, header.length):
            new, feeds, y = call(step, carry)
        outputs, structure = tree.flatten(y)
        for name, output in zip(structure.names(""), outputs, strict=True):
            if structure.keys and isinstance(output, Expr):
                output.hint = name
        return new, (feeds, [as_expr(output) for output in outputs], structure)

    step, carries, carry_structure, (feeds, outputs, y_structure) = trace_carries(
        header.name, init, carry_name, traced, operator.itemgetter(1)
    )
    require_outside(outputs, step.index, step.binder.description)
    results = confine_traced([*(carry.next for carry in carries), *outputs], step.index)
    carries = [carry._replace(next=new) for carry, new in zip(carries, results, strict=False)]
    loop = Loop(header, step.index, carries, feeds, results[len(carries) :])
    finals = raised(loop) if is_indexed and not outputs else loop.finals
    return carry_structure.fill(finals), y_structure.fill(loop.fors)


def _loop_name(name: Any) -> str:
    if name is not None and not isinstance(name, str):
        raise located(TypeError, f"a loop's name must be a string, not {name!r}")
    return name or "scan"


def _period(checkpoint: Any) -> int | str | None:
    is_word = checkpoint in (None, "sqrt")
    return checkpoint if is_word else _positive(checkpoint, "checkpoint", ' or "sqrt"')


def _positive(value: Any, what: str, alternative: str = "") -> int:
    if isinstance(value, bool | str | float | Expr | Size) or operator.index(value) < 1:
        raise located(ValueError, f"{what} must be a positive int{alternative}, not {value!r}")
    return operator.index(value)


def _integer(value: Any, what: str) -> Any:
    x = as_expr(value)
    if x.shape or x.dtype.kind not in "iu":
        raise located(TypeError, f"{what} must be an integer Scalar, not {describe(x)}")
    return value


def _time_first(x: Expr, axis: int) -> Expr:
    if not x.shape:
        raise located(ValueError, f"{describe(x)} has no axis to scan over")
    return moveaxis(x, axis_of(x, axis), 0)


def _steps(sequences: list[Expr], length: Any, name: str) -> Dim:
    dims = [x.shape[0] for x in sequences]
    if length is None:
        if not dims:
            raise located(ValueError, f"{name!r} needs sequences or a length")
        return common_dim(dims)
    if isinstance(length, str):
        return as_dim(length)
    steps = cast(as_expr(_integer(length, "length")), INT64)
    given = size_of_scalar(steps)
    if isinstance(given, int) and given < 0:
        raise located(ValueError, f"the length of {name!r} cannot be {given}")
    if sizes.is_at_least(given, 0):
        return given
    checked = NonNegative(f"{name!r} cannot have the negative length")(steps)
    checked.name = steps.name
    return sizes.maximum(size_of_scalar(checked), 0)


def _with_length(x: Expr, header: Header) -> Expr:
    def context() -> str:
        return f"{header.name!r} has {header.length} steps, unlike its sequence {describe(x)}"

    return resize(x, (header.length, *x.shape[1:]), context)


def _truncated(carry: Any, index: Expr, header: Header, period: int) -> Any:
    number = header.length - 1 - index if header.reverse else index
    cut = (number % period == 0) & (number > 0)

    def cut_leaf(x: Expr) -> Expr:
        if not is_inexact(x.dtype):
            return x
        same = Where()(spread(cut, x.shape), stop_gradient(x), x)
        same.weak = x.weak
        return same

    return tree.map_leaves(cut_leaf, carry)
