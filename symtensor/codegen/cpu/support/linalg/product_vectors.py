"""The vector registers of the target, and the operations on them that products need."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..jit import machine_code
from ..jit.ir_builder import INT32, Code, Int, Matrix


@dataclass(frozen=True)
class Registers:
    """How many floats a register holds, and how many registers a tile may spend on its sums."""

    lanes: int
    accumulators: int
    has_masks: bool


def target_registers(code: Code) -> Registers:
    """Describe the processor that numba compiles for."""
    triple, _, feature_list = machine_code.cpu()
    features = feature_list.split(",")
    if "+avx512vl" in features:
        return Registers(64 // code.itemsize, 24, has_masks=True)
    if "+avx" in features:
        return Registers(32 // code.itemsize, 12, has_masks=False)
    return Registers(16 // code.itemsize, 8 if triple.startswith("x86") else 24, has_masks=False)


class Vectors:
    """Builds operations on vectors of one length. A `count` limits them to the first lanes."""

    def __init__(self, code: Code, lanes: int) -> None:
        self.code = code
        self.builder = code.builder
        self.lanes = lanes
        self.type = ir.VectorType(code.element, lanes)
        self.zero = ir.Constant(self.type, None)
        self._suffix = f"v{lanes}f{8 * code.itemsize}"
        self._has_masks = target_registers(code).has_masks

    def load(self, address: Any, count: Int | None = None) -> Any:
        """Load a vector. Lanes from `count` on are 0 and touch no memory."""
        if count is None or count.known == self.lanes:
            return self.builder.load(self._pointer(address, self.lanes), align=self.code.itemsize)
        arguments = [
            self._pointer(address, self.lanes),
            INT32(self.code.itemsize),
            self._mask(count),
            self.zero,
        ]
        return self._intrinsic(f"masked.load.{self._suffix}.p0", self.type, arguments)

    def gather(self, row: Matrix) -> Any:
        """Load the start of a matrix's first row, whatever its stride."""
        if row.column_stride.known == 1:
            return self.load(row.pointer)
        return self.collect([row.at(0, lane) for lane in range(self.lanes)])

    def collect(self, addresses: Sequence[Any]) -> Any:
        """Load each lane from an address of its own."""
        vector = self.zero
        for lane, address in enumerate(addresses):
            vector = self.builder.insert_element(vector, self.builder.load(address), INT32(lane))
        return vector

    def store(self, vector: Any, address: Any, count: Int | None = None) -> None:
        """Store a vector, or only its first `count` lanes."""
        if count is None or count.known == self.lanes:
            self.builder.store(vector, self._pointer(address, self.lanes), align=self.code.itemsize)
        elif count.known is not None and not self._has_masks:
            # AVX2's masked store is slow on AMD processors.
            part = self.shuffle(vector, vector, range(count.known))
            self.builder.store(part, self._pointer(address, count.known), align=self.code.itemsize)
        else:
            arguments = [
                vector,
                self._pointer(address, self.lanes),
                INT32(self.code.itemsize),
                self._mask(count),
            ]
            self._intrinsic(f"masked.store.{self._suffix}.p0", ir.VoidType(), arguments)

    def splat(self, scalar: Any) -> Any:
        """Repeat a scalar in every lane."""
        empty = ir.Constant(ir.VectorType(scalar.type, self.lanes), None)
        first = self.builder.insert_element(empty, scalar, INT32(0))
        lane_zero = ir.Constant(ir.VectorType(INT32, self.lanes), None)
        return self.builder.shuffle_vector(first, empty, lane_zero)

    def multiply_add(self, x: Any, y: Any, total: Any) -> Any:
        """Return x * y + total, fused where the processor can."""
        return self._intrinsic(f"fmuladd.{self._suffix}", self.type, [x, y, total])

    def shuffle(self, x: Any, y: Any, picks: Sequence[int]) -> Any:
        """Pick lanes from x followed by y."""
        indices = ir.Constant(ir.VectorType(INT32, len(picks)), list(picks))
        return self.builder.shuffle_vector(x, y, indices)

    def transposed(self, rows: Sequence[Any]) -> list[Any]:
        """Transpose a square of vectors, by swapping ever smaller blocks across the diagonal."""
        rows, lanes = list(rows), self.lanes
        for size in (lanes >> shift for shift in range(1, lanes.bit_length())):
            upper = [lanes + lane - size if lane & size else lane for lane in range(lanes)]
            lower = [pick + size for pick in upper]
            for i in (i for i in range(lanes) if not i & size):
                pair = rows[i], rows[i + size]
                rows[i], rows[i + size] = self.shuffle(*pair, upper), self.shuffle(*pair, lower)
        return rows

    def totals(self, vectors: Sequence[Any]) -> list[Any]:
        """Sum the lanes of each vector, in one tree that all of them share."""
        level, lanes = list(vectors), self.lanes
        evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
        for _ in range(1, lanes.bit_length()):
            pairs = zip(level[::2], [*level[1::2], self.zero], strict=False)
            level = [
                self.builder.fadd(self.shuffle(x, y, evens), self.shuffle(x, y, odds))
                for x, y in pairs
            ]
        extract = self.builder.extract_element
        return [extract(level[i // lanes], INT32(i % lanes)) for i in range(len(vectors))]

    def _pointer(self, address: Any, lanes: int) -> Any:
        return self.builder.bitcast(address, ir.VectorType(self.code.element, lanes).as_pointer())

    def _mask(self, count: Int) -> Any:
        if count.known is not None:
            active = [int(lane < count.known) for lane in range(self.lanes)]
            return ir.Constant(ir.VectorType(cgutils.bool_t, self.lanes), active)
        indices = ir.Constant(ir.VectorType(INT32, self.lanes), list(range(self.lanes)))
        limit = self.splat(self.builder.trunc(count.value, INT32))
        return self.builder.icmp_signed("<", indices, limit)

    def _intrinsic(self, name: str, result: ir.Type, arguments: list[Any]) -> Any:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, arguments)
