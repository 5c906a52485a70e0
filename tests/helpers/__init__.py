"""Comparisons and finite differences that tests share."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import symtensor as st
from tests.helpers import eager


def extended_except(values, *quick):
    """Parameters for a test, of which only `quick` are among the quick tests."""
    return [x if x in quick else pytest.param(x, marks=pytest.mark.extended) for x in values]


#: For tests of the graph rather than of kernels, in place of the `backend` fixture.
uncompiled = pytest.mark.parametrize("backend", ["numpy", "python"])
#: In place of the `backend` fixture, for tests that take long to compile.
numba_extended = pytest.mark.parametrize(
    "backend", extended_except(["numpy", "python", "numba"], "numpy", "python")
)


def code_of(source):
    """Emitted Python without its comments, which quote the model."""
    return re.sub(r" *#.*", "", source)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def assert_close(actual, expected, tol=1e-9, label=""):
    """The same shape and dtype, and nearly the same values."""
    np.testing.assert_allclose(
        np.asarray(actual), np.asarray(expected), rtol=tol, atol=tol, strict=True, err_msg=label
    )


def assert_equal(actual, expected, label=""):
    """The same shape, dtype and values."""
    np.testing.assert_array_equal(
        np.asarray(actual), np.asarray(expected), strict=True, err_msg=label
    )


def slope(fn, x, step=1e-6):
    """The gradient of a scalar NumPy function, by central differences."""
    x = np.array(x, dtype=float)
    result = np.zeros_like(x)
    for at in np.ndindex(x.shape):
        bump = np.zeros_like(x)
        bump[at] = step
        result[at] = (fn(x + bump) - fn(x - bump)) / (2 * step)
    return result


def variable_like(name, value, named=False):
    """A variable for `value`. If `named`, axes other than 1 get a named size for each length."""
    value = np.asarray(value)
    shape = [f"n{size}" if named and size != 1 else size for size in value.shape]
    return st.tensor(name, shape, value.dtype)


def evaluate(values, outputs, backend, **options):
    """`outputs`, given a dict from variables to their values."""
    return st.function(list(values), outputs, backend=backend, **options)(*values.values())


class Case(NamedTuple):
    """`symbolic` on expressions should agree with `plain` on the arrays `values`."""

    label: str
    symbolic: Callable
    plain: Callable
    values: tuple


def case(label, model, *values):
    """A Case from `model(xp, *arrays)`, where `xp` is symtensor or its eager twin."""
    return Case(label, partial(model, st), partial(model, eager), values)


def check_derivatives(cases, backend, named=False, order=2):
    """Check values, gradients and Hessian-vector products of many cases in one function.

    Gradients are compared with differences of the plain function, and Hessian-vector products
    with differences of those gradients. Arguments that are not floats are held fixed.
    """
    probes = [_Probe(case, named, order) for case in cases]
    inputs = [x for probe in probes for x in probe.variables]
    f = st.function(inputs, [probe.outputs for probe in probes], backend=backend)
    step = 1e-5
    results = (
        f(*(value for probe in probes for value in probe.moved(distance)))
        for distance in (0, step, -step)
    )
    for probe, here, ahead, behind in zip(probes, *results, strict=True):
        label = probe.case.label
        assert_close(here["value"], probe.expected, label=f"{label}: value")
        for i, gradient in here["first"].items():
            assert_close(gradient, probe.slope(i), 1e-6, f"{label}: gradient {i}")
        for i, product in here["second"].items():
            difference = (ahead["first"][i] - behind["first"][i]) / (2 * step)
            assert_close(product, difference, 1e-6, f"{label}: second order {i}")


class _Probe:
    """One case, reduced to a scalar by weights and moved along one direction."""

    def __init__(self, case, named, order):
        self.case = case
        self.values = [np.asarray(value) for value in case.values]
        self.expected = np.asarray(case.plain(*self.values))
        self.weights = normal(0, *self.expected.shape)
        self.variables = [variable_like(f"x{i}", v, named) for i, v in enumerate(self.values)]
        wrt = {i: x for i, x in enumerate(self.variables) if x.dtype.kind == "f"}
        self.directions = {i: normal(i + 1, *self.values[i].shape) for i in wrt}
        y = case.symbolic(*self.variables)
        first = st.grad(self.loss(st, y), wrt)
        along = sum((first[i] * self.directions[i]).sum() for i in wrt)
        second = st.grad(along, wrt) if order == 2 else {}
        self.outputs = {"value": y, "first": first, "second": second}

    def loss(self, xp, y):
        # Not linear, or the rules of linear primitives would never be differentiated.
        return xp.sum(self.weights * y + 0.05 * y * y)

    def moved(self, distance):
        return [
            value + distance * self.directions[i] if i in self.directions else value
            for i, value in enumerate(self.values)
        ]

    def slope(self, i):
        def loss(value):
            return self.loss(np, self.case.plain(*self.values[:i], value, *self.values[i + 1 :]))

        return slope(loss, self.values[i])
