"""Cases for the operator table, and where they are found: `CASES` in each cases_<family>.py."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest


@dataclass(frozen=True, eq=False)
class Case:
    """`ours` on expressions should agree with `oracle` on `values`, derivatives included."""

    #: As in docs/operators.md: a function's name, or the whole of a composition.
    spelling: str
    #: Takes a variable for each value, and gives an expression or a nested tuple of them.
    ours: Callable
    oracle: Callable
    #: Small arrays. Those of float64 and complex128 are differentiated.
    values: Sequence
    label: str = ""
    #: "torch" is differentiated by autograd, "numpy" by finite differences.
    oracle_in: str = "torch"
    #: How many derivatives exist.
    order: int = 2
    #: For an oracle that is less exact than rounding.
    tolerance: float | None = None
    #: Whether sizes may be named: one answer, or one for each value.
    named: bool | Sequence[bool] = True
    #: Whether it is compiled and emulated even without --all-operators.
    sample: bool = False
    #: Whether float32 values give float32 results. Not so where the case names a dtype.
    single: bool = True

    def __post_init__(self):
        if self.oracle_in not in ("torch", "numpy"):
            raise ValueError(f"oracle_in must be 'torch' or 'numpy', not {self.oracle_in!r}")
        if not isinstance(self.values, tuple | list):
            raise TypeError(f"the values of {self.spelling} must be a tuple or a list of arrays")


def families():
    paths = sorted(Path(__file__).parent.glob("cases_*.py"))
    return [path.stem.removeprefix("cases_") for path in paths]


@cache
def cases_of(family):
    return list(importlib.import_module(f"tests.operators.cases_{family}").CASES)


def covers(*spellings):
    """Marks the test of rows that cannot be a Case. test_table.py checks that it uses them."""
    return pytest.mark.covers(*spellings)
