"""Rewrites a graph so that it has no complex nodes, which spares every target a complex type.

A complex value is computed as two real ones. Where it must be one array (as an argument, a result,
a carry or an operand of a host call) it is packed: a last axis of size 2 holds its parts, as a
complex array does in memory.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.codegen.lower.complex import linalg as complex_linalg
from symtensor.codegen.lower.complex.maths import FORMULAS, Parts, modulus
from symtensor.codegen.lower.prepare import one_matrix_at_a_time
from symtensor.expr.dtypes import DType
from symtensor.expr.graph import Body, Compound, all_nodes
from symtensor.expr.leaves import Constant, Shared, constant, shared, tensor
from symtensor.expr.node import Expr, Node, describe
from symtensor.expr.op import Op, Type
from symtensor.expr.origin import building_for, located
from symtensor.expr.primitives.complex_parts import (
    Conj,
    FromParts,
    Imag,
    Modulus,
    Real,
    is_complex,
    part_dtype,
)
from symtensor.expr.primitives.elementwise import Elementwise, Where
from symtensor.expr.primitives.factorisations import Cholesky, DetSign, LogAbsDet, Solve
from symtensor.expr.primitives.gathering import Gather, Scatter
from symtensor.expr.primitives.host import HostCall
from symtensor.expr.primitives.markers import Marker, labelled
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.promotion import Cast, cast
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.routines import MatrixFormula, StackedOp
from symtensor.expr.primitives.shapes import (
    Broadcast,
    Concatenate,
    Reshape,
    Slice,
    SliceUpdate,
    Transpose,
    reshaped,
    slice_axis,
    zeros_of,
)
from symtensor.expr.primitives.windows import OverlapAdd, Windows
from symtensor.expr.rewrite import Rewriter, inherit
from symtensor.expr.size import Shape

#: These treat the real parts and the imaginary parts alike, and keep them apart.
_PART_BY_PART = (
    *(Broadcast, Transpose, Reshape, Slice, SliceUpdate, Concatenate),
    *(Gather, Scatter, Where, Marker, Windows, OverlapAdd),
)


def split_complex(
    inputs: Sequence[Expr], roots: Sequence[Expr]
) -> tuple[Sequence[Expr], Sequence[Expr]]:
    """The same function of `inputs` (variables, shared ones too), with complex values packed."""
    if not _any_complex(inputs) and not _any_complex(all_nodes(roots)):
        return inputs, roots
    packed = {x: _packed_input(x) for x in inputs if is_complex(x)}
    return [packed.get(x, x) for x in inputs], _Splitter(packed).run(roots)


def as_packed(array: np.ndarray) -> np.ndarray:
    """A view of a C-contiguous complex array, with its parts on a last axis."""
    return array.reshape(-1).view(part_dtype(array.dtype)).reshape(*array.shape, 2)


def as_complex(array: np.ndarray) -> np.ndarray:
    """The inverse of `as_packed`."""
    dtype = np.result_type(array.dtype, np.complex64)
    return array.reshape(-1).view(dtype).reshape(array.shape[:-1])


def _any_complex(nodes: Any) -> bool:
    return any(isinstance(x, Expr) and is_complex(x) for x in nodes)


def _packed_input(x: Expr) -> Expr:
    with building_for(x.origin):
        if isinstance(x, Shared):
            return shared(as_packed(x.array), x.name)
        return tensor(x.name or "z", (*x.shape, 2), part_dtype(x.dtype))


class _Splitter(Rewriter):
    """Each complex node becomes its packed form, which is dead code if only its parts are used."""

    def __init__(self, inputs: dict[Expr, Expr]) -> None:
        super().__init__(inputs)
        self.unpacked: dict[Expr, Parts] = {}

    def reaches_into(self, node: Compound) -> bool:
        return any(_any_complex(all_nodes(body.results)) for body in node.bodies)

    def body(self, body: Body, params: Sequence[Expr]) -> list[Expr]:
        # Formulas name sizes that the body did not, so all that is done outside stays in view.
        inner = self.fork()
        own: dict[Node, Any] = dict(zip(body.params, params, strict=True))
        inner.done = ChainMap(own, self.done)  # type: ignore[assignment]
        return inner.run_body(body)

    def parts(self, x: Expr) -> Parts:
        """The parts of a complex node that is done."""
        packed = self.operand(x)
        if packed not in self.unpacked:
            halves = (slice_axis(packed, x.ndim, part, 1) for part in (0, 1))
            parts = Parts(*(reshaped(half, packed.shape[:-1]) for half in halves))
            self.unpacked[packed] = _named(parts, packed)
        return self.unpacked[packed]

    def expr(self, node: Expr) -> Expr:
        if not _any_complex([node, *node.inputs]):
            return super().expr(node)
        in_other_ops = _in_other_ops(node)
        if in_other_ops is not None:
            return self.run([in_other_ops])[0]
        op = node.op.map_sizes(self.size)
        if isinstance(op, HostCall):
            return self._host_call(op, node)
        if isinstance(op, StackedOp):
            on_pairs = op.on_pairs()(*map(self.operand, node.inputs))
            inherit(on_pairs, node)
            return on_pairs
        operands = [self.parts(x) if is_complex(x) else self.operand(x) for x in node.inputs]
        value = _by_parts(op, node, *operands)
        if not isinstance(value, Parts):
            return labelled(value, node.name, node.note) if node.name or node.note else value
        value = _named(value, node)
        columns = (reshaped(part, (*part.shape, 1)) for part in value)
        packed = Concatenate(node.ndim)(*columns)
        inherit(packed, node)
        self.unpacked[packed] = value
        return packed

    def _host_call(self, op: HostCall, node: Expr) -> Expr:
        shape = tuple(map(self.size, node.shape))
        flags = tuple(map(is_complex, node.inputs))
        new = PackedCall(op, flags, node.dtype, shape)(*map(self.operand, node.inputs))
        inherit(new, node)
        return new


def _named(parts: Parts, like: Expr) -> Parts:
    if not like.name and not like.note:
        return parts
    names = [like.name and f"{like.name}_{field}" for field in Parts._fields]
    return Parts(labelled(parts.re, names[0], like.note), labelled(parts.im, names[1]))


def _in_other_ops(node: Expr) -> Expr | None:
    """An equal expression, which may still be complex, for an op that has no formula by parts."""
    if isinstance(node.op, DetSign):
        return complex_linalg.det_sign(*node.inputs)
    if isinstance(node.op, Reduce) and node.op.kind == "prod":
        return complex_linalg.product(node.op, *node.inputs)
    if isinstance(node.op, MatrixFormula) and node.ndim > 2:
        return one_matrix_at_a_time(node)
    return node.op.expand(*node.inputs)


def _by_parts(op: Op, node: Expr, *operands: Any) -> Parts | Expr:
    """The value of `node`, given the Parts of its complex inputs and the others as they are."""
    match op:
        case Constant():
            return Parts(constant(op.value.real), constant(op.value.imag))
        case Real():
            return operands[0].re
        case Imag():
            return operands[0].im
        case FromParts():
            return Parts(*operands)
        case Conj():
            return Parts(operands[0].re, -operands[0].im)
        case Modulus():
            return modulus(*operands)
        case Cast():
            return _cast(operands[0], op.dtype)
        case Elementwise() if op.function in FORMULAS:
            return FORMULAS[op.function](*operands)
        case Matmul():
            return complex_linalg.matmul(op, *operands)
        case Solve():
            return complex_linalg.solve(op, *operands)
        case Cholesky():
            return complex_linalg.cholesky(op, *operands)
        case LogAbsDet():
            return complex_linalg.log_abs_det(*operands)
    if isinstance(op, _PART_BY_PART) or (isinstance(op, Reduce) and op.kind == "sum"):
        re, im = ([x[part] if isinstance(x, Parts) else x for x in operands] for part in (0, 1))
        return Parts(op(*re), op(*im)) if is_complex(node) else op(*re)
    raise located(TypeError, f"{op.name} cannot be compiled for complex values: {describe(node)}")


def _cast(x: Parts | Expr, dtype: DType) -> Parts | Expr:
    if not isinstance(x, Parts):
        re = cast(x, part_dtype(dtype))
        return Parts(re, zeros_of(re))
    if dtype.kind == "c":
        return Parts(*(cast(part, part_dtype(dtype)) for part in x))
    return (x.re != 0) | (x.im != 0) if dtype.kind == "b" else cast(x.re, dtype)


@dataclass(frozen=True)
class PackedCall(HostCall):
    """A host call whose complex operands, and result if its `dtype` is complex, are packed."""

    inner: HostCall
    are_complex: tuple[bool, ...]
    dtype: DType
    shape: Shape
    size_fields = ("shape",)

    @property
    def can_fail(self) -> bool:  # type: ignore[override]
        return self.inner.can_fail

    @property
    def has_effect(self) -> bool:  # type: ignore[override]
        return self.inner.has_effect

    @property
    def passes_through(self) -> bool:  # type: ignore[override]
        return self.inner.passes_through

    def infer(self, *inputs: Expr) -> Type:
        if self.dtype.kind == "c":
            return Type(part_dtype(self.dtype), (*self.shape, 2))
        return Type(self.dtype, self.shape)

    def call(self, *arrays: np.ndarray) -> np.ndarray | None:
        pairs = zip(arrays, self.are_complex, strict=True)
        result = self.inner.call(*(as_complex(array) if flag else array for array, flag in pairs))
        return as_packed(result) if result is not None and self.dtype.kind == "c" else result

    def __str__(self) -> str:
        return str(self.inner)
