"""Instructions that only some processors have. Callers check first and keep a portable path."""

from functools import cache

from llvmlite import binding, ir
from numba.core import codegen, config

from .formula import INDEX, Term, declare, llvm_type

_CURRENT_ROUNDING = INDEX(4)
# vgetmant's control: the interval [0.75, 1.5), a positive result, and NaN for a negative operand.
_MANTISSA_CONTROL = INDEX(0b1111)


@cache
def has_avx512() -> bool:
    """Say whether numba compiles for AVX-512, at every vector width."""
    features = config.CPU_FEATURES  # type: ignore[attr-defined]
    if features is None:
        features = codegen.get_host_cpu_features()  # type: ignore[no-untyped-call]
    return {"+avx512f", "+avx512vl"} <= set(features.split(","))


@cache
def is_arm() -> bool:
    """Say whether numba compiles for 64-bit ARM."""
    return bool(binding.get_process_triple().startswith(("aarch64", "arm64")))


def scale(x: Term, exponent: Term) -> Term:
    """Return x * 2**floor(exponent), rounded once, for any exponent (AVX-512)."""
    return _by_register("scalef", [x, exponent])


def exponent_of(x: Term) -> Term:
    """Return floor(log2(|x|)) as a float, also for subnormals, 0 and infinity (AVX-512)."""
    return _by_register("getexp", [x])


def mantissa_of(x: Term) -> Term:
    """Scale x by a power of 2 into [0.75, 1.5): 1 for 0 and infinity, NaN below 0 (AVX-512)."""
    return _by_register("getmant", [x], _MANTISSA_CONTROL)


def _by_register(operation: str, operands: list[Term], *controls: ir.Value) -> Term:
    """Apply an AVX-512 instruction to terms of any length, one register at a time."""
    first = operands[0]
    builder, size, lanes = first.builder, first.dtype.itemsize, first.lanes or 1
    register_bytes = next((fit for fit in (16, 32) if lanes * size <= fit), 64)
    width = register_bytes // size
    register = llvm_type(first.dtype, width)
    name = f"llvm.x86.avx512.mask.{operation}.{'ps' if size == 4 else 'pd'}.{8 * register_bytes}"
    trailing = [*controls, ir.Constant(register, None), ir.IntType(max(width, 8))(-1)]
    if register_bytes == 64:
        trailing.append(_CURRENT_ROUNDING)

    vectors = [_as_vector(operand) for operand in operands]
    results = []
    for start in range(0, lanes, width):
        arguments = [_window(builder, vector, start, width) for vector in vectors] + trailing
        function = declare(builder.module, name, register, *(each.type for each in arguments))
        results.append(builder.call(function, arguments))
    joined = _join(builder, results)
    if first.lanes is None:
        return first.holding(builder.extract_element(joined, INDEX(0)))
    return first.holding(_window(builder, joined, 0, lanes))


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
