"""jvp, jacobian and hessian, all made from the reverse sweep."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symtensor.backprop.gradients import differentiated, grad, vjp
from symtensor.backprop.sweep import active_nodes, require_differentiable, seed_for
from symtensor.expr import tree
from symtensor.expr.arranging import eye
from symtensor.expr.dtypes import is_inexact
from symtensor.expr.graph import toposort
from symtensor.expr.markers import resize, stop_gradient
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.shapes import reshaped, slice_axis, transposed, zeros_of
from symtensor.expr.size import Dim, estimate
from symtensor.loop.loop import Header, Loop, Step
from symtensor.loop.mapping import vmap

Linear = Callable[[list[Expr]], list[Expr]]

#: How many elements of a loop's state fill a SIMD register, and how many fill all that it may use.
_FILLS_LANES, _FILLS_REGISTERS = 8, 64


def jvp(y: Any, wrt: Any, tangent: Any) -> Any:
    """The Jacobian of `y` times `tangent`, in the structure of `y`. `tangent` is shaped like `wrt`.

    This is the rate at which `y` changes as `wrt` moves along `tangent`. Results that hold
    integers get zeros.
    """
    sources, structure = _sources(wrt)
    given = structure.leaves_of(tangent)
    if given is None:
        raise located(ValueError, f"tangent is {tree.flatten(tangent)[1]} but wrt is {structure}")
    outputs, layout = tree.flatten(tree.map_leaves(differentiated, y))
    return layout.fill(_push_forward(outputs, sources, list(map(_tangent_of, sources, given))))


def _sources(wrt: Any) -> tuple[list[Expr], tree.Structure]:
    sources, structure = tree.flatten(wrt)
    for x in sources:
        require_differentiable(x)
    return sources, structure


def _tangent_of(x: Expr, given: Any) -> Expr:
    tangent = zeros_of(x) if given is None else seed_for(x, given)
    context = f"{describe(tangent)} cannot be the tangent of {describe(x)}"
    if tangent.ndim != x.ndim:
        raise located(ValueError, f"{context}: the ranks differ")
    return resize(tangent, x.shape, context)


def _push_forward(outputs: list[Expr], sources: list[Expr], tangents: list[Expr]) -> list[Expr]:
    """A vjp is linear in its delta, so its own vjp is the jvp, whatever that delta is.

    Nothing in the result uses the first sweep's values. Its backward loops are dropped, and their
    reversals run forward in time.
    """
    smooth = [y for y in outputs if is_inexact(y.dtype)]
    # The marker hides the zeros from the sweep, which would not push them.
    deltas = {y: stop_gradient(zeros_of(y)) for y in smooth}
    pulled = vjp(list(deltas), sources, list(deltas.values()))
    pushed = vjp(pulled, deltas, tangents)
    return [pushed[y] if y in pushed else zeros_of(y) for y in outputs]


def jacobian(y: Any, x: Any, *, mode: str | None = None) -> Any:
    """The derivative of each element of `y` by each element of `x`, shaped `y.shape + x.shape`.

    "forward" `mode` works in proportion to the size of `x`, and "reverse" to that of `y`. The
    default is the smaller, where a named size counts as larger than any fixed one. For containers,
    the result is in the structure of `y`, with the structure of `x` at each leaf.
    """
    if mode not in (None, "forward", "reverse"):
        raise located(ValueError, f'mode is "forward" or "reverse", not {mode!r}')
    sources, structure = _sources(x)
    outputs, layout = tree.flatten(tree.map_leaves(differentiated, y))
    for leaf in (*outputs, *sources):
        if leaf.dtype.kind == "c":
            raise located(
                TypeError,
                f"a Jacobian needs real values, not {describe(leaf)}; "
                "take the real and imaginary parts one by one, or use st.jvp or st.vjp",
            )
    for leaf in outputs:
        require_differentiable(leaf)
    # Of the two, forward mode keeps less for each step of a loop, so it wins a tie.
    is_smaller = _rank(sources) <= _rank(outputs) and _rank(outputs) != (False, 1)
    is_forward = mode == "forward" if mode else is_smaller
    in_turn = _is_faster_in_turn(outputs, sources, is_forward)
    if is_forward:
        columns = _on_basis(lambda unit: _push_forward(outputs, sources, unit), sources, in_turn)
        blocks = [
            [
                _leading_last(column[i], source.ndim)
                for column, source in zip(columns, sources, strict=True)
            ]
            for i in range(len(outputs))
        ]
    else:
        blocks = _on_basis(lambda unit: vjp(outputs, sources, unit), outputs, in_turn)
    return layout.fill(structure.fill(row) for row in blocks)


def hessian(y: Any, x: Any, *, mode: str | None = None) -> Any:
    """The second derivatives of `y`, shaped `y.shape + x.shape + x.shape`.

    This is the Jacobian, in `mode`, of the gradient. For a container `x`, the result has the
    structure of `x` at each leaf of that structure.
    """
    is_scalar = not isinstance(y, tuple | list | dict) and not differentiated(y).shape
    return jacobian(grad(y, x) if is_scalar else jacobian(y, x), x, mode=mode)


def _total_size(leaves: Sequence[Expr]) -> Dim:
    return sum(x.size for x in leaves)


def _rank(leaves: Sequence[Expr]) -> tuple[bool, int]:
    """Orders groups of arrays by how many elements they are likely to have."""
    size = _total_size(leaves)
    return not isinstance(size, int), estimate(size)


def _is_faster_in_turn(outputs: list[Expr], sources: list[Expr], is_forward: bool) -> bool:
    """Whether to take the unit vectors one after another, rather than all at once.

    That suits a backward loop whose state fills the SIMD lanes and fits in registers, as the
    states for all of them would not. It also keeps one history at a time.
    """
    loops = [x for x in active_nodes(toposort(outputs), sources) if isinstance(x, Loop)]
    if is_forward and not any(loop.header.reverse for loop in loops):
        return False
    state = max((estimate(c.param.size) for loop in loops for c in loop.carries), default=0)
    count = estimate(_total_size(sources if is_forward else outputs))
    return _FILLS_LANES <= state <= _FILLS_REGISTERS < state * count


def _in_turn(linear: Linear, basis: list[Expr]) -> Sequence[Expr]:
    step = Step("directions")
    step.index.name = "direction"
    feeds = [step.feed(units, "unit") for units in basis]
    rows = linear([feed.param for feed in feeds])
    return Loop(Header("directions", basis[0].shape[0]), step.index, [], feeds, rows).fors


def _on_basis(linear: Linear, like: list[Expr], in_turn: bool) -> list[list[Expr]]:
    """`linear` of each unit vector in the space of all the arrays `like`, traced once.

    For each of `like`, this lists the results, with that array's shape before their own.
    """
    total = _total_size(like)
    if not like or (len(like) == 1 and total == 1):
        units = [seed_for(x, 1) for x in like]
        return [[reshaped(y, x.shape + y.shape) for y in linear(units)] for x in like]
    starts = [_total_size(like[:i]) for i in range(len(like))]
    basis = [
        reshaped(eye(total, x.size, -start, x.dtype), (total, *x.shape))  # type: ignore[arg-type]
        for x, start in zip(like, starts, strict=True)
    ]
    stacked = _in_turn(linear, basis) if in_turn else vmap(linear)(basis)
    return [
        [reshaped(slice_axis(y, 0, start, x.size), x.shape + y.shape[1:]) for y in stacked]
        for x, start in zip(like, starts, strict=True)
    ]


def _leading_last(x: Expr, count: int) -> Expr:
    return transposed(x, [*range(count, x.ndim), *range(count)])
