"""The parts of complex numbers. Real operands count as having no imaginary part."""

from __future__ import annotations

import math
from typing import Any

from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.primitives.complex_parts import Conj, Imag, Real, is_complex
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import stop_gradient
from symtensor.expr.primitives.maths import arctan2
from symtensor.expr.primitives.shapes import zeros_of

__all__ = ["angle", "conj", "conjugate", "imag", "real"]


def real(val: Any) -> Expr:
    """The real part."""
    z = as_expr(val)
    return Real()(z) if is_complex(z) else z


def imag(val: Any) -> Expr:
    """The imaginary part."""
    z = as_expr(val)
    return Imag()(z) if is_complex(z) else zeros_of(z)


def conj(x: Any) -> Expr:
    """The complex conjugate."""
    z = as_expr(x)
    return Conj()(z) if is_complex(z) else z


conjugate = conj


def angle(z: Any, deg: bool = False) -> Expr:
    """The argument, in radians from -pi to pi or in degrees. Its gradient at 0 is 0."""
    z = as_expr(z)
    if is_complex(z):
        z = where(z == 0, stop_gradient(z), z)
        radians = arctan2(imag(z), real(z))
    else:
        radians = arctan2(0, stop_gradient(z))
    return radians * (180 / math.pi) if deg else radians
