"""Translates a kernel's expressions. numba's contexts type and implement each operation."""

import ast
import builtins
import functools
import math
import operator
import struct
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, typing

from .intrinsics import WORD, constant_of
from .variables import Merge, UnsupportedError, Value, Variables

_OPERATORS: dict[type, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Pow: operator.pow, ast.MatMult: operator.matmul},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift, ast.Invert: operator.invert},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Not: operator.not_},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne},
}
_TWO = types.literal(2)
_VARIES = object()


def _written(node: ast.expr) -> Any:
    """Return the number that Python's compiler folds `node` to, if it does."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.UnaryOp):
        operands = [_written(node.operand)]
    elif isinstance(node, ast.BinOp) and (right := _written(node.right)) is not _VARIES:
        operands = [_written(node.left), right]
    else:
        return _VARIES
    if _VARIES in operands:
        return _VARIES
    try:
        return _OPERATORS[type(node.op)](*operands)
    except (ArithmeticError, TypeError, ValueError):
        raise UnsupportedError("an operation on constants fails") from None


class Expressions:
    """Emits the values of expressions at the end of `builder`."""

    def __init__(self, function: FunctionType, context: Any, builder: ir.IRBuilder) -> None:
        self.context, self.typing, self.builder = context, context.typing_context, builder
        self.variables: Variables = {}
        self._locals, self._globals = set(function.__code__.co_varnames), function.__globals__
        self._constants: dict[Any, Value] = {}
        self._implementations: dict[Any, tuple[Any, Any]] = {}

    def value(self, node: ast.expr) -> Value:
        """Emit `node`."""
        if isinstance(node, ast.Name) and node.id in self._locals:
            return self.read(node.id)
        if (known := self.known(node)) is not _VARIES:
            return self.constant(known)
        if (emit := getattr(self, f"_{type(node).__name__.lower()}", None)) is None:
            raise UnsupportedError(type(node).__name__)
        return emit(node)

    def read(self, name: str) -> Value:
        """Return what a variable holds here."""
        if (held := self.variables.get(name)) is None:
            raise UnsupportedError(f"{name} is read before any line has assigned it")
        return held.read() if isinstance(held, Merge) else held

    def known(self, node: ast.expr) -> Any:
        """Return the object that a constant, a global or a name in a module stands for."""
        if isinstance(node, ast.Name) and node.id not in self._locals:
            found = self._globals.get(node.id, getattr(builtins, node.id, _VARIES))
            if found is _VARIES:
                raise UnsupportedError(f"{node.id} is not defined")
            return found
        if isinstance(node, ast.Attribute):
            owner = self.known(node.value)
            return getattr(owner, node.attr, _VARIES) if owner is np or owner is math else _VARIES
        return _written(node)

    def constant(self, value: Any) -> Value:
        """Emit a Python object, whose type is a literal where numba has one."""
        if type(value) is tuple:
            return self.tuple_of([self.constant(item) for item in value])
        if not isinstance(value, int | float | np.number | np.bool_ | type | None):
            raise UnsupportedError(f"a constant of {type(value)}")
        # Equality would not tell 0.0 from -0.0.
        is_float = isinstance(value, float | np.floating)
        key = type(value), struct.pack("d", value) if is_float else value
        if key not in self._constants:
            kind = types.maybe_literal(value) or self._type_of(value)
            made = self.context.get_constant_generic(self.builder, kind, value)
            if not isinstance(made, ir.Constant):
                return Value(kind, made)
            self._constants[key] = Value(kind, made)
        return self._constants[key]

    def _type_of(self, value: Any) -> types.Type:
        try:
            return self.typing.resolve_value_type(value)
        except ValueError:
            raise UnsupportedError(f"{value}, which needs more of numba") from None

    def tuple_of(self, items: Sequence[Value]) -> Value:
        """Emit a tuple."""
        kinds = [item.kind for item in items]
        is_uniform = kinds and all(kind == kinds[0] for kind in kinds)
        kind = types.UniTuple(kinds[0], len(kinds)) if is_uniform else types.Tuple(kinds)
        return Value(kind, self.context.make_tuple(self.builder, kind, [x.value for x in items]))

    def cast(self, x: Value, kind: types.Type) -> Any:
        """Emit `x` in another type."""
        return x.value if x.kind is kind else self.context.cast(self.builder, x.value, x.kind, kind)

    def apply(self, function: Any, *arguments: Value) -> Value:
        """Emit a call of a Python object that numba knows, such as an operator."""
        key = (function, *(x.kind for x in arguments))
        if key not in self._implementations:
            callee = self._type_of(function)
            if not isinstance(callee, types.Function | types.NumberClass):
                raise UnsupportedError(f"a call of {callee}")
            signature = self.typing.resolve_function_type(callee, key[1:], {})
            if signature is None:
                raise UnsupportedError(f"{function} does not take {key[1:]}")
            self._implementations[key] = signature, self.context.get_function(callee, signature)
        signature, implementation = self._implementations[key]
        kinds = signature.args
        if kinds and isinstance(kinds[-1], types.StarArgTuple | types.StarArgUniTuple):
            named = len(kinds) - 1
            rest = [self.cast(*pair) for pair in zip(arguments[named:], kinds[-1], strict=True)]
            packed = Value(kinds[-1], cgutils.make_anonymous_struct(self.builder, rest))
            arguments = (*arguments[:named], packed)
        if len(arguments) != len(kinds):
            raise UnsupportedError(f"{function} has defaults")
        values = [self.cast(*pair) for pair in zip(arguments, kinds, strict=True)]
        result = implementation(self.builder, values)
        return Value(signature.return_type, result or self.context.get_dummy_value())

    def operate(self, symbol: ast.AST, *operands: Value) -> Value:
        """Emit an operator on numbers or tiles."""
        if type(symbol) not in _OPERATORS or any(x.kind.mutable for x in operands):
            raise UnsupportedError(type(symbol).__name__)
        x = operands[0]
        is_square = isinstance(symbol, ast.Pow) and operands[1].kind == _TWO
        if is_square and isinstance(x.kind, types.Float):
            # numba would compile a general power.
            return Value(x.kind, self.builder.fmul(x.value, x.value))
        if isinstance(symbol, ast.Sub) and all(map(_is_known_count, operands)):
            # So that an unrolled loop knows how many lanes are left.
            return Value(types.int64, WORD(x.value.constant - operands[1].value.constant))
        return self.apply(_OPERATORS[type(symbol)], *operands)

    def test(self, node: ast.expr) -> ir.Value:
        """Emit the truth of `node`, as one bit."""
        if isinstance(node, ast.BoolOp):
            tests = [functools.partial(self.test, x) for x in node.values]
            return self._short_circuit(isinstance(node.op, ast.And), tests)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return self.builder.not_(self.test(node.operand))
        x = self.value(node)
        return x.value if isinstance(x.kind, types.Boolean) else self._bit(self.apply(bool, x))

    def _bit(self, x: Value) -> ir.Value:
        if not isinstance(x.kind, types.Boolean):
            raise UnsupportedError(f"{x.kind} in a chain of conditions")
        return x.value

    def _short_circuit(self, needs_all: bool, tests: Sequence[Callable[[], ir.Value]]) -> ir.Value:
        builder, end, paths = self.builder, self.builder.append_basic_block(), []
        for test in tests[:-1]:
            holds, following = test(), builder.append_basic_block()
            paths.append((holds.type(not needs_all), builder.block))
            builder.cbranch(holds, *((following, end) if needs_all else (end, following)))
            builder.position_at_end(following)
        paths.append((tests[-1](), builder.block))
        builder.branch(end)
        return self._joined(end, paths)

    def _joined(self, end: ir.Block, paths: Sequence[tuple[ir.Value, ir.Block]]) -> ir.Value:
        self.builder.position_at_end(end)
        phi = self.builder.phi(paths[0][0].type)
        for path in paths:
            phi.add_incoming(*path)
        return phi

    def _boolop(self, node: ast.BoolOp) -> Value:
        tests = [functools.partial(lambda x: self._bit(self.value(x)), x) for x in node.values]
        return Value(types.boolean, self._short_circuit(isinstance(node.op, ast.And), tests))

    def _compare(self, node: ast.Compare) -> Value:
        operands = [self.value(node.left)]

        def link(position: int) -> Value:
            operands.append(self.value(node.comparators[position]))
            return self.operate(node.ops[position], *operands[-2:])

        if len(node.ops) == 1:
            return link(0)
        tests = [functools.partial(lambda i: self._bit(link(i)), i) for i in range(len(node.ops))]
        return Value(types.boolean, self._short_circuit(True, tests))

    def _ifexp(self, node: ast.IfExp) -> Value:
        builder, holds = self.builder, self.test(node.test)
        *starts, end = (builder.append_basic_block() for _ in range(3))
        builder.cbranch(holds, *starts)
        choices, paths = [], []
        for start, choice in zip(starts, (node.body, node.orelse), strict=True):
            builder.position_at_end(start)
            choices.append((self.value(choice), builder.block))
        kind = self.typing.unify_pairs(*(types.unliteral(x.kind) for x, _ in choices))
        if kind is None or isinstance(kind, types.Optional | types.Dummy | types.Opaque):
            raise UnsupportedError("a choice between unlike types")
        for x, block in choices:
            builder.position_at_end(block)
            paths.append((self.cast(x, kind), builder.block))
            builder.branch(end)
        return Value(kind, self._joined(end, paths))

    def _binop(self, node: ast.BinOp) -> Value:
        return self.operate(node.op, self.value(node.left), self.value(node.right))

    def _unaryop(self, node: ast.UnaryOp) -> Value:
        return self.operate(node.op, self.value(node.operand))

    def _tuple(self, node: ast.Tuple) -> Value:
        return self.tuple_of([self.value(item) for item in node.elts])

    def _call(self, node: ast.Call) -> Value:
        if node.keywords or (function := self.known(node.func)) is _VARIES:
            raise UnsupportedError("a call by keyword, or of a variable")
        return self.apply(function, *map(self.value, node.args))

    def _attribute(self, node: ast.Attribute) -> Value:
        kind, value = self.value(node.value)
        result = self.typing.resolve_getattr(kind, node.attr)
        if node.attr != "T" or result is None:
            raise UnsupportedError(f"the attribute {node.attr}")
        read = self.context.get_getattr(kind, node.attr)
        return Value(result, read(self.context, self.builder, kind, value, node.attr))

    def _subscript(self, node: ast.Subscript) -> Value:
        x = self.value(node.value)
        if isinstance(x.kind, types.Array):
            return self.apply(operator.getitem, x, self.position(node.slice))
        return self.part(x, self.fixed_index(node.slice))

    def position(self, node: ast.expr) -> Value:
        """Emit an index into a buffer."""
        index = self.value(node)
        if not isinstance(index.kind, types.Integer):
            raise UnsupportedError(f"an index of {index.kind}")
        return index

    def fixed_index(self, node: ast.expr | None) -> Any:
        """Return an index into a tile or a tuple, which must be a constant."""
        if isinstance(node, ast.Tuple):
            return tuple(map(self.fixed_index, node.elts))
        if isinstance(node, ast.Slice):
            return slice(*map(self.fixed_index, (node.lower, node.upper, node.step)))
        index = node and self.known(node)
        if index is not None and type(index) is not int:
            raise UnsupportedError("an index that varies")
        return index

    def part(self, x: Value, index: Any) -> Value:
        """Emit `x[index]`, of a tile or a tuple."""
        if isinstance(x.kind, types.BaseTuple):
            if type(index) is not int or not 0 <= index < len(x.kind):
                raise UnsupportedError("a part of a tuple")
            return Value(x.kind[index], self.builder.extract_value(x.value, index))
        found = self.typing.resolve_static_getitem(value=x.kind, index=index)
        if found is None:
            raise UnsupportedError(f"a part of {x.kind}")
        signature = typing.signature(found.return_type, x.kind, types.Omitted(index))
        read = self.context.get_function("static_getitem", signature)
        return Value(found.return_type, read(self.builder, (x.value, index)))


def _is_known_count(x: Value) -> bool:
    value = constant_of(x.value)
    return types.unliteral(x.kind) == types.int64 and value is not None and 0 <= value < 2**63
