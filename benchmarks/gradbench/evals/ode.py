"""Runge-Kutta steps of a chain of linear equations, and the gradient of its last element."""

import numpy as np

import symtensor as st


def arguments(given):
    return np.array(given["x"]), given["s"]


def primal(x, steps):
    def slope(y):
        return x * np.concatenate([[1.0], y[:-1]])

    y, h = np.zeros_like(x), 2 / steps
    for _ in range(steps):
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + h / 2 * k2)
        k4 = slope(y + h * k3)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y


gradient = st.grad(lambda x, steps: primal(x, steps)[-1])
