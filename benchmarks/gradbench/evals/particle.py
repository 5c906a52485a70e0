"""Aim a charged particle at the origin: the gradient of a path that follows gradients."""

import numpy as np

from ..descent import argmin, forward, reverse


def arguments(given):
    return (np.array([given["w"]], dtype=float),)


def miss(w, mode):
    """The squared distance from the origin at which Euler's steps cross the first axis."""
    charges = np.array([[10, 10 - w[0]], [10, 0]])

    def potential(x):
        return 1 / np.linalg.norm(x - charges[0]) + 1 / np.linalg.norm(x - charges[1])

    x, velocity, dt = np.array([0.0, 8.0]), np.array([0.75, 0.0]), 0.1
    while x[1] + dt * velocity[1] > 0:
        x, velocity = x + dt * velocity, velocity - dt * mode(potential)(x)
    return (x[0] - x[1] / velocity[1] * velocity[0]) ** 2


def solver(outer, inner):
    return lambda start: argmin(lambda w: miss(w, inner), start, outer)[0]


ff, fr = solver(forward, forward), solver(forward, reverse)
rf, rr = solver(reverse, forward), solver(reverse, reverse)
