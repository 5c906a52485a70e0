"""Differences of the gradient are used where they are accurate, and nowhere else."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen_der, rosen_hess

from symtensor.fitting.differencing import Differences

EXACT = object()


def hessian_of(gradient, z):
    with np.errstate(all="ignore"):
        return Differences(gradient, lambda: lambda z: EXACT, np.zeros(len(z), bool))(np.array(z))


def test_a_smooth_gradient_in_any_units():
    units, z = np.array([1e-7, 1, 1e6]), np.array([0.3, -0.4, 1.1])
    found = hessian_of(lambda z: rosen_der(z / units) / units, z * units)
    assert_allclose(found * np.outer(units, units), rosen_hess(z), atol=1e-6)


@pytest.mark.parametrize(
    "gradient",
    [
        lambda z: np.full(2, z.sum()),
        lambda z: np.array([z[0], 0]),
        lambda z: z + 1e-3 * np.sign(z - 1 - 1e-7),
        lambda z: z + 1e-8 * np.sin(1e9 * z[::-1]),
        lambda z: z + np.sqrt(z - 1),
    ],
    ids=["singular", "unused", "kink", "noise", "edge of the domain"],
)
def test_the_exact_hessian_takes_over(gradient):
    assert hessian_of(gradient, [1.0, 1.0]) is EXACT
