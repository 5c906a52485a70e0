"""A square and its derivative."""

import symtensor as st


def arguments(given):
    return (float(given),)


def square(x):
    return x * x


double = st.grad(square)
