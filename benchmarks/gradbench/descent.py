"""What `particle` and `saddle` share: gradient descent, with a choice of mode for the gradient."""

import numpy as np

import symtensor as st

TOLERANCE = 1e-5


def forward(fn):
    return st.jacobian(fn, mode="forward")


def reverse(fn):
    return st.grad(fn)


def argmin(fn, x, mode):
    """The rate doubles after ten steps that go down, and halves after one that does not."""
    gradient = mode(fn)
    value, slope, rate, streak = fn(x), gradient(x), 1e-5, 0
    while np.linalg.norm(slope) > TOLERANCE:
        if streak == 10:
            rate, streak = 2 * rate, 0
        trial = x - rate * slope
        if np.linalg.norm(trial - x) <= TOLERANCE:
            break
        trial_value = fn(trial)
        if trial_value < value:
            x, value, slope, streak = trial, trial_value, gradient(trial), streak + 1
        else:
            rate, streak = rate / 2, 0
    return x
