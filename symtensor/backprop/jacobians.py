"""jvp, jacobian and hessian, all made from the reverse sweep."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symtensor import costs
from symtensor.backprop.gradients import differentiated, grad, pull_back
from symtensor.backprop.masks import Gradient, Mask
from symtensor.backprop.sources import Source, require_differentiable, sources_in
from symtensor.backprop.sweep import active_nodes, seed_for
from symtensor.expr import tree
from symtensor.expr.dtypes import is_inexact
from symtensor.expr.graph import toposort
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import eye
from symtensor.expr.primitives.markers import resize, stop_gradient
from symtensor.expr.primitives.shapes import reshaped, slice_axis, transposed, zeros_of
from symtensor.expr.size import Dim, estimate
from symtensor.loop.loop import Header, Loop, Step
from symtensor.loop.mapping import vmap

Linear = Callable[[list[Gradient]], list[Expr]]


def jvp(y: Any, wrt: Any, tangent: Any) -> Any:
    """The Jacobian of `y` times `tangent`, in the structure of `y`. `tangent` is shaped like `wrt`.

    This is the rate at which `y` changes as `wrt` moves along `tangent`. Results that hold
    integers get zeros.
    """
    leaves, structure = tree.flatten(wrt)
    outputs, layout = tree.flatten(tree.map_leaves(differentiated, y))
    sources = sources_in(outputs, leaves)
    given = structure.leaves_of(tangent)
    if given is None:
        raise located(ValueError, f"tangent is {tree.flatten(tangent)[1]} but wrt is {structure}")
    tangents = [Gradient(_tangent_of(x, value)) for x, value in zip(leaves, given, strict=True)]
    return layout.fill(_push_forward(outputs, sources, tangents))


def _tangent_of(x: Expr, given: Any) -> Expr:
    tangent = zeros_of(x) if given is None else seed_for(x, given)
    context = f"{describe(tangent)} cannot be the tangent of {describe(x)}"
    if tangent.ndim != x.ndim:
        raise located(ValueError, f"{context}: the ranks differ")
    return resize(tangent, x.shape, context)


def _push_forward(
    outputs: list[Expr], sources: list[Source], tangents: list[Gradient]
) -> list[Expr]:
    """A vjp is linear in its delta, so its own vjp is the jvp, whatever that delta is.

    Nothing in the result uses the first sweep's values. Its backward loops are dropped, and their
    reversals run forward in time.
    """
    smooth = [y for y in outputs if is_inexact(y.dtype)]
    # The marker hides the zeros from the sweep, which would not push them.
    deltas = {y: stop_gradient(zeros_of(y)) for y in smooth}
    pulled = pull_back(list(deltas), sources, list(map(Gradient, deltas.values())), False)
    found = pull_back(pulled, list(map(Source, deltas.values())), tangents)
    pushed = dict(zip(deltas, found, strict=True))
    return [pushed[y] if y in pushed else zeros_of(y) for y in outputs]


def jacobian(y: Any, x: Any, *, mode: str | None = None) -> Any:
    """The derivative of each element of `y` by each element of `x`, shaped `y.shape + x.shape`.

    "forward" `mode` works in proportion to the size of `x`, and "reverse" to that of `y`. The
    default is the smaller, where a named size counts as larger than any fixed one. For containers,
    the result is in the structure of `y`, with the structure of `x` at each leaf.
    """
    leaves, structure = tree.flatten(x)
    y = tree.map_leaves(differentiated, y)
    return _jacobian(y, sources_in(tree.flatten(y)[0], leaves), structure, mode)


def _jacobian(y: Any, sources: list[Source], structure: tree.Structure, mode: str | None) -> Any:
    if mode not in (None, "forward", "reverse"):
        raise located(ValueError, f'mode is "forward" or "reverse", not {mode!r}')
    outputs, layout = tree.flatten(y)
    inputs = [source.wanted for source in sources]
    for leaf in (*outputs, *inputs):
        if leaf.dtype.kind == "c":
            raise located(
                TypeError,
                f"a Jacobian needs real values, not {describe(leaf)}; "
                "take the real and imaginary parts one by one, or use st.jvp or st.vjp",
            )
    for leaf in outputs:
        require_differentiable(leaf)
    # Of the two, forward mode keeps less for each step of a loop, so it wins a tie.
    is_smaller = _rank(inputs) <= _rank(outputs) and _rank(outputs) != (False, 1)
    is_forward = mode == "forward" if mode else is_smaller
    in_turn = _is_faster_in_turn(outputs, sources, is_forward)
    if is_forward:
        columns = _on_basis(lambda unit: _push_forward(outputs, sources, unit), inputs, in_turn)
        blocks = [
            [_leading_last(column[i], x.ndim) for column, x in zip(columns, inputs, strict=True)]
            for i in range(len(outputs))
        ]
    else:
        blocks = _on_basis(lambda unit: pull_back(outputs, sources, unit), outputs, in_turn)
    return layout.fill(structure.fill(row) for row in blocks)


def hessian(y: Any, x: Any, *, mode: str | None = None) -> Any:
    """The second derivatives of `y`, shaped `y.shape + x.shape + x.shape`.

    This is the Jacobian, in `mode`, of the gradient. For a container `x`, the result has the
    structure of `x` at each leaf of that structure.
    """
    leaves, structure = tree.flatten(x)
    y = tree.map_leaves(differentiated, y)
    # The gradient may no longer hold the nodes that `y` was built from, so they are found once.
    sources = sources_in(tree.flatten(y)[0], leaves)
    is_scalar = isinstance(y, Expr) and not y.shape
    first = grad(y, x) if is_scalar else _jacobian(y, sources, structure, None)
    return _jacobian(first, sources, structure, mode)


def _total_size(leaves: Sequence[Expr]) -> Dim:
    return sum(x.size for x in leaves)


def _rank(leaves: Sequence[Expr]) -> tuple[bool, int]:
    """Orders groups of arrays by how many elements they are likely to have."""
    size = _total_size(leaves)
    return not isinstance(size, int), estimate(size)


def _is_faster_in_turn(outputs: list[Expr], sources: list[Source], is_forward: bool) -> bool:
    """Whether to take the unit vectors one after another, rather than all at once.

    That suits a backward loop whose state fills the SIMD lanes and fits in registers, as the
    states for all of them would not. It also keeps one history at a time.
    """
    active = active_nodes(toposort(outputs), (source.array for source in sources))
    loops = [x for x in active if isinstance(x, Loop)]
    if is_forward and not any(loop.header.reverse for loop in loops):
        return False
    state = max((estimate(c.param.size) for loop in loops for c in loop.carries), default=0)
    count = estimate(_total_size([x.wanted for x in sources] if is_forward else outputs))
    return costs.LANES <= state <= costs.REGISTER_STATE < state * count


def _in_turn(linear: Callable[[list[Expr]], list[Expr]], basis: list[Expr]) -> Sequence[Expr]:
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
        units = [Gradient(seed_for(x, 1)) for x in like]
        return [[reshaped(y, x.shape + y.shape) for y in linear(units)] for x in like]
    starts = [_total_size(like[:i]) for i in range(len(like))]
    basis = [
        reshaped(eye(total, x.size, -start, x.dtype), (total, *x.shape))  # type: ignore[arg-type]
        for x, start in zip(like, starts, strict=True)
    ]

    def on_units(unit: list[Expr]) -> list[Expr]:
        # The other elements take no part, so their NaNs must not reach this row or column.
        return linear([Gradient(x, Mask.of(x != 0, is_applied=True)) for x in unit])

    stacked = _in_turn(on_units, basis) if in_turn else vmap(on_units)(basis)
    return [
        [reshaped(slice_axis(y, 0, start, x.size), x.shape + y.shape[1:]) for y in stacked]
        for x, start in zip(like, starts, strict=True)
    ]


def _leading_last(x: Expr, count: int) -> Expr:
    return transposed(x, [*range(count, x.ndim), *range(count)])
