"""The logarithm of a sum of exponentials, from its parts."""

import numpy as np

import symtensor as st


def arguments(given):
    return (np.array(given["x"]),)


def primal(x):
    # The shift cancels, so it needs no gradient.
    largest = st.stop_gradient(x.max())
    return largest + np.log(np.exp(x - largest).sum())


gradient = st.grad(primal)
