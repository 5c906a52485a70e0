"""jvp, jacobian and hessian, all made from the reverse sweep."""

from __future__ import annotations

import math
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
from symtensor.expr.leaves import Iota, size_value
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.markers import resize, stop_gradient
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import reshaped, slice_axis, transposed, zeros_of
from symtensor.expr.size import Dim, estimate, floor_divide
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
    at_once = _directions_at_once(outputs, sources, is_forward)
    if is_forward:
        columns = _on_basis(lambda unit: _push_forward(outputs, sources, unit), inputs, at_once)
        blocks = [
            [_leading_last(column[i], x.ndim) for column, x in zip(columns, inputs, strict=True)]
            for i in range(len(outputs))
        ]
    else:
        blocks = _on_basis(lambda unit: pull_back(outputs, sources, unit), outputs, at_once)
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


def _directions_at_once(outputs: list[Expr], sources: list[Source], is_forward: bool) -> int | None:
    """How many unit vectors to take together, or None for all of them."""
    active = active_nodes(toposort(outputs), (source.array for source in sources))
    loops = [x for x in active if isinstance(x, Loop)]
    total = _total_size([x.wanted for x in sources] if is_forward else outputs)
    keeps_histories = bool(loops) and (not is_forward or any(x.header.reverse for x in loops))
    state = max((estimate(c.param.size) for loop in loops for c in loop.carries), default=0)
    # One state fills the SIMD lanes and fits in registers, and those of all directions would not.
    if keeps_histories and costs.LANES <= state <= costs.REGISTER_STATE < state * estimate(total):
        return 1
    arrays = [x for x in active if isinstance(x, Expr)]
    each = sum(estimate(x.size) * x.dtype.itemsize for x in arrays)
    fitting = costs.JACOBIAN_BYTES // max(each, 1)
    if keeps_histories and not all(isinstance(loop.length, int) for loop in loops):
        # Histories are likely to be longer than `estimate` takes a named size to be.
        fitting = fitting * costs.LIKELY_SIZE // costs.LIKELY_STEPS
        fitting = min(fitting, costs.DIRECTIONS_AT_ANY_LENGTH)
    fitting = max(fitting, costs.FEWEST_DIRECTIONS)
    if estimate(total) <= fitting:
        return None
    # Chunks of equal size waste the least on padding.
    return math.ceil(total / math.ceil(total / fitting)) if isinstance(total, int) else fitting


def _units(positions: Expr, like: list[Expr]) -> list[Expr]:
    """The unit vectors at these positions of the space of all the arrays `like`."""
    units = []
    for x, start in zip(like, _starts(like), strict=True):
        is_hit = positions[..., None] == Iota(x.size)() + size_value(start)
        units.append(reshaped(cast(is_hit, x.dtype), positions.shape + x.shape))
    return units


def _starts(like: list[Expr]) -> list[Dim]:
    return [_total_size(like[:i]) for i in range(len(like))]


def _in_chunks(
    linear: Callable[[list[Expr]], list[Expr]], like: list[Expr], at_once: int
) -> list[Expr]:
    """`linear` of each unit vector, stacked. Zero vectors fill the last chunk."""
    count = floor_divide(_total_size(like) + at_once - 1, at_once)
    step = Step("directions")
    step.index.name = "direction" if at_once == 1 else "chunk"
    if at_once == 1:
        rows = linear(_units(step.index, like))
    else:
        rows = vmap(linear)(_units(step.index * at_once + Iota(at_once)(), like))
    stacked = Loop(Header("directions", count), step.index, [], [], rows).fors
    return [reshaped(y, (count * at_once, *y.shape[1 + (at_once > 1) :])) for y in stacked]


def _on_basis(linear: Linear, like: list[Expr], at_once: int | None) -> list[list[Expr]]:
    """`linear` of each unit vector in the space of all the arrays `like`, traced once.

    For each of `like`, this lists the results, with that array's shape before their own.
    """
    total = _total_size(like)
    if not like or (len(like) == 1 and total == 1):
        units = [Gradient(seed_for(x, 1)) for x in like]
        return [[reshaped(y, x.shape + y.shape) for y in linear(units)] for x in like]

    def on_units(unit: list[Expr]) -> list[Expr]:
        # The other elements take no part, so their NaNs must not reach this row or column.
        return linear([Gradient(x, Mask.of(x != 0, is_applied=True)) for x in unit])

    if at_once is None:
        stacked = vmap(on_units)(_units(Iota(total)(), like))
    else:
        stacked = _in_chunks(on_units, like, at_once)
    return [
        [reshaped(slice_axis(y, 0, start, x.size), x.shape + y.shape[1:]) for y in stacked]
        for x, start in zip(like, _starts(like), strict=True)
    ]


def _leading_last(x: Expr, count: int) -> Expr:
    return transposed(x, [*range(count, x.ndim), *range(count)])
