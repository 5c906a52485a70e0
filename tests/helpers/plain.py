"""Comparing what jit gives with what Python gives, without compiling."""

import contextlib
import copy
from unittest import mock

import numpy as np

from symtensor.expr import tree
from symtensor.runtime import programs
from symtensor.runtime.function import Function


@contextlib.contextmanager
def jit_on(backend):
    """Within this block jit uses another back end. It yields the functions that are built."""
    built = []

    def function(graph, _, *args, **kwargs):
        built.append(Function(graph, backend, *args, **kwargs))
        return built[-1]

    with mock.patch.object(programs, "Function", function):
        yield built


def in_python(fn, *args):
    with np.errstate(all="ignore"):
        return fn(*copy.deepcopy(args))


def assert_same(got, expected, rtol=1e-9):
    (got, layout), (expected, expected_layout) = tree.flatten(got), tree.flatten(expected)
    assert layout == expected_layout
    for a, b in zip(got, expected, strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, rtol=rtol, atol=1e-12)


def has_slope(fn, args, position, gradient, rng):
    """Compare with central differences along a direction. Return False if those never settle."""
    direction = rng.normal(size=np.shape(args[position]))[()]
    slope, found = np.sum(gradient * direction), []

    def at(h):
        moved = args[position] + h * direction
        return in_python(fn, *args[:position], moved, *args[position + 1 :])

    for h in (1e-6, 1e-5, 1e-7, 1e-8):
        found.append((at(h) - at(-h)) / (2 * h))
        if np.isclose(found[-1], slope, rtol=1e-5, atol=1e-6):
            return True
    assert not np.isclose(found[0], found[1:], rtol=1e-6).any(), (slope, found)
    return False
