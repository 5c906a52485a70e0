"""Python's operators, on whatever a traced function holds."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.expr.axis_labels import is_table
from symtensor.expr.dtypes import BOOL
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.promotion import broadcast_shapes
from symtensor.expr.size import Size
from symtensor.script import scalars, selections, tables, text
from symtensor.script.arrays import Array, as_array, current, held, is_symbolic, operand_of, wrapped
from symtensor.script.branches import both, either, negated, truth
from symtensor.script.checks import Optional
from symtensor.script.errors import refusal
from symtensor.script.lists import as_list
from symtensor.script.memory import root_of
from symtensor.script.scalars import (
    COMPARISONS,
    as_python,
    is_number,
    is_python,
    kind,
    python_operator,
)
from symtensor.script.selections import Selection
from symtensor.script.state import made, tracer
from symtensor.script.users import NOT_DEFINED, special

CONTAINERS = (list, dict, set, collections.deque)
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_NO_AXES = "an array of no axes cannot be written; use a number, or an array of one"
_NUMERIC = (int, float, complex, np.generic, np.ndarray)


def fresh(result: Any, *operands: Any) -> Any:
    """Note that a result is new, unless it is one of the operands or a view of one."""
    if isinstance(result, np.ndarray):
        root = root_of(result)
        if not any(isinstance(x, np.ndarray) and root_of(x) is root for x in operands) and not any(
            map(is_table, operands)
        ):
            made(root)
    elif isinstance(result, tuple):
        for item in result[:16]:
            fresh(item, *operands) if isinstance(item, np.ndarray) else None
    elif isinstance(result, CONTAINERS) and not any(result is x for x in operands):
        made(result)
    return result


def result_for(value: Any, operands: Sequence[Any]) -> Any:
    """A computed expression as a new array, in the memory order that NumPy would give it."""
    is_ordered = all(
        x.is_ordered
        if isinstance(x, Array)
        else not isinstance(x, np.ndarray) or x.flags.c_contiguous or x.ndim < 2
        for x in operands
    )
    return tables.like(wrapped(value, is_ordered), operands)


def binary(name: str, a: Any, b: Any) -> Any:
    """`a + b`, or another operator by the name of its special method."""
    if name in ("is", "is not"):
        return _is(a, b) if name == "is" else negated(_is(a, b))
    if name in ("in", "not in"):
        return _contains(b, a) if name == "in" else negated(_contains(b, a))
    reflected = _MIRRORED.get(name, f"r{name}")
    for owner, method, other in ((a, name, b), (b, reflected, a)):
        if (found := special(owner, method, other)) is not NOT_DEFINED:
            return found
    a, b = held(as_list(a)), held(as_list(b))
    if isinstance(a, str | text.Text) and is_symbolic((a, b)) and name in ("add", "mod"):
        return text.joined(a, b) if name == "add" else text.with_percent(str(a), b)
    if selections.are_aligned([a, b]):
        if name == "matmul":
            return selections.elementwise(np.multiply, [a, b]).sum()
        return selections.elementwise(functools.partial(scalars.apply, name), [a, b])
    a, b = selections.gathered(a), selections.gathered(b)
    if not any(isinstance(x, Array | Expr | Size) for x in (a, b)) and not _mixes_lists(a, b):
        return _on_objects(name, a, b)
    if any(isinstance(x, str | None) for x in (a, b)) and name in ("eq", "ne"):
        return name == "ne"
    pairs = ((a, b), (b, a)) if name == "mul" else ()
    if any(isinstance(x, tuple | list) and is_number(n) and kind(n) in "iub" for x, n in pairs):
        raise refusal(
            "a list or a tuple cannot be repeated a number of times not known yet; use np.full"
        )
    left, right = (x if is_number(x) else as_expr(operand_of(x)) for x in (a, b))
    return result_for(scalars.apply(name, left, right), (a, b))


def _mixes_lists(a: Any, b: Any) -> bool:
    """Whether one of NumPy's arrays meets a list that has symbolic items."""
    return any(isinstance(x, np.ndarray) and is_symbolic(y) for x, y in ((a, b), (b, a)))


def _on_objects(name: str, a: Any, b: Any) -> Any:
    if name in COMPARISONS and is_symbolic((a, b)):
        return _compare_sequences(name, a, b)
    if tracer().numba is not None and isinstance(a, _NUMERIC) and isinstance(b, _NUMERIC):
        return fresh(scalars.known_as_in_numba(name, a, b))
    return fresh(python_operator(name)(a, b), a, b)


def _compare_sequences(name: str, a: Any, b: Any) -> Any:
    """Tuples, such as shapes, compare item by item."""
    if not (isinstance(a, tuple | list) and isinstance(b, type(a))):
        if (
            isinstance(a, dict)
            or isinstance(b, dict)
            or isinstance(a, text.Text)
            or isinstance(b, text.Text)
        ):
            raise refusal("this comparison depends on values that are not known yet")
        return python_operator(name)(a, b)
    if not (a and b) or (len(a) != len(b) and name in ("eq", "ne")):
        return python_operator(name)(len(a), len(b))
    is_same = truth(binary("eq", a[0], b[0]))
    if name in ("eq", "ne"):
        is_equal = both(is_same, lambda: _compare_sequences("eq", a[1:], b[1:]))
        return is_equal if name == "eq" else negated(is_equal)
    return either(
        both(is_same, lambda: _compare_sequences(name, a[1:], b[1:])),
        lambda: both(negated(is_same), lambda: truth(binary(name, a[0], b[0]))),
    )


