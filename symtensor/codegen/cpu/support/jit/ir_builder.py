"""Builds loops over matrices as LLVM IR, folding whatever is known while compiling.

Folding here, and not in LLVM, means that a case which literal sizes rule out is never built.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import BaseTuple

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)


class Int:
    """A 64-bit integer or a truth value, which is `known` now or else computed at run time."""

    def __init__(self, builder: ir.IRBuilder, value: int | ir.Value) -> None:
        self.builder = builder
        self.known: int | None = value if isinstance(value, int) else None
        self.value: Any = value
        if isinstance(value, int):
            self.value = (cgutils.bool_t if isinstance(value, bool) else INT64)(int(value))

    def _lift(self, other: Int | int) -> Int:
        return other if isinstance(other, Int) else Int(self.builder, other)

    def _apply(self, other: Int | int, fold: Callable[..., int], emit: Callable[..., Any]) -> Int:
        other = self._lift(other)
        if self.known is not None and other.known is not None:
            return Int(self.builder, fold(self.known, other.known))
        return Int(self.builder, emit(self.value, other.value))

    def _compare(self, other: Int | int, fold: Callable[..., bool], symbol: str) -> Int:
        return self._apply(other, fold, lambda x, y: self.builder.icmp_signed(symbol, x, y))

    def __add__(self, other: Int | int) -> Int:
        if self._lift(other).known == 0:
            return self
        return self._apply(other, operator.add, self.builder.add)

    def __sub__(self, other: Int | int) -> Int:
        return self._apply(other, operator.sub, self.builder.sub)

    def __mul__(self, other: Int | int) -> Int:
        other = self._lift(other)
        if self.known == 0 or other.known == 1:
            return self
        if other.known == 0 or self.known == 1:
            return other
        return self._apply(other, operator.mul, self.builder.mul)

    def __mod__(self, other: int) -> Int:
        return self._apply(other, operator.mod, self.builder.urem)

    def __lt__(self, other: Int | int) -> Int:
        return self._compare(other, operator.lt, "<")

    def __le__(self, other: Int | int) -> Int:
        return self._compare(other, operator.le, "<=")

    def __ge__(self, other: Int | int) -> Int:
        return self._compare(other, operator.ge, ">=")

    def __and__(self, other: Int) -> Int:
        return self.choose(other, False)

    def __or__(self, other: Int) -> Int:
        return self.choose(True, other)

    def __bool__(self) -> bool:
        raise TypeError("an Int may only be known at run time: use Code.branch or .known")

    def equals(self, other: Int | int) -> Int:
        """Return the truth value of self == other."""
        return self._compare(other, operator.eq, "==")

    def choose(self, if_true: Int | int, if_false: Int | int) -> Int:
        """Select by this truth value."""
        if_true, if_false = self._lift(if_true), self._lift(if_false)
        if self.known is not None:
            return if_true if self.known else if_false
        if if_true.known is not None and if_true.known == if_false.known:
            return if_true
        return Int(self.builder, self.builder.select(self.value, if_true.value, if_false.value))

    def at_most(self, limit: Int | int) -> Int:
        """Return min(self, limit)."""
        return (self < limit).choose(self, limit)


@dataclass(frozen=True)
class Matrix:
    """The address of a matrix's first element, and its strides in elements."""

    pointer: Any
    row_stride: Int
    column_stride: Int

    def at(self, row: Int | int, column: Int | int) -> Any:
        """Return the address of an element."""
        offset = self.row_stride * row + self.column_stride * column
        if offset.known == 0:
            return self.pointer
        return offset.builder.gep(self.pointer, [offset.value])

    def starting_at(self, row: Int | int, column: Int | int) -> Matrix:
        """Return the part below and to the right of an element."""
        return Matrix(self.at(row, column), self.row_stride, self.column_stride)

    def transposed(self) -> Matrix:
        """Return the transpose, in the same memory."""
        return Matrix(self.pointer, self.column_stride, self.row_stride)


# What a routine takes. An LLVM value is an address.
Argument: TypeAlias = Matrix | Int | ir.Value


