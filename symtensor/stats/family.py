"""What all families of one variable share: SciPy's arguments, the support and the edge values."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

import symtensor as st
from symtensor.arguments.dtypes import floats
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.special.incomplete import Tails

_METHODS = ("logpdf", "pdf", "logpmf", "pmf", "logcdf", "cdf", "logsf", "sf")


class Family:
    """A family of distributions. Calling it fixes the parameters, as in `norm(0, 2).cdf(x)`."""

    def __call__(self, *parameters: Any, **named: Any) -> Frozen:
        return Frozen(self, parameters, named)

    def __repr__(self) -> str:
        return f"st.stats.{type(self).__name__}"


class Frozen:
    """A distribution: its family's methods, which then take only the point."""

    def __init__(self, family: Family, parameters: tuple[Any, ...], named: dict[str, Any]) -> None:
        def at(method: Callable[..., Expr], x: Any) -> Expr:
            return method(x, *parameters, **named)

        for name in _METHODS:
            if hasattr(family, name):
                setattr(self, name, functools.partial(at, getattr(family, name)))


class Univariate(Family):
    """Subclasses give formulas for the standard member, which need hold only inside the support."""

    #: The names of the shape parameters, in SciPy's order.
    _shapes: ClassVar[tuple[str, ...]] = ()
    _defaults: ClassVar[dict[str, int]]
    #: The ends of the support, if it has any.
    _low: ClassVar[float | None] = None
    _high: ClassVar[float | None] = None

    def _log_density(self, z: Expr, *shapes: Any) -> Expr:
        raise NotImplementedError

    def _log_tails(self, z: Expr, *shapes: Any) -> Tails:
        raise NotImplementedError

    def _is_valid(self, *shapes: Any) -> Any:
        """Where the shapes are allowed."""
        return functools.reduce(st.logical_and, (shape > 0 for shape in shapes))

    def _beyond(self, z: Expr, *shapes: Any) -> tuple[Any, Any]:
        """Where no probability is at or below `z`, and where none is above it."""
        low = -math.inf if self._low is None else self._low
        return z <= low, z >= (math.inf if self._high is None else self._high)

    def _standard(self, x: Expr, *placement: Expr) -> Expr:
        raise NotImplementedError

    def _formula(
        self, formula: Callable[..., Expr], x: Any, given: tuple[Any, ...], named: dict[str, Any]
    ) -> Expr:
        """`formula(z, shapes, *loc_and_scale)`, and NaN where a shape is not allowed."""
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        defaults: dict[str, Any] = dict.fromkeys(self._shapes, inspect.Parameter.empty)
        defaults |= self._defaults
        signature = inspect.Signature(
            [inspect.Parameter(name, kind, default=value) for name, value in defaults.items()]
        )
        try:
            bound = signature.bind(*given, **named).arguments
        except TypeError as error:
            raise located(TypeError, f"{self!r} has the parameters {signature}: {error}") from None
        operands = floats(x=x, **(defaults | bound))
        dtype = operands[0].dtype
        if self._shapes:
            # The terms that normalise a density with shapes cancel too much for single precision.
            operands = [operand.astype("float64") for operand in operands]
        point, *rest = operands
        shapes, placement = rest[: len(self._shapes)], rest[len(self._shapes) :]
        result = formula(self._standard(point, *placement), shapes, *placement)
        if shapes:
            result = st.where(self._is_valid(*shapes), result, math.nan)
        return result.astype(dtype)

    def _log_tail(self, side: int, z: Expr, shapes: list[Expr], *placement: Expr) -> Expr:
        beyond = self._beyond(z, *shapes)
        inside = self._log_tails(z, *shapes)[side]
        result = st.where(beyond[side], -math.inf, st.where(beyond[1 - side], 0, inside))
        is_placed = placement[1] > 0 if placement[1:] else True
        return st.where(is_placed & ~st.isnan(z), result, math.nan)

    def logcdf(self, x: Any, *parameters: Any, **named: Any) -> Expr:
        """The log of the probability of `x` or less, also where that underflows."""
        return self._formula(functools.partial(self._log_tail, 0), x, parameters, named)

    def logsf(self, x: Any, *parameters: Any, **named: Any) -> Expr:
        """The log of the probability of more than `x`, also where that underflows."""
        return self._formula(functools.partial(self._log_tail, 1), x, parameters, named)

    def cdf(self, x: Any, *parameters: Any, **named: Any) -> Expr:
        """The probability of `x` or less."""
        return st.exp(self.logcdf(x, *parameters, **named))

    def sf(self, x: Any, *parameters: Any, **named: Any) -> Expr:
        """The probability of more than `x`."""
        return st.exp(self.logsf(x, *parameters, **named))


class Continuous(Univariate):
    """A family whose shapes are followed by `loc=0` and `scale=1`."""

    _defaults: ClassVar[dict[str, int]] = {"loc": 0, "scale": 1}

    def _standard(self, x: Expr, *placement: Expr) -> Expr:
        return (x - placement[0]) / placement[1]

    def _is_outside(self, z: Expr, *shapes: Any) -> Expr | None:
        """Where the density is 0 although its formula may not say so."""
        if self._low is None:
            return None
        return (z < self._low) | (z == math.inf if self._high is None else z > self._high)

    def logpdf(self, x: Any, *parameters: Any, **named: Any) -> Expr:
        """The log of the density."""

        def formula(z: Expr, shapes: list[Expr], loc: Expr, scale: Expr) -> Expr:
            result, is_outside = self._log_density(z, *shapes), self._is_outside(z, *shapes)
            if is_outside is not None:
                result = st.where(is_outside, -math.inf, result)
            # A scale that is not positive makes this NaN.
            return result - st.log(scale)

        return self._formula(formula, x, parameters, named)

    def pdf(self, x: Any, *parameters: Any, **named: Any) -> Expr:
        """The density."""
        return st.exp(self.logpdf(x, *parameters, **named))


class Discrete(Univariate):
    """A family on the integers from 0, whose shapes are followed by `loc=0`."""

    _defaults: ClassVar[dict[str, int]] = {"loc": 0}

    def _largest(self, *shapes: Any) -> Any:
        return math.inf

    def _standard(self, x: Expr, *placement: Expr) -> Expr:
        return st.stop_gradient(x - placement[0])

    def _beyond(self, z: Expr, *shapes: Any) -> tuple[Any, Any]:
        return z < 0, z >= self._largest(*shapes)

    def logpmf(self, k: Any, *parameters: Any, **named: Any) -> Expr:
        """The log of the probability of `k`."""

        def formula(z: Expr, shapes: list[Expr], loc: Expr) -> Expr:
            is_outside = (z < 0) | (z > self._largest(*shapes)) | (z > st.floor(z)) | st.isinf(z)
            return st.where(is_outside, -math.inf, self._log_density(z, *shapes))

        return self._formula(formula, k, parameters, named)

    def pmf(self, k: Any, *parameters: Any, **named: Any) -> Expr:
        """The probability of `k`."""
        return st.exp(self.logpmf(k, *parameters, **named))
