"""Errors that only a call can find: assertions, raises, and those of Python's own arithmetic."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from symtensor.expr.dtypes import INT64
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import Constant, as_expr
from symtensor.expr.node import Expr, is_weak
from symtensor.expr.op import Batch, Sweep
from symtensor.expr.origin import Origin, building_for, current_origin, located
from symtensor.expr.primitives.checks import Refusal
from symtensor.expr.primitives.elementwise import Where
from symtensor.expr.primitives.markers import Checked, Marker
from symtensor.expr.primitives.promotion import cast
from symtensor.expr.primitives.shapes import spread, zeros_of
from symtensor.expr.size import Dim, Requirement
from symtensor.script.state import IGNORED, UNSET, tracer


class After(Marker):
    """Its first input, once its second has been computed. That one is 0, unless it raises."""

    def expand(self, *inputs: Expr) -> Expr:
        x, effects = inputs
        return Where()(spread(effects == 0, x.shape), x, zeros_of(x))

    def backward(self, node: Expr, delta: Expr, sweep: Sweep) -> None:
        sweep.push_gradient_to(node.inputs[0], self(delta, node.inputs[1]))

    def batch(self, node: Expr, batch: Batch) -> Expr:
        effects = batch.inputs[1]
        return self(batch.all_batched()[0], effects.sum() if batch.batched[1] else effects)


def after(effects: Expr, value: Any) -> Expr:
    """`value`, which cannot be had without the checks and prints of `effects`."""
    result = After()(as_expr(value), effects)
    result.weak = is_weak(value)
    return result


def require(holds: Any, error: type[Exception], message: str) -> None:
    """Raise unless `holds`: in each call, or now if that is known."""
    if not isinstance(holds, Expr):
        if not holds:
            raise raised(located(error, message), message)
        return
    active = tracer()
    active.checks += 1
    region = active.regions[-1] if active.regions else None
    if region is not None and region.counter is not None and _is_invariant(holds, region.counter):
        region.invariant_checks.append((holds, error, message, current_origin()))
    else:
        _check(holds, error, message)


def _is_invariant(x: Expr, counter: Expr) -> bool:
    """Whether `x` can be computed outside the loop of a counter, even if that has no steps."""
    if counter.scope <= x.scope:
        return False
    return not any(y.can_fail for y in toposort([x], lambda y: y.serial > counter.serial))


def _check(holds: Expr, error: type[Exception], message: str) -> None:
    effect, place = Refusal(message, _portable(error))(cast(holds, INT64) - 1), tracer().effects
    place.set(effect if isinstance(place.value.op, Constant) else place.value + effect)


def assume(size: Dim, least: int, message: str) -> None:
    """Refuse the calls in which a size is less than `least`."""
    place = tracer().effects
    place.set(Checked((Requirement(size, ">=", least, message, current_origin()),))(place.value))


def _portable(error: type[Exception]) -> type[Exception]:
    """Emitted source can name only the classes that everybody has."""
    known = (
        x
        for x in error.__mro__
        if x in (getattr(builtins, x.__name__, None), np.linalg.LinAlgError)
    )
    return next(known)


def raised(error: Any, message: str | None = None) -> Any:
    """An exception that the user's program raises, marked as such."""
    error = error() if isinstance(error, type) else error
    if isinstance(error, Exception):
        text = str(error) if message is None else message
        vars(error)["_symtensor_raised"] = text, current_origin()
    return error


def is_programs_own(error: BaseException) -> bool:
    """Whether Python would raise it too, if it came to that line."""
    return "_symtensor_raised" in vars(error) or isinstance(error, IndexError | ZeroDivisionError)


def raise_if(condition: Expr, error: Exception) -> None:
    """Raise `error` in the calls where `condition` holds."""
    message, origin = vars(error).get("_symtensor_raised", (str(error).split(" (at ")[0], None))
    with building_for(origin or _origin_of(error)):
        tracer().checks += 1
        _check(~condition, type(error), message)


def _origin_of(error: BaseException) -> Origin:
    origin, traceback = current_origin(), error.__traceback__
    while traceback is not None:
        if traceback.tb_frame.f_code.co_filename == origin.file:
            origin = Origin(origin.file, traceback.tb_lineno)
        traceback = traceback.tb_next
    return origin


@dataclass(eq=False)
class Pending:
    """A variable that only the steps of a loop set, which may have had none."""

    value: Any
    is_set: Any
    #: What the variable holds where it is not set.
    absent: ClassVar[Any] = UNSET

    @classmethod
    def of(cls, value: Any) -> Any:
        """Any value as one of this class."""
        if isinstance(value, cls) or value is IGNORED:
            return value
        return cls(IGNORED, False) if value is cls.absent else cls(value, True)

    def checked(self) -> Any:
        """The value, for code that reads it."""
        require(self.is_set, UnboundLocalError, "a loop had no step that would set this variable")
        return self.value


class Optional(Pending):
    """A value that is None in some calls. Only `is None` and `if` may look at it in those."""

    absent = None

    def checked(self) -> Any:
        require(self.is_set, TypeError, "this value is None; test it with `is None` first")
        return self.value
