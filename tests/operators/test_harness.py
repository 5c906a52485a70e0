"""Faults planted in cases must be found, and put down to the right case."""

import numpy as np
import pytest

import symtensor as st
from symtensor.expr.primitives.reductions import Reduce
from tests.helpers import normal
from tests.helpers.pytorch import torch
from tests.operators import forms, oracles
from tests.operators.harness import Case

X = normal(0, 4, 5)
LAST = np.arange(20).reshape(4, 5) == 19


def off_by(power):
    """sin(x), with an error at one element that shows first in the derivative of this order."""
    return lambda x: st.sin(x) + 1e-3 * LAST * (x - X) ** power


each_oracle = pytest.mark.parametrize(
    ("oracle", "kind"),
    [pytest.param(torch.sin, "torch", marks=pytest.mark.extended), (np.sin, "numpy")],
)


@each_oracle
@pytest.mark.parametrize(
    ("ours", "message"),
    [
        (off_by(0), "value 0"),
        (off_by(1), "first derivative"),
        (lambda x: st.sin(st.stop_gradient(x)) + st.cos(X) * (x - st.stop_gradient(x)), "second"),
        (lambda x: st.sin(x)[None], "shape"),
        (lambda x: st.sin(x) + 0j, "dtype"),
        (lambda x: (st.sin(x), x), "number of results"),
    ],
)
def test_oracles_find_planted_faults(ours, message, oracle, kind):
    oracles.check(Case("sin", st.sin, oracle, [X], oracle_in=kind))
    with pytest.raises(AssertionError, match=message):
        oracles.check(Case("sin", ours, oracle, [X], oracle_in=kind))


def beside_sound_cases(ours, form):
    """The error of one case, when it runs among others that must pass."""
    cases = [Case("", function, None, [X]) for function in (st.sin, st.cos, ours, st.tanh)]
    verdicts = forms.failures(cases, form, "python")
    assert [case for case in cases if verdicts[case]] == [cases[2]]
    return str(verdicts[cases[2]])


def test_a_result_that_widens_is_found():
    assert "dtype" in beside_sound_cases(lambda x: x * np.float64(2), "float32")


def test_a_case_that_stops_the_whole_function_is_named():
    def fails_when_named(x):
        return x[x.shape[0] - (1 if isinstance(x.shape[0], int) else 0)]

    assert "out of" in beside_sound_cases(fails_when_named, "named")


def test_a_wrong_batching_rule_is_found(monkeypatch):
    sound = Reduce.batch

    def rows_reversed(self, *arguments):
        result = sound(self, *arguments)
        return result[::-1]

    monkeypatch.setattr(Reduce, "batch", rows_reversed)
    assert "value 0" in beside_sound_cases(lambda x: x.sum(axis=0), "vmap")
