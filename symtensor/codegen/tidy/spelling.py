"""Values in their ordinary spellings: `A.T @ x`, `total - a * b`, `eye(3)`, `times(d, slope)`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from symtensor.codegen import ir
from symtensor.codegen.lower import values, views
from symtensor.codegen.lower.scope import as_dim
from symtensor.codegen.tidy.editing import (
    count_reads,
    count_writes,
    is_call,
    is_derivative,
    is_size,
    operands_of,
    rewrite_operands,
)
from symtensor.expr.primitives.elementwise import TABLE
from symtensor.expr.size import Computed, Size

#: A minus sign on the first operand of these may stand before the whole instead.
_ODD = {"multiply", "matmul", "divide", "times", "matmul_times"}
_ODD |= {"rounded", "transpose", "subscript", "reduce_sum"}


def respell(program: list[ir.Statement]) -> None:
    """Rewrite a program whose statements are still in the order that lowering gave them."""
    _Speller(program).rewrite(program)


class _Speller:
    def __init__(self, program: list[ir.Statement]) -> None:
        self.reads, self.writes = count_reads(program), count_writes(program)
        #: The values of the unnamed locals that are assigned once.
        self.values: dict[ir.Local, ir.Value] = {}
        #: Those that are shorter, or as short, when written out at each use.
        self.short: dict[ir.Local, ir.Value] = {}
        #: The tiles that hold one number, named ones included.
        self.uniform: dict[ir.Local, ir.Value] = {}
        #: For each variable that changes, the locals whose values use it.
        self.dependents: dict[object, list[ir.Local]] = {}
        self.axes = {x for s in ir.walk(program) if isinstance(s, ir.Kernel) for x, _ in s.axes}

    def rewrite(self, block: list[ir.Statement]) -> None:
        for s in block:
            for inner in ir.blocks_of(s) if isinstance(s, ir.Kernel) else ():
                self.rewrite(inner)
            rewrite_operands(s, self.spelled)
            if isinstance(s, ir.For | ir.Repeat):
                # What any step changes has changed before the next one starts.
                self.forget(count_writes([s]))
            for inner in () if isinstance(s, ir.Kernel) else ir.blocks_of(s):
                self.rewrite(inner)
            self.forget(ir.writes(s))
            if isinstance(s, ir.Assign):
                self.learn(s)

    def forget(self, changed: Iterable[object]) -> None:
        for x in (y for variable in changed for y in self.dependents.pop(variable, ())):
            self.values.pop(x, None)
            self.short.pop(x, None)

    def learn(self, s: ir.Assign) -> None:
        x, value = s.target, s.value
        if self.writes[x] == 1 and is_call(value, "full") and _is_short(value):
            self.uniform[x] = value
        is_twin = isinstance(value, ir.Local) and value.name == x.name and not s.note
        if self.writes[x] > 1 or (x.is_named and not is_twin):
            return
        self.values[x] = value
        for y in ir.mentioned(value):
            if isinstance(y, ir.Buffer) or self.writes[y] > 1:
                self.dependents.setdefault(y, []).append(x)
        if isinstance(value, ir.Local):
            # A copy of a carry keeps its old value.
            is_short = self.writes[value] == 1
        else:
            is_sign = self.reads[x] == 1 and is_call(value, "negative") and is_derivative(value)
            is_short = is_sign or _is_short(value)
        if is_short and (x.dtype.kind in "fb" or is_twin):
            self.short[x] = value

    def spelled(self, value: Any) -> Any:
        if isinstance(value, ir.Local):
            return self.short.get(value, value)
        if isinstance(value, ir.Load):
            return _as_constant(value)
        if not isinstance(value, ir.Call):
            return value
        if is_derivative(value):
            # A gradient's zeros are no value of the user's, though they may equal one.
            operands = (
                self.uniform.get(x, x) if isinstance(x, ir.Local) else x for x in value.arguments
            )
            value = replace(value, arguments=tuple(operands))
        value = _on_scalars(value)
        if (operand := _without_effect(value)) is not None:
            return operand
        if (counter := _as_counter(value)) is not None:
            return ir.Index(counter.dim) if counter in self.axes else counter
        if value.dtype.kind != "f":
            return value
        return _with_sign_outside(self._as_product(value) if value.function == "where" else value)

    def _value(self, x: Any) -> Any:
        return self.values.get(x, x) if isinstance(x, ir.Local) else x

    def _before(self, x: Any, index: Any) -> Any:
        """What gives `x` under a subscript, or None. With no `index`, that is `x`."""
        if index is None:
            return x
        whole, own = operands_of(self._value(x), "subscript") or (None, None)
        return whole if own == index else None

    def _as_product(self, choice: ir.Call) -> ir.Call:
        """`where(a != 0, a * b, 0)` is `times(a, b)`."""
        condition, product, other = choice.arguments
        comparison = "not_equal"
        if _is_zero(product):
            comparison, product, other = "equal", other, product
        wrappers, product = [], self._value(product)
        while is_call(product, "rounded", "negative") and is_derivative(product):
            wrappers.append(product)
            product = self._value(product.arguments[0])
        factors = operands_of(product, "multiply")
        if not factors or not _is_zero(other) or product.shape != choice.shape:
            return choice
        # A test that is spread along new axes is that of a factor which is spread likewise.
        condition, index = operands_of(self._value(condition), "subscript") or (condition, None)
        both = operands_of(self._value(condition), "bitwise_and") if comparison != "equal" else ()
        pairs = [operands_of(self._value(test), comparison) for test in both or (condition,)]
        if not all(pair and _is_zero(pair[1]) for pair in pairs):
            return choice
        tested = {id((operands_of(x, "negative") or (x,))[0]) for x, _ in pairs}
        absorbing = [x for x in factors if id(self._before(x, index)) in tested]
        if not len(pairs) == len(tested) == len(absorbing) == len(set(map(id, absorbing))):
            return choice
        order = factors if factors[0] is absorbing[0] else factors[::-1]
        result = replace(choice, function="times_either" if both else "times", arguments=order)
        for wrapper in reversed(wrappers):
            result = replace(wrapper, arguments=(result,))
        return result


def _as_counter(call: ir.Call) -> ir.Local | None:
    """The counter of a loop, where a sum gives that back, as `(i - 1) + 1` does."""
    terms = operands_of(call, "add", "subtract")
    if not terms or not all(map(is_size, terms)) or ir.Index not in map(type, terms):
        return None
    a, b = map(as_dim, terms)
    total = a + b if call.function == "add" else a - b
    atom = total.atom if isinstance(total, Size) else None
    return ir.local_of(atom) if isinstance(atom, Computed) else None


def _without_effect(call: ir.Call) -> ir.Value | None:
    """What a product with 1, a second inversion or the conversion of an integer literal gives."""
    first = call.arguments[0]
    if call.function == "astype" and isinstance(first, ir.Literal) and call.dtype.kind == "f":
        return ir.Literal(first.value.astype(call.dtype)) if first.dtype.kind == "i" else None
    if call.function == "invert":
        return (operands_of(call.arguments[0], "invert") or (None,))[0]
    factors = operands_of(call, "multiply") if call.dtype.kind == "f" else ()
    for one, other in (factors, factors[::-1]) if factors else ():
        if isinstance(one, ir.Literal) and one.value == 1 and other.shape == call.shape:
            return other
    return None


def _is_zero(value: Any) -> bool:
    return isinstance(value, ir.Literal) and value.value == 0 and not np.signbit(value.value)  # type: ignore[call-overload]


def _is_short(value: Any) -> bool:
    """Whether a value costs nothing to compute again, and no more room than a name."""
    if isinstance(value, ir.Literal) or is_call(value, "eye"):
        return True
    if not isinstance(value, ir.Call):
        return False
    first, *rest = value.arguments
    if value.function == "full":
        return isinstance(rest[0], ir.Literal)
    if value.function == "subscript" and not all(i in (None, slice(None)) for i in rest[0]):
        return False
    if value.function == "transpose" and len(value.shape) > 2:
        return False
    is_cheap = value.function in ("transpose", "subscript", "negative", "isinf", "invert")
    return is_cheap and (isinstance(first, ir.Local) or _is_short(first))


def _as_constant(load: ir.Load) -> ir.Value:
    """A small constant that is uniform, or an identity matrix, needs no array."""
    view, contents = load.view, load.view.buffer.contents
    if contents is None or not view.shape or load.dtype.kind != "f":
        return load
    if view != views.squeezed(views.whole(view.buffer)):
        return load
    if contents.tobytes() == np.full_like(contents, contents.flat[0]).tobytes():
        return values.filled(ir.Literal(contents.flat[0]), load.shape)
    n = int(view.shape[0])
    if view.shape == (n, n) and contents.tobytes() == np.eye(n, dtype=load.dtype).tobytes():
        return ir.Call("eye", (n, load.dtype), load.dtype, load.shape)
    return load


def _on_scalars(call: ir.Call) -> ir.Call:
    """A number beside a tile need not be a tile itself."""
    is_choice = call.function == "where"
    if not is_choice and (call.function not in TABLE or len(call.arguments) != 2):
        return call
    *condition, a, b = call.arguments
    if a.dtype.kind == "f" and is_call(a, "full") and b.shape == call.shape:
        return replace(call, arguments=(*condition, a.arguments[1], b))
    if a.dtype.kind == "f" and is_call(b, "full") and a.shape == call.shape:
        return replace(call, arguments=(*condition, a, b.arguments[1]))
    return call


def _with_sign_outside(call: ir.Call) -> ir.Value:
    """Minus signs move outward, until a sum absorbs them. Only the sign of a zero can change."""
    if not is_derivative(call):
        return call
    first, *rest = call.arguments
    left, right = operands_of(first, "negative"), operands_of(rest[0] if rest else 0, "negative")
    if call.function == "negative":
        return left[0] if left else call
    if right and call.function in ("add", "subtract"):
        function = "subtract" if call.function == "add" else "add"
        return replace(call, function=function, arguments=(first, *right))
    if left and call.function == "add":
        return replace(call, function="subtract", arguments=(rest[0], *left))
    if call.function == "where" and _is_zero(rest[0]) and is_call(rest[1], "negative"):
        positive = replace(call, arguments=(first, rest[0], *rest[1].arguments))
    elif left and call.function in _ODD:
        positive = replace(call, arguments=(*left, *rest))
    elif right and call.function in ("multiply", "matmul"):
        positive = replace(call, arguments=(first, *right))
    else:
        return call
    negative = replace(call, function="negative", arguments=(_with_sign_outside(positive),))
    return _with_sign_outside(negative)
