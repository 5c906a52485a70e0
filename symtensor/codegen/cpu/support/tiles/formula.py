"""Operators over llvmlite's builder, so that code which emits a formula reads as that formula."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

DType = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INDEX = ir.IntType(32)
#: A formula that a kernel uses more often than this is called, and not copied. So many copies would
#: be slow to compile, and would not fit in the processor's cache of instructions.
_MOST_COPIES = 100


def lane_count(value: ir.Value) -> int | None:
    """Return the length of an LLVM vector, or None for a scalar."""
    return int(value.type.count) if isinstance(value.type, ir.VectorType) else None


def llvm_type(dtype: DType, lanes: int | None) -> ir.Type:
    """Return the type of `lanes` values of `dtype` in registers, where a bool is one bit."""
    if dtype.kind == "f":
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return element if lanes is None else ir.VectorType(element, lanes)


def type_suffix(value_type: ir.Type) -> str:
    """Spell a type as the names of LLVM's intrinsics do, such as v8f64."""
    if isinstance(value_type, ir.VectorType):
        return f"v{value_type.count}{value_type.element.intrinsic_name}"
    return str(value_type.intrinsic_name)


def declare(module: ir.Module, name: str, result: ir.Type, *parameters: ir.Type) -> ir.Function:
    """Return the module's function called `name`, declaring it on first use."""
    if name in module.globals:
        return module.globals[name]
    return ir.Function(module, ir.FunctionType(result, parameters), name)


class _Splat(ir.Constant):  # type: ignore[misc]
    """A vector with one constant in every lane, which llvmlite would print lane by lane."""

    def __init__(self, vector_type: ir.VectorType, element: ir.Constant) -> None:
        self.type = vector_type
        self.constant = element

    def _get_reference(self) -> str:
        return f"splat ({self.constant})"


