"""The squared error of a polynomial that approximates the sign function at n points."""

import numpy as np

import symtensor as st


def arguments(given):
    return np.array(given["x"]), given["n"]


def primal(x, n):
    t = -1 + np.arange(n) * 2 / (n - 1)
    residual, power = np.sign(t), np.ones_like(t)
    for coefficient in x:
        residual = residual - coefficient * power
        power = power * t
    return (residual**2).sum() / 2


gradient = st.grad(primal)
