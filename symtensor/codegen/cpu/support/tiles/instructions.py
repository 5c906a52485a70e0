"""Instructions that only some processors have. Callers check first and keep a portable path."""

from collections.abc import Callable
from functools import cache

from llvmlite import binding, ir

from ..jit import machine_code
from .formula import INDEX, Term, declare, llvm_type

TABLE_SIZE = 16

_CURRENT_ROUNDING = INDEX(4)
# vgetmant's control: the interval [0.75, 1.5), a positive result, and NaN for a negative operand.
_MANTISSA_CONTROL = INDEX(0b1111)


@cache
def has_avx512() -> bool:
    """Say whether numba compiles for AVX-512, at every vector width."""
    return {"+avx512f", "+avx512vl"} <= set(machine_code.cpu()[2].split(","))


@cache
def has_fma() -> bool:
    """Say whether numba's target has a fused multiply-add, and need not call the C library's."""

    def assembly(name: str) -> str:
        function = f"double @llvm.{name}.f64"
        module = binding.parse_assembly(
            f"declare {function}(double, double, double) define double @f(double %x) "
            f"{{ %y = call {function}(double %x, double %x, double %x) ret double %y }}"
        )
        return str(machine_code.target_machine().emit_assembly(module))

    # Features imply and exclude one another, so LLVM is asked. It fuses fmuladd only if it can.
    return assembly("fma") == assembly("fmuladd")


@cache
def is_arm() -> bool:
    """Say whether numba compiles for 64-bit ARM."""
    return bool(binding.get_process_triple().startswith(("aarch64", "arm64")))


def fma(a: Term, b: Term | float, c: Term | float) -> Term:
    """Return a * b + c, rounded once if `has_fma`, and otherwise twice."""
    return a.intrinsic("fma", b, c) if has_fma() else a * b + c


def scale(x: Term, exponent: Term) -> Term:
    """Return x * 2**floor(exponent), rounded once, for any exponent (AVX-512)."""
    return _masked("scalef", [x, exponent])


def exponent_of(x: Term) -> Term:
    """Return floor(log2(|x|)) as a float, also for subnormals, 0 and infinity (AVX-512)."""
    return _masked("getexp", [x])


def mantissa_of(x: Term) -> Term:
    """Scale x by a power of 2 into [0.75, 1.5): 1 for 0 and infinity, NaN below 0 (AVX-512)."""
    return _masked("getmant", [x], _MANTISSA_CONTROL)


def look_up(table: list[float], index: Term) -> Term:
    """Pick from TABLE_SIZE constants by the low bits of a float (AVX-512)."""
    width = 64 // index.dtype.itemsize
    register = llvm_type(index.dtype, width)
    first, *others = (register(table[at : at + width]) for at in range(0, TABLE_SIZE, width))
    operation = "vpermi2var.pd" if others else "permvar.sf"

    def permute(picks: ir.Value) -> ir.Value:
        arguments = [first, index.holding(picks).bits().value, *others]
        return _call(index.builder, f"{operation}.512", arguments)

    return _by_register(permute, [index], width)


def _masked(operation: str, operands: list[Term], *controls: ir.Value) -> Term:
    """Apply an instruction whose intrinsic takes a mask, in the narrowest register that fits."""
    first = operands[0]
    size = first.dtype.itemsize
    register_bytes = next((fit for fit in (16, 32) if (first.lanes or 1) * size <= fit), 64)
    width = register_bytes // size
    name = f"mask.{operation}.{'ps' if size == 4 else 'pd'}.{8 * register_bytes}"
    every_lane = ir.IntType(max(width, 8))(-1)
    trailing = [*controls, ir.Constant(llvm_type(first.dtype, width), None), every_lane]
    if register_bytes == 64:
        trailing.append(_CURRENT_ROUNDING)
    return _by_register(lambda *own: _call(first.builder, name, [*own, *trailing]), operands, width)


def _call(builder: ir.IRBuilder, name: str, arguments: list[ir.Value]) -> ir.Value:
    types = [argument.type for argument in arguments]
    function = declare(builder.module, f"llvm.x86.avx512.{name}", types[0], *types)
    return builder.call(function, arguments)


def _by_register(emit: Callable[..., ir.Value], operands: list[Term], width: int) -> Term:
    """Apply `emit` to terms of any length, `width` lanes at a time."""
    first = operands[0]
    builder = first.builder
    vectors = [_as_vector(operand) for operand in operands]
    results = [
        emit(*(_window(builder, vector, start, width) for vector in vectors))
        for start in range(0, first.lanes or 1, width)
    ]
    joined = _join(builder, results)
    if first.lanes is None:
        return first.holding(builder.extract_element(joined, INDEX(0)))
    return first.holding(_window(builder, joined, 0, first.lanes))


def _as_vector(x: Term) -> ir.Value:
    if x.lanes is not None:
        return x.value
    return x.builder.insert_element(ir.Constant(llvm_type(x.dtype, 1), None), x.value, INDEX(0))


def _window(builder: ir.IRBuilder, vector: ir.Value, start: int, count: int) -> ir.Value:
    """Take `count` lanes from `start` on. Lanes past the end are unspecified."""
    if start == 0 and count == vector.type.count:
        return vector
    picks = [min(lane, vector.type.count) for lane in range(start, start + count)]
    mask = ir.Constant(ir.VectorType(INDEX, count), picks)
    return builder.shuffle_vector(vector, ir.Constant(vector.type, ir.Undefined), mask)


def _join(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    """Concatenate vectors of one type, repeating the last to make their number a power of 2."""
    while len(vectors) > 1:
        if len(vectors) % 2:
            vectors = [*vectors, vectors[-1]]
        count = 2 * vectors[0].type.count
        mask = ir.Constant(ir.VectorType(INDEX, count), list(range(count)))
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.shuffle_vector(low, high, mask) for low, high in pairs]
    return vectors[0]
