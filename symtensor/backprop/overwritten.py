"""Which arrays a backward loop cannot read, because the forward loop has written over them.

A loop that touches a few elements of a large array in each step must not save the array for each
step. Such an array is *perishable*, and what is read from it is saved instead.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from symtensor.expr.extents import covers, is_large, is_small_part
from symtensor.expr.graph import Body, Compound, Result, users_of
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import DerivativeOrigin
from symtensor.expr.primitives.elementwise import Where, is_call
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.primitives.promotion import Cast
from symtensor.expr.primitives.shapes import Reshape, Slice, Transpose
from symtensor.expr.size import Dim
from symtensor.loop.loop import Loop
from symtensor.loop.writes import is_update, partly_touched


def perishable_in(body: Body, carried: Sequence[Expr], outside: Collection[Node]) -> set[Node]:
    """The perishable arrays that `body` sees, in all their versions.

    They come from the `carried` parameters, and from those that are perishable `outside` it.
    """
    given = [x for x in body.free if x in outside]
    carried = list(filter(is_large, carried))
    if not given and not carried:
        return set()
    users = users_of(body.nodes)
    found: set[Node] = {y for x in given for y in _versions(x, users)}
    parts = [y for x in list(found) for y in _large_parts(x, users)]
    touched = {x.size for x in partly_touched(body)} if carried else set()
    pending = [*(x for x in carried if x.size in touched), *parts]
    for x in pending:
        versions = _versions(x, users)
        # A step that goes through a whole array can afford to save it, and to run again from it.
        if not any(_reads_all(user, y) for y in versions for user in users.get(y, ())):
            found.update(versions)
            pending += (z for y in versions for z in _large_parts(y, users))
    return found


def _is_pick(node: Node, x: Node) -> bool:
    return isinstance(node, Expr) and isinstance(node.op, Gather | Slice) and node.inputs[0] is x


def _large_parts(x: Node, users: dict[Node, list[Node]]) -> list[Expr]:
    return [y for y in users.get(x, ()) if _is_pick(y, x) and isinstance(y, Expr) and is_large(y)]


def _versions(array: Expr, users: dict[Node, list[Node]]) -> list[Expr]:
    """`array` and what it becomes."""
    found, seen = [array], {array}
    for x in found:
        for user in users.get(x, ()):
            later = [y for y in _later_versions(user, x) if y not in seen]
            found += later
            seen.update(later)
    return found


def _later_versions(user: Node, x: Expr) -> list[Expr]:
    if isinstance(user, Compound):
        stacked = set(user.fors if isinstance(user, Loop) else ())
        return [y for y in user.results if y.size == x.size and y not in stacked]
    assert isinstance(user, Expr)
    is_view = isinstance(user.op, Marker | Reshape | Transpose) and not user.op.is_opaque
    is_written = is_update(user) and is_small_part(user.inputs[1], user)
    if is_view or is_written:
        return [user] if user.inputs[0] is x else []
    # The sums of a derivative are only made in place later, by `accumulate_in_place`.
    is_sum = any(is_call(user, name) for name in ("add", "bitwise_or", "bitwise_and"))
    is_joining = is_sum or isinstance(user.op, Where | Cast)
    return [user] if is_joining and isinstance(user.origin, DerivativeOrigin) else []


def _reads_all(user: Node, x: Expr) -> bool:
    """Whether `user` costs so much that it is better to save all of `x`."""
    if isinstance(user, Loop):
        if any(x is sequence for sequence in user.sequences):
            return True
        # To run a loop again that writes `x` pays only if its history would be far larger.
        is_written = any(x is carry.init for carry in user.carries)
        sweeps = (steps for steps in _nested_steps(user) if covers(steps, x.size))
        return any(not is_written or not covers(x.size, steps) for steps in sweeps)
    if not isinstance(user, Expr):
        return False
    return covers(user.size, x.size) if _is_pick(user, x) else not _later_versions(user, x)


def _nested_steps(loop: Loop) -> Iterator[Dim]:
    """The number of steps of a loop, and that of each loop within it, all told."""
    yield loop.length
    for inner in loop.body.nodes:
        if isinstance(inner, Loop):
            yield from (loop.length * steps for steps in _nested_steps(inner))


class Readings:
    """Tells which values of a body cannot be computed again, as they read a perishable array."""

    def __init__(self, node: Compound, body: Body, perishable: Collection[Node]) -> None:
        self._perishable = perishable
        # Anything beyond this scope depends on gradients, and so belongs to the backward pass.
        self._scope = node.scope | {body.binder}

    def __contains__(self, x: Node) -> bool:
        if not self._perishable or not isinstance(x, Expr) or not x.scope <= self._scope:
            return False
        maker = x.op.source if isinstance(x.op, Result) else x
        return x in self._perishable or any(dep in self._perishable for dep in maker.deps)
