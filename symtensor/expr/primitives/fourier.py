"""The discrete Fourier transform of the last axis. Each kind's adjoint is another kind."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr
from symtensor.expr.op import Sweep, Type
from symtensor.expr.primitives.complex_parts import FromParts, part_dtype
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.routines import StackedOp
from symtensor.expr.size import Dim

Norm = Literal["backward", "ortho", "forward"]

_ADJOINT_KINDS = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}
_ADJOINT_NORMS: dict[Norm, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


@dataclass(frozen=True)
class Fourier(StackedOp):
    """The function of `numpy.fft` called `kind`, for an operand that needs no cutting or padding.

    `length` is that of the signal, and is at least 1.
    """

    kind: str
    length: Dim
    norm: Norm
    size_fields = ("length",)

    @property
    def rank(self) -> int:
        return 1

    def on_pairs(self) -> StackedOp:
        return FourierOfPairs(self.kind, self.length, self.norm)

    def infer(self, *inputs: Expr) -> Type:
        (x,) = inputs
        if self.kind == "rfft":
            dtype = np.result_type(x.dtype, np.complex64)
            return Type(dtype, (*x.shape[:-1], self.length // 2 + 1))
        dtype = part_dtype(x.dtype) if self.kind == "irfft" else x.dtype
        return Type(dtype, (*x.shape[:-1], self.length))

    def evaluate(self, node: Expr, *values: Any) -> Any:
        return getattr(np.fft, self.kind)(values[0], self.length, norm=self.norm)

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        adjoint = replace(self, kind=_ADJOINT_KINDS[self.kind], norm=_ADJOINT_NORMS[self.norm])
        gradient = adjoint(self._mirrored_times(delta, 0.5) if self.kind == "rfft" else delta)
        if self.kind == "irfft":
            gradient = self._mirrored_times(gradient, 2.0)
        sweep.push_gradient_to(node.inputs[0], gradient)

    def _mirrored_times(self, half: Expr, factor: float) -> Expr:
        """Half a spectrum, with a factor on the frequencies that irfft counts twice."""
        k = Iota(half.shape[-1])()
        weights = cast(where((k == 0) | (2 * k == self.length), 1, factor), part_dtype(half.dtype))
        return FromParts()(half.real * weights, half.imag * weights)


@dataclass(frozen=True)
class FourierOfPairs(StackedOp):
    """Fourier with the parts of complex numbers on an extra last axis."""

    kind: str
    length: Dim
    norm: Norm
    size_fields = ("length",)

    @property
    def name(self) -> str:
        return self.kind

    @property
    def rank(self) -> int:
        return 1 if self.kind == "rfft" else 2

    def infer(self, *inputs: Expr) -> Type:
        (x,), n = inputs, self.length
        own = {"rfft": (n // 2 + 1, 2), "irfft": (n,)}.get(self.kind, (n, 2))
        return Type(x.dtype, (*x.shape[: -self.rank], *own))

    def evaluate(self, node: Expr, *values: Any) -> Any:
        x = np.ascontiguousarray(values[0])
        if self.kind != "rfft":
            x = x.view(np.result_type(x.dtype, np.complex64))[..., 0]
        y = getattr(np.fft, self.kind)(x, self.length, norm=self.norm)
        return y if self.kind == "irfft" else np.stack([y.real, y.imag], -1)
