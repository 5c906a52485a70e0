"""Refusals: what Python can do and a graph cannot."""

from __future__ import annotations

import re
import warnings

from symtensor.expr.origin import Origin, current_origin, located

#: What was not meant to unroll may do so for this many steps without a warning.
QUIET_STEPS = 100


class Refused(TypeError):
    """Python that cannot be compiled as it is written."""


class Mismatch(Refused):
    """Two paths leave values that no one variable can hold. A loop's first step often does."""


class Aliased(Mismatch):
    """An array is read that a write through another name may have changed."""


class Unbounded(Refused):
    """Tracing would not end, so there is no point in trying it another way."""


def refusal(reason: str) -> Refused:
    """An error that gives the reason and the user's line."""
    return located(Refused, reason)


def is_located(error: BaseException) -> bool:
    """Whether it is one of symtensor's own errors, which end with the user's line."""
    return re.search(r" \(at .*:\d+\)$", str(error)) is not None


class Lost:
    """Stands where no value can be given. It is an error only once it is read.

    In `reason`, `{at}` stands for the line that is running now.
    """

    def __init__(self, reason: str, kind: type[Mismatch] = Mismatch) -> None:
        self.kind = kind
        self.reason = reason.replace("{at}", str(current_origin()))

    def error(self) -> Mismatch:
        """What reading it raises."""
        return located(self.kind, self.reason)


class UnrollingWarning(UserWarning):
    """A long loop over a range or an array has been traced step by step."""


def warn_of_unrolling(steps: int, message: str, origin: Origin | None = None) -> None:
    """Say that something was traced step by step, unless the steps are few."""
    if steps > QUIET_STEPS:
        warnings.warn_explicit(message, UnrollingWarning, *(origin or current_origin()))