class Code:
    """Control flow for a routine on floats of one type."""

    def __init__(self, context: Any, builder: ir.IRBuilder, dtype: types.Float) -> None:
        self.context = context
        self.builder = builder
        self.dtype = dtype
        self.element = context.get_value_type(dtype)
        self.itemsize: int = dtype.bitwidth // 8

    def integer(self, value: Int | int | ir.Value) -> Int:
        """Wrap a Python integer or an LLVM value."""
        return value if isinstance(value, Int) else Int(self.builder, value)

    def argument(self, numba_type: Any, value: ir.Value) -> Any:
        """Unpack an argument of an intrinsic. An integer is known if it was a literal."""
        if isinstance(numba_type, BaseTuple):
            return self.located(numba_type, value)[0]
        if is_buffer(numba_type):
            return self.data(numba_type, value)
        if isinstance(numba_type, types.Float):
            return self.context.cast(self.builder, value, numba_type, self.dtype)
        if isinstance(numba_type, types.IntegerLiteral):
            return self.integer(int(numba_type.literal_value))
        return self.integer(self.context.cast(self.builder, value, numba_type, types.int64))

    def data(self, numba_type: types.Array, value: ir.Value) -> Any:
        """Return the address of an array argument's first element."""
        return self.context.make_array(numba_type)(self.context, self.builder, value).data

    def located(self, numba_type: Any, value: ir.Value) -> tuple[Any, list[Int]]:
        """Unpack the argument (buffer, offset, *strides) into an address and the strides."""
        buffer, *items = cgutils.unpack_tuple(self.builder, value, len(numba_type))
        offset, *strides = map(self.argument, numba_type.types[1:], items)
        return self.builder.gep(self.data(numba_type[0], buffer), [offset.value]), strides

    def branch(
        self, condition: Int, then: Callable[[], None], otherwise: Callable[[], None] = lambda: None
    ) -> None:
        """Build `then` and `otherwise`, or only one of them if the condition is known."""
        if condition.known is not None:
            (then if condition.known else otherwise)()
            return
        with self.builder.if_else(condition.value) as (if_true, if_false):
            with if_true:
                then()
            with if_false:
                otherwise()

    def first_of(self, *cases: tuple[Int | bool, Callable[[], None]]) -> None:
        """Build an if-elif chain from pairs (condition, body)."""
        if cases:
            (condition, body), *others = cases
            self.branch(self.integer(condition), body, lambda: self.first_of(*others))

    def stack(self, count: int) -> Any:
        """Return the address of room on the stack for some floats."""
        builder = self.builder
        with builder.goto_entry_block():
            room = builder.alloca(self.element, count)
        room.align = 64
        return room

    def loop(
        self, start: Int | int, stop: Int | int, step: int = 1, carries: list[Any] | None = None
    ) -> Iterator[Int]:
        """Build a loop around the body of a `for` statement, which Python runs at most once.

        The body may replace the values in the list `carries`, for the next step and for the end.
        """
        carried = [] if carries is None else carries
        start, stop = self.integer(start), self.integer(stop)
        if start.known is not None and stop.known is not None and stop.known - start.known <= step:
            if start.known < stop.known:
                yield start
            return
        builder, before = self.builder, self.builder.block
        body, after = builder.append_basic_block("loop"), builder.append_basic_block("after")
        initial = [start.value, *carried]
        builder.cbranch((start < stop).value, body, after)
        builder.position_at_end(body)
        phis = [builder.phi(value.type) for value in initial]
        carried[:] = phis[1:]
        yield self.integer(phis[0])
        following, latch = self.integer(phis[0]) + step, builder.block
        back_edge = builder.cbranch((following < stop).value, body, after)
        back_edge.set_metadata("llvm.loop", self._as_written())
        builder.position_at_end(after)
        final = [following.value, *carried]
        carried[:] = [builder.phi(value.type) for value in carried]
        for merged, first_position in ((phis, 0), (carried, 1)):
            for position, phi in enumerate(merged, first_position):
                phi.add_incoming(initial[position], before)
                phi.add_incoming(final[position], latch)

    def _as_written(self) -> ir.MDValue:
        """Forbid unrolling and vectorising a loop, which would only cost compile time."""
        module = self.builder.module
        hints = (
            module.add_metadata(["llvm.loop.unroll.disable"]),
            module.add_metadata(["llvm.loop.isvectorized", INT32(1)]),
        )
        node = ir.MDValue(module, hints, name=str(len(module.metadata)))
        node.operands = (node, *hints)  # LLVM wants a loop's node to name itself first
        return node

    def call(self, build: Callable[..., None], *arguments: Argument) -> None:
        """Call the routine `build(code, *arguments)`, specialised to the integers that are known.

        Calls that know the same integers share one routine, which is compiled once.
        """
        known = [field.known if isinstance(field, Int) else None for field in _fields(arguments)]
        values = zip(passed_values(arguments), known, strict=True)
        passed = [value for value, constant in values if constant is None]
        name = ".".join([build.__name__, str(self.dtype), *map(str, known)])
        routine = self.builder.module.globals.get(name)
        if routine is None:
            signature = ir.FunctionType(ir.VoidType(), [value.type for value in passed])
            routine = ir.Function(self.builder.module, signature, name)
            routine.linkage = "internal"
            routine.attributes.add("noinline")
            self.define(routine, build, arguments, known)
        self.builder.call(routine, passed)

    def define(
        self,
        routine: ir.Function,
        build: Callable[..., Any],
        arguments: Sequence[Argument],
        known: Sequence[int | None],
    ) -> None:
        """Give a body to a routine whose parameters are the fields that are not `known`."""
        routine.attributes.add("nounwind")
        inner = Code(self.context, ir.IRBuilder(routine.append_basic_block()), self.dtype)
        parameters = iter(routine.args)
        received = iter([next(parameters) if value is None else value for value in known])
        result = build(inner, *(inner._rebuilt(argument, received) for argument in arguments))
        if result is None:
            inner.builder.ret_void()
        else:
            inner.builder.ret(result)

    def _rebuilt(self, argument: Argument, fields: Iterator[Any]) -> Argument:
        if isinstance(argument, Int):
            return self.integer(next(fields))
        if isinstance(argument, Matrix):
            return Matrix(next(fields), self.integer(next(fields)), self.integer(next(fields)))
        return next(fields)


