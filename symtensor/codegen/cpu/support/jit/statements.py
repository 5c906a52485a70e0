"""Translates a function's syntax tree to LLVM IR in one pass.

numba's own passes recover loops from bytecode and solve for the types of all variables together,
in time that grows faster than a function's length. In a kernel each type follows from the lines
above, so none of that is needed. Whatever this cannot do as numba would is an UnsupportedError.
"""

import ast
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types

from .assignments import encoded, item_assigner
from .expressions import Expressions
from .intrinsics import WORD, constant_of
from .syntax import assigned_in
from .variables import Junction, UnsupportedError, Value

#: Past this many vectors, the last one is too small a part of a loop to repay the copies.
_UNROLLED_VECTORS = 4


def _unrolled_steps(s: ast.For, start: ir.Value, stop: ir.Value, stride: int) -> range | None:
    """The steps of a short loop in lanes whose last vector is not full.

    If its length is known, that vector needs no mask, which would stall the next load of it.
    """
    step = s.iter.args[-1]  # type: ignore[attr-defined]
    is_in_lanes = isinstance(step, ast.Name) and step.id.startswith("LANES")
    first, end = constant_of(start), constant_of(stop)
    if not is_in_lanes or first is None or end is None:
        return None
    steps = range(first, end, stride)
    if steps[_UNROLLED_VECTORS:] or (end - first) % stride == 0:
        return None
    has_jumps = s.orelse or any(isinstance(x, ast.Break | ast.Continue) for x in ast.walk(s))
    return None if has_jumps else steps


