"""Functions without source, such as those typed at a prompt. They run on plain expressions.

There `v += x` makes a new expression and leaves the old one. That is refused if anything can tell.
"""

from __future__ import annotations

import dis
import types
from typing import Any

from symtensor.expr import tree
from symtensor.expr.graph import all_nodes
from symtensor.expr.leaves import Parameter
from symtensor.expr.node import Expr, Tensor, augmented
from symtensor.expr.origin import located
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.shapes import Reshape, Slice, Transpose
from symtensor.script.arrays import Array, plain, wrapped
from symtensor.script.errors import Refused, refusal
from symtensor.script.state import tracer

_ADVICE = "its source was not found, or has been edited since; define it in a file or a notebook"
_STORES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR"}


def call(function: types.FunctionType, args: Any, kwargs: Any) -> Any:
    """What `function` returns, with its arrays as the rest of the trace has them."""
    active, name, code = tracer(), function.__name__, function.__code__
    if name in ("__init__", "__new__") and code.co_filename.startswith(("<string>", "<attrs")):
        # A dataclass only keeps what it is given.
        return function(*args, **kwargs)
    if active.traced_since and _may_change_objects(code):
        raise refusal(
            f"`{name}` may change objects inside a compiled loop or branch, and {_ADVICE}"
        )
    active.needs_fixed_sizes = True
    arrays = [x for x in tree.flatten((args, kwargs))[0] if isinstance(x, Array)]
    outer, augmented.results = augmented.results, []
    try:
        result = plain(function(*plain(args), **plain(kwargs)))
        changes = augmented.results
    except TypeError as error:
        error.add_note(f"`{name}` was traced as it is, since {_ADVICE}.")
        raise
    finally:
        augmented.results = outer
    outputs = [x for x in tree.flatten(result)[0] if isinstance(x, Expr)]
    # A caller may look at the arguments again.
    _check(name, changes, outputs, [x.read() for x in arrays] if active.calls else [])
    found = wrapped(result, is_ordered=False)
    made = [x for x in tree.flatten(found)[0] if isinstance(x, Array)]
    for new in made:
        same = [x.buffer for x in (*arrays, *made) if _root(x.read()) is _root(new.read())]
        new.buffer.may_be(y for x in same for y in (x, *x.twins))
    return found


def _may_change_objects(code: types.CodeType) -> bool:
    steps = list(dis.get_instructions(code))
    is_nonlocal = any(x.opname == "STORE_DEREF" and x.argval in code.co_freevars for x in steps)
    return is_nonlocal or "append" in code.co_names or any(x.opname in _STORES for x in steps)


def _root(x: Expr) -> Expr:
    """The array that `x` would be a view of."""
    while isinstance(x.op, Slice | Reshape | Transpose) or (
        isinstance(x.op, Gather) and not x.inputs[1].shape
    ):
        x = x.inputs[0]
    return x


def _check(
    name: str, changes: list[tuple[Expr, Expr]], outputs: list[Expr], kept: list[Expr]
) -> None:
    changed: dict[Expr, Expr] = {}
    for old, result in changes:
        if not isinstance(_root(old).op, Parameter):
            changed.setdefault(_root(old), result)
    uses: list[tuple[Any, float]] = [(x, float("inf")) for x in (*outputs, *kept)]
    uses += (
        (x, node.serial) for node in (all_nodes(outputs) if changed else ()) for x in node.deps
    )
    for x, serial in uses:
        new = changed.get(_root(x)) if isinstance(x, Tensor) else None
        if new is not None and x.serial < new.serial < serial:
            reason = (
                f"`{name}` changes an array in place that has another name or a view, and {_ADVICE}"
            )
            raise located(Refused, reason, new.origin)