def _is(a: Any, b: Any) -> Any:
    if isinstance(a, Optional) and b is None:
        return negated(a.is_set)
    a, b = held(a), held(b)
    for x, y in ((a, b), (b, a)):
        if isinstance(x, Expr) and x.dtype == BOOL and is_python(x) and isinstance(y, bool):
            return x if y else negated(x)
        if isinstance(x, Array) and isinstance(y, np.ndarray):
            return _is(x, as_array(y))
    are_twins = isinstance(a, Array) and isinstance(b, Array) and a.buffer in b.buffer.twins
    if are_twins or (a is not b and id(a) in tracer().merged and id(b) in tracer().merged):
        raise refusal("whether these two are the same object depends on data")
    return a is b


def _contains(container: Any, item: Any) -> Any:
    if (found := special(container, "contains", item)) is not NOT_DEFINED:
        return truth(found)
    container, item = held(as_list(container)), held(item)
    if isinstance(container, Array | Expr) or (
        isinstance(container, np.ndarray) and is_symbolic(item)
    ):
        return as_python(as_expr(binary("eq", container, item)).any())
    is_keyed = isinstance(container, dict | set | frozenset)
    if not is_symbolic((item, list(container) if is_keyed else container)):
        return item in container
    if isinstance(container, range) and container.step == 1 and kind(item) == "i":
        return compare(("le", "lt"), container.start, item, lambda: container.stop)
    found = False
    for other in container:
        found = either(found, lambda other=other: other is item or truth(binary("eq", other, item)))  # type: ignore[misc]
    return found


def compare(names: Sequence[str], left: Any, right: Any, *rest: Callable[[], Any]) -> Any:
    """`left < right < ...`, which stops at the first comparison that fails."""
    result = binary(names[0], left, right)
    if not rest:
        return result
    return both(result, lambda: compare(names[1:], right, rest[0](), *rest[1:]))


def unary(name: str, value: Any) -> Any:
    """`-value`, or another operator by the name of its special method."""
    if (found := special(value, name)) is not NOT_DEFINED:
        return found
    value, function = held(value), python_operator(name)
    if isinstance(value, Selection):
        return selections.elementwise(function, [value])
    if not isinstance(value, Array | Expr | Size):
        return fresh(function(value), value)
    if isinstance(value, Size) and name in ("neg", "abs"):
        return function(value)
    x = as_expr(value)
    return result_for(
        function(scalars.as_integer(x) if is_python(x) and tracer().numba is None else x), [value]
    )


def target_of(array: np.ndarray, *values: Any) -> Any:
    """What to write `values` to: NumPy's array itself, if nothing will ever have to undo that."""
    return array if _is_direct(array) and not is_symbolic(values) else as_array(array)


def _is_direct(array: np.ndarray) -> bool:
    active, root = tracer(), root_of(array)
    is_known = id(root) in active.places or id(root) in active.given
    return not is_known and active.born(root) >= active.traced_since


def reading_only(function: Any, args: Any, kwargs: Any) -> Any:
    """Call NumPy or a library, and refuse if it writes an array behind the back of the trace."""
    arrays = [x for x in (*args, *kwargs.values()) if isinstance(x, np.ndarray)]
    watched = [(x, x.copy()) for x in arrays if x.flags.writeable and not _is_direct(x)]
    result = function(*args, **kwargs)
    for array, before in watched:
        if array.tobytes() != before.tobytes():
            array[...] = before
            raise refusal(
                "this call writes an array in a way that cannot be compiled; assign its result"
            )
    return result


def changing(container: Any) -> Any:
    """A list, dict or the like, which is about to be changed."""
    if id(container) in tracer().merged:
        raise refusal(
            f"which {type(container).__name__} this is depends on data or on the step of a loop, "
            "so it cannot be changed in place; build a new one"
        )
    if isinstance(container, CONTAINERS):
        tracer().contents(as_list(container)).touch()
    return container


def updated(name: str, target: Any, value: Any) -> Any:
    """`target += value`, or the like: what the target's name is then bound to."""
    if (found := special(target, f"i{name}", value)) is not NOT_DEFINED:
        return found
    target = target_of(target, value) if isinstance(target, np.ndarray) and target.ndim else target
    if isinstance(target, Array):
        new = as_expr(binary(name, target, value))
        is_same_kind = (
            np.can_cast(new.dtype, target.dtype, "same_kind") or tracer().numba is not None
        )
        fits = is_same_kind and broadcast_shapes([new.shape, target.shape]) == target.shape
        if target.buffer.is_expression and (not fits or new.dtype != target.dtype):
            return wrapped(new)
        if not is_same_kind:
            raise located(
                TypeError, f"cannot cast a result of {new.dtype} into an array of {target.dtype}"
            )
        if new.ndim > target.ndim:
            raise located(
                ValueError,
                f"a result of shape {new.shape} does not fit an array of shape {target.shape}",
            )
        target.write(new)
        return target
    if isinstance(target, Selection):
        if name != "matmul" and selections.are_aligned([target, value]):
            updated(name, target.whole, value.whole if isinstance(value, Selection) else value)
        else:
            updated(name, target.gathered(), value)
        return target
    if isinstance(target, Expr) and target in tracer().without_axes:
        raise refusal(_NO_AXES)
    is_mutable = isinstance(target, (*CONTAINERS, np.ndarray)) or is_table(target)
    if not is_mutable:
        return binary(name, target, value)
    if isinstance(target, np.ndarray) and target_of(target, value) is not target:
        raise refusal(_NO_AXES)
    if is_table(target) and tracer().traced_since:
        raise refusal("a table cannot be changed inside a compiled loop or branch")
    value = list(value) if isinstance(current(value), Array) else as_list(value)
    return getattr(operator, f"i{name}")(changing(target), value)