def _fields(arguments: Sequence[Argument]) -> list[Any]:
    fields: list[Any] = []
    for argument in arguments:
        if isinstance(argument, Matrix):
            fields += [argument.pointer, argument.row_stride, argument.column_stride]
        else:
            fields.append(argument)
    return fields


def passed_values(arguments: Sequence[Argument]) -> list[Any]:
    """Return the LLVM values of which some arguments consist."""
    return [field.value if isinstance(field, Int) else field for field in _fields(arguments)]


def generator_for(build: Callable[..., Any]) -> Callable[..., Any]:
    """Make an intrinsic's code generator from `build(code, *arguments)`.

    The first argument gives the dtype. A buffer, or a pair (buffer, offset), arrives as an address.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kinds = signature.args
        if isinstance(kinds[0], types.StarArgTuple | types.StarArgUniTuple):
            kinds, values = kinds[0], cgutils.unpack_tuple(builder, values[0])
        first = kinds[0][0] if isinstance(kinds[0], BaseTuple) else kinds[0]
        code = Code(context, builder, first.dtype)
        result = build(code, *map(code.argument, kinds, values))
        return context.get_dummy_value() if result is None else result

    return generate


def float_dtype(matrices: Sequence[Any], length: int) -> types.Float | None:
    """Return the one float type of tuples (buffer, integers...), or None if they are not such."""
    for matrix in matrices:
        if not isinstance(matrix, BaseTuple) or len(matrix) != length:
            return None
        if not is_buffer(matrix[0]) or not are_integers(*matrix.types[1:]):
            return None
    dtype, *others = {matrix[0].dtype for matrix in matrices}
    return dtype if isinstance(dtype, types.Float) and not others else None


def is_buffer(buffer: types.Type) -> bool:
    """Return whether this is the type of a flat, contiguous array."""
    return isinstance(buffer, types.Array) and buffer.ndim == 1 and buffer.layout == "C"


def are_integers(*numba_types: types.Type) -> bool:
    """Return whether all are integer types, literal or not."""
    return all(isinstance(numba_type, types.Integer) for numba_type in numba_types)