class Statements(Expressions):
    """Emits the body of a function, whose results are all of the type `result`."""

    def __init__(
        self, function: FunctionType, context: Any, builder: ir.IRBuilder, result: types.Type
    ) -> None:
        super().__init__(function, context, builder)
        self._result = result
        #: For each loop around the present statement, where `continue` and `break` lead.
        self._loops: list[tuple[Junction, Junction]] = []

    def body(self, tree: ast.FunctionDef, arguments: Sequence[Value]) -> None:
        """Emit the whole function."""
        names = [argument.arg for argument in tree.args.args]
        if len(names) != len(arguments) or tree.args.vararg or tree.args.kwonlyargs:
            raise UnsupportedError("parameters that are not plain")
        self.variables.update(zip(names, arguments, strict=True))
        self._block([*tree.body, ast.Return(None)])

    def _block(self, statements: Sequence[ast.stmt]) -> bool:
        """Emit statements, and say whether their end can be reached."""
        for s in statements:
            if (emit := getattr(self, f"_{type(s).__name__.lower()}", None)) is None:
                raise UnsupportedError(type(s).__name__)
            emit(s)
            if self.builder.block.is_terminated:
                return False
        return True

    def _pass(self, s: ast.Pass) -> None:
        pass

    def _expr(self, s: ast.Expr) -> None:
        if not isinstance(s.value, ast.Constant):
            self.value(s.value)

    def _return(self, s: ast.Return) -> None:
        x = self.constant(None) if s.value is None else self.value(s.value)
        if types.unliteral(x.kind) != self._result:
            raise UnsupportedError(f"a result of {x.kind}")
        value = self.context.get_return_value(self.builder, self._result, x.value)
        self.context.call_conv.return_value(self.builder, value)

    def _assign(self, s: ast.Assign) -> None:
        value = self.value(s.value)
        for target in s.targets:
            self._bind(target, value)

    def _augassign(self, s: ast.AugAssign) -> None:
        target = s.target
        if isinstance(target, ast.Subscript):
            whole = self.value(target.value)
            if isinstance(whole.kind, types.Array):
                index = self.position(target.slice)
                old = self.apply(operator.getitem, whole, index)
                new = self.operate(s.op, old, self.value(s.value))
                self.apply(operator.setitem, whole, index, new)
                return
        self._bind(target, self.operate(s.op, self.value(target), self.value(s.value)))

    def _bind(self, target: ast.expr, x: Value) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = x
        elif isinstance(target, ast.Tuple):
            if not isinstance(x.kind, types.BaseTuple) or len(x.kind) != len(target.elts):
                raise UnsupportedError(f"unpacking {x.kind}")
            for position, item in enumerate(target.elts):
                self._bind(item, self.part(x, position))
        elif isinstance(target, ast.Subscript):
            whole = self.value(target.value)
            if isinstance(whole.kind, types.Array):
                self.apply(operator.setitem, whole, self.position(target.slice), x)
            elif isinstance(target.value, ast.Name) and (assign := item_assigner()):
                index = self.constant(encoded(self.fixed_index(target.slice)))
                self._bind(target.value, self.apply(assign, whole, index, x))
            else:
                raise UnsupportedError(f"assigning to a part of {whole.kind}")
        else:
            raise UnsupportedError(type(target).__name__)

    def _changed_by(self, s: ast.stmt) -> dict[str, None]:
        """Storing into a buffer leaves its variable as it was."""
        bound, indexed = assigned_in(s)
        held = ((name, self.variables.get(name)) for name in indexed)
        return bound | {
            name: None
            for name, x in held
            if not (isinstance(x, Value) and isinstance(x.kind, types.Array))
        }

    def _fork(self, holds: ir.Value) -> list[ir.Block]:
        blocks = [self.builder.append_basic_block() for _ in range(2)]
        self.builder.cbranch(holds, *blocks)
        return blocks

    def _go_on_from(self, junction: Junction, is_complete: bool = True) -> bool:
        variables = junction.enter(is_complete)
        self.variables = variables or {}
        return variables is not None

    def _if(self, s: ast.If) -> None:
        starts = self._fork(self.test(s.test))
        before, end = self.variables, Junction(self.builder, self._changed_by(s))
        for start, statements in zip(starts, (s.body, s.orelse), strict=True):
            self.builder.position_at_end(start)
            self.variables = dict(before) if statements else before
            if self._block(statements):
                end.jump(self.variables)
        self._go_on_from(end)

    def _while(self, s: ast.While) -> None:
        is_endless = self.known(s.test) is True
        self._loop(s, self._changed_by(s), None if is_endless else lambda: self.test(s.test))

    def _for(self, s: ast.For) -> None:
        start, stop, stride = self._range(s.iter)
        if steps := _unrolled_steps(s, start, stop, stride):
            for step in steps:
                self._bind(s.target, Value(types.int64, WORD(step)))
                if not self._block(s.body):
                    break
            return
        # The body may assign to the loop's variable, so the count is kept under another name.
        builder, counter = self.builder, f"count {len(self._loops)}"
        self.variables[counter] = Value(types.int64, start)

        def has_more() -> ir.Value:
            return builder.icmp_signed("<" if stride > 0 else ">", self.read(counter).value, stop)

        def advance() -> None:
            following = builder.add(self.read(counter).value, WORD(stride), flags=["nsw"])
            self.variables[counter] = Value(types.int64, following)

        changed = self._changed_by(s) | {counter: None}
        self._loop(s, changed, has_more, lambda: self._bind(s.target, self.read(counter)), advance)

    def _range(self, node: ast.expr) -> tuple[ir.Value, ir.Value, int]:
        if not isinstance(node, ast.Call) or self.known(node.func) is not range or node.keywords:
            raise UnsupportedError("a loop over something other than a range")
        given = [self.value(x) for x in node.args]
        if not 0 < len(given) <= 3 or any(types.unliteral(x.kind) != types.int64 for x in given):
            raise UnsupportedError("a range that is not of int64")
        stride = getattr(given[2].kind, "literal_value", 0) if len(given) == 3 else 1
        if not stride:
            raise UnsupportedError("a range whose step is not a constant")
        start, stop = (WORD(0), given[0].value) if len(given) == 1 else (x.value for x in given[:2])
        return start, stop, stride

    def _loop(
        self,
        s: ast.For | ast.While,
        changed: dict[str, None],
        test: Callable[[], ir.Value] | None,
        begin: Callable[[], None] = lambda: None,
        advance: Callable[[], None] = lambda: None,
    ) -> None:
        if s.orelse:
            raise UnsupportedError("a loop with an else")
        head, latch, end = (Junction(self.builder, changed) for _ in range(3))
        head.jump(self.variables)
        self._go_on_from(head, is_complete=False)
        if test is not None:
            step, leaving = self._fork(test())
            self.builder.position_at_end(leaving)
            end.jump(dict(self.variables))
            self.builder.position_at_end(step)
        self._loops.append((latch, end))
        begin()
        if self._block(s.body):
            latch.jump(self.variables)
        self._loops.pop()
        if self._go_on_from(latch):
            advance()
            head.jump(self.variables)
        self._go_on_from(end)

    def _continue(self, s: ast.Continue) -> None:
        self._loops[-1][0].jump(self.variables)

    def _break(self, s: ast.Break) -> None:
        self._loops[-1][1].jump(self.variables)