class Term:
    """An LLVM scalar or vector with its dtype. Operators emit instructions, lane by lane.

    A Python number beside a term takes the term's dtype. Integers wrap, and comparisons of
    floats are false for NaN, except `differs`.
    """

    def __init__(self, builder: ir.IRBuilder, dtype: DType, value: ir.Value) -> None:
        self.builder = builder
        self.dtype = dtype
        self.value = value
        self.lanes = lane_count(value)
        self.is_float = dtype.kind == "f"
        self.is_signed = dtype.kind == "i"

    def like(self, other: Term | float) -> Term:
        """Return a number as a constant of this term's type, and a term as it is."""
        if isinstance(other, Term):
            return other
        number = float(other) if self.is_float else int(other)
        constant = ir.Constant(llvm_type(self.dtype, None), number)
        return self.holding(constant if self.lanes is None else _Splat(self.value.type, constant))

    def holding(self, value: ir.Value) -> Term:
        """Wrap another LLVM value of this dtype."""
        return Term(self.builder, self.dtype, value)

    def intrinsic(self, name: str, *others: Term | float) -> Term:
        """Call llvm.`name`, whose operands and result all have this term's type."""
        values = [self.value, *(self.like(other).value for other in others)]
        own = self.value.type
        full_name = f"llvm.{name}.{type_suffix(own)}"
        function = declare(self.builder.module, full_name, own, *[own] * len(values))
        return self.holding(self.builder.call(function, values))

    def instruction(self, opcode: str, other: Term | float) -> Term:
        """Emit the binary instruction that the builder calls `opcode`."""
        return self.holding(getattr(self.builder, opcode)(self.value, self.like(other).value))

    def cast(self, opcode: str, dtype: DType) -> Term:
        """Emit the conversion that the builder calls `opcode`."""
        value = getattr(self.builder, opcode)(self.value, llvm_type(dtype, self.lanes))
        return Term(self.builder, dtype, value)

    def bits(self) -> Term:
        """Reinterpret a float as an unsigned integer."""
        return self.cast("bitcast", np.dtype(f"u{self.dtype.itemsize}"))

    def as_float(self) -> Term:
        """Reinterpret an integer as a float."""
        return self.cast("bitcast", np.dtype(f"f{self.dtype.itemsize}"))

    def any(self) -> ir.Value:
        """Return one bit that says whether any lane of a bool term is true."""
        if self.lanes is None:
            return self.value
        packed = self.builder.bitcast(self.value, ir.IntType(self.lanes))
        return self.builder.icmp_unsigned("!=", packed, packed.type(0))

    def _compare(self, operator: str, other: Term | float) -> Term:
        if self.is_float:
            emit = self.builder.fcmp_unordered if operator == "!=" else self.builder.fcmp_ordered
        else:
            emit = self.builder.icmp_signed if self.is_signed else self.builder.icmp_unsigned
        return Term(self.builder, BOOL, emit(operator, self.value, self.like(other).value))

    def equals(self, other: Term | float) -> Term:
        """Compare lanes with ==."""
        return self._compare("==", other)

    def differs(self, other: Term | float) -> Term:
        """Compare lanes with !=."""
        return self._compare("!=", other)

    def __lt__(self, other: Term | float) -> Term:
        return self._compare("<", other)

    def __gt__(self, other: Term | float) -> Term:
        return self._compare(">", other)

    def __add__(self, other: Term | float) -> Term:
        return self.instruction("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.instruction("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return self.instruction("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.instruction("fdiv", other)

    def __and__(self, other: Term | int) -> Term:
        return self.instruction("and_", other)

    def __or__(self, other: Term | int) -> Term:
        return self.instruction("or_", other)

    def __xor__(self, other: Term | int) -> Term:
        return self.instruction("xor", other)

    def __lshift__(self, other: Term | int) -> Term:
        return self.instruction("shl", other)

    def __rshift__(self, other: Term | int) -> Term:
        return self.instruction("ashr" if self.is_signed else "lshr", other)

    def __invert__(self) -> Term:
        return self ^ -1

    def __neg__(self) -> Term:
        return self.holding(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __abs__(self) -> Term:
        if self.is_float:
            return self.intrinsic("fabs")
        return select(self < 0, -self, self) if self.is_signed else self

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until the code runs; use select")


def select(condition: Term, chosen: Term | float, otherwise: Term | float) -> Term:
    """Choose lane by lane. At least one of the choices must be a term."""
    model = chosen if isinstance(chosen, Term) else otherwise
    assert isinstance(model, Term)
    values = model.like(chosen).value, model.like(otherwise).value
    return model.holding(model.builder.select(condition.value, *values))


def rounded(x: Term) -> Term:
    """Return x, behind a fence that keeps the product which made it from fusing with a sum."""
    return x.intrinsic("arithmetic.fence") if x.is_float else x


def at_most(x: Term, limit: Term | float) -> Term:
    """Clamp from above, keeping NaN, in the form that x86 has an instruction for."""
    return select(x > limit, limit, x)


def at_least(x: Term, limit: Term | float) -> Term:
    """Clamp from below, keeping NaN, in the form that x86 has an instruction for."""
    return select(x < limit, limit, x)


def outlined(formula: Callable[..., Term], *operands: Term, inline: bool = True) -> Term:
    """Apply `formula` through a private function, emitted once for each module and type.

    This keeps the IR short, and lets a formula branch without splitting its caller's block.
    """
    first = operands[0]
    module, own = first.builder.module, first.value.type
    name = f"symtensor.{formula.__name__}.{first.dtype.name}.{type_suffix(own)}"
    function = declare(module, name, own, *[own] * len(operands))
    if function.is_declaration:
        function.linkage = "internal"
        function.calls = 0
        body = ir.IRBuilder(function.append_basic_block())
        body.ret(formula(*(Term(body, first.dtype, value) for value in function.args)).value)
    function.calls += 1
    function.attributes.clear()
    function.attributes.add(
        "alwaysinline" if inline and function.calls <= _MOST_COPIES else "noinline"
    )
    return first.holding(first.builder.call(function, [operand.value for operand in operands]))


def libm(name: str, *operands: Term) -> Term:
    """Call a function of the C maths library on each lane."""
    first = operands[0]
    builder, element = first.builder, llvm_type(first.dtype, None)
    symbol = f"{name}f" if first.dtype.itemsize == 4 else name
    function = declare(builder.module, symbol, element, *[element] * len(operands))
    # Nothing reads errno, so LLVM may merge and drop calls. llvmlite's add refuses "willreturn".
    set.update(function.attributes, ("readnone", "nounwind", "willreturn"))
    if first.lanes is None:
        return first.holding(builder.call(function, [operand.value for operand in operands]))
    result = first.value
    for lane in map(INDEX, range(first.lanes)):
        arguments = [builder.extract_element(operand.value, lane) for operand in operands]
        result = builder.insert_element(result, builder.call(function, arguments), lane)
    return first.holding(result)
