"""The logarithm of a sum of exponentials, from its parts."""

import numpy as np

import symtensor as st


def arguments(given):
    return (np.array(given["x"]),)


def primal(x):
    largest = x.max()
    return largest + np.log(np.exp(x - largest).sum())


gradient = st.grad(primal)
