"""Graphs as the passes leave them."""

from symtensor.codegen.passes import run_passes


def optimise(roots, last="defer_failures"):
    """The roots after the CPU's passes, up to the one named."""
    return next(after for name, after in run_passes(roots, "numba") if name == last)
