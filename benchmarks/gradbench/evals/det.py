"""A determinant by expansion by minors, in about n! products."""

import numpy as np

import symtensor as st


def arguments(given):
    return (np.reshape(given["A"], (given["ell"], given["ell"])),)


def output(function, result):
    return result.ravel() if function == "gradient" else result


def primal(a, factor=1.0):
    """`factor` times the determinant.

    With the factor passed down, a backward step needs no minor's value, so none is computed again.
    """
    n = len(a)
    if n == 1:
        return factor * a[0, 0]
    # A Python float would change its type in the first step, so each level would be traced twice.
    total = np.float64(0)
    for j in range(n):
        minor = np.where(np.arange(n - 1) < j, a[1:, :-1], a[1:, 1:])
        total += primal(minor, factor * a[0, j])
        factor = -factor
    return total


gradient = st.grad(primal)
